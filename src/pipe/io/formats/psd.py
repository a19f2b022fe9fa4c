"""The merged image of a Photoshop file, through Pillow. It is never written."""

import io
import struct
from dataclasses import replace
from typing import BinaryIO

import numpy as np

from pipe.io import pillow
from pipe.io.colour import LINEAR, cmyk_to_rgb
from pipe.io.options import Reading, Unsupported
from pipe.io.picture import Document, Loss, Picture
from pipe.io.samples import Array, rounded, white
from pipe.io.tags import embedding, photoshop
from pipe.io.tags.metadata import Metadata

_HEADER = struct.Struct(">4sH6xHIIHH")
_GREY, _RGB, _CMYK, _DUOTONE = 1, 3, 4, 8
_COLOUR_CHANNELS = {_GREY: 1, _RGB: 3, _CMYK: 4, _DUOTONE: 1}
_OTHER_MODES = ((0, 1), (2, 8), (9, 8))
"""Bitmap, indexed and Lab, with the depth at which Pillow reads each."""
_TYPES = {8: ">u1", 16: ">u2", 32: ">f4"}
_RESOLUTION, _PROFILE, _CLEAR_INDEX, _VERSION, _EXIF, _XMP = 1005, 1039, 1047, 1057, 1058, 1060
_ROUNDING = 2 / 255
_MERGED_ALPHA = (b"8BIMMtrn", b"8BIMMt16", b"8BIMMt32")


def read(file: BinaryIO, reading: Reading) -> Document:
    data, notes = file.read(), reading.notes
    _, version, count, height, width, bits, mode = _HEADER.unpack_from(data)
    _, block, layers, merged = _sections(data)
    found = photoshop.resources(block)
    if version != 1 or found.get(_VERSION, b"")[4:5] == b"\0" or int.from_bytes(merged[:2]) > 1:
        raise Unsupported("PSB, or PSD without a plain merged image,", "save it as TIFF")
    reading.check(width * height)
    if layers[:4].strip(b"\0") or b"8BIMLr" in layers:
        notes.append(Loss("only its merged image is read, without the layers"))
    if mode in _COLOUR_CHANNELS and bits in _TYPES:
        colours = _COLOUR_CHANNELS[mode]
        has_alpha = count > colours and _has_merged_alpha(layers, found)
        if count > colours + has_alpha:
            notes.append(Loss("its saved selections or spot colours are not kept"))
        pixels = _samples(data, replace(reading, max_pixels=None))[..., : colours + has_alpha]
        pixels = _without_matte(pixels) if has_alpha and not reading.raw else pixels
        if mode == _CMYK and not reading.raw:
            pixels = np.dstack([cmyk_to_rgb(~pixels[..., :4], found.pop(_PROFILE, None)), pixels[..., 4:]])
        if mode in (_CMYK, _DUOTONE):
            notes.append(Loss("CMYK converted to RGB" if mode == _CMYK else "its duotone inks are not kept"))
        pixels = pixels[..., 0] if pixels.shape[-1] == 1 else pixels
        picture = Picture.of(pixels, colour=LINEAR if bits == 32 else None)
    elif (mode, bits) in _OTHER_MODES:
        image = pillow.open_image("Psd", file, reading)
        if _CLEAR_INDEX in found:
            image.info["transparency"] = int.from_bytes(found[_CLEAR_INDEX])
        picture = pillow.picture_of(image, reading)
        picture = replace(picture, pixels=~picture.pixels) if bits == 1 else picture  # 1 is ink
        found.pop(_PROFILE, None)
    else:
        raise Unsupported(f"PSD of colour mode {mode} and {bits} bits", "save it as RGB")
    if len(stated := found.get(_RESOLUTION, b"")) == 16:
        dpi = (round(each / 65536, 3) for each in struct.unpack(">I4xI4x", stated))
        picture = replace(picture, resolution=embedding.resolution_of(*dpi))
    metadata = Metadata(embedding.parse_exif(found.get(_EXIF), notes), found.get(_XMP))
    profile = None if bits == 32 else found.get(_PROFILE)
    return Document([embedding.described(picture, photoshop.added(metadata, found, notes), profile)])


def _sections(data: bytes) -> list[bytes]:
    """The palette, the resources, the layers and the merged image."""
    sections, start = [], _HEADER.size
    for _ in range(3):
        (length,) = struct.unpack_from(">I", data, start)
        sections.append(data[start + 4 : (start := start + 4 + length)])
    return [*sections, data[start:]]


def _has_merged_alpha(layers: bytes, found: dict[int, bytes]) -> bool:
    """Whether the channel after the colours is transparency. Photoshop also keeps saved selections there."""
    is_marked = int.from_bytes(layers[4:6], signed=True) < 0 or any(key in layers for key in _MERGED_ALPHA)
    return is_marked or not (any(layers[:6]) or _VERSION in found)  # Simple writers leave it unmarked.


def _samples(data: bytes, reading: Reading) -> Array:
    """Pillow knows few depths and counts of channels. It decodes any as one tall grey image of bytes."""
    signature, version, count, height, width, bits, _ = _HEADER.unpack_from(data)
    header = _HEADER.pack(signature, version, 1, count * height, width * bits // 8, 8, _GREY)
    rows = np.asarray(pillow.open_image("Psd", io.BytesIO(header + data[_HEADER.size :]), reading))
    planes = rows.view(_TYPES[bits]).reshape(count, height, width)
    return np.moveaxis(planes, 0, -1).astype(planes.dtype.newbyteorder("="))


def _without_matte(pixels: Array) -> Array:
    """Photoshop stores the merged colours as they look on white. ImageMagick stores them as they are."""
    full = np.float32(white(pixels.dtype))
    alpha = pixels[..., -1:] / full
    ink = full - pixels[..., :-1]
    if (ink > (alpha + _ROUNDING) * full).any():  # No colour is that dark on white.
        return pixels
    colours = full - ink / np.where(alpha > 0, alpha, 1)
    return np.dstack([rounded(colours, pixels.dtype), pixels[..., -1:]])
