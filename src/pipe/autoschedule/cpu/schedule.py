"""Writes the directives for a CPU: parallel tiles, with sliding windows of their producers' rows."""

from __future__ import annotations

import math
from collections.abc import Sequence

from pipe.analysis.inequalities import upper_bound
from pipe.autoschedule.builder import Draft
from pipe.autoschedule.cpu.grouping import Grouping
from pipe.autoschedule.cpu.inlining import slicing_rvar
from pipe.autoschedule.cpu.layout import Layout
from pipe.autoschedule.cpu.planes import roots_by_plane
from pipe.autoschedule.cpu.register_tiles import RegisterTile
from pipe.autoschedule.cpu.scans import scan_direction, transposed_block, write_transposed
from pipe.autoschedule.cpu.vectors import Vectors
from pipe.autoschedule.groups import Group
from pipe.autoschedule.model import bytes_per_point
from pipe.graph.inputs import Image
from pipe.graph.stage import Definition, Stage
from pipe.ir.node import is_const, walk
from pipe.ir.ops import Op
from pipe.schedule.machine import Cpu

_WORTH_THREADS = 400_000
_SHORT_STRIP = 32
_LONGEST_CIRCULAR_BUFFER = 1 << 13
_NARROWEST_TILE = 128
_MOST_STEPS_UNROLLED = 9
_MOST_ROUNDS = 6
_WIDEST_MEMBER = 1 << 12
_NEAREST_CACHE = 32 << 10


