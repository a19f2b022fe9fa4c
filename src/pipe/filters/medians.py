"""The median filter."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

from pipe.filters import limits, settings
from pipe.filters.alpha import check_alpha
from pipe.filters.arithmetic import rounded, type_or
from pipe.filters.frame import Frame, Image, Mode, reusable
from pipe.filters.settings import Real, Size, Whole
from pipe.filters.windows import MOST_TAPS, area_of, in_passes, run
from pipe.ir.types import I32, U8, U16, Type, UInt
from pipe.lang import functions as fn
from pipe.lang import reductions
from pipe.lang.casts import cast, reinterpret, u8
from pipe.lang.expr import Expr
from pipe.lang.func import Func
from pipe.lang.rdom import RDom

_LARGEST_NETWORK = 2 * MOST_TAPS
_LEVEL_COST = 60
"""The counts for one level take as long as counting a window of this many pixels."""
_MOST_BITS_BY_LEVELS = 5
"""A GPU stores the counts of all levels at once, so more would take too much of its memory."""


def _merged(a: Sequence[Expr], b: Sequence[Expr]) -> list[Expr]:
    """Batcher's odd-even merge of two sorted lists. What the median does not depend on is never computed."""
    if not a or not b:
        return [*a, *b]
    if len(a) == len(b) == 1:
        return [fn.min(a[0], b[0]), fn.max(a[0], b[0])]
    (first, *evens), odds = _merged(a[::2], b[::2]), _merged(a[1::2], b[1::2])
    pairs = [value for even, odd in zip(evens, odds) for value in _merged([even], [odd])]
    return [first, *pairs, *evens[len(odds) :], *odds[len(evens) :]]


def _all_merged(lists: Sequence[Sequence[Expr]]) -> Sequence[Expr]:
    half = len(lists) // 2
    return _merged(_all_merged(lists[:half]), _all_merged(lists[half:])) if half else lists[0]


def _middle_of_three(a: Expr, b: Expr, c: Expr) -> Expr:
    return fn.max(fn.min(a, b), fn.min(fn.max(a, b), c))


