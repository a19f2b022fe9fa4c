"""`pipe.empty`: arrays that a device copies quickly."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from pipe.errors import DeviceError, InputError, LimitError
from pipe.ir.semantics import Array
from pipe.ir.types import Type
from pipe.runtime.target import Target, as_target


def empty(shape: int | Sequence[int], dtype: Any, target: Target | str = "auto") -> Array:
    """An uninitialised NumPy array. It is in pinned memory for `opencl`, and for `auto` if there is a GPU."""
    chosen, device = as_target(target), None
    try:
        like = np.broadcast_to(np.zeros((), dtype.dtype if isinstance(dtype, Type) else dtype), shape)
    except (TypeError, ValueError) as error:
        raise InputError(f"no array has the shape {shape!r} and the dtype {dtype!r}: {error}") from None
    if like.dtype.hasobject:
        raise InputError("an array for a device holds numbers, not objects; give a dtype such as np.uint8")
    if chosen._kind == "opencl":
        device = chosen._opencl()
    elif chosen._kind == "auto":
        with suppress(DeviceError):
            device = chosen._opencl() if chosen._opencl().is_gpu else None
    size = math.prod(like.shape) * like.itemsize
    if device is not None and 0 < size <= device.pinned.pool.largest:
        return np.ndarray(like.shape, like.dtype, device.pinned.block(size))
    try:
        return np.empty(like.shape, like.dtype)
    except MemoryError:
        raise LimitError(f"there is no memory for an array of the shape {like.shape}") from None
