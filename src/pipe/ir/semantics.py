"""The NumPy definitions that the op table names, for the ops whose rules differ from NumPy's own."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pipe.ir.types import Type

Array = NDArray[Any]


def cast(a: Array, type: Type) -> Array:
    """Converts to a type. Integers wrap. A float becomes the nearest integer toward zero, and NaN is 0."""
    if a.dtype.kind != "f" or type.kind in ("float", "bool"):
        return a.astype(type.dtype)
    wide = np.nan_to_num(a.astype(np.float64))
    too_high = wide >= float(type.high)
    inside = np.where(too_high, 0, np.maximum(wide, float(type.low))).astype(type.dtype)
    return np.where(too_high, type.dtype.type(type.high), inside)


def reinterpret(a: Array, type: Type) -> Array:
    return a.view(type.dtype)


def quotient(a: Array, b: Array) -> Any:
    """Divides. Integer division is Euclidean, so the remainder is never negative, and by 0 it gives 0."""
    if a.dtype.kind == "f":
        return a / b
    return np.floor_divide(a, b) + (np.mod(a, b) < 0)


def remainder(a: Array, b: Array) -> Any:
    if a.dtype.kind == "f":
        return a - b * np.floor(a / b)
    floored = np.mod(a, b)
    return np.where(floored < 0, floored - b, floored)


def index_quotient(a: int, b: int) -> int:
    return (a - a % abs(b)) // b if b else 0


def index_remainder(a: int, b: int) -> int:
    return a % abs(b) if b else 0


def _shift(value: Array, amount: Array, left: bool) -> Any:
    """Shifts one way, or the other way where the amount is negative."""
    # NumPy already gives 0 or -1 for a shift by the width or more.
    size = np.minimum(_bits(np.abs(amount)), 64).astype(value.dtype)
    return np.where((amount >= 0) == left, value << size, value >> size)


def shift_left(value: Array, amount: Array) -> Any:
    return _shift(value, amount, left=True)


def shift_right(value: Array, amount: Array) -> Any:
    return _shift(value, amount, left=False)


def _bits(a: Array) -> Array:
    return a.view(f"u{a.itemsize}")


def popcount(a: Array) -> Any:
    return np.bitwise_count(_bits(a))


def leading_zeros(a: Array) -> Any:
    smeared = _bits(a)
    for distance in (1, 2, 4, 8, 16, 32):
        smeared = smeared | smeared >> distance
    return a.itemsize * 8 - np.bitwise_count(smeared)


def in_double(function: Callable[..., Any]) -> Callable[..., Any]:
    """Returns a function that works in Float(64), so that a narrower result is rounded only at the end."""
    return lambda *args: function(*(arg.astype(np.float64) for arg in args))


multiply_add = in_double(lambda a, b, c: a * b + c)
