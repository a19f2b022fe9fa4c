"""Resizing. Places in the source are worked out in integers, so they do not drift across a large image."""

from __future__ import annotations

from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from pipe.errors import DefinitionError
from pipe.filters import limits, settings
from pipe.filters.arithmetic import Accumulator, divided, float_for, rounded
from pipe.filters.frame import Frame, Image, i, x, y
from pipe.filters.kernels import KERNELS
from pipe.filters.settings import Real, Whole
from pipe.filters.windows import MOST_TAPS, over
from pipe.ir.types import Type
from pipe.lang import functions as fn
from pipe.lang.casts import cast, f32, i32, u32
from pipe.lang.expr import Expr, Var
from pipe.lang.func import Func

_INTERPOLATIONS = ("nearest", "area", *KERNELS)
_FINEST = 1 << 24

tap = Var("tap")


@dataclass(frozen=True)
class _Axis:
    """Along x or y, `new` pixels of the result cover as much as `old` of the source."""

    name: str
    extent: Whole
    old: Whole
    new: Whole

    def floor(self, shift: Whole) -> tuple[Func, Expr]:
        """The pixel that holds the place `(2 * i * old + shift) / (2 * new)`, and the remainder."""

        # The products may wrap, but the remainder of a close guess is small, and so comes out right.
        def remainder(pixel: Expr) -> Expr:
            return i32(2 * u32(i) * u32(self.old) + u32(shift) - 2 * u32(pixel) * u32(self.new))

        guess = i32(fn.floor(f32(i) * (f32(self.old) / f32(self.new)) + f32(shift) / f32(2 * self.new)))
        pixel = Func(f"{self.name}_first")
        pixel[i] = guess + fn.select(remainder(guess) < 0, -1, remainder(guess) >= 2 * self.new, 1, 0)
        return pixel, remainder(pixel[i])

    def footprint(self, interpolation: str, antialias: bool, work: Type) -> tuple[Func, Whole, Expr]:
        """The first source pixel of result `i`, how many it takes, and the relative weight of each `tap`."""
        old, new = self.old, self.new
        if interpolation == "area":
            first, start = self.floor(0)
            overlap = fn.min(start + 2 * old, 2 * new * (tap + 1)) - fn.max(start, 2 * new * tap)
            return first, (old + new - 1) // new + 1, cast(work, fn.max(overlap, 0))
        radius, weight = KERNELS[interpolation]
        unit = _larger(old, new) if antialias else new
        reach = (radius * unit + new - 1) // new if antialias else radius
        first, past = self.floor(old - new - 2 * new * (reach - 1))
        distance = cast(work, abs(2 * new * (tap - reach + 1) - past)) / cast(work, 2 * unit)
        return first, 2 * reach, fn.select(distance < radius, weight(distance), 0)


def _larger(a: Whole, b: Whole) -> Whole:
    return max(a, b) if isinstance(a, int) and isinstance(b, int) else fn.max(a, b)


def _scaled(name: str, old_extent: Whole, scale: Real) -> _Axis:
    extent = fn.max(i32(fn.round(f32(old_extent) * f32(scale))), 1)
    if isinstance(scale, Expr):
        old = i32(_FINEST / fn.clamp(f32(scale), 1, _FINEST))
        return _Axis(name, extent, old, fn.max(i32(fn.round(f32(old) * f32(scale))), 1))
    ratio = Fraction(scale).limit_denominator(int(_FINEST / max(scale, 1)))
    return _Axis(name, extent, ratio.denominator, ratio.numerator)


def _axes(frame: Frame, size: Any, scale: Any) -> list[_Axis]:
    names, olds = ("resize_x", "resize_y"), [frame.span(d).extent for d in (0, 1)]
    if (size is None) == (scale is None):
        raise DefinitionError("resize takes either a size, as (width, height), or a scale")
    if size is None:
        scales = [settings.real("scale", each, above=0) for each in settings.pair("scale", scale)]
        return list(map(_scaled, names, olds, scales))
    sides = settings.pair("size", size) if isinstance(size, tuple | list | np.ndarray) else ()
    given = {d: settings.whole("size", side) for d, side in enumerate(sides) if side is not None}
    if not given:
        raise DefinitionError(
            f"size must be (width, height), with None for one that keeps the shape, not {size!r}"
        )
    known, extent = next(iter(given.items()))
    news = [given.get(d, _scaled("", olds[d], f32(extent) / f32(olds[known])).extent) for d in (0, 1)]
    return list(map(_Axis, names, news, olds, news))


def _resampled(frame: Frame, dimension: int, axis: _Axis, interpolation: str, antialias: bool) -> Expr:
    work, at = float_for(frame.type), frame.vars[dimension]
    first, count, relative = axis.footprint(interpolation, antialias, work)
    shape, weights = Func(f"{axis.name}_shape"), Func(f"{axis.name}_weights")
    shape[i, tap] = relative
    weights[i, tap] = shape[i, tap] / over(f"{axis.name}_area", 0, count, lambda k: shape[i, k])
    start = frame.span(dimension).min + first[at]

    def term(k: Any) -> Expr:
        return Expr(weights[at, k] * cast(work, frame.along(dimension, start + k)))

    return over(f"{axis.name}_sum", 0, count, term)


def _block_mean(frame: Frame, width: int, height: int) -> Expr:
    sums = Accumulator.of(frame.type).then(np.full((height, width), 1 / (width * height)))
    left, top = frame.span(0).min + width * x, frame.span(1).min + height * y
    terms = ((w, frame.at(left + column, top + row)) for (row, column), w in np.ndenumerate(sums.weights))
    return divided(frame.type, sums.sum(terms), sums.divisor)


def resize(
    image: Image,
    size: tuple[Whole | None, Whole | None] | None = None,
    scale: Real | tuple[Real, Real] | None = None,
    interpolation: str = "bilinear",
    *,
    antialias: bool = False,
) -> Func:
    """Resizes to a `size` of `(width, height)`, or by a `scale`.

    None for the width or the height keeps the shape. `interpolation` is "nearest", "area", "bilinear",
    "cubic" or "lanczos", each as in OpenCV ("nearest" is its exact form). To shrink a photo without jagged
    edges, use "area", or `antialias`, which widens the last three to cover every pixel.
    Edges: the nearest pixel. Rounding: once, to the nearest, halves up and saturating. A scaled size is
    rounded too, with halves to even, and is at least 1.
    """
    source = Frame.of(image).limiting("size", size, limits.SIDE).limiting("scale", scale, limits.SCALE)
    for each in () if scale is None else settings.pair("scale", scale):
        source = source.limiting("1 / scale", 1.0 / settings.real("scale", each, above=0), limits.SCALE)
    frame, (across, down) = source.padded("nearest"), _axes(source, size, scale)
    blocks = [
        a.old for a in (across, down) if isinstance(a.new, int) and a.new == 1 and isinstance(a.old, int)
    ]
    if settings.choice("interpolation", interpolation, _INTERPOLATIONS) == "nearest":
        column, row = (axis.floor(axis.old)[0] for axis in (across, down))
        value = frame.at(frame.span(0).min + column[x], frame.span(1).min + row[y])
    elif interpolation == "area" and len(blocks) == 2 and blocks[0] * blocks[1] <= MOST_TAPS:
        value = _block_mean(frame, *blocks)
    else:
        # Whole rows are blended first, which needs no gathers.
        rows = frame.stage("resize_rows", _resampled(frame, 1, down, interpolation, antialias))
        value = rounded(frame.type, _resampled(rows, 0, across, interpolation, antialias))
    return frame.with_size(across.extent, down.extent).result("resize", value)
