"""A phase is what a work-group does between barriers: one stored stage, with its inline stages."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence, Set
from functools import cached_property
from typing import NamedTuple, TypeVar

from pipe.autoschedule.gpu.cost.work_item import WorkItemCost, WorkItemCounter
from pipe.autoschedule.gpu.features.coalescing import ThreadSpan
from pipe.autoschedule.gpu.features.stages import LARGEST_PRIVATE, PipelineFeatures
from pipe.autoschedule.gpu.parallelism.scatters import scatters_atomically
from pipe.graph.stage import Definition, Stage
from pipe.ir.node import is_const, walk

T = TypeVar("T", bound=Hashable)

_LENGTHS = (1, 2, 4, 8, 16)
_STARTS = ((4, 1), (1, 4), (4, 4))
_STEPS = (1, 8, 16, 32)
_LONGEST_WHOLE = 16
_MOST_SHARING = 64
"""Code with loops is taken to be no more than this many times shorter than if it shared nothing."""


class Tile(NamedTuple):
    """The register tile of one work-item."""

    sizes: tuple[int, ...]
    """The number of points along each of a phase's variables."""
    steps: int = 1
    """The most steps of a loop over an RVar that are unrolled."""


def hill_climb(start: T, neighbours: Callable[[T], Iterable[T]], cost: Callable[[T], float]) -> T:
    """Hill climbing: takes each change that lowers the cost, until none does."""
    best, least, seen = start, cost(start), {start}
    while True:
        for other in neighbours(best):
            if other not in seen:
                seen.add(other)
                if (new := cost(other)) < least:
                    best, least = other, new
                    break
        else:
            return best


def _beside(options: Sequence[int], value: int) -> list[int]:
    """Gives the next larger and the next smaller of the sorted options."""
    return [n for n in options if n > value][:1] + [n for n in options if n < value][-1:]


