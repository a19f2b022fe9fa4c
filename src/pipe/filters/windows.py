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
_STEPS = (1, 8, 64)
"""The sizes of the blocks that make up a run whose length is a Param."""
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


def _in_blocks(name: str, frame: Frame, dimension: int, step: int, radix: int, op: str) -> Frame:
    """Combines `radix` pixels that each stand for a run of `step`."""
    block = reduce(COMBINE[op][0], (frame.shifted(dimension, k * step) for k in range(radix)))
    return frame.stage(f"{name}_by_{step * radix}", block)


def _run_of_any_length(name: str, frame: Frame, dimension: int, first: Whole, count: Expr, op: str) -> Expr:
    """Loops over pixels, then over blocks of them, and so on. Blocks that no loop reads are not computed."""
    parts = []
    for step in _STEPS:
        few = count if step == _STEPS[-1] else fn.select(count < 2 * _STEPS[1], count, count % _STEPS[1])
        frame = _in_blocks(name, frame, dimension, step // _STEPS[1], _STEPS[1], op) if step > 1 else frame
        k = RDom([(0, few)], "k")
        parts.append(COMBINE[op][1](k, frame.shifted(dimension, first + k.x * step), name))
        first, count = first + few * step, (count - few) // _STEPS[1]
    return reduce(COMBINE[op][0], parts)


def run(name: str, frame: Frame, dimension: int, first: Whole, count: Whole, op: str) -> Expr:
    """Combines `count` pixels in a line, from the offset `first`. The cost is that of the count's logarithm.

    Unlike a running sum, it never takes away what it has added, so no pixel outside the run leaves a trace.
    """
    if isinstance(count, Expr):
        return _run_of_any_length(name, frame, dimension, first, count, op)
    parts, step, end = [], 1, first + count
    # Each pixel of `frame` stands for `step` of the original's, and `count` of those are left to cover.
    while count >= 2 * _RADIX:
        if op == "sum":
            parts += [frame.shifted(dimension, first + k * step) for k in range(count % _RADIX)]
            first += count % _RADIX * step
        frame = _in_blocks(name, frame, dimension, step, _RADIX, op)
        count, step = count // _RADIX, step * _RADIX
    parts += [frame.shifted(dimension, first + k * step) for k in range(count)]
    if op != "sum" and step > 1:  # For an extreme, a last block may overlap the others.
        parts.append(frame.shifted(dimension, end - step))
    return reduce(COMBINE[op][0], parts)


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
