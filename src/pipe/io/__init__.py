"""Image files, at their full depth. A codec's library is imported only when a file needs it."""

from pipe.io.files import load, save

__all__ = ["load", "save"]
