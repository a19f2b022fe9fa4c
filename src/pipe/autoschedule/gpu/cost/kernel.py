"""Estimates a kernel's time, in the cycles of one compute unit.

A kernel waits on several things at once: instructions, the nearest cache, the shared one, the device's
memory, and latency that too few resident work-items fail to hide. They overlap, but not wholly, so they are
added as the sides of a triangle are. The constants were fitted to the times of some 350 kernels on an H200.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pipe.autoschedule.gpu.cost.work_item import Item
from pipe.autoschedule.gpu.features.coalescing import Layout
from pipe.graph.stage import Source
from pipe.schedule.machine import Gpu

# What one unit holds at once.
_REGISTERS, _THREADS, _GROUPS, _LOCAL_BYTES, _CACHE_BYTES = 65536, 2048, 32, 200 << 10, 64 << 10
# What it gets through in a cycle. The first two are a warp's.
_INSTRUCTIONS, _LINES, _SHARED_CACHE_BYTES = 4.2, 1.9, 60
# In cycles.
_TRIP, _LOCAL_TRIP, _BARRIER, _GROUP_START = 420, 36, 60, 90
_DEPENDENT_INSTRUCTION, _FIRST_FETCH = 1.5, 3
# How much slower these make a kernel.
_BARRIERS, _EACH_MEMBER, _LONG_STORES = 1.2, 1.035, 1.6

_FEWEST_REGISTERS, _CROWDING = 24, 0.15
_LONGEST_QUICK_STORE = 16
"""In bytes, that one work-item writes in a row."""
_PARTED_ROWS = 0.08
"""Rows that take several stores each, as with three channels, are slower the more a work-item has of them."""
_NARROW_STORE = 12
"""The bytes that a store of less than a word counts as."""
_ROW_START = 32
"""In bytes: memory is slower to give short rows."""
_FINDING_A_PLACE = 10
"""Instructions, before a work-item begins."""
_MOST_SHARED_VALUES = 160
_LOADS_IN_FLIGHT = 48
_JOINED_LAUNCH, _LONE_LATENCY = 0.25, 3
_STRAGGLERS = 0.6
"""A work-group's last warp keeps the next group out, which matters where a unit holds few."""


class Crew(NamedTuple):
    """How a phase's work-items are laid over a work-group."""

    items: int
    warps: int
    columns: int
    """Of a warp."""
    threads: int
    edges: float
    """The share of work-groups that meet the left or the right edge."""


def _accesses(item: Item, columns: int, local: frozenset[Source], warp: int) -> tuple[float, float, float]:
    """A warp's turns at the cache, its instructions that go beyond local memory, and its clamped elements."""
    far = [access for access in (*item.loads, *item.stores) if access.source not in local]
    near = [access for access in (*item.loads, *item.stores) if access.source in local]
    lines = sum(access.instructions * access.lines(columns, warp) for access in far)
    lines += sum(
        access.instructions * access.lines(warp if access.along[0] else columns, warp) for access in near
    )
    return lines, sum(a.instructions for a in far), sum(a.elements for a in far if a.is_clamped)


