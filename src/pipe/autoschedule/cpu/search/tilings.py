"""The ways to cut a root stage's nest into tiles, as the rows of arrays, so that all are estimated at once.

Within a tile, one loop may take steps. Producers are then sliding windows along a Var, or else slices along
the outermost RVar of a reduction that reads them.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from pipe.autoschedule.cpu.cost.nests import Nest
from pipe.autoschedule.footprints import Numbers

_SIZES: Sequence[tuple[int, ...]] = (
    (32, 64, 128, 256, 512, 1024, 2048),
    (1, 8, 16, 32, 64, 128, 256),
    (1, 4, 16),
    (1,),
)
"""Besides its whole extent, the sizes to try for a tile's first Var, for its second, and so on."""
_SIZES_OF_A_LINE: tuple[int, ...] = 1, 8, *_SIZES[0], 4096, 16384, 65536


class Tiling(NamedTuple):
    sizes: dict[str, int]
    slide: str | None
    step: int
    is_sliced: bool


def _ways_to_step(names: Sequence[str], nests: Sequence[Nest]) -> Iterator[tuple[int, int, bool]]:
    """Yields the number of the Var to slide along, or -1, with the step and whether to slice."""
    yield from ((-1, 1, False), (-1, 1, True))
    for i, name in enumerate(names[:3]):
        steps = {1, *(4, 8) * (i < 2), *(nest.points for nest in nests if nest.across == name)}
        yield from ((i, step, False) for step in sorted(steps) if name != nests[0].along)


class Tilings:
    def __init__(self, long: Sequence[str], planes: Sequence[str], nests: Sequence[Nest]) -> None:
        """The Vars in `long` are cut to many sizes, and those in `planes` to one or not at all."""
        self.names, extents = [*long, *planes], nests[0].extents
        wanted = [_SIZES_OF_A_LINE] if len(long) == 1 else [_SIZES[min(i, 3)] for i in range(len(long))]
        if len(long) > 1 and nests[0].along != long[0]:  # No vector runs along it.
            wanted[0] = (1, 8, *wanted[0])
        sizes = [
            [*(size for size in own if 1.3 * size < extents[name]), extents[name]]
            for name, own in zip(self.names, [*wanted, *[(1,)] * len(planes)])
        ]
        ways = list(_ways_to_step(long, nests))
        table = np.array(
            [
                (*size, *way)
                for size in product(*sizes)
                for way in ways
                if way[0] < 0 or size[way[0]] > way[1]
            ],
            float,
        )
        self._sizes, (self._slide, self._step, sliced) = table[:, :-3], table[:, -3:].T
        self.is_sliced = sliced > 0
        self.tiles: Numbers = ([extents[name] for name in self.names] / self._sizes).prod(-1)
        self.splits: Numbers = (self._sizes < [extents[name] for name in self.names]).sum(-1) + (
            self._step > 1
        )

    def __len__(self) -> int:
        return len(self._step)

    def __getitem__(self, row: int) -> Tiling:
        slide = self.names[int(self._slide[row])] if self._slide[row] >= 0 else None
        sizes = dict(zip(self.names, map(int, self._sizes[row])))
        return Tiling(sizes, slide, int(self._step[row]), bool(self.is_sliced[row]))

    def boxes(
        self, whole: Numbers, dimensions: Sequence[int], middle: Sequence[float]
    ) -> tuple[Numbers, Numbers]:
        """Gives the boxes of a tile, of one step and of the next, and the number of steps in a tile.

        They lie in the box `whole`, about a point whose coordinates in the tiled `dimensions` are `middle`.
        """
        boxes, steps = np.tile(whole, (3, len(self), 1)), np.ones(len(self))
        for i, d in enumerate(dimensions):
            size, slides = self._sizes[:, i], self._slide == i
            start = np.maximum(middle[i] - size // 2, whole[d])
            first, length = np.where(slides, middle[i], start), np.where(slides, self._step, size)
            boxes[..., d] = start, first, first + slides * self._step
            boxes[..., len(whole) // 2 + d] = boxes[..., d] + [size - 1, length - 1, length - 1]
            steps *= size / length
        return boxes, steps
