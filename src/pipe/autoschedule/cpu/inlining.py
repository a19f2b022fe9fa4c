"""Decides, for a CPU, which stages are cheaper to inline than to store. Costs are in simple ops."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Set

from pipe.autoschedule.builder import Draft
from pipe.autoschedule.cpu.channels import mixes_channels, picks_channels
from pipe.autoschedule.cpu.layout import Layout
from pipe.autoschedule.model import Model, bytes_per_point, has_edge_rule, is_linear
from pipe.graph.inputs import Image
from pipe.graph.stage import Definition, Source, Stage
from pipe.ir.linear import split_constant, terms_of
from pipe.ir.node import Node, substitution, walk
from pipe.ir.ops import Op

_ROWS_AT_ONCE = 4
"""The rows of a stencil that are unrolled together, so that they share their loads."""
_ROWS_OF_BYTES = 8
"""The same for a cheap stencil on bytes, whose time goes on unaligned loads and on widening."""
STORE = 5.0
"""The cost of storing a point, with its share of the loop around it."""
_LARGEST_INLINE = 600
_LIGHTEST_UNROLLED = 10
"""The least cost at which rows are unrolled. A cheaper stencil is memory-bound, and best run row by row."""
_LARGEST_UNROLLED = 150
_STRIDED = 1.5
"""How many times more a point costs if its loads are strided along x."""
_SCALAR = 32
"""How many times more a point costs outside a vector."""
_MOST_USES = 64
_Use = tuple[Stage, Definition, tuple[Node, ...]]
"""A stored stage, one of its definitions, and the coordinates at which that reads an inline stage."""


def _is_strided_in_x(read: Node) -> bool:
    return any(
        abs(f) > 1 for part in walk(read.args[:1]) for atom, f in terms_of(part)[0].items() if atom.free
    )


def slicing_rvar(model: Model, stage: Stage) -> str | None:
    """Gives a reduction's outermost RVar if each step reads its own slice of a producer, or else None."""
    if stage.kind != "reduce" or len(stage.updates) > 1 or model.is_unrollable(stage) or stage.dimensions < 2:
        return None
    update = stage.updates[0]
    outermost = {axis.name for axis in update.domain[-1:]}
    own = (read for read in update.calls if read.free.issuperset(model.long_vars(update)))
    picks = (coord for read in own if isinstance(read.ref, Stage) for coord in read.args[2:])
    return outermost.pop() if outermost and any(coord.free == outermost for coord in picks) else None


