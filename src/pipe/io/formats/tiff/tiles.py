"""Filling a TIFF's empty tiles from a dask array, a few at a time."""

import math
import os
import threading
from itertools import product
from typing import Any, BinaryIO

import imagecodecs
import numpy as np
from tifffile import TiffPage

from pipe.io.chunks import store
from pipe.io.samples import Array

SIDE = 256


def _grid(shape: tuple[int, ...], axes: str) -> tuple[int, ...]:
    """The number of tiles along each axis, up to x. A pixel's samples lie in one tile."""
    y = axes.index("Y")
    return (*shape[:y], math.ceil(shape[y] / SIDE), math.ceil(shape[y + 1] / SIDE))


def count(shape: tuple[int, ...], axes: str) -> int:
    return math.prod(_grid(shape, axes))


class _Tiles:
    """Appends compressed tiles to a file, in whatever order `dask.array.store` brings them."""

    def __init__(self, file: BinaryIO, grid: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        self._file, self._dtype, self._appending = file, dtype, threading.Lock()
        self.offsets, self.lengths = np.zeros((2, *grid), np.int64)

    def __setitem__(self, slices: tuple[slice, ...], block: Array) -> None:
        y = self.offsets.ndim - 2
        steps = (*[1] * y, SIDE, SIDE)
        for corner in product(*(range(0, extent, step) for extent, step in zip(block.shape, steps))):
            part = block[corner[:y]][corner[y] :, corner[y + 1] :][:SIDE, :SIDE]
            tile = np.zeros((SIDE, SIDE, *part.shape[2:]), self._dtype)
            tile[: part.shape[0], : part.shape[1]] = part
            packed = np.packbits(tile.reshape(SIDE, -1), axis=1) if tile.dtype == bool else tile
            data = imagecodecs.deflate_encode(packed.tobytes(), level=1)
            place = tuple((whole.start + at) // step for whole, at, step in zip(slices, corner, steps))
            with self._appending:
                self.offsets[place], self.lengths[place] = self._file.seek(0, os.SEEK_END), len(data)
                self._file.write(data)


def fill(file: BinaryIO, pages: list[TiffPage], stored: Any, axes: str) -> None:
    """Append the tiles of these pages, and then tell the pages where they are."""
    tiff, y = pages[0].parent, axes.index("Y")
    tiles = _Tiles(file, _grid(stored.shape, axes), stored.dtype.newbyteorder(tiff.byteorder))
    plane = [math.ceil(side / SIDE) * SIDE for side in stored.chunksize[y : y + 2]]
    store(stored.rechunk((*stored.chunksize[:y], *plane, *stored.shape[y + 2 :])), tiles, is_local=True)
    kind = "Q" if tiff.is_bigtiff else "I"
    for name, values in (("TileOffsets", tiles.offsets), ("TileByteCounts", tiles.lengths)):
        for page, own in zip(pages, values.reshape(len(pages), -1)):
            page.tags[name].overwrite(own.tolist(), dtype=kind)
