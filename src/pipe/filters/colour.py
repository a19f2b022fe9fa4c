"""Filters that mix the channels of each pixel."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from pipe.errors import DefinitionError
from pipe.filters import matrices, settings
from pipe.filters.alpha import Alpha, check_alpha
from pipe.filters.arithmetic import Accumulator, Array, divided, float_for, from_unit, rounded, to_unit, white
from pipe.filters.frame import Frame, Image, c, reusable
from pipe.ir.types import U8, U16, Type
from pipe.lang import functions as fn
from pipe.lang.casts import cast, i32
from pipe.lang.expr import Expr
from pipe.lang.func import Func

_LUMA = np.array([0.299, 0.587, 0.114])
_LUMA_IN_15_BITS = np.array([9798, 19235, 3735]) / (1 << 15)
_TO_YCBCR = np.array([_LUMA, ([0, 0, 1] - _LUMA) / 1.772, ([1, 0, 0] - _LUMA) / 1.402])
_MATRIX_ONE = 1 << 14


def channels(frame: Frame, count: int = 3) -> list[Expr]:
    """The first channels of a pixel. Grey, with or without alpha, stands for all of R, G and B."""
    span = frame.spans[2] if frame.has_channels else None
    if span is None:
        return [frame.at(channel=k) for k in range(count)]
    step = i32(span.extent >= 3) if count == 3 else 1
    return [frame.at(channel=span.min + k * step) for k in range(count)]


def stacked(name: str, frame: Frame, values: Sequence[Expr], alpha: Any) -> Func:
    """An image with these channels. Alpha follows them only if `alpha=True` asks for it."""
    found, value = Alpha.of(frame, check_alpha(alpha) is True), fn.mux(c, values)
    if found.condition is not None:
        value = fn.select(found.condition & (c == len(values)), found.as_type(frame.type), value)
    return frame.with_channels(len(values) + found.count).result(name, value)


@np.errstate(all="ignore")
def _in_fixed_point(matrix: Array) -> Array:
    return np.asarray(np.rint(matrix * _MATRIX_ONE) / _MATRIX_ONE)


def _mixed(frame: Frame, matrix: Array, offsets: Sequence[Any]) -> list[Expr]:
    has_params = any(isinstance(offset, Expr) for offset in offsets)
    if has_params:
        matrix = matrix.astype(object)
    elif frame.type is U8 and matrix.dtype != object:
        matrix = _in_fixed_point(matrix)
    values, mixed = channels(frame, matrix.shape[1]), []
    for row, offset in zip(matrix, offsets):
        sums = Accumulator.of(frame.type).then(row, 0 if has_params else abs(offset))
        value = sums.sum(zip(sums.weights, values)) + rounded(sums.type, offset * sums.divisor)
        mixed.append(divided(frame.type, value, sums.divisor))
    return mixed


@reusable
def colour_matrix(image: Image, matrix: Any, offset: Any = 0, *, alpha: bool | None = None) -> Func:
    """Mixes channels: each pixel becomes `matrix @ pixel + offset`.

    `matrix` has a row for each channel of the result, of numbers or Params, or is an input. `offset` is in
    the image's own units: one number, or one for each row. With `alpha=True`, a matrix of 1 or 3 columns
    keeps alpha.
    Edges: none. Rounding: to the nearest, halves up and saturating. For 8-bit pixels and no Param, the
    weights are rounded to 14 bits after the point, and the sums are exact.
    """
    frame, rows = matrices.given(Frame.of(image), matrix, (3, 3))
    weights = settings.grid("matrix", rows, 2)
    is_list = isinstance(offset, list | tuple | np.ndarray)
    offsets = settings.grid("offset", offset if is_list else [offset] * len(weights), 1)
    if len(offsets) != len(weights):
        raise DefinitionError(f"offset has {len(offsets)} numbers, but matrix has {len(weights)} rows")
    alpha = check_alpha(alpha) and weights.shape[1] in (1, 3)
    return stacked("colour_matrix", frame, _mixed(frame, weights, offsets.tolist()), alpha)


@reusable
def grey(image: Image, *, alpha: bool | None = None) -> Func:
    """The luma of RGB, `0.299 R + 0.587 G + 0.114 B`, as a 2-D image.

    With `alpha=True` it has channels: the luma, then the image's alpha.
    Edges: none. Rounding: to the nearest, halves up. For 8 and 16 bits the weights have 15 bits, and the sums
    are exact, which gives OpenCV's bits.
    """
    frame = Frame.of(image)
    sums = Accumulator.of(frame.type).then(_LUMA_IN_15_BITS if frame.type in (U8, U16) else _LUMA)
    luma = divided(frame.type, sums.sum(zip(sums.weights, channels(frame))), sums.divisor)
    if check_alpha(alpha) and frame.has_channels:
        return stacked("grey", frame, [luma], alpha)
    return frame.without_channels().result("grey", luma if frame.has_channels else frame.at())


def _neutral(type: Type) -> list[float]:
    """The YCbCr of black."""
    middle = 0.5 if type.is_float() else (white(type) + 1) // 2
    return [0, middle, middle]


@reusable
def rgb_to_ycbcr(image: Image, *, alpha: bool | None = None) -> Func:
    """RGB to Y, Cb and Cr over the whole range, as in JPEG. Grey has Cb and Cr of 128, 32768 or 0.5.

    Edges: none. Rounding: as for `colour_matrix`.
    """
    frame = Frame.of(image)
    return stacked("rgb_to_ycbcr", frame, _mixed(frame, _TO_YCBCR, _neutral(frame.type)), alpha)


@reusable
def ycbcr_to_rgb(image: Image, *, alpha: bool | None = None) -> Func:
    """The inverse of `rgb_to_ycbcr`.

    Edges: none. Rounding: as for `colour_matrix`.
    """
    frame, matrix = Frame.of(image, least_dimensions=3), np.linalg.inv(_TO_YCBCR).round(12)
    if frame.type is U8:
        matrix = _in_fixed_point(matrix)  # So that the offsets cancel exactly for grey.
    values = _mixed(frame, matrix, (-matrix @ _neutral(frame.type)).tolist())
    return stacked("ycbcr_to_rgb", frame, values, alpha)


def _turn(type: Type) -> float:
    """The hue of one whole turn."""
    return 1.0 if type.is_float() else white(type) + 1.0


@reusable
def rgb_to_hsv(image: Image, *, alpha: bool | None = None) -> Func:
    """RGB to hue, saturation and value, each over the type's whole range.

    A turn of hue is 1 for floats, as in scikit-image, and 256 for 8 bits, as in OpenCV's `HSV_FULL`.
    Edges: none. Rounding: to the nearest, halves up; a hue that rounds to a whole turn is 0.
    """
    frame = Frame.of(image)
    type, turn = frame.type, _turn(frame.type)
    red, green, blue = (cast(float_for(type), value) for value in channels(frame))
    value = fn.max(red, green, blue)
    spread = value - fn.min(red, green, blue)
    sixths = fn.select(
        value == red, green - blue, value == green, blue - red + 2 * spread, red - green + 4 * spread
    )
    hue = fn.select(spread > 0, sixths / spread * (turn / 6), 0)
    hue = hue if type.is_float() else fn.floor(hue + 0.5)
    hue = fn.select(hue < 0, hue + turn, hue)
    saturation = fn.select(value != 0, spread / value, 0)
    values = [cast(type, hue), from_unit(type, saturation), cast(type, value)]
    return stacked("rgb_to_hsv", frame, values, alpha)


@reusable
def hsv_to_rgb(image: Image, *, alpha: bool | None = None) -> Func:
    """The inverse of `rgb_to_hsv`. Any float is a hue: whole turns make no difference.

    Edges: none. Rounding: to the nearest, halves up.
    """
    frame = Frame.of(image, least_dimensions=3)
    work, (hue, saturation, value) = float_for(frame.type), channels(frame)
    sixths = cast(work, hue) * (6 / _turn(frame.type))

    def primary(start: int) -> Expr:
        place = (sixths + start) % 6
        lacking = to_unit(saturation) * fn.clamp(fn.min(place, 4 - place), 0, 1)
        return rounded(frame.type, cast(work, value) * (1 - lacking))

    return stacked("hsv_to_rgb", frame, [primary(5), primary(3), primary(1)], alpha)