class Inlining:
    """Inlines the clear cases, from the inputs on. Grouping may later add to `inline`."""

    def __init__(self, draft: Draft, layout: Layout) -> None:
        self._draft, self._model, self._layout = draft, draft.model, layout
        self.inline: set[Stage] = set()
        self.cost: dict[Definition, float] = {}
        """The cost of one step of each definition, with its inline producers."""
        self._stencils: set[Stage] = set()
        """The stages whose neighbouring rows have work in common."""
        self._evaluations: dict[Source, float] = defaultdict(float)
        """How often each stage would be evaluated, if it were inline and its consumers were not."""
        self._uses: dict[Stage, set[_Use] | None] = {}
        stages = self._model.pipeline.stages
        self._read_strided = {
            r.ref for s in stages for d in s.definitions for r in d.calls if _is_strided_in_x(r)
        }
        self._strided_readers: set[Stage] = set()
        for stage in stages:
            for definition in stage.definitions:
                self._count_evaluations(stage, definition)
        for stage in stages:
            self._consider(stage)

    def restart(self, inline: Set[Stage]) -> None:
        """Resets the set of inline stages, to undo what grouping has added."""
        self.inline, self._uses = set(inline), {}

    def rows_at_once(self, stage: Stage) -> int:
        """Gives the number of a stage's rows to unroll together."""
        is_stencil = stage in self._stencils and self.point_cost(stage) <= _LARGEST_UNROLLED
        if not is_stencil or self._model.points(stage) < 1 << 16:
            return 1
        is_light = self.point_cost(stage) <= _LARGEST_UNROLLED / 2
        if is_light and self._is_tall(stage):
            return 2 * _ROWS_AT_ONCE
        return max(self._own_rows(stage) if is_light else 1, _ROWS_AT_ONCE)

    def _is_tall(self, stage: Stage) -> bool:
        """Whether a stencil is taller than the rows that are unrolled together, so more would pay."""
        columns = self._columns(stage, stage.definitions[0]).values()
        return sum(len(set(rows)) > _ROWS_AT_ONCE for rows in columns) > 1

    def _own_rows(self, stage: Stage) -> int:
        """Gives the number of rows that a stage would unroll together if its producers cost nothing."""
        if self._model.costs[stage.definitions[0]] >= _LIGHTEST_UNROLLED:
            return _ROWS_AT_ONCE
        return _ROWS_OF_BYTES if bytes_per_point(stage) == 1 else 1

    def point_cost(self, stage: Stage) -> float:
        """Estimates the cost of one point of a stage, with its updates and its inline producers."""
        if stage.kind in ("scan", "scatter"):
            steps = (
                self.cost[each] * math.prod(self._model.extents(each).values()) for each in stage.definitions
            )
            return sum(steps) / self._model.points(stage)
        return sum(self._model.steps(definition) * self.cost[definition] for definition in stage.definitions)

    def _columns(self, stage: Stage, definition: Definition) -> dict[tuple[object, ...], list[int]]:
        """Groups the reads of a definition that differ only by a row offset, and gives those offsets."""
        columns = defaultdict(list)
        may_share = stage.kind == "map" and self._own_rows(stage) > 1
        y = definition.pure[1] if may_share and stage.dimensions > 1 else None
        for read in definition.calls:
            base, row = split_constant(read.args[1]) if len(read.args) > 1 and is_linear(read) else (None, 0)
            is_column = base is not None and base.op == Op.VAR and base.attr == y
            key = (read.args[0], *read.args[2:]) if is_column else read.args
            columns[read.ref, read.free, *key].append(row if is_column else 0)
        return columns

    def _has_window_down(self, stage: Stage) -> bool:
        """Whether a stage is a small reduction over several rows."""
        if stage.kind != "reduce" or stage.dimensions < 2 or not self._model.is_unrollable(stage):
            return False
        return any(
            is_linear(read) and read.args[1].free > {update.pure[1]}
            for update in stage.updates
            for read in update.calls
            if len(read.args) > 1
        )

    def _times_read(self, stage: Stage, definition: Definition, free: frozenset[object]) -> int:
        """Counts the evaluations of a read that depends on `free`.

        Unrolled channels share one that ignores them.
        """
        is_looped = stage.kind == "reduce" and not slicing_rvar(self._model, stage)
        shared = [] if is_looped else self._model.channels(definition)
        return math.prod(
            n for v, n in self._model.extents(definition).items() if v not in shared or v in free
        )

    def _count_evaluations(self, stage: Stage, definition: Definition) -> None:
        together = self._own_rows(stage)
        for (source, free, *_), rows in self._columns(stage, definition).items():
            assert isinstance(free, frozenset)
            if isinstance(source, Stage) and source is not stage:
                distinct = len({row + i for row in rows for i in range(together)}) / together
                self._evaluations[source] += distinct * self._times_read(stage, definition, free)

    def _uses_of(self, stage: Stage) -> set[_Use] | None:
        """Gives all uses of a stage, or None if there are too many. Its consumers' must be known already."""
        uses: set[_Use] = set()
        for consumer in self._model.pipeline.consumers[stage]:
            is_passed_on = consumer in self.inline and consumer.kind == "map"
            for definition in consumer.definitions:
                reads = [read.args for read in definition.calls if read.ref is stage]
                if not is_passed_on:
                    uses |= {(consumer, definition, coords) for coords in reads}
                elif (theirs := self._uses[consumer]) is None or len(theirs) * len(reads) > _MOST_USES:
                    return None
                else:
                    for host, within, point in theirs:
                        at = substitution(dict(zip(consumer.vars, point)))
                        uses |= {(host, within, tuple(map(at, coords))) for coords in reads}
        return uses

    def evaluations_by_host(self, stage: Stage) -> dict[Definition, float] | None:
        """Counts how often each stored definition would evaluate a stage if it were inline."""
        wanted, stages = {stage}, self._model.pipeline.stages
        for later in stages[stages.index(stage) + 1 :]:
            if later in self.inline and later not in self._uses and not wanted.isdisjoint(later.sources()):
                wanted.add(later)
        for each in reversed([each for each in stages if each in wanted]):
            self._uses[each] = self._uses_of(each)
        if (uses := self._uses[stage]) is None:
            return None
        counts: dict[Definition, float] = defaultdict(float)
        for host, definition, coords in uses:
            free = frozenset().union(*(coord.free for coord in coords))
            counts[definition] += self._times_read(host, definition, free)
        return counts

    def _is_read_strided(self, stage: Stage) -> bool:
        """Whether a stage is read with a stride along x, directly or through inline stages."""
        pending, seen = [stage], {stage}
        while pending and pending[-1] not in self._read_strided:
            new = self.inline.intersection(self._model.pipeline.consumers[pending.pop()]) - seen
            pending += new
            seen |= new
        return bool(pending)

    def _would_deinterleave(self, stage: Stage) -> bool:
        """Whether inlining a stencil on interleaved pixels would make it shuffle channels at every tap."""
        model, readers = self._model, self._model.pipeline.consumers[stage]
        return (
            stage in self._stencils
            and any(map(model.is_interleaved, model.pipeline.images))
            and not mixes_channels(model, stage.definitions[0])
            and any(picks_channels(each, stage) for reader in readers for each in reader.definitions)
        )

    def allows(self, stage: Stage) -> bool:
        """Whether a stage can be inlined without making its consumers' code too large or too slow."""
        is_modest = self.point_cost(stage) <= _LARGEST_INLINE or not self._model.is_unrollable(stage)
        is_seldom_read = self._evaluations[stage] < 0.5 * self._model.points(stage)
        # Strides multiply, and long ones make gathers.
        is_sparse = stage in self._strided_readers and self._is_read_strided(stage)
        is_unfit = (
            self._layout.must_be_stored(stage, self.point_cost(stage), self.repeats(stage))
            or is_sparse
            or self._would_deinterleave(stage)
            or slicing_rvar(self._model, stage) is not None
        )
        return self._draft.may_inline(stage) and (is_modest or is_seldom_read) and not is_unfit

    def repeats(self, stage: Stage) -> float:
        """How often each point would be evaluated, if the stage were inline and its consumers were not."""
        return self._evaluations[stage] / self._model.points(stage)

    def _border_cost(self, stage: Stage) -> float:
        """Estimates what an edge rule adds to each read, since rows begin and end in scalar code."""
        images = [read for read in stage.definitions[0].calls if isinstance(read.ref, Image) and read.args]
        if not stage.dimensions or not any(map(has_edge_rule, images)):
            return 0
        inside = self._model.number("extent", images[0].ref.name, 0)
        return _SCALAR * max(1 - inside / self._model.extent(self._model.bounds.computed[stage].spans[0]), 0)

    def pays(self, stage: Stage, storing: float, times: float = 1) -> bool:
        """Whether inlining a stage costs no more than storing it, at `storing` for each point.

        Its consumers are evaluated that many `times`.
        """
        repeats, cost = self.repeats(stage) * times, self.point_cost(stage) + self._border_cost(stage)
        strided = _STRIDED if stage in self._read_strided else 1
        return self.allows(stage) and repeats * cost * strided <= cost + storing + repeats

    def _consider(self, stage: Stage) -> None:
        for definition in stage.definitions:
            inlined = [read.ref for read in definition.calls if read.ref in self.inline]
            self.cost[definition] = self._model.costs[definition] + sum(
                self.point_cost(s) - 1 for s in inlined
            )
            has_columns = any(len(set(rows)) > 1 for rows in self._columns(stage, definition).values())
            if stage.kind == "map" and (has_columns or not self._stencils.isdisjoint(inlined)):
                self._stencils.add(stage)
            if any(map(_is_strided_in_x, definition.calls)) or not self._strided_readers.isdisjoint(inlined):
                self._strided_readers.add(stage)
        if (stage.compute == "inline" and self._draft.may_inline(stage)) or self.pays(stage, STORE):
            self.inline.add(stage)
            self._stencils.update([stage] * self._has_window_down(stage))
