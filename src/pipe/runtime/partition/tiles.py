"""Makes a large call in tiles, each on just the parts of the inputs that it reads.

That serves a call that is too large for its device, and keeps small the stages that the CPU stores.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from pipe.errors import LimitError
from pipe.graph.inputs import array_axes
from pipe.ir.semantics import Array
from pipe.runtime.arrays import Window
from pipe.runtime.builds.build import Build
from pipe.runtime.builds.reference import ReferenceBuild
from pipe.runtime.executor import Timing
from pipe.runtime.geometry import Geometry, in_func_order
from pipe.runtime.partition.bisection import Box, Indivisible, Tile, halves, partition
from pipe.runtime.partition.survey import Survey

if TYPE_CHECKING:
    from pipe.runtime.calls.dispatch import Dispatcher

_MOST_TILES = 4096
_LEAST_GAIN = 0.01
_FEWEST_PIXELS_FOR_STRIPS = 32_000_000
"""Below this, the memory is not worth the build of another variant."""
_MOST_SCRATCH = 48 << 20
_MOST_REPEATED = 1.25


class _Arguments(NamedTuple):
    images: list[Any]
    values: list[Any]
    size: list[list[int]]
    origin: list[list[int]]
    out: list[Array]


def _part(array: Array, box: Box, axes: str) -> Array:
    """Views a box of an array, counted from the array's first element."""
    index: Any = [slice(None)] * len(box)
    for axis, span in zip(array_axes(len(box), axes), box):
        index[axis] = slice(span.start, span.stop)
    return array[(*index[: array.ndim], ...)]


class TiledCall:
    """Stands in for the executor of the calls of one shape."""

    def __init__(
        self, dispatcher: Dispatcher, geometry: Geometry, windows: Sequence[Window | None], why: str = ""
    ) -> None:
        """`why` tells why a device cannot make the call whole."""
        self._dispatcher, self._pipeline = dispatcher, dispatcher.analysis.pipeline
        self._survey = Survey(dispatcher.analysis, dispatcher.bounds, geometry.numbers)
        self._origins = [[*(window.origin if window else ())] for window in windows]
        self._whole = tuple(map(self._survey.whole, self._pipeline.outputs))
        self._tiles: list[Tile] | None = None
        self._falls_back = False
        self._why = why
        # Halves along the outermost dimension lie in one block each.
        ranks = [out.dimensions for out in self._pipeline.outputs for _ in out.types]
        layout, rank = max(zip(geometry.results, ranks), key=lambda result: result[1])
        strides = in_func_order(layout.strides, rank, self._pipeline.axes, 0)
        self._outermost_first = sorted(range(rank), key=lambda d: -abs(strides[d]))

    def _work(self, tile: Tile) -> int:
        return self._survey.narrowed(tile).work()

    def _partition(self, fits: Callable[[Tile], bool], most_work: float = math.inf) -> list[Tile] | None:
        """Finds tiles that fit, or None if they would be too many or do more than `most_work` in all."""
        works: list[int] = []

        def counted(tile: Tile) -> bool:
            if is_small := fits(tile):
                works.append(self._work(tile))
            if len(works) > _MOST_TILES or sum(works) > most_work:
                raise Indivisible(tile)
            return is_small

        def worth_halving(tile: Tile) -> list[int]:
            most = self._work(tile) * (1 - _LEAST_GAIN)
            return [d for d in self._outermost_first if max(map(self._work, halves(tile, d))) < most]

        try:
            return partition(self._whole, counted, self._work, worth_halving)
        except Indivisible:
            return None

    def find_strips(self, build: Build | ReferenceBuild) -> bool:
        """Tells whether a call on the CPU takes several strips, which repeat little of each other's work."""
        extents = map(len, self._whole[0])
        if math.prod(n for d, n in enumerate(extents) if d != 2 or n > 4) < _FEWEST_PIXELS_FOR_STRIPS:
            return False
        self._tiles = self._partition(
            lambda tile: build.scratch_bytes(self._survey.narrowed(tile).evaluate) <= _MOST_SCRATCH,
            self._work(self._whole) * _MOST_REPEATED,
        )
        return len(self._tiles or ()) > 1

    def _find_device_tiles(self, arrays: Sequence[Array], values: list[Any]) -> list[Tile]:
        def fits(tile: Tile) -> bool:
            plan = self._dispatcher.prepare(*self._arguments(tile, arrays, values))[0]
            return not isinstance(plan.executor, TiledCall)

        tiles = self._partition(fits)
        if tiles is None and any(stage.extern for stage in self._pipeline.stages):
            raise LimitError(
                f"{self._why}, and tiles would not fit either; the CPU cannot run a hand-written kernel, "
                "so pass a smaller image"
            )
        # If tiles will not do, all of it goes to the CPU, since floats from two processors might not join up.
        self._falls_back = tiles is None
        return tiles or [self._whole]

    def _arguments(self, tile: Tile, arrays: Sequence[Array], values: list[Any]) -> _Arguments:
        pipeline, survey = self._pipeline, self._survey.narrowed(tile)
        images: list[Any] = list(arrays[: len(pipeline.images)])
        for i, (image, origin) in enumerate(zip(pipeline.images, self._origins)):
            if image.data is None:
                box = survey.window(image) or (range(0),) * image.dimensions
                lows = [span.start + (start or 0) for span, start in zip(box, origin + [0] * len(box))]
                size = [survey.evaluate.known["extent", image.name, d] for d in range(image.dimensions)]
                images[i] = Window(_part(images[i], box, str(image.axes)), lows, size)
        results, outs = iter(arrays[len(images) :]), []
        for output, box, whole in zip(pipeline.outputs, tile, self._whole):
            shifted = tuple(range(b.start - w.start, b.stop - w.start) for b, w in zip(box, whole))
            outs += [_part(next(results), shifted, pipeline.axes) for _ in output.types]
        extents, mins = [list(map(len, box)) for box in tile], [[span.start for span in box] for box in tile]
        return _Arguments(images, values, extents, mins, outs)

    def run(
        self, operands: Sequence[Any], values: Sequence[Any], timings: list[Timing] | None = None
    ) -> None:
        count, dispatcher = len(self._pipeline.images), self._dispatcher
        arrays = [np.asarray(image) for image in operands[:count]]
        arrays += [out if isinstance(out, np.ndarray) else out._mirror() for out in operands[count:]]
        if self._tiles is None:
            self._tiles = self._find_device_tiles(arrays, list(values))
        worker = dispatcher.on_cpu if self._falls_back else dispatcher
        for tile in self._tiles:
            worker.call(*self._arguments(tile, arrays, list(values)), timings)
        if self._falls_back:
            note = (
                f"# All of it falls back to the CPU, because {self._why}, and tiles would not fit either.\n"
            )
            dispatcher.note_latest(worker.latest()._replace(note=note))
        for out, array in zip(operands[count:], arrays[count:]):
            if out is not array:
                out._upload(array)
