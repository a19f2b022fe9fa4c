"""Images that lie in a device's buffers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from pipe.backends.buffers import transfers
from pipe.backends.device_image import DeviceImage
from pipe.backends.host_memory import byte_span
from pipe.backends.pool import Lease
from pipe.ir.semantics import Array

if TYPE_CHECKING:
    from pipe.backends.buffers.device import Allocation, BufferDevice


class BufferImage(DeviceImage):
    _device: BufferDevice

    def __init__(
        self,
        device: BufferDevice,
        shape: Sequence[int],
        strides: Sequence[int],
        dtype: np.dtype[Any],
        owner: object,
        memory: Allocation,
        offset: int = 0,
    ) -> None:
        """`owner` keeps the memory alive. It is a lease, or another library's array."""
        super().__init__(device, shape, strides, dtype, "buffer", offset)
        self._owner, self._buffer, self._token = owner, memory._buffer, memory._token

    def _taker(self) -> Callable[[], Lease]:
        """Returns a function that takes memory like this image's from the pool."""
        assert isinstance(self._owner, Lease)
        return partial(self._device.pool.take, *self._owner.kind)

    def _maker(self) -> Callable[[], BufferImage]:
        """Returns a function that quickly allocates images like this one, which must be from the pool."""
        fields, take = {**vars(self), "_owner": None, "_buffer": None}, self._taker()
        new, kind = object.__new__, type(self)

        def make() -> BufferImage:
            image = new(kind)
            image.__dict__ = fields.copy()
            image._owner = lease = take()
            image._buffer, image._token = lease.memory._buffer, lease.memory._token
            return image

        return make

    def _overlaps(self, other: Any) -> bool:
        return bool(self._buffer == getattr(other, "_buffer", None))

    def _download(self, mirror: Array) -> None:
        transfers.read(self._device, self._buffer, self._offset - byte_span(self)[0], mirror)

    def _upload(self, mirror: Array) -> None:
        transfers.write(self._device, self._buffer, self._offset - byte_span(self)[0], mirror)

    def _assign(self, source: Any) -> Self:
        if not isinstance(source, BufferImage) or not self._lies_like(source.strides) or 0 in self.shape:
            return super()._assign(source)
        with self._device.calling("copy an image"):
            self._device.copy(self, source)
        return self
