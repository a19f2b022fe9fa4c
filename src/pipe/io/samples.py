"""Arithmetic on arrays of samples, whose channels come last."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def channels(pixels: Array) -> int:
    return int(pixels.shape[-1]) if pixels.ndim > 2 else 1


def size_of(pixels: Array) -> tuple[int, int]:
    """The width and height of an image, or of each image in a stack."""
    height, width = pixels.shape if pixels.ndim == 2 else pixels.shape[-3:-1]
    return width, height


def pixel_count(pixels: Array) -> int:
    """A long last axis, such as a volume's, counts as four channels of many pixels."""
    return int(pixels.size) // min(max(channels(pixels), 1), 4)


def native(pixels: Array, requirements: str = "") -> Array:
    """In memory and in this machine's byte order, with any of `np.require`'s requirements."""
    return np.require(np.asarray(pixels), pixels.dtype.newbyteorder("="), list(requirements))  # type: ignore[arg-type]


def white(dtype: np.dtype[Any]) -> int:
    """The value of full intensity."""
    return int(np.iinfo(dtype).max) if dtype.kind in "iu" else 1


def rounded(values: Array, dtype: np.dtype[Any]) -> Array:
    """Floats as `dtype`. An integer type takes the nearest value that it has."""
    if dtype.kind in "iu":
        values = np.nan_to_num(np.rint(values)).clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
    return values.astype(dtype)


def stretch(pixels: Array, largest: int) -> Array:
    """Scale samples that run from 0 to `largest` to the whole range of their type."""
    full = white(pixels.dtype)
    return pixels if largest == full else rounded(pixels * (full / largest), pixels.dtype)


def unstretch(pixels: Array, largest: int) -> Array:
    """Scale samples that fill their type to run from 0 to `largest`."""
    full = white(pixels.dtype)
    return pixels if largest == full else rounded(pixels * (largest / full), pixels.dtype)


def premultiply(pixels: Array) -> Array:
    """Multiply the colours by the last channel."""
    return _with_colours(pixels, pixels[..., :-1] * (pixels[..., -1:] / white(pixels.dtype)))


def unpremultiply(pixels: Array) -> Array:
    """Divide the colours by the last channel, wherever that is above 0."""
    alpha = pixels[..., -1:] / white(pixels.dtype)
    return _with_colours(pixels, pixels[..., :-1] / np.where(alpha > 0, alpha, 1))


def _with_colours(pixels: Array, colours: Array) -> Array:
    return np.concatenate([rounded(colours, pixels.dtype), pixels[..., -1:]], axis=-1)
