"""Loading and saving: every failure names the file and the cause."""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from pipe.errors import InputError
from pipe.io import pillow, tiled_tiff, zarrs
from pipe.io.atomic import replacing
from pipe.io.chunks import as_dask, is_lazy
from pipe.io.formats import NPY, TIFF, WITH_QUALITY, ZARR, Format, format_of_content, format_of_name
from pipe.io.picture import Array, Picture, channels, check_size, decoding, pixel_count

MAX_PIXELS = 500_000_000


def load(path: str | os.PathLike[str], *, max_pixels: int | None = MAX_PIXELS) -> Array:
    """Read an image file at its full depth, upright, as `(H, W)` or `(H, W, C)`.

    The content decides the format. Colours are grey, grey and alpha, RGB or RGBA. A file that
    cannot be read is an `InputError`; one over `max_pixels` (`None` for no limit) is a `LimitError`.
    """
    return read(Path(path), max_pixels).pixels


def save(path: str | os.PathLike[str], array: ArrayLike, *, quality: int | None = None) -> None:
    """Write an image in the format that the extension names. The file appears whole or not at all.

    An array whose depth or channels the format cannot hold is an `InputError`. A dask array goes to zarr or
    TIFF a chunk at a time. `quality`, from 1 to 100, is for JPEG (95) and WebP (lossless).
    """
    if quality is not None:
        if format_of_name(Path(path)) not in WITH_QUALITY:
            raise InputError(f"cannot write {path}: only JPEG and WebP take a quality; leave it out")
        if quality not in range(1, 101):
            raise InputError(f"cannot write {path}: quality is a whole number from 1 to 100, not {quality!r}")
        quality = int(quality)
    pixels = as_dask(array) if is_lazy(array) else pillow.as_array(array)
    write(Path(path), Picture(pixels, quality=quality))


def read(path: Path, max_pixels: int | None = MAX_PIXELS) -> Picture:
    format = format_of_content(path)
    if format is ZARR:
        picture = zarrs.read(path)
        with decoding(path, format.name):
            check_size(pixel_count(picture.pixels), max_pixels)
        return replace(picture, pixels=_native(picture.pixels, "CW"))
    with decoding(path, format.name), path.open("rb") as file:
        picture = format.read(file, max_pixels)
        return replace(picture, pixels=_native(picture.pixels, "CW"))


def can_stream(pixels: Array, format: Format) -> bool:
    """Whether `write` takes these pixels a chunk at a time."""
    return is_lazy(pixels) and (format is ZARR or (format is TIFF and tiled_tiff.can_write(pixels)))


def write(path: Path, picture: Picture, format: Format | None = None, make_folder: bool = False) -> None:
    format = format or format_of_name(path)
    try:
        picture = replace(picture, pixels=_storable(picture.pixels, format))
        if make_folder:
            path.parent.mkdir(parents=True, exist_ok=True)
        if format is ZARR:
            zarrs.write(path, picture)
            return
        with replacing(path) as file:
            (tiled_tiff.write if is_lazy(picture.pixels) else format.write)(file, picture)
    except FileNotFoundError:
        raise InputError(f"cannot write {path}: the folder {path.parent} does not exist") from None
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}") from error
    except ImportError:
        raise
    except Exception as error:  # an encoder's own limits, such as WebP's on size, come as every kind
        raise InputError(f"cannot write {path}: {error}") from error


def _native(pixels: Array, requirements: str) -> Array:
    return np.require(pixels, pixels.dtype.newbyteorder("="), list(requirements))  # type: ignore[arg-type]


def _storable(pixels: Array, format: Format) -> Array:
    """The same image as the format's encoder takes it, or an error that says what would be lost."""
    if pixels.dtype.kind not in "biuf":
        raise InputError(f"an image holds real numbers, not {pixels.dtype}")
    if is_lazy(pixels) and not can_stream(pixels, format):
        pixels = np.asarray(pixels)
    if format in (NPY, ZARR):
        return pixels
    if pixels.ndim < 2 or (pixels.ndim > 3 and format.channels) or pixels.size == 0:
        others = ".tif or .npy" if pixels.ndim > 3 and pixels.size else ".npy"
        raise InputError(f"{format.name} cannot hold an array of shape {pixels.shape}; use {others}")
    if pixels.ndim == 3 and channels(pixels) == 1:
        pixels = pixels[..., 0]
    count = channels(pixels)
    if pixels.dtype == bool and format.dtypes and (count > 1 or "bool" not in format.dtypes):
        pixels = np.where(pixels, np.uint8(255), np.uint8(0))
    if format.dtypes and pixels.dtype.name not in format.dtypes:
        raise InputError(
            f"{format.name} cannot hold {pixels.dtype.name}; {_way_to_keep_depth(pixels, format)}"
        )
    if count == 1 and format.channels == (3,):
        pixels = np.dstack([pixels] * 3)
    elif format.channels and count not in format.channels:
        if count in (2, 4):
            raise InputError(f"{format.name} cannot hold this image's alpha channel; use .png or .tif")
        raise InputError(
            f"{format.name} cannot hold the {count} channels of shape {pixels.shape}; use .tif or .npy"
        )
    return pixels if is_lazy(pixels) else _native(pixels, "C")


def _way_to_keep_depth(pixels: Array, format: Format) -> str:
    if "uint8" not in format.dtypes:
        conversion = "array.astype('float32')"
    elif pixels.dtype.kind == "f":
        conversion = "(array.clip(0, 1) * 255).round().astype('uint8')"
    elif pixels.dtype.name == "uint16":
        conversion = "(array / 257).round().astype('uint8')"
    else:
        conversion = "array.clip(0, 255).astype('uint8')"
    return f"use .tif or .npy to keep every bit, or convert first: {conversion}"
