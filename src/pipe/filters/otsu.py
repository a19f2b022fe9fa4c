"""Otsu's threshold: the level that parts a histogram into the two most distinct classes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from pipe.filters.alpha import Alpha
from pipe.filters.arithmetic import float_for
from pipe.filters.frame import Span, i, stored
from pipe.lang import functions as fn
from pipe.lang import reductions
from pipe.lang.casts import cast, f64, i32, u32
from pipe.lang.expr import Expr, Var
from pipe.lang.func import Func
from pipe.lang.rdom import RDom

_FLOAT_BINS = 256


def _last_dark_bin(counts: Callable[[Expr], Expr], bins: int, rest: Sequence[Var]) -> Expr:
    """The first bin at which the variance between the classes is greatest."""
    up_to, best = Func("otsu_up_to"), Func("otsu_bin")
    every, later = RDom([(0, bins)], "level"), RDom([(1, bins - 1)], "level")
    up_to[[i, *rest]] = counts(i), counts(i) * f64(i)
    up_to[[later.x, *rest]] += up_to[[later.x - 1, *rest]]
    (dark, dark_sum), (count, whole_sum) = up_to[[every.x, *rest]], up_to[[bins - 1, *rest]]
    pairs = dark * (count - dark)
    variance = fn.select(pairs > 0, (dark_sum * count - whole_sum * dark) ** 2 / pairs, 0)
    best[rest] = reductions.argmax(every, variance, "otsu_search")[0]
    return stored(best)[rest]  # A shader could not read the doubles of the search.


def is_above_otsu(alpha: Alpha) -> Expr:
    """Whether each sample is bright. All colours share a level, and so do all planes of a volume."""
    frame, type = alpha.frame, alpha.frame.type
    pooled = {d: frame.span(d) for d in frame.space}
    if frame.has_channels and not frame.is_stack:
        pooled[2] = Span(frame.span(2).min, frame.span(2).extent - alpha.count)
    rest = [var for d, var in enumerate(frame.vars) if d not in pooled]
    pixel = RDom([pooled[d] for d in sorted(pooled)], "pixel")
    point = {d: pixel[k] for k, d in enumerate(sorted(pooled))}
    sample, counts = (
        frame.pixels[[point.get(d, var) for d, var in enumerate(frame.vars)]],
        Func("otsu_counts"),
    )
    counts[[i, *rest]] = u32(0)

    def last_dark_bin(bins: int) -> Expr:
        return _last_dark_bin(lambda bin: f64(counts[[bin, *rest]]), bins, rest)

    if not type.is_float() and type.width <= 16:
        counts[[i32(sample) - int(type.low), *rest]] += 1
        return frame.at() > cast(type, last_dark_bin(1 << type.width) + int(type.low))
    work, low, high = float_for(type), Func("otsu_low"), Func("otsu_high")
    value = cast(work, sample)
    low[rest] = reductions.minimum(pixel, fn.select(fn.is_finite(value), value, math.inf), "otsu_least")
    high[rest] = reductions.maximum(pixel, fn.select(fn.is_finite(value), value, -math.inf), "otsu_greatest")
    step = high[rest] / _FLOAT_BINS - low[rest] / _FLOAT_BINS  # Their difference might overflow.
    bin = fn.clamp(i32((value / 2 - low[rest] / 2) / (step / 2)), 0, _FLOAT_BINS - 1)
    counts[[bin, *rest]] += u32(fn.is_finite(value))
    return cast(work, frame.at()) > low[rest] + (cast(work, last_dark_bin(_FLOAT_BINS)) + 0.5) * step
