"""Filters that take a weighted sum of the pixels around each one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from pipe.filters import limits, settings
from pipe.filters.arithmetic import Accumulator, Array, divided, float_for, rounded, type_or
from pipe.filters.frame import Frame, Image, x, y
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


def _looped(name: str, frame: Frame, kernel: Frame, work: Type, sign: int) -> Expr:
    across, down = kernel.span(0), kernel.span(1)
    k = RDom([(0, across.extent), (0, down.extent)], "k")
    pixel = frame.at(x + sign * (k.x - across.extent // 2), y + sign * (k.y - down.extent // 2))
    weight = kernel.at(across.min + k.x, down.min + k.y)
    return reductions.sum(k, cast(work, pixel) * cast(work, weight), f"{name}_sum")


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
            table = Frame.of(sums.weights.astype(sums.type.dtype), f"{name}_weights")
            value = _looped(name, frame, table, sums.type, sign)
    assert value is not None
    return value, sums.divisor


def separable(across: Any, down: Any) -> list[Array]:
    return [np.asarray(across)[None, :], np.asarray(down)[:, None]]


def _with_kernel(name: str, frame: Frame, kernel: Any, type: Any, sign: int) -> Func:
    if isinstance(kernel, Func | ImageParam | Buffer):
        weights = Frame.of(kernel, "kernel")
        area = f32(weights.span(0).extent) * f32(weights.span(1).extent)
        frame = frame.limiting("kernel", area, limits.AREA)
        value, divisor = _looped(name, frame, weights, float_for(frame.type), sign), 1
    else:
        value, divisor = correlated(name, frame, [settings.grid("kernel", kernel, 2, limits.AREA)], sign)
    return frame.result(name, divided(type_or(frame.type, type), value, divisor))


def convolve(image: Image, kernel: Any, *, mode: str = "nearest", cval: Real = 0, type: Any = None) -> Func:
    """Convolves with a 2-D kernel, which is mirrored, as in SciPy.

    `kernel` is rows of numbers or Params, or a 2-D image. Its centre is at `size // 2`.
    Edges: by `mode`. Rounding: once, to the nearest of `type` (the image's by default), halves up and
    saturating. Sums of 8- and 16-bit pixels are exact if the weights are plain fractions, such as ninths.
    """
    return _with_kernel("convolve", Frame.of(image).padded(mode, cval), kernel, type, -1)


def correlate(image: Image, kernel: Any, *, mode: str = "nearest", cval: Real = 0, type: Any = None) -> Func:
    """Like `convolve`, but the kernel is not mirrored, as in OpenCV's `filter2D`.

    Edges: by `mode`. Rounding: as for `convolve`.
    """
    return _with_kernel("correlate", Frame.of(image).padded(mode, cval), kernel, type, 1)


def convolve_separable(
    image: Image,
    kernel_x: Any,
    kernel_y: Any = None,
    *,
    mode: str = "nearest",
    cval: Real = 0,
    type: Any = None,
) -> Func:
    """Convolves with one list of weights along x, and another (by default the same) along y.

    Edges: by `mode`. Rounding: as for `convolve`, with none between the two passes.
    """
    frame = Frame.of(image).padded(mode, cval)
    across = settings.grid("kernel_x", kernel_x, 1, limits.WINDOW)
    down = across if kernel_y is None else settings.grid("kernel_y", kernel_y, 1, limits.WINDOW)
    value, divisor = correlated("convolve_separable", frame, separable(across, down), -1)
    return frame.result("convolve_separable", divided(type_or(frame.type, type), value, divisor))


def box(image: Image, size: Size = 3, *, mode: str = "nearest", cval: Real = 0) -> Func:
    """The mean of a rectangle around each pixel.

    `size` is one number or `(width, height)`. An even one reaches further to the left, or up.
    Edges: by `mode`. Rounding: the exact mean of 8- or 16-bit pixels, to the nearest, halves up.
    """
    frame = Frame.of(image).limiting("size", size, limits.WINDOW).padded(mode, cval)
    width, height = settings.sizes("size", size)
    area, work = width * height, float_for(frame.type)
    if not frame.type.is_float() and frame.type.width <= 16:
        most = (1 << frame.type.width) * (I32.high if isinstance(area, Expr) else area)
        narrowest = U16 if frame.type.is_uint() else I16
        work = next((type for type in (narrowest, I32) if most <= type.high), I64)
    wide = frame.stage("box_wide", cast(work, frame.at()))
    return frame.result("box", divided(frame.type, rectangle("box", wide, width, height, "sum"), area))


def sobel(
    image: Image,
    axis: str | None = None,
    *,
    scale: Real = 1,
    mode: str = "nearest",
    cval: Real = 0,
    type: Any = None,
) -> Func:
    """The strength of edges: the length of the 3x3 Sobel gradient, times `scale`.

    With `axis="x"` or `"y"` it is that derivative alone, and integers become signed and twice as wide.
    The weights are 1, 2, 1, as in OpenCV and SciPy, so a step of 1 gives 4.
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
    return frame.result("sobel", rounded(type_or(result, type), value))


def signed_for(type: Type) -> Type:
    """A type that holds differences of pixels."""
    if type.is_float():
        return type if type.width > 16 else F32
    return I16 if type.width <= 8 else I32 if type.width == 16 else I64
