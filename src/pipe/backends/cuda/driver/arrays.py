"""Takes in other libraries' arrays on a CUDA device, with no copy and no wait."""

from __future__ import annotations

import sys
from functools import lru_cache
from typing import Any

import numpy as np
from cuda.bindings import driver

from pipe.backends.buffers.device import Allocation
from pipe.backends.cuda import dlpack
from pipe.backends.cuda.driver.api import checked
from pipe.backends.cuda.driver.device import CudaDevice
from pipe.backends.cuda.driver.discovery import open_device
from pipe.backends.cuda.driver.images import BorrowedImage
from pipe.backends.cuda.driver.memory import LastUse
from pipe.backends.cuda.driver.streams import Stream, cupy_stream, torch_stream
from pipe.backends.host_memory import byte_span, dense_strides
from pipe.errors import InputError
from pipe.ir.types import numpy_dtype
from pipe.schedule.machine import WIDEST_ACCESS

_DEVICE_ORDINAL = driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL


@lru_cache(256)
def _template(
    ordinal: int, misalignment: int, shape: Any, strides: Any, unit: int, dtype: Any
) -> dict[str, Any]:
    """Gives the fields of every image with one layout. `unit` is the bytes in which `strides` count.

    A kernel's pointer is aligned for the widest access, and no element lies before it.
    """
    view = dlpack.View(0, shape, tuple(stride * unit for stride in strides), numpy_dtype(dtype))
    before = byte_span(view)[0]
    offset = before + (misalignment - before) % WIDEST_ACCESS
    return vars(BorrowedImage(open_device(ordinal), *view[1:], None, Allocation(0), offset))


def _image(owner: object, address: int, fields: dict[str, Any], stream: Stream | None) -> BorrowedImage:
    image = object.__new__(BorrowedImage)
    image.__dict__ = fields.copy()
    image._owner, image._buffer, image._token = owner, address - image._offset, LastUse(stream)
    return image


def _from_view(owner: object, ordinal: int, view: dlpack.View, stream: Stream | None) -> BorrowedImage:
    fields = _template(ordinal, view.address % WIDEST_ACCESS, view.shape, view.strides, 1, view.dtype)
    return _image(owner, view.address, fields, stream)


def _from_torch(tensor: Any) -> BorrowedImage:
    if tensor.requires_grad and sys.modules["torch"].is_grad_enabled():
        raise ValueError("it requires a gradient, which the call would lose; pass tensor.detach()")
    if tensor.is_neg():
        raise ValueError("its negation is still pending; pass tensor.resolve_neg()")
    address, ordinal, dtype = tensor.data_ptr(), tensor.get_device(), tensor.dtype
    fields = _template(ordinal, address % WIDEST_ACCESS, tensor.shape, tensor.stride(), dtype.itemsize, dtype)
    return _image(tensor, address, fields, fields["_device"].stream(torch_stream(ordinal)))


def _from_cupy(array: Any) -> BorrowedImage:
    address, ordinal = array.data.ptr, array.data.device_id
    fields, stream = (
        _template(ordinal, address % WIDEST_ACCESS, array.shape, array.strides, 1, array.dtype),
        cupy_stream(ordinal),
    )
    return _image(array, address, fields, fields["_device"].stream(stream.ptr, stream))


def _from_dlpack(array: Any, device: CudaDevice) -> BorrowedImage:
    try:
        capsule = array.__dlpack__(stream=device.queue.number, max_version=(1, 0))
    except TypeError:  # It knows only the first version of DLPack.
        capsule = array.__dlpack__(stream=device.queue.number)
    return _from_view((array, capsule), device.ordinal, dlpack.view_of(capsule), None)


def _from_interface(array: Any) -> BorrowedImage:
    interface = array.__cuda_array_interface__
    if interface.get("mask") is not None:
        raise ValueError("it has a mask; fill the masked elements first")
    address, shape, dtype = interface["data"][0], tuple(interface["shape"]), np.dtype(interface["typestr"])
    strides = tuple(interface.get("strides") or dense_strides(shape, dtype.itemsize))
    device = open_device(None)
    if 0 not in shape:
        with device.calling("find the device of an array"):
            device = open_device(checked(driver.cuPointerGetAttribute(_DEVICE_ORDINAL, address)))
    stream = None if interface.get("stream") is None else device.stream(interface["stream"])
    return _from_view((array, None), device.ordinal, dlpack.View(address, shape, strides, dtype), stream)


def adopt(array: Any, what: str) -> BorrowedImage:
    try:
        if isinstance(array, getattr(sys.modules.get("torch"), "Tensor", ())):
            return _from_torch(array)
        if isinstance(array, getattr(sys.modules.get("cupy"), "ndarray", ())):
            return _from_cupy(array)
        if hasattr(array, "__dlpack__") and (ordinal := dlpack.cuda_device_of(array)) is not None:
            return _from_dlpack(array, open_device(ordinal))
        return _from_interface(array)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"{what} is a CUDA array that cannot be used: {error}") from error