class _GroupWriter:
    """Sizes one group's tiles, and writes the directives of its stage and its members."""

    def __init__(self, draft: Draft, cpu: Cpu, grouping: Grouping, vectors: Vectors, group: Group) -> None:
        inlining, self._layout, self._blocked = (
            grouping.inlining,
            grouping.layout,
            grouping.blocked.get(group),
        )
        self._draft, self._model, self._cpu = draft, draft.model, cpu
        self._inlining, self._vectors, self._group = inlining, vectors, group
        self._sliced = self._sliced_members()
        self._transposed = [
            m for m in group.members if group.is_strip and scan_direction(self._model, m) == 0
        ]
        self._long = self._model.long_vars(group.definition)
        self._extents = self._model.extents(group.definition)
        heights = [
            b.computed[member].spans[1].extent for member, b in group.members.items() if member.dimensions > 1
        ]
        # A circular buffer of rows needs a length that does not depend on Params.
        can_fold = bool(heights) and max(map(upper_bound, heights)) <= _LONGEST_CIRCULAR_BUFFER
        can_fold = can_fold and not any(map(self._jumps_between_rows, (group.stage, *group.members)))
        self._slides = (
            len(self._long) > 1
            and can_fold
            and not (group.is_strip or group.is_square or self._sliced or self._blocked)
        )
        self._step = (
            max(map(inlining.rows_at_once, (group.stage, *group.members))) if len(self._long) > 1 else 1
        )
        work = math.prod(self._extents.values()) * (inlining.cost[group.definition] + 2)
        self._is_parallel = (
            cpu.cores > 1 and work + sum(map(self._model.work, group.members)) > _WORTH_THREADS
        )

    def _jumps_between_rows(self, stage: Stage) -> bool:
        """Whether a stage reads a member's rows out of order, so that a sliding window would start afresh."""
        reads = (read for each in stage.definitions for read in each.calls if isinstance(read.ref, Stage))
        rows = walk(coord for read in reads if read.ref in self._group.members for coord in read.args[1:2])
        return any(part.op == Op.MOD for part in rows)

    def _sliced_members(self) -> dict[Stage, Stage]:
        """Maps each member that a reduction reads one slice at a time to that reduction."""
        model, members, found = self._model, self._group.members, dict[Stage, Stage]()
        for stage in reversed(model.pipeline.stages):
            if (stage in members or stage in self._inlining.inline) and model.long_vars(stage.definitions[0])[
                2:
            ]:
                hosts = {found.get(consumer, consumer) for consumer in model.pipeline.consumers[stage]}
                host = hosts.pop()
                is_sliced = host in members and slicing_rvar(model, host) is not None
                if (
                    is_sliced
                    and not hosts
                    and all(read.ref is not stage for read in host.definitions[0].calls)
                ):
                    found[stage] = host
        return {stage: host for stage, host in found.items() if stage in members}

    def _rows_per_row(self, member: Stage) -> float:
        """Gives the number of a member's rows for each row of the group's stage."""
        return self._model.extent(self._model.bounds.computed[member].spans[1]) / self._extents[self._long[1]]

    def _bytes_in_use(self, height: int) -> float:
        """Estimates the working set of the members in one tile of this height."""
        total = 0.0
        for member, bounds in self._group.members.items():
            spans, share = bounds.computed[member].spans, 1.0
            if len(self._long) > 1 and len(spans) > 1:
                rows = self._model.extent(spans[1])
                left_out = self._group.sizes[self._long[1]] - (self._step if self._slides else height)
                held = max(rows - left_out * max(round(self._rows_per_row(member)), 0.5), 1)
                share = min((2 ** math.ceil(math.log2(held)) if self._slides else held) / rows, 1)
            if host := self._sliced.get(member):
                share /= self._model.extents(host.updates[0])[host.updates[0].domain[-1].name]
            total += self._model.count(spans) * bytes_per_point(member) * share
        return total

    def _tile_sizes(self) -> dict[str, int]:
        group, sizes = self._group, dict(self._group.sizes)
        if group.is_strip or group.is_square:
            return sizes
        if not self._long or not (group.members or self._is_parallel):
            return {}
        x, width = self._long[0], self._extents[self._long[0]]
        if len(self._long) > 1 and not self._slides:
            y = self._long[1]
            if group.members:
                sizes[y] = min(sizes[y], _SHORT_STRIP)
            elif self._extents[y] < 2 * _SHORT_STRIP:
                sizes[y] = self._step
        if group.members:
            # The widest tile whose stages fill half of the cache.
            excess = 2 * self._bytes_in_use(sizes[self._long[:2][-1]]) / self._cpu.cache_bytes
            if excess > 1:
                sizes[x] = max(1 << int(math.log2(max(min(sizes[x], width) / excess, 1))), _NARROWEST_TILE)
        elif len(self._long) > 1:
            del sizes[x]
            sizes[self._long[1]] = min(sizes[self._long[1]], 2 * _SHORT_STRIP)  # Threads then end together.
        elif group.definition.domain:
            share = 1 << int(math.log2(max(width / self._cpu.cores / 2, 1)))
            is_dense = group.definition.pure[0] == x and width >= 512
            sizes[x] = min(max(share, 64), 256) if is_dense else 16 if width >= 64 else 1
        return sizes

    def _transposed_block(self, stage: Stage, definition: Definition) -> tuple[int, int] | None:
        """Gives the lanes and the rows of the register tile in which a definition transposes, if it does."""
        long, extents = self._model.long_vars(definition), self._model.extents(definition)
        if len(long) < 2 or definition.domain or not self._layout.transposes(stage, self._inlining.inline):
            return None
        lanes, rows = (
            min(n, 1 << extents[name].bit_length() - 1)
            for n, name in zip(transposed_block(self._cpu, stage), long)
        )
        return lanes, rows

    def _write_blocked(self, tile: RegisterTile) -> None:
        """Writes cache tiles, and within each, rows of register tiles."""
        stage, definition, sizes = self._group.stage, self._group.definition, self._group.sizes
        loops, within = self._draft.loops(stage, definition), {}
        for name in self._long:
            within[name] = self._draft.new_var(stage, f"{name}_inner")
            loops.split(name, name, within[name], sizes[name])
        along, across, row = (
            within.pop(self._long[0]),
            within.pop(str(tile.across)),
            self._draft.new_var(stage, "row"),
        )
        loops.split(across, across, row, tile.points)
        outer = [across, *within.values(), *self._long[1:], self._long[0]]
        self._vectors.write_loops(stage, definition, along, sizes[self._long[0]], [row], outer, tile.lanes)
        fused = self._fused(outer[-len(self._long) :])
        if self._is_parallel:
            loops.parallel(fused)
        for member in self._group.members:
            self._write_member(member, fused, across, _WIDEST_MEMBER)

    def write(self, outermost: Sequence[str]) -> None:
        if self._blocked:
            self._write_blocked(self._blocked[1])
            return
        stage, definition = self._group.stage, self._group.definition
        loops, sizes = self._draft.loops(stage, definition), self._tile_sizes()
        within = self._long[:2]  # The loops along x and y within a tile.
        for i, name in enumerate(within):
            if name in sizes:
                within[i] = self._draft.new_var(stage, f"{name}_inner")
                loops.split(name, name, within[i], sizes[name])
        unrolled: list[str] = []
        outer = within[1:]
        is_stencil = self._inlining.rows_at_once(stage) > 1
        lanes = None
        if self._transposed:
            (lanes, self._step), is_stencil = transposed_block(self._cpu, self._transposed[0]), True
        elif block := self._transposed_block(stage, definition):
            (lanes, self._step), is_stencil = block, True
        if self._step > 1 and (is_stencil or self._slides):
            row = self._draft.new_var(stage, "row")
            loops.split(within[1], within[1], row, self._step)
            (unrolled if is_stencil else outer).insert(0, row)
        tiles = [str(name) for name in definition.pure if name in sizes and name not in outermost]
        width = min(
            (min(self._extents[x], sizes.get(x, self._extents[x])) for x in self._long[:1]), default=1
        )
        self._vectors.write_loops(
            stage, definition, next(iter(within), None), width, unrolled, [*outer, *tiles, *outermost], lanes
        )
        if tiles:
            tile = self._fused(tiles)
            if self._is_parallel:
                loops.parallel(tile)
            for member in self._group.members:
                self._write_member(member, tile, within[-1], width)

    def _fused(self, names: list[str]) -> str:
        """Fuses several loops, and gives the name of the result."""
        stage, fused = self._group.stage, names[0]
        for name in names[1:]:
            inner, fused = fused, self._draft.new_var(stage, "tile")
            self._draft.loops(stage, self._group.definition).fuse(inner, name, fused)
        return fused

    def _write_member(self, member: Stage, tile: str, y: str, width: int) -> None:
        func, host = self._draft.func(member), self._draft.func(self._group.stage)
        if reduction := self._sliced.get(member):
            host, place = self._draft.func(reduction), "a slice for each step"
            func.compute_at(host, reduction.updates[0].domain[-1].name)
        elif self._slides:
            place = "rows that slide through each tile"
            func.store_at(host, tile).compute_at(host, y)
        else:
            place = "each tile"
            func.compute_at(host, tile)
        self._draft.reasons[member.name] = f"read more than once, so kept in {place} of {host.name()}"
        if member in self._transposed:
            write_transposed(self._draft, self._cpu, member, self._group.sizes[self._long[1]])
            return
        self._vectors.write_storage(member)
        for definition in member.definitions:
            self._write_member_loops(member, definition, _WIDEST_MEMBER if self._group.is_square else width)

    def _broadcast_vars(self, member: Stage, definition: Definition) -> list[str]:
        """Lists the short Vars that a stage has and its sources lack. Unrolling them shares the loads."""
        model, names = self._model, self._model.long_vars(definition)[2:]
        spans = [model.bounds.scopes[definition].spans[name] for name in names]
        if (
            member.updates
            or not all(is_const(span.extent) for span in spans)
            or self._vectors.is_deep(member)
        ):
            return []
        steps = model.count(spans)
        if host := self._sliced.get(member):
            steps //= model.extents(host.updates[0])[host.updates[0].domain[-1].name]
        return names if 1 < steps <= _MOST_STEPS_UNROLLED else []

    def _write_member_loops(self, member: Stage, definition: Definition, width: int) -> None:
        long = self._model.long_vars(definition)
        rows = self._inlining.rows_at_once(member) if len(long) > 1 and len(self._long) > 1 else 1
        if rows > 1 and self._slides:
            rows = min(rows, max(round(self._step * self._rows_per_row(member)), 1))
        lanes, rows = self._transposed_block(member, definition) or (None, rows)
        unrolled = [self._draft.new_var(member, "row")] if rows > 1 else []
        if unrolled:
            self._draft.func(member).split(long[1], long[1], unrolled[0], rows)
        if long:
            width = min(
                width, self._model.extent(self._group.members[member].scopes[definition].spans[long[0]])
            )
        outer = list[str]()
        if not unrolled and (unrolled := self._broadcast_vars(member, definition)):
            lanes = self._cpu.vector_bytes // member.types[0].bytes()
        if member in self._sliced.values() and definition.domain:
            *inner, outermost = definition.domain
            outer = [*long[1:], outermost.name]
            if inner and is_const(inner[0].extent) and inner[0].extent.attr <= _MOST_STEPS_UNROLLED:
                unrolled, lanes = [inner[0].name], self._cpu.vector_bytes // member.types[0].bytes()
        self._vectors.write_loops(
            member,
            definition,
            long[0] if long else None,
            width,
            unrolled,
            outer,
            lanes,
            is_exact=self._group.is_square or bool(self._blocked),
        )


