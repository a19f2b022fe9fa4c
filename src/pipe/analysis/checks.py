"""What must hold of a call before anything runs. The checks are data, so that any host can make them."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce

from pipe.analysis.analysis import Analysis
from pipe.analysis.bounds import Bounds, buffer_spans, reads
from pipe.analysis.intervals import Intervals
from pipe.analysis.regions import Interval, Region, hull
from pipe.errors import BoundsError, InputError, PipeError
from pipe.graph.stage import Source, Stage
from pipe.ir.evaluate import Evaluator
from pipe.ir.node import TRUE, Node, const
from pipe.ir.ops import Op
from pipe.ir.printer import number_text
from pipe.ir.ranges import COORDINATES
from pipe.ir.simplify import all_of, compare

_INT32 = Interval(*map(const, COORDINATES))
_ASK_FOR_LESS = "; ask for less, or widen the bound"


@dataclass(frozen=True)
class Check:
    """A condition on a call's arguments, and the error that is raised if it is false."""

    holds: Node
    error: type[PipeError]
    message: tuple[str | Node, ...]


def _within(inner: Sequence[Interval], outer: Sequence[Interval]) -> Node:
    return all_of([(a.low >= b.low) & (a.high <= b.high) for a, b in zip(inner, outer)])


def _describe(names: Sequence[str], spans: Sequence[Interval]) -> list[str | Node]:
    parts: list[str | Node] = []
    for name, (low, high) in zip(names, spans):
        parts += [", " * bool(parts) + f"{name} from ", low, " to ", high]
    return parts


def _names(source: Source) -> Sequence[str]:
    if isinstance(source, Stage):
        return source.vars
    named = "xyc" if source.axes == "image" else "xyz"
    return [named[d] if d < 3 else f"dimension {d}" for d in range(source.dimensions)]


def _extent_checks(analysis: Analysis) -> Iterator[Check]:
    """Checks `bound_extent` of the outputs. For another stage, it speaks of one iteration of a loop."""
    for written, output in zip(analysis.original.outputs, analysis.pipeline.outputs):
        for d, extent in written.extents.items():
            asked, promised = buffer_spans(analysis, output)[d].extent, analysis.size(extent)
            start = f"{output.name!r} is bound to an extent of ", promised, f" in {output.vars[d]}"
            yield Check(asked <= promised, BoundsError, (*start, ", but is asked for ", asked, _ASK_FOR_LESS))


def _demands(analysis: Analysis, bounds: Bounds, stage: Stage) -> Iterator[tuple[str, Region, str]]:
    """Yields who needs a part of a stage, that part, and what to do if it is too large."""
    for reader in analysis.pipeline.consumers[stage]:
        for definition in (each for each in reader.definitions if any(c.ref is stage for c in each.calls)):
            parts = [part for _, part in reads(analysis, definition, bounds.scopes[definition], stage)]
            line = f" ({os.path.basename(definition.location)})" * bool(definition.location)
            advice = (
                f"; read it through an edge rule such as pipe.BoundaryConditions.repeat_edge({stage.name}), "
                "ask for less, or widen the bound"
            )
            yield f"{reader.name!r}{line} reads it at ", hull(parts), advice
    if stage in analysis.pipeline.outputs:
        yield "is asked for ", bounds.needed[stage], _ASK_FOR_LESS


def _bound_checks(analysis: Analysis, bounds: Bounds, stage: Stage) -> Iterator[Check]:
    def holds(region: Region, d: int) -> Node:
        return ~region.used | _within([region.spans[d]], [Interval.starting(*stage.bounds[d])])

    doubtful = [d for d in stage.bounds if holds(bounds.needed[stage], d) is not TRUE]
    for who, region, advice in _demands(analysis, bounds, stage) if doubtful else ():
        for d in doubtful:
            promised = _describe([stage.vars[d]], [Interval.starting(*stage.bounds[d])])
            asked = _describe([stage.vars[d]], [region.spans[d]])
            message = f"{stage.name!r} is bound to ", *promised, f", but {who}", *asked, advice
            yield Check(holds(region, d), BoundsError, message)


def _all_checks(analysis: Analysis, bounds: Bounds) -> Iterator[Check]:
    for stage in analysis.original.stages:
        yield from (Check(*each.map_nodes(analysis.condition)) for each in stage.requirements)
    yield from _extent_checks(analysis)
    for (image, d), (_, extent) in analysis.image_bounds.items():
        given = analysis.arguments("extent", image.name, d)
        message = (
            f"input {image.name!r} is promised an extent of ",
            extent,
            f" in {_names(image)[d]}, but has ",
            given,
        )
        yield Check(
            compare(Op.EQ, given, extent), InputError, (*message, "; pass such an image, or drop set_bounds")
        )
    for stage in reversed(analysis.pipeline.stages):
        yield from _bound_checks(analysis, bounds, stage)
        for definition in stage.definitions:
            scope = bounds.scopes[definition]
            spans = [
                *scope.spans.values(),
                *map(Intervals(scope.spans, analysis.value_of_call), analysis.unwrapped[definition]),
            ]
            if spans:
                reach = reduce(Interval.hull, spans)
                run = (f"the coordinates in {stage.name!r} would run from ", reach.low, " to ", reach.high)
                advice = (
                    ", which leaves Int(32); use a smaller origin, size or Param, "
                    "or do that arithmetic in Int(64)"
                )
                yield Check(~scope.used | _within([reach], [_INT32]), BoundsError, (*run, advice))
    for image in analysis.pipeline.images:
        if image in bounds.needed:
            needed, held, names = bounds.needed[image], buffer_spans(analysis, image), _names(image)
            kind = "input" if image.data is None else "Buffer"
            parts = (
                f"{kind} {image.name!r} is read at ",
                *_describe(names, needed.spans),
                ", but has ",
                *_describe(names, held),
            )
            advice = (
                "; give it an edge rule such as pipe.BoundaryConditions.repeat_edge, clamp the index, "
                "pass a larger image, or ask for less with size= and origin="
            )
            yield Check(~needed.used | _within(needed.spans, held), BoundsError, (*parts, advice))


def entry_checks(analysis: Analysis, bounds: Bounds) -> list[Check]:
    """Lists the checks that a call must pass, leaving out those that always hold."""
    return [check for check in _all_checks(analysis, bounds) if check.holds is not TRUE]


def _text(value: Node, evaluate: Evaluator) -> str:
    return number_text(evaluate(value), value.type)


def enforce(checks: Sequence[Check], evaluate: Evaluator) -> None:
    """Raises the error of the first check that fails for a call."""
    for check in checks:
        if not evaluate(check.holds):
            raise check.error("".join(p if isinstance(p, str) else _text(p, evaluate) for p in check.message))
