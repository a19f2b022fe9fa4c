"""Reads and makes the DLPack capsules of arrays on a CUDA device."""

from __future__ import annotations

import ctypes
from ctypes import POINTER, c_char_p, c_int32, c_int64, c_uint8, c_uint16, c_uint64, c_void_p, py_object
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from pipe.backends.host_memory import dense_strides

CPU, CUDA, _CUDA_MANAGED = 1, 2, 13
_KINDS = {0: "i", 1: "u", 2: "f", 5: "c", 6: "b"}
_VERSIONED = b"dltensor_versioned"
_NUMPY_HAS_VERSIONS = np.lib.NumpyVersion(np.__version__) >= "2.1.0"
_name_of = ctypes.PYFUNCTYPE(c_char_p, py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_pointer_of = ctypes.PYFUNCTYPE(c_void_p, py_object, c_char_p)(("PyCapsule_GetPointer", ctypes.pythonapi))


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        *((name, c_int32) for name in ("device_type", "device_id", "ndim")),
        *(("code", c_uint8), ("bits", c_uint8), ("lanes", c_uint16)),
        *(("shape", POINTER(c_int64)), ("strides", POINTER(c_int64)), ("byte_offset", c_uint64)),
    )


class _VersionedTensor(ctypes.Structure):
    _fields_ = (
        *(("version", c_int32 * 2), ("context", c_void_p), ("deleter", c_void_p), ("flags", c_uint64)),
        ("tensor", _Tensor),
    )


class View(NamedTuple):
    """Where an array's elements are. `address` is its first element's, and `strides` are in bytes."""

    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: np.dtype[Any]


def cuda_device_of(array: Any) -> int | None:
    """Gives the number of the CUDA device that an array is on, or None if it is not on just one."""
    try:
        kind, number = array.__dlpack_device__()
    except (BufferError, RuntimeError, TypeError, ValueError):
        return None
    return int(number) if kind in (CUDA, _CUDA_MANAGED) else None


def _tensor(capsule: Any) -> _Tensor:
    name = _name_of(capsule)
    address = _pointer_of(capsule, name)
    return (
        _VersionedTensor.from_address(address).tensor if name == _VERSIONED else _Tensor.from_address(address)
    )


def is_read_only(capsule: Any) -> bool:
    is_versioned = _name_of(capsule) == _VERSIONED
    return is_versioned and bool(_VersionedTensor.from_address(_pointer_of(capsule, _VERSIONED)).flags & 1)


def view_of(capsule: Any) -> View:
    """Describes a capsule's array. The capsule is not consumed, so the memory lasts as long as it does."""
    tensor = _tensor(capsule)
    if tensor.code not in _KINDS or tensor.lanes != 1:
        raise TypeError("NumPy has no type like that of its elements; convert it to float32")
    dtype, shape = np.dtype(f"{_KINDS[tensor.code]}{tensor.bits // 8}"), tuple(tensor.shape[: tensor.ndim])
    strides = (
        tuple(step * dtype.itemsize for step in tensor.strides[: tensor.ndim])
        if tensor.strides
        else dense_strides(shape, dtype.itemsize)
    )
    return View((tensor.data or 0) + tensor.byte_offset, shape, strides, dtype)


def array_interface(view: View) -> dict[str, Any]:
    """Describes a view as `__array_interface__` and `__cuda_array_interface__` both do."""
    data = view.address, False
    return {
        "version": 3,
        "data": data,
        "shape": view.shape,
        "strides": view.strides,
        "typestr": view.dtype.str,
    }


def capsule_of(view: View, device: int, owner: object, max_version: tuple[int, int] | None) -> Any:
    """Makes a capsule that keeps `owner` alive.

    NumPy makes it, for an array that is never read, since its deleter is safe on any thread and at exit.
    """
    array: Any = np.asarray(SimpleNamespace(__array_interface__=array_interface(view), owner=owner))
    capsule = array.__dlpack__(max_version=max_version) if _NUMPY_HAS_VERSIONS else array.__dlpack__()
    tensor = _tensor(capsule)
    tensor.device_type, tensor.device_id = CUDA, device
    return capsule
