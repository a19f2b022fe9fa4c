"""Writes a stage's innermost loops for a CPU: it vectorizes the dense dimension, and unrolls channels."""

from __future__ import annotations

import math
from collections.abc import Sequence

from pipe.analysis.reductions import as_reduction
from pipe.autoschedule.builder import Draft
from pipe.autoschedule.cpu.channels import is_look_up, is_uniform, mixes_channels
from pipe.autoschedule.cpu.inlining import Inlining
from pipe.autoschedule.cpu.layout import Layout
from pipe.autoschedule.model import depends_on_data, has_edge_rule, is_gather
from pipe.graph.stage import Definition, Source, Stage
from pipe.ir.node import Node, is_const, walk
from pipe.schedule.machine import Cpu

_CHAINS = 4
"""The number of scans that are interleaved, to hide the latency of each step."""
_SCATTER_LANES = 8
_FEWEST_LANES = 16
_MOST_ROWS_UNROLLED = 16


def _is_irregular_gather(read: Node) -> bool:
    """Whether a read is a gather that is neither a table lookup nor evenly strided."""
    from_floats = any(part.type.is_float() and part.free for part in walk(read.args))
    return (is_gather(read) or from_floats) and not is_look_up(read)


def _is_short(definition: Definition, rvar: str, most: int = _SCATTER_LANES) -> bool:
    return any(a.name == rvar and is_const(a.extent) and a.extent.attr <= most for a in definition.domain)


