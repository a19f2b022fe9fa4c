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
    picture = replace(pillow.picture_of(image, reading), metadata=metadata)
    file.seek(0)
    footer = file.read()[-26:]
    if footer.endswith(b"TRUEVISION-XFILE.\0") and any(footer[:8]):
        reading.notes.append(Loss("its extension area, with any author, date and gamma, is not kept"))
    return Document([picture])


def write(file: BinaryIO, document: Document, writing: Writing) -> None:
    (picture,) = document.pictures
    comment = picture.metadata.comment or b""
    if len(comment) > _MOST_COMMENT_BYTES:
        writing.notes.append(Loss(f"comment cut short: TGA holds {_MOST_COMMENT_BYTES} bytes"))
    image = pillow.image_of(picture) if picture.is_transparent else pillow.indexed_image_of(picture)
    image.save(file, "TGA", compression="tga_rle", id_section=comment[:_MOST_COMMENT_BYTES])
