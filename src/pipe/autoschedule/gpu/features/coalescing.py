"""Models memory coalescing: the instructions and cache lines that a warp needs for an access."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pipe.autoschedule.model import Model
from pipe.graph.inputs import Image
from pipe.graph.stage import Source
from pipe.ir.linear import known_factor
from pipe.ir.node import is_const
from pipe.schedule.machine import WIDEST_ACCESS
from pipe.schedule.storage import stored_types

SECTOR = 32
"""The bytes that move together between the caches."""
_LINE = 128
_LONGEST_DENSE = 64
_GATHER_LINES = 3


class ThreadSpan(NamedTuple):
    """What a work-item covers of a dimension, and how far that moves for the next one across or down."""

    low: int
    high: int
    across: float = 0
    down: float = 0
    step: float = 0
    """How far it moves along any other variable, such as from one step of a loop to the next."""

    @property
    def length(self) -> int:
        return self.high - self.low + 1


class MemoryLayout(NamedTuple):
    """How a source lies in memory, as far as coalescing depends on it."""

    sizes: Sequence[int]
    """The size in bytes of each of a point's values."""
    strides: Mapping[int, int]
    """The strides, in elements, of the dimensions that lie within a row."""
    alignment: int
    """The alignment of rows, in elements."""
    extents: Sequence[int]
    is_own: bool
    """Whether the compiler allocates it, and not the caller."""

    @classmethod
    def of(cls, model: Model, source: Source) -> MemoryLayout:
        dimensions, is_own = range(source.dimensions), False
        if isinstance(source, Image) or source in model.pipeline.outputs:
            sizes = [type.bytes() for type in source.types]
            given = [model.analysis.arguments("stride", source.name, 0, d) for d in dimensions]
            strides = {
                d: abs(s.attr) for d, s in enumerate(given) if is_const(s) and abs(s.attr) <= _LONGEST_DENSE
            }
            alignment = math.gcd(
                WIDEST_ACCESS, *(known_factor(s) for d, s in enumerate(given) if d not in strides)
            )
        else:
            sizes, strides, alignment, is_own = (
                [t.bytes() for t in stored_types(source)],
                {},
                WIDEST_ACCESS,
                True,
            )
            stride = 1
            for d in source.storage_order or dimensions:
                strides[d], span = stride, model.bounds.computed[source].spans[d]
                if not is_const(span.extent) or (stride := stride * span.extent.attr) > _LONGEST_DENSE:
                    break
        region = (
            model.bounds.needed.get(source) if isinstance(source, Image) else model.bounds.computed[source]
        )
        extents = [model.extent(span) for span in region.spans] if region else [1] * source.dimensions
        return cls(sizes, strides or dict.fromkeys(dimensions[:1], 2), alignment, extents, is_own)

    @property
    def bytes(self) -> int:
        return math.prod(self.extents) * sum(self.sizes)

    def run(self, extents: Sequence[float]) -> float:
        """Gives the bytes in one row of a box."""
        return (1 + sum((extents[d] - 1) * stride for d, stride in self.strides.items())) * max(self.sizes)

    def bytes_moved(self, extents: Sequence[float]) -> float:
        """Gives the bytes that are transferred to fetch a box, in whole sectors."""
        rows = math.prod(extent for d, extent in enumerate(extents) if d not in self.strides)
        return rows * len(self.sizes) * max(self.run(extents) + SECTOR / 2, SECTOR)


class MemoryAccess(NamedTuple):
    """One work-item's loads or stores of a box."""

    source: Source
    elements: float
    instructions: float
    width: int
    """The bytes that one instruction moves."""
    along: tuple[float, float]
    """The bytes that the box moves along its row for a step across the work-group, and for a step down it."""
    rows: tuple[float, float]
    """The rows that it moves for each of those two steps."""
    run: int
    """The bytes from its first element in a row to its last."""
    spread: float
    """The bytes that work-items pass over for each that they use, which is 3 for one channel of three."""
    is_misaligned: bool
    """Whether a loop shifts it along its rows, so that a warp's part mostly starts inside a cache line."""
    is_data: bool
    """Whether it is a gather, at coordinates that depend on loaded values."""
    is_clamped: bool

    @classmethod
    def of(
        cls,
        source: Source,
        layout: MemoryLayout,
        spans: Sequence[ThreadSpan],
        points: float,
        is_data: bool,
        is_clamped: bool,
    ) -> MemoryAccess:
        """Describes an access to a box.

        `points` is how many are read, which may be more or fewer than the box holds.
        """
        dense = [(spans[d], stride) for d, stride in layout.strides.items()]
        sparse = [span for d, span in enumerate(spans) if d not in layout.strides]
        across, down = sum(s.across * n for s, n in dense), sum(s.down * n for s, n in dense)
        size, run = max(layout.sizes), 1 + sum((s.length - 1) * n for s, n in dense)
        moves = across, down, sum(s.step * n for s, n in dense)
        is_even = not is_data and not any(move % 1 for move in moves)
        lanes = (
            math.gcd(*map(int, moves), layout.alignment, WIDEST_ACCESS // size) if is_even and run > 1 else 1
        )
        start = 0 if layout.is_own else sum(s.low * n for s, n in dense) % lanes
        elements = points * len(layout.sizes)
        share = min(-(-(start + run) // lanes) / math.prod(s.length for s, _ in dense), 1)
        return cls(
            source,
            elements,
            elements * share,
            lanes * size if share < 1 else size,
            (abs(across) * size, abs(down) * size),
            (sum(abs(s.across) for s in sparse), sum(abs(s.down) for s in sparse)),
            run * size,
            min(max(max(abs(across), abs(down)) / math.prod(s.length for s, _ in dense), 1), SECTOR / size),
            bool(moves[2] * size % _LINE),
            is_data,
            is_clamped,
        )

    @property
    def bytes_moved(self) -> float:
        """The most that it fetches from the L2 cache, if its neighbours fetch their shares."""
        is_scattered = self.is_data or self.rows[0] or not self.along[0]
        return self.instructions * (SECTOR if is_scattered else min(max(self.along[0], self.width), SECTOR))

    def lines(self, columns: int, warp: int) -> float:
        """Counts one instruction's cache transactions, for `warp` work-items in rows of `columns`."""
        lanes = columns, warp // columns
        rows, run = 1.0, float(self.width)
        for count, along, step in zip(lanes, self.along, self.rows):
            if step:
                rows *= 1 + (count - 1) * min(step, 1)
            run += (count - 1) * along / (1 + (count - 1) * min(step, 1))
        lines = rows * (max(run / _LINE, 1) + self.is_misaligned) * (_GATHER_LINES if self.is_data else 1)
        return min(max(lines, self.width * warp / _LINE), warp)
