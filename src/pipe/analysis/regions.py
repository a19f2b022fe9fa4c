"""Intervals and boxes with symbolic ends."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

from pipe.ir.node import FALSE, TRUE, Node
from pipe.ir.ops import Op
from pipe.ir.simplify import maximum, minimum, select


class Interval(NamedTuple):
    """The values from `low` to `high`, both included."""

    low: Node
    high: Node

    @staticmethod
    def starting(low: Node, extent: Node) -> Interval:
        return Interval(low, low + extent - 1)

    @property
    def extent(self) -> Node:
        return self.high - self.low + 1

    def hull(self, other: Interval) -> Interval:
        return Interval(minimum(self.low, other.low), maximum(self.high, other.high))


@dataclass(frozen=True)
class Region:
    """A box, with an interval for each dimension.

    Where `used` is false it is empty and its spans mean nothing.
    """

    spans: tuple[Interval, ...]
    used: Node = TRUE

    def hull(self, other: Region) -> Region:
        if _implies(self.used, other.used):
            self, other = other, self
        if other.used is FALSE:
            return self
        if self.used is other.used:
            return Region(tuple(map(Interval.hull, self.spans, other.spans)), self.used)
        if _implies(other.used, self.used):
            return Region(tuple(map(Interval.hull, self.spans, other._or_else(self))), self.used)
        return Region(
            tuple(map(Interval.hull, self._or_else(other), other._or_else(self))), self.used | other.used
        )

    def intersection(self, other: Region) -> Region:
        spans = (
            Interval(maximum(mine.low, theirs.low), minimum(mine.high, theirs.high))
            for mine, theirs in zip(self.spans, other.spans)
        )
        return Region(tuple(spans), self.used if _implies(self.used, other.used) else self.used & other.used)

    def _or_else(self, other: Region) -> list[Interval]:
        return [
            Interval(select(self.used, mine.low, theirs.low), select(self.used, mine.high, theirs.high))
            for mine, theirs in zip(self.spans, other.spans)
        ]


def _implies(a: Node, b: Node) -> bool:
    while a.op == Op.AND and a is not b:
        if b in a.args:
            return True
        a = a.args[a.args[1].op == Op.AND]
    return a is b or b is TRUE or a is FALSE


def hull(regions: Iterable[Region]) -> Region:
    """Gives the bounding box of some regions."""
    # Regions that are used together merge with no select.
    groups: dict[Node, Region] = {}
    for region in regions:
        groups[region.used] = groups[region.used].hull(region) if region.used in groups else region
    return reduce(Region.hull, groups.values())