def _restructure(draft: Draft, grouping: Grouping) -> bool:
    """Adds the wrapper stages that would improve a grouping, and returns whether there were any."""
    staged = [d.result for s in draft.model.pipeline.stages for d in s.directives if d.method == "staged"]
    lone_scans = [stage for stage in grouping.lone_scans if stage not in staged]
    for stage in lone_scans:
        draft.store_at_root(stage, "a scan, which is taken strip by strip")
        draft.func(stage).staged()
    for stage, copies in grouping.copies.items():
        draft.func(stage).compute_inline()
        draft.reasons[stage.name] = "cheaper for each of its readers to compute than to pass through memory"
        for readers in copies:
            draft.func(stage).in_([draft.func(reader) for reader in readers])
    if lone_scans or grouping.copies:
        return True
    return _accumulate_in_registers(draft, grouping) or _pack_operands(draft, grouping)


def _accumulate_in_registers(draft: Draft, grouping: Grouping) -> bool:
    """Moves each reduction that is stored into an inline stage, so that only its results are stored."""
    model = draft.model
    stored = [
        stage
        for stage in model.pipeline.stages
        if stage.kind == "reduce"
        and stage not in grouping.inlining.inline
        and not draft.is_kept(stage)
        and stage.name not in grouping.layout.rvars
        and model.long_vars(stage.definitions[0])
        and not slicing_rvar(model, stage)
        and not any(
            each.method == "rfactor" for other in model.pipeline.consumers[stage] for each in other.directives
        )
    ]
    for stage in stored:
        inner = draft.func(stage).staged().compute_inline()
        draft.reasons[inner.name()] = "a reduction, kept in registers"
    return bool(stored)


