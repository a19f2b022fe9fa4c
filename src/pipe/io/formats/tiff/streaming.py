"""Reading a TIFF a few tiles or strips at a time."""

import math
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
from tifffile import TiffFile, TiffPage

from pipe.io.chunks import chunk_of, in_chunks
from pipe.io.formats.tiff.reading import Image, colours_of, images_in, needs_libtiff, picture_of
from pipe.io.options import Reading
from pipe.io.picture import Document
from pipe.io.reading import decoding
from pipe.io.samples import Array


class Layout(NamedTuple):
    """Where the pixels of a file's one image lie."""

    page: TiffPage
    tile: tuple[int, int]
    planes: list[list[tuple[int, int]]]
    """For each plane, the offset and the length of each tile or strip, row by row."""

    @property
    def pixels(self) -> int:
        return self.page.imagelength * self.page.imagewidth


def layout_of(path: Path) -> Layout | None:
    """None for what has to be read whole: several images, one strip, or what only libtiff decodes."""
    with decoding(path, "TIFF"), TiffFile(path) as tiff:
        image, *others = images_in(tiff, [])
        return None if others else _layout(image)


def _layout(image: Image) -> Layout | None:
    page = image.page
    if image.axes not in ("YX", "YXS", "SYX", "CYX") or needs_libtiff(page):
        return None
    tile = (page.tilelength, page.tilewidth) if page.is_tiled else (page.rowsperstrip, page.imagewidth)
    count = math.ceil(page.imagelength / tile[0]) * math.ceil(page.imagewidth / tile[1])
    own = [each for each in image.pages if each and each.parent is page.parent]
    spans = [span for each in own for span in zip(each.dataoffsets, each.databytecounts)]
    planes = image.shape[0] if image.axes in ("SYX", "CYX") else 1
    if count == 1 or len(spans) != count * planes or page.jpegheader:
        return None
    _ = page.decode, page.iccprofile, page.colormap, page.jpegtables  # Read now, while the file is open.
    return Layout(page, tile, [spans[i : i + count] for i in range(0, len(spans), count)])


def read(path: Path, layout: Layout, reading: Reading) -> Document:
    """Its pixels are a dask array."""
    page, (height, width) = layout.page, layout.tile
    across, samples = math.ceil(page.imagewidth / width), page.shaped[-1]

    def colours(found: Array) -> Array:
        return colours_of(found[..., 0] if found.shape[2] == 1 else found, page)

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
            return colours(found.reshape(len(rows), len(columns), -1))

    with decoding(path, "TIFF"), path.open("rb") as file, TiffFile(file) as tiff:
        model = colours(np.zeros((1, 1, len(layout.planes) * samples), page.dtype))
        rest = model.shape[2:]
        shape, chunk = (page.imagelength, page.imagewidth, *rest), (*chunk_of(height, width), *rest)
        (image,) = images_in(tiff, reading.notes)
        return Document([picture_of(image, in_chunks(block, shape, chunk, model.dtype), file, reading)])
