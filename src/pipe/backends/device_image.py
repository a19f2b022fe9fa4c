"""An image in a device's memory."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from typing import Any, NoReturn, Self

import numpy as np

from pipe.backends.base import Device
from pipe.backends.host_memory import byte_span, laid_over, new_array
from pipe.errors import InputError
from pipe.ir.semantics import Array


class DeviceImage(ABC):
    """An image on a device. Calls on it return at once; `.wait()` waits, and `np.asarray()` fetches it."""

    _may_have_gaps = False
    """Whether it can be an `out` though its elements do not fill one block of memory."""

    def __init__(
        self,
        device: Device,
        shape: Sequence[int],
        strides: Sequence[int],
        dtype: np.dtype[Any],
        format: Hashable,
        offset: int = 0,
    ) -> None:
        """`offset` is in bytes, from the start of its buffer."""
        self.shape, self.strides, self.dtype = tuple(shape), tuple(strides), dtype
        self._device, self._format, self._offset = device, format, offset
        self._form = self.shape, self.strides, dtype, device, format, offset
        """Images of equal form differ only in their memory, so one plan serves calls on them all."""

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def wait(self) -> Self:
        """Waits for the work that was asked of the device so far."""
        self._device.finish()
        return self

    @abstractmethod
    def _download(self, mirror: Array) -> None:
        """Copies its pixels to a host array that has the same strides."""

    @abstractmethod
    def _upload(self, mirror: Array) -> None:
        """Takes its pixels from a host array that has the same strides."""

    @abstractmethod
    def _overlaps(self, other: Any) -> bool:
        """Whether another image on the same device may share its memory."""

    def _is_read_only(self) -> bool:
        return False

    def _mirror(self) -> Array:
        """Allocates an uninitialised host array with this image's shape and strides."""
        return laid_over(new_array(byte_span(self)[1:], np.dtype(np.uint8), (1,)), self)

    def _lies_like(self, strides: Sequence[int]) -> bool:
        return all(a == b or extent < 2 for a, b, extent in zip(self.strides, strides, self.shape))

    def _assign(self, source: Any) -> Self:
        """Copies an array or an image of any layout into this one, which has no gaps."""
        pixels = np.asarray(source)
        if not self._lies_like(pixels.strides):
            pixels, given = self._mirror(), pixels
            np.copyto(pixels, given)
        self._upload(pixels)
        return self

    def _read(self, array: Array) -> None:
        """Copies this image, which has no gaps, into an array of any layout."""
        if self._lies_like(array.strides):
            self._download(array)
        else:
            np.copyto(array, np.asarray(self))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("a DeviceImage cannot be seen from the host without a copy")
        self._download(pixels := self._mirror())
        return pixels.astype(dtype or self.dtype, copy=False)

    def __reduce__(self) -> NoReturn:
        raise InputError("a DeviceImage cannot be copied or pickled; fetch its pixels with np.asarray(image)")

    def __repr__(self) -> str:
        return f"DeviceImage(shape={self.shape}, dtype={self.dtype})"
