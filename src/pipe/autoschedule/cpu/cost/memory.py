"""What it costs a CPU to move data through its caches."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from pipe.autoschedule.footprints import Numbers
from pipe.schedule.machine import Cpu

NEAREST_CACHE = 32 << 10
WRITING = 2
"""A line is read before it is written, and later written back."""
_MAIN_MEMORY = 2.5
_PARTIAL_LINES = 48
"""The bytes that a run of adjacent points drags in with its first and last cache lines."""


def distance(cpu: Cpu, size: Any) -> Any:
    """Tells how far away data of some size is: 0 in a core's own cache, and 1 in the shared one."""
    doublings = np.log2(np.maximum(1.5 * size / cpu.cache_bytes, 1))
    return np.interp(doublings, (0, 4, 6), (0, 1, _MAIN_MEMORY))


def coldness(size: Numbers) -> Any:
    """Gives the share of a working set that is not in the nearest cache."""
    return np.clip(1 - NEAREST_CACHE / np.maximum(size, 1), 0, 1)


class Traffic(NamedTuple):
    """The bytes of some buffers that each of several tiles touches."""

    tile: Numbers
    step: Numbers
    """In one step of the tile."""
    again: Numbers
    """In later steps, after an earlier one has touched them."""
    far: Numbers
    """Of the tile's, those that come from main memory."""
    runs: Numbers
    """The runs of adjacent points among those."""
    hops: Numbers
    """The runs in all steps."""

    @staticmethod
    def of(cpu: Cpu, whole: Numbers, size: int, extents: Numbers, steps: Numbers) -> Traffic:
        """`extents` are those for a tile and for a step, innermost first, with `size` bytes at each point."""
        points, is_whole = extents.prod(-1), np.cumprod(extents >= whole, -1)
        run = extents[..., :1].prod(-1) * np.where(is_whole[..., :-1], extents[..., 1:], 1).prod(-1)
        runs = points / run
        tile, step = points * size + runs * _PARTIAL_LINES
        far, hops, touched = (
            distance(cpu, whole.prod() * size),
            runs[1] * steps,
            np.maximum(step * steps, tile),
        )
        return Traffic(tile, step, touched - tile, tile * far, hops * tile / touched * far, hops)

    def at_most(self, tile: Numbers) -> Traffic:
        """Gives the traffic of a tile that touches only so many bytes of its box."""
        share = np.minimum(tile / self.tile, 1)
        return Traffic(*(each * share for each in self._replace(again=0 * self.again)))

    def written(self) -> Traffic:
        return self._replace(tile=WRITING * self.tile, far=WRITING * self.far)

    def cycles(self, cpu: Cpu, held: Numbers, produced: Numbers) -> tuple[Numbers, Numbers]:
        """Gives the time spent on the core's caches, and that spent on main memory.

        The tile has buffers of its own too, which hold `held` bytes at a time, and `produced` in all.
        """
        working_set, reused = self.step + held, self.again + (1 + WRITING) * produced
        near = (
            cpu.near_byte_cycles * (self.tile + coldness(working_set) * reused) + cpu.hop_cycles * self.hops
        )
        far = self.far + distance(cpu, working_set) * (self.tile + reused)
        return near, cpu.far_byte_cycles * far + cpu.run_cycles * self.runs
