"""Images in an OpenCL device's memory."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Self

import numpy as np
import pyopencl as cl

from pipe.backends import forks
from pipe.backends.device_image import DeviceImage
from pipe.backends.opencl import transfers
from pipe.backends.opencl.commands import Copy
from pipe.backends.opencl.device import Device, open_device
from pipe.backends.opencl.errors import STATUS, as_device_error, driver_errors, failure
from pipe.backends.opencl.pinned import READ_AND_WRITE, keeping
from pipe.backends.opencl.pool import Lease
from pipe.errors import InputError
from pipe.ir.semantics import Array
from pipe.schedule.machine import WIDEST_ACCESS


def allocate(device: Device, size: int) -> Lease:
    forks.OPENCL.refuse_if_forked()
    if size > device.pool.largest:
        why = (
            f"the device's largest allocation is {device.pool.largest}; call on NumPy arrays, which are tiled"
        )
        raise failure(STATUS.INVALID_BUFFER_SIZE, f"allocate {size} bytes", why)
    try:
        return device.pool.take(size)
    except cl.Error as error:
        raise as_device_error(error, f"allocate {size} bytes") from error


def _whole_buffer(buffer: Any) -> tuple[cl.Buffer, int]:
    """The buffer that one is a part of, in which overlaps can be seen, and where in it the part starts."""
    parent = buffer.associated_memobject
    whole, start = (buffer, 0) if parent is None else (parent, buffer.offset)
    if (
        whole.flags & cl.mem_flags.USE_HOST_PTR
        and whole.get_host_array(1, np.uint8).ctypes.data % WIDEST_ACCESS
    ):
        raise InputError(
            f"a buffer made with USE_HOST_PTR must start at a multiple of {WIDEST_ACCESS} bytes; "
            "give it a whole NumPy array and not a slice, or use pipe.to_device"
        )
    return whole, start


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
        self._buffer: cl.Buffer
        if owner is None or owner.base_data is None:
            self._owner = allocate(device, math.prod(shape) * dtype.itemsize)
            self._buffer, self._offset, self._token = self._owner.memory, 0, self._owner.memory.token
        else:
            (self._buffer, start), self._token = _whole_buffer(owner.base_data), object()
            self._owner, self._offset = owner, start + owner.offset
        self._place = (device, self._offset)
        self._form = (self.shape, self.strides, dtype, self._place)

    def _maker(self) -> Callable[[], OpenCLImage]:
        """A quick way to more images like this one, which must be from the pool."""
        fields, size = {**vars(self), "_owner": None, "_buffer": None}, self._reach()[1]
        device, new = self._device, object.__new__

        def make() -> OpenCLImage:
            image = new(OpenCLImage)
            image.__dict__ = fields.copy()
            image._owner = lease = allocate(device, size)
            image._buffer, image._token = lease.memory, lease.memory.token
            return image

        return make

    @property
    def queue(self) -> cl.CommandQueue:
        """The pyopencl queue that orders the work on this image."""
        return self._device.queue

    @property
    def buffer(self) -> cl.Buffer:
        """The pyopencl buffer beneath. It may be longer than the image, and is reused once the image goes."""
        return self._buffer

    def wait(self) -> Self:
        self._device.finish()
        return self

    @contextmanager
    def map(self) -> Iterator[Array]:
        """The pixels as a NumPy array, to read and write within a `with` block."""
        device, (before, size) = self._device, self._reach()
        buffer, start = self._buffer, self._offset - before
        mapping: Any = None
        if device.shares_memory and size:
            with driver_errors("map an image"):
                block = cl.enqueue_map_buffer(
                    device.queue, buffer, READ_AND_WRITE, start, (size,), np.dtype(np.uint8)
                )[0]
            mapping, block = block.base, keeping(block, self)
        else:
            # The driver's map would copy too, and would pull its memory from under any view that was kept.
            block = device.pinned.block(size)
            transfers.read(device, buffer, start, block)
        array: Array = np.ndarray(self.shape, self.dtype, block, before, self.strides if size else None)
        try:
            yield array
        finally:
            array.flags.writeable = False
            if mapping is None:
                transfers.write(device, buffer, start, block)
            else:
                with driver_errors("unmap an image"):
                    mapping.release()

    def _overlaps(self, other: DeviceImage) -> bool:
        return other.__class__ is OpenCLImage and self._buffer == other._buffer

    def _reach(self) -> tuple[int, int]:
        """How many bytes lie before the first element, and how many there are in all, with any gaps."""
        if 0 in self.shape:
            return 0, 0
        reaches = [stride * (extent - 1) for stride, extent in zip(self.strides, self.shape)]
        return -sum(reach for reach in reaches if reach < 0), sum(map(abs, reaches)) + self.dtype.itemsize

    def _fetch(self) -> Array:
        before, size = self._reach()
        block = np.empty(size, np.uint8)
        transfers.read(self._device, self._buffer, self._offset - before, block)
        return np.ndarray(self.shape, self.dtype, block, before, self.strides if size else None)

    def _write(self, array: Array) -> Self:
        """From a dense array of the same strides."""
        transfers.write(self._device, self._buffer, self._offset, array)
        return self

    def _lies_like(self, strides: Sequence[int]) -> bool:
        return all(a == b or extent < 2 for a, b, extent in zip(self.strides, strides, self.shape))

    def _assign(self, source: Array | OpenCLImage) -> None:
        """To a dense image, from one of the same shape in any layout."""
        if 0 in self.shape:
            return
        if not self._lies_like(source.strides):
            staged = np.ndarray(self.shape, self.dtype, strides=self.strides)
            np.copyto(staged, np.asarray(source))
            self._write(staged)
        elif isinstance(source, OpenCLImage):
            with driver_errors("copy an image"):
                self._copy_from(source).bound(self.queue)()
        else:
            self._write(source)

    def _copy_from(self, source: OpenCLImage) -> Copy:
        return Copy(self._buffer, self._offset, source._buffer, source._offset, self._reach()[1])

    def _read(self, array: Array) -> None:
        """From a dense image, into an array of any layout."""
        if self._lies_like(array.strides):
            transfers.read(self._device, self._buffer, self._offset, array)
        else:
            np.copyto(array, self._fetch())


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
