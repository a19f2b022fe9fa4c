"""TIFF files, read and written a few tiles at a time."""

import math
import os
import threading
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple

import numpy as np

from pipe.io import tiff
from pipe.io.chunks import chunk_of, in_chunks, store
from pipe.io.picture import Array, Picture, channels, decoding, upright

if TYPE_CHECKING:
    from tifffile import TiffPage

_TILE = 256
_MOST_CLASSIC_BYTES = 3 << 30


class Layout(NamedTuple):
    """Where the pixels of a file's first image lie."""

    page: "TiffPage"
    tile: tuple[int, int]
    planes: list[list[tuple[int, int]]]
    """For each plane, the offset and the length of each tile or strip, row by row."""
    notes: tuple[str, ...]

    @property
    def pixels(self) -> int:
        return self.page.imagelength * self.page.imagewidth


def layout_of(path: Path) -> Layout | None:
    """None for what has to be read whole: a stack, one strip, or colours that only Pillow knows."""
    from tifffile import TiffFile

    with decoding(path, "TIFF"), TiffFile(path) as file:
        series, notes = tiff.main_series(file)
        page = series.keyframe
        if series.axes not in ("YX", "YXS", "SYX", "CYX") or tiff.needs_pillow(page):
            return None
        tile = (page.tilelength, page.tilewidth) if page.is_tiled else (page.rowsperstrip, page.imagewidth)
        count = math.ceil(page.imagelength / tile[0]) * math.ceil(page.imagewidth / tile[1])
        spans = [span for each in series.pages if each for span in zip(each.dataoffsets, each.databytecounts)]
        planes = series.shape[0] if series.axes in ("SYX", "CYX") else 1
        if count == 1 or len(spans) != count * planes or page.jpegheader:
            return None
        _ = page.decode, page.iccprofile, page.colormap, page.jpegtables  # Read now, while the file is open.
        return Layout(page, tile, [spans[i : i + count] for i in range(0, len(spans), count)], notes)


def read(path: Path, layout: Layout) -> Picture:
    """Its pixels are a dask array."""
    page, (height, width) = layout.page, layout.tile
    across, samples = math.ceil(page.imagewidth / width), page.shaped[-1]

    def block(slices: tuple[slice, ...]) -> Array:
        rows, columns = (range(part.start, part.stop) for part in slices[:2])
        found = np.zeros((len(rows), len(columns), len(layout.planes), samples), page.dtype)
        with decoding(path, "TIFF"), path.open("rb") as file:
            for (plane, spans), top, left in product(
                enumerate(layout.planes), rows[::height], columns[::width]
            ):
                index = top // height * across + left // width
                offset, length = spans[index]
                part = found[top - rows.start :, left - columns.start :, plane][:height, :width]
                file.seek(offset)
                data = file.read(length) if offset and length else None
                tile = page.decode(data, index, jpegtables=page.jpegtables)[0]
                part[...] = page.nodata if tile is None else tile[0, : part.shape[0], : part.shape[1]]
            return tiff.picture_of(found.reshape(len(rows), len(columns), -1), page).pixels

    model = tiff.picture_of(np.zeros((1, 1, len(layout.planes) * samples), page.dtype), page)
    rest = model.pixels.shape[2:]
    shape, chunk = (page.imagelength, page.imagewidth, *rest), (*chunk_of(height, width), *rest)
    pixels = upright(in_chunks(block, shape, chunk, model.pixels.dtype), page.tags.valueof("Orientation"))
    return replace(model, pixels=pixels, notes=model.notes + layout.notes)


class _Tiles:
    """Appends compressed tiles to a file, in whatever order `dask.array.store` brings them."""

    def __init__(self, file: BinaryIO, height: int, width: int) -> None:
        self._file, self._appending = file, threading.Lock()
        self.offsets, self.lengths = np.zeros(
            (2, math.ceil(height / _TILE), math.ceil(width / _TILE)), np.int64
        )

    def __setitem__(self, slices: tuple[slice, ...], block: Array) -> None:
        import imagecodecs

        for top, left in product(*(range(0, extent, _TILE) for extent in block.shape[:2])):
            part, tile = (
                block[top:, left:][:_TILE, :_TILE],
                np.zeros((_TILE, _TILE, *block.shape[2:]), block.dtype),
            )
            tile[: part.shape[0], : part.shape[1]] = part
            packed = np.packbits(tile, axis=1) if tile.dtype == bool else tile
            data = imagecodecs.deflate_encode(packed.tobytes(), level=1)
            place = (slices[0].start + top) // _TILE, (slices[1].start + left) // _TILE
            with self._appending:
                self.offsets[place], self.lengths[place] = self._file.seek(0, os.SEEK_END), len(data)
                self._file.write(data)


def can_write(pixels: Any) -> bool:
    return pixels.ndim == 2 or (pixels.ndim == 3 and (pixels.dtype != bool or channels(pixels) == 1))


def write(file: BinaryIO, picture: Picture) -> None:
    """Takes a dask array. The file first gets empty tiles, and learns where the real ones are at the end."""
    import tifffile

    pixels: Any = picture.pixels
    tiles = _Tiles(file, *pixels.shape[:2])
    tifffile.imwrite(
        file,
        iter([b""] * tiles.offsets.size),
        shape=pixels.shape,
        dtype=pixels.dtype,
        tile=(_TILE, _TILE),
        compression="adobe_deflate",
        bigtiff=pixels.nbytes > _MOST_CLASSIC_BYTES,
        **tiff.tags_of(picture),
    )
    chunk = [math.ceil(side / _TILE) * _TILE for side in pixels.chunksize[:2]]
    store(pixels.rechunk((*chunk, *pixels.shape[2:])), tiles, is_local=True)
    file.seek(0)
    with tifffile.TiffFile(file) as written:
        tags, kind = written.pages.first.tags, "Q" if written.is_bigtiff else "I"
        tags["TileOffsets"].overwrite(tiles.offsets.ravel().tolist(), dtype=kind)
        tags["TileByteCounts"].overwrite(tiles.lengths.ravel().tolist(), dtype=kind)
