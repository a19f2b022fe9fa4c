"""Images in an OpenCL device's memory, and copies to and from it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pyopencl as cl
from numpy.lib.stride_tricks import as_strided

from pipe.backends.device_image import DeviceImage
from pipe.backends.opencl.device import Device, driver_errors, open_device
from pipe.errors import InputError
from pipe.ir.semantics import Array


def _block_of(array: Array) -> Array:
    """The memory of a dense array, whatever the order of its axes."""
    return as_strided(array, (array.size,), (array.itemsize,))


class OpenCLImage(DeviceImage):
    def __init__(
        self,
        device: Device,
        shape: Sequence[int],
        strides: Sequence[int],
        dtype: np.dtype[Any],
        owner: Any = None,
    ) -> None:
        """`owner` is the caller's pyopencl array, if the memory is its."""
        self._device, self.shape, self.strides, self.dtype = device, tuple(shape), tuple(strides), dtype
        self._owner, self._lease = owner, None
        if owner is None or owner.base_data is None:
            with driver_errors("allocate an image"):
                self._lease = device.pool.take(math.prod(shape) * dtype.itemsize)
        self._buffer: cl.Buffer = self._lease[1] if self._lease else owner.base_data
        self._offset = 0 if self._lease else owner.offset
        self._place = (device, self._offset)

    def __del__(self) -> None:
        if self._lease:
            self._device.pool.give_back(self._lease)

    def wait(self) -> Self:
        self._device.finish()
        return self

    def _overlaps(self, other: DeviceImage) -> bool:
        return isinstance(other, OpenCLImage) and self._buffer == other._buffer

    def _fetch(self) -> Array:
        if 0 in self.shape:
            return np.empty(self.shape, self.dtype)
        reaches = [stride * (extent - 1) for stride, extent in zip(self.strides, self.shape)]
        before = -sum(reach for reach in reaches if reach < 0)
        block = np.empty(sum(map(abs, reaches)) + self.dtype.itemsize, np.uint8)
        with driver_errors("fetch an image"):
            cl.enqueue_copy(self._device.queue, block, self._buffer, src_offset=self._offset - before)
        return np.ndarray(self.shape, self.dtype, block, before, self.strides)

    def _write(self, array: Array) -> Self:
        """From a dense array of the same strides."""
        if array.size:
            with driver_errors("copy an image to the device"):
                cl.enqueue_copy(self._device.queue, self._buffer, _block_of(array), dst_offset=self._offset)
        return self

    def _read(self, array: Array) -> Array:
        """Into a dense array of the same strides."""
        if array.size:
            with driver_errors("fetch an image"):
                cl.enqueue_copy(self._device.queue, _block_of(array), self._buffer, src_offset=self._offset)
        return array


def upload(device: Device, array: Array) -> OpenCLImage:
    """`array` is dense."""
    return OpenCLImage(device, array.shape, array.strides, array.dtype)._write(array)


def adopt(array: Any) -> OpenCLImage:
    """The caller's `pyopencl.array.Array`, with no copy."""
    if array.queue is None or not isinstance(array.base_data, cl.MemoryObjectHolder | None):
        raise InputError(
            "a pyopencl array needs a queue and an ordinary buffer; use array.with_queue(queue), and no SVM"
        )
    return OpenCLImage(open_device(queue=array.queue), array.shape, array.strides, array.dtype, array)
