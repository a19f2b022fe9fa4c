"""`pipe.load` and `pipe.save`: between files and bare arrays."""

import io
import os
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy.typing import ArrayLike

from pipe.errors import InputError
from pipe.io import pillow
from pipe.io.axes import is_ambiguous
from pipe.io.chunks import as_dask, is_lazy
from pipe.io.formats import FORMATS, JPEG, NPY, ZARR, Format, format_of_name
from pipe.io.options import MAX_PIXELS, SUBSAMPLINGS, Reading, Writing
from pipe.io.picture import Document, Picture
from pipe.io.reading import read, read_stream
from pipe.io.samples import Array, native
from pipe.io.writing import write


def load(
    path: str | os.PathLike[str] | BinaryIO,
    *,
    max_pixels: int | None = MAX_PIXELS,
    raw: bool = False,
    page: int | None = None,
) -> Array:
    """Read an image, from a path or an open binary file, at its full depth and upright.

    The result is `(H, W)` or `(H, W, C)`, or `(N, H, W, C)` for a stack. `raw=True` gives stored counts
    and palette indices in place of colours. `page` picks one of a file's pages or frames, from 0. A file that
    cannot be read is an `InputError`; one over `max_pixels` (`None` for no limit) is a `LimitError`.
    """
    reading = Reading(max_pixels, raw, most=1 if page is None else page + 1 if page >= 0 else None)
    if isinstance(path, str | os.PathLike):
        name, document = str(path), read(Path(path), reading)
    elif hasattr(path, "read") and not isinstance(path, io.TextIOBase):
        name = str(getattr(path, "name", "the open file"))
        document = read_stream(io.BytesIO(path.read()), name, reading)
    else:
        raise InputError(
            f"cannot read a {type(path).__name__}: give a path, a file opened with 'rb', or io.BytesIO(data)"
        )
    pictures = (
        [replace(each, premultiplied=False) for each in document.pictures] if raw else document.pictures
    )
    if page is not None:
        images = [image for picture in pictures for image in picture.images()]
        if not -len(images) <= page < len(images):
            raise InputError(f"cannot read {name}: it has no page {page}; the last is {len(images) - 1}")
        pictures = [images[page]]
    picture = Document(pictures if document.kind == "pages" else pictures[:1]).stacked()
    if picture is None:
        raise InputError(
            f"cannot read {name}: its pages differ in size or type; pick one with page=0, 1, ..."
        )
    return native(picture.straight().pixels, "CW")


def save(
    path: str | os.PathLike[str],
    array: ArrayLike,
    *,
    quality: int | None = None,
    subsampling: str | None = None,
    progressive: bool = False,
    axes: str | None = None,
) -> None:
    """Write an image in the format that the extension names. The file appears whole or not at all.

    An array whose depth or channels the format cannot hold is an `InputError`. A dask array goes to zarr or
    TIFF a chunk at a time. A Func is computed first.
    `axes` is "image" for `(H, W, C)`, or "reversed" for planes, `(Z, Y, X)`.
    `quality` runs from 1 to 100. `subsampling`, such as "4:2:0", and `progressive` are for JPEG.
    """
    format = format_of_name(path := Path(path))
    if hasattr(array, "_realize_with_axes"):  # It is a Func.
        array, own_axes = array._realize_with_axes()
        axes = axes or own_axes
    try:
        writing = _writing(format, quality, subsampling, progressive)
        picture = _picture(as_dask(array) if is_lazy(array) else pillow.as_array(array), axes, format)
    except InputError as error:
        raise InputError(f"cannot write {path}: {error}") from None
    write(path, Document([picture]), format, writing)


def _writing(format: Format, quality: int | None, subsampling: str | None, progressive: bool) -> Writing:
    if quality is not None and not format.takes_quality:
        names = ", ".join(each.name for each in FORMATS if each.takes_quality)
        raise InputError(f"only these take a quality: {names}; leave it out")
    if quality not in (None, *range(1, 101)):
        raise InputError(f"quality is a whole number from 1 to 100, not {quality!r}")
    if (subsampling is not None or progressive) and format is not JPEG:
        raise InputError("only JPEG takes subsampling and progressive; leave them out")
    if subsampling not in (None, *SUBSAMPLINGS):
        raise InputError(f"subsampling is one of {', '.join(SUBSAMPLINGS)}, not {subsampling!r}")
    return Writing(quality and int(quality), subsampling, progressive)


def _picture(pixels: Array, axes: str | None, format: Format) -> Picture:
    if axes not in (None, "image", "reversed"):
        raise InputError(f'axes is "image" or "reversed", not {axes!r}')
    if format in (NPY, ZARR):  # They store an array as it is, and say nothing of its axes.
        return Picture.bare(pixels)
    if axes is None and is_ambiguous(pixels.shape):
        raise InputError(
            f"the shape {pixels.shape} may be a stack of planes or an image of {pixels.shape[2]} channels; "
            'pass axes="reversed" for (Z, Y, X), or axes="image" for (H, W, C)'
        )
    if axes == "reversed" and pixels.ndim == 3 and len(pixels) in format.channels:
        return Picture.bare(np.moveaxis(pixels, 0, -1))  # With no pages, the planes can only be channels.
    return Picture.planes(pixels) if axes == "reversed" else Picture.bare(pixels)
