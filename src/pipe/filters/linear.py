"""Filters that take a weighted sum of the pixels around each one."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np

from pipe.filters import limits, settings
from pipe.filters.alpha import Alpha
from pipe.filters.arithmetic import Accumulator, Array, divided, float_for, product, rounded, total, type_or
from pipe.filters.frame import Frame, Image, Mode, reusable, x, y
from pipe.filters.settings import Real, Size
from pipe.filters.windows import MOST_TAPS, rectangle
from pipe.ir.types import F32, I16, I32, I64, U16, Type
from pipe.lang import functions as fn
from pipe.lang import reductions
from pipe.lang.casts import cast, f32
from pipe.lang.expr import Expr
from pipe.lang.func import Func
from pipe.lang.inputs import Buffer, ImageParam
from pipe.lang.rdom import RDom

_NEARLY_ONE = 0.01
"""How far from 1 the sum of a blur's weights may be, since they are often written to few digits."""


def _looped(name: str, frame: Frame, kernel: Frame, work: Type, sign: int, may_be_zero: bool = True) -> Expr:
    across, down = kernel.span(0), kernel.span(1)
    k = RDom([(0, across.extent), (0, down.extent)], "k")
    pixel = frame.at(x + sign * (k.x - across.extent // 2), y + sign * (k.y - down.extent // 2))
    weight = kernel.at(across.min + k.x, down.min + k.y)
    term = product(cast(work, weight), cast(work, pixel), may_be_zero and frame.may_be_nan)
    return reductions.sum(k, term, f"{name}_sum")


def correlated(name: str, frame: Frame, kernels: Sequence[Array], sign: int = 1) -> tuple[Expr, int]:
    """A padded frame under each 2-D kernel in turn, and what that is to be divided by.

    A `sign` of -1 mirrors the kernels about their centres.
    """
    sums, value = Accumulator.of(frame.type), None
    for kernel in kernels:
        frame = frame if value is None else frame.stage(f"{name}_rows", value)
        sums, (height, width) = sums.then(kernel), kernel.shape
        if kernel.dtype == object or np.count_nonzero(kernel) <= MOST_TAPS:
            value = sums.sum(
                (weight, frame.at(x + sign * (column - width // 2), y + sign * (row - height // 2)))
                for (row, column), weight in np.ndenumerate(sums.weights)
            )
        else:
            with np.errstate(all="ignore"):
                weights = sums.weights.astype(sums.type.dtype)
            table = Frame.of_table(weights, f"{name}_weights")
            value = _looped(name, frame, table, sums.type, sign, may_be_zero=not weights.all())
    assert value is not None
    return value, sums.divisor


def separable(across: Any, down: Any) -> list[Array]:
    return [np.asarray(across)[None, :], np.asarray(down)[:, None]]


def _is_mean(least: Any, sum: Any) -> Any:
    return (least >= 0) & (abs(sum - 1) <= _NEARLY_ONE)


def _numbers_take_a_mean(kernels: Sequence[Array]) -> Expr | bool:
    if all(kernel.dtype != object for kernel in kernels):
        with np.errstate(all="ignore"):
            return bool(_is_mean(min(k.min() for k in kernels), math.prod(k.sum() for k in kernels)))
    weights = [[f32(weight) for weight in kernel.flat] for kernel in kernels]
    return Expr(_is_mean(fn.min(0, *itertools.chain(*weights)), math.prod(map(total, weights))))


def _image_takes_a_mean(name: str, kernel: Frame) -> Expr:
    k = RDom([kernel.span(0), kernel.span(1)], "k")
    weight = f32(kernel.at(k.x, k.y))
    least, gain = reductions.minimum(k, weight, f"{name}_least"), reductions.sum(k, weight, f"{name}_gain")
    return Expr(_is_mean(least, gain))


def _filtered(
    name: str,
    alpha: Alpha,
    sums: Callable[[Frame], tuple[Expr, int]],
    is_mean: Expr | bool,
    mode: Mode,
    cval: Real,
    type: Any,
) -> Func:
    """A kernel that takes a mean is a blur. Any other, such as a derivative, would make nonsense of alpha."""

    def blend(source: Frame, cval: Real) -> Expr:
        return divided(source.type, *sums(source.padded(mode, cval)))

    frame = alpha.frame
    plain = divided(type_or(frame.type, type), *sums(frame.padded(mode, cval)))
    if is_mean is True:
        return frame.result(name, alpha.weighted(name, blend, cval, plain))
    value = alpha.passed_by(plain, rescale=False)
    if is_mean is not False and alpha.condition is not None:
        value = fn.select(alpha.condition & is_mean, alpha.weighted(name, blend, cval, plain), value)
    return frame.result(name, value)


def _with_numbers(name: str, alpha: Alpha, kernels: Sequence[Array], sign: int, *options: Any) -> Func:
    def sums(source: Frame) -> tuple[Expr, int]:
        return correlated(name, source, kernels, sign)

    return _filtered(name, alpha, sums, _numbers_take_a_mean(kernels), *options)


def _with_kernel(name: str, image: Image, alpha: Any, kernel: Any, sign: int, *options: Any) -> Func:
    frame = Frame.of(image)
    if not isinstance(kernel, Func | ImageParam | Buffer):
        numbers = settings.grid("kernel", kernel, 2, limits.AREA)
        return _with_numbers(name, Alpha.of(frame, alpha), [numbers], sign, *options)
    weights = Frame.of_table(kernel, "kernel", 2)
    frame = frame.limiting("kernel", f32(weights.span(0).extent) * f32(weights.span(1).extent), limits.AREA)

    def sums(source: Frame) -> tuple[Expr, int]:
        return _looped(name, source, weights, float_for(source.type), sign), 1

    return _filtered(name, Alpha.of(frame, alpha), sums, _image_takes_a_mean(name, weights), *options)


@reusable
def convolve(
    image: Image,
    kernel: Any,
    *,
    mode: Mode = "nearest",
    cval: Real = 0,
    type: Any = None,
    alpha: bool | None = None,
) -> Func:
    """Convolves with a 2-D kernel, which is mirrored, as in SciPy.

    `kernel` is rows of numbers or Params, or a 2-D image. Its centre is at `size // 2`. One that sums to 1
    with no negative weight is a blur, and weighs colours by alpha. Any other leaves alpha as it is.
    Edges: by `mode`. Rounding: once, to the nearest of `type` (the image's by default), halves up and
    saturating. Sums of 8- and 16-bit pixels are exact if the weights are plain fractions, such as ninths.
    """
    return _with_kernel("convolve", image, alpha, kernel, -1, mode, cval, type)


@reusable
def correlate(
    image: Image,
    kernel: Any,
    *,
    mode: Mode = "nearest",
    cval: Real = 0,
    type: Any = None,
    alpha: bool | None = None,
) -> Func:
    """Like `convolve`, but the kernel is not mirrored, as in OpenCV's `filter2D`.

    Edges: by `mode`. Rounding: as for `convolve`.
    """
    return _with_kernel("correlate", image, alpha, kernel, 1, mode, cval, type)


@reusable
def convolve_separable(
    image: Image,
    kernel_x: Any,
    kernel_y: Any = None,
    *,
    mode: Mode = "nearest",
    cval: Real = 0,
    type: Any = None,
    alpha: bool | None = None,
) -> Func:
    """Convolves with one list of weights along x, and another (by default the same) along y.

    Edges: by `mode`. Rounding: as for `convolve`, with none between the two passes.
    """
    found = Alpha.of(Frame.of(image), alpha)
    across = settings.grid("kernel_x", kernel_x, 1, limits.WINDOW)
    down = across if kernel_y is None else settings.grid("kernel_y", kernel_y, 1, limits.WINDOW)
    return _with_numbers("convolve_separable", found, separable(across, down), -1, mode, cval, type)


@reusable
def box(
    image: Image, size: Size = 3, *, mode: Mode = "nearest", cval: Real = 0, alpha: bool | None = None
) -> Func:
    """The mean of a rectangle around each pixel.

    `size` is one number or `(width, height)`. An even one reaches further to the left, or up.
    Edges: by `mode`. Rounding: the exact mean of 8- or 16-bit pixels, to the nearest, halves up.
    """
    frame = Frame.of(image).limiting("size", size, limits.WINDOW)
    width, height = settings.sizes("size", size)
    area = width * height

    def mean(source: Frame, cval: Real) -> Expr:
        type, work = source.type, float_for(source.type)
        if not type.is_float() and type.width <= 16:
            most = (1 << type.width) * (I32.high if isinstance(area, Expr) else area)
            work = next((t for t in (U16 if type.is_uint() else I16, I32) if most <= t.high), I64)
        wide = source.stage("box_wide", cast(work, source.padded(mode, cval).at()))
        return divided(type, rectangle("box", wide, width, height, "sum"), area)

    return frame.result("box", Alpha.of(frame, alpha).weighted("box", mean, cval))


@reusable
def sobel(
    image: Image,
    axis: Literal["x", "y"] | None = None,
    *,
    scale: Real = 1,
    mode: Mode = "nearest",
    cval: Real = 0,
    type: Any = None,
    alpha: bool | None = None,
) -> Func:
    """The strength of edges: the length of the 3x3 Sobel gradient, times `scale`.

    With `axis="x"` or `"y"` it is that derivative alone, and integers become signed and twice as wide.
    The weights are 1, 2, 1, as in OpenCV and SciPy, so a step of 1 gives 4. Alpha stays as it is.
    Edges: by `mode`. Rounding: to the nearest of `type`, halves up and saturating.
    """
    frame, scale = Frame.of(image).padded(mode, cval), settings.real("scale", scale)
    kernels = {"x": separable([-1, 0, 1], [1, 2, 1]), "y": separable([1, 2, 1], [-1, 0, 1])}
    slopes = {name: correlated(f"sobel_{name}", frame, pair)[0] for name, pair in kernels.items()}
    work = float_for(frame.type)
    if axis is None:
        across, down = (cast(work, slope) for slope in slopes.values())
        value, result = fn.sqrt(across * across + down * down), frame.type
    else:
        value, result = slopes[settings.choice("axis", axis, kernels)], signed_for(frame.type)
    if isinstance(scale, Expr) or scale != 1:
        value = cast(work, value) * cast(work, scale)
    value = rounded(type_or(result, type), value)
    return frame.result("sobel", Alpha.of(frame, alpha).passed_by(value, rescale=False))


def signed_for(type: Type) -> Type:
    """A type that holds differences of pixels."""
    if type.is_float():
        return type if type.width > 16 else F32
    return I16 if type.width <= 8 else I32 if type.width == 16 else I64
