"""Runs a call that is too large for its device in tiles, each on just the parts of the inputs it reads."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from pipe.analysis.regions import Region
from pipe.backends.runner import Timing
from pipe.errors import LimitError
from pipe.graph.inputs import array_axes
from pipe.graph.stage import Source
from pipe.ir.evaluate import Evaluator
from pipe.ir.semantics import Array
from pipe.runtime.arrays import Window
from pipe.runtime.engines import Build
from pipe.runtime.geometry import Geometry, in_func_order
from pipe.runtime.results import new_array

if TYPE_CHECKING:
    from pipe.runtime.calls import Caller

_MOST_TILES = 4096
_LEAST_GAIN = 0.01

_Box = tuple[tuple[int, int], ...]
"""A min and an extent for each dimension."""
Tile = tuple[_Box, ...]
"""A box of each output."""


class TooLarge(LimitError):
    """A call does not fit its device whole."""

    def __init__(self, what: str, needed: int, how: str, most: int) -> None:
        super().__init__(f"{what} needs {needed} bytes, and the device has {most} {how}")


class _SentToCpu(Build):
    def __init__(self, build: Build, why: str) -> None:
        self._build, self._why = build, why

    @property
    def placement(self) -> Mapping[str, str]:
        return self._build.placement

    @property
    def source(self) -> Mapping[str, str]:
        return self._build.source

    def explain(self) -> str:
        why = f"All of it falls back to the CPU, because {self._why}, and tiles would not fit either."
        return f"# {why}\n{self._build.explain()}"

    def drawing(self) -> str:
        return self._build.drawing()

    def loop_nest(self) -> str:
        return self._build.loop_nest()


class _Arguments(NamedTuple):
    images: list[Any]
    values: list[Any]
    size: list[list[int]]
    origin: list[list[int]]
    out: list[Array]


def _part(array: Array, box: Sequence[tuple[int, int]], axes: str) -> Array:
    """A view. The box starts from the array's first element."""
    index: Any = [slice(None)] * len(box)
    for axis, (low, extent) in zip(array_axes(len(box), axes), box):
        index[axis] = slice(low, low + extent)
    return array[(*index[: array.ndim], ...)]


