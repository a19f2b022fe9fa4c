"""TIFF, through tifffile."""

import math
import struct
from dataclasses import replace
from typing import TYPE_CHECKING, Any, BinaryIO

import numpy as np

from pipe.errors import InputError
from pipe.io import pillow
from pipe.io.picture import (
    FIRST_ONLY,
    Array,
    Picture,
    channels,
    check_size,
    cmyk_to_rgb,
    stretch,
    upright,
    white,
)

if TYPE_CHECKING:
    from tifffile import TiffFile, TiffPage, TiffPageSeries


def read(file: BinaryIO, max_pixels: int | None) -> Picture:
    from tifffile import TiffFile

    with TiffFile(file) as tiff:
        series, notes = main_series(tiff)
        page = series.keyframe
        check_size(math.prod(series.shape) // page.samplesperpixel, max_pixels)
        if needs_pillow(page):
            picture = _read_with_pillow(file, page)
            return replace(picture, notes=picture.notes + (FIRST_ONLY,) * (len(tiff.pages) > 1))
        picture = picture_of(_channels_last(series.asarray(), series.axes), page)
        pixels = upright(picture.pixels, page.tags.valueof("Orientation"))
        return replace(picture, pixels=pixels, notes=picture.notes + notes)


def main_series(tiff: "TiffFile") -> tuple["TiffPageSeries", tuple[str, ...]]:
    """The first image that is no thumbnail, and notes."""
    from tifffile import PHOTOMETRIC

    _check_whole(tiff)
    full = [series for series in tiff.series if not series.keyframe.is_reduced] or tiff.series
    if full[0].keyframe.photometric in (PHOTOMETRIC.CFA, PHOTOMETRIC.LINEAR_RAW):
        raise InputError("it is a camera's raw file; develop it to TIFF or JPEG first")
    return full[0], (FIRST_ONLY,) * (len(full) > 1)


def picture_of(samples: Array, page: "TiffPage") -> Picture:
    """The colours of some of a page's samples, which come last in the array. They are not yet upright."""
    from tifffile import EXTRASAMPLE, PHOTOMETRIC

    colours, notes, profile = _colours(samples, page), tuple[str, ...](), page.iccprofile
    if page.photometric == PHOTOMETRIC.SEPARATED:
        colours = np.concatenate([cmyk_to_rgb(colours[..., :4], profile), colours[..., 4:]], axis=-1)
        notes, profile = ("CMYK converted to RGB",), None
    is_marked = tuple(page.extrasamples) in ((EXTRASAMPLE.ASSOCALPHA,), (EXTRASAMPLE.UNASSALPHA,))
    # Some writers leave RGB's alpha unmarked. Beside grey, an unmarked sample is another measurement.
    has_alpha = is_marked or (False if page.photometric == PHOTOMETRIC.MINISBLACK else None)
    return Picture(colours[..., 0] if colours.shape[2:] == (1,) else colours, profile, notes, has_alpha)


def write(file: BinaryIO, picture: Picture) -> None:
    import tifffile

    pixels = picture.pixels
    tifffile.imwrite(
        file, pixels[..., 0] if pixels.ndim > 2 and channels(pixels) == 1 else pixels, **tags_of(picture)
    )


def tags_of(picture: Picture) -> dict[str, Any]:
    count = channels(picture.pixels)
    has_alpha = count in (2, 4) and picture.has_alpha is not False
    return {
        "photometric": "rgb" if count - has_alpha == 3 else "minisblack",
        "planarconfig": "contig" if count > 1 else None,
        "extrasamples": ["unassalpha"] if has_alpha else None,
        "iccprofile": picture.profile,
    }


def _check_whole(tiff: "TiffFile") -> None:
    """tifffile only logs missing pages and tiles, and returns the rest."""
    handle = tiff.filehandle
    ends = [
        start + count for page in tiff.pages for start, count in zip(page.dataoffsets, page.databytecounts)
    ]
    if not ends or max(ends) > handle.size:
        raise EOFError("pixels are missing")
    handle.seek(tiff.pages.next_page_offset or 0)
    (next_page,) = struct.unpack(tiff.tiff.offsetformat, handle.read(tiff.tiff.offsetsize))
    if next_page >= handle.size:
        raise EOFError("pages are missing")


def needs_pillow(page: "TiffPage") -> bool:
    from tifffile import COMPRESSION, PHOTOMETRIC

    is_jpeg = page.compression in (COMPRESSION.JPEG, COMPRESSION.OJPEG)  # its decoder gives RGB
    return page.photometric == PHOTOMETRIC.CIELAB or (page.photometric == PHOTOMETRIC.YCBCR and not is_jpeg)


def _read_with_pillow(file: BinaryIO, page: "TiffPage") -> Picture:
    """Pillow knows the colour spaces that tifffile leaves as they lie, and turns a TIFF upright itself."""
    if page.bitspersample != 8:
        raise InputError(f"Lab and YCbCr are read at 8 bits, not {page.bitspersample}; save it as RGB")
    file.seek(0)
    colours = pillow.pixels(pillow.open_image("TIFF", file, None))
    return Picture(colours, notes=("Lab or YCbCr converted to RGB",))


def _channels_last(samples: Array, axes: str) -> Array:
    for axis in "SC":  # samples, or a microscope's channels
        if axis in axes:
            return np.moveaxis(samples, axes.index(axis), -1)
    return samples[..., np.newaxis] if samples.ndim > 1 else samples.reshape(1, -1, 1)


def _colours(samples: Array, page: "TiffPage") -> Array:
    from tifffile import EXTRASAMPLE, PHOTOMETRIC

    if page.photometric == PHOTOMETRIC.PALETTE and page.colormap is not None:
        colours = _palette(page.colormap)[samples[..., 0].astype(np.intp)]
        if channels(samples) == 1:
            return colours
        alpha = np.rint(samples[..., 1:] * (white(colours.dtype) / (2**page.bitspersample - 1)))
        return np.concatenate([colours, alpha.astype(colours.dtype)], axis=-1)
    if samples.dtype.kind == "u" and isinstance(page.bitspersample, int):
        samples = stretch(samples, 2**page.bitspersample - 1)
    if page.photometric == PHOTOMETRIC.MINISWHITE and samples.dtype.kind in "bu":
        samples[..., 0] = ~samples[..., 0]
    if tuple(page.extrasamples) == (EXTRASAMPLE.ASSOCALPHA,):
        alpha = samples[..., -1:] / white(samples.dtype)
        straight = samples[..., :-1] / np.where(alpha > 0, alpha, 1)
        is_float = samples.dtype.kind == "f"
        samples[..., :-1] = straight if is_float else np.rint(straight).clip(0, white(samples.dtype))
    return samples


def _palette(colormap: Array) -> Array:
    """TIFF stores 16 bits per entry; writers put 8-bit colours there in three ways."""
    for scale in (257, 256, 1):
        if not (colormap % scale).any() and colormap.max() // scale < 256:
            return (colormap.T // scale).astype(np.uint8)
    return colormap.T
