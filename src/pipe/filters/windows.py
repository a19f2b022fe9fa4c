"""Sums and extremes over a run of pixels: written out when short, and otherwise in stages or a loop."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

from pipe.filters.frame import Frame
from pipe.filters.settings import Real, Whole
from pipe.lang import functions as fn
from pipe.lang import reductions
from pipe.lang.casts import f32
from pipe.lang.expr import Expr
from pipe.lang.rdom import RDom

MOST_TAPS = 49
"""A longer sum is a loop, which compiles sooner."""
PASSES = ("rows", "planes")
"""Names for what a separable filter has made after x, and after y."""
_RADIX = 4
COMBINE: dict[str, tuple[Callable[[Expr, Expr], Expr], Callable[..., Expr]]] = {
    "sum": (operator.add, reductions.sum),
    "min": (fn.min, reductions.minimum),
    "max": (fn.max, reductions.maximum),
}


def area_of(sides: Sequence[Whole]) -> Real:
    """The pixels in a window, to check against a limit. With a Param it is a float, which cannot overflow."""
    area: Real = math.prod(f32(side) if isinstance(side, Expr) else side for side in sides)
    return area


def over(name: str, first: Whole, count: Whole, term: Callable[[Any], Expr], op: str = "sum") -> Expr:
    """Combines `term(k)` for `count` values of `k`, from `first`."""
    combine, loop = COMBINE[op]
    if isinstance(count, int) and count <= MOST_TAPS:
        return reduce(combine, (term(first + k) for k in range(count)))
    k = RDom([(first, count)], "k")
    return loop(k, term(k.x), name)


def run(name: str, frame: Frame, dimension: int, first: Whole, count: Whole, op: str) -> Expr:
    """Combines `count` pixels in a line, from the offset `first`. A fixed count costs its logarithm."""
    if isinstance(count, Expr):
        return over(name, first, count, lambda k: frame.shifted(dimension, k), op)
    combine, parts, step = COMBINE[op][0], [], 1
    # Each pixel of `frame` stands for `step` of the original's, and `count` of those are left to cover.
    while count >= 2 * _RADIX:
        parts += [frame.shifted(dimension, first + k * step) for k in range(count % _RADIX)]
        block = reduce(combine, (frame.shifted(dimension, k * step) for k in range(_RADIX)))
        first, count, step = first + count % _RADIX * step, count // _RADIX, step * _RADIX
        frame = frame.stage(f"{name}_by_{step}", block)
    return reduce(combine, parts + [frame.shifted(dimension, first + k * step) for k in range(count)])


def in_passes(name: str, frame: Frame, one_pass: Callable[[str, Frame, int], Expr]) -> Expr:
    """Applies a separable filter. Each pass takes a name, the result so far, and the number of its axis."""
    value = one_pass(f"{name}_x", frame, 0)
    for axis in range(1, len(frame.space)):
        frame = frame.stage(f"{name}_{PASSES[axis - 1]}", value)
        value = one_pass(f"{name}_{'xyz'[axis]}", frame, axis)
    return value


def rectangle(name: str, frame: Frame, sides: Sequence[Whole], op: str, is_mirrored: bool = False) -> Expr:
    """Combines the pixels of a rectangle or a box. An even side reaches further back, unless mirrored."""

    def line(label: str, frame: Frame, axis: int) -> Expr:
        side = sides[axis]
        return run(label, frame, frame.space[axis], -((side - 1 if is_mirrored else side) // 2), side, op)

    return in_passes(name, frame, line)
