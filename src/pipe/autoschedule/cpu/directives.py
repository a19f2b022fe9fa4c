"""Writes the directives of one group for a CPU: parallel tiles, with its members computed inside them."""

from __future__ import annotations

from collections.abc import Sequence

from pipe.autoschedule.builder import Draft
from pipe.autoschedule.cpu.grouping import Grouping
from pipe.autoschedule.cpu.register_tiles import RegisterTile
from pipe.autoschedule.cpu.scans import scan_direction, transposed_block, write_transposed
from pipe.autoschedule.cpu.tiling import Tiling
from pipe.autoschedule.cpu.vectors import Vectors
from pipe.autoschedule.groups import Group
from pipe.graph.stage import Definition, Stage
from pipe.ir.node import is_const
from pipe.schedule.machine import Cpu

_MOST_STEPS_UNROLLED = 9
_WIDEST_MEMBER = 1 << 12


class GroupWriter:
    def __init__(self, draft: Draft, cpu: Cpu, grouping: Grouping, vectors: Vectors, group: Group) -> None:
        self._draft, self._model, self._cpu, self._group = draft, draft.model, cpu, group
        self._inlining, self._layout, self._vectors = grouping.inlining, grouping.layout, vectors
        self._register_tile = grouping.register_tiles.get(group)
        self._tiling = Tiling(draft.model, cpu, grouping.inlining, group)
        self._step = self._tiling.step
        self._transposed = [
            m for m in group.members if group.shape == "strip" and scan_direction(self._model, m) == 0
        ]
        self._long = self._model.long_vars(group.definition)
        self._extents = self._model.extents(group.definition)

    def _transposed_block(self, stage: Stage, definition: Definition) -> tuple[int, int] | None:
        """Gives the lanes and the rows of the register tile in which a definition transposes, if it does."""
        long, extents = self._model.long_vars(definition), self._model.extents(definition)
        if len(long) < 2 or stage.updates or not self._layout.transposes(stage, self._inlining.inline):
            return None
        size = max(type.bytes() for each in (stage, *stage.sources()) for type in each.types)
        rows = 16 if size == 1 and not self._model.channels(definition) else 8  # More only compile slower.
        block = max(rows, min(self._cpu.vector_bytes // size, 16)), rows
        lanes, rows = (min(n, 1 << extents[name].bit_length() - 1) for n, name in zip(block, long))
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
        if self._tiling.is_parallel:
            loops.parallel(fused)
        for member in self._group.members:
            self._write_member(member, fused, across, _WIDEST_MEMBER)

    def write(self, outermost: Sequence[str]) -> None:
        if self._register_tile:
            self._write_blocked(self._register_tile)
            return
        stage, definition = self._group.stage, self._group.definition
        loops, sizes = self._draft.loops(stage, definition), self._tiling.sizes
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
        if self._step > 1 and (is_stencil or self._tiling.slides):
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
            if self._tiling.is_parallel:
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
        if reduction := self._tiling.sliced.get(member):
            host, place = self._draft.func(reduction), "a slice for each step"
            func.compute_at(host, reduction.updates[0].domain[-1].name)
        elif self._tiling.slides:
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
            self._write_member_loops(
                member, definition, _WIDEST_MEMBER if self._group.shape == "square" else width
            )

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
        if host := self._tiling.sliced.get(member):
            steps //= model.extents(host.updates[0])[host.updates[0].domain[-1].name]
        return names if 1 < steps <= _MOST_STEPS_UNROLLED else []

    def _write_member_loops(self, member: Stage, definition: Definition, width: int) -> None:
        long = self._model.long_vars(definition)
        rows = self._inlining.rows_at_once(member) if len(long) > 1 and len(self._long) > 1 else 1
        if rows > 1 and self._tiling.slides:
            rows = min(rows, max(round(self._step * self._tiling.rows_per_row(member)), 1))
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
        if member in self._tiling.sliced.values() and definition.domain:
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
            is_exact=self._group.shape in ("square", "blocked"),
        )
