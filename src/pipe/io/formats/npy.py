"""NumPy's own format."""

from typing import BinaryIO

import numpy as np

from pipe.errors import InputError
from pipe.io.options import Reading, Writing
from pipe.io.picture import Document, Picture


def read(file: BinaryIO, reading: Reading) -> Document:
    """`max_pixels` does not apply: the format is not compressed, and its arrays need not be images."""
    array = np.load(file, allow_pickle=False)
    if array.dtype.kind not in "biuf":
        raise InputError(f"it holds {array.dtype}, not real numbers")
    return Document([Picture.bare(array)])


def write(file: BinaryIO, document: Document, writing: Writing) -> None:
    np.save(file, document.pictures[0].pixels, allow_pickle=False)
