"""An image in a device's memory."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any, NoReturn, Self

import numpy as np

from pipe.errors import InputError
from pipe.ir.semantics import Array


class DeviceImage(ABC):
    """An image on a device. Calls on it return at once; `.wait()` waits, and `np.asarray()` fetches it."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: np.dtype[Any]
    _offset: int
    """In bytes, from the start of its buffer."""
    _place: Any
    """Tells devices and offsets apart, for remembering calls."""

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @abstractmethod
    def wait(self) -> Self:
        """Waits for the work that was asked of the device so far."""

    @abstractmethod
    def _fetch(self) -> Array: ...

    @abstractmethod
    def _overlaps(self, other: DeviceImage) -> bool: ...

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("a DeviceImage cannot be seen from the host without a copy")
        return self._fetch().astype(dtype or self.dtype, copy=False)

    def __reduce__(self) -> NoReturn:
        raise InputError("a DeviceImage cannot be copied or pickled; fetch its pixels with np.asarray(image)")

    def __repr__(self) -> str:
        return f"DeviceImage(shape={self.shape}, dtype={self.dtype})"
