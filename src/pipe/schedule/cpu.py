"""Writes the directives for a CPU: tiles in parallel, rows that slide, and vectors along what is dense."""

from __future__ import annotations

import math
from collections.abc import Sequence, Set

from pipe.graph.stage import Definition, Source, Stage
from pipe.ir.linear import terms_of
from pipe.ir.node import Node, is_const, walk
from pipe.schedule.cpu_fusion import Fusion
from pipe.schedule.draft import Draft
from pipe.schedule.groups import Group
from pipe.schedule.machine import Cpu
from pipe.schedule.model import bytes_per_point, depends_on_data, is_gather

_WORTH_THREADS = 200_000
_LONGEST_UNROLLED = 25
_CHAINS = 4
"""Scans that run side by side, to hide the wait for each step."""


def unroll_small_domains(draft: Draft, stage: Stage, most_cost: float) -> bool:
    """Writes out the sums over small fixed windows; tells whether that was all of them."""
    model, is_all = draft.model, True
    for update in stage.updates:
        is_fixed = all(is_const(axis.extent) for axis in update.domain)
        if (
            is_fixed
            and model.steps(update) <= _LONGEST_UNROLLED
            and model.steps(update) * model.costs[update] <= most_cost
        ):
            for axis in update.domain:
                draft.loops(stage, update).unroll(axis.name)
        else:
            is_all = False
    return is_all


