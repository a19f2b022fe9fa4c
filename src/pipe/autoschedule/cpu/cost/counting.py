"""Counts what the body of a vectorized loop does, once stages are inlined into it and loops are unrolled.

It follows the reads with symbolic coordinates. Values at equal points count once, as they are computed once.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence, Set
from functools import cache, partial
from itertools import product
from typing import NamedTuple

from pipe.autoschedule.accesses import Index, Motion, indices_of
from pipe.autoschedule.cpu.cost.body import LONGEST_STRIDE, Body, Run
from pipe.autoschedule.cpu.cost.memory import distance
from pipe.autoschedule.cpu.cost.operations import Case, Operations, operations_of, selectors_of
from pipe.autoschedule.cpu.cost.places import Base, Loops, Place, Places, Point
from pipe.autoschedule.cpu.layout.storage import Storage
from pipe.autoschedule.model import Model, bytes_per_point
from pipe.graph.inputs import Image
from pipe.graph.stage import Definition, Source, Stage
from pipe.ir.node import is_const
from pipe.schedule.machine import Cpu

LARGEST_BODY = 2500
"""The most instructions in a body that the scheduler makes by inlining or unrolling."""
_WIDEST_BORDER = 128
_EDGE_RULE = 2
"""The work of an edge rule on a row's number, in addresses."""

_Scope = dict[str, Place]


class TooLarge(Exception):
    """Raised when inlining makes a body too large, long before all of it has been counted."""


class Fused(NamedTuple):
    """A stored stage with its inline producers. Its estimates depend on nothing else."""

    stage: Stage
    inline: tuple[Stage, ...]
    """Consumers first."""
    interleaved: frozenset[Source]
    """Of the stage and the sources that it loads, those whose channels lie side by side."""


class Bodies:
    """Counts bodies, and holds what the counts for one pipeline share."""

    def __init__(self, model: Model, cpu: Cpu, storage: Storage) -> None:
        self.model, self.cpu, self.storage, self.places = model, cpu, storage, Places()
        self.operations, self.selectors = cache(partial(operations_of, model)), cache(selectors_of)
        self.written = cache(lambda definition: indices_of(model, definition, definition.coords))
        self.far = cache(self._far)
        self.entries = cache(lambda source: model.count(model.bounds.needed[source].spans))

    def _far(self, source: Source) -> float:
        """Our own buffers are mostly in the cache, though that is not settled yet."""
        size = self.entries(source) * bytes_per_point(source)
        return 0.15 + 0.5 * float(distance(self.cpu, size)) * self.model.is_array(source)

    def count(
        self,
        fused: Fused,
        part: Definition | None,
        along: str | None,
        is_flat: bool,
        unrolled: Mapping[str, int],
    ) -> Body:
        """Counts one definition, or with None, the whole of a stage with its updates in registers.

        The lanes run `along` a variable. If it `is_flat`, they run through the channels of each pixel too.
        """
        model, definition = self.model, part or fused.stage.definitions[0]
        values: dict[str, list[Place]] = {}
        for name, span in model.bounds.scopes[definition].spans.items():
            if is_const(span.low) and is_const(span.extent, unrolled.get(name, 0)):
                number, first = 0, span.low.attr
            else:
                base = Base(Motion.LINEAR, 1) if name == along else Base()
                number, first = self.places.number((name, base), base), 0
            values[name] = [(number, first + i) for i in range(unrolled.get(name, 1))]
        scopes = [dict(zip(values, each)) for each in product(*values.values())]
        width = model.extents(definition).get(str(along), 1)
        return _Counter(self, fused, width, is_flat).count(part, scopes)


