"""The structures of an export's C interface, in ctypes."""

import ctypes
from typing import Any

import numpy as np


class Dim(ctypes.Structure):
    _fields_ = (
        ("min", ctypes.c_int32),
        ("extent", ctypes.c_int32),
        ("whole", ctypes.c_int32),
        ("stride", ctypes.c_int64),
    )


class Buffer(ctypes.Structure):
    _fields_ = (
        ("host", ctypes.c_void_p),
        ("mem", ctypes.c_void_p),
        ("texture", ctypes.c_uint32),
        ("offset", ctypes.c_int64),
        ("type", ctypes.c_int),
        ("dimensions", ctypes.c_int),
        ("dim", Dim * 8),
    )


def dtype_of(name: str) -> np.dtype[Any]:
    """For a type's name in a manifest."""
    return np.dtype({"bool": "bool", "index": "i8"}.get(name) or f"{name[0]}{int(name[1:]) // 8}")


def func_axes(rank: int) -> list[int]:
    """The axis of an image array for each dimension of its Func."""
    backwards = list(range(rank))[::-1]
    return backwards if rank < 3 else [rank - 2, rank - 3, rank - 1, *backwards[3:]]


def buffer_like(array: Any) -> Buffer:
    """The `pipe_buffer` of an array, but for its memory."""
    size = array.dtype.itemsize
    buffer = Buffer(type="biuf".index(array.dtype.kind) << 8 | size, dimensions=array.ndim)
    for d, axis in enumerate(func_axes(array.ndim)):
        buffer.dim[d] = Dim(extent=array.shape[axis], stride=array.strides[axis] // size)
    return buffer