def _pack_operands(draft: Draft, grouping: Grouping) -> bool:
    """Gives tiles a copy of the narrow part of an image that they reuse, so that its rows are adjacent."""
    model, before = draft.model, len(grouping.layout.copies)
    for group, (blocking, tile) in grouping.blocked.items():
        along = model.long_vars(group.definition)[0]
        for each in blocking.operands:
            is_reused = along in each.moved_by and tile.across not in each.moved_by
            is_narrow = 4 * group.sizes[along] <= model.extents(group.definition)[along]
            is_large = blocking.footprint(each, group.sizes) > _NEAREST_CACHE
            if isinstance(each.source, Image) and is_reused and is_narrow and is_large:
                grouping.layout.copies.add(draft.copy_for(each.source, each.reader).name())
    return len(grouping.layout.copies) > before


def schedule_for_cpu(draft: Draft, cpu: Cpu, strict: bool) -> None:
    layout = Layout(draft, cpu, strict)
    grouping = Grouping(draft, cpu, layout)
    for _ in range(_MOST_ROUNDS):
        if not _restructure(draft, grouping):
            break
        layout.refresh()
        grouping = Grouping(draft, cpu, layout)
    vectors = Vectors(draft, cpu, grouping.inlining, grouping.layout)
    for stage in draft.model.pipeline.stages:
        if stage in grouping.inlining.inline:
            draft.inline(stage)
            vectors.write_inline(stage)
    by_plane, output = roots_by_plane(draft, grouping), draft.model.pipeline.outputs[0]
    for group in grouping.groups:
        if draft.is_kept(group.stage):
            draft.keep(group.stage)
            continue
        if group.definition is group.stage.definitions[0]:
            why = "since its readers' tiles would repeat too much of it"
            if group.stage in by_plane:
                draft.func(group.stage).compute_at(draft.func(output), output.vars[2])
                draft.reasons[group.stage.name] = f"a whole channel at a time, {why}"
            else:
                draft.store_at_root(group.stage, f"at the root, {why}")
            vectors.write_storage(group.stage)
        _GroupWriter(draft, cpu, grouping, vectors, group).write(
            output.vars[2:] if by_plane and group.stage is output else ()
        )
