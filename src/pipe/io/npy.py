"""NumPy's own format."""

from typing import BinaryIO

import numpy as np

from pipe.errors import InputError
from pipe.io.picture import Picture


def read(file: BinaryIO, max_pixels: int | None) -> Picture:
    """`max_pixels` does not apply: the format is not compressed, and its arrays need not be images."""
    array = np.load(file, allow_pickle=False)
    if array.dtype.kind not in "biuf":
        raise InputError(f"it holds {array.dtype}, not real numbers")
    return Picture(array)


def write(file: BinaryIO, picture: Picture) -> None:
    np.save(file, picture.pixels, allow_pickle=False)
