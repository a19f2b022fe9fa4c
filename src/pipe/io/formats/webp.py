"""WebP, through Pillow."""

from typing import BinaryIO

from pipe.io import pillow
from pipe.io.options import Reading, Writing
from pipe.io.picture import Document


def read(file: BinaryIO, reading: Reading) -> Document:
    image = pillow.open_image("WebP", file, reading)
    return pillow.frames_of(image, reading, image.info.get("loop", 0))


def write(file: BinaryIO, document: Document, writing: Writing) -> None:
    options = {"lossless": True} if writing.quality is None else {"quality": writing.quality}
    pillow.save_frames(file, "WebP", document, writing.notes, exact=True, loop=document.plays, **options)