class _Counter:
    def __init__(self, bodies: Bodies, fused: Fused, width: int, is_flat: bool) -> None:
        self._bodies, self._model, self._places = bodies, bodies.model, bodies.places
        self._fused, self._width, self._is_flat = fused, width, is_flat
        self._body, self._most = Body(bodies.cpu), LARGEST_BODY if fused.inline else math.inf
        self._wanted: dict[Source, set[tuple[int, Point]]] = defaultdict(set)
        """The values of each source that are read so far."""
        self._around: dict[Source, Loops] = defaultdict(frozenset)
        """The reduction loops within which each source is read."""
        self._before = self._after = self._overhang = 0.0

    def count(self, part: Definition | None, scopes: Sequence[_Scope]) -> Body:
        stage, cpu = self._fused.stage, self._bodies.cpu
        if part:
            self._add_copies(part, scopes, None)
        else:
            self._add_stage(stage, {tuple(scope[name] for name in stage.vars) for scope in scopes})
        for each in self._fused.inline:
            self._add_stage(each, {point for _, point in self._wanted.pop(each, ())})
        for source, wanted in self._wanted.items():
            self._add_accesses(source, wanted, cpu.load_cycles)
        definition = part or stage.definitions[0]
        indices = [self._bodies.written(definition)[coord] for coord in definition.coords]
        points = {tuple(self._places.of(index, scope) for index in indices) for scope in scopes}
        self._add_accesses(stage, set(product(range(len(stage.types)), points)), cpu.store_cycles)
        self._body.border = min(self._before + self._after + self._overhang, _WIDEST_BORDER)
        return self._body

    def _add_stage(self, stage: Stage, points: Set[Point]) -> None:
        """Adds a stage's definitions, in registers. Its loops are never hoisted out of its reader's."""
        model, around = self._model, self._around[stage]
        for definition in stage.definitions if points else ():
            loops, steps = around, list[list[Place]]()
            for axis, is_unrolled in zip(definition.domain, model.unrolled_axes(stage, definition)):
                low, extent = model.value(axis.min), model.extents(definition)[axis.name]
                if is_unrolled:
                    steps.append([(0, low + i) for i in range(extent)])
                else:
                    base = Base(loops=around | {(len(loops), extent)}, reach=extent - 1)
                    steps.append([(self._places.number(base, base), low)])
                    loops |= base.loops
            if loops != around:
                self._body.steps = max(self._body.steps, math.prod(extent for _, extent in loops))
                self._body.accumulators += len(points) * bytes_per_point(stage)
            names = [*map(str, definition.pure), *(axis.name for axis in definition.domain)]
            scopes = [dict(zip(names, point + step)) for point in points for step in product(*steps)]
            self._add_copies(definition, scopes, stage)
            for source in {read.ref for read in definition.calls} - {stage}:
                self._around[source] = max(self._around[source], loops, key=len)

    def _by_operations(
        self, definition: Definition, scopes: Sequence[_Scope]
    ) -> dict[Operations, list[_Scope]]:
        """Merges the scopes that differ only in constant selectors, which each keep just their own arms."""
        if not (selectors := self._bodies.selectors(definition)):
            return {self._bodies.operations(definition, frozenset([()])): list(scopes)}
        cases: dict[tuple[tuple[str, Place], ...], set[Case]] = defaultdict(set)
        for scope in scopes:
            case = tuple((var, int(scope[var.attr][1])) for var in selectors if not scope[var.attr][0])
            cases[tuple((scope | {var.attr: (0, 0) for var, _ in case}).items())].add(case)
        found = defaultdict(list)
        for rest, own in cases.items():
            found[self._bodies.operations(definition, frozenset(own))].append(dict(rest))
        return found

    def _add_copies(
        self, definition: Definition, scopes: Sequence[_Scope], in_registers: Stage | None
    ) -> None:
        body, places = self._body, self._places
        for operations, own in self._by_operations(definition, scopes).items():
            for names, costs in operations.costs.items():
                different = {tuple([scope[name] for name in names]) for scope in own}
                for numbers, copies in Counter(tuple([n for n, _ in each]) for each in different).items():
                    bases = [places.bases[number] for number in numbers]
                    for kind, cost in costs.items():
                        body.add(bases, copies * cost, kind.width, body.cpu.op_cycles, not kind.needs_a_load)
            for source, value, indices in (each for each in operations.reads if each[0] is not in_registers):
                points = {tuple([places.of(index, scope) for index in indices]) for scope in own}
                self._wanted[source].update((value, point) for point in points)
                for d, index in enumerate(indices):
                    self._note_edge(source, d, index, points)
                if body.size + len(self._wanted[source]) > self._most:
                    raise TooLarge

    def _note_edge(self, source: Source, d: int, index: Index, points: Set[Point]) -> None:
        """Widens the border by what an edge rule along the lanes reaches over."""
        for number, offset in {point[d] for point in points} if index.form.is_clamped else ():
            base = self._places.bases[number]
            self._body.addresses += 0 if base.motion else _EDGE_RULE
            if (step := abs(base.step)) and base.motion <= Motion.PERIODIC:
                self._before = max(self._before, -offset / step)
                self._after = max(self._after, (offset + base.reach) / step)
                if isinstance(source, Image):
                    beyond = self._width - self._model.number("extent", source.name, d) / step
                    # A shrunken result is guessed to be as large as its input, and so seems to overhang.
                    if beyond < _WIDEST_BORDER or self._model.has_known_shape:
                        self._overhang = max(self._overhang, beyond)

    def _add_accesses(self, source: Source, wanted: Set[tuple[int, Point]], cycles: float) -> None:
        is_interleaved = source in self._fused.interleaved
        strides = (
            {0: 1}
            if self._is_flat and is_interleaved
            else self._bodies.storage.strides(source, is_interleaved)
        )
        near = {d: stride for d, stride in strides.items() if stride <= LONGEST_STRIDE}
        rows: dict[tuple[int, Point], set[float]] = defaultdict(set)
        for value, point in wanted:
            row = tuple([(number, 0 if d in near else offset) for d, (number, offset) in enumerate(point)])
            rows[value, row].add(sum([point[d][1] * stride for d, stride in near.items()]))
        for (value, row), offsets in sorted(rows.items()):
            bases = [self._places.bases[number] for number, _ in row]
            run = Run(source.types[value], bases, offsets, strides, self._bodies.entries(source))
            self._body.add_run(run, cycles, self._bodies.far(source))
