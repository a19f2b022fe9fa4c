"""Estimates a kernel's time, in the cycles of one compute unit.

A kernel has several bottlenecks: instruction issue, the L1 cache, the L2 cache, global memory, and the
latency that low occupancy fails to hide. They overlap only partly, so the estimate is the root of the sum of
their squares. `python -m benchmarks.generated.fit_gpu` fits the constants.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pipe.autoschedule.gpu.cost.work_item import WorkItemCost
from pipe.autoschedule.gpu.features.coalescing import MemoryLayout
from pipe.graph.stage import Source
from pipe.schedule.machine import Gpu

# What one compute unit holds at once.
_REGISTERS, _THREADS, _GROUPS, _LOCAL_BYTES, _CACHE_BYTES = 65536, 2048, 32, 200 << 10, 64 << 10
# Its throughput in a cycle: a warp's instructions, L1 cache lines, and bytes from the L2 cache.
_INSTRUCTIONS, _LINES, _L2_BYTES = 4.4, 1.8, 60
# Latencies and overheads, in cycles.
_GLOBAL_LATENCY, _LOCAL_LATENCY, _BARRIER, _GROUP_START = 500, 44, 72, 120
_DEPENDENT_INSTRUCTION, _FIRST_FETCH = 1.8, 2
# The factors by which these slow a kernel.
_BARRIERS, _EACH_MEMBER, _LONG_STORES = 1.2, 1.06, 1.6

_FEWEST_REGISTERS, _REGISTER_PRESSURE = 24, 0.12
_LONGEST_COALESCED_STORE = 16
"""The most consecutive bytes that a work-item can write and still have its stores coalesce."""
_PARTED_ROWS = 0.08
"""The exponent of the slowdown for rows that take several stores each, as with three channels."""
_NARROW_STORE = 12
"""The bytes that a store of less than a word counts as."""
_ROW_START = 32
"""The bytes that each row of a work-group wastes: a sector. With less, it picks rows that are too short."""
_PROLOGUE = 10
"""The instructions that a work-item spends on its coordinates before it begins."""
_MOST_SHARED_VALUES = 160
_LOADS_IN_FLIGHT = 48
_JOINED_LAUNCH, _SINGLE_GROUP_LATENCY = 0.25, 3
_TAIL_EFFECT = 0.26
"""The slowdown from a work-group's last warp keeping the next group out, which matters at low occupancy."""


class ThreadLayout(NamedTuple):
    """How the work-items of one phase are laid out over a work-group."""

    items: int
    warps: int
    columns: int
    """The number of work-items along x in one warp."""
    threads: int
    edges: float
    """The share of work-groups that meet the left or the right edge."""


def _accesses(
    item: WorkItemCost, columns: int, local: frozenset[Source], warp: int
) -> tuple[float, float, float]:
    """Counts a warp's cache transactions, its global memory instructions, and its clamped elements."""
    far = [access for access in (*item.loads, *item.stores) if access.source not in local]
    near = [access for access in (*item.loads, *item.stores) if access.source in local]
    lines = sum(access.instructions * access.lines(columns, warp) for access in far)
    lines += sum(
        access.instructions * access.lines(warp if access.along[0] else columns, warp) for access in near
    )
    return lines, sum(a.instructions for a in far), sum(a.elements for a in far if a.is_clamped)


