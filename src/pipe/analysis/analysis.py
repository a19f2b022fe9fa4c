"""A pipeline in the form that the compiler works on: simplified, with indices for coordinates."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

from pipe.analysis.arguments import Arguments, step_number
from pipe.analysis.guards import compares_a_var, guarded_calls, implied_guard
from pipe.analysis.indices import IndexConverter
from pipe.analysis.interval_rules import either_float
from pipe.analysis.intervals import Intervals, tamed
from pipe.analysis.reductions import as_factorable, respelled
from pipe.analysis.regions import Interval
from pipe.errors import UnboundedReadError
from pipe.graph.inputs import Image
from pipe.graph.iteration import loops_of
from pipe.graph.pipeline import Pipeline, producers_first
from pipe.graph.stage import Definition, Level, Source, Stage, at_point, call, coordinate
from pipe.graph.verify import verify_pipeline
from pipe.ir.evaluate import Evaluator
from pipe.ir.node import Node, Rewriter, const, depends_on_data, node, substitution, var, walk
from pipe.ir.ops import COMPARISONS, Op
from pipe.ir.ranges import COORDINATES
from pipe.ir.simplify import all_of, cast, make, maximum, select
from pipe.ir.types import I32, INDEX

_UNBOUNDED = 1 << 28
"""An index that data alone can move this far has, in effect, no bound."""
_NEAR, _FAR = (1, 8), (-1 << 20, 1 << 20)


def _may_be_in_place(source: Source) -> bool:
    return (
        isinstance(source, Stage)
        and not (source.updates or source.bounds or source.definitions[0].probes)
        and source.compute in (None, "inline")
    )


def _is_projective(coords: Sequence[Node]) -> bool:
    """Whether coordinates are divided by a float that varies and may be 0, as at a perspective's horizon."""
    divisors = (part.args[1] for part in walk(coords) if part.op == Op.DIV and part.type.is_float())
    return any(each.free and each.range[0] <= 0 <= each.range[1] for each in divisors)


