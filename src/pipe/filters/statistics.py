"""Filters that count or add up the whole image."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from pipe.errors import DefinitionError
from pipe.filters import limits, settings
from pipe.filters.arithmetic import float_for, from_unit, rounded, type_or
from pipe.filters.frame import Frame, Image, i, x, y
from pipe.filters.settings import Real, Whole
from pipe.filters.tones import sparing_alpha
from pipe.ir.types import F64, I64, U8, U16, U64
from pipe.lang import functions as fn
from pipe.lang import reductions
from pipe.lang.casts import cast, f32, i32, u32
from pipe.lang.expr import Expr, Value, Var
from pipe.lang.func import Func
from pipe.lang.rdom import RDom


def _every_pixel(frame: Frame) -> tuple[RDom, Expr]:
    pixel = RDom([frame.span(0), frame.span(1)], "pixel")
    return pixel, frame.at(pixel.x, pixel.y)


def _counted(name: str, frame: Frame, bin: Expr, is_counted: Expr | int = 1) -> Func:
    counts = Func(name)
    counts[[i, *frame.vars[2:]]] = u32(0)
    frame.describe(counts)
    counts[[bin, *frame.vars[2:]]] += u32(is_counted)
    return counts


def histogram(image: Image, bins: Whole = 256, range: tuple[Real, Real] | None = None) -> Func:
    """Counts the values in equal `bins`, as UInt(32). The array's shape is `(bins,)`, or `(C, bins)`.

    `range` is by default 0 to 1 for floats, and all of an integer type, so that 8 bits have a bin each.
    Edges: as in NumPy, the last bin holds the top of the range, and values outside are not counted.
    Rounding: down, to the bin that starts at or below a value.
    """
    frame, bins = Frame.of(image).limiting("bins", bins, limits.BINS), settings.whole("bins", bins)
    type, (_, value) = frame.type, _every_pixel(frame)
    if range is None and type in (U8, U16) and isinstance(bins, int) and bins <= 1 << 16:
        counts = _counted("histogram", frame, i32(u32(value) * bins >> type.width))
    else:
        whole = (0.0, 1.0) if type.is_float() else (float(type.low), type.high + 1.0)
        low, high = (
            settings.real("range", end) for end in settings.pair("range", whole if range is None else range)
        )
        if not isinstance(low, Expr) and not isinstance(high, Expr) and low >= high:
            raise DefinitionError(f"range must be (low, high), with low below high, not {range!r}")
        value, low, high = (cast(float_for(type), part) for part in (value, low, high))
        bin = fn.clamp(i32((value - low) * cast(value.type(), bins) / (high - low)), 0, bins - 1)
        counts = _counted("histogram", frame, bin, (value >= low) & (value <= high))
    for dimension, var in enumerate(frame.vars[2:], 2):
        counts.bound(var, *frame.span(dimension))
    return counts.bound(i, 0, bins)


def _running_total(counts: Func, levels: int, rest: Sequence[Var]) -> Func:
    up_to, level = Func("equalise_up_to"), RDom([(1, levels - 1)], "level")
    up_to[[i, *rest]] = counts[[0, *rest]]
    up_to[[level.x, *rest]] = up_to[[level.x - 1, *rest]] + counts[[level.x, *rest]]
    return up_to


def equalise(image: Image, *, per_channel: bool = False) -> Func:
    """Spreads the values evenly from 0 to white, as OpenCV's `equalizeHist` does.

    One curve serves all channels, as in scikit-image, unless `per_channel`, which shifts colours. An image of
    one value stays as it is, and RGBA keeps its alpha. Floats are clipped to 0..1, and have 65536 levels.
    Edges: none. Rounding: to the nearest, halves up.
    """
    frame = Frame.of(image)
    type, is_joint = frame.type, frame.has_channels and not per_channel
    if not type.is_float() and type not in (U8, U16):
        raise DefinitionError(f"equalise takes UInt(8), UInt(16) or floats, not {type}; cast the image")
    levels = frame.stage("equalise_levels", from_unit(U16, f32(frame.at()))) if type.is_float() else frame
    top, rest = levels.type.high, frame.vars[3 if is_joint else 2 :]
    up_to = _running_total(
        _counted("equalise_counts", frame, _every_pixel(levels)[1]), top + 1, frame.vars[2:]
    )

    def between(low: Value | None, high: Value) -> Expr:
        """How many values are above one level and up to another. All channels' might not fit 32 bits."""

        def count(*place: Value) -> Expr:
            return f32(up_to[[high, *place]] - (0 if low is None else up_to[[low, *place]]))

        if not is_joint:
            return count(*rest)
        first, extent = frame.span(2)
        channel = RDom([(first, extent - i32(extent == 4))], "channel")
        return reductions.sum(channel, count(channel.x, *rest), "equalise_all")

    level, darkest, table = RDom([(0, top + 1)], "level"), Func("equalise_darkest"), Func("equalise_table")
    darkest[rest] = reductions.minimum(level, fn.select(between(None, level.x) > 0, level.x, top))
    start = fn.clamp(darkest[rest], 0, top)
    share, same = (
        between(start, fn.max(i, start)) / between(start, top),
        f32(i) / top if type.is_float() else i,
    )
    table[[i, *rest]] = fn.select(between(start, top) > 0, from_unit(type, share), rounded(type, same))
    return frame.result("equalise", sparing_alpha(frame, table[[levels.at(), *rest]]))


def integral(image: Image, *, type: Any = None) -> Func:
    """The sum of all pixels up to and including each, in x and in y, as in scikit-image.

    Sums are 64 bits wide unless `type` says otherwise. UInt(32) is quicker and suits shaders; it wraps past
    16 million white 8-bit pixels, but the sum of a smaller rectangle still comes out right.
    Edges: none; OpenCV's has a row and a column of zeros more. Rounding: none for integers.
    """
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
