"""The estimate of the body of a vectorized loop, and what each kind of op, load and store adds to it."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from pipe.autoschedule.accesses import Motion
from pipe.autoschedule.cpu.cost.operations import INDEX_BYTES
from pipe.autoschedule.cpu.cost.places import Base
from pipe.ir.types import Type
from pipe.schedule.machine import Cpu, has_permutes, is_small_table

LONGEST_STRIDE = 8
"""The longest stride that is read with dense loads and shuffles."""
_SHORTEST_RUN = 4
_WORD, _CACHE_LINE = 4, 64
_ADDITIVE = (
    "per_lane",
    "per_vector",
    "gathered",
    "uniform",
    "scalar",
    "size",
    "loads",
    "addresses",
    "streams",
    "streamed",
    "accumulators",
)


class Run(NamedTuple):
    """The loads, or the stores, of one buffer that lie close together in one row."""

    type: Type
    bases: Sequence[Base]
    offsets: Set[float]
    """In elements."""
    strides: Mapping[int, int]
    """Those of the buffer's strides that are small constants, by dimension."""
    entries: int
    """The size of the buffer."""


@dataclass
class Body:
    """Times are in cycles, and cover all of the unrolled copies."""

    cpu: Cpu
    per_lane: float = 0
    per_vector: float = 0
    """The least that a vector takes, however few lanes it has."""
    gathered: float = 0
    """The time for each lane that goes on gathers and scatters, however narrow the vector."""
    uniform: float = 0
    """The work that all lanes share."""
    scalar: float = 0
    """The time of one lane by itself."""
    size: float = 0
    """The instructions."""
    loads: float = 0
    addresses: float = 0
    """The rows whose places are worked out before the loop. One with an edge rule counts for more."""
    streams: float = 0
    """The rows that it walks along side by side, each weighted by how far away it is."""
    streamed: float = 0
    """The bytes that one lane loads within reduction loops."""
    accumulators: float = 0
    """The bytes that one lane keeps in registers while those run."""
    steps: int = 1
    """The steps of the longest of those loops."""
    border: float = 0
    """The points at the ends of a row where an edge rule acts, which are scalar."""
    widths: set[int] = field(default_factory=set)
    """The sizes in bytes of the types in its vectors."""
    has_gathers: bool = False
    crosses_rows: bool = False
    """Whether its lanes read down a column, which unrolling may turn into a transpose."""

    @property
    def narrowest(self) -> int:
        return min(self.widths, default=4)

    @property
    def widest(self) -> int:
        return max(self.widths, default=4)

    def extrapolated(self, two: Body, points: int) -> Body:
        """Gives the body for several unrolled points, from this one for one point and that for two."""
        # Of the values that neighbours share, those that the registers cannot hold are spilled.
        kept = 1 if self.steps > 1 else (1 + min(self.cpu.registers / max(self.loads, 1), 1)) / 2
        changes: dict[str, Any] = {}
        for name in _ADDITIVE:
            first = getattr(self, name)
            changes[name] = (
                first + (points - 1) * (getattr(two, name) - first) * kept + (points - 1) * first * (1 - kept)
            )
        return replace(self, **changes)

    def add(
        self, bases: Sequence[Base], count: float, width: int, cycles: float, may_hoist: bool = False
    ) -> None:
        """Adds instructions on operands with these bases. Each takes `cycles` for a full register.

        No load is hoisted out of its loop, since the compiler cannot tell that the stores miss it.
        """
        times = count * _steps(bases)
        if any(base.motion for base in bases):
            self.per_lane += times * cycles * width / self.cpu.vector_bytes
            self.per_vector += times * cycles
            self.widths.add(width)
        elif may_hoist and times == count:
            return
        else:
            self.uniform += times * self.cpu.uniform_cycles
        self.scalar += times * self.cpu.scalar_cycles
        self.size += count

    def add_run(self, run: Run, cycles: float, far: float) -> None:
        """Adds loads or stores that take `cycles` each if they are dense, and the work to rearrange them."""
        count, width, moving = (
            len(run.offsets),
            run.type.bytes(),
            {d: b for d, b in enumerate(run.bases) if b.motion},
        )
        self.add(run.bases, count, width, cycles)
        self.addresses += 1
        if all(base.motion == Motion.PERIODIC and not base.step for base in moving.values()):
            return  # Every vector is the same.
        self.loads += count
        self.streamed += count * width * (steps if (steps := _steps(run.bases)) > 1 else 0)
        (d, base), *others = moving.items()
        unit = math.inf if others else run.strides.get(d, math.inf)
        stride = abs(base.step) * unit if base.step else math.inf
        self.streams += far * (base.motion <= Motion.PERIODIC or not others)  # A warp prefetches for itself.
        if base.motion <= Motion.PERIODIC and stride <= LONGEST_STRIDE:
            self.add(run.bases, max(stride - count, 0), width, cycles)  # Strided reads share dense loads.
            shuffles = 1.3 * math.log2(max(stride, 1)) + (base.step < 0) + (base.motion == Motion.PERIODIC)
            self._add_shuffles(run, count * shuffles, width)
        elif (
            base.motion == Motion.COMPUTED
            and abs(base.step) <= 2
            and stride <= LONGEST_STRIDE
            and width <= _WORD
        ):
            self._add_shuffles(run, count * (2 + unit), INDEX_BYTES)
            self.has_gathers = True
        elif is_small_table(run.type, run.entries, self.cpu.features):
            piece = 128 if has_permutes(run.type, self.cpu.features) else 16
            self._add_shuffles(run, count * math.ceil(run.entries * width / piece), width)
        else:
            self._add_gathers(run, moving)

    def _add_shuffles(self, run: Run, count: float, width: int) -> None:
        scalar = self.scalar
        self.add(run.bases, count, width, self.cpu.shuffle_cycles)
        self.scalar = scalar

    def _add_gathers(self, run: Run, moving: Mapping[int, Base]) -> None:
        """Adjacent elements come in one word, or in one load for each lane and then a transpose."""
        width, motion = run.type.bytes(), max(base.motion for base in moving.values())
        adjacent = sum(offset + 1 in run.offsets or offset - 1 in run.offsets for offset in run.offsets)
        is_transposed = adjacent >= _SHORTEST_RUN and adjacent * width > _WORD
        piece = self.cpu.vector_bytes if is_transposed else max(_WORD, 2 * width)
        gathers = math.ceil(adjacent * width / piece) + len(run.offsets) - adjacent
        is_down = any(d not in run.strides and abs(base.step) >= 0.5 for d, base in moving.items())
        misses = is_down and adjacent * width < _CACHE_LINE
        self.gathered += gathers * _steps(run.bases) * self.cpu.gather_cycles * (1 + misses)
        self.size += gathers * _SHORTEST_RUN
        if is_transposed:
            self._add_shuffles(run, adjacent * math.log2(min(adjacent, 16)), width)
        else:
            self.widths.add(INDEX_BYTES)
        self.has_gathers |= not is_transposed or motion > Motion.LINEAR
        self.crosses_rows |= motion == Motion.LINEAR and len(moving) == 1


def _steps(bases: Sequence[Base]) -> int:
    return math.prod(steps for _, steps in frozenset().union(*(base.loops for base in bases)))
