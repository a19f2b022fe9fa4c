"""Filters that take a weighted sum of the pixels around each one."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any, Literal

import numpy as np

from pipe.errors import DefinitionError
from pipe.filters import limits, settings
from pipe.filters.alpha import Alpha
from pipe.filters.arithmetic import (
    Accumulator,
    Array,
    as_fractions,
    divided,
    float_for,
    product,
    rounded,
    total,
    type_or,
)
from pipe.filters.frame import Frame, Image, Mode, reusable
from pipe.filters.settings import Real, Size
from pipe.filters.spectral import Strips
from pipe.filters.windows import MOST_TAPS, PASSES, area_of, rectangle
from pipe.ir.types import F32, I16, I32, I64, U8, U16, Type
from pipe.lang import functions as fn
from pipe.lang import reductions
from pipe.lang.casts import cast, f32
from pipe.lang.expr import Expr
from pipe.lang.func import Func
from pipe.lang.inputs import Buffer, ImageParam
from pipe.lang.rdom import RDom

_NEARLY_ONE = 0.01
"""How far from 1 the sum of a blur's weights may be, since they are often written to few digits."""


def _looped(
    name: str,
    frame: Frame,
    kernel: Frame,
    work: Type,
    sign: int,
    may_be_zero: bool = True,
    where: Expr | None = None,
) -> Expr:
    spans = [kernel.span(d) for d in range(len(frame.space))]
    k = RDom([(0, span.extent) for span in spans], "k")
    if where is not None:
        k.where(where)
    pixel = frame.moved([sign * (k[d] - span.extent // 2) for d, span in enumerate(spans)])
    weight = kernel.pixels[[span.min + k[d] for d, span in enumerate(spans)]]
    term = product(cast(work, weight), cast(work, pixel), may_be_zero and frame.may_be_nan)
    return reductions.sum(k, term, f"{name}_sum")


def _under_table(name: str, frame: Frame, sums: Accumulator, sign: int, needs_care: bool) -> Expr:
    """A kernel of many numbers: in a loop or, if it is large and the sums need not be exact, in spectra."""
    with np.errstate(all="ignore"):
        weights = sums.weights.astype(sums.type.dtype)
    table = Buffer(weights, f"{name}_weights", axes="reversed" if weights.ndim > 2 else None)
    plain = partial(_looped, name, frame, Frame.of_table(table, name), sums.type, sign, not weights.all())
    is_suited = sums.type.is_float() and weights.ndim == 2 and np.isfinite(weights).all()
    strips = Strips.cheapest(sums.weights) if is_suited else None
    if strips is None:
        return plain()
    quick = strips.correlated(name, frame, sums.type, sign)
    if not needs_care:
        return quick
    is_accurate = strips.is_accurate(name, frame, sums.type, sign)
    return fn.select(is_accurate, quick, plain(~is_accurate))


@np.errstate(all="ignore")
def _factored(kernel: Array) -> list[Array]:
    """A large 2-D kernel as a row and then a column, if it is their product to a Float(32)'s precision."""
    if (
        kernel.dtype == object
        or kernel.ndim != 2
        or np.count_nonzero(kernel) <= MOST_TAPS
        or 1 in kernel.shape
    ):
        return [kernel]
    row, column = np.unravel_index(abs(kernel).argmax(), kernel.shape)
    whole = as_fractions(kernel[row])[0]  # Whole weights keep exact sums exact.
    across = kernel[row] / abs(kernel[row]).max() if whole is None else whole / np.gcd.reduce(whole)
    down = kernel[:, column] / across[column]
    return separable(across, down) if np.allclose(np.outer(down, across), kernel, 3e-7, 0) else [kernel]


def correlated(
    name: str, frame: Frame, kernels: Sequence[Array], sign: int = 1, needs_care: bool = True
) -> tuple[Expr, int]:
    """A padded frame under each kernel in turn, and what that is to be divided by.

    A `sign` of -1 mirrors the kernels about their centres. `needs_care` is false if an error of a millionth
    of the brightest pixel does not matter.
    """
    sums, value = Accumulator.of(frame.type), None
    for label, kernel in zip(("", *PASSES), kernels):
        frame = frame if value is None else frame.stage(f"{name}_{label}", value)
        sums = sums.then(kernel)
        if kernel.dtype == object or np.count_nonzero(kernel) <= MOST_TAPS:
            value = sums.sum(
                (weight, frame.moved([sign * (k - n // 2) for k, n in zip(place, kernel.shape)][::-1]))
                for place, weight in np.ndenumerate(sums.weights)
                if isinstance(weight, Expr) or weight
            )
        else:
            value = _under_table(name, frame, sums, sign, needs_care)
    assert value is not None
    return value, sums.divisor


def separable(*lines: Any) -> list[Array]:
    """A kernel for each line of weights: along x, along y, and along z if there is a third."""
    return [
        np.asarray(line).reshape([-1 if axis == d else 1 for axis in range(len(lines))][::-1])
        for d, line in enumerate(lines)
    ]


def _is_mean(least: Any, sum: Any) -> Any:
    return (least >= 0) & (abs(sum - 1) <= _NEARLY_ONE)


def _numbers_take_a_mean(kernels: Sequence[Array]) -> Expr | bool:
    if all(kernel.dtype != object for kernel in kernels):
        with np.errstate(all="ignore"):
            return bool(_is_mean(min(k.min() for k in kernels), math.prod(k.sum() for k in kernels)))
    weights = [[f32(weight) for weight in kernel.flat] for kernel in kernels]
    return Expr(_is_mean(fn.min(0, *itertools.chain(*weights)), math.prod(map(total, weights))))


def _image_takes_a_mean(name: str, kernel: Frame) -> Expr:
    k = RDom([kernel.span(d) for d in range(len(kernel.spans))], "k")
    weight = f32(kernel.pixels[[k[d] for d in range(len(kernel.spans))]])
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
    is_coarse = alpha.frame.type is U8 and type_or(U8, options[-1]) is U8
    passes = _factored(kernels[0]) if len(kernels) == 1 and float_for(alpha.frame.type) is F32 else kernels

    def sums(source: Frame) -> tuple[Expr, int]:
        return correlated(name, source, passes, sign, not is_coarse or source.type is not U8)

    return _filtered(name, alpha, sums, _numbers_take_a_mean(kernels), *options)


def _with_kernel(name: str, image: Image, alpha: Any, kernel: Any, sign: int, *options: Any) -> Func:
    frame = Frame.of(image)
    if not isinstance(kernel, Func | ImageParam | Buffer):
        frame, numbers = frame.under(settings.grid("kernel", kernel, 2, 3, limit=limits.AREA))
        return _with_numbers(name, Alpha.of(frame, alpha), [numbers], sign, *options)
    weights = Frame.of_table(kernel, "kernel", 2)
    if len(weights.spans) > 3:
        raise DefinitionError(f"kernel must have 2 or 3 dimensions, not {len(weights.spans)}")
    frame = frame.spanning(weights.spans)
    area = math.prod(f32(weights.span(d).extent) for d in range(len(weights.spans)))
    frame = frame.limiting("kernel", area, limits.AREA)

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
    """Convolves with a kernel, which is mirrored, as in SciPy.

    `kernel` is rows of numbers or Params, or an image, and is 3-D for a volume. Its centre is at `size // 2`.
    One that sums to 1 with no negative weight is a blur, and weighs colours by alpha. Any other leaves alpha
    as it is.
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
    kernel_z: Any = None,
    *,
    mode: Mode = "nearest",
    cval: Real = 0,
    type: Any = None,
    alpha: bool | None = None,
) -> Func:
    """Convolves with one list of weights along x, and another (by default the same) along y.

    With `kernel_z`, it convolves a volume across its planes too.
    Edges: by `mode`. Rounding: as for `convolve`, with none between the two passes.
    """
    given = {"kernel_x": kernel_x, "kernel_y": kernel_x if kernel_y is None else kernel_y}
    given |= {} if kernel_z is None else {"kernel_z": kernel_z}
    lines = [settings.grid(name, line, 1, limit=limits.WINDOW) for name, line in given.items()]
    found = Alpha.of(Frame.of(image).spanning(lines), alpha)
    return _with_numbers("convolve_separable", found, separable(*lines), -1, mode, cval, type)


@reusable
def box(
    image: Image,
    size: Size = 3,
    *,
    mode: Mode = "nearest",
    cval: Real = 0,
    alpha: bool | None = None,
    type: Any = None,
) -> Func:
    """The mean of a rectangle around each pixel.

    `size` is one number, `(width, height)`, or three for a volume. An even one reaches further to the left,
    or up.
    Edges: by `mode`. Rounding: the exact mean of 8- or 16-bit pixels, to the nearest of `type`, halves up.
    """
    frame = Frame.of(image).spanning(size).limiting("size", size, limits.WINDOW)
    sides = settings.sizes("size", size, len(frame.space))
    area = reduce(operator.mul, sides)
    frame = frame.limiting("the window's volume", area_of(sides), limits.BOX) if sides[2:] else frame

    def mean(source: Frame, cval: Real) -> Expr:
        type, work = source.type, float_for(source.type)
        if not type.is_float() and type.width <= 16:
            most = (1 << type.width) * (I32.high if isinstance(area, Expr) else area)
            work = next((t for t in (U16 if type.is_uint() else I16, I32) if most <= t.high), I64)
        wide = source.stage("box_wide", cast(work, source.padded(mode, cval).at()))
        return divided(type, rectangle("box", wide, sides, "sum"), area)

    return frame.result("box", Alpha.of(frame, alpha).blended("box", mean, cval, type))


def slopes(frame: Frame, axes: str) -> list[Expr]:
    """Sobel's derivative of a padded frame, along each of the axes "x", "y" or "z" that are named."""
    names = "xyz"[: len(frame.space)]
    kernels = {axis: separable(*([-1, 0, 1] if n == axis else [1, 2, 1] for n in names)) for axis in axes}
    return [correlated(f"sobel_{axis}", frame, lines)[0] for axis, lines in kernels.items()]


@reusable
def sobel(
    image: Image,
    axis: Literal["x", "y", "z"] | None = None,
    *,
    scale: Real | tuple[Real, ...] = 1,
    mode: Mode = "nearest",
    cval: Real = 0,
    type: Any = None,
    alpha: bool | None = None,
) -> Func:
    """The strength of edges: the length of the 3x3 Sobel gradient, times `scale`.

    With `axis="x"` or `"y"` it is that derivative alone, and integers become signed and twice as wide.
    `scale` may have a number for each derivative, x first. Three, or `axis="z"`, make it 3x3x3, for a volume.
    The weights are 1, 2, 1, as in OpenCV and SciPy, so a step of 1 gives 4, or 16 in a volume. Alpha stays as
    it is.
    Edges: by `mode`. Rounding: to the nearest of `type`, halves up and saturating.
    """
    frame = Frame.of(image)
    frame = (frame.as_volume() if axis == "z" else frame.spanning(scale)).padded(mode, cval)
    work, names = float_for(frame.type), "xyz"[: len(frame.space)]
    scales = dict(zip(names, settings.per_axis("scale", scale, len(names))))

    def scaled(value: Expr, factor: Any) -> Expr:
        factor = settings.real("scale", factor)
        return cast(work, value) * cast(work, factor) if isinstance(factor, Expr) or factor != 1 else value

    if axis is not None:
        factor = scales[settings.choice("axis", axis, ("x", "y", "z"))]
        value, result = scaled(slopes(frame, axis)[0], factor), signed_for(frame.type)
    else:
        is_shared = all(factor is scale for factor in scales.values())
        parts = zip(slopes(frame, names), [1] * len(names) if is_shared else scales.values())
        length = fn.sqrt(total(cast(work, scaled(*part)) ** 2 for part in parts))
        value, result = scaled(length, scale) if is_shared else length, frame.type
    value = rounded(type_or(result, type), value)
    return frame.result("sobel", Alpha.of(frame, alpha).passed_by(value, rescale=False))


def signed_for(type: Type) -> Type:
    """A type that holds differences of pixels."""
    if type.is_float():
        return type if type.width > 16 else F32
    return I16 if type.width <= 8 else I32 if type.width == 16 else I64
