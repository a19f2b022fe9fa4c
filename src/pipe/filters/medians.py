"""The median filter."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Sequence
from functools import reduce
from typing import Any

from pipe.filters import limits, settings
from pipe.filters.alpha import check_alpha
from pipe.filters.arithmetic import rounded, type_or
from pipe.filters.frame import Frame, Image, Mode, reusable
from pipe.filters.settings import Real, Size, Whole
from pipe.filters.windows import MOST_TAPS, area_of
from pipe.ir.types import I32, U8, U16, UInt
from pipe.lang import functions as fn
from pipe.lang import reductions
from pipe.lang.casts import cast, reinterpret
from pipe.lang.expr import Expr
from pipe.lang.func import Func
from pipe.lang.rdom import RDom

_LARGEST_NETWORK = 2 * MOST_TAPS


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


def _by_counting(frame: Frame, sides: Sequence[Whole]) -> Expr:
    """Finds the median a bit at a time, by counting the pixels below each guess."""
    type, pixel = frame.type, frame.at()
    bits, top = UInt(max(type.width, 8)), 1 << type.width - 1
    # Keys are unsigned, and in the order of the pixels.
    key = reinterpret(bits, pixel) if type.is_float() else cast(bits, pixel)
    if not type.is_uint():
        key = fn.select(key >= top, ~key, key ^ top) if type.is_float() else key ^ top
    keys, found, area = frame.stage("median_keys", key), cast(bits, 0), reduce(operator.mul, sides)
    counter = next((t for t in (U8, U16) if isinstance(area, int) and area <= t.high), I32)
    k = RDom([(-(side // 2), side) for side in sides], "k")
    for bit in reversed(range(type.width)):
        guess = found | 1 << bit
        below = reductions.sum(
            k, cast(counter, keys.moved([k[d] for d in range(len(sides))]) < guess), f"median_below_{bit}"
        )
        found = frame.stage(f"median_bit_{bit}", fn.select(below <= area // 2, guess, found)).at()
    if type.is_float():
        return reinterpret(type, fn.select(found >= top, found ^ top, ~found))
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

    `size` is odd: one number, `(width, height)`, or three for a volume. Fixed sizes up to 9x9 are by far the
    quickest.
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
