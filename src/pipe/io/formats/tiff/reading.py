"""Which images a TIFF holds, and the colours of their samples."""

import math
import struct
from typing import Any, BinaryIO, NamedTuple

import imagecodecs
import numpy as np
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, TIFF, TiffFile, TiffPage, TiffPageSeries

from pipe.io import pillow
from pipe.io.axes import from_stored
from pipe.io.colour import cmyk_to_rgb
from pipe.io.formats.tiff.tags import described
from pipe.io.options import RAW_PHOTO, Reading, Unsupported
from pipe.io.picture import Document, Loss, Part, Picture
from pipe.io.samples import Array, channels, stretch, white

_FAX = (COMPRESSION.CCITTRLE, COMPRESSION.CCITTFAX3, COMPRESSION.CCITTFAX4)
_ALPHA = (EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA)
_PLAIN_KINDS, _KEPT_KINDS = ("generic", "uniform"), ("shaped", "imagej", "ome")
_INVERSE_ORIENTATION = {6: 8, 8: 6}


class Image(NamedTuple):
    """A page; or a stack whose file describes all of its pages at once, and the first of those."""

    page: TiffPage
    series: TiffPageSeries | None = None
    number: int = 0
    """Which of the file's stacks it is."""

    @property
    def shape(self) -> tuple[int, ...]:
        return self.page.shape if self.series is None else self.series.shape

    @property
    def axes(self) -> str:
        axes = self.page.axes if self.series is None else self.series.axes
        if axes.count("X") == axes.count("Y") == 1:
            return axes
        return ("Q" * len(axes) + self.page.axes)[-len(axes) :]

    @property
    def pages(self) -> list[Any]:
        return [self.page] if self.series is None else list(self.series.pages)


