"""Filters whose weights fall off as a Gaussian."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from pipe.filters import limits, settings
from pipe.filters.alpha import Alpha
from pipe.filters.arithmetic import (
    Accumulator,
    Array,
    divided,
    float_for,
    product,
    rounded,
    total,
    type_or,
    white,
)
from pipe.filters.frame import Frame, Image, Mode, Span, c, i, reusable, x, y
from pipe.filters.linear import correlated, separable
from pipe.filters.multiscale import Splines
from pipe.filters.settings import Real, Size, Whole
from pipe.filters.windows import MOST_TAPS, in_passes, over
from pipe.ir.types import F32, F64, U8, Type
from pipe.lang import functions as fn
from pipe.lang.casts import cast, f32, i32
from pipe.lang.expr import Expr
from pipe.lang.func import Func
from pipe.lang.rdom import RDom

_USUAL_WEIGHTS = {
    1: [1],
    3: [1, 2, 1],
    5: [1, 4, 6, 4, 1],
    7: [2, 7, 14, 18, 14, 7, 2],
    9: [4, 13, 30, 51, 60, 51, 30, 13, 4],
}
"""What OpenCV uses when it is given a size and no sigma."""
_LEAST_SIGMA = 1e-6
_MOST_ERROR, _MOST_ERROR_IN_8_BITS = 1e-5, 1e-3
"""Of the weights along one axis, added up. A result is off by at most half of that, of its window's range."""
_CHANNELS_AT_ONCE = 4


def _window(type: Type, sigma: Any, size: Any) -> tuple[Real | None, Whole]:
    """The sigma and the size along one axis, by OpenCV's rules. No sigma means `_USUAL_WEIGHTS`."""
    if size is not None:
        size = settings.odd("size", size)
        if sigma is None:
            return None if isinstance(size, int) and size in _USUAL_WEIGHTS else 0.15 * size + 0.35, size
        return settings.real("sigma", sigma, least=0), size
    sigma, reach = settings.real("sigma", 1 if sigma is None else sigma, least=0), 6 if type is U8 else 8
    if isinstance(sigma, Expr):
        return sigma, i32(fn.round(fn.clamp(f32(sigma), 0, limits.SIGMA.most) * reach + 1)) // 2 * 2 + 1
    return sigma, round(sigma * reach + 1) | 1


def _per_axis(frame: Frame, sigma: Any, size: Any) -> Iterator[tuple[Any, Any]]:
    count = len(frame.space)
    return zip(settings.per_axis("sigma", sigma, count), settings.per_axis("size", size, count))


def _within_limits(frame: Frame, sigma: Any, size: Any) -> Frame:
    """Any sigma will do where a size cuts its window short."""
    frame = frame.spanning(sigma, size)
    for deviation, side in _per_axis(frame, sigma, size):
        if side is None:
            frame = frame.limiting("sigma", deviation, limits.SIGMA)
    return frame.limiting("size", size, limits.WINDOW)