class WorkGroupCost(NamedTuple):
    """The cost of one work-group."""

    instructions: float
    lines: float
    latency: float
    size: float
    registers: float
    excess: float
    """How many times over the size limit its largest work-item's code is, or 1 if within it."""

    @classmethod
    def of(
        cls, item: WorkItemCost, layout: ThreadLayout, local: frozenset[Source], gpu: Gpu
    ) -> WorkGroupCost:
        key = layout.columns, local & item.sources
        if key not in item.access_counts:
            item.access_counts[key] = _accesses(item, *key, gpu.subgroup_size)
        lines, fetches, at_edges = item.access_counts[key]
        # A warp at an edge runs a second kind of code too, in which each element has a load of its own.
        work = item.work + _PROLOGUE * (3 if local else 1)
        work += layout.edges * (item.work + 2 * at_edges) if at_edges else 0
        work *= max(item.widest / _MOST_SHARED_VALUES, 1)
        is_far = fetches > item.stores[0].instructions * (item.stores[0].source not in local)
        waiting = max(item.trips, fetches / _LOADS_IN_FLIGHT) * (
            _GLOBAL_LATENCY if is_far else _LOCAL_LATENCY
        )
        return cls(
            layout.warps * work,
            layout.warps * (lines + layout.edges * at_edges),
            -(-layout.items // layout.threads) * (work * _DEPENDENT_INSTRUCTION + waiting),
            item.size * (2 if at_edges else 1),
            min(_FEWEST_REGISTERS + item.values / 2, 200),
            max(item.size / gpu.largest_work_item, 1) if item.is_possible else math.inf,
        )

    def then(self, other: WorkGroupCost) -> WorkGroupCost:
        """Gives the cost of this phase followed by a barrier and another phase."""
        return WorkGroupCost(
            self.instructions + other.instructions,
            self.lines + other.lines,
            self.latency + other.latency + _BARRIER,
            self.size + other.size,
            max(self.registers, other.registers),
            max(self.excess, other.excess),
        )

    @property
    def register_pressure(self) -> float:
        """The slowdown due to the registers that each work-item needs."""
        return float((self.registers / _FEWEST_REGISTERS) ** _REGISTER_PRESSURE)

    def alone(self, groups_per_unit: float) -> float:
        """Estimates a phase's cycles, to choose its tile before the rest of its kernel is known."""
        waits = self.instructions / _INSTRUCTIONS, self.lines / _LINES, self.latency / min(groups_per_unit, 4)
        cycles = math.hypot(*waits) * self.register_pressure
        return (cycles + self.size * _FIRST_FETCH / groups_per_unit) * self.excess**2


class Traffic(NamedTuple):
    """The bytes that a whole kernel moves through the L2 cache, and to or from global memory."""

    l2_cache: float
    memory: float

    @classmethod
    def of_reads(
        cls, layout: MemoryLayout, fetched: float, plane: Sequence[int], planes: float, gpu: Gpu
    ) -> Traffic:
        """Estimates the traffic of reading one source.

        Groups share cached data within a plane, but not across planes.
        """
        if layout.bytes <= _CACHE_BYTES:
            return cls(min(fetched, gpu.units * layout.bytes), layout.bytes)
        return cls(fetched, min(fetched, planes * layout.bytes_moved(plane)))

    @classmethod
    def of_stores(cls, item: WorkItemCost, items: float, layouts: Mapping[Source, MemoryLayout]) -> Traffic:
        (store,) = item.stores
        written = items * store.elements * max(layouts[store.source].sizes)
        is_slow = store.run > _LONGEST_COALESCED_STORE or store.rows[0]
        moved = max(store.bytes_moved, store.instructions * _NARROW_STORE * (store.width < 4))
        rows_in_parts = store.instructions * store.width / store.run if store.run > store.width else 1
        slowing = _LONG_STORES if is_slow else max(rows_in_parts, 1) ** _PARTED_ROWS
        return cls(items * moved, written * store.spread * slowing)


def cycles(
    cost: WorkGroupCost,
    traffic: Sequence[Traffic],
    gpu: Gpu,
    *,
    groups: float,
    threads: int,
    members: int,
    local_bytes: int,
    row_bytes: float,
    is_joined: bool,
) -> float:
    """Estimates a kernel's time.

    `row_bytes` is the width of what a work-group writes. `is_joined` means that it shares another kernel's
    launch.
    """
    per_unit = max(groups / gpu.units, 1)
    room = (
        _THREADS / threads,
        _REGISTERS / cost.registers / threads,
        _LOCAL_BYTES / (local_bytes or 1),
        _GROUPS,
    )
    occupancy = max(int(min(room)), 1)
    waits = (
        per_unit * cost.instructions / _INSTRUCTIONS,
        per_unit * cost.lines / _LINES,
        sum(each.l2_cache for each in traffic) / min(groups, gpu.units) / _L2_BYTES,
        sum(each.memory for each in traffic) * (1 + _ROW_START / row_bytes) / gpu.units / gpu.bytes_per_cycle,
        max(per_unit / occupancy, 1) * cost.latency * (_SINGLE_GROUP_LATENCY if is_joined else 1),
        per_unit * _GROUP_START,
    )
    slowing = cost.register_pressure + _TAIL_EFFECT / max(occupancy, 1.5) ** 2
    slowing *= _BARRIERS * _EACH_MEMBER**members if members else 1
    start = gpu.launch_cycles * (_JOINED_LAUNCH if is_joined else 1) + cost.size * _FIRST_FETCH
    excess = max(
        cost.excess, local_bytes / max(gpu.local_budget, 1) * 2 if local_bytes > gpu.local_budget else 1
    )
    return (start + math.hypot(*waits) * slowing) * excess**2
