"""Accepts the caller's arrays, and makes the results'."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pipe.backends.base import BACKENDS
from pipe.backends.device_image import DeviceImage
from pipe.errors import InputError
from pipe.io.chunks import is_lazy
from pipe.io.pillow import as_array
from pipe.ir.semantics import Array
from pipe.ir.types import Type

Operand = Array | DeviceImage


@dataclass(frozen=True)
class Window:
    """Part of a larger input: `array` lies at `origin` in a whole of this `size`, both x first.

    `width()` and the edge rules see the whole image, so results from windows join up exactly.
    """

    array: Any
    origin: Sequence[int]
    size: Sequence[int]


class LazyInput(InputError):
    """A lazy array was given. A call catches this, which costs those on other arrays nothing."""


def on_host(value: Any, what: str, convert: Callable[[Any], Array]) -> Array:
    try:
        return convert(value)
    except (TypeError, ValueError, RuntimeError, BufferError) as error:
        raise InputError(f"{what} must be an array in the host's memory: {error}") from error


def as_operand(value: Any, what: str) -> Operand:
    """Converts anything that holds pixels to an array or a device image, without a copy if it can."""
    if isinstance(value, DeviceImage):
        return value
    for backend in BACKENDS.values():
        if (image := backend.adopt(value, what)) is not None:
            return image
    if not isinstance(value, np.ndarray) and is_lazy(value):
        raise LazyInput(f"{what} must be in memory here, but is a lazy array; pass np.asarray(array)")
    if isinstance(value, str | bytes) or hasattr(value, "__fspath__"):
        raise InputError(f"{what} must be an array, not a path; read the file with pipe.load({value!r})")
    only_dlpack = hasattr(value, "__dlpack__") and not hasattr(value, "__array__")
    array = on_host(value, what, np.from_dlpack if only_dlpack else as_array)
    if array.dtype.kind not in "biufc":
        raise InputError(f"{what} must be an array of numbers, not a {type(value).__name__}")
    return array


def check_operand(operand: Operand, what: str, type: Type, dimensions: int, axes: str) -> None:
    if operand.dtype != type.dtype:
        wanted, given = type.dtype.name, operand.dtype
        is_bytes_for_floats = type.is_float() and given == np.uint8
        scaled = ", or with array.astype(np.float32) / 255 for 0 to 1" if is_bytes_for_floats else ""
        raise InputError(
            f"{what} must be {wanted} but is {given}; convert it with array.astype(np.{wanted}){scaled}"
        )
    rank = len(operand.shape)
    if rank != dimensions and (rank, dimensions, axes) != (2, 3, "image"):
        names = ["()", "(W,)", "(H, W)", "(H, W, C)", "(N, H, W, C)"] if axes == "image" else []
        layout = f" {names[dimensions]}" if dimensions < len(names) else ""
        fix = "pick a part, as in array[..., 0]" if rank > dimensions else "add an axis, as in array[None]"
        raise InputError(
            f"{what} must have {dimensions} axes{layout} but has the shape {operand.shape}; {fix}"
        )


def assign(destination: Any, source: Any) -> None:
    """Copies between arrays and device images of one shape."""
    if isinstance(destination, np.ndarray):
        np.copyto(destination, source)
    else:
        destination._assign(source)
