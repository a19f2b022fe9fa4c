"""Writing a TIFF: compressed, with each picture as a page or a stack of pages."""

import io
import math
import os
import struct
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, BinaryIO

import imagecodecs
import numpy as np
from tifffile import COMPRESSION, EXTRASAMPLE, TiffFile, TiffPage, TiffWriter

from pipe.io import pillow
from pipe.io.axes import channel_axis, to_stored
from pipe.io.chunks import is_lazy
from pipe.io.formats.tiff import geo, microscopy, tiles
from pipe.io.formats.tiff.tags import extra_tags, ratio
from pipe.io.options import Writing
from pipe.io.picture import Document, Loss, Part, Picture
from pipe.io.samples import Array, channels, unstretch
from pipe.io.tags import embedding, exif

_MOST_CLASSIC_BYTES = 3 << 30


@dataclass
class _Stack:
    """A picture as tifffile takes it."""

    stored: Array
    axes: str
    options: dict[str, Any]
    corrections: dict[str, Any] = field(default_factory=dict)
    """Values for tags that tifffile would not write itself."""
    directories: dict[int, exif.Tags] = field(default_factory=dict)
    """Those of EXIF and GPS, by the tags that lead to them."""

    @property
    def page_axes(self) -> int:
        """How many of the last axes lie within one page."""
        return 2 + (self.options["planarconfig"] is not None)

    @property
    def page_count(self) -> int:
        return math.prod(self.stored.shape[: -self.page_axes])


def write(file: BinaryIO, document: Document, writing: Writing) -> None:
    pictures = document.pictures
    stacks = [_stack(picture, writing.notes) for picture in pictures]
    is_imagej = _describe(pictures, stacks, writing.notes)
    is_big = sum(stack.stored.nbytes for stack in stacks) > _MOST_CLASSIC_BYTES
    order = "<" if pictures[0].metadata.exif.header.startswith(b"II") else ">"  # A maker's note follows it.
    with TiffWriter(file, bigtiff=is_big, byteorder=order, imagej=is_imagej, ome=False) as tiff:  # type: ignore[arg-type]
        for picture, stack in zip(pictures, stacks):
            data = _encoded(picture, stack, is_imagej)
            layout: dict[str, Any] = (
                {} if data is stack.stored else {"shape": stack.stored.shape, "dtype": stack.stored.dtype}
            )
            tiff.write(data, **layout, **stack.options)
    file.seek(0)
    with TiffFile(file) as written:
        start = 0
        for stack in stacks:
            if is_lazy(stack.stored):
                pages = [written.pages[start + n].aspage() for n in range(stack.page_count)]
                tiles.fill(file, pages, stack.stored, stack.axes)
            _correct(file, written.pages[start].aspage(), stack)
            start += stack.page_count


def _stack(picture: Picture, notes: list[str]) -> _Stack:
    pixels, count, indices = picture.pixels, channels(picture.pixels), picture.indices()
    axes = picture.axes or "Q" * (pixels.ndim - 3) + "YXS"
    options: dict[str, Any] = {"photometric": "minisblack", "compression": "adobe_deflate"}
    if picture.palette is not None and indices is not None and count == 3:
        colormap = np.zeros((3, 256**indices.itemsize), np.uint16)
        colormap[:, : len(picture.palette)] = picture.palette.T * np.uint16(
            257 if pixels.itemsize == 1 else 1
        )
        pixels, options = indices, options | {"photometric": "palette", "colormap": colormap}
    elif picture.white_is_zero and count == 1 and pixels.dtype.kind in "bu":
        pixels, options["photometric"] = ~pixels, "miniswhite"
    stored, axes = to_stored(pixels, axes)
    if not axes.endswith(("YX", "YXS", "YXC")) or (axes.endswith("C") and stored.shape[-1] == 1):
        channel = channel_axis(axes) or "S"  # TIFF's pages have no such order.
        stack = "".join(axis for axis in axes if axis not in ("Y", "X", channel))
        stored, axes = to_stored(pixels, stack + ("CYX" if channel == "C" else "YXS"))
    is_photo = picture.colours == 3 or bool(picture.has_alpha)
    is_planar = axes.endswith("SYX") or (axes.endswith("CYX") and is_photo and "S" not in axes)
    options["planarconfig"] = "separate" if is_planar else None if axes.endswith("YX") else "contig"
    if options["planarconfig"]:
        is_rgb = picture.colours == 3 and count >= 3
        options |= {
            "photometric": "rgb" if is_rgb else "minisblack",
            "extrasamples": _kinds(picture, count - (3 if is_rgb else 1)),
        }
    if picture.resolution:
        x, y, unit = picture.resolution
        options |= {"resolution": (ratio(x), ratio(y)), "resolutionunit": unit}
    if geo.loses_camera_model(picture.native.get(Part.MAP, {}), picture.transform):
        notes.append(Loss("its RPC camera model is not kept, since the pixels turned"))
    tags = dict(embedding.current_exif(picture).tags)
    directories = {code: tag.value for code, tag in tags.items() if isinstance(tag.value, Mapping)}
    # tifffile refuses the tags that lead to directories, so the code before each holds its place.
    tags |= {code - 1: exif.Tag(exif.LONG, 0) for code in directories}
    description = tags.pop(exif.DESCRIPTION, None)
    options |= {"description": description and description.value, "software": False}
    options |= {"iccprofile": embedding.profile_block(picture), "extratags": extra_tags(picture, tags)}
    return _Stack(stored, axes, options, directories=directories)


