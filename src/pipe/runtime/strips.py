"""Runs a very large call on the CPU in parts, so that the stages that it stores take little memory."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from pipe.ir.semantics import Array
from pipe.runtime.arrays import Window
from pipe.runtime.engines import Build
from pipe.runtime.geometry import Geometry, in_func_order
from pipe.runtime.tiles import Tile, Tiling

if TYPE_CHECKING:
    from pipe.runtime.calls import Caller

_FEWEST_PIXELS = 32_000_000
"""Below this, the memory is not worth the build of another variant."""
_MOST_SCRATCH = 48 << 20
_MOST_REPEATED = 1.25


class _Strips(Tiling):
    def find(self, build: Build) -> bool:
        """Tells whether it takes several, and they repeat little of each other's work."""
        self._strips: list[Tile] = []
        pending, cost = [self._whole], self._cost(self._whole)
        most = cost * _MOST_REPEATED
        while pending and cost <= most:
            tile = pending.pop()
            if build.scratch_bytes(self._evaluator(tile)) <= _MOST_SCRATCH:
                self._strips.append(tile)
            elif halves := self._split(tile):
                pending += reversed(halves)
                cost += sum(map(self._cost, halves)) - self._cost(tile)
            else:
                return False
        return len(self._strips) > 1 and not pending

    def _find_tiles(self, arrays: Sequence[Array], values: list[Any]) -> tuple[Caller, list[Tile]]:
        return self._caller, self._strips


def in_strips(
    caller: Caller, geometry: Geometry, windows: Sequence[Window | None], build: Build
) -> Tiling | None:
    """None for a call that is better made whole. One on Windows is a part already."""
    pipeline = caller.analysis.pipeline
    extents = in_func_order(geometry.results[0].shape, pipeline.outputs[0].dimensions, pipeline.axes, 1)
    pixels = math.prod(n for d, n in enumerate(extents) if d != 2 or n > 4)
    if pixels < _FEWEST_PIXELS or any(windows):
        return None
    strips = _Strips(caller, geometry, windows, "")
    return strips if strips.find(build) else None
