"""Memory for results. Large blocks are used again: first touching a page costs more than filling it."""

from __future__ import annotations

import math
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from pipe.errors import LimitError
from pipe.ir.semantics import Array

_SMALLEST_KEPT = 1 << 18
_LARGEST_KEPT = 1 << 27
_ALIGNMENT = 64
_spare: deque[Array] = deque(maxlen=4)


def _block(size: int) -> Array:
    for _ in range(len(_spare)):
        try:
            block = _spare.popleft()
        except IndexError:  # Another thread took the last one.
            break
        if len(block) == size:
            return block
        _spare.append(block)
    padded = np.empty(size + _ALIGNMENT, np.uint8)
    start = -padded.ctypes.data % _ALIGNMENT
    return padded[start : start + size]


def maker_like(array: Array) -> Callable[[], Array]:
    """What `new_array` does for this layout, with less to decide each time."""
    if 0 < array.nbytes < _SMALLEST_KEPT:
        make: Callable[..., Array] = np.ndarray
        return partial(make, array.shape, array.dtype, None, 0, array.strides)
    return partial(new_array, array.shape, array.dtype, array.strides)


def new_array(shape: Sequence[int], dtype: np.dtype[Any], strides: Sequence[int]) -> Array:
    """An uninitialised array that fills one block of memory."""
    size = math.prod(shape) * dtype.itemsize
    try:
        if size < _SMALLEST_KEPT or size > _LARGEST_KEPT:
            return np.ndarray(shape, dtype, strides=strides if size else None)
        block = _block(size)
    except (MemoryError, ValueError):
        raise LimitError(
            f"there is no memory for a result of the shape {tuple(shape)}; ask for a smaller size"
        ) from None
    # Every view of the result keeps `lease` alive, so the block is spare only once they have all gone.
    lease = np.frombuffer(block.data, np.uint8)
    weakref.finalize(lease, _spare.append, block).atexit = False
    return np.ndarray(shape, dtype, lease, strides=strides)
