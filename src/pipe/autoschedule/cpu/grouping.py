"""Decides, for a CPU, which stages are computed in a consumer's tiles and which at the root."""

from __future__ import annotations

import math
from collections import defaultdict

from pipe.analysis.bounds import Bounds
from pipe.analysis.overwritten import overwritten_box
from pipe.autoschedule.builder import Draft
from pipe.autoschedule.cpu.inlining import STORE, Inlining
from pipe.autoschedule.cpu.layout import Layout
from pipe.autoschedule.cpu.register_tiles import Blocking, RegisterTile
from pipe.autoschedule.cpu.scans import scan_direction, strip_sizes
from pipe.autoschedule.groups import Demands, Group
from pipe.autoschedule.model import bytes_per_point
from pipe.graph.stage import Definition, Stage
from pipe.schedule.machine import Cpu

_BYTE_OF_MEMORY = 4.0
"""What each byte of a stored point costs if it leaves the core's cache before it is read."""
_WIDEST_TILE = 4096
_TALLEST_TILE = 256
_SQUARE_TILE = 256, 64
_MOST_INSIDE = 16
_USES_OF_A_COPY = 128
"""How often a tile must read each point of an operand for packing its own copy to pay."""


class _Retile(Exception):
    """Raised when a group's tiles have changed, so that grouping must start again."""


