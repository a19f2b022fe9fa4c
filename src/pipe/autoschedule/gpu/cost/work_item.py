"""Counts what one work-item does, with its inline stages.

Its points are unrolled, and share common values.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cached_property, lru_cache

from pipe.autoschedule.gpu.features.coalescing import MemoryAccess, ThreadSpan
from pipe.autoschedule.gpu.features.stages import LARGEST_PRIVATE, PipelineFeatures
from pipe.autoschedule.gpu.features.stencils import Stencil
from pipe.autoschedule.model import bytes_per_point
from pipe.graph.stage import Definition, Source, Stage

_MOST_FOOTPRINTS = 48
_DRIVER_UNROLLS = 4
_PRIVATE_SCATTER = 6
"""The instructions that it takes to update a private array at a computed index."""


@dataclass
class _Footprint:
    """A box of a source that a work-item needs."""

    spans: Sequence[ThreadSpan]
    copies: float = 1
    """The number of copies of the code, each of which reads a box of its own."""
    steps: float = 1
    """The number of iterations of the loops around the read."""
    most: float = math.inf
    """The points that all copies would read if no two reads coincided."""
    is_data: bool = False
    is_clamped: bool = False

    @property
    def volume(self) -> int:
        return math.prod([span.length for span in self.spans])

    @property
    def points(self) -> float:
        return min(self.copies * self.volume, self.most)

    def take_in(self, other: _Footprint) -> None:
        self.spans = [
            ThreadSpan(min(a.low, b.low), max(a.high, b.high), *a[2:])
            for a, b in zip(self.spans, other.spans)
        ]
        self.copies, self.most = max(self.copies, other.copies), self.most + other.most
        self.is_clamped |= other.is_clamped


@dataclass
class WorkItemCost:
    """The cost of one work-item."""

    work: float = 0
    """The instructions that it executes."""
    size: float = 0
    """The instructions in its code."""
    values: float = 0
    """The number of values that it loads or accumulates, and so may hold in registers at once."""
    widest: float = 0
    """The most values of one stage that its points share."""
    trips: float = 1
    """The number of round trips to memory that must happen one after another."""
    loads: list[MemoryAccess] = field(default_factory=list)
    stores: list[MemoryAccess] = field(default_factory=list)
    private: list[Stage] = field(default_factory=list)
    """The stages that it computes in private arrays, for all of its points together."""
    scattered_bytes: int = 0
    """The size of its private arrays that cannot be registers, and so move to local memory."""
    is_possible: bool = True
    access_counts: dict[Hashable, tuple[float, float, float]] = field(default_factory=dict)
    """A cache of the access counts for each thread layout, which the search asks for many times."""

    @cached_property
    def sources(self) -> frozenset[Source]:
        return frozenset(access.source for access in (*self.loads, *self.stores))


class WorkItemCounter:
    """Computes a work-item's cost by following its reads back through its inline stages.

    Two reads can share values only if they have the same tag, which names the loops and computed coordinates
    on the way to them. With none on the way, the tag is None.
    """

    def __init__(
        self, features: PipelineFeatures, inline: Sequence[Stage], exclusive: Set[Stage], most_steps: int
    ) -> None:
        """`inline` lists consumers first. The `exclusive` stages are read by no other phase."""
        self._features, self._inline, self._exclusive, self._most_steps = (
            features,
            inline,
            exclusive,
            most_steps,
        )
        self._is_inline = set(inline)
        self._pending: dict[Source, dict[tuple[Hashable, Hashable], _Footprint]] = defaultdict(dict)
        self._item = WorkItemCost()

    def of_stage(self, stage: Stage, tile: Mapping[str, ThreadSpan]) -> WorkItemCost:
        """Costs a work-item that runs all of a stage's definitions in registers, and stores once."""
        whole = _Footprint([tile[name] for name in stage.vars])
        self._compute(stage, whole, None, is_private=True)
        self._item.stores.append(self._access(stage, whole))
        return self._finish()

    def of_definition(
        self, stage: Stage, definition: Definition, tile: Mapping[str, ThreadSpan]
    ) -> WorkItemCost:
        """Costs a work-item that runs one definition on the stage's stored values."""
        scope, outer, tag = self._within_loops(
            stage, definition, tile, _Footprint(()), None, self._most_steps
        )
        self._run(definition, scope, outer, tag, None)
        written = self._footprint(self._features.summaries[definition].store, scope, outer)[0]
        self._item.stores.append(self._access(stage, written))
        return self._finish()

    def _finish(self) -> WorkItemCost:
        item = self._item
        for stage in self._inline:
            wanted = self._pending.pop(stage, {})
            if len(wanted) > _MOST_FOOTPRINTS:
                item.size += sum(each.points for each in wanted.values()) * _MOST_FOOTPRINTS
                wanted = {}
            for (tag, _), footprint in wanted.items():
                is_alone = len(wanted) == 1 and tag is None and footprint.volume <= LARGEST_PRIVATE
                is_alone = is_alone and all(_parts(span.across, span.down) == 1 for span in footprint.spans)
                self._compute(stage, footprint, tag, is_private=is_alone and stage in self._exclusive)
            item.is_possible &= stage in item.private or stage.kind in ("map", "reduce")
        for source, wanted in self._pending.items():
            item.loads += [self._access(source, footprint, is_load=True) for footprint in wanted.values()]
        item.trips += any(load.is_data for load in item.loads)
        return item

    def _access(self, source: Source, footprint: _Footprint, is_load: bool = False) -> MemoryAccess:
        layout, item, points = self._features.layouts[source], self._item, footprint.points
        access = MemoryAccess.of(
            source, layout, footprint.spans, points * footprint.steps, footprint.is_data, footprint.is_clamped
        )
        # Each takes an address, and small values are taken out of words or put into them.
        work = access.instructions * (3 if footprint.is_data else 1.5)
        work += access.elements * (min(layout.sizes) < 4)
        item.work, item.size = item.work + work, item.size + work / footprint.steps
        # Drivers overlap the steps of a loop.
        item.values += points * len(layout.sizes) * is_load * (2 if footprint.steps > 1 else 1)
        if footprint.most > 2 * points:
            item.widest = max(item.widest, points * min(sum(layout.sizes) / 4, 1))
        return access

    def _compute(self, stage: Stage, footprint: _Footprint, tag: Hashable, is_private: bool) -> None:
        item, spans = self._item, footprint.spans
        outer = replace(footprint, copies=footprint.points / footprint.volume)
        if footprint.most > 1.5 * footprint.points and not self._features.is_cheap(stage):
            item.widest = max(item.widest, footprint.points * len(stage.types))
        if stage in self._features.looping and is_private:
            whole = self._features.private_extents[stage]
            spans = [ThreadSpan(0, whole[d] - 1) if d in whole else span for d, span in enumerate(spans)]
            item.private.append(stage)
            if stage.kind == "scatter" and self._features.gpu.has_local_memory:
                item.scattered_bytes += _Footprint(spans).volume * bytes_per_point(stage)
            else:
                item.values += _Footprint(spans).volume * len(stage.types)
        elif stage in self._features.looping:
            spans, outer.copies = [ThreadSpan(0, 0, *span[2:]) for span in spans], footprint.points
        for definition in stage.definitions:
            tile = {name: span for name, span in zip(definition.pure, spans) if name}
            most = self._most_steps if is_private else 1
            self._run(definition, *self._within_loops(stage, definition, tile, outer, tag, most), stage)

    def _within_loops(
        self,
        stage: Stage,
        definition: Definition,
        tile: Mapping[str, ThreadSpan],
        outer: _Footprint,
        tag: Hashable,
        most_steps: int,
    ) -> tuple[Mapping[str, ThreadSpan], _Footprint, Hashable]:
        if not definition.domain:
            return tile, outer, tag
        scope, extents, steps = dict(tile), self._features.extents[definition], 1.0
        unrolled = self._features.unrolled_steps(stage, definition, most_steps)
        for name in (axis.name for axis in definition.domain if axis.name not in tile):
            count = unrolled.get(name, 1)
            scope[name] = ThreadSpan(0, count - 1, step=count * (extents[name] > count))
            steps *= max(extents[name] / count, 1)
        if steps == 1:
            return scope, outer, tag
        is_simple = stage.kind == "reduce" and stage not in self._features.compensated
        overlap = _DRIVER_UNROLLS if not unrolled and is_simple else 1
        self._item.trips += outer.copies * outer.steps * steps / overlap
        self._item.work += outer.copies * outer.steps * steps * 4
        return scope, replace(outer, steps=outer.steps * steps), (tag, definition)

    def _run(
        self,
        definition: Definition,
        scope: Mapping[str, ThreadSpan],
        outer: _Footprint,
        tag: Hashable,
        held: Stage | None,
    ) -> None:
        """Adds a definition's instructions and reads. Reads of `held` are free, since it is in registers."""
        summary, item = self._features.summaries[definition], self._item
        size = 0.0
        for instructions, spreads, places in summary.work:
            apart = together = 1
            for name, spread in spreads:
                length = scope[name].length
                apart, together = apart * length, together * (length + spread)
            size += instructions * min(apart * places, together)
        if held and any(coord.is_data for coord in summary.store.coords):
            size += _PRIVATE_SCATTER * _points(scope, scope)
        item.size += size * outer.copies
        item.work += size * outer.copies * outer.steps * summary.slowness
        for stencil in summary.reads:
            if stencil.source is not held:
                footprint, is_shared = self._footprint(stencil, scope, outer)
                own = (tag, stencil.others) if stencil.others else tag
                key = own if is_shared else (tag, id(stencil)), tuple([span[2:] for span in footprint.spans])
                if (known := self._pending[stencil.source].setdefault(key, footprint)) is not footprint:
                    known.take_in(footprint)

    def _footprint(
        self, stencil: Stencil, scope: Mapping[str, ThreadSpan], outer: _Footprint
    ) -> tuple[_Footprint, bool]:
        """Gives the box that a stencil reads, and whether the compiler can see where it overlaps others."""
        frozen, is_inline = stencil.opaque, stencil.source in self._is_inline
        for coord in stencil.coords if is_inline else ():
            frozen = frozen.union(name for name, _ in coord.slopes) if coord.is_clamped else frozen
        spans, is_clamped = [], False
        for coord in stencil.coords:
            low, high, across, down = coord.low, coord.high, 0.0, 0.0
            step = float(coord.is_offset)
            for name, slope in coord.slopes:
                span = scope[name]
                across, down = across + slope * span.across, down + slope * span.down
                step += slope * span.step
                if name not in frozen:
                    first, last = (span.low, span.high) if slope > 0 else (span.high, span.low)
                    slope /= _parts(span.across, span.down)
                    low, high = low + slope * first, high + slope * last
            parts = 1 if frozen else _parts(across, down)
            last = math.ceil(high) if frozen else math.floor(high * parts)
            spans.append(ThreadSpan(math.floor(low * parts), last, across, down, step))
            is_clamped |= coord.is_clamped and bool(across)
        footprint = _Footprint(
            spans,
            outer.copies * _points(scope, frozen),
            outer.steps,
            outer.copies * _points(scope, stencil.vars) * stencil.taps,
            outer.is_data or any(coord.is_data and not coord.slopes for coord in stencil.coords),
            is_clamped,
        )
        return footprint, not frozen


@lru_cache(256)
def _parts(across: float, down: float) -> int:
    """Gives the denominator of a work-item's step, where it is fractional as in upsampling, or else 1."""
    return math.lcm(*(Fraction(move).limit_denominator(1024).denominator for move in (across, down)))


def _points(scope: Mapping[str, ThreadSpan], names: Iterable[str]) -> int:
    return math.prod([scope[name].length for name in names])
