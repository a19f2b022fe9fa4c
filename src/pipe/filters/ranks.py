"""Filters that pick one of the pixels around each: the least, the greatest or the middle one."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from functools import reduce
from typing import Any

from pipe.errors import DefinitionError
from pipe.filters import limits, settings
from pipe.filters.alpha import check_alpha
from pipe.filters.frame import Frame, Image, Mode, reusable, x, y
from pipe.filters.settings import Real, Size, Whole
from pipe.filters.windows import MOST_TAPS, rectangle, run
from pipe.ir.types import I32, U8, U16, UInt
from pipe.lang import functions as fn
from pipe.lang import reductions
from pipe.lang.casts import cast, reinterpret
from pipe.lang.expr import Expr
from pipe.lang.func import Func
from pipe.lang.rdom import RDom

_LARGEST_NETWORK = 2 * MOST_TAPS


def _under_footprint(name: str, frame: Frame, footprint: Any, op: str) -> Expr:
    """Each row of the footprint is a few runs, and runs of one length share a stage."""
    weights = settings.grid("footprint", footprint, 2, limits.AREA)
    if weights.dtype == object or not weights.any():
        raise DefinitionError("footprint must hold plain numbers or Bools, not all of them zero")
    (height, width), parts = weights.shape, []
    runs: dict[int, Frame] = {}
    for row, cells in enumerate(weights != 0):
        for is_set, group in itertools.groupby(range(width), cells.__getitem__):
            first, *others = group
            if is_set:
                length, label = 1 + len(others), f"{name}_run_{1 + len(others)}"
                if length not in runs:
                    runs[length] = frame.stage(label, run(label, frame, 0, 0, length, op))
                parts.append(runs[length].at(x + (first - width // 2), y + (row - height // 2)))
    return reduce(fn.min if op == "min" else fn.max, parts)


def _extreme(name: str, op: str, frame: Frame, size: Any, footprint: Any) -> Func:
    if footprint is None and getattr(size, "ndim", 0) == 2:
        footprint = size  # Where OpenCV and scikit-image take it.
    if footprint is not None:
        return frame.result(name, _under_footprint(name, frame, footprint, op))
    frame = frame.limiting("size", size, limits.WINDOW)
    return frame.result(name, rectangle(name, frame, *settings.sizes("size", size), op))


@reusable
def erode(
    image: Image,
    size: Size = 3,
    *,
    footprint: Any = None,
    mode: Mode = "nearest",
    cval: Real = 0,
    alpha: bool | None = None,
) -> Func:
    """The least value in a rectangle around each pixel, or under a `footprint` of 0s and 1s.

    `size` is one number or `(width, height)`. The centre is at `size // 2`. Alpha is eroded too.
    Edges: by `mode`. Rounding: none.
    """
    check_alpha(alpha)
    return _extreme("erode", "min", Frame.of(image).padded(mode, cval), size, footprint)


@reusable
def dilate(
    image: Image,
    size: Size = 3,
    *,
    footprint: Any = None,
    mode: Mode = "nearest",
    cval: Real = 0,
    alpha: bool | None = None,
) -> Func:
    """The greatest value in a rectangle around each pixel, or under a `footprint` of 0s and 1s.

    `size` is one number or `(width, height)`. The centre is at `size // 2`, and as in OpenCV the footprint is
    not mirrored. Alpha is dilated too.
    Edges: by `mode`. Rounding: none.
    """
    check_alpha(alpha)
    return _extreme("dilate", "max", Frame.of(image).padded(mode, cval), size, footprint)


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


def _by_network(frame: Frame, width: int, height: int) -> Expr:
    """Each row is sorted once, for all of the windows that it lies in."""
    rows = Func("median_rows")
    rows[frame.vars] = _all_merged([[frame.shifted(0, k - width // 2)] for k in range(width)])
    reads = [rows[[x, y + (k - height // 2), *frame.vars[2:]]] for k in range(height)]
    ranked = [list(read) if width > 1 else [read] for read in reads]
    if width == height == 3:
        low, middle, high = zip(*ranked)
        return _middle_of_three(fn.max(*low), _middle_of_three(*middle), fn.min(*high))
    return _all_merged(ranked)[width * height // 2]


def _by_counting(frame: Frame, width: Whole, height: Whole) -> Expr:
    """Finds the median a bit at a time, by counting the pixels below each guess."""
    type, pixel = frame.type, frame.at()
    bits, top = UInt(max(type.width, 8)), 1 << type.width - 1
    # Keys are unsigned, and in the order of the pixels.
    key = reinterpret(bits, pixel) if type.is_float() else cast(bits, pixel)
    if not type.is_uint():
        key = fn.select(key >= top, ~key, key ^ top) if type.is_float() else key ^ top
    keys, found, area = frame.stage("median_keys", key), cast(bits, 0), width * height
    counter = next((t for t in (U8, U16) if isinstance(area, int) and area <= t.high), I32)
    k = RDom([(-(width // 2), width), (-(height // 2), height)], "k")
    for bit in reversed(range(type.width)):
        guess = found | 1 << bit
        below = reductions.sum(k, cast(counter, keys.at(x + k.x, y + k.y) < guess), f"median_below_{bit}")
        found = frame.stage(f"median_bit_{bit}", fn.select(below <= area // 2, guess, found)).at()
    if type.is_float():
        return reinterpret(type, fn.select(found >= top, found ^ top, ~found))
    return cast(type, found if type.is_uint() else found ^ top)


@reusable
def median(
    image: Image, size: Size = 3, *, mode: Mode = "nearest", cval: Real = 0, alpha: bool | None = None
) -> Func:
    """The middle value in a rectangle around each pixel, for each channel, alpha included.

    `size` is odd: one number or `(width, height)`. Fixed sizes up to 9x9 are by far the quickest.
    Edges: by `mode`. Rounding: none.
    """
    check_alpha(alpha)
    frame = Frame.of(image).limiting("size", size, limits.WINDOW).padded(mode, cval)
    width, height = (settings.odd("size", side) for side in settings.pair("size", size))
    frame = frame.limiting("the window's area", width * height, limits.AREA)
    if isinstance(width, int) and isinstance(height, int) and width * height <= _LARGEST_NETWORK:
        return frame.result("median", _by_network(frame, width, height))
    return frame.result("median", _by_counting(frame, width, height))
