"""Symbolic coordinates, which tell whether two reads in an unrolled loop body are of the same point."""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping
from typing import NamedTuple

from pipe.autoschedule.accesses import Index, Motion

Loops = frozenset[tuple[int, int]]
"""Reduction loops, each as its depth and its steps. Those that are equal are fused."""


class Base(NamedTuple):
    """A coordinate, but for a constant offset."""

    motion: Motion = Motion.NONE
    """How it differs from lane to lane."""
    step: float = 0
    loops: Loops = frozenset()
    """The loops that change it."""
    reach: float = 0
    """How far those move it."""


Place = tuple[int, float]
"""The number of a Base, and an offset. Base 0 is the constant 0."""
Point = tuple[Place, ...]


class Places:
    """Numbers the bases, so that places are quick to compare."""

    def __init__(self) -> None:
        self.bases = [Base()]
        self._numbers: dict[Hashable, int] = {}

    def number(self, key: Hashable, base: Base) -> int:
        if key not in self._numbers:
            self._numbers[key] = len(self.bases)
            self.bases.append(base)
        return self._numbers[key]

    def of(self, index: Index, scope: Mapping[str, Place]) -> Place:
        """Gives the place of an index, given those of its variables."""
        form, offset, terms = index.form, index.form.offset, list[tuple[int, float, Motion, float]]()
        for name, motion in index.motions.items():
            (number, shift), slope = scope[name], form.slopes.get(name, 0)
            if motion >= Motion.COMPUTED or not slope:  # A shift of the variable is no shift of the index.
                terms.append((number, slope, motion, shift))
            else:
                offset += slope * shift
                terms += [(number, slope, motion, 0)] * (number != 0)
        if not form.others and not terms:
            return 0, math.floor(offset)
        if not form.others and len(terms) == 1 and terms[0][1:3] == (1, Motion.LINEAR):
            return terms[0][0], offset
        if (key := (form.others, tuple(terms))) not in self._numbers:
            parts = [(self.bases[number], slope, motion) for number, slope, motion, _ in terms]
            motions = (max(base.motion, motion) for base, _, motion in parts if base.motion)
            base = Base(
                max(motions, default=Motion.NONE),
                sum(base.step * slope for base, slope, _ in parts),
                frozenset().union(*(base.loops for base, _, _ in parts)),
                sum(base.reach * abs(slope) for base, slope, _ in parts),
            )
            self.number(key, base)
        return self._numbers[key], offset