def _halves(tile: Tile, d: int) -> tuple[Tile, Tile]:
    """An output that cannot be halved along this dimension is in both."""

    def half(box: _Box, second: bool) -> _Box:
        if d >= len(box) or box[d][1] < 2:
            return box
        low, extent = box[d]
        return (
            *box[:d],
            (low + extent // 2, extent - extent // 2) if second else (low, extent // 2),
            *box[d + 1 :],
        )

    return tuple(half(box, False) for box in tile), tuple(half(box, True) for box in tile)


class Tiling:
    """For calls of one shape. The tiles are found at the first."""

    def __init__(
        self, caller: Caller, geometry: Geometry, windows: Sequence[Window | None], why: str
    ) -> None:
        self._caller, self._why, self._numbers = caller, why, geometry.numbers
        self._pipeline = pipeline = caller.analysis.pipeline
        self._origins = [[*(window.origin if window else ())] for window in windows]
        self._whole = tuple(self._held(output) for output in pipeline.outputs)
        self._tiles: tuple[Caller, list[Tile]] | None = None
        # Halves along the outermost dimension lie in one block each.
        layout, rank = max(
            zip(geometry.results, [out.dimensions for out in pipeline.outputs for _ in out.types]),
            key=lambda result: result[1],
        )
        strides = in_func_order(layout.strides, rank, pipeline.axes, 0)
        self._outermost_first = sorted(range(rank), key=lambda d: -abs(strides[d]))

    def _held(self, source: Source) -> _Box:
        numbers, name = self._numbers, source.name
        return tuple(
            (numbers["min", name, d], numbers["buffer_extent", name, d]) for d in range(source.dimensions)
        )

    def _evaluator(self, tile: Tile) -> Evaluator:
        numbers = dict(self._numbers)
        for output, box in zip(self._pipeline.outputs, tile):
            for d, (low, extent) in enumerate(box):
                numbers |= {("min", output.name, d): low, ("buffer_extent", output.name, d): extent}
        return Evaluator(numbers)

    def _cost(self, tile: Tile) -> int:
        """The points that it needs of every image and stage."""
        evaluate, bounds = self._evaluator(tile), self._caller.bounds
        regions: dict[Any, Region] = {**bounds.needed}
        regions |= bounds.computed
        return sum(
            math.prod(evaluate(span.extent) for span in region.spans)
            for region in regions.values()
            if evaluate(region.used)
        )

    def _split(self, tile: Tile) -> tuple[Tile, ...]:
        """The halves that need the least, or none if halving gains nothing."""
        best: tuple[Tile, ...] = ()
        least = self._cost(tile) * (1 - _LEAST_GAIN)
        for d in self._outermost_first:
            halves = _halves(tile, d)
            if (cost := max(map(self._cost, halves))) < least:
                best, least = halves, cost * 0.9
        return best

    def _arguments(self, tile: Tile, arrays: Sequence[Array], values: list[Any]) -> _Arguments:
        pipeline, evaluate = self._pipeline, self._evaluator(tile)
        images: list[Any] = []
        for image, array, origin in zip(pipeline.images, arrays, self._origins):
            if image.data is not None:
                images.append(array)
                continue
            region, box = self._caller.bounds.needed.get(image), [(0, 0)] * image.dimensions
            if region and evaluate(region.used):
                held = self._held(image)
                box = [(evaluate(s.low) - low, evaluate(s.extent)) for s, (low, _) in zip(region.spans, held)]
            lows = [low + (start or 0) for (low, _), start in zip(box, origin + [0] * len(box))]
            size = [self._numbers["extent", image.name, d] for d in range(image.dimensions)]
            images.append(Window(_part(array, box, str(image.axes)), lows, size))
        results = iter(arrays[len(images) :])
        outs = [
            _part(
                next(results), [(low - start, n) for (low, n), (start, _) in zip(box, whole)], pipeline.axes
            )
            for output, box, whole in zip(pipeline.outputs, tile, self._whole)
            for _ in output.types
        ]
        mins, extents = ([[span[end] for span in box] for box in tile] for end in (0, 1))
        return _Arguments(images, values, extents, mins, outs)

    def _find_tiles(self, arrays: Sequence[Array], values: list[Any]) -> tuple[Caller, list[Tile]]:
        tiles: list[Tile] = []
        pending = [self._whole]
        while pending:
            tile = pending.pop()
            if not self._caller.prepare(*self._arguments(tile, arrays, values))[0].is_tiled:
                tiles.append(tile)
            elif (halves := self._split(tile)) and len(tiles) + len(pending) < _MOST_TILES:
                pending += reversed(halves)
            elif any(stage.extern for stage in self._pipeline.stages):
                raise LimitError(
                    f"{self._why}, and tiles would not fit either; the CPU cannot run a hand-written kernel, "
                    "so pass a smaller image"
                )
            else:
                # All of it goes, since floats from two processors might not join up.
                return self._caller.on_cpu, [self._whole]
        return self._caller, tiles

    def run(self, operands: Sequence[Any], values: Sequence[Any], timings: list[Timing] | None) -> None:
        count = len(self._pipeline.images)
        arrays = [np.asarray(image) for image in operands[:count]]
        arrays += [
            out if isinstance(out, np.ndarray) else new_array(out.shape, out.dtype, out.strides)
            for out in operands[count:]
        ]
        caller, tiles = self._tiles = self._tiles or self._find_tiles(arrays, list(values))
        for tile in tiles:
            caller.call(*self._arguments(tile, arrays, list(values)), timings)
        if caller is not self._caller:
            self._caller.note_latest(_SentToCpu(caller.latest(), self._why))
        for out, array in zip(operands[count:], arrays[count:]):
            if out is not array:
                out._write(array)