class Phase:
    def __init__(
        self,
        features: PipelineFeatures,
        stage: Stage,
        definition: Definition | None,
        inline: Sequence[Stage],
        exclusive: Set[Stage],
    ) -> None:
        """With no `definition`, a work-item runs all of the stage's. `inline` lists consumers first."""
        self.stage, self.definition, self.inline = stage, definition, inline
        self._features, self._exclusive = features, exclusive
        self._items: dict[Tile, WorkItemCost] = {}
        self.best_tiles: dict[Hashable, Tile] = {}
        """A cache of its best tile as a member, for each region and work-group size."""
        self.definitions = [definition] if definition else stage.definitions
        model, first = features.model, self.definitions[0]
        spans = (
            model.bounds.scopes[first].spans
            if definition
            else dict(zip(stage.vars, model.bounds.needed[stage].spans))
        )
        is_kept = features.draft.is_kept(stage)
        self.is_atomic = (
            bool(definition)
            and not is_kept
            and scatters_atomically(model, stage, first, features.gpu, features.strict)
        )
        names = [loop.id for loop in first.nest.loops if not loop.ordered or self.is_atomic]
        if is_kept:
            names = list(spans)
        whole = set() if definition else {stage.vars[d] for d in features.private_extents[stage]}
        channels = set(model.channels(first))
        if self.is_atomic:  # Short RVars, such as those over a splat's corners, stay within a work-item.
            channels |= {name for name in names if model.extent(spans[name]) <= _LONGEST_WHOLE}
        self._dimensions = {
            name: d for d, at in enumerate(features.summaries[first].store.coords) for name, _ in at.slopes
        }
        self.vars = sorted(
            names, key=lambda name: (name in whole, name in channels, self._dimensions.get(name, -1))
        )
        """The variables that run in parallel. The first runs across a work-group, and the second down it."""
        if (turned := self._turned_var([n for n in self.vars if n not in whole | channels])) is not None:
            self.vars.insert(1, self.vars.pop(self.vars.index(turned)))
        self.extents = [model.extent(spans[name]) for name in self.vars]
        self.is_fixed = [name in whole or is_const(spans[name].extent) for name in self.vars]
        self.axes = min(len(set(names) - whole - channels), 2) or min(len(set(names) - whole), 1)
        """How many of the variables are shared among a group's work-items."""
        own_loops = len(names) < len(first.nest.loops) if definition else stage in features.looping
        self._has_loops = own_loops or bool(exclusive)
        self._options = [self._sizes_along(i, name in whole) for i, name in enumerate(self.vars)]
        sizes = (
            options[-1] if name in channels else options[0] for name, options in zip(self.vars, self._options)
        )
        self.smallest = Tile(tuple(sizes))
        """Where a search for the best tile starts."""

    def _turned_var(self, long: Sequence[str]) -> str | None:
        """Gives the variable along the rows of a large source, if that is neither of the first two."""
        features = self._features
        for read in features.summaries[self.definitions[0]].reads if len(long) > 2 else ():
            layout = features.layouts[read.source]
            along = {name for d in layout.strides for name, _ in read.coords[d].slopes}
            is_large = math.prod(layout.extents) >= math.prod(features.layouts[self.stage].extents)
            if is_large and along.isdisjoint(long[:2]) and read.vars >= set(long):
                return next((name for name in long if name in along), None)
        return None

    @cached_property
    def starts(self) -> list[Tile]:
        """Distant tiles to start from, since reuse along one variable may pay only without the others."""
        axes, rest, options = self.axes, self.smallest.sizes[self.axes :], self._options
        planes = {
            tuple(min(n, each[-1]) for n, each in zip(sizes[:axes], options)): None for sizes in _STARTS
        }
        rests = {rest: None} | {
            (*rest[:i], each[-1], *rest[i + 1 :]): None for i, each in enumerate(options[axes:])
        }
        tiles = (Tile((*plane, *others)) for plane in planes for others in rests)
        return [self.smallest, *(tile for tile in tiles if math.prod(tile.sizes) <= LARGEST_PRIVATE)]

    @cached_property
    def most_operations(self) -> int:
        """Bounds the length of one point's code. Unlike the cost, it counts on no sharing between reads."""
        copies, total = Counter[object]([self.stage]), 0
        for stage in (self.stage, *self.inline):
            for definition in self.definitions if stage is self.stage else stage.definitions:
                is_unrolled = stage not in self._features.looping
                count = copies[stage] * (self._features.model.steps(definition) if is_unrolled else 1)
                total += count * len(walk(definition.roots, lambda part: bool(part.free)))
                for source, _ in {(read.ref, read.args) for read in definition.calls}:
                    copies[source] += count * (source is not stage)
        return total

    def _sizes_along(self, i: int, is_whole: bool) -> Sequence[int]:
        extent = self.extents[i]
        if is_whole and i >= self.axes:
            return [extent]
        if i >= self.axes and self.is_fixed[i] and extent <= _LONGEST_WHOLE:
            return [1, extent]
        if self.is_atomic and not i:
            return [1]  # Neighbours mostly update nearby places, and the hardware does those together.
        # The steps of a product may reuse their loads along any variable.
        is_tiled = i < self.axes or (self._has_loops and not self.is_atomic)
        return [length for length in _LENGTHS if length <= extent] if is_tiled else [1]

    def box(self, sizes: Sequence[int]) -> list[int]:
        """Gives the extents of the stage that a tile of these sizes writes."""
        tiled = {self._dimensions.get(name): size for name, size in zip(self.vars, sizes)}
        return [tiled.get(d, extent) for d, extent in enumerate(self._features.layouts[self.stage].extents)]

    def item(self, tile: Tile) -> WorkItemCost:
        """Gives the cost of one work-item with this tile."""
        if tile not in self._items:
            spans = {}
            for i, (name, size, extent) in enumerate(zip(self.vars, tile.sizes, self.extents)):
                moves = i == 0 < self.axes, i == 1 < self.axes, i >= self.axes and size < extent
                spans[name] = ThreadSpan(0, size - 1, *(size * each for each in moves))
            counter = WorkItemCounter(self._features, self.inline, self._exclusive, tile.steps)
            item = self._items[tile] = (
                counter.of_definition(self.stage, self.definition, spans)
                if self.definition
                else counter.of_stage(self.stage, spans)
            )
            if self._has_loops or not self._features.looping.isdisjoint(self.inline):
                copies = math.prod(tile.sizes) * tile.steps
                item.size = max(item.size, copies * self.most_operations / _MOST_SHARING)
        return self._items[tile]

    def fitted(self, tile: Tile) -> Tile:
        """Adapts a tile that was chosen for the same stage with other inline stages."""
        return tile if self._has_loops else Tile(tile.sizes)

    def neighbours(self, tile: Tile) -> Iterator[Tile]:
        """Yields the tiles that are one step from this one."""
        sizes, is_full = tile.sizes, self.item(tile).size > self._features.gpu.largest_work_item
        for i, options in enumerate(self._options):
            most = 0 if is_full else LARGEST_PRIVATE * sizes[i] // math.prod(sizes)
            for size in (n for n in _beside(options, sizes[i]) if n <= max(sizes[i], most)):
                yield Tile((*sizes[:i], size, *sizes[i + 1 :]), tile.steps)
        for steps in _beside(_STEPS, tile.steps) if self._has_loops else ():
            yield Tile(sizes, steps)
        if self.axes == 2:
            for across in _beside(self._options[0], sizes[0]):
                if (down := math.prod(sizes[:2]) // across) in self._options[1]:
                    yield Tile((across, down, *sizes[2:]), tile.steps)
