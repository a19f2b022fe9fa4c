"""Arrays in the host's memory. Large blocks are reused: first touching a page costs more than filling it."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from pipe.backends.pool import Pool
from pipe.errors import LimitError
from pipe.ir.semantics import Array

_SMALLEST_KEPT, _LARGEST_KEPT, _MOST_KEPT = 1 << 18, 1 << 27, 4
_ALIGNMENT = 64


def _aligned_block(_charge: int, size: int) -> Array:
    padded = np.empty(size + _ALIGNMENT, np.uint8)
    start = -padded.ctypes.data % _ALIGNMENT
    return padded[start : start + size]


_pool = Pool(_aligned_block, _MOST_KEPT)
"""Each block is charged as one byte, so the pool keeps a number of blocks."""


class _Keeper:
    def __init__(self, array: Array, kept: object) -> None:
        self.__array_interface__, self._kept = array.__array_interface__, (array, kept)


def keeping(array: Array, kept: object) -> Array:
    """Returns a view of an array that keeps `kept` alive until the last such view has gone."""
    return np.asarray(_Keeper(array, kept))


def new_array(shape: Sequence[int], dtype: np.dtype[Any], strides: Sequence[int]) -> Array:
    """Allocates an uninitialised array that fills one block of memory."""
    size = math.prod(shape) * dtype.itemsize
    try:
        if size < _SMALLEST_KEPT or size > _LARGEST_KEPT:
            return np.ndarray(shape, dtype, strides=strides if size else None)
        lease = _pool.take(1, size)
    except (MemoryError, ValueError):
        raise LimitError(
            f"there is no memory for a result of the shape {tuple(shape)}; ask for a smaller size"
        ) from None
    return np.ndarray(shape, dtype, keeping(lease.memory, lease), strides=strides)


def maker_like(array: Array) -> Callable[[], Array]:
    """Returns a quick function that allocates arrays with this one's layout."""
    if 0 < array.nbytes < _SMALLEST_KEPT:
        make: Callable[..., Array] = np.ndarray
        return partial(make, array.shape, array.dtype, None, 0, array.strides)
    return partial(new_array, array.shape, array.dtype, array.strides)


def dense_strides(shape: Sequence[int], itemsize: int, order: Sequence[int] | None = None) -> tuple[int, ...]:
    """Returns strides that leave no gaps. `order` lists the axes innermost first, and is C's by default."""
    strides = [0] * len(shape)
    for axis in range(len(shape))[::-1] if order is None else order:
        strides[axis] = itemsize
        itemsize *= max(shape[axis], 1)
    return tuple(strides)


def is_dense(array: Any) -> bool:
    """Whether the elements of an array or a device image fill one block of memory, in any order of axes."""
    return fills_a_block(array.shape, array.strides, array.dtype.itemsize)


def fills_a_block(shape: Sequence[int], strides: Sequence[int], itemsize: int) -> bool:
    step = itemsize
    for stride, extent in sorted(zip(strides, shape)):
        if extent > 1 and stride != step:
            return False
        step *= extent
    return True


def byte_span(array: Any) -> tuple[int, int]:
    """Counts the bytes that lie before an array's first element, and all that it spans, gaps included."""
    if 0 in array.shape:
        return 0, 0
    reaches = [stride * (extent - 1) for stride, extent in zip(array.strides, array.shape)]
    return -sum(reach for reach in reaches if reach < 0), sum(map(abs, reaches)) + array.dtype.itemsize


def laid_over(block: Array, like: Any) -> Array:
    """Views a block of bytes as an array with the shape, dtype and strides of `like`."""
    return np.ndarray(like.shape, like.dtype, block, byte_span(like)[0], like.strides if block.size else None)


def bytes_of(array: Array) -> Array:
    """Views all of the memory that an array spans as bytes."""
    if array.flags.c_contiguous:
        return array.reshape(-1).view(np.uint8)
    lowest = np.flip(array, tuple(axis for axis, stride in enumerate(array.strides) if stride < 0))
    first = np.lib.stride_tricks.as_strided(lowest, (1,), (array.itemsize,)).view(np.uint8)
    return np.lib.stride_tricks.as_strided(first, byte_span(array)[1:], (1,))
