"""Truevision TGA, through Pillow."""

from dataclasses import replace
from typing import BinaryIO

from pipe.io import pillow
from pipe.io.options import Reading, Writing
from pipe.io.picture import Document, Loss
from pipe.io.tags.metadata import Metadata

_MOST_COMMENT_BYTES = 255


def read(file: BinaryIO, reading: Reading) -> Document:
    image = pillow.open_image("Tga", file, reading)
    metadata = Metadata(comment=image.info.get("id_section"))
    return Document([replace(pillow.picture_of(image, reading), metadata=metadata)])


def write(file: BinaryIO, document: Document, writing: Writing) -> None:
    (picture,) = document.pictures
    comment = picture.metadata.comment or b""
    if len(comment) > _MOST_COMMENT_BYTES:
        writing.notes.append(Loss(f"comment cut short: TGA holds {_MOST_COMMENT_BYTES} bytes"))
    image = pillow.image_of(picture) if picture.is_transparent else pillow.indexed_image_of(picture)
    image.save(file, "TGA", compression="tga_rle", id_section=comment[:_MOST_COMMENT_BYTES])