class Grouping:
    """Sorts the stages into groups, greedily and from the outputs back."""

    def __init__(self, draft: Draft, cpu: Cpu, layout: Layout) -> None:
        self._draft, self._model, self._cpu = draft, draft.model, cpu
        self.layout, self.inlining = layout, Inlining(draft, layout)
        self._strips: dict[Definition, dict[str, int]] = {}
        """The tiles of the groups that are cut to suit a scan."""
        self._tried: dict[Stage, int] = defaultdict(int)
        """How many strip sizes have been tried for each scan."""
        self._squared: set[Definition] = set()
        """The groups that have a member which transposes."""
        plainly_inline = set(self.inlining.inline)
        while True:
            self.groups: list[Group] = []
            self.copies: dict[Stage, list[list[Stage]]] = {}
            """The stages to inline, each with the sets of its consumers that should store a copy."""
            self.lone_scans: list[Stage] = []
            """The scans that joined no group, and would run better `staged` in their own tiles."""
            self._hosts: dict[Definition, set[Group]] = {}
            self.register_tiles: dict[Group, RegisterTile] = {}
            self._times: dict[Stage, float] = {}
            """How often each stage that grouping has inlined is evaluated for each of its points."""
            try:
                self._group()
                return
            except _Retile:
                self.inlining.restart(plainly_inline)

    def blocking(self, definition: Definition) -> Blocking:
        return Blocking(self._model, self._cpu, self.inlining.inline, definition)

    def _new_group(self, stage: Stage, definition: Definition) -> Group:
        long, extents = self._model.long_vars(definition), self._model.extents(definition)
        sizes = {name: 1 for name in long[2:] if extents[name] > _MOST_INSIDE}
        if len(long) > 1:
            strips = 4 * self._cpu.cores / math.prod(extents[name] for name in sizes)
            height = 1 << int(math.log2(max(extents[long[1]] / strips, 1)))
            sizes |= {long[0]: _WIDEST_TILE, long[1]: min(max(height, 8), _TALLEST_TILE)}
        elif long:
            sizes[long[0]] = 4 * _WIDEST_TILE
        is_open = not self._draft.is_kept(stage) and bool(long) and None not in definition.pure
        if definition in self._strips:
            return Group(stage, definition, self._strips[definition], is_open, shape="strip")
        if is_open and (tile := (blocking := self.blocking(definition)).unrolled_tile()):
            group = Group(stage, definition, blocking.cache_tile(tile), is_open, shape="blocked")
            self.register_tiles[group] = tile
            return group
        if len(long) > 1 and (
            definition in self._squared or self.layout.transposes(stage, self.inlining.inline)
        ):
            return Group(stage, definition, sizes | dict(zip(long, _SQUARE_TILE)), is_open, shape="square")
        return Group(stage, definition, sizes, is_open)

    def _computed(self, stage: Stage, group: Group, bounds: Bounds) -> float:
        """Counts the points of a stage that all of a group's tiles would compute, overlap included."""
        return self._model.count(bounds.computed[stage].spans) * self._model.tiles(
            group.definition, group.sizes
        )

    def _pays_to_join(self, stage: Stage, group: Group, bounds: Bounds) -> bool:
        """Whether recomputing the halo of each tile costs less than a round trip through memory."""
        overlap = self._computed(stage, group, bounds) / self._model.points(stage) - 1
        if stage.name in self.layout.copies and group.shape == "blocked":
            return overlap * _USES_OF_A_COPY <= self.inlining.repeats(stage)
        wasted = overlap * (self.inlining.point_cost(stage) + STORE)
        return group.is_open and overlap < 1 and wasted <= _BYTE_OF_MEMORY * bytes_per_point(stage)

    def _needs_square_tiles(self, stage: Stage, group: Group) -> bool:
        has_rows = group.shape == "rows" and len(self._model.long_vars(group.definition)) > 1
        return group.is_open and has_rows and self.layout.transposes(stage, self.inlining.inline)

    def _join_scan(self, stage: Stage, group: Group, bounds: Bounds) -> bool:
        """Whether a scan joins a group.

        If not yet, it retiles the group into strips, twice as thick at each try.
        """
        is_copy = len(group.definition.calls) == 1 and self._model.costs[group.definition] <= 1
        if not group.is_open or (scan_direction(self._model, stage) == 0 and not is_copy):
            return False
        if group.shape == "strip" and self._pays_to_join(stage, group, bounds):
            return True
        tries = self._tried[stage] = self._tried[stage] + 1
        if tries > 5 or any(member.updates for member in group.members):
            return False
        self._strips.pop(group.definition, None)
        if tries < 5 and (sizes := strip_sizes(self._model, self._cpu, stage, group, 1 << tries - 1)):
            self._strips[group.definition] = sizes
        raise _Retile

    def _has_own_producers(self, stage: Stage) -> bool:
        """Whether a stage is the only consumer of a large stored one, which could then be in its tiles."""
        model, own = self._model, {stage}
        for other in reversed(model.pipeline.stages[: model.pipeline.stages.index(stage)]):
            if own.issuperset(model.pipeline.consumers[other] or [other]):
                if other not in self.inlining.inline and self.is_large(other):
                    return True
                own.add(other)
        return False

    def _runs_in_place(self, scan: Stage) -> bool:
        """Whether a scan runs down the rows and overwrites its own points, so it needs no staging."""
        is_down = scan_direction(self._model, scan) == 1
        return is_down and overwritten_box(scan) is not None and not self._has_own_producers(scan)

    def is_large(self, stage: Stage) -> bool:
        """Whether a stage does not fit in a core's cache."""
        return self._model.points(stage) * bytes_per_point(stage) > self._cpu.cache_bytes

    def _recomputes(self, stage: Stage, wanted: dict[Group, Bounds]) -> bool:
        """Whether each group should compute a large stage for itself, inline or in its own tiles."""
        model, inlining = self._model, self.inlining
        cost, storing = inlining.point_cost(stage), STORE + _BYTE_OF_MEMORY * bytes_per_point(stage)
        times = max((self._times.get(each, 1) for each in model.pipeline.consumers[stage]), default=1)
        self._times[stage] = max(times * inlining.repeats(stage), 1)
        if inlining.pays(stage, storing, times):
            return True
        is_light = inlining.allows(stage) and not stage.updates and not self._has_own_producers(stage)
        counts = inlining.evaluations_by_host(stage) if is_light else None
        if counts is None or any(len(self._hosts[definition]) > 1 for definition in counts):
            return False
        total, copies = 0.0, []
        for group, bounds in wanted.items():
            reads = sum(count for definition, count in counts.items() if group in self._hosts[definition])
            stored = self._computed(stage, group, bounds) * (cost + STORE) + reads
            readers = [
                c for c in model.pipeline.consumers[stage] if self._hosts[c.definitions[-1]] == {group}
            ]
            if stored < reads * cost and group.is_open and readers:
                copies.append(readers)
            total += stored if copies and copies[-1] is readers else reads * cost
        if total > model.points(stage) * (cost + storing) + sum(counts.values()):
            return False
        if copies:
            self.copies[stage] = copies
        return True

    def _group(self) -> None:
        model, draft, demands = self._model, self._draft, Demands(self._model)
        for stage in reversed(model.pipeline.stages):
            wanted = demands.of(stage)
            group = next(iter(wanted)) if len(wanted) == 1 and draft.is_free(stage) else None
            if group and stage not in self.inlining.inline and self.blocking(stage.definitions[0]).is_product:
                group = None
            is_large = self.is_large(stage)
            is_scan = is_large and scan_direction(model, stage) is not None and not draft.is_kept(stage)
            if stage in self.inlining.inline:
                pass
            elif group and self._needs_square_tiles(stage, group):
                self._squared.add(group.definition)
                raise _Retile
            elif group and (self._join_scan if is_scan else self._pays_to_join)(stage, group, wanted[group]):
                group.members[stage] = wanted[group]
            elif is_large and self._recomputes(stage, wanted):
                self.inlining.inline.add(stage)
            else:
                self._times.pop(stage, None)
                self.lone_scans += [stage] * (is_scan and not self._runs_in_place(stage))
                for definition in stage.definitions:
                    self.groups.append(self._new_group(stage, definition))
                    self._hosts[definition] = {self.groups[-1]}
                    demands.start(self.groups[-1])
                continue
            self._hosts |= {definition: set(wanted) for definition in stage.definitions}
            for reader, bounds in wanted.items():
                demands.pass_on(stage, reader, bounds)
