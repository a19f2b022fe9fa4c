"""Filters that read the image at any place, between its pixels too."""

from __future__ import annotations

import cmath
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Literal, get_args

from pipe.errors import DefinitionError
from pipe.filters import limits, matrices, settings
from pipe.filters.alpha import Alpha
from pipe.filters.arithmetic import float_for, interpolated, product, rounded, total, type_or
from pipe.filters.frame import Frame, Image, Mode, c, reusable
from pipe.filters.kernels import KERNELS
from pipe.filters.settings import Real, Whole
from pipe.ir.types import Type
from pipe.lang import functions as fn
from pipe.lang.casts import cast, i32
from pipe.lang.expr import Expr
from pipe.lang.func import Func

Interpolation = Literal["nearest", "bilinear", "cubic"]
_FARTHEST = float(1 << 24)


def _blend(interpolation: Interpolation, fraction: Expr, values: Sequence[Expr], may_be_nan: bool) -> Expr:
    """Of neighbours in a line, at `fraction` of the way between the middle two."""
    if interpolation == "bilinear":
        return interpolated(values[0], values[1], fraction, may_be_nan)
    radius, weight = KERNELS[interpolation]
    taps = enumerate(values, 1 - radius)
    return total(product(weight(abs(fraction - k)), value, may_be_nan) for k, value in taps)


def _sampled(
    name: str,
    alpha: Alpha,
    place: Sequence[Expr],
    interpolation: Interpolation,
    mode: Mode,
    cval: Real,
    type: Any,
) -> Expr:
    type = type_or(alpha.frame.type, type)
    alpha = alpha.converted(type)
    frame, work = alpha.frame, float_for(alpha.frame.type)
    place = [fn.clamp(part, -_FARTHEST, _FARTHEST) for part in place]
    # Neither a constant edge nor premultiplied colours are a stage, or a scheduler would store them whole.
    read = partial(frame.placed_or, cval=cval) if mode == "constant" else frame.padded(mode).placed

    def blend(sample: Callable[[list[Expr]], Expr], outer: Sequence[Expr] = ()) -> Expr:
        """Interpolates along the axes before those whose pixel is already chosen, in `outer`."""
        if len(outer) == len(place):
            return cast(work, sample(list(outer)))
        radius, part = KERNELS[interpolation].radius, place[-1 - len(outer)]
        values = [blend(sample, [i32(fn.floor(part)) + k, *outer]) for k in range(1 - radius, radius + 1)]
        return _blend(interpolation, cast(work, part - fn.floor(part)), values, frame.may_be_nan)

    if settings.choice("interpolation", interpolation, get_args(Interpolation)) == "nearest":
        return rounded(type, read([i32(fn.floor(part + 0.5)) for part in place], c))
    plain = rounded(type, blend(lambda at: read(at, c)))
    if alpha.condition is None:
        return plain
    means = blend(lambda at: alpha.premultiplied(read(at, c), read(at, alpha.channel)))
    return alpha.unpremultiplied(name, means, plain)


def _mapped(frame: Frame, matrix: Any) -> list[Expr]:
    """Multiplies each point, with a 1 after its coordinates, by a matrix."""
    work, mapped = float_for(frame.type), []
    for row in matrix:
        *terms, value = (cast(work, entry) for entry in row)
        for factor, var in reversed(list(zip(terms, frame.point))):  # What changes along x is added last.
            value = factor * cast(work, var) + value
        mapped.append(value)
    return mapped


def _sized(frame: Frame, size: Any) -> Frame:
    frame = frame.limiting("size", size, limits.SIDE)
    return frame if size is None else frame.with_size(*settings.sizes("size", size, len(frame.space)))


@reusable
def warp_affine(
    image: Image,
    matrix: Any,
    size: tuple[Whole, ...] | None = None,
    interpolation: Interpolation = "bilinear",
    *,
    inverse: bool = False,
    mode: Mode = "constant",
    cval: Real = 0,
    alpha: bool | None = None,
    type: Any = None,
) -> Func:
    """Moves each pixel `(x, y)` to `matrix @ (x, y, 1)`, as OpenCV's `warpAffine` does.

    `matrix` is 2x3, of numbers or Params, or is an input. For a volume it is 3x4, and takes `(x, y, z, 1)`.
    With `inverse`, it leads from the result to the image instead. `size` is the result's, x first, and by
    default the image's. `interpolation` is "nearest", "bilinear" or "cubic".
    Edges: by `mode`; the outside is blended in. Rounding: to the nearest of `type`, halves up and saturating.
    """
    frame = Frame.of(image)
    frame, rows = matrices.given(frame, matrix, (3, 4) if len(settings.listed(size)) == 3 else (2, 3))
    if len(rows) == len(rows[0]) and matrices.may_end_affine(rows[-1]):
        rows = rows[:-1]
    if (shape := (len(rows), len(rows[0]))) not in ((2, 3), (3, 4)):
        raise DefinitionError(
            f"matrix must have 2 rows of 3 numbers, or 3 of 4 for a volume, but its shape is {shape}"
        )
    frame = frame.spanning(rows)
    place = _mapped(frame, rows if inverse else matrices.stored(matrices.affine_inverse(rows)))
    value = _sampled("warp_affine", Alpha.of(frame, alpha), place, interpolation, mode, cval, type)
    return _sized(frame, size).result("warp_affine", value)


