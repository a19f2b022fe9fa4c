"""Follows the inputs' chunks through a pipeline, to find how each stage is best cut into chunks."""

from __future__ import annotations

import math
from collections import ChainMap
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

from pipe.analysis.intervals import Intervals
from pipe.analysis.regions import Interval
from pipe.graph.stage import Definition, Source
from pipe.ir.evaluate import Evaluator
from pipe.ir.node import var, walk
from pipe.ir.ops import Op
from pipe.ir.ranges import COORDINATES
from pipe.ir.types import INDEX
from pipe.runtime.partition.survey import Survey

_FAR = 1 << 24
_ENLARGED_POINTS = 1 << 22
"""An enlarged image's chunks grow with it, but only to about this size."""


@dataclass(frozen=True)
class Grid:
    """The chunks along one dimension: those of an input, magnified by `zoom`."""

    edges: tuple[int, ...]
    zoom: float = 1
    tears: tuple[int, ...] = ()
    """Extra edges, at which neighbouring points read places that are far apart."""

    @property
    def largest(self) -> int:
        return max(b - a for a, b in pairwise(self.edges))

    @property
    def step(self) -> float:
        return self.largest * self.zoom

    @property
    def is_unscaled(self) -> bool:
        return 0.7 < self.zoom < 1.4

    def split(self, span: range, dimensions: int = 2) -> list[range]:
        """Cuts a span into chunks. `dimensions` is how many dimensions are cut in all."""
        first, last, step = self.edges[0], self.edges[-1], self.largest
        # Through a pyramid and back, `zoom` is only roughly 1.
        if self.is_unscaled or (span == range(first, last) and self.zoom > 0.2):
            edges = [*range(first, span.start, -step), *self.edges, *range(last, span.stop, step)]
        else:
            most = max(step, round(_ENLARGED_POINTS ** (1 / dimensions)))
            edges = list(span[:: min(max(round(self.step), 1), most)])
        inner = sorted({edge for edge in (*edges, *self.tears) if span.start < edge < span.stop})
        return [range(*ends) for ends in pairwise([span.start, *inner, span.stop])]


Grids = Sequence[Grid | None]
"""A Grid for each dimension, or None where that is all one chunk."""


def finest(grids: Collection[Grid]) -> Grid | None:
    """Picks the grid with the smallest chunks, or an input's own grid if that is close."""
    return min(grids, key=lambda grid: grid.step / (2 if grid.is_unscaled else 1), default=None)


@dataclass(frozen=True)
class Index:
    """One coordinate of a read, along a dimension that is in chunks."""

    source: Source
    dimension: int
    grid: Grid
    interval: Interval
    variables: frozenset[str]


class Probe:
    """Tries out where a definition reads, as its variables take one value or another."""

    def __init__(self, survey: Survey, definition: Definition, grids: Mapping[str, Grids]) -> None:
        evaluate, scope = survey.evaluate, survey.bounds.scopes[definition]
        self._numbers: Any = evaluate.known
        self.spans = {name: range(evaluate(a), evaluate(b) + 1) for name, (a, b) in scope.spans.items()}
        ends = {
            name: Interval(*(var(f"{side} of {name}", INDEX, COORDINATES) for side in Interval._fields))
            for name in self.spans
        }
        intervals = Intervals(ends, survey.analysis.value_of_call)
        found = {
            (read.ref, d, grid, coord): None
            for read in survey.analysis.reads[definition]
            for d, (grid, coord) in enumerate(zip(grids.get(read.ref.name, ()), read.args))
            if grid
        }
        self.indices = [
            Index(source, d, grid, intervals(coord), frozenset(self.spans.keys() & coord.free))
            for source, d, grid, coord in found
        ]

    def reach(self, index: Index, spans: Mapping[str, range]) -> range:
        """Returns the range of an index. A variable that is not in `spans` stays in the middle of its own."""
        known: dict[str, int] = {}
        for name, whole in self.spans.items():
            span = spans.get(name, whole[len(whole) // 2 :][:1])
            known |= {f"low of {name}": span[0], f"high of {name}": span[-1]}
        low, high = map(Evaluator(ChainMap(known, self._numbers)), index.interval)
        return range(low, high + 1)

    def fixed_part(self, index: Index, sweeping: Collection[str]) -> int:
        """Counts the places that an index reaches as `sweeping` run, whatever the other variables are."""
        swept = {name: self.spans[name] for name in sweeping}
        reaches = [
            self.reach(index, dict.fromkeys(self.spans, range(place, place + 1)) | swept)
            for place in (-_FAR, _FAR)
        ]
        reaches.append(self.reach(index, swept))
        return min(reach.stop for reach in reaches) - max(reach.start for reach in reaches)

    def pace(self, index: Index, name: str) -> float:
        """Measures how far an index moves for each step of a variable."""
        span = self.spans[name]
        # In the middle, no edge rule holds it back.
        middle, steps = self.reach(index, {}), max(len(span) // 8, min(len(span) // 4, 8), 1)
        place = span[len(span) // 2] + steps
        further = self.reach(index, {name: range(place, place + 1)})
        pace = abs(further.start + further.stop - middle.start - middle.stop) / 2 / steps
        if pace == 1 or (pace and steps >= 4):
            return pace
        return max(len(self.reach(index, {name: span})) - len(middle), 0) / max(len(span) - 1, 1)

    def grids_of(self, name: str | None) -> Iterator[Grid]:
        """Yields the grid that each read implies for a variable that its index depends on."""
        for index in self.indices:
            if name in index.variables and (pace := self.pace(index, name)):
                yield replace(index.grid, zoom=index.grid.zoom / pace)

    def tears(self, name: str, grid: Grid) -> tuple[int, ...]:
        """Finds where one step of a variable makes a read jump across the image, as `repeat_image` does."""
        found = set()
        for index in self.indices:
            if name in index.variables and any(part.op == Op.SELECT for part in walk(index.interval)):
                for chunk in grid.split(self.spans[name]):
                    found |= self._tear(index, name, range(chunk.start - 1, chunk.stop))
        return tuple(sorted(found - {self.spans[name].start}))

    def _tear(self, index: Index, name: str, span: range) -> set[int]:
        pace, least = math.ceil(self.pace(index, name)), len(self.reach(index, {})) + index.grid.step

        def jumps(part: range) -> bool:
            return len(self.reach(index, {name: part})) > least + pace * len(part)

        while jumps(span) and len(span) > 2:
            first, second = span[: len(span) // 2 + 1], span[len(span) // 2 :]
            span = first if jumps(first) else second
        return {span[1]} if jumps(span) else set()
