"""PNG, through Pillow, or libpng where Pillow loses 16-bit colour or 2- and 4-bit grey's transparency."""

import logging
import zlib
from typing import BinaryIO

import numpy as np

from pipe.io import pillow
from pipe.io.picture import Array, Picture

_HEADER_END = 33  # the signature and the IHDR chunk
_BITS_AND_COLOUR_TYPE = slice(24, 26)
_GREY = 0


def read(file: BinaryIO, max_pixels: int | None) -> Picture:
    header = file.read(_HEADER_END)
    file.seek(0)
    image = pillow.open_image("PNG", file, max_pixels)
    bits, colour_type = header[_BITS_AND_COLOUR_TYPE]
    if bits == 16 or (bits in (2, 4) and colour_type == _GREY):
        file.seek(0)
        return pillow.picture_of(image, _decode(file.read()))
    return pillow.picture_of(image, pillow.pixels(image))


def write(file: BinaryIO, picture: Picture) -> None:
    if picture.pixels.dtype != np.uint16:
        pillow.write("PNG", file, picture)
        return
    import imagecodecs

    data = imagecodecs.png_encode(picture.pixels)
    file.write(data[:_HEADER_END])
    if picture.profile:
        chunk = b"iCCP" + b"ICC profile\0\0" + zlib.compress(picture.profile)
        file.write((len(chunk) - 4).to_bytes(4) + chunk + zlib.crc32(chunk).to_bytes(4))
    file.write(data[_HEADER_END:])


def _decode(data: bytes) -> Array:
    import imagecodecs

    def worth_showing(record: logging.LogRecord) -> bool:
        return not record.getMessage().startswith("PNG warning")  # every interlaced file gets one

    logger = logging.getLogger("imagecodecs")
    logger.addFilter(worth_showing)
    try:
        return imagecodecs.png_decode(data)
    finally:
        logger.removeFilter(worth_showing)
