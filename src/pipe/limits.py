"""How large a pipeline may be. Each limit is far above real use, and stands in for a hang or a crash."""

from __future__ import annotations

from typing import NamedTuple

from pipe.errors import LimitError


class Limit(NamedTuple):
    most: int
    unit: str
    way_out: str

    def check(self, count: int, subject: str) -> None:
        if count > self.most:
            raise LimitError(f"{subject} has more than {self.most} {self.unit}; {self.way_out}")


DEFINITIONS = Limit(
    1 << 13, "stages and updates", "loop with an RDom, or compile one step and call it repeatedly"
)
OPERATIONS = Limit(1 << 18, "operations", "write the repeated part as a reduction over an RDom and a Buffer")
INLINED_OPERATIONS = Limit(
    1 << 17,
    "operations once the stages that it reads are inlined",
    'store some of them with compute_root(), or compile with schedule="auto"',
)
UNROLLED_OPERATIONS = Limit(1 << 19, "operations once it is unrolled", "unroll by a smaller factor")
DIMENSIONS = Limit(16, "dimensions", "merge some of them into one")
NESTED_LOOPS = Limit(
    64, "loops within one another", "split fewer loops, or compute some stages with compute_root()"
)
STORED_POINTS = Limit(
    1 << 40, "points, too many to store", "ask for a smaller size, or clamp the indices that read it"
)
RING_PLACES = Limit(1 << 16, "places in its folded dimensions together", "fold by less")