class Vectors:
    """Chooses each stage's vector width, loop order and storage order."""

    def __init__(self, draft: Draft, cpu: Cpu, inlining: Inlining, layout: Layout) -> None:
        self._layout = layout
        self._draft, self._model, self._cpu, self._inlining = draft, draft.model, cpu, inlining
        self._fused_channels: set[Source] = set(
            filter(self._model.is_interleaved, self._model.pipeline.images)
        )
        """The sources with interleaved channels that are vectorized along x and c as one row."""
        self._mixes: set[Stage] = set()
        """The stages whose channels are not all treated alike."""
        self._loaded: dict[Stage, set[Source]] = {}
        """The sources that each stage loads, directly or through inline producers, other than lookup tables.
        """
        self._widths: dict[Stage, set[int]] = {}
        """The sizes in bytes of the types that each stage computes in."""
        self._has_loops: set[Stage] = set()
        self._has_gathers: set[Stage] = set()
        self._has_tables: set[Stage] = set()
        self._has_edges: set[Stage] = set()
        for stage in self._model.pipeline.stages:
            self._collect_traits(stage)

    def _collect_traits(self, stage: Stage) -> None:
        model, sources = self._model, stage.sources()
        inlined = [
            source for source in sources if isinstance(source, Stage) and source in self._inlining.inline
        ]

        def is_weight(read: Node, definition: Definition) -> bool:
            is_picture = None not in definition.pure and stage.name not in self._layout.rvars
            return is_picture and stage.dimensions > 2 and is_uniform(read, definition)

        streams = {
            read.ref
            for each in stage.definitions
            for read in each.calls
            if not (is_look_up(read) or is_weight(read, each))
        }
        loaded = self._loaded[stage] = streams.difference(inlined, [stage]).union(
            *(self._loaded[s] for s in inlined if s in streams)
        )
        widths = {type.bytes() for each in (stage, *sources) for type in each.types if not type.is_bool()}
        self._widths[stage] = widths.union(*(self._widths[source] for source in inlined))
        reads = [read for definition in stage.definitions for read in definition.calls]
        # A stage has the traits of its inline producers, as well as its own.
        for trait, is_own in (
            (self._has_loops, not model.is_unrollable(stage)),
            (self._has_gathers, any(map(_is_irregular_gather, reads))),
            (self._has_edges, any(map(has_edge_rule, reads))),
            (self._has_tables, any(map(is_look_up, reads))),
            (self._mixes, any(mixes_channels(model, definition) for definition in stage.definitions)),
        ):
            if is_own or not trait.isdisjoint(inlined):
                trait.add(stage)
        has_channels = stage.dimensions >= 3 and model.channels(stage.definitions[0]) == [stage.vars[2]]
        is_ours = stage not in self._inlining.inline and not self._draft.is_kept(stage)
        follows = model.is_interleaved(stage) if stage in model.pipeline.outputs else bool(loaded)
        if (
            has_channels
            and is_ours
            and follows
            and stage not in self._mixes
            and loaded <= self._fused_channels
        ):
            self._fused_channels.add(stage)

    def is_deep(self, stage: Stage) -> bool:
        """Whether a stage loads from a source that has dimensions besides x, y and channels."""
        return any(
            self._model.long_vars(source.definitions[0])[2:]
            if isinstance(source, Stage)
            else source.dimensions > 3
            for source in self._loaded[stage]
        )

    def _lanes(self, stage: Stage, width: int, channels: int, is_exact: bool) -> int:
        widths, size = self._widths[stage] or {4}, self._cpu.vector_bytes
        lanes = min(size // min(widths), 4 * size // max(widths))
        if stage in self._has_gathers:  # Their indices and masks take registers too.
            lanes = min(lanes, 2 * size // max(*widths, 4))
        # More vectors at a time hide a light loop's overhead, and give a reduction several chains of work.
        if len(widths) == 1:
            rows = self._inlining.rows_at_once(stage)
            cost = self._inlining.point_cost(stage) * rows
            if stage in self._has_loops:
                lanes *= 8 if rows == channels == 1 and not stage.updates else 4
            elif channels == 1 and stage not in self._has_gathers and stage not in self._has_tables:
                lanes *= 4 if cost < 10 else 2 if cost < 60 else 1
        # A row's ends are scalar under an edge rule, and a guessed width may be too high.
        is_exact = stage not in self._has_edges and (is_exact or self._model.has_known_shape)
        while lanes > 4 and lanes * (1 if stage in self._has_loops or is_exact else 4) > width:
            lanes //= 2
        return lanes

    def _order_for_gathers(self, stage: Stage) -> list[str]:
        """Gives a storage order that makes the values gathered from a small grid adjacent, or []."""
        model, channels = self._model, self._model.channels(stage.definitions[0])
        readers = [d for each in model.pipeline.consumers[stage] for d in each.definitions]
        reads = [read for definition in readers for read in definition.calls if read.ref is stage]
        looked_up = {d for read in reads for d, coord in enumerate(read.args) if depends_on_data(coord)}
        if len(looked_up) != 1 or not reads or not all(map(is_gather, reads)) or stage.updates:
            return []
        (d,), extents = looked_up, model.extents(stage.definitions[0])
        run = len({read.args[d] for read in reads}) * math.prod(extents[name] for name in channels)
        is_small = model.points(stage) <= max(math.prod(model.extents(each).values()) for each in readers)
        first = list(dict.fromkeys([*channels, stage.vars[d]]))
        is_worth_it = d and run >= 4 and is_small and stage not in model.pipeline.outputs
        return [*first, *(name for name in stage.vars if name not in first)] if is_worth_it else []

    def _write_scatter(self, stage: Stage, definition: Definition, x: str | None, width: int) -> None:
        """Vectorizes the coordinates of a scatter, along x if it can, where lanes seldom hit the same bin."""
        loops, innermost = self._draft.loops(stage, definition), definition.nest.loops[0]
        reduction = as_reduction(stage, definition)
        is_long = (
            innermost.reduces and self._model.extents(definition).get(innermost.id, 0) >= 8 * _SCATTER_LANES
        )
        if x and width >= 4 * _SCATTER_LANES:
            loops.vectorize(x, _SCATTER_LANES)
        elif reduction and reduction.ops and is_long and not any(type.is_float() for type in stage.types):
            loops.atomic().vectorize(innermost.name, 2 * _SCATTER_LANES)

    def write_storage(self, stage: Stage) -> None:
        func, order = self._draft.func(stage), self._order_for_gathers(stage) or list(stage.vars)
        if stage in self._fused_channels:
            x, y, c, *rest = stage.vars
            order = [c, x, y, *rest]
        if stage not in self._model.pipeline.outputs and order != [each.name() for each in func.args()]:
            func.reorder_storage(*order)

    def write_inline(self, stage: Stage) -> None:
        """Unrolls the innermost loop of a long inline reduction, if it has only a few steps."""
        for update in () if self._model.is_unrollable(stage) else stage.updates:
            for loop in update.nest.loops[:1]:
                if _is_short(update, loop.id, _CHAINS):
                    self._draft.loops(stage, update).unroll(loop.name)

    def _write_vector_reduction(
        self, stage: Stage, update: Definition, rvar: str, outer: Sequence[str]
    ) -> None:
        """Vectorizes an update along an RVar. Several vectors at a time give it several accumulators."""
        model, loops = self._model, self._draft.loops(stage, update)
        extent, widths = model.extents(update)[rvar], self._widths[stage] or {4}
        channels = [name for name in model.channels(update) if name not in outer]
        is_interleaved = not self._fused_channels.isdisjoint(self._loaded[stage])
        inner = channels if is_interleaved else []
        vectors = 1 if inner else 4 if len(widths) == 1 else 2
        lanes = self._cpu.vector_bytes // min(widths) * vectors
        while lanes > extent or (lanes > _FEWEST_LANES and extent % lanes > extent / 16):
            lanes //= 2
        ids = [rvar, *(axis.name for axis in update.domain if axis.name != rvar)]
        names = {loop.id: loop.name for loop in update.nest.loops}
        rvars = [names[id] for id in ids]
        placed = {*inner, *rvars, *outer}
        rest = [loop.name for loop in loops._nest.loops if loop.name not in placed]
        loops.atomic().reorder(*inner, *rvars, *rest, *outer).vectorize(rvars[0], lanes)
        for name in inner:
            loops.unroll(name)
        if lanes == extent and rvars[1:] and _is_short(update, ids[1], _MOST_ROWS_UNROLLED):
            loops.unroll(rvars[1])

    def write_loops(
        self,
        stage: Stage,
        definition: Definition,
        x: str | None,
        width: int,
        unrolled: Sequence[str],
        outer: Sequence[str],
        lanes: int | None = None,
        is_exact: bool = False,
    ) -> None:
        """Vectorizes the loop `x`, of about `width` steps. `unrolled` go inside it, and `outer` outside.

        `is_exact` tells that the width is a tile's, and so no guess.
        """
        if definition.domain and (rvar := self._layout.rvars.get(stage.name)):
            self._write_vector_reduction(stage, definition, rvar, [*unrolled, *outer])
            return
        model, loops = self._model, self._draft.loops(stage, definition)
        long, placed = model.long_vars(definition), {*unrolled, *outer}
        channels = [name for name in model.channels(definition) if name not in placed]
        rvars = [loop.name for loop in definition.nest.loops if loop.reduces and loop.name not in placed]
        is_scatter = any(map(depends_on_data, definition.coords))
        is_dense = x is not None and definition.pure[0] is not None and not is_scatter
        lie_together = model.is_interleaved(stage) or not self._fused_channels.isdisjoint(
            [stage, *self._loaded[stage]]
        )
        is_inner = stage in self._mixes or lie_together or list(definition.pure[:1]) == channels[:1]
        is_inner = is_inner or bool(self._order_for_gathers(stage))
        inner, others = (channels, []) if is_inner else ([], channels)
        along = [x] if x else []
        rest = [name for name in long[1:] if name not in placed]
        # A Var that the values do not depend on goes inside, so that what they read is fetched once.
        used = frozenset().union(*(value.free for value in definition.values))
        rest.sort(key=lambda name: name in used or not used)
        is_across = is_dense or (is_scatter and width >= 4 * _SCATTER_LANES)
        if is_scatter and is_across and rvars and not unrolled and _is_short(definition, rvars[0]):
            unrolled = [rvars.pop(0)]  # Its steps share their strided loads.
        is_flat = bool(x) and is_dense and stage in self._fused_channels and inner == [definition.pure[2]]
        innermost = [*unrolled, *inner] if is_flat else [*inner, *unrolled]
        order = [*innermost, *(along + rvars if is_across else rvars + along), *others, *rest, *outer]
        if order != [loop.name for loop in loops._nest.loops]:
            loops.reorder(*order)
        if x and is_flat:
            fused = self._draft.new_var(stage, "xc")
            loops.fuse(inner[0], x, fused)
            x, inner, width = fused, [], width * model.extents(definition)[inner[0]]
        for name in (*unrolled, *inner):
            loops.unroll(name)
        if x and is_dense:
            side_by_side = math.prod(model.extents(definition)[name] for name in inner)
            span = model.bounds.scopes[definition].spans[long[0]].extent
            if (
                is_const(span)
                and not is_flat
                and span.attr * stage.types[0].bytes() <= self._cpu.vector_bytes
            ):
                lanes = span.attr  # One vector holds the whole loop.
            loops.vectorize(x, lanes or self._lanes(stage, width, side_by_side, is_exact))
        elif is_scatter and definition.nest.loops:
            self._write_scatter(stage, definition, x, width)
        elif x and rvars and not inner:
            chain = self._draft.new_var(stage, "chain")
            loops.split(x, x, chain, _CHAINS).reorder(chain, *rvars).unroll(chain)
