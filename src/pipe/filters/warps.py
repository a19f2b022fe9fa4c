"""Filters that read the image at any place, between its pixels too."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pipe.errors import DefinitionError
from pipe.filters import limits, settings
from pipe.filters.arithmetic import float_for, rounded, total
from pipe.filters.frame import Frame, Image, x, y
from pipe.filters.kernels import KERNELS
from pipe.filters.settings import Real, Whole
from pipe.lang import functions as fn
from pipe.lang.casts import cast, i32
from pipe.lang.expr import Expr
from pipe.lang.func import Func

_INTERPOLATIONS = ("nearest", "bilinear", "cubic")
_FARTHEST = float(1 << 24)


def _blend(interpolation: str, fraction: Expr, values: Sequence[Expr]) -> Expr:
    """Of neighbours in a line, at `fraction` of the way between the middle two."""
    if interpolation == "bilinear":
        return values[0] + fraction * (values[1] - values[0])
    radius, weight = KERNELS[interpolation]
    return total(weight(abs(fraction - k)) * value for k, value in enumerate(values, 1 - radius))


def _sampled(frame: Frame, place: Sequence[Expr], interpolation: str, mode: str, cval: Real) -> Expr:
    padded = frame.padded(mode, cval)

    def read(column: Expr, row: Expr) -> Expr:
        # A constant edge is written in place, or a scheduler might store it for so many reads.
        return frame.at_or(column, row, cval) if mode == "constant" else padded.at(column, row)

    place = [fn.clamp(part, -_FARTHEST, _FARTHEST) for part in place]
    if settings.choice("interpolation", interpolation, _INTERPOLATIONS) == "nearest":
        return read(*(i32(fn.floor(part + 0.5)) for part in place))
    work, radius = float_for(frame.type), KERNELS[interpolation].radius
    (left, top), taps = (i32(fn.floor(part)) for part in place), range(1 - radius, radius + 1)
    right, below = (cast(work, part - fn.floor(part)) for part in place)
    rows = [_blend(interpolation, right, [cast(work, read(left + k, top + j)) for k in taps]) for j in taps]
    return rounded(frame.type, _blend(interpolation, below, rows))


def _inverted(matrix: Any) -> list[list[Any]]:
    (a, b, e), (c, d, f) = matrix
    determinant = 1.0 * a * d - 1.0 * b * c
    if not isinstance(determinant, Expr) and determinant == 0:
        raise DefinitionError("matrix flattens the image to a line, so it cannot be inverted")
    return [[part / determinant for part in row] for row in ((d, -b, b * f - d * e), (-c, a, c * e - a * f))]


def _mapped(frame: Frame, matrix: Any) -> list[Expr]:
    work = float_for(frame.type)
    rows = [[cast(work, entry) for entry in row] for row in matrix]
    return [a * cast(work, x) + (b * cast(work, y) + shift) for a, b, shift in rows]


def warp_affine(
    image: Image,
    matrix: Any,
    size: tuple[Whole, Whole] | None = None,
    interpolation: str = "bilinear",
    *,
    inverse: bool = False,
    mode: str = "constant",
    cval: Real = 0,
) -> Func:
    """Moves each pixel `(x, y)` to `matrix @ (x, y, 1)`, as OpenCV's `warpAffine` does.

    `matrix` is 2x3, of numbers or Params. With `inverse`, it leads from the result to the image instead.
    `size` is the result's `(width, height)`, by default the image's. `interpolation` is "nearest", "bilinear"
    or "cubic".
    Edges: by `mode`; the outside is blended in. Rounding: to the nearest, halves up and saturating.
    """
    frame, entries = Frame.of(image).limiting("size", size, limits.SIDE), settings.grid("matrix", matrix, 2)
    if entries.dtype != object and entries.shape == (3, 3) and entries[2].tolist() == [0, 0, 1]:
        entries = entries[:2]
    if entries.shape != (2, 3):
        raise DefinitionError(f"matrix must have 2 rows of 3 numbers, but its shape is {entries.shape}")
    place = _mapped(frame, entries.tolist() if inverse else _inverted(entries.tolist()))
    result = frame if size is None else frame.with_size(*settings.sizes("size", size))
    return result.result("warp_affine", _sampled(frame, place, interpolation, mode, cval))


def rotate(
    image: Image, angle: Real, interpolation: str = "bilinear", *, mode: str = "constant", cval: Real = 0
) -> Func:
    """Turns the image about its centre, by `angle` degrees anticlockwise. The size stays the same.

    `interpolation` is "nearest", "bilinear" or "cubic".
    Edges: by `mode`; the outside is blended in. Rounding: to the nearest, halves up and saturating.
    """
    frame, angle = Frame.of(image), settings.real("angle", angle)
    work = float_for(frame.type)
    if isinstance(angle, Expr):
        cos, sin = (function(cast(work, angle) * (math.pi / 180)) for function in (fn.cos, fn.sin))
    else:
        cos, sin = (cast(work, round(function(math.radians(angle)), 15)) for function in (math.cos, math.sin))
    cx, cy = (cast(work, 2 * span.min + span.extent - 1) / 2 for span in map(frame.span, (0, 1)))
    place = _mapped(frame, [[cos, -sin, cx - cos * cx + sin * cy], [sin, cos, cy - sin * cx - cos * cy]])
    return frame.result("rotate", _sampled(frame, place, interpolation, mode, cval))


def remap(
    image: Image,
    map_x: Image,
    map_y: Image,
    interpolation: str = "bilinear",
    *,
    mode: str = "constant",
    cval: Real = 0,
) -> Func:
    """Reads the image at `(map_x[x, y], map_y[x, y])`, as OpenCV's `remap` does.

    The result has the bounds of `map_x`, or the image's if that is a Func with none. `interpolation` is
    "nearest", "bilinear" or "cubic".
    Edges: by `mode`; the outside is blended in. Rounding: to the nearest, halves up and saturating.
    """
    frame, maps = Frame.of(image), [Frame.of(map_x, "map_x"), Frame.of(map_y, "map_y")]
    if any(each.has_channels for each in maps):
        raise DefinitionError("map_x and map_y must each have 2 dimensions")
    place = [cast(float_for(frame.type), each.at()) for each in maps]
    plane = (maps[0].spans[d] or frame.spans[d] for d in (0, 1))
    result = replace(frame, spans=(*plane, *frame.spans[2:]))
    return result.result("remap", _sampled(frame, place, interpolation, mode, cval))
