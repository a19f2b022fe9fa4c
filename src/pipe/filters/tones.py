"""Filters that send each value through a curve or a table."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from pipe.errors import DefinitionError
from pipe.filters import settings
from pipe.filters.alpha import Alpha
from pipe.filters.arithmetic import float_for, from_unit, interpolated, rounded, to_unit, type_or, white
from pipe.filters.colour import channels, stacked
from pipe.filters.frame import Frame, Image, c, i, reusable
from pipe.filters.otsu import is_above_otsu
from pipe.filters.settings import Real
from pipe.ir.types import F32, I32, U8, Type
from pipe.lang import functions as fn
from pipe.lang.casts import cast, i32, saturating_cast, u8
from pipe.lang.expr import Expr, Value
from pipe.lang.func import Func
from pipe.lang.inputs import Buffer


def _through_curve(name: str, frame: Frame, alpha: Any, type: Type, curve: Callable[[Expr], Expr]) -> Func:
    """`curve` has white at 1."""
    found = Alpha.for_tones(name, frame, alpha)
    if frame.type is not U8:
        return found.frame.result(name, found.passed_by(from_unit(type, curve(to_unit(frame.at())))))
    table = Func(f"{name}_table")
    table[i] = from_unit(type, curve(to_unit(u8(i))))
    return frame.result(name, found.passed_by(table[frame.at()]))


@reusable
def gamma(image: Image, gamma: Real, *, alpha: bool | None = None) -> Func:
    """Raises each value to a power, with white at 1: a `gamma` under 1 brightens. Alpha stays as it is.

    Edges: none. Rounding: to the nearest, halves up. Negative values count as 0.
    """

    def curve(v: Expr) -> Expr:
        return Expr(fn.select(v < 0, 0, v) ** cast(v.type(), power))

    frame, power = Frame.of(image), settings.real("gamma", gamma, above=0)
    return _through_curve("gamma", frame, alpha, frame.type, curve)


@reusable
def srgb_to_linear(image: Image, *, type: Any = None, alpha: bool | None = None) -> Func:
    """Decodes sRGB to linear light. Alpha stays as it is.

    The result is a float with white at 1, unless `type` says otherwise: 8 bits would lose the shadows.
    Edges: none. Rounding: for an integer `type`, to the nearest, halves up and saturating.
    """

    def curve(v: Expr) -> Expr:
        return Expr(fn.select(v <= 0.04045, v / 12.92, ((v + 0.055) / 1.055) ** 2.4))

    frame = Frame.of(image)
    return _through_curve("srgb_to_linear", frame, alpha, type_or(float_for(frame.type), type), curve)


@reusable
def linear_to_srgb(image: Image, *, type: Any = None, alpha: bool | None = None) -> Func:
    """Encodes linear light as sRGB, in `type` (the image's by default). Alpha stays as it is.

    Edges: none. Rounding: for an integer `type`, to the nearest, halves up and saturating.
    """

    def curve(v: Expr) -> Expr:
        return Expr(fn.select(v <= 0.0031308, v * 12.92, 1.055 * v ** (1 / 2.4) - 0.055))

    frame = Frame.of(image)
    return _through_curve("linear_to_srgb", frame, alpha, type_or(frame.type, type), curve)


def _is_above(frame: Frame, level: Real) -> Expr:
    type = frame.type
    if isinstance(level, Expr) or type.is_float():
        return frame.at() > level
    return frame.at() > rounded(type, math.floor(level)) if level >= type.low else Expr(True)


@reusable
def threshold(
    image: Image,
    level: Real | Literal["otsu"] | None = None,
    *,
    invert: bool = False,
    alpha: bool | None = None,
    volume: bool = False,
) -> Func:
    """White where a value is above `level`, and 0 elsewhere; or the other way round, with `invert`.

    `level` is in the image's own units, and half of white by default. "otsu" finds the one that best parts
    dark from light: among all levels of 8 or 16 bits, and otherwise among 256 over the image's finite range.
    All colours share it. Each plane of a stack has its own, unless `volume`. Alpha stays as it is.
    Edges: none. Rounding: none.
    """
    frame = Frame.of(image).as_volume() if volume else Frame.of(image)
    found = Alpha.for_tones("threshold", frame, alpha)
    if isinstance(level, str):
        settings.choice("level", level, ["otsu"])
        is_above = is_above_otsu(found)
    else:
        is_above = _is_above(frame, settings.real("level", white(frame.type) / 2 if level is None else level))
    value = fn.select(is_above ^ bool(invert), cast(frame.type, white(frame.type)), 0)
    return found.frame.result("threshold", found.passed_by(value))


def _table(table: Any, type: Type, dimensions: Sequence[int], shape: str) -> Frame:
    """Lists take `type`, if it holds their numbers."""
    if isinstance(table, list | tuple | range):
        try:
            numbers = np.array(table, float)
        except (TypeError, ValueError, OverflowError):
            raise DefinitionError(f"table must be an array of numbers, of shape {shape}") from None
        fits = type.is_float() or np.array_equal(numbers, np.clip(np.rint(numbers), type.low, type.high))
        with np.errstate(all="ignore"):
            table = numbers.astype(type.dtype if fits else F32.dtype)
    if isinstance(table, np.ndarray) and not table.size:
        raise DefinitionError(f"table is empty; it must have the shape {shape}")
    frame = Frame.of_table(table, "table")
    if len(frame.spans) not in dimensions:
        raise DefinitionError(f"table must have the shape {shape}, but has {len(frame.spans)} dimensions")
    is_finite = isinstance(frame.pixels, Buffer) and frame.pixels._source.limits is not None
    return replace(frame, may_be_nan=False) if is_finite else frame


def _between(table: Frame, dimension: int, unit: Expr, entry: Callable[[Expr], Expr]) -> Expr:
    """Interpolates entries that are spread evenly from 0 to 1."""
    span = table.span(dimension)
    place = fn.clamp(unit, 0, 1) * cast(unit.type(), span.extent - 1)
    below = span.min + i32(place)
    low, high = (cast(unit.type(), entry(span.clamp(below + k))) for k in (0, 1))
    return interpolated(low, high, place - fn.floor(place), table.may_be_nan)


def _keeping_nan(value: Expr, *pixels: Expr) -> Expr:
    """A NaN marks missing data, so it must not come out as the entry at one end of a table."""
    for pixel in pixels:
        if value.type().is_float() and pixel.type().is_float():
            value = fn.select(fn.is_nan(pixel), cast(value.type(), pixel), value)
    return value


def _looked_up(entries: Frame, pixel: Expr, *column: Value) -> Expr:
    def entry(index: Expr) -> Expr:
        return Expr(entries.pixels[[*column, index]])

    if pixel.type().is_float():
        return _keeping_nan(
            rounded(entries.type, _between(entries, len(column), to_unit(pixel), entry)), pixel
        )
    return entry(entries.span(len(column)).clamp(saturating_cast(I32, pixel)))


@reusable
def lut(image: Image, table: Any, *, alpha: bool | None = None) -> Func:
    """Looks each value up in a table, whose type the result takes.

    A table of shape `(N,)` serves every channel. One of `(N, C)` has a column for each, and colours a grey
    image. An integer is an index. A float from 0 to 1 runs over the whole table, and is interpolated.
    Alpha stays as it is, unless the table has a column for it.
    Edges: beyond the table, its nearest end. Rounding: to the nearest, halves up.
    """
    frame = Frame.of(image)
    entries = _table(table, frame.type, (1, 2), "(N,) or (N, C)")
    # A table of NumPy's default integers holds levels of the image's own type, not of 64 bits.
    alpha_type = entries.type if entries.type.is_float() or entries.type.width <= 16 else frame.type
    if len(entries.spans) == 1:
        found = Alpha.for_tones("lut", frame, alpha)
        value = found.passed_by(_looked_up(entries, frame.at()), rescale=alpha_type is entries.type)
        return found.frame.result("lut", value)
    first, columns = entries.span(0)
    found = Alpha.for_tones("lut", frame, alpha, matters=Expr(columns) != 4)
    channel: Value = c
    if frame.has_channels:
        span = frame.span(2)
        channel = span.min + c * i32((span.extent - found.count > 1) | (span.extent == columns))
    if found.condition is None:
        value = _looked_up(entries, frame.at(channel=channel), first + c)
        return found.frame.with_channels(columns).result("lut", value)
    is_kept = found.condition & (columns != span.extent) & (columns != 4)
    value = _looked_up(entries, frame.at(channel=channel), entries.span(0).clamp(first + c))
    value = fn.select(is_kept & (c == columns), rounded(entries.type, found.as_type(alpha_type)), value)
    return frame.with_channels(columns + i32(is_kept)).result("lut", value)


@reusable
def lut3d(image: Image, table: Any, *, alpha: bool | None = None) -> Func:
    """Looks each RGB colour up in a cube, with trilinear interpolation.

    `table[r, g, b]` is an RGB colour, so the array's shape is `(N, N, N, 3)`. White is 1 in a table of
    floats, and the type's highest value in one of integers. The result has the image's type.
    Edges: beyond the cube, its nearest face. Rounding: to the nearest, halves up and saturating.
    """
    frame, cube = Frame.of(image), _table(table, F32, (4,), "(N, N, N, 3)")
    red, green, blue = map(to_unit, channels(frame))

    def looked_up(channel: int) -> Expr:
        def line(r: Expr, g: Expr) -> Expr:
            return _between(cube, 0, blue, lambda b: cube.pixels[b, g, cube.span(2).min + channel, r])

        value = _between(cube, 3, red, lambda r: _between(cube, 1, green, lambda g: line(r, g)))
        return _keeping_nan(from_unit(frame.type, value / float(white(cube.type))), *channels(frame))

    return stacked("lut3d", frame, [looked_up(channel) for channel in range(3)], alpha)