@np.errstate(all="ignore")
def _fixed_weights(type: Type, sigma: float | None, size: int) -> Array:
    offsets = np.arange(size) - size // 2
    bell = _USUAL_WEIGHTS[size] if sigma is None else np.exp(-0.5 * (offsets / max(sigma, _LEAST_SIGMA)) ** 2)
    weights: Array = bell / np.sum(bell)
    if type is not U8 or size > MOST_TAPS:
        return weights
    # Rounding the running total keeps the errors from adding up.
    side = np.diff(np.rint(256 * np.cumsum(weights[: size // 2])), prepend=0) / 256
    return np.array([*side, 1 - 2 * side.sum(), *side[::-1]])


def _splines(type: Type, sigma: Any, size: Any) -> Splines | None:
    """The quicker form of a wide window, if there is one whose error is too small to matter in a type."""
    if size <= MOST_TAPS or float_for(type) is not F32:
        return None
    return Splines.cheapest(sigma, size // 2, _MOST_ERROR_IN_8_BITS if type.width <= 8 else _MOST_ERROR)


def _falloff(work: Type, sigma: Real) -> Expr:
    """What a squared distance is multiplied by to give the logarithm of its weight."""
    return -0.5 / fn.max(cast(work, sigma), _LEAST_SIGMA) ** 2


def _varying_pass(
    name: str, frame: Frame, dimension: int, work: Type, sigma: Real | None, size: Whole
) -> Expr:
    bell, weights, first = Func(f"{name}_bell"), Func(f"{name}_weights"), -(size // 2)
    if sigma is None:
        assert isinstance(size, int)
        bell[i] = cast(work, fn.mux(i - first, _USUAL_WEIGHTS[size]))
    else:
        bell[i] = fn.exp(cast(work, i) ** 2 * _falloff(work, sigma))
    weights[i] = bell[i] / over(f"{name}_area", first, size, lambda k: bell[k])

    def term(k: Any) -> Expr:
        return product(weights[k], cast(work, frame.shifted(dimension, k)), frame.may_be_nan)

    return over(f"{name}_sum", first, size, term)


def _blurred(name: str, alpha: Alpha, sigma: Any, size: Any, mode: Mode, cval: Real) -> Expr:
    type, work = alpha.frame.type, float_for(alpha.frame.type)
    windows = [_window(type, *given) for given in _per_axis(alpha.frame, sigma, size)]
    kernels = [
        _fixed_weights(type, sigma, size)
        for sigma, size in windows
        if not isinstance(sigma, Expr) and not isinstance(size, Expr)
    ]

    is_fixed = len(kernels) == len(windows)
    splines = [_splines(type, *window) for window in windows] if is_fixed else []

    def wide(label: str, frame: Frame, axis: int) -> Expr:
        if found := splines[axis]:
            return found.applied(label, frame, frame.space[axis])
        return correlated(label, frame, [separable(*kernels)[axis]])[0]

    def varying(label: str, frame: Frame, axis: int) -> Expr:
        return _varying_pass(label, frame, frame.space[axis], work, *windows[axis])

    def blur(source: Frame, cval: Real) -> Expr:
        frame = source.padded(mode, cval)
        if any(splines):
            floats = frame.stage(f"{name}_floats", cast(work, frame.at()))
            return rounded(frame.type, in_passes(name, floats, wide))
        if is_fixed:
            return divided(frame.type, *correlated(name, frame, separable(*kernels)))
        return rounded(frame.type, in_passes(name, frame, varying))

    return alpha.weighted(name, blur, cval)


@reusable
def gaussian(
    image: Image,
    sigma: Real | tuple[Real, ...] | None = None,
    size: Size | None = None,
    *,
    mode: Mode = "nearest",
    cval: Real = 0,
    alpha: bool | None = None,
    type: Any = None,
) -> Func:
    """A Gaussian blur, of `sigma` pixels, within a window of an odd `size`.

    Each is one number, two with x first, or three for a volume. As in OpenCV, either gives the other: the
    window reaches 3 sigma from 8 bits to 8 bits, and otherwise 4 sigma. With neither, sigma is 1.
    Edges: by `mode`. Rounding: once, to the nearest of `type`, halves up. For 8 bits, no Param and a window
    up to 49, the weights are in 256ths and the sums are exact, which gives OpenCV's bits.
    """
    frame = _within_limits(Frame.of(image), sigma, size)
    type = type_or(frame.type, type)
    found = Alpha.of(frame, alpha).converted(type)
    return frame.result("gaussian", rounded(type, _blurred("gaussian", found, sigma, size, mode, cval)))


@reusable
def unsharp(
    image: Image,
    sigma: Real | tuple[Real, ...] | None = None,
    amount: Real = 1,
    threshold: Real = 0,
    *,
    size: Size | None = None,
    mode: Mode = "nearest",
    cval: Real = 0,
    alpha: bool | None = None,
) -> Func:
    """Sharpens: `image + amount * (image - gaussian(image, sigma, size))`.

    A sample less than `threshold` from the blur, in the image's own units, is left alone, as is alpha.
    Edges: by `mode`. Rounding: the blur as by `gaussian`, then the result to the nearest, halves up and
    saturating. Floats are not clipped.
    """
    frame, amount = _within_limits(Frame.of(image), sigma, size), settings.real("amount", amount)
    threshold = settings.real("threshold", threshold, least=0)
    found = Alpha.of(frame, alpha)
    blur = frame.stage("unsharp_blur", _blurred("unsharp", found, sigma, size, mode, cval))
    sums = Accumulator.of(frame.type).then(settings.grid("amount", [1 + amount, -amount], 1))
    value = divided(frame.type, sums.sum(zip(sums.weights, (frame.at(), blur.at()))), sums.divisor)
    if isinstance(threshold, Expr) or threshold > 0:
        value = fn.select(f32(fn.absd(frame.at(), blur.at())) < threshold, frame.at(), value)
    return frame.result("unsharp", found.passed_by(value))


@reusable
def bilateral(
    image: Image,
    sigma_color: Real | None = None,
    sigma_space: Real = 2,
    size: Whole | None = None,
    *,
    mode: Mode = "nearest",
    cval: Real = 0,
    alpha: bool | None = None,
) -> Func:
    """Smooths noise and keeps edges: a Gaussian blur that gives little weight to unlike pixels.

    As in OpenCV, two pixels differ by the sum over their channels (the first four), and the window is a disc.
    `sigma_color` is in the image's own units, and a tenth of white by default. `size`, the disc's odd width,
    is by default 3 `sigma_space`. Colours are weighed by alpha, which stays as it is. A pixel that is NaN
    or infinite is unlike any other.
    Edges: by `mode`. Rounding: weights are good to five digits; the result is to the nearest, halves up.
    """
    frame = Frame.of(image).padded(mode, cval)
    sigma_space = settings.real("sigma_space", sigma_space, above=0)
    sigma_color = white(frame.type) / 10 if sigma_color is None else sigma_color
    exact = F64 if frame.type is F64 else F32
    by_colour = _falloff(exact, settings.real("sigma_color", sigma_color, above=0))
    frame = frame.limiting("size", size, limits.DISC)
    frame = frame.limiting("sigma_space", sigma_space, limits.DISC_SIGMA) if size is None else frame
    if size is not None:
        radius = settings.odd("size", size) // 2
    elif isinstance(sigma_space, Expr):
        radius = i32(fn.round(fn.clamp(1.5 * f32(sigma_space), 1, limits.DISC.most // 2)))
    else:
        radius = max(round(1.5 * sigma_space), 1)
    found = Alpha.of(frame, alpha)
    return frame.result("bilateral", found.passed_by(_bilateral_mean(found, radius, by_colour, sigma_space)))


def _bilateral_mean(alpha: Alpha, radius: Whole, by_colour: Expr, sigma_space: Real) -> Expr:
    frame, work = alpha.frame, float_for(alpha.frame.type)
    floats = frame.stage("bilateral_floats", cast(work, frame.at()))
    k = RDom([(-radius, 2 * radius + 1)] * 2, "k")
    k.where(k.x * k.x + k.y * k.y <= radius * radius)
    is_joint = frame.has_channels and not frame.is_stack
    span, count = (frame.span(2), _CHANNELS_AT_ONCE) if is_joint else (Span(0, 1), 1)

    def channel(n: Whole) -> Expr:
        return span.clamp(span.min + n) if is_joint else c

    def neighbour(n: Whole) -> Expr:
        return floats.at(x + k.x, y + k.y, channel(n))

    colours = span.extent - alpha.count if is_joint else 1
    apart = [abs(neighbour(n) - floats.at(channel=channel(n))) for n in range(count)]
    exact, exp = by_colour.type(), fn.exp if frame.type is F64 else fn.fast_exp
    difference = cast(exact, total(fn.select(Expr(n) < colours, apart[n], 0) for n in range(count)))
    by_space = cast(exact, k.x * k.x + k.y * k.y) * _falloff(exact, sigma_space)
    weight = cast(work, exp(difference**2 * by_colour + by_space))
    if frame.may_be_nan:
        weight = fn.select(difference < math.inf, weight, 0)
    if alpha.condition is not None:
        weight *= fn.select(alpha.condition, alpha.opacity(floats.at(x + k.x, y + k.y, alpha.channel)), 1)
    # One loop serves several channels, which share the weight. In `sums`, c counts such sets.
    sums, place = Func("bilateral_sums"), c - span.min
    terms = (product(weight, neighbour(count * c + n), frame.may_be_nan) for n in range(count))
    sums[frame.vars] += [weight, *terms]
    weights, *weighted = sums[[x, y, place // count, *frame.vars[3:]][: len(frame.spans)]]
    mean = (fn.mux(place % count, weighted) if is_joint else weighted[0]) / weights
    return rounded(frame.type, fn.select(weights > 0, mean, floats.at()) if frame.may_be_nan else mean)
