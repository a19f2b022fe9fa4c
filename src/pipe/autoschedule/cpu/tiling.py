"""Sizes a group's tiles for a CPU's cache and cores, and decides how its members move through them."""

from __future__ import annotations

import math

from pipe.analysis.inequalities import upper_bound
from pipe.autoschedule.cpu.inlining import Inlining, slicing_rvar
from pipe.autoschedule.groups import Group
from pipe.autoschedule.model import Model, bytes_per_point
from pipe.graph.stage import Stage
from pipe.ir.node import walk
from pipe.ir.ops import Op
from pipe.schedule.machine import Cpu

_WORTH_THREADS = 400_000
_SHORT_STRIP = 32
_LONGEST_CIRCULAR_BUFFER = 1 << 13
_NARROWEST_TILE = 128


class Tiling:
    def __init__(self, model: Model, cpu: Cpu, inlining: Inlining, group: Group) -> None:
        self._model, self._cpu, self._inlining, self._group = model, cpu, inlining, group
        self._long, self._extents = model.long_vars(group.definition), model.extents(group.definition)
        has_rows = len(self._long) > 1
        self.sliced = self._sliced_members()
        self.slides = has_rows and group.shape == "rows" and not self.sliced and self._can_slide()
        """Whether the members are sliding windows of rows, and not computed for a whole tile at once."""
        self.step = max(map(inlining.rows_at_once, (group.stage, *group.members))) if has_rows else 1
        """The rows that are computed together."""
        work = math.prod(self._extents.values()) * (inlining.cost[group.definition] + 2)
        self.is_parallel = cpu.cores > 1 and work + sum(map(model.work, group.members)) > _WORTH_THREADS
        self.sizes = self._tile_sizes() if group.shape == "rows" else group.sizes

    def _can_slide(self) -> bool:
        """A circular buffer needs a length that Params do not set, and its rows must be read in order."""
        members = self._group.members
        heights = [
            b.computed[member].spans[1].extent for member, b in members.items() if member.dimensions > 1
        ]
        reads = (
            read
            for stage in (self._group.stage, *members)
            for each in stage.definitions
            for read in each.calls
        )
        rows = walk(coord for read in reads if read.ref in members for coord in read.args[1:2])
        is_bounded = bool(heights) and max(map(upper_bound, heights)) <= _LONGEST_CIRCULAR_BUFFER
        return is_bounded and not any(part.op == Op.MOD for part in rows)

    def _sliced_members(self) -> dict[Stage, Stage]:
        """Maps each member that a reduction reads one slice at a time to that reduction."""
        model, members, found = self._model, self._group.members, dict[Stage, Stage]()
        for stage in reversed(model.pipeline.stages):
            is_deep = len(model.long_vars(stage.definitions[0])) > 2
            if is_deep and (stage in members or stage in self._inlining.inline):
                hosts = {found.get(consumer, consumer) for consumer in model.pipeline.consumers[stage]}
                host = hosts.pop()
                is_sliced = not hosts and host in members and slicing_rvar(model, host) is not None
                if is_sliced and all(read.ref is not stage for read in host.definitions[0].calls):
                    found[stage] = host
        return {stage: host for stage, host in found.items() if stage in members}

    def rows_per_row(self, member: Stage) -> float:
        """Gives the number of a member's rows for each row of the group's stage."""
        return self._model.extent(self._model.bounds.computed[member].spans[1]) / self._extents[self._long[1]]

    def _bytes_in_use(self, height: int) -> float:
        """Estimates the working set of the members in one tile of this height."""
        total = 0.0
        for member, bounds in self._group.members.items():
            spans, share = bounds.computed[member].spans, 1.0
            if len(self._long) > 1 and len(spans) > 1:
                rows = self._model.extent(spans[1])
                left_out = self._group.sizes[self._long[1]] - (self.step if self.slides else height)
                held = max(rows - left_out * max(round(self.rows_per_row(member)), 0.5), 1)
                share = min((2 ** math.ceil(math.log2(held)) if self.slides else held) / rows, 1)
            if host := self.sliced.get(member):
                share /= self._model.extents(host.updates[0])[host.updates[0].domain[-1].name]
            total += self._model.count(spans) * bytes_per_point(member) * share
        return total

    def _tile_sizes(self) -> dict[str, int]:
        group, sizes = self._group, dict(self._group.sizes)
        if not self._long or not (group.members or self.is_parallel):
            return {}
        x, width = self._long[0], self._extents[self._long[0]]
        if len(self._long) > 1 and not self.slides:
            y = self._long[1]
            if group.members:
                sizes[y] = min(sizes[y], _SHORT_STRIP)
            elif self._extents[y] < 2 * _SHORT_STRIP:
                sizes[y] = self.step
        if group.members:
            # The widest tile whose stages fill half of the cache.
            excess = 2 * self._bytes_in_use(sizes[self._long[:2][-1]]) / self._cpu.cache_bytes
            if excess > 1:
                sizes[x] = max(1 << int(math.log2(max(min(sizes[x], width) / excess, 1))), _NARROWEST_TILE)
        elif len(self._long) > 1:
            del sizes[x]
            sizes[self._long[1]] = min(sizes[self._long[1]], 2 * _SHORT_STRIP)  # Threads then end together.
        elif group.definition.domain:
            share = 1 << int(math.log2(max(width / self._cpu.cores / 2, 1)))
            is_dense = group.definition.pure[0] == x and width >= 512
            sizes[x] = min(max(share, 64), 256) if is_dense else 16 if width >= 64 else 1
        return sizes