def _by_network(frame: Frame, sides: Sequence[int]) -> Expr:
    """Each row is sorted once, for all of the windows that it lies in."""
    (across, *others), sorted_rows = (
        [range(-(side // 2), side // 2 + 1) for side in sides],
        Func("median_rows"),
    )
    sorted_rows[frame.vars] = _all_merged([[frame.shifted(0, k)] for k in across])
    ranked = []
    for offsets in itertools.product(*others[::-1]):
        moved = dict(zip(frame.space[::-1], offsets))
        read = sorted_rows[[var + moved[d] if d in moved else var for d, var in enumerate(frame.vars)]]
        ranked.append(list(read) if len(across) > 1 else [read])
    if len(across) == len(ranked) == 3:
        low, middle, high = zip(*ranked)
        return _middle_of_three(fn.max(*low), _middle_of_three(*middle), fn.min(*high))
    return _all_merged(ranked)[math.prod(sides) // 2]


def _counter(most: Whole) -> Type:
    return next((type for type in (U8, U16) if isinstance(most, int) and most <= type.high), I32)


def _bits_by_levels(area: int) -> int:
    """How many bits `_top_bits` should find. Each doubles its cost, and spares counting a window."""
    return min(max(round(math.log2(area / _LEVEL_COST)) + 1, 0), _MOST_BITS_BY_LEVELS)


def _top_bits(keys: Frame, sides: Sequence[Any], bits: int, count: int) -> Expr:
    """The first `count` bits of the median: how many of their levels have few pixels below them.

    A level is the same for every window, so its counts are a box filter.
    """
    levels = replace(keys, spans=(*keys.spans, None))
    level, unit = levels.vars[-1], 1 << bits - count
    is_below = levels.stage("median_is_below", u8(keys.at() < cast(keys.type, level * unit)))

    def line(name: str, frame: Frame, axis: int) -> Expr:
        wide = frame.stage(f"{name}_wide", cast(_counter(math.prod(sides[: axis + 1])), frame.at()))
        return run(name, wide, frame.space[axis], -(sides[axis] // 2), sides[axis], "sum")

    below, k = (
        levels.stage("median_below", in_passes("median", is_below, line)),
        RDom([(1, (1 << count) - 1)], "level"),
    )
    is_low = below.pixels[[*keys.vars, k.x]] <= math.prod(sides) // 2
    return cast(keys.type, reductions.sum(k, u8(is_low), "median_levels")) * unit


def _count_below(name: str, keys: Frame, sides: Sequence[Whole], guess: Expr) -> Expr:
    """Counts in bytes, which are the most lanes, for as many rows as those can hold."""
    spans, width = [(-(side // 2), side) for side in sides], sides[0]
    counter = _counter(reduce(operator.mul, sides))
    if counter is U8 or not isinstance(width, int) or width > U8.high or keys.type is not U8:
        k = RDom(spans, "k")
        return reductions.sum(k, cast(counter, keys.moved([k[d] for d in range(len(sides))]) < guess), name)
    j, k = RDom(spans[:1], "j"), RDom(spans[1:], "k")
    row = reductions.sum(
        j, u8(keys.moved([j.x, *(k[d] for d in range(len(sides) - 1))]) < guess), f"{name}_in_row"
    )
    return reductions.sum(k, cast(counter, row), name)


def _by_counting(frame: Frame, sides: Sequence[Whole]) -> Expr:
    """Finds the median a bit at a time, by counting the pixels below each guess."""
    type, pixel = frame.type, frame.at()
    bits, top = UInt(max(type.width, 8)), 1 << type.width - 1
    # Keys are unsigned, and in the order of the pixels.
    key = reinterpret(bits, pixel) if type.is_float() else cast(bits, pixel)
    if not type.is_uint():
        key = fn.select(key >= top, ~key, key ^ top) if type.is_float() else key ^ top
    keys, found, area = frame.stage("median_keys", key), cast(bits, 0), reduce(operator.mul, sides)
    known = _bits_by_levels(area) if type.width == 8 and isinstance(area, int) else 0
    if known:
        found = frame.stage("median_top_bits", _top_bits(keys, sides, type.width, known)).at()
    for bit in reversed(range(type.width - known)):
        guess = found | 1 << bit
        below = _count_below(f"median_below_{bit}", keys, sides, guess)
        found = frame.stage(f"median_bit_{bit}", fn.select(below <= area // 2, guess, found)).at()
    if type.is_float():
        # Taking the pixel itself, and not its bits from the key, lets a gradient reach it.
        k, picked = RDom([(-(side // 2), side) for side in sides], "k"), Func("median_pixel")
        picked[frame.vars] = cast(type, 0)
        picked[frame.vars] = fn.select(keys.moved(list(k)) == found, frame.moved(list(k)), picked[frame.vars])
        return picked[frame.vars]
    return cast(type, found if type.is_uint() else found ^ top)


@reusable
def median(
    image: Image,
    size: Size = 3,
    *,
    mode: Mode = "nearest",
    cval: Real = 0,
    alpha: bool | None = None,
    type: Any = None,
) -> Func:
    """The middle value in a rectangle around each pixel, for each channel, alpha included.

    `size` is odd: one number, `(width, height)`, or three for a volume. Fixed sizes are the quickest, and
    above 9x9, so are 8-bit pixels.
    Edges: by `mode`. Rounding: none, except to fit `type`.
    """
    check_alpha(alpha)
    frame = Frame.of(image).spanning(size).limiting("size", size, limits.WINDOW).padded(mode, cval)
    sides = [settings.odd("size", side) for side in settings.per_axis("size", size, len(frame.space))]
    frame = frame.limiting("the window's area", area_of(sides), limits.AREA)
    fixed = [side for side in sides if isinstance(side, int)]
    if len(fixed) == len(sides) and math.prod(fixed) <= _LARGEST_NETWORK:
        value = _by_network(frame, fixed)
    else:
        value = _by_counting(frame, sides)
    return frame.result("median", value if type is None else rounded(type_or(frame.type, type), value))
