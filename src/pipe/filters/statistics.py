"""Filters that count or add up the whole image."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from pipe.errors import DefinitionError, InputError
from pipe.filters import limits, settings
from pipe.filters.alpha import Alpha, check_alpha
from pipe.filters.arithmetic import Array, float_for, from_unit, rounded, type_or
from pipe.filters.frame import Frame, Image, Span, i, reusable, x, y
from pipe.filters.settings import Real, Whole
from pipe.ir.types import F64, I64, U8, U16, U64, Type
from pipe.lang import functions as fn
from pipe.lang import reductions
from pipe.lang.casts import cast, f32, f64, i32, u32
from pipe.lang.expr import Expr, Value, Var
from pipe.lang.func import Func
from pipe.lang.inputs import Buffer
from pipe.lang.rdom import RDom

_MOST_BINS_IN_SINGLES = 1 << 20
"""With more, a guess in Float(32) could be off by more than one bin."""


def _every_pixel(frame: Frame) -> tuple[RDom, Expr]:
    pixel = RDom([frame.span(0), frame.span(1)], "pixel")
    return pixel, frame.at(pixel.x, pixel.y)


def _counted(name: str, frame: Frame, bin: Expr, is_counted: Expr | int = 1) -> Func:
    counts = Func(name)
    counts[[i, *frame.vars[2:]]] = u32(0)
    frame.describe(counts)
    counts[[bin, *frame.vars[2:]]] += u32(is_counted)
    return counts


@np.errstate(all="ignore")
def _edges(bins: int, low: float, high: float, type: Type) -> Array:
    return np.linspace(low, high, bins + 1).astype(type.dtype)


def _bin_by_edges(value: Expr, bins: Whole, low: Real, high: Real) -> tuple[Expr, Expr]:
    """The bin of a value, and whether it is in any. As in NumPy, a guess is checked against its edges."""
    type = value.type()
    exact = type if type.is_float() else F64
    edges: Func | Buffer
    density: Real
    if isinstance(bins, Expr) or isinstance(low, Expr) or isinstance(high, Expr):
        edges = Func("histogram_edges")
        start, end = f64(low), f64(high)
        edges[i] = cast(exact, fn.select(i < bins, f64(i) * ((end - start) / f64(bins)) + start, end))
        work, density = F64, f64(bins) / (end - start)
    else:
        edges = Buffer(_edges(bins, low, high, exact), "histogram_edges")
        is_coarse = bins <= _MOST_BINS_IN_SINGLES and 1e-30 < high - low < 1e30
        work, density = float_for(exact) if is_coarse else F64, bins / (high - low)
    place = (cast(work, value) - cast(work, low)) * cast(work, density)
    guess, value = fn.clamp(i32(place), 0, bins - 1), cast(exact, value)
    bin = guess - i32(value < edges[guess]) + i32(value >= edges[guess + 1])
    return fn.clamp(bin, 0, bins - 1), (value >= edges[0]) & (value <= edges[bins])


def _bin_by_level(value: Expr, bins: int, low: float, high: float) -> tuple[Expr, Expr]:
    """Like `_bin_by_edges`, for integers of so few levels that the bin of each can be worked out now."""
    type = value.type()
    levels, level = np.arange(type.low, type.high + 1), i32(value) - int(type.low)
    found = np.minimum(np.searchsorted(_edges(bins, low, high, F64), levels, "right"), bins) - 1
    found[levels > high] = -1
    shift = max(type.width - bins.bit_length() + 1, 0)
    if np.array_equal(found, (levels - type.low) >> shift):
        return level >> shift, Expr(True)
    bin = Buffer(found.astype(np.int32), "histogram_bins")[level]
    return fn.max(bin, 0), bin >= 0


@reusable
def histogram(
    image: Image, bins: Whole = 256, range: tuple[Real, Real] | None = None, *, alpha: bool | None = None
) -> Func:
    """Counts the values in equal `bins`, as UInt(32). The array's shape is `(bins,)`, or `(C, bins)`.

    `range` is by default 0 to 1 for floats, and all of an integer type, so that 8 bits have a bin each.
    Alpha is counted like any other channel.
    Edges: as in NumPy, the last bin holds the top of the range, and NaN and values outside are not counted.
    Rounding: down, to the bin that starts at or below a value. The counts are NumPy's.
    """
    check_alpha(alpha)
    frame, bins = Frame.of(image).limiting("bins", bins, limits.BINS), settings.whole("bins", bins)
    type, (_, value) = frame.type, _every_pixel(frame)
    whole = (0.0, 1.0) if type.is_float() else (float(type.low), type.high + 1.0)
    ends = [settings.real("range", end) for end in settings.pair("range", whole if range is None else range)]
    low, high = (end if isinstance(end, Expr) else float(end) for end in ends)
    wanted = "range must be (low, high), with low below high by a finite amount"
    if isinstance(low, Expr) or isinstance(high, Expr):
        width = f64(high) - f64(low)
        frame = frame.requiring((width > 0) & (width < math.inf), InputError, wanted)
        place = _bin_by_edges(value, bins, low, high)
    elif not 0 < high - low < math.inf:
        raise DefinitionError(f"{wanted}, not {range!r}")
    elif isinstance(bins, int) and not type.is_float() and type.width <= 16:
        place = _bin_by_level(value, bins, low, high)
    else:
        place = _bin_by_edges(value, bins, low, high)
    counts = _counted("histogram", frame, *place)
    for dimension, var in enumerate(frame.vars[2:], 2):
        counts.bound(var, *frame.span(dimension))
    return counts.bound(i, 0, bins)


def _running_total(counts: Func, levels: int, rest: Sequence[Var]) -> Func:
    up_to, level = Func("equalise_up_to"), RDom([(1, levels - 1)], "level")
    up_to[[i, *rest]] = counts[[0, *rest]]
    up_to[[level.x, *rest]] = up_to[[level.x - 1, *rest]] + counts[[level.x, *rest]]
    return up_to


def _finite_range(frame: Frame, colours: Span | None, rest: Sequence[Var]) -> list[Expr]:
    """The least and the greatest finite value of each channel, or of all the `colours` together."""
    work, ends = float_for(frame.type), []
    for name, extreme, neutral in (
        ("low", reductions.minimum, math.inf),
        ("high", reductions.maximum, -math.inf),
    ):
        pixel, value = _every_pixel(frame)
        each, end = Func(f"equalise_{name}s"), Func(f"equalise_{name}")
        value = cast(work, value)
        each[frame.vars[2:]] = extreme(pixel, fn.select(fn.is_finite(value), value, neutral))
        if colours is None:
            ends.append(each[rest])
        else:
            channel = RDom([colours], "channel")
            end[rest] = extreme(channel, each[[channel.x, *rest]])
            ends.append(end[rest])
    return ends


def _equalised(
    levels: Frame, is_counted: Frame | None, type: Type, colours: Span | None, rest: Sequence[Var]
) -> Expr:
    """The share of the pixels that are above the darkest level and up to each one's own, as a type."""
    top, (pixel, level_there) = levels.type.high, _every_pixel(levels)
    weight = 1 if is_counted is None else is_counted.at(pixel.x, pixel.y)
    up_to = _running_total(_counted("equalise_counts", levels, level_there, weight), top + 1, levels.vars[2:])

    def between(low: Value | None, high: Value) -> Expr:
        """How many values are above one level and up to another. All channels' might not fit 32 bits."""

        def count(*place: Value) -> Expr:
            return f32(up_to[[high, *place]] - (0 if low is None else up_to[[low, *place]]))

        if colours is None:
            return count(*rest)
        channel = RDom([colours], "channel")
        return reductions.sum(channel, count(channel.x, *rest), "equalise_all")

    level, darkest, table = RDom([(0, top + 1)], "level"), Func("equalise_darkest"), Func("equalise_table")
    darkest[rest] = reductions.minimum(level, fn.select(between(None, level.x) > 0, level.x, top))
    start = fn.clamp(darkest[rest], 0, top)
    share = between(start, fn.max(i, start)) / between(start, top)
    table[[i, *rest]] = fn.select(between(start, top) > 0, from_unit(type, share), rounded(type, i))
    return Expr(table[[levels.at(), *rest]])


