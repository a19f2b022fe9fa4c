"""TIFF, through tifffile; and through libtiff for the codings that tifffile misreads or lacks."""

from pipe.io.formats.tiff.reading import read
from pipe.io.formats.tiff.writing import write

__all__ = ["read", "write"]
