"""Checks a filter's settings, each of which is a number or an Expr of Params."""

from __future__ import annotations

import math
import sys
from collections.abc import Collection
from typing import Any, TypeAlias

import numpy as np

from pipe.errors import DefinitionError
from pipe.filters.limits import MATRIX
from pipe.lang import functions as fn
from pipe.lang.casts import i32
from pipe.lang.expr import Expr, number
from pipe.limits import Limit

Whole: TypeAlias = "int | Expr"
Real: TypeAlias = "float | Expr"
Size: TypeAlias = "Whole | tuple[Whole, ...]"
"""One number for both x and y, or `(width, height)`, or `(width, height, depth)` for a volume."""


def real(name: str, value: Any, *, least: float = -math.inf, above: float = -math.inf) -> Real:
    if isinstance(value, Expr):
        return value
    plain = number(value)
    if plain is None or isinstance(plain, bool) or not abs(plain) <= sys.float_info.max:
        raise DefinitionError(f"{name} must be a finite number, not {value!r}")
    if plain < least or plain <= above:
        limit = f"at least {least}" if plain < least else f"above {above}"
        raise DefinitionError(f"{name} must be {limit}, not {value!r}")
    return plain


def whole(name: str, value: Any, least: int = 1) -> Whole:
    """A Param cannot be checked yet, so it is raised to `least`."""
    if isinstance(value, Expr) and not value.type().is_float():
        return fn.max(i32(value), least)
    return fixed(name, value, least)


def fixed(name: str, value: Any, least: int = 1) -> int:
    """A whole number that decides the shape of the pipeline."""
    plain = number(value)
    if plain is None or isinstance(plain, bool) or not least <= plain < 1 << 31 or plain != int(plain):
        raise DefinitionError(f"{name} must be a whole number, {least} or more, not {value!r}")
    return int(plain)


def listed(value: Any) -> list[Any]:
    """The entries of a setting that has one for each axis, or else just the setting."""
    return list(value) if isinstance(value, tuple | list | np.ndarray) and number(value) is None else [value]


def per_axis(name: str, value: Any, count: int) -> list[Any]:
    """A setting for each of `count` axes, x first. One number serves them all."""
    entries = listed(value)
    if len(entries) == 1 and entries[0] is value:
        return entries * count
    if len(entries) != count:
        wanted = {2: "two", 3: "three"}[count]
        raise DefinitionError(f"{name} takes one number, or {wanted} with x first, not {value!r}")
    return entries


def pair(name: str, value: Any) -> list[Any]:
    return per_axis(name, value, 2)


def sizes(name: str, value: Any, count: int) -> list[Whole]:
    return [whole(name, side) for side in per_axis(name, value, count)]


def odd(name: str, value: Any) -> Whole:
    """An even Param counts as the next odd number."""
    size = whole(name, value)
    if isinstance(size, Expr):
        return size // 2 * 2 + 1
    if size % 2 == 0:
        raise DefinitionError(f"{name} must be odd, so that the window has a centre, not {size}")
    return size


def choice(name: str, value: Any, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise DefinitionError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")
    return value


def grid(name: str, value: Any, *dimensions: int, limit: Limit = MATRIX) -> np.ndarray[Any, Any]:
    """An array with one of these numbers of dimensions: of floats, or of objects if it holds a Param."""
    is_array = isinstance(value, np.ndarray)
    limit.check(value.size if is_array else 0, name)  # Before it is copied.
    is_plain = is_array and value.dtype.kind in "biuf" and value.ndim in dimensions and value.size
    if is_plain and np.isfinite(value).all():
        return np.array(value, float)
    given = np.array(value.tolist() if is_array else value, object)
    if given.ndim not in dimensions or not given.size:
        wanted = "a list of numbers" if dimensions == (1,) else "a list of rows of numbers, all of one length"
        raise DefinitionError(f"{name} must be {wanted}, not {value!r}")
    limit.check(given.size, name)
    for place, entry in np.ndenumerate(given):
        given[place] = real(f"each entry of {name}", int(entry) if isinstance(entry, bool) else entry)
    return given if any(isinstance(entry, Expr) for entry in given.flat) else given.astype(float)
