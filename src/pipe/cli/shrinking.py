"""Two short cuts for the commonest batch, which is resizing photos."""

from collections.abc import Callable

import numpy as np

import pipe
from pipe.cli.built_ins import BuiltIn
from pipe.cli.filter import Filter
from pipe.io.samples import Array

_MARGIN = 2
"""A decoder shrinks by plain means, which alias. So the filter is left at least this much of the shrink."""


def size_setting(filter: Filter) -> str | None:
    """Which setting gives the size, if the filter is a resize that treats all sides of an image alike."""
    built_in = filter.built_in
    if not built_in or built_in.name != "resize" or built_in.setting("interpolation") == "nearest":
        return None
    if built_in.is_for_volumes:
        return None
    return next((key for key in ("size", "fit") if built_in.setting(key) is not None), None)


def spare_factor(filter: Filter) -> Callable[[int, int], float] | None:
    """Gives, for an upright image's width and height, how many times smaller it might as well be decoded."""
    key = size_setting(filter)
    if not (key and filter.built_in and filter.built_in.setting("antialias")):
        return None
    sides = np.broadcast_to(filter.built_in.setting(key), 2)

    def factor(*size: int) -> float:
        shrinks = [float(old / new) for old, new in zip(size, sides) if new]
        return (max if key == "fit" else min)(shrinks, default=1) / _MARGIN

    return factor


def resized_as_stored(
    resize: BuiltIn, key: str, image: Array, compile: Callable[[BuiltIn], pipe.Executable]
) -> Array:
    """Resizes a photo as it lies in memory, and then turns the result upright. `key` is its `size_setting`.

    An upright view of a photo that was taken on its side is three times as slow to read.
    """
    flips = tuple(axis for axis in (0, 1) if image.strides[axis] < 0)
    stored = np.flip(image, flips)
    if stored.strides[0] >= stored.strides[1]:
        result = compile(resize)(stored)
    else:
        sides = resize.setting(key)
        turned = resize.with_setting(key, sides[::-1]) if np.ndim(sides) else resize
        result = compile(turned)(stored.swapaxes(0, 1)).swapaxes(0, 1)
    return _contiguous(np.flip(result, flips))


def _contiguous(image: Array) -> Array:
    """NumPy copies a turned image's planes several times as fast as its pixels."""
    if image.flags.c_contiguous or image.ndim == 2:
        return image
    return np.stack(list(np.moveaxis(image, -1, 0)), axis=-1, out=np.empty(image.shape, image.dtype))