@reusable
def warp_perspective(
    image: Image,
    matrix: Any,
    size: tuple[Whole, Whole] | None = None,
    interpolation: Interpolation = "bilinear",
    *,
    inverse: bool = False,
    mode: Mode = "constant",
    cval: Real = 0,
    alpha: bool | None = None,
    type: Any = None,
) -> Func:
    """Moves each pixel by a homography, as OpenCV's `warpPerspective` does.

    `matrix` is 3x3, of numbers or Params, or is an input. It takes `(x, y, 1)` to `(u, v, w)`, and the pixel
    goes to `(u / w, v / w)`. The other settings are those of `warp_affine`.
    Edges: by `mode`; the outside is blended in. Rounding: to the nearest of `type`, halves up and saturating.
    """
    frame, rows = matrices.given(Frame.of(image), matrix, (3, 3))
    if (shape := (len(rows), len(rows[0]))) != (3, 3):
        raise DefinitionError(f"matrix must have 3 rows of 3 numbers, but its shape is {shape}")
    *place, depth = _mapped(frame, rows if inverse else matrices.stored(matrices.inverse(rows)))
    place = [part / depth for part in place]  # On the horizon it is infinite or NaN, and so outside.
    value = _sampled("warp_perspective", Alpha.of(frame, alpha), place, interpolation, mode, cval, type)
    return _sized(frame, size).result("warp_perspective", value)


def _cos_and_sin(work: Type, degrees: Real) -> tuple[Expr, Expr]:
    """Whole quarter turns are taken out first, so that they give exactly 0 and 1."""
    if isinstance(degrees, Expr):
        quarters = fn.round(cast(work, degrees) / 90)
        rest = (cast(work, degrees) - 90 * quarters) * (math.pi / 180)
        cos, sin, turn = fn.cos(rest), fn.sin(rest), i32(quarters) % 4
        return fn.mux(turn, cos, -sin, -cos, sin), fn.mux(turn, sin, cos, -sin, -cos)
    turns, remainder = divmod(degrees % 360, 90)
    unit = cmath.rect(1, math.radians(remainder)) * 1j ** int(turns)
    return cast(work, unit.real), cast(work, unit.imag)


@reusable
def rotate(
    image: Image,
    angle: Real,
    interpolation: Interpolation = "bilinear",
    *,
    expand: bool = False,
    mode: Mode = "constant",
    cval: Real = 0,
    alpha: bool | None = None,
    type: Any = None,
) -> Func:
    """Turns the image about its centre, by `angle` degrees anticlockwise.

    The size stays the same, unless `expand` makes it just large enough for the whole image: a quarter turn
    then swaps the width and the height, and loses nothing.
    `interpolation` is "nearest", "bilinear" or "cubic".
    Edges: by `mode`; the outside is blended in. Rounding: to the nearest of `type`, halves up and saturating.
    """
    frame = result = Frame.of(image)
    work = float_for(frame.type)
    cos, sin = _cos_and_sin(work, settings.real("angle", angle))
    if expand:
        width, height = (cast(work, frame.span(d).extent) for d in (0, 1))
        sides = width * abs(cos) + height * abs(sin), width * abs(sin) + height * abs(cos)
        result = frame.with_size(*(i32(fn.ceil(side)) for side in sides))
    (cx, cy), (nx, ny) = (
        [cast(work, 2 * span.min + span.extent - 1) / 2 for span in map(each.span, (0, 1))]
        for each in (frame, result)
    )
    place = _mapped(frame, [[cos, -sin, cx - cos * nx + sin * ny], [sin, cos, cy - sin * nx - cos * ny]])
    return result.result(
        "rotate", _sampled("rotate", Alpha.of(frame, alpha), place, interpolation, mode, cval, type)
    )


@reusable
def remap(
    image: Image,
    map_x: Image,
    map_y: Image,
    interpolation: Interpolation = "bilinear",
    *,
    mode: Mode = "constant",
    cval: Real = 0,
    alpha: bool | None = None,
    type: Any = None,
) -> Func:
    """Reads the image at `(map_x[x, y], map_y[x, y])`, as OpenCV's `remap` does.

    The result has the bounds of `map_x`, or the image's if that is a Func with none. `interpolation` is
    "nearest", "bilinear" or "cubic".
    Edges: by `mode`; the outside is blended in. Rounding: to the nearest of `type`, halves up and saturating.
    """
    frame, maps = Frame.of(image), [Frame.of(map_x, "map_x"), Frame.of(map_y, "map_y")]
    if any(each.has_channels for each in maps):
        raise DefinitionError("map_x and map_y must each have 2 dimensions")
    place = [cast(float_for(frame.type), each.at()) for each in maps]
    plane = (maps[0].spans[d] or frame.spans[d] for d in (0, 1))
    result = replace(frame, spans=(*plane, *frame.spans[2:]))
    value = _sampled("remap", Alpha.of(frame, alpha), place, interpolation, mode, cval, type)
    return result.result("remap", value)
