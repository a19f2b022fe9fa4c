"""Decides, for a CPU, which stages are inline, which are in another's tiles and which at the root."""

from __future__ import annotations

import math
from collections import defaultdict

from pipe.analysis.bounds import Bounds
from pipe.graph.stage import Definition, Source, Stage
from pipe.ir.linear import split_constant
from pipe.schedule.cpu_channels import mixes_channels, picks_channels
from pipe.schedule.draft import Draft
from pipe.schedule.groups import Demands, Group
from pipe.schedule.machine import Cpu
from pipe.schedule.model import bytes_per_point, is_linear

_ROWS_AT_ONCE = 4
"""A stencil computes this many rows together, which share the rows that they read."""
_ROWS_OF_BYTES = 8
"""A light one on bytes does more: its time goes on unaligned loads and on widening, not on memory."""
_STORE = 5.0
"""The cost of storing a point, with its share of the loop around it."""
_BYTE_OF_MEMORY = 4.0
"""More for each byte, if it leaves the core's cache before it is read."""
_LARGEST_INLINE = 600
_LIGHTEST_UNROLLED = 10
"""A lighter stencil waits on memory, which is quickest read one row after another."""
_LARGEST_UNROLLED = 150
_WIDEST_TILE = 4096
_MOST_INSIDE = 16


