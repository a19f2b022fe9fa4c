"""A nest is the loops that compute a box of a stored stage: one is vectorized, and some may be unrolled."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np

from pipe.autoschedule.cpu.cost.body import Body
from pipe.autoschedule.footprints import Numbers
from pipe.graph.stage import Definition

FEWEST_LANES = 4
_LATENCY = 4
"""The cycles from one step of an accumulation to the next."""
_ACROSS_LANES = 12
"""The cycles that it takes to combine the lanes of an accumulator."""
_ROOMY = 4
"""The instructions for each register in a body that is sure to spill nothing."""
_POINTERS = 8
"""The rows whose addresses stay in registers."""

Kind = Literal["vector", "reduction", "scatter", "scalar"]
"""The lanes of a "reduction" meet at the end."""


@dataclass(frozen=True, eq=False)
class Nest:
    definition: Definition
    extents: Mapping[str, int]
    """Those of the whole definition."""
    in_registers: bool
    """Whether it computes the stage's updates too, and stores only their results."""
    kind: Kind
    along: str | None
    """The variable of the innermost loop that is not unrolled."""
    flat: str | None
    """The variable of the channels, if the lanes run through them and `along` as one row."""
    whole: tuple[str, ...]
    """The variables that are unrolled in full."""
    body: Body
    lanes: int = 1
    across: str | None = None
    """A variable that is unrolled by `points`, so that neighbours along it share work or registers."""
    points: int = 1
    single: Body | None = None
    """The body for the points along `across` that are left over."""

    @property
    def copies(self) -> int:
        return self.points * math.prod(self.extents[name] for name in self.whole)

    @property
    def instructions(self) -> float:
        """The size of its code, in which a vector of several registers is less work than as many vectors."""
        return self.body.size * (2 + self.lanes * self.body.widest / self.body.cpu.vector_bytes) / 3

    def _row_cycles(self, body: Body, width: Numbers) -> Numbers:
        cpu, is_pure = body.cpu, self.along in self.definition.pure
        start = (cpu.row_cycles + cpu.address_cycles * body.addresses) * (1 if is_pure else 0.3)
        start += 2 * _LATENCY * (is_pure and bool(self.definition.domain))  # It waits for the step before.
        if self.kind == "scalar":
            return start + width * max(body.scalar, _LATENCY * bool(self.definition.domain))
        channels = self.extents[self.flat] if self.flat else 1
        border = np.minimum(body.border / self.extents[str(self.along)], 1) * width * channels
        inner = np.maximum(width * channels - border, 1)
        lanes = np.minimum(self.lanes, 2 ** np.floor(np.log2(inner)))
        vector = np.maximum(lanes * body.per_lane, body.per_vector) + lanes * body.gathered + body.uniform
        # A long body spills more of its values.
        size = body.size * np.maximum(lanes * body.widest / cpu.vector_bytes, 1) * (body.steps == 1)
        spilled = size * np.log2(np.maximum(size / (_ROOMY * cpu.registers), 1))
        vector = vector + cpu.spill_cycles * spilled
        if body.steps > 1:
            pointers = max(self.copies - _POINTERS, 0) * (body is self.body)
            vector = np.maximum(vector, _LATENCY * body.steps) + cpu.loop_cycles * body.steps * (1 + pointers)
            cycles = np.ceil(inner / lanes) * vector
        else:
            # Its vectors narrow to suit its rows, so the last one wastes no more than a register.
            unit = np.minimum(lanes, cpu.vector_bytes / body.narrowest)
            cycles = np.ceil(inner / unit) * unit / lanes * (vector + cpu.loop_cycles)
            # The more rows are under way, the worse the hardware prefetches each.
            crowding = body.streams * math.log2(max(body.streams / 2, 1))
            cycles += cpu.stream_cycles * crowding * inner * body.narrowest / 64
        cycles = start + border * body.scalar + np.where(lanes < FEWEST_LANES, inner * body.scalar, cycles)
        return np.asarray(cycles)

    def cycles(self, boxes: Mapping[str, Numbers]) -> Numbers:
        """Estimates the time over each of several boxes. A variable that they leave out runs in full."""
        extents = {name: boxes[name] if name in boxes else np.full(1, n) for name, n in self.extents.items()}
        inside = {self.along, self.across, self.flat, *self.whole}
        rows = math.prod((n for name, n in extents.items() if name not in inside), start=np.ones(1))
        width = extents[self.along] if self.along else np.ones(1)
        total = rows * self._row_cycles(self.body, width)
        if self.across and self.single:
            blocks, left = np.divmod(extents[self.across], self.points)
            total = total * blocks + rows * left * self._row_cycles(self.single, width)
        if self.kind == "reduction":
            total = total + _ACROSS_LANES * math.prod(extents[name] for name in self.definition.pure if name)
        return total
