"""BMP. Pillow has palettes and run lengths; imagecodecs has bit fields, and so alpha."""

import io
import struct
from dataclasses import replace
from typing import BinaryIO

import imagecodecs

from pipe.io import pillow
from pipe.io.colour import ColourSpace
from pipe.io.options import Reading, Unsupported, Writing
from pipe.io.picture import Document, Loss, Picture
from pipe.io.samples import channels
from pipe.io.tags import embedding

_FILE_HEADER, _OLDEST_HEADER, _OS2_HEADER, _NEWEST_HEADER = 14, 12, 64, 124
_BIT_FIELDS_OR_EMBEDDED = (3, 4, 5)
_RESOLUTION = 38
_PERCEPTUAL = 4


def read(file: BinaryIO, reading: Reading) -> Document:
    data = file.read()
    (header,) = struct.unpack_from("<I", data, _FILE_HEADER)
    if header == _OLDEST_HEADER:
        return Document([pillow.picture_of(pillow.open_image("Bmp", file, reading), reading)])
    width, height, _, bits, compression, _, x, y = struct.unpack_from("<iiHHIIii", data, 18)
    if bits == 64 or compression > 5 or (header == _OS2_HEADER and compression > 2):
        raise Unsupported(f"BMP of {bits} bits with compression {compression}")
    if compression in _BIT_FIELDS_OR_EMBEDDED:
        reading.check(abs(width * height))
        picture = Picture.of(imagecodecs.bmp_decode(data))
    else:
        picture = pillow.picture_of(pillow.open_image("Bmp", file, reading), reading)
    if header == _NEWEST_HEADER and data[70:74] == b"DEBM":
        start, length = struct.unpack_from("<II", data, 126)
        picture = replace(picture, colour=ColourSpace(data[_FILE_HEADER + start :][:length]))
    elif header >= 108 and (data[70:74] == b"KNIL" or (not any(data[70:74]) and any(data[74:110]))):
        reading.notes.append(Loss("its linked profile or calibration is not kept, and sRGB is assumed"))
    return Document([replace(picture, resolution=embedding.resolution_of(x / 100, y / 100, 3))])


def write(file: BinaryIO, document: Document, writing: Writing) -> None:
    (picture,) = document.pictures
    if channels(picture.pixels) == 4:
        data = bytes(imagecodecs.bmp_encode(picture.pixels))
    else:
        pillow.indexed_image_of(picture).save(coded := io.BytesIO(), "BMP")
        data = coded.getvalue()
    profile = picture.colour and picture.colour.profile
    file.write(_with_profile(data, profile) if profile else data)
    dpi = (picture.resolution and picture.resolution.dpi) or (0, 0)
    file.seek(_RESOLUTION)  # Each library would make one up.
    file.write(struct.pack("<ii", *(round(each / 0.0254) for each in dpi)))


def _with_profile(data: bytes, profile: bytes) -> bytes:
    """The file with the newest header, which alone can point to a profile."""
    pixels_at, old = struct.unpack_from("<II", data, 10)
    rest = data[_FILE_HEADER + old :]
    end = _NEWEST_HEADER + len(rest)
    size = struct.pack(
        "<2sI4xII", b"BM", _FILE_HEADER + end + len(profile), pixels_at + _NEWEST_HEADER - old, _NEWEST_HEADER
    )
    layout = data[18 : _FILE_HEADER + min(old, 56)].ljust(52, b"\0")
    return size + layout + struct.pack("<4s48x3I4x", b"DEBM", _PERCEPTUAL, end, len(profile)) + rest + profile
