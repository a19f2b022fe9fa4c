"""Filters that send each value through a curve or a table."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pipe.errors import DefinitionError
from pipe.filters import settings
from pipe.filters.arithmetic import float_for, from_unit, rounded, to_unit, type_or, white
from pipe.filters.colour import channels, stacked
from pipe.filters.frame import Frame, Image, Span, c, i
from pipe.filters.settings import Real
from pipe.ir.types import F32, I32, U8, Type
from pipe.lang import functions as fn
from pipe.lang.casts import cast, i32, saturating_cast, u8
from pipe.lang.expr import Expr
from pipe.lang.func import Func


def sparing_alpha(frame: Frame, value: Expr) -> Expr:
    """`value`, but the fourth channel of four stays as it is."""
    span = frame.spans[2] if frame.has_channels else None
    if span is None:
        return value
    alpha = frame.at() if value.type() is frame.type else from_unit(value.type(), to_unit(frame.at()))
    return Expr(fn.select((span.extent == 4) & (c == span.min + 3), alpha, value))


def _through_curve(name: str, frame: Frame, type: Type, curve: Callable[[Expr], Expr]) -> Func:
    """`curve` has white at 1."""
    if frame.type is not U8:
        return frame.result(name, sparing_alpha(frame, from_unit(type, curve(to_unit(frame.at())))))
    table = Func(f"{name}_table")
    table[i] = from_unit(type, curve(to_unit(u8(i))))
    return frame.result(name, sparing_alpha(frame, table[frame.at()]))


def gamma(image: Image, gamma: Real) -> Func:
    """Raises each value to a power, with white at 1: a `gamma` under 1 brightens. RGBA keeps its alpha.

    Edges: none. Rounding: to the nearest, halves up. Negative values count as 0.
    """
    frame, power = Frame.of(image), settings.real("gamma", gamma, above=0)
    return _through_curve("gamma", frame, frame.type, lambda v: fn.max(v, 0) ** cast(v.type(), power))


def srgb_to_linear(image: Image, *, type: Any = None) -> Func:
    """Decodes sRGB to linear light. RGBA keeps its alpha.

    The result is a float with white at 1, unless `type` says otherwise: 8 bits would lose the shadows.
    Edges: none. Rounding: for an integer `type`, to the nearest, halves up and saturating.
    """

    def curve(v: Expr) -> Expr:
        return Expr(fn.select(v <= 0.04045, v / 12.92, ((v + 0.055) / 1.055) ** 2.4))

    frame = Frame.of(image)
    return _through_curve("srgb_to_linear", frame, type_or(float_for(frame.type), type), curve)


def linear_to_srgb(image: Image, *, type: Any = None) -> Func:
    """Encodes linear light as sRGB, in `type` (the image's by default). RGBA keeps its alpha.

    Edges: none. Rounding: for an integer `type`, to the nearest, halves up and saturating.
    """

    def curve(v: Expr) -> Expr:
        return Expr(fn.select(v <= 0.0031308, v * 12.92, 1.055 * v ** (1 / 2.4) - 0.055))

    frame = Frame.of(image)
    return _through_curve("linear_to_srgb", frame, type_or(frame.type, type), curve)


def threshold(image: Image, level: Real | None = None, *, invert: bool = False) -> Func:
    """White where a value is above `level`, and 0 elsewhere; or the other way round, with `invert`.

    `level` is in the image's own units, and half of white by default.
    Edges: none. Rounding: none.
    """
    frame = Frame.of(image)
    type, level = frame.type, settings.real("level", white(frame.type) / 2 if level is None else level)
    if isinstance(level, Expr) or type.is_float():
        is_above = frame.at() > level
    else:
        is_above = frame.at() > rounded(type, math.floor(level)) if level >= type.low else Expr(True)
    return frame.result("threshold", fn.select(is_above ^ bool(invert), cast(type, white(type)), 0))


def _table(table: Any, type: Type, dimensions: Sequence[int], shape: str) -> Frame:
    """Lists take `type`, if it holds their numbers."""
    if isinstance(table, list | tuple | range):
        try:
            numbers = np.array(table, float)
        except (TypeError, ValueError, OverflowError):
            raise DefinitionError(f"table must be an array of numbers, of shape {shape}") from None
        fits = type.is_float() or np.array_equal(numbers, np.clip(np.rint(numbers), type.low, type.high))
        table = numbers.astype(type.dtype if fits else F32.dtype)
    if isinstance(table, np.ndarray) and not table.size:
        raise DefinitionError(f"table is empty; it must have the shape {shape}")
    frame = Frame.of(table, "table", least_dimensions=0)
    if len(frame.spans) not in dimensions:
        raise DefinitionError(f"table must have the shape {shape}, but has {len(frame.spans)} dimensions")
    return frame


def _between(span: Span, unit: Expr, entry: Callable[[Expr], Expr]) -> Expr:
    """Interpolates entries that are spread evenly from 0 to 1."""
    place = fn.clamp(unit, 0, 1) * cast(unit.type(), span.extent - 1)
    below = span.min + i32(place)
    low, high = (cast(unit.type(), entry(span.clamp(below + k))) for k in (0, 1))
    return low + (place - fn.floor(place)) * (high - low)


def lut(image: Image, table: Any) -> Func:
    """Looks each value up in a table, whose type the result takes.

    A table of shape `(N,)` serves every channel. One of `(N, C)` has a column for each, and colours a grey
    image. An integer is an index. A float from 0 to 1 runs over the whole table, and is interpolated.
    Edges: beyond the table, its nearest end. Rounding: to the nearest, halves up.
    """
    frame = result = Frame.of(image)
    entries, column, pixel = _table(table, frame.type, (1, 2), "(N,) or (N, C)"), [], frame.at()
    if len(entries.spans) == 2:
        result, column = frame.with_channels(entries.span(0).extent), [entries.span(0).min + c]
        if frame.has_channels:
            pixel = frame.at(channel=frame.span(2).min + c * i32(frame.span(2).extent > 1))

    def entry(index: Expr) -> Expr:
        return Expr(entries.pixels[[*column, index]])

    span = entries.span(len(column))
    if frame.type.is_float():
        return result.result("lut", rounded(entries.type, _between(span, to_unit(pixel), entry)))
    return result.result("lut", entry(span.clamp(saturating_cast(I32, pixel))))


def lut3d(image: Image, table: Any) -> Func:
    """Looks each RGB colour up in a cube, with trilinear interpolation.

    `table[r, g, b]` is an RGB colour, so the array's shape is `(N, N, N, 3)`. White is 1 in a table of
    floats, and the type's highest value in one of integers. The result has the image's type.
    Edges: beyond the cube, its nearest face. Rounding: to the nearest, halves up and saturating.
    """
    frame, cube = Frame.of(image), _table(table, F32, (4,), "(N, N, N, 3)")
    red, green, blue = map(to_unit, channels(frame))

    def looked_up(channel: int) -> Expr:
        def line(r: Expr, g: Expr) -> Expr:
            return _between(cube.span(0), blue, lambda b: cube.pixels[b, g, cube.span(2).min + channel, r])

        value = _between(cube.span(3), red, lambda r: _between(cube.span(1), green, lambda g: line(r, g)))
        return from_unit(frame.type, value / float(white(cube.type)))

    return stacked("lut3d", frame, [looked_up(channel) for channel in range(3)])