class Analysis:
    """A simplified copy of a pipeline, with indices for its coordinates, and the guards of its reads.

    `pipeline` has the converted stages. Its images and Params are those of `original`.
    """

    def __init__(self, original: Pipeline, arguments: Arguments = Arguments()) -> None:  # noqa: B008
        self.original, self.arguments = original, arguments
        self.specialise = arguments.specialiser()
        self.general: dict[Definition, Definition] = {}
        """Each definition as it was before the variant's settings became constants."""
        self.unwrapped: dict[Definition, list[Node]] = {}
        """The indices in each definition that must be checked to fit in Int(32)."""
        self.reads: dict[Definition, dict[Node, Node]] = {}
        """The calls in each definition, with their guards."""
        self.read_anywhere: set[str] = set()
        """The names of the stages that were inlined at a read whose index has no bound."""
        self._value_intervals: dict[Stage, list[Interval | None]] = {}
        self._copies = {stage: stage.copy() for stage in original.stages}
        for stage in original.stages:
            self._convert_stage(stage)
        outputs = tuple(self._copies[stage] for stage in original.outputs)
        # Simplifying can leave a stage with no reader.
        self.pipeline = replace(
            original, stages=tuple(producers_first(outputs, Stage.sources)), outputs=outputs
        )
        verify_pipeline(self.pipeline.stages, self.pipeline.images, "the analysis")

    def size(self, value: Node) -> Node:
        """Converts an Int(32) that depends only on Params and sizes to an index.

        It wraps as the Int(32) does.
        """
        return cast(INDEX, self.condition(value))

    def condition(self, value: Node) -> Node:
        """Rewrites a Bool that depends only on Params and sizes in terms of the call's arguments."""
        return self.specialise(Rewriter(self._simplified)(value))

    @cached_property
    def image_bounds(self) -> dict[tuple[Image, int], tuple[Node, Node]]:
        return {
            (image, dimension): (self.size(low), self.size(extent))
            for image in self.pipeline.images
            for dimension, (low, extent) in image.bounds.items()
        }

    @cached_property
    def windowed(self) -> set[Stage]:
        """The states of the loops that cover only a window of their bounds."""
        return {state for loop in loops_of(self.pipeline.stages) if loop.margins for state in loop.states}

    def _simplified(self, old: Node, args: Sequence[Node]) -> Node:
        if old.op == Op.VAR:
            return cast(I32, coordinate(old.attr, INDEX))
        return self.arguments.bind(old, args)

    def _convert_stage(self, stage: Stage) -> None:
        copy = self._copies[stage]
        levels: list[Any] = [
            Level(self._copies.get(level.stage, level.stage), level.var)
            if isinstance(level, Level)
            else level
            for level in (stage.compute, stage.store)
        ]
        copy.compute, copy.store = levels
        for number in range(len(stage.definitions)):
            self._convert_definition(stage, number)
        self._value_intervals.pop(copy, None)
        if stage.role == "counter":
            last = maximum(self.size(stage.definitions[0].values[0]) - 1, 0)
            self._value_intervals[copy] = [Interval(const(0), last)]
        copy.iteration = stage.iteration and stage.iteration.copied(self._copies, self.size)

    def _convert_definition(self, stage: Stage, number: int) -> None:
        definition, copy, to_index = stage.definitions[number], self._copies[stage], IndexConverter()
        if stage.role == "counter":
            definition = replace(definition, values=(cast(I32, step_number(stage.name)),))

        def rule(old: Node, args: tuple[Node, ...]) -> Node:
            if old.op == Op.CALL:
                coords = [to_index(arg) for arg in args]
                # No buffer could hold a stage that data may send the read all over.
                span = _FAR if _is_projective(coords) else _NEAR
                if _may_be_in_place(old.ref) and self._reaches_too_far(*coords, span=span):
                    return convert(self._in_place(old))
                if any(map(self._reaches_too_far, coords)):
                    raise self._unbounded(definition, f"{stage.name!r} reads {old!r} at an index")
                return self._call(old, coords)
            if old.op in COMPARISONS and args[0].type is I32 and len(args[0].free | args[1].free) == 1:
                attempt = IndexConverter()
                a, b = map(attempt, args)
                if compares_a_var(a, b) or (old.op in (Op.EQ, Op.NE) and (_clamps(a, b) or _clamps(b, a))):
                    to_index.must_fit(a, b, *attempt.unwrapped)
                    return make(old.op, old.type, a, b)
            if old.op == Op.EQ and (limit := _limit_of_tail(*args)) is not None:
                to_index.must_fit(place := to_index(args[1]))
                return place <= to_index(limit)
            return self._simplified(old, args)

        convert = Rewriter(rule)
        if definition.nest.branches:
            definition = replace(definition, nest=replace(definition.nest, branches=()))
        if definition.domain and as_factorable(stage, respelled(stage, definition)) is None:
            definition = replace(definition, keeps_order=True)
        general = definition.map_nodes(convert, lambda coord: to_index(convert(coord)))
        converted = general.map_nodes(self.specialise) if self.arguments.settings else general
        self.general[converted] = general
        if any(map(self._reaches_too_far, converted.coords)):
            raise self._unbounded(definition, f"{stage.name!r} is written at an index")
        if number == 0:
            # These are checked on the original, even if this stage is dropped.
            copy.requirements, copy.extents = (), {}
            copy.bounds = {
                d: (self.specialise(to_index(convert(low))), self.specialise(to_index(convert(n))))
                for d, (low, n) in stage.bounds.items()
            }
        to_index.must_fit(
            *(end for axis in converted.domain for end in (axis.min, axis.extent, axis.min + axis.extent - 1))
        )
        copy.definitions[number] = converted
        implied = implied_guard(converted.predicate, converted.domain, to_index)
        self.unwrapped[converted] = list(map(self.specialise, to_index.unwrapped))
        roots = [*converted.coords, *converted.values, *(probe.fires for probe in converted.probes)]
        # Simplifying could drop a read that the definition still has.
        probed = ((probe.fires, value) for probe in converted.probes for value in probe.values)
        roots += [
            node(Op.SELECT, value.type, [fires, value, const(0, value.type)]) for fires, value in probed
        ]
        roots += converted.flag or ()
        self.reads[converted] = guarded_calls(roots, converted.predicate, implied)

    def _call(self, old: Node, coords: Sequence[Node]) -> Node:
        if isinstance(old.ref, Image):
            return call(old.ref, coords, 0, old.ref.limits)
        source = self._copies[old.ref]
        if source.updates or source.is_opaque:
            return call(source, coords, old.attr)
        return call(source, coords, old.attr, self.general[source.definitions[0]].values[old.attr].range)

    def _in_place(self, read: Node) -> Node:
        self.read_anywhere.add(read.ref.name)
        return at_point(read)(read.ref.definitions[0].values[read.attr])

    @staticmethod
    def _unbounded(definition: Definition, what: str) -> UnboundedReadError:
        return UnboundedReadError(
            f"{definition.location}: {what} that has no bound; limit it with pipe.clamp(index, low, high), "
            "or read through an edge rule such as pipe.BoundaryConditions.repeat_edge"
        )

    def _reaches_too_far(self, *coords: Node, span: tuple[int, int] = _NEAR) -> bool:
        """Whether computed values spread some coordinates over too many points, as Vars cover a `span`."""
        if math.prod(index.range[1] - index.range[0] + 1 for index in coords) < _UNBOUNDED:
            return False
        computed = [i for i in coords if any(part.op == Op.CAST and part.free for part in walk([i]))]
        return math.prod(self._least_extent(each, span) for each in computed) >= _UNBOUNDED

    def _least_extent(self, index: Node, span: tuple[int, int]) -> int:
        scope = {name: Interval(*map(const, span)) for name in index.free if isinstance(name, str)}
        extent = Intervals(scope, self.value_of_call)(index).extent
        args = [arg for arg in walk([extent]) if arg.op == Op.ARG]
        # One guess at the sizes and Params could happen to divide by zero.
        guesses = (
            {arg.attr: min(max(1 + step * (i + 1), arg.range[0]), arg.range[1]) for i, arg in enumerate(args)}
            for step in (0, 1)
        )
        return max(min(int(Evaluator(guess)(extent)) for guess in guesses), 1)

    def value_of_call(self, read: Node, spans: Sequence[Interval]) -> Interval | None:
        """Gives bounds on the value that a read returns, from the intervals of its coordinates."""
        source: Source = read.ref
        if isinstance(source, Image):
            return None
        if source not in self._value_intervals:
            for stage in producers_first(
                [source], lambda s: [] if s in self._value_intervals else s.sources()
            ):
                if stage not in self._value_intervals:
                    self._bound_values(stage)
        interval = self._value_intervals[source][read.attr]
        at_ends = substitution(
            {
                f"{side} {d}": tamed(end)
                for d, span in enumerate(spans)
                for side, end in span._asdict().items()
            }
        )
        return None if interval is None else Interval(*map(at_ends, interval))

    def _bound_values(self, stage: Stage) -> None:
        """Bounds each value of a stage, in terms of vars that stand for the ends of its region."""
        self._value_intervals[stage] = [None] * len(stage.types)
        if stage.is_opaque:
            return
        if any(coord.type is not INDEX for definition in stage.definitions for coord in definition.coords):
            return  # An update that is being converted reads the stage itself.
        found: list[list[Interval | None]] = [[] for _ in stage.types]
        for definition in stage.definitions:
            scope = {axis.name: Interval.starting(axis.min, axis.extent) for axis in definition.domain}
            for d, name in enumerate(definition.pure):
                if name is not None:
                    ends = [var(f"{side} {d}", INDEX, COORDINATES) for side in Interval._fields]
                    scope[name] = Interval(
                        *(ends if stage.kind in ("map", "reduce") else map(const, COORDINATES))
                    )
            intervals = Intervals(scope, self.value_of_call)
            runs = all_of([axis.extent > 0 for axis in definition.domain])
            for index, value in enumerate(definition.values):
                for part in map(intervals.of_value, _outcomes(stage, index, value)):
                    # An update of no steps adds nothing, whatever rfactor has made of its RVars.
                    first = found[index][0] if found[index] else part
                    found[index].append(part and first and Interval(*map(partial(select, runs), part, first)))
        for index, parts in enumerate(found):
            known = [part for part in parts if part is not None]
            for part in known[1:]:
                is_float = stage.types[index].is_float()
                known[0] = either_float(known[0], part) if is_float else known[0].hull(part)
            self._value_intervals[stage][index] = known[0] if len(known) == len(parts) else None


def _clamps(limited: Node, coord: Node) -> bool:
    """Whether `limited` is `coord` clamped.

    Comparing the two is an edge test, which loop partitioning can remove.
    """
    is_limit = coord.op == Op.VAR and limited.op in (Op.MIN, Op.MAX)
    return is_limit and any(arg is coord or _clamps(arg, coord) for arg in limited.args)


def _limit_of_tail(limited: Node, place: Node) -> Node | None:
    """Gives `limit` for `min(place, limit) == place`, with which `rfactor` skips the tail of a split."""
    is_test = limited.op == Op.MIN and place.type is I32 and place in limited.args and len(place.free) > 1
    limits = [arg for arg in limited.args if not arg.free] if is_test and not depends_on_data(place) else []
    return limits[0] if limits else None


def _outcomes(stage: Stage, index: int, value: Node) -> list[Node]:
    """Lists the new values that a definition may select, leaving out the stage's old value."""
    found, pending = [], [value]
    while pending:
        current = pending.pop()
        if stage in current.free and current.op in (Op.SELECT, Op.MIN, Op.MAX):
            pending += current.args[-2:]
        elif not (current.op == Op.CALL and current.ref is stage and current.attr == index):
            found.append(current)
    return found
