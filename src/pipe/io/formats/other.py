"""The rarer formats that Pillow recognises and reads by itself."""

from typing import BinaryIO

from PIL import Image, UnidentifiedImageError

from pipe.errors import InputError, LimitError
from pipe.io import pillow
from pipe.io.formats import FORMATS_AND_ARRAYS
from pipe.io.options import Reading
from pipe.io.picture import Document, Loss

_PLUGINS = ("ICO", "ICNS", "PCX", "QOI", "SGI", "DDS", "TGA")


def read(file: BinaryIO, reading: Reading) -> Document:
    start = file.read(4)
    try:
        image = Image.open(file, formats=_PLUGINS)
    except UnidentifiedImageError:
        names = ", ".join(format.name for format in FORMATS_AND_ARRAYS)
        raise InputError(
            f"it is not an image, or its format is unsupported (these are read: {names})"
        ) from None
    except OSError as error:  # Pillow knows the format, but not this variant of it.
        raise NotImplementedError(str(error)) from error
    except Image.DecompressionBombError:
        raise LimitError("it has more pixels than Pillow allows; raise PIL.Image.MAX_IMAGE_PIXELS") from None
    reading.check(image.width * image.height)
    if image.format in ("ICO", "ICNS", "DDS"):
        reading.notes.append(Loss("only its main image is read, without any other sizes or faces"))
    if image.format == "SGI" and start[3] == 2:
        reading.notes.append(Loss("only 8 of its 16 bits are read"))
    return Document([pillow.picture_of(image, reading)])
