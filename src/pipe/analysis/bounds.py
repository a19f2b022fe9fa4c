"""Bounds inference: from the region needed of some stages, the region needed of all that they read."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from pipe.analysis.analysis import Analysis
from pipe.analysis.guards import guards_of, narrow
from pipe.analysis.intervals import Intervals
from pipe.analysis.regions import Interval, Region, hull
from pipe.graph.iteration import Iteration
from pipe.graph.stage import Definition, Source, Stage
from pipe.ir.node import TRUE, Node, walk
from pipe.ir.ops import Op
from pipe.ir.simplify import all_of


@dataclass(frozen=True)
class Scope:
    """The intervals over which a definition's variables run, and whether it runs at all."""

    spans: dict[str, Interval]
    used: Node


@dataclass
class Bounds:
    """The result of bounds inference."""

    needed: dict[Source, Region] = field(default_factory=dict)
    """The region of each stage and image that its consumers read."""
    computed: dict[Stage, Region] = field(default_factory=dict)
    """The region stored of each stage. It exceeds `needed` where updates read or write elsewhere."""
    scopes: dict[Definition, Scope] = field(default_factory=dict)


class _Boxes:
    """Finds the region that a list of coordinates covers over one scope, under any guard."""

    def __init__(self, analysis: Analysis, scope: Scope) -> None:
        self._analysis, self._scope = analysis, scope
        self._under: dict[Node, tuple[Intervals, Node]] = {}

    def __call__(self, coords: Sequence[Node], guard: Node) -> Region:
        if guard not in self._under:
            narrowed, used = narrow(self._scope.spans, guard)
            self._under[guard] = Intervals(narrowed, self._analysis.value_of_call), self._scope.used & used
        intervals, used = self._under[guard]
        spans = tuple(map(intervals, coords))
        # A bound may hold a setting that no definition does, such as the last bin of `i32(value / width)`.
        if any(key[0] == "derived" for key in self._analysis.arguments.settings):
            spans = tuple(Interval(*map(self._analysis.specialise, span)) for span in spans)
        return Region(spans, used)


def reads(
    analysis: Analysis, definition: Definition, scope: Scope, only: Source | None = None
) -> Iterator[tuple[Source, Region]]:
    """Yields each source that a definition reads over `scope`, or `only` one, with the region of one read."""
    box, guarded = _Boxes(analysis, scope), analysis.reads[definition].items()
    return ((read.ref, box(read.args, guard)) for read, guard in guarded if only in (None, read.ref))


def _scope(definition: Definition, region: Region) -> Scope:
    spans = {name: span for name, span in zip(definition.pure, region.spans) if name is not None}
    spans |= {axis.name: Interval.starting(axis.min, axis.extent) for axis in definition.domain}
    return Scope(spans, region.used & all_of([axis.extent > 0 for axis in definition.domain]))


def _covered(loop: Iteration, part: Stage, needed: Region) -> Region:
    """Gives the region over which a loop computes one of its own stages, if this is needed of its result."""
    whole = Region(tuple(Interval.starting(*part.bounds[d]) for d in range(part.dimensions)), needed.used)
    grown = (Interval(low - margin, high + margin) for (low, high), margin in zip(needed.spans, loop.margins))
    return whole.intersection(Region(tuple(grown))) if loop.margins else whole


def infer(
    analysis: Analysis,
    demands: Iterable[tuple[Source, Region]],
    stages: Sequence[Stage],
    adjust: Callable[[Stage, Region], Region] = lambda _, region: region,
    limits: Mapping[Stage, Region] | None = None,
) -> Bounds:
    """Propagates the `demands` back through `stages`, which are listed producers first.

    `adjust` may change the region that a stage computes. A stage's needed region is cut to its entry in
    `limits`.
    """
    bounds = Bounds()
    pending: Mapping[Source, list[Region]] = defaultdict(list)
    of_loops: dict[Stage, list[Region]] = defaultdict(list)
    for source, region in demands:
        pending[source].append(region)
    for stage in reversed(stages):
        if stage not in pending:
            continue
        bounds.needed[stage] = hull(pending[stage])
        if limits and stage in limits:
            bounds.needed[stage] = bounds.needed[stage].intersection(limits[stage])
        region = hull(of_loops[stage]) if stage in of_loops else adjust(stage, bounds.needed[stage])
        if loop := stage.iteration:
            for own in loop.parts:
                of_loops[own].append(_covered(loop, own, region))
                pending[own].append(of_loops[own][-1])
        for definition in reversed(stage.definitions):
            scope = bounds.scopes[definition] = _scope(definition, region)
            touched = [region]
            for source, part in reads(analysis, definition, scope):
                (touched if source is stage else pending[source]).append(part)
            if None in definition.pure:
                touched.append(_Boxes(analysis, scope)(definition.coords, guards_of(definition.predicate)[0]))
                # Pure dimensions stay as they are, and the rest of the stage is needed only when it is.
                grown = hull(touched).spans
                spans = (
                    new if name is None else old
                    for name, old, new in zip(definition.pure, region.spans, grown)
                )
                region = Region(tuple(spans), region.used)
        bounds.computed[stage] = region
    bounds.needed |= {source: hull(parts) for source, parts in pending.items() if source not in bounds.needed}
    return bounds


def non_monotonic_stages(analysis: Analysis) -> set[Stage]:
    """Finds the stages whose inferred region may grow when less is asked of their consumers.

    The bounds of an op such as `%` are exact for what is provably one point, and loose otherwise. An inner
    loop may lose that proof, and so ask for more than the outer one allocated.
    """

    def is_steady(part: Node) -> bool:
        return part.op in (Op.VAR, Op.SUM, Op.MUL, Op.MIN, Op.MAX) or (
            part.op == Op.DIV and not part.args[1].free
        )

    found: set[Stage] = set()
    for stage in reversed(analysis.pipeline.stages):
        for read in (read for definition in stage.definitions for read in definition.calls):
            parts = walk(read.args, lambda part: bool(part.free))
            if isinstance(read.ref, Stage) and (stage in found or not all(map(is_steady, parts))):
                found.add(read.ref)
    return found


def buffer_spans(analysis: Analysis, source: Source) -> tuple[Interval, ...]:
    """Gives the region of an input or an output that the caller's array holds."""
    number = analysis.arguments
    return tuple(
        Interval.starting(number("min", source.name, d), number("buffer_extent", source.name, d))
        for d in range(source.dimensions)
    )


def whole_pipeline(analysis: Analysis) -> Bounds:
    """Infers the bounds of every stage from the outputs' arrays, at least one of which must have points."""
    outputs = analysis.pipeline.outputs
    demands = []
    for output in outputs:
        spans = buffer_spans(analysis, output)
        demands.append(
            (output, Region(spans, all_of([s.extent > 0 for s in spans]) if len(outputs) > 1 else TRUE))
        )
    return infer(analysis, demands, analysis.pipeline.stages)
