"""Radiance HDR. imagecodecs codes the pixels, and knows only the plainest header."""

import re
from typing import BinaryIO

import imagecodecs
import numpy as np

from pipe.errors import InputError
from pipe.io.colour import ColourSpace
from pipe.io.options import Reading, Unsupported, Writing
from pipe.io.picture import Document, Part, Picture
from pipe.io.samples import size_of
from pipe.io.tags.metadata import Metadata

_RESOLUTION = re.compile(rb"\n\r?\n([-+][XY]) +(\d+) +([-+][XY]) +(\d+)\r?\n")
_SCAN_ORDERS = b"-Y+X -Y-X +Y-X +Y+X +X-Y -X-Y -X+Y +X+Y".split()  # as EXIF numbers them
_LARGEST = 2.0**127


def _header(width: int, height: int, lines: list[bytes]) -> bytes:
    return b"\n".join([b"#?RADIANCE", *lines, b"FORMAT=32-bit_rle_rgbe\n\n-Y %d +X %d\n" % (height, width)])


def read(file: BinaryIO, reading: Reading) -> Document:
    data = file.read()
    resolution = _RESOLUTION.search(data)
    if resolution is None:
        raise EOFError("the header gives no size")
    lines = data[: resolution.start()].splitlines()
    if b"FORMAT=32-bit_rle_xyze" in lines:
        raise Unsupported("Radiance HDR in XYZ colours", "save it as RGB")
    slow, rows, fast, columns = resolution.groups()
    reading.check(int(rows) * int(columns))
    pixels = imagecodecs.rgbe_decode(_header(int(columns), int(rows), []) + data[resolution.end() :])
    native = {Part.RADIANCE: [line for line in lines if line and not line.startswith((b"#", b"FORMAT="))]}
    comment = b"\n".join(line[1:].strip() for line in lines[1:] if line.startswith(b"#"))
    colour = ColourSpace(gamma=1.0, is_implied=True)
    picture = Picture.of(pixels, colour=colour, native=native, metadata=Metadata(comment=comment or None))
    return Document([picture.upright(_SCAN_ORDERS.index(slow + fast) + 1)])


def write(file: BinaryIO, document: Document, writing: Writing) -> None:
    (picture,) = document.pictures
    pixels = picture.pixels
    if not (float(pixels.min()) >= 0 and float(pixels.max()) < _LARGEST):
        raise InputError("Radiance HDR holds no negative, infinite or NaN values; use .tif or .npy")
    comments = [b"# " + line for line in (picture.metadata.comment or b"").splitlines()]
    file.write(_header(*size_of(pixels), [*comments, *picture.native.get(Part.RADIANCE, [])]))
    room = bytearray(5 * pixels.size + 1024)  # Its own guess is too small for noise.
    file.write(
        imagecodecs.rgbe_encode(pixels.astype(np.float32, copy=False), header=False, rle=True, out=room)
    )
