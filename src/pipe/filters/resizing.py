"""Resizing. Places in the source are worked out in integers, so they do not drift across a large image."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import reduce
from typing import Any, Literal, get_args

import numpy as np

from pipe.errors import DefinitionError
from pipe.filters import limits, settings
from pipe.filters.alpha import Alpha
from pipe.filters.arithmetic import Accumulator, divided, float_for, product, rounded, type_or
from pipe.filters.frame import Frame, Image, Span, i, reusable
from pipe.filters.kernels import KERNELS
from pipe.filters.settings import Real, Whole
from pipe.filters.windows import MOST_TAPS, PASSES, over
from pipe.ir.types import F64, Type
from pipe.lang import functions as fn
from pipe.lang.casts import cast, f32, i32, u32
from pipe.lang.expr import Expr, Var
from pipe.lang.func import Func

Interpolation = Literal["nearest", "area", "bilinear", "cubic", "lanczos"]
_FINEST = 1 << 24

tap = Var("tap")


@dataclass(frozen=True)
class _Axis:
    """Along x, y or z, `new` pixels of the result cover as much as `old` of the source."""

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

    @property
    def shrinks(self) -> Expr:
        return Expr(self.old) > self.new

    def footprint(
        self, interpolation: Interpolation, antialias: bool, work: Type
    ) -> tuple[Func, Whole, Callable[[Expr], Expr]]:
        """The first source pixel of result `i`, how many it takes, and the relative weight of each."""
        old, new = self.old, self.new
        if interpolation == "area":
            first, start = self.floor(0)

            def overlap(k: Expr) -> Expr:
                return cast(
                    work, fn.max(fn.min(start + 2 * old, 2 * new * (k + 1)) - fn.max(start, 2 * new * k), 0)
                )

            return first, (old + new - 1) // new + 1, overlap
        radius, curve = KERNELS[interpolation]
        unit = _larger(old, new) if antialias else new
        reach = (radius * unit + new - 1) // new if antialias else radius
        first, past = self.floor(old - new - 2 * new * (reach - 1))

        def weight(k: Expr) -> Expr:
            offset = i32(abs(2 * new * (k - reach + 1) - past))
            # Every kernel is 0 at whole distances, which only integers can tell exactly.
            zeros = [offset >= 2 * unit * radius, *(offset == 2 * unit * n for n in range(1, radius))]
            distance = cast(work, offset) / cast(work, 2 * unit)
            return Expr(fn.select(reduce(operator.or_, zeros), 0, curve(distance)))

        return first, 2 * reach, weight


def _larger(a: Whole, b: Whole) -> Whole:
    return max(a, b) if isinstance(a, int) and isinstance(b, int) else fn.max(a, b)


def _scaled(name: str, old_extent: Whole, scale: Real) -> _Axis:
    extent = fn.max(i32(fn.round(f32(old_extent) * f32(scale))), 1)
    if isinstance(scale, Expr):
        old = i32(_FINEST / fn.clamp(f32(scale), 1, _FINEST))
        return _Axis(name, extent, old, fn.max(i32(fn.round(f32(old) * f32(scale))), 1))
    ratio = Fraction(scale).limit_denominator(int(_FINEST / max(scale, 1)))
    return _Axis(name, extent, ratio.denominator, ratio.numerator)


def _fitted(olds: Sequence[Whole], fit: Any) -> list[Whole]:
    """The largest size of the image's shape that is within both `fit` and the image's own size."""
    sides = settings.per_axis("fit", fit, len(olds))
    most = [
        old if side is None else fn.min(old, settings.whole("fit", side)) for old, side in zip(olds, sides)
    ]
    scale = fn.min(*(f32(side) / f32(old) for old, side in zip(olds, most)))
    return [fn.clamp(i32(fn.round(f32(old) * scale)), 1, side) for old, side in zip(olds, most)]


def _axes(frame: Frame, size: Any, scale: Any, fit: Any) -> list[_Axis]:
    names, olds = ("resize_x", "resize_y", "resize_z"), frame.extents
    if sum(each is not None for each in (size, scale, fit)) != 1:
        raise DefinitionError("resize takes either a size, as (width, height), or a scale, or a size to fit")
    if fit is not None:
        fitted = _fitted(olds, fit)
        return list(map(_Axis, names, fitted, olds, fitted))
    if size is None:
        scales = [
            settings.real("scale", each, above=0) for each in settings.per_axis("scale", scale, len(olds))
        ]
        return list(map(_scaled, names, olds, scales))
    sides = settings.per_axis("size", size, len(olds)) if isinstance(size, tuple | list | np.ndarray) else ()
    given = {d: settings.whole("size", side) for d, side in enumerate(sides) if side is not None}
    if not given:
        raise DefinitionError(
            f"size must be (width, height), with None for one that keeps the shape, not {size!r}"
        )
    known, extent = next(iter(given.items()))
    news = [
        given.get(d, _scaled("", olds[d], f32(extent) / f32(olds[known])).extent) for d in range(len(olds))
    ]
    return list(map(_Axis, names, news, olds, news))


@dataclass(frozen=True)
class _Window:
    """Result `i` is the sum of `count` source pixels from `first[i]`, each times `weights[i, tap]`."""

    name: str
    first: Func
    count: Whole
    weights: Func
    is_capped: bool
    """Whether the count is long or varies, and so is held to `limits.TAPS`."""

    @staticmethod
    def of(axis: _Axis, extent: Whole, interpolation: Interpolation, antialias: bool, work: Type) -> _Window:
        """For a source of this extent."""
        first, count, relative = axis.footprint(interpolation, antialias, work)
        shape, weights = Func(f"{axis.name}_shape"), Func(f"{axis.name}_weights")
        is_capped = interpolation != "area" and (isinstance(count, Expr) or count > MOST_TAPS)
        skipped: Whole = 0
        if is_capped:  # It need be no wider than the image.
            skipped, unclipped = fn.select(axis.shrinks, fn.max(-first[i], 0), 0), first
            first = Func(f"{axis.name}_start")
            first[i] = unclipped[i] + skipped
            count = fn.min(count, fn.max(extent, 2 * KERNELS[interpolation].radius))
        weight = relative(tap + skipped)
        if antialias or interpolation == "area":
            # A wide window would count the pixel at the edge many times over, so it stops there instead.
            weight = fn.select(axis.shrinks & ~Span(0, extent).holds(first[i] + tap), 0, weight)
        shape[i, tap] = weight
        window = _Window(axis.name, first, count, weights, is_capped)
        weights[i, tap] = shape[i, tap] / window.sum("area", lambda k: shape[i, k])
        return window

    def sum(self, name: str, term: Callable[[Any], Expr]) -> Expr:
        """Adds up a term for each tap."""
        name = f"{self.name}_{name}"
        if not self.is_capped:
            return over(name, 0, self.count, term)

        def pair(k: Any) -> Expr:
            return term(2 * k) + term(2 * k + 1)

        # A shader's loop must be known to be short. A tap past an odd count has no weight.
        pairs = (fn.min(self.count, limits.TAPS.most) + 1) // 2
        return pair(0) + over(name, 1, pairs - 1, pair)

    def applied(self, frame: Frame, dimension: int) -> Expr:
        at, work = frame.vars[dimension], self.weights.type()

        def term(k: Any) -> Expr:
            pixel = frame.along(dimension, frame.span(dimension).min + self.first[at] + k)
            return product(self.weights[at, k], cast(work, pixel), frame.may_be_nan)

        return self.sum("sum", term)


def _resampled(source: Frame, windows: Sequence[_Window]) -> Expr:
    # Whole planes and rows are blended first, which needs no gathers.
    frame = source.padded("nearest")
    for axis in range(len(windows) - 1, 0, -1):
        frame = frame.stage(f"resize_{PASSES[axis - 1]}", windows[axis].applied(frame, frame.space[axis]))
    return rounded(source.type, windows[0].applied(frame, 0))


def _block_mean(source: Frame, sides: Sequence[int]) -> Expr:
    """The mean of each block of pixels. One that overhangs the edge takes the mean of those that it has."""
    # Half of a pair is as well repeated, which keeps the divisor constant.
    is_pair, area = max(sides) <= 2, math.prod(sides)
    frame = source.padded("nearest" if is_pair else "constant")
    sums = Accumulator.of(frame.type).then(np.full(sides[::-1], 1 / area))
    corner = [frame.span(d).min + side * frame.vars[d] for d, side in zip(frame.space, sides)]
    value = sums.sum(
        (weight, frame.placed(list(map(operator.add, corner, place[::-1]))))
        for place, weight in np.ndenumerate(sums.weights)
    )
    if is_pair:
        return divided(frame.type, value, sums.divisor)
    work, inside = float_for(frame.type), zip(frame.extents, sides, frame.point)
    count = reduce(operator.mul, (fn.min(extent - side * var, side) for extent, side, var in inside))
    return rounded(frame.type, cast(work, value) * (area / sums.divisor) / cast(work, count))


@reusable
def resize(
    image: Image,
    size: tuple[Whole | None, ...] | None = None,
    scale: Real | tuple[Real, ...] | None = None,
    interpolation: Interpolation = "bilinear",
    *,
    fit: tuple[Whole | None, ...] | None = None,
    antialias: bool = True,
    alpha: bool | None = None,
    type: Any = None,
) -> Func:
    """Resizes to a `size` of `(width, height)`, by a `scale`, or to `fit` within a `(width, height)`.

    Each takes three numbers for a volume.
    None for the width or the height keeps the shape. So does `fit`, which never enlarges. `interpolation` is
    "nearest", "area", "bilinear", "cubic" or "lanczos". When the last three shrink, they widen to cover every
    pixel, as in Pillow. With `antialias=False` they do not, and each is as in OpenCV.
    Edges: the nearest pixel, but a widened window stops at the edge. Rounding: once, to the nearest of
    `type`, halves up and saturating. A scaled size is rounded too, with halves to even, and is at least 1.
    """
    frame = Frame.of(image).spanning(size, scale, fit)
    frame = frame.limiting("size", size, limits.SIDE).limiting("scale", scale, limits.SCALE)
    for each in () if scale is None else settings.listed(scale):
        frame = frame.limiting("1 / scale", 1.0 / settings.real("scale", each, above=0), limits.SCALE)
    axes, found, type = _axes(frame, size, scale, fit), Alpha.of(frame, alpha), type_or(frame.type, type)
    blocks = [a.old for a in axes if isinstance(a.new, int) and a.new == 1 and isinstance(a.old, int)]
    if settings.choice("interpolation", interpolation, get_args(Interpolation)) == "nearest":
        place = [frame.span(d).min + a.floor(a.old)[0][frame.vars[d]] for d, a in zip(frame.space, axes)]
        value = rounded(type, frame.padded("nearest").placed(place))
    elif interpolation == "area" and len(blocks) == len(axes) and math.prod(blocks) <= MOST_TAPS:
        value = found.blended("resize", lambda source, _: _block_mean(source, blocks), 0, type)
    else:
        work = F64 if type is F64 else float_for(frame.type)
        windows = [_Window.of(a, old, interpolation, antialias, work) for a, old in zip(axes, frame.extents)]
        for window in windows:
            if window.is_capped:
                frame = frame.limiting("the window of this shrink", window.count, limits.TAPS)
        value = found.blended("resize", lambda source, _: _resampled(source, windows), 0, type)
    return frame.with_size(*(axis.extent for axis in axes)).result("resize", value)
