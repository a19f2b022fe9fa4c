"""Awkward arrays. A printed case carries the source of the functions here that it uses."""

import ctypes
import mmap
import sys

import numpy as np


def noise(dtype, shape, seed):
    """Small values, large values, and the extremes of the type."""
    rng, dtype = np.random.default_rng(seed), np.dtype(dtype)
    if dtype.kind == "b":
        return np.asarray(rng.random(shape) < 0.5)
    if dtype.kind == "f":
        info = np.finfo(dtype)
        rare = [0, -0.0, 0.5, -1.5, 2.5, np.inf, -np.inf, np.nan, info.max, info.smallest_subnormal]
        wide = rng.normal(size=shape) * 2.0 ** rng.integers(-8, 12, shape)
    else:
        info = np.iinfo(dtype)
        rare = [0, 1, info.min, info.max, info.max - 1, info.max // 2 + 1, -1 if info.min else 2]
        wide = rng.integers(info.min, info.max, shape, dtype, endpoint=True)
        wide = np.where(rng.random(shape) < 0.3, wide >> dtype.type(info.bits - 4), wide)
    with np.errstate(all="ignore"):
        return np.where(rng.random(shape) < 0.1, rng.choice(np.array(rare, dtype), shape), wide).astype(dtype)


def quarters(dtype, shape, seed):
    """Floats whose sums and products are exact, however they are fused or regrouped."""
    return np.asarray(np.random.default_rng(seed).integers(-64, 65, shape) / 4, dtype)


def one_signed(kind, shape, seed):
    """Float(32) terms for a long sum. Equal ones are the worst, since they all round the same way."""
    rng = np.random.default_rng(seed)
    terms = rng.random(shape) if kind == "uniform" else rng.lognormal(0, 2 * (kind == "spread"), shape)
    terms[(0,) * terms.ndim] *= 2**24 if kind == "first is large" else 1
    return (terms * rng.choice([0.9, 0.1, 1 / 3, -0.7, 3.1])).astype(np.float32)


def arrange(array, order, steps, padding, at_end):
    """A copy whose axes lie in `order`, outermost first, that touches a page which cannot be accessed."""
    strides, size = [0] * array.ndim, array.itemsize
    for axis in (axis for axis in reversed(order) if axis < array.ndim):
        strides[axis] = size * steps[axis]
        size = size * abs(steps[axis]) * array.shape[axis] + padding[axis] * array.itemsize
    reaches = [stride * (extent - 1) for stride, extent in zip(strides, array.shape)]
    span, page = sum(map(abs, reaches)) + array.itemsize, mmap.PAGESIZE
    room = -(-span // page) * page
    memory = np.frombuffer(mmap.mmap(-1, room + 2 * page), np.uint8)
    if sys.platform != "win32":
        for start in (0, page + room):
            address = ctypes.c_void_p(memory.ctypes.data + start)
            assert ctypes.CDLL(None).mprotect(address, ctypes.c_size_t(page), 0) == 0
    inside = np.frombuffer(memory.data[page : page + room], np.uint8)
    inside[:] = 0xA5
    offset = (room - span) * at_end - sum(reach for reach in reaches if reach < 0)
    view = np.ndarray(array.shape, array.dtype, inside, offset, strides)
    view[...] = array
    return view


def assert_gaps_untouched(view):
    """Checks that nothing was written between or around the elements of an arranged array, and spoils it."""
    bits = view.view(f"u{view.itemsize}")
    bits[...] = int.from_bytes(b"\xa5" * view.itemsize, "little")
    assert (view.base == 0xA5).all(), "memory outside `out` was written"
