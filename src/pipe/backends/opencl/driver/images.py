"""Images in an OpenCL device's buffers, with what users can do with them through pyopencl."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np
import pyopencl as cl

from pipe.backends.buffers.images import BufferImage
from pipe.backends.host_memory import byte_span, keeping, laid_over
from pipe.backends.opencl.driver.commands import BufferCopy
from pipe.ir.semantics import Array

if TYPE_CHECKING:
    from pipe.backends.opencl.driver.device import OpenCLDevice

READ_AND_WRITE: Any = cl.map_flags.READ | cl.map_flags.WRITE


class OpenCLImage(BufferImage):
    _device: OpenCLDevice
    _buffer: cl.Buffer

    @property
    def queue(self) -> cl.CommandQueue:
        """The pyopencl queue that orders the work on this image."""
        return self._device.queue

    @property
    def buffer(self) -> cl.Buffer:
        """The pyopencl buffer beneath. It may be longer than the image, and is reused once the image goes."""
        return self._buffer

    @contextmanager
    def map(self) -> Iterator[Array]:
        """The pixels as a NumPy array, to read and write within a `with` block."""
        device, (before, size) = self._device, byte_span(self)
        mapping: Any = None
        if device.shares_memory and size:
            place = self._buffer, READ_AND_WRITE, self._offset - before, (size,), np.dtype(np.uint8)
            with device.calling("map an image"):
                block = cl.enqueue_map_buffer(device.queue, *place)[0]
            mapping, array = block.base, laid_over(keeping(block, self), self)
        else:
            # The driver's map would copy too, and would pull its memory from under any view that was kept.
            self._download(array := laid_over(device.pinned.block(size), self))
        try:
            yield array
        finally:
            array.flags.writeable = False
            if mapping is None:
                self._upload(array)
            else:
                with device.calling("unmap an image"):
                    mapping.release()

    def _copy_from(self, source: BufferImage) -> BufferCopy:
        return BufferCopy(self._buffer, self._offset, source._buffer, source._offset, byte_span(self)[1])
