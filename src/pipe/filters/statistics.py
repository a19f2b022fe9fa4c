"""Filters that count or add up the whole image."""

from __future__ import annotations

from typing import Any

from pipe.errors import DefinitionError
from pipe.filters import settings
from pipe.filters.arithmetic import float_for, from_unit, rounded, type_or
from pipe.filters.frame import Frame, Image, i, x, y
from pipe.filters.settings import Real, Whole
from pipe.filters.tones import sparing_alpha
from pipe.ir.types import F64, I64, U8, U16, U64
from pipe.lang import functions as fn
from pipe.lang import reductions
from pipe.lang.casts import cast, f32, i32, u32
from pipe.lang.expr import Expr
from pipe.lang.func import Func
from pipe.lang.rdom import RDom


def _every_pixel(frame: Frame) -> tuple[RDom, Expr]:
    pixel = RDom([frame.span(0), frame.span(1)], "pixel")
    return pixel, frame.at(pixel.x, pixel.y)


def _counted(name: str, frame: Frame, bin: Expr, is_counted: Expr | int = 1) -> Func:
    counts = Func(name)
    counts[[i, *frame.vars[2:]]] = u32(0)
    counts[[bin, *frame.vars[2:]]] += u32(is_counted)
    return counts


def histogram(image: Image, bins: Whole = 256, range: tuple[Real, Real] | None = None) -> Func:
    """Counts the values in equal `bins`, as UInt(32). The array's shape is `(bins,)`, or `(C, bins)`.

    `range` is by default 0 to 1 for floats, and all of an integer type, so that 8 bits have a bin each.
    Edges: as in NumPy, the last bin holds the top of the range, and values outside are not counted.
    Rounding: down, to the bin that starts at or below a value.
    """
    frame, bins = Frame.of(image), settings.whole("bins", bins)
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
    for var, span in zip(counts.args(), [(0, bins), *frame.spans[2:]]):
        if span is not None:
            counts.bound(var, *span)
    return counts


def equalise(image: Image) -> Func:
    """Spreads each channel's values evenly from 0 to white, as OpenCV's `equalizeHist` does.

    A channel of one value stays as it is, and RGBA keeps its alpha. Floats are clipped to 0..1, and counted
    in 65536 levels.
    Edges: none. Rounding: to the nearest, halves up.
    """
    frame = Frame.of(image)
    type, rest = frame.type, frame.vars[2:]
    if not type.is_float() and type not in (U8, U16):
        raise DefinitionError(f"equalise takes UInt(8), UInt(16) or floats, not {type}; cast the image")
    levels = frame.stage("equalise_levels", from_unit(U16, f32(frame.at()))) if type.is_float() else frame
    count = levels.type.high + 1
    counts, up_to = _counted("equalise_counts", frame, _every_pixel(levels)[1]), Func("equalise_up_to")
    level, each = RDom([(1, count - 1)], "level"), RDom([(0, count)], "level")
    up_to[[i, *rest]] = counts[[0, *rest]]
    up_to[[level.x, *rest]] = up_to[[level.x - 1, *rest]] + counts[[level.x, *rest]]
    everything, so_far = up_to[[count - 1, *rest]], up_to[[each.x, *rest]]
    darkest = reductions.minimum(each, fn.select(so_far > 0, so_far, everything), "equalise_darkest")
    share = f32(fn.max(up_to[[i, *rest]], darkest) - darkest) / f32(everything - darkest)
    table = Func("equalise_table")
    same = f32(i) / (count - 1) if type.is_float() else i
    table[[i, *rest]] = fn.select(everything > darkest, from_unit(type, share), rounded(type, same))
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
