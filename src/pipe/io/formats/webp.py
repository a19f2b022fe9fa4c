"""WebP, through Pillow."""

import os
from typing import BinaryIO

from pipe.io import pillow
from pipe.io.options import Reading, Writing
from pipe.io.picture import Document, Loss

_CHUNKS = (b"VP8 ", b"VP8L", b"VP8X", b"ALPH", b"ANIM", b"ANMF", b"ICCP", b"EXIF", b"XMP ")


def read(file: BinaryIO, reading: Reading) -> Document:
    image = pillow.open_image("WebP", file, reading)
    file.seek(4)
    end = int.from_bytes(file.read(8)[:4], "little") + 8
    while file.tell() < end and len(header := file.read(8)) == 8:
        if header[:4] not in _CHUNKS:
            reading.notes.append(Loss(f"its {header[:4].decode('latin-1')!r} chunk is not kept"))
        file.seek((int.from_bytes(header[4:], "little") + 1) // 2 * 2, os.SEEK_CUR)
    return pillow.frames_of(image, reading, image.info.get("loop", 0))


def write(file: BinaryIO, document: Document, writing: Writing) -> None:
    options = {"lossless": True} if writing.quality is None else {"quality": writing.quality}
    pillow.save_frames(file, "WebP", document, writing.notes, exact=True, loop=document.plays, **options)