class _Writer:
    def __init__(self, draft: Draft, cpu: Cpu, fusion: Fusion) -> None:
        self._draft, self._model, self._cpu, self._fusion = draft, draft.model, cpu, fusion
        self._flat: set[Source] = {
            image for image in self._model.pipeline.images if self._model.is_interleaved(image)
        }
        """What is stored with its channels side by side."""
        self._mixes: set[Stage] = set()
        self._stored_sources: dict[Stage, set[Source]] = {}
        self._widths: dict[Source, set[int]] = {}
        for stage in self._model.pipeline.stages:
            self._survey(stage)

    def _survey(self, stage: Stage) -> None:
        """Finds what a stage reads through its inline producers, and whether its channels are all treated alike."""
        inline, sources = self._fusion.inline, stage.sources()
        within = [source for source in sources if isinstance(source, Stage) and source in inline]
        stored = self._stored_sources[stage] = {s for s in sources if s not in inline}.union(
            *(self._stored_sources[s] for s in within)
        )
        widths = {type.bytes() for each in (stage, *sources) for type in each.types if not type.is_bool()}
        self._widths[stage] = widths.union(*(self._widths[source] for source in within))
        if not self._mixes.isdisjoint(within) or any(self._mixes_channels(d) for d in stage.definitions):
            self._mixes.add(stage)
        has_channels = stage.dimensions >= 3 and stage.vars[2] in self._model.channels(stage.definitions[0])
        may_be_flat = self._model.is_interleaved(stage) or (
            stage not in self._model.pipeline.outputs and bool(stored & self._flat)
        )
        is_free = stage not in inline and stage.name not in self._draft.kept
        if has_channels and may_be_flat and is_free and stage not in self._mixes and stored <= self._flat:
            self._flat.add(stage)

    def _mixes_channels(self, definition: Definition) -> bool:
        channels = set(self._model.channels(definition))
        outside_reads = walk(definition.values, lambda part: part.op != "call")
        if not channels or any(part.op == "var" and part.attr in channels for part in outside_reads):
            return bool(channels)
        return any(not self._is_alike(read, definition, channels) for read in definition.calls)

    @staticmethod
    def _is_alike(read: Node, definition: Definition, channels: Set[str]) -> bool:
        """Whether a read takes each channel from the same channel, at a step of one in x."""
        own = [d for d, name in enumerate(definition.pure) if name in channels]
        steps = (f for part in walk(read.args[:1]) for atom, f in terms_of(part)[0].items() if atom.free)
        is_resampled = any(step != 1 for step in steps) or any(
            part.op == "div" for part in walk(read.args[:1])
        )
        same = all(d < len(read.args) and read.args[d].free == {definition.pure[d]} for d in own)
        return same and not is_gather(read) and not is_resampled

    def _lanes(self, stage: Stage, extent: int) -> int:
        widths, size = self._widths[stage] or {4}, self._cpu.vector_bytes
        lanes = min(size // min(widths), 4 * size // max(widths))
        # Two vectors at a time halve the loop's overhead, and give a reduction two chains of work.
        has_loops = self._fusion.cost[stage] > 100 and any(
            s.updates for s in (stage, *stage.sources()) if isinstance(s, Stage)
        )
        if len(widths) == 1 and (self._fusion.cost[stage] < 30 or has_loops):
            lanes *= 2
        while lanes > 4 and lanes * 4 > extent:
            lanes //= 2
        return lanes

    def _inner_loops(
        self, stage: Stage, definition: Definition, x: str | None, outer: Sequence[str], width: int
    ) -> None:
        """Vectorizes along `x`, and orders the loops so that `outer`, innermost first, are the outermost."""
        model, loops = self._model, self._draft.loops(stage, definition)
        channels, rvars = (
            model.channels(definition),
            [loop.name for loop in definition.nest.loops if loop.reduces],
        )
        rest = [name for name in model.long_vars(definition)[1:] if name not in outer]
        is_scattered = any(map(depends_on_data, definition.coords))
        is_dense = (
            x is not None
            and definition.pure[0] in (model.long_vars(definition)[0], *channels)
            and not is_scattered
        )
        is_flat = (
            stage in self._flat
            and is_dense
            and definition.pure[2] in channels
            and definition.pure[0] not in channels
        )
        interleaves = (
            model.is_interleaved(stage)
            or stage in self._flat
            or not self._flat.isdisjoint(self._stored_sources[stage])
        )
        written_out = (
            channels
            if stage in self._mixes or interleaves or definition.pure[:1] == tuple(channels[:1])
            else []
        )
        others = [name for name in channels if name not in written_out]
        along = [x] if x else []
        order = [*written_out, *(along + rvars if is_dense else rvars + along), *others, *rest, *outer]
        if order != [loop.name for loop in loops._nest.loops]:
            loops.reorder(*order)
        if is_flat and x:
            c, fused = str(definition.pure[2]), self._draft.new_var(definition, "xc")
            written_out, x = [name for name in written_out if name != c], fused
            loops.fuse(c, along[0], fused)
        for name in written_out:
            loops.unroll(name)
        if is_dense and x:
            loops.vectorize(x, self._lanes(stage, width))
        elif x and rvars and not is_scattered and not written_out:
            loops.unroll(x, _CHAINS).reorder(f"{x}.copy", *rvars)

    def _tile_width(self, group: Group, slides: bool) -> int:
        """The widest tile whose stages fit in the cache together."""
        model, (x, *others) = self._model, self._model.long_vars(group.definition)
        width, height = (
            min(group.sizes[x], model.extents(group.definition)[x]),
            group.sizes[others[0]] if others else 1,
        )
        size = 0.0
        for stage, bounds in group.members.items():
            spans = bounds.computed[stage].spans
            share = 1.0
            if slides and len(spans) > 1:
                rows, step = (
                    model.extent(spans[1]),
                    model.extent(model.bounds.computed[stage].spans[1])
                    / model.extents(group.definition)[others[0]],
                )
                share = min(
                    2 ** math.ceil(math.log2(max(rows - (height - 1) * max(round(step), 0.5), 1))) / rows, 1
                )
            size += model.count(spans) * bytes_per_point(stage) * share
        halvings = math.ceil(math.log2(max(2 * size / self._cpu.cache_bytes, 1)))
        return group.sizes[x] if not halvings else max((1 << (width - 1).bit_length()) >> halvings, 128)

    def write_group(self, group: Group) -> None:
        draft, model, stage, definition = self._draft, self._model, group.stage, group.definition
        loops, long, extents = (
            draft.loops(stage, definition),
            model.long_vars(definition),
            model.extents(definition),
        )
        is_parallel = self._cpu.cores > 1 and math.prod(extents.values()) * (
            self._fusion.cost[stage] / math.prod(model.steps(d) for d in stage.definitions) + 2
        ) + sum(model.work(member) for member in group.members) > _WORTH_THREADS
        sizes = dict(group.sizes)
        slides = len(long) > 1 and all(
            is_const(bounds.computed[m].spans[1].extent)
            for m, bounds in group.members.items()
            if m.dimensions > 1
        )
        if group.members:
            if not slides and len(long) > 1:
                sizes[long[1]] = group.sizes[long[1]] = min(sizes[long[1]], 32)
            sizes[long[0]] = self._tile_width(group, slides)
        elif len(long) > 1:
            del sizes[long[0]]
            sizes[long[1]] = min(sizes[long[1]], 32 if extents[long[1]] >= 64 else 1)
        elif long and definition.domain:
            sizes[long[0]] = (
                256
                if definition.pure[0] == long[0] and extents[long[0]] >= 256 * self._cpu.cores
                else 1
                if extents[long[0]] < 64
                else 16
            )
        if not is_parallel and not group.members:
            sizes = {}
        inner = {
            name: draft.new_var(definition, f"{name}_inner")
            for name, size in sizes.items()
            if name in long[:2]
        }
        for name, inside in inner.items():
            loops.split(name, name, inside, sizes[name])
        tiles = [name for name in long if name in sizes]
        rows = [inner[long[1]]] if len(long) > 1 and long[1] in inner else []
        x = inner.get(long[0], long[0]) if long else None
        self._inner_loops(
            stage,
            definition,
            x,
            rows + tiles,
            min(extents[long[0]], sizes.get(long[0], 1 << 30)) if long else 1,
        )
        tile = tiles[0] if len(tiles) == 1 else draft.new_var(definition, "tile")
        for i, name in enumerate(tiles[1:]):
            loops.fuse(tile if i else tiles[0], name, tile)
        if is_parallel and tiles:
            loops.parallel(tile)
        for member, bounds in group.members.items():
            func = draft.func(member)
            if slides:
                func.store_at(draft.func(stage), tile).compute_at(draft.func(stage), rows[0])
            else:
                func.compute_at(draft.func(stage), tile)
            draft.reasons[member.name] = (
                f"read more than once, so kept in {'rows that slide through ' * slides}each tile of {stage.name}"
            )
            self.write_storage(member)
            for each in member.definitions:
                names = model.long_vars(each)
                width = model.extent(bounds.scopes[each].spans[names[0]]) if names else 1
                self._inner_loops(member, each, names[0] if names else None, [], min(width, sizes[long[0]]))

    def write_storage(self, stage: Stage) -> None:
        if stage in self._flat and stage not in self._model.pipeline.outputs:
            x, y, c, *_ = stage.vars
            self._draft.func(stage).reorder_storage(c, x, y)


def schedule_for_cpu(draft: Draft, cpu: Cpu) -> None:
    fusion = Fusion(draft, cpu)
    writer = _Writer(draft, cpu, fusion)
    for stage in fusion.inline:
        draft.reasons[stage.name] = "cheaper to compute where it is read than to store"
    for stage in draft.model.pipeline.stages:
        if stage in fusion.inline:
            unroll_small_domains(draft, stage, 400)
    for group in fusion.groups:
        if group.stage.name in draft.kept:
            draft.keep(group.stage)
            continue
        if group.definition is group.stage.definitions[0]:
            draft.store_at_root(
                group.stage,
                "at the root, since computing it for each tile of its readers would repeat too much",
            )
            writer.write_storage(group.stage)
        writer.write_group(group)
