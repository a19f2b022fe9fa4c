"""Radiance HDR, through imagecodecs."""

import re
from typing import BinaryIO

import numpy as np

from pipe.errors import InputError
from pipe.io.picture import Picture, check_size, upright

_RESOLUTION = re.compile(rb"\n\r?\n([-+][XY]) +(\d+) +([-+][XY]) +(\d+)\r?\n")
_SCAN_ORDERS = [
    b"-Y+X",
    b"-Y-X",
    b"+Y-X",
    b"+Y+X",
    b"+X-Y",
    b"-X-Y",
    b"-X+Y",
    b"+X+Y",
]  # as EXIF numbers them
_LARGEST = 2.0**127


def read(file: BinaryIO, max_pixels: int | None) -> Picture:
    import imagecodecs

    data = file.read()
    resolution = _RESOLUTION.search(data)
    if resolution is None:
        raise EOFError("the header gives no size")
    if b"FORMAT=32-bit_rle_xyze" in data[: resolution.start()]:
        raise InputError("it holds XYZ colours; save it as RGB")
    slow, rows, fast, columns = resolution.groups()
    check_size(int(rows) * int(columns), max_pixels)
    header = b"#?RADIANCE\nFORMAT=32-bit_rle_rgbe\n\n-Y %s +X %s\n" % (rows, columns)  # the one it reads
    pixels = imagecodecs.rgbe_decode(header + data[resolution.end() :])
    return Picture(upright(pixels, _SCAN_ORDERS.index(slow + fast) + 1))


def write(file: BinaryIO, picture: Picture) -> None:
    import imagecodecs

    pixels = picture.pixels
    if not (float(pixels.min()) >= 0 and float(pixels.max()) < _LARGEST):
        raise InputError("Radiance HDR holds no negative, infinite or NaN values; use .tif or .npy")
    file.write(imagecodecs.rgbe_encode(pixels.astype(np.float32, copy=False)))
