"""AVIF. Pillow has its metadata and 8-bit pixels, and imagecodecs has those of 10 and 12 bits."""

import io
import struct
from dataclasses import replace
from typing import BinaryIO

import imagecodecs
import numpy as np

from pipe.io import pillow
from pipe.io.colour import ColourSpace
from pipe.io.options import Reading, Writing
from pipe.io.picture import Document, Loss
from pipe.io.samples import stretch, unstretch
from pipe.io.tags.boxes import boxes, find

_IS_DEEP, _IS_TWELVE_BITS = 0x40, 0x20


def read(file: BinaryIO, reading: Reading) -> Document:
    data = file.read()
    image = pillow.open_image("Avif", io.BytesIO(data), reading)
    document = pillow.frames_of(image, reading)
    items = find(data, b"meta")[4:]
    properties = list(boxes(find(items, b"iprp", b"ipco")))
    flags = next((content[2] for name, content in properties if name == b"av1C"), 0)
    pictures = document.pictures
    if flags & _IS_DEEP:
        largest = 4095 if flags & _IS_TWELVE_BITS else 1023
        for index in range(len(pictures)):
            image.seek(index)
            counts = imagecodecs.avif_decode(data, index=index)
            deep = pillow.picture_of(image, reading, counts if reading.raw else stretch(counts, largest))
            pictures[index] = replace(deep, largest=largest, duration=pictures[index].duration)
    stated = [content for name, content in properties if name == b"colr" and content.startswith(b"nclx")]
    if stated and pictures[0].colour is None:
        primaries, transfer = struct.unpack_from(">HH", stated[0], 4)
        if primaries > 2 or transfer not in (1, 2, 13):
            pictures = [
                replace(each, colour=ColourSpace(code_points=(primaries, transfer, 1))) for each in pictures
            ]
    if b"tmap" in find(items, b"iinf"):
        reading.notes.append(Loss("its HDR gain map is not kept"))
    return replace(document, pictures=pictures)


def write(file: BinaryIO, document: Document, writing: Writing) -> None:
    first, quality = document.pictures[0], writing.quality or 100
    if first.pixels.dtype == np.uint8:
        grey = {"subsampling": "4:0:0" if first.pixels.ndim == 2 else "4:4:4"}
        pillow.save_frames(file, "AVIF", document, writing.notes, quality=quality, **grey)
        return
    bits = 10 if first.largest == 1023 else 12
    if first.largest != 2**bits - 1:
        writing.notes.append(Loss("16 bits rounded to 12: AVIF holds no more"))
    if len(document.pictures) > 1:
        writing.notes.append(Loss("the frames' times are not kept: AVIF of over 8 bits is written without"))
    frames = np.stack([np.atleast_3d(unstretch(each.pixels, 2**bits - 1)) for each in document.pictures])
    primaries, transfer, _ = (first.colour and first.colour.code_points) or (1, 13, 1)
    file.write(
        imagecodecs.avif_encode(frames, quality, bitspersample=bits, primaries=primaries, transfer=transfer)
    )