class Effort(NamedTuple):
    """Of one work-group."""

    instructions: float
    lines: float
    latency: float
    size: float
    registers: float
    excess: float
    """How many times too large its largest work-item is."""

    @classmethod
    def of(cls, item: Item, crew: Crew, local: frozenset[Source], gpu: Gpu) -> Effort:
        key = crew.columns, local & item.sources
        if key not in item.weighed:
            item.weighed[key] = _accesses(item, *key, gpu.subgroup_size)
        lines, fetches, at_edges = item.weighed[key]
        # A warp at an edge runs a second kind of code too, in which each element has a load of its own.
        work = item.work + _FINDING_A_PLACE * (3 if local else 1)
        work += crew.edges * (item.work + 2 * at_edges) if at_edges else 0
        work *= max(item.widest / _MOST_SHARED_VALUES, 1)
        is_far = fetches > item.stores[0].instructions * (item.stores[0].source not in local)
        waiting = max(item.trips, fetches / _LOADS_IN_FLIGHT) * (_TRIP if is_far else _LOCAL_TRIP)
        return cls(
            crew.warps * work,
            crew.warps * (lines + crew.edges * at_edges),
            -(-crew.items // crew.threads) * (work * _DEPENDENT_INSTRUCTION + waiting),
            item.size * (2 if at_edges else 1),
            min(_FEWEST_REGISTERS + item.values / 2, 200),
            max(item.size / gpu.largest_work_item, 1) if item.is_possible else math.inf,
        )

    def then(self, other: Effort) -> Effort:
        """With a barrier between the two."""
        return Effort(
            self.instructions + other.instructions,
            self.lines + other.lines,
            self.latency + other.latency + _BARRIER,
            self.size + other.size,
            max(self.registers, other.registers),
            max(self.excess, other.excess),
        )

    @property
    def crowding(self) -> float:
        """How much slower it is for the registers that it takes."""
        return float((self.registers / _FEWEST_REGISTERS) ** _CROWDING)

    def alone(self, groups_per_unit: float) -> float:
        """The cycles of a phase, for choosing its tile before the rest of its kernel is known."""
        waits = self.instructions / _INSTRUCTIONS, self.lines / _LINES, self.latency / min(groups_per_unit, 4)
        cycles = math.hypot(*waits) * self.crowding
        return (cycles + self.size * _FIRST_FETCH / groups_per_unit) * self.excess**2


class Traffic(NamedTuple):
    """In bytes, of a whole kernel."""

    shared_cache: float
    memory: float

    @classmethod
    def of_reads(
        cls, layout: Layout, fetched: float, plane: Sequence[int], planes: float, gpu: Gpu
    ) -> Traffic:
        """The groups of one plane share what they fetch. The next plane's come too late to."""
        if layout.bytes <= _CACHE_BYTES:
            return cls(min(fetched, gpu.units * layout.bytes), layout.bytes)
        return cls(fetched, min(fetched, planes * layout.bytes_moved(plane)))

    @classmethod
    def of_stores(cls, item: Item, items: float, layouts: Mapping[Source, Layout]) -> Traffic:
        (store,) = item.stores
        written = items * store.elements * max(layouts[store.source].sizes)
        is_slow = store.run > _LONGEST_QUICK_STORE or store.rows[0]
        moved = max(store.bytes_moved, store.instructions * _NARROW_STORE * (store.width < 4))
        rows_in_parts = store.instructions * store.width / store.run if store.run > store.width else 1
        slowing = _LONG_STORES if is_slow else max(rows_in_parts, 1) ** _PARTED_ROWS
        return cls(items * moved, written * store.spread * slowing)


def cycles(
    effort: Effort,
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
    """`row_bytes` is the width of what a work-group writes. If `is_joined`, it shares another's launch."""
    per_unit = max(groups / gpu.units, 1)
    room = (
        _THREADS / threads,
        _REGISTERS / effort.registers / threads,
        _LOCAL_BYTES / (local_bytes or 1),
        _GROUPS,
    )
    resident = max(int(min(room)), 1)
    waits = (
        per_unit * effort.instructions / _INSTRUCTIONS,
        per_unit * effort.lines / _LINES,
        sum(each.shared_cache for each in traffic) / min(groups, gpu.units) / _SHARED_CACHE_BYTES,
        sum(each.memory for each in traffic) * (1 + _ROW_START / row_bytes) / gpu.units / gpu.bytes_per_cycle,
        max(per_unit / resident, 1) * effort.latency * (_LONE_LATENCY if is_joined else 1),
        per_unit * _GROUP_START,
    )
    slowing = effort.crowding + _STRAGGLERS / max(resident, 1.5) ** 2
    slowing *= _BARRIERS * _EACH_MEMBER**members if members else 1
    start = gpu.launch_cycles * (_JOINED_LAUNCH if is_joined else 1) + effort.size * _FIRST_FETCH
    excess = max(
        effort.excess, local_bytes / max(gpu.local_budget, 1) * 2 if local_bytes > gpu.local_budget else 1
    )
    return (start + math.hypot(*waits) * slowing) * excess**2