def _kinds(picture: Picture, count: int) -> list[EXTRASAMPLE] | None:
    """What each of the samples after the colours is."""
    if len(kinds := picture.native.get(Part.SAMPLE_KINDS, ())) == count:
        return list(kinds) or None
    alpha = EXTRASAMPLE.ASSOCALPHA if picture.premultiplied else EXTRASAMPLE.UNASSALPHA
    return [EXTRASAMPLE.UNSPECIFIED] * (count - 1) + [
        alpha if picture.is_transparent else EXTRASAMPLE.UNSPECIFIED
    ]


def _describe(pictures: list[Picture], stacks: list[_Stack], notes: list[str]) -> bool:
    """Give each stack the description of its axes, and tell whether that is ImageJ's."""
    for picture, stack in zip(pictures, stacks):
        own = picture.native.get(Part.DESCRIPTION, {})
        is_plain = not own and all(each.axes in ("YX", "YXS", "SYX") for each in stacks)
        stack.options["metadata"] = None if is_plain else own | {"axes": stack.axes}
    picture, first = pictures[0], stacks[0]
    if xml := microscopy.ome_xml(pictures, [stack.page_count for stack in stacks], notes):
        for stack in stacks:
            stack.options["metadata"] = None
        _move_description(first)
        first.options["description"] = xml
    elif Part.IMAGEJ in picture.native and len(stacks) == 1:
        count = 1 if "colormap" in first.options else channels(picture.pixels)
        if metadata := microscopy.imagej_metadata(picture, first.axes, first.stored.dtype, count, notes):
            _move_description(first)
            first.options["metadata"] = metadata
            return True
    return False


def _move_description(stack: _Stack) -> None:
    """ImageJ and OME need the first description tag, so a caption gets a second one."""
    if caption := stack.options.pop("description"):
        stack.options["extratags"].append((exif.DESCRIPTION, exif.ASCII, 0, caption, True))


def _encoded(picture: Picture, stack: _Stack, is_imagej: bool) -> Any:
    """The data for tifffile. Depths that it cannot compress are coded here, as one strip."""
    stored, options = stack.stored, stack.options
    strip: bytes | bytearray
    if is_lazy(stored):
        options["tile"] = (tiles.SIDE, tiles.SIDE)
        return iter([b""] * tiles.count(stored.shape, stack.axes))
    bits = (picture.largest or 0).bit_length()
    is_packed = (
        stored.dtype.kind == "u" and 1 < bits < 8 * stored.itemsize <= 16 and picture.largest == 2**bits - 1
    )
    if stack.axes == "YX" and stored.dtype == bool:
        options |= {"compression": None, "rowsperstrip": len(stored)}
        strip = _group_4(stored)
        stack.corrections = {"Compression": COMPRESSION.CCITTFAX4}
    elif stack.axes in ("YX", "YXS") and is_packed and not is_imagej and Part.OME not in picture.native:
        rows = unstretch(stored, 2**bits - 1).reshape(len(stored), -1)
        strip = imagecodecs.deflate_encode(b"".join(imagecodecs.packints_encode(row, bits) for row in rows))
        options["rowsperstrip"] = len(stored)
        stack.corrections = {"BitsPerSample": (bits,) * channels(stored)}
    else:
        is_smooth = stored.dtype.kind in "iu" and stored.itemsize <= 2 and "colormap" not in options
        options |= {"predictor": is_smooth, "compression": None if stored.dtype == bool else "adobe_deflate"}
        return stored
    return iter([bytes(strip)])


def _group_4(bits: Array) -> bytes:
    pillow.image_of(Picture(bits)).save(file := io.BytesIO(), "TIFF", compression="group4", strip_size=2**31)
    file.seek(0)
    with TiffFile(file) as tiff:
        (start,), (length,) = tiff.pages.first.dataoffsets, tiff.pages.first.databytecounts
    return file.getvalue()[start : start + length]


def _correct(file: BinaryIO, page: TiffPage, stack: _Stack) -> None:
    for name, value in stack.corrections.items():
        page.tags[name].overwrite(value)
    file.seek(0)
    header = file.read(16 if page.parent.is_bigtiff else 8)
    for code, tags in stack.directories.items():
        file.write(bytes(file.seek(0, os.SEEK_END) % 2))
        data, start = exif.pack_directory(tags, header, file.tell(), code)
        file.write(data)
        entry = page.tags[code - 1].overwrite(start, dtype="Q" if page.parent.is_bigtiff else "I")
        file.seek(entry.offset)
        file.write(struct.pack(page.parent.byteorder + "H", code))
