"""Sums and extremes over a run of pixels: written out when short, and otherwise in stages or a loop."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

from pipe.filters.frame import Frame
from pipe.filters.settings import Whole
from pipe.lang import functions as fn
from pipe.lang import reductions
from pipe.lang.expr import Expr
from pipe.lang.rdom import RDom

MOST_TAPS = 49
"""A longer sum is a loop, which compiles sooner."""
_RADIX = 4
_COMBINE: dict[str, tuple[Callable[[Expr, Expr], Expr], Callable[..., Expr]]] = {
    "sum": (operator.add, reductions.sum),
    "min": (fn.min, reductions.minimum),
    "max": (fn.max, reductions.maximum),
}


def over(name: str, first: Whole, count: Whole, term: Callable[[Any], Expr], op: str = "sum") -> Expr:
    """Combines `term(k)` for `count` values of `k`, from `first`."""
    combine, loop = _COMBINE[op]
    if isinstance(count, int) and count <= MOST_TAPS:
        return reduce(combine, (term(first + k) for k in range(count)))
    k = RDom([(first, count)], "k")
    return loop(k, term(k.x), name)


def run(name: str, frame: Frame, dimension: int, first: Whole, count: Whole, op: str) -> Expr:
    """Combines `count` pixels in a line, from the offset `first`. A fixed count costs its logarithm."""
    if isinstance(count, Expr):
        return over(name, first, count, lambda k: frame.shifted(dimension, k), op)
    combine, parts, step = _COMBINE[op][0], [], 1
    # Each pixel of `frame` stands for `step` of the original's, and `count` of those are left to cover.
    while count >= 2 * _RADIX:
        parts += [frame.shifted(dimension, first + k * step) for k in range(count % _RADIX)]
        block = reduce(combine, (frame.shifted(dimension, k * step) for k in range(_RADIX)))
        first, count, step = first + count % _RADIX * step, count // _RADIX, step * _RADIX
        frame = frame.stage(f"{name}_by_{step}", block)
    return reduce(combine, parts + [frame.shifted(dimension, first + k * step) for k in range(count)])


def rectangle(name: str, frame: Frame, width: Whole, height: Whole, op: str) -> Expr:
    """An even size reaches one further to the left, or up."""
    rows = frame.stage(f"{name}_rows", run(f"{name}_x", frame, 0, -(width // 2), width, op))
    return run(f"{name}_y", rows, 1, -(height // 2), height, op)