@reusable
def equalise(image: Image, *, per_channel: bool = False, alpha: bool | None = None) -> Func:
    """Spreads the values evenly from 0 to white, as OpenCV's `equalizeHist` does.

    One curve serves all channels, as in scikit-image, unless `per_channel`, which shifts colours. Each plane
    of a stack has its own. An image of one value stays as it is, and so do alpha and NaN. Types other than
    UInt(8) and UInt(16) are counted in 65536 levels, from the image's least finite value to its greatest.
    Edges: none. Rounding: to the nearest, halves up.
    """
    found = Alpha.for_tones("equalise", Frame.of(image), alpha)
    frame, colours = found.frame, None
    if frame.has_channels and not per_channel and not frame.is_stack:
        colours = Span(frame.span(2).min, frame.span(2).extent - found.count)
    type, rest = frame.type, frame.vars[2 if colours is None else 3 :]
    if type in (U8, U16):
        return frame.result("equalise", found.passed_by(_equalised(frame, None, type, colours, rest)))
    (low, high), pixel = _finite_range(frame, colours, rest), cast(float_for(type), frame.at())
    # Halves, so that the widest range of floats does not overflow.
    levels = frame.stage("equalise_levels", from_unit(U16, (pixel / 2 - low / 2) / (high / 2 - low / 2)))
    is_finite = frame.stage("equalise_is_finite", fn.is_finite(pixel)) if type.is_float() else None
    value = _equalised(levels, is_finite, type, colours, rest)
    return frame.result(
        "equalise", found.passed_by(fn.select((high > low) & ~fn.is_nan(pixel), value, frame.at()))
    )


@reusable
def integral(image: Image, *, type: Any = None, alpha: bool | None = None) -> Func:
    """The sum of all pixels up to and including each, in x and in y, as in scikit-image. Alpha is summed too.

    Sums are 64 bits wide unless `type` says otherwise. UInt(32) is quicker and suits shaders; it wraps past
    16 million white 8-bit pixels, but the sum of a smaller rectangle still comes out right.
    Edges: none; OpenCV's has a row and a column of zeros more. Rounding: none for integers.
    """
    check_alpha(alpha)
    frame = Frame.of(image)
    widest = F64 if frame.type.is_float() else U64 if frame.type.is_uint() else I64
    across, down, rest = frame.span(0), frame.span(1), frame.vars[2:]
    sums = frame.result("integral", rounded(type_or(widest, type), frame.at()))
    column, row = (
        RDom([(span.min + 1, span.extent - 1)], name) for span, name in ((across, "u"), (down, "v"))
    )
    sums[[column.x, y, *rest]] += sums[[column.x - 1, y, *rest]]
    sums[[x, row.x, *rest]] += sums[[x, row.x - 1, *rest]]
    return sums