class Fusion:
    def __init__(self, draft: Draft, cpu: Cpu) -> None:
        self._draft, self._model, self._cpu = draft, draft.model, cpu
        self.inline: set[Stage] = set()
        self.groups: list[Group] = []
        self.cost: dict[Definition, float] = {}
        """Of one step, with its inline producers."""
        self._stencils: set[Stage] = set()
        """The stages whose neighbouring rows have work in common."""
        self._evaluations: dict[Source, float] = defaultdict(float)
        """How often each stage would be evaluated, if it were inline and its consumers were not."""
        for stage in self._model.pipeline.stages:
            for definition in stage.definitions:
                self._count_evaluations(stage, definition)
        for stage in self._model.pipeline.stages:
            self._consider_inlining(stage)
        self._group()

    def rows_at_once(self, stage: Stage) -> int:
        is_stencil = stage in self._stencils and self.point_cost(stage) <= _LARGEST_UNROLLED
        if not is_stencil or self._model.points(stage) < 1 << 16:
            return 1
        is_light = self.point_cost(stage) <= _LARGEST_UNROLLED / 2
        return max(self._own_rows(stage) if is_light else 1, _ROWS_AT_ONCE)

    def _own_rows(self, stage: Stage) -> int:
        """How many rows it would compute together, if its producers cost nothing."""
        if self._model.costs[stage.definitions[0]] >= _LIGHTEST_UNROLLED:
            return _ROWS_AT_ONCE
        return _ROWS_OF_BYTES if bytes_per_point(stage) == 1 else 1

    def point_cost(self, stage: Stage) -> float:
        return sum(self._model.steps(definition) * self.cost[definition] for definition in stage.definitions)

    def _columns(self, stage: Stage, definition: Definition) -> dict[tuple[object, ...], list[int]]:
        """The reads of a definition that differ only by a number of rows, with those numbers."""
        columns = defaultdict(list)
        may_share = stage.kind == "map" and self._own_rows(stage) > 1
        y = definition.pure[1] if may_share and stage.dimensions > 1 else None
        for read in definition.calls:
            base, row = split_constant(read.args[1]) if len(read.args) > 1 and is_linear(read) else (None, 0)
            is_column = base is not None and base.op == "var" and base.attr == y
            key = (read.args[0], *read.args[2:]) if is_column else read.args
            columns[read.ref, read.free, *key].append(row if is_column else 0)
        return columns

    def _count_evaluations(self, stage: Stage, definition: Definition) -> None:
        extents, together = self._model.extents(definition), self._own_rows(stage)
        # Channels are written out side by side, and share what does not depend on them.
        shared = [] if stage.updates else self._model.channels(definition)
        for (source, free, *_), rows in self._columns(stage, definition).items():
            assert isinstance(free, frozenset)
            if isinstance(source, Stage) and source is not stage:
                distinct = len({row + i for row in rows for i in range(together)}) / together
                points = math.prod(n for v, n in extents.items() if v not in shared or v in free)
                self._evaluations[source] += distinct * points

    def _is_taken_apart(self, stage: Stage) -> bool:
        """Whether, inline, a stencil on interleaved pixels would have to pick out channels at every tap."""
        model, readers = self._model, self._model.pipeline.consumers[stage]
        return (
            stage in self._stencils
            and any(map(model.is_interleaved, model.pipeline.images))
            and not mixes_channels(model, stage.definitions[0])
            and any(picks_channels(each, stage) for reader in readers for each in reader.definitions)
        )

    def _pays_to_inline(self, stage: Stage, storing: float) -> bool:
        repeats, cost = self._evaluations[stage] / self._model.points(stage), self.point_cost(stage)
        if self._is_taken_apart(stage):
            return False
        is_modest = cost <= _LARGEST_INLINE or not self._model.is_straight(stage) or repeats < 0.5
        return is_modest and repeats * cost <= cost + storing + repeats

    def _consider_inlining(self, stage: Stage) -> None:
        for definition in stage.definitions:
            inlined = [read.ref for read in definition.calls if read.ref in self.inline]
            self.cost[definition] = self._model.costs[definition] + sum(
                self.point_cost(s) - 1 for s in inlined
            )
            has_columns = any(len(set(rows)) > 1 for rows in self._columns(stage, definition).values())
            if stage.kind == "map" and (has_columns or not self._stencils.isdisjoint(inlined)):
                self._stencils.add(stage)
        if self._draft.may_inline(stage) and (
            stage.compute == "inline" or self._pays_to_inline(stage, _STORE)
        ):
            self.inline.add(stage)

    def _new_group(self, stage: Stage, definition: Definition) -> Group:
        long, extents = self._model.long_vars(definition), self._model.extents(definition)
        sizes = {name: 1 for name in long[2:] if extents[name] > _MOST_INSIDE}
        if len(long) > 1:
            strips = 4 * self._cpu.cores / math.prod(extents[name] for name in sizes)
            height = 1 << int(math.log2(max(extents[long[1]] / strips, 1)))
            sizes |= {long[0]: _WIDEST_TILE, long[1]: min(max(height, 8), 128)}
        elif long:
            sizes[long[0]] = 4 * _WIDEST_TILE
        is_open = not self._draft.is_kept(stage) and bool(long) and None not in definition.pure
        return Group(stage, definition, sizes, is_open)

    def _pays_to_join(self, stage: Stage, group: Group, bounds: Bounds) -> bool:
        """Whether what neighbouring tiles would both compute costs less than a trip through memory."""
        model, cost = self._model, self.point_cost(stage) + _STORE
        computed = model.count(bounds.computed[stage].spans) * model.tiles(group.definition, group.sizes)
        overlap = computed / model.points(stage) - 1
        return group.is_open and overlap < 1 and overlap * cost <= _BYTE_OF_MEMORY * bytes_per_point(stage)

    def _group(self) -> None:
        model, draft, demands = self._model, self._draft, Demands(self._model)
        for stage in reversed(model.pipeline.stages):
            wanted, size = demands.of(stage), bytes_per_point(stage)
            group = next(iter(wanted)) if len(wanted) == 1 and draft.is_free(stage) else None
            is_large = model.points(stage) * size > self._cpu.cache_bytes
            if stage in self.inline:
                pass
            elif group and self._pays_to_join(stage, group, wanted[group]):
                group.members[stage] = wanted[group]
            elif (
                is_large
                and draft.may_inline(stage)
                and self._pays_to_inline(stage, _STORE + _BYTE_OF_MEMORY * size)
            ):
                self.inline.add(stage)
            else:
                for definition in stage.definitions:
                    self.groups.append(self._new_group(stage, definition))
                    demands.start(self.groups[-1])
                continue
            for reader, bounds in wanted.items():
                demands.pass_on(stage, reader, bounds)