def read(file: BinaryIO, reading: Reading) -> Document:
    with TiffFile(file) as tiff:
        images = images_in(tiff, reading.notes)
        reading.check(sum(math.prod(each.shape) // min(each.page.samplesperpixel, 4) for each in images))
        return Document(
            [picture_of(image, _decoded(file, image, reading), file, reading) for image in images]
        )


def images_in(tiff: TiffFile, notes: list[str]) -> list[Image]:
    """All of the file's images, in order, without thumbnails and pyramid levels."""
    _check_whole(tiff)
    stacks, kind = tiff.series, tiff.series[0].kind
    count = sum(len(level.pages) for stack in stacks for level in stack.levels)
    if kind in _PLAIN_KINDS or count < len(tiff.pages):
        # tifffile would group these by shape, and decode each group by its first page's tags.
        tiff.pages.cache, tiff.pages.useframes = False, False
        pages = [page.aspage() for page in tiff.pages]
        images, has_levels = (
            [Image(each.aspage()) for page in pages for each in (page, *(page.pages or ()))],
            False,
        )
    else:
        images = [Image(stack.keyframe, stack, number) for number, stack in enumerate(stacks)]
        has_levels = any(stack.is_pyramidal or stack.keyframe.subifds for stack in stacks)
    if kind not in _PLAIN_KINDS and (kind not in _KEPT_KINDS or images[0].series is None):
        notes.append(Loss(f"its {kind} metadata is not kept"))
    if any(stack.is_multifile for stack in stacks):
        notes.append(Loss("it is one of a set of files, which are all read into one result"))
    full = [each for each in images if not (each.page.is_reduced or each.page.is_mask)] or images
    others = [each.page for each in images if each.page.offset not in {image.page.offset for image in full}]
    if any(page.is_mask for page in others):
        notes.append(Loss("its transparency mask is not kept"))
    if any(page.is_tiled for page in others) or len(others) > len(full) or (has_levels and not others):
        notes.append(Loss("only its full resolution is kept, without the smaller levels"))
    elif others:
        notes.append("its thumbnail is not kept")
    for page in (image.page for image in full):
        if page.photometric in (PHOTOMETRIC.CFA, PHOTOMETRIC.LINEAR_RAW):
            raise Unsupported(*RAW_PHOTO)
        if page.dtype is None or page.dtype.kind not in "biuf":
            raise Unsupported(
                f"TIFF of {page.dtype or page.bitspersample} samples", "save it as real numbers"
            )
        if page.compression not in TIFF.DECOMPRESSORS and not needs_libtiff(page):
            raise Unsupported(f"TIFF with compression {getattr(page.compression, 'name', page.compression)}")
    return full


def _check_whole(tiff: TiffFile) -> None:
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


def needs_libtiff(page: TiffPage) -> bool:
    return page.compression in _FAX or _needs_pillow(page)


def _needs_pillow(page: TiffPage) -> bool:
    """Pillow converts the colour spaces that tifffile leaves as they lie."""
    is_raw_ycbcr = page.photometric == PHOTOMETRIC.YCBCR and page.compression != COMPRESSION.JPEG
    return is_raw_ycbcr or page.photometric == PHOTOMETRIC.CIELAB or page.compression == COMPRESSION.OJPEG


def _decoded(file: BinaryIO, image: Image, reading: Reading) -> Array:
    """The pixels in our order of axes, not yet upright."""
    page = image.page
    if not needs_libtiff(page):
        stored = page.asarray() if image.series is None else image.series.asarray()
        if stored.ndim < 2:
            return colours_of(stored.reshape(1, -1), page, reading.raw)
        return colours_of(from_stored(stored, image.axes), page, reading.raw)
    file.seek(0)
    if not _needs_pillow(page):
        data = file.read()
        planes = np.stack([imagecodecs.tiff_decode(data, index=each.index) for each in image.pages])
        return colours_of(from_stored(planes.reshape(image.shape), image.axes), page, reading.raw)
    if page.bitspersample != 8:
        raise Unsupported(f"TIFF in Lab or YCbCr of {page.bitspersample} bits", "save it as RGB")
    if page.photometric == PHOTOMETRIC.CIELAB:
        reading.notes.append(Loss("Lab converted to RGB"))
    opened, frames = pillow.open_image("Tiff", file, reading), []
    orientation = page.tags.valueof("Orientation")
    for each in image.pages:
        opened.seek(each.index)
        turned = Picture(pillow.pixels(opened))  # Pillow applies the orientation itself.
        frames.append(turned.upright(_INVERSE_ORIENTATION.get(orientation, orientation)).pixels)
    return frames[0] if len(frames) == 1 else np.stack([np.atleast_3d(frame) for frame in frames])


def colours_of(samples: Array, page: TiffPage, raw: bool = False) -> Array:
    """The colours that some of a page's samples stand for. Both are in our order of axes."""
    if raw:
        return samples
    layers = samples[..., np.newaxis] if samples.ndim == 2 else samples
    if (palette := _palette(page)) is not None:
        colours = palette[layers[..., 0].astype(np.intp)]
        if channels(layers) == 1:
            return colours
        if page.samplesperpixel == 1:  # These are a microscope's channels, and the palette only shows them.
            return samples
        alpha = np.rint(layers[..., 1:] * (white(colours.dtype) / (2**page.bitspersample - 1)))
        return np.concatenate([colours, alpha.astype(colours.dtype)], axis=-1)
    if largest := _largest(page):
        layers = stretch(layers, largest)
    if _is_inverted(page):
        greys = slice(None) if page.samplesperpixel == 1 else slice(1)
        layers[..., greys] = ~layers[..., greys]
    if page.photometric == PHOTOMETRIC.SEPARATED and channels(layers) >= 4:
        return np.concatenate([cmyk_to_rgb(layers[..., :4], page.iccprofile), layers[..., 4:]], axis=-1)
    return layers[..., 0] if samples.ndim == 2 else layers


def picture_of(image: Image, pixels: Array, file: BinaryIO, reading: Reading) -> Picture:
    """The upright picture for an image's pixels, with all that its tags say."""
    page, count, axes = image.page, channels(pixels), image.axes if len(image.shape) > 1 else "YX"
    kinds, palette = tuple(page.extrasamples), _palette(page)
    if palette is not None and page.samplesperpixel == 1 and "C" in axes:
        palette = None if image.shape[axes.index("C")] > 1 else palette
    is_grey = page.photometric in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.PALETTE)
    colours = 3 if count >= 3 and (palette is not None or not is_grey) else int(count == 1)
    # Some writers leave RGB's alpha unmarked. Beside grey, an unmarked sample is another measurement.
    has_alpha = kinds[-1] in _ALPHA if kinds else (colours, count) == (3, 4)
    if page.photometric == PHOTOMETRIC.SEPARATED:
        reading.notes.append(Loss("CMYK converted to RGB"))
    picture = Picture(
        pixels,
        axes + "S" * (palette is not None and "S" not in axes and not reading.raw),
        colours or int(has_alpha and count == 2),
        has_alpha,
        premultiplied=kinds[-1:] == (EXTRASAMPLE.ASSOCALPHA,),
        largest=None if palette is not None else _largest(page),
        palette=palette,
        white_is_zero=_is_inverted(page),
        native={Part.SAMPLE_KINDS: kinds} if {*kinds[:-1]} & {*_ALPHA} else {},
    )
    picture = described(picture, file, page, image.series, image.number, reading.notes)
    return picture.upright(page.tags.valueof("Orientation"))


def _largest(page: TiffPage) -> int | None:
    is_plain = page.dtype is not None and page.dtype.kind == "u" and isinstance(page.bitspersample, int)
    return 2**page.bitspersample - 1 if is_plain else None


def _is_inverted(page: TiffPage) -> bool:
    return page.photometric == PHOTOMETRIC.MINISWHITE and page.dtype is not None and page.dtype.kind in "bu"


def _palette(page: TiffPage) -> Array | None:
    """TIFF stores 16 bits per entry; writers put 8-bit colours there in three ways."""
    if page.photometric != PHOTOMETRIC.PALETTE or (colormap := page.colormap) is None:
        return None
    for scale in (257, 256, 1):
        if not (colormap % scale).any() and colormap.max() // scale < 256:
            return (colormap.T // scale).astype(np.uint8)
    return colormap.T
