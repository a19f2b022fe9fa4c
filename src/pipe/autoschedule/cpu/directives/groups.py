"""Writes a placement as directives: parallel tiles for each group, with its members computed inside them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from pipe.autoschedule.cpu.cost.nests import Nest
from pipe.autoschedule.cpu.directives.loops import LoopWriter
from pipe.autoschedule.cpu.directives.packing import operands_to_pack, pack, panels
from pipe.autoschedule.cpu.directives.planes import roots_by_plane
from pipe.autoschedule.cpu.search.estimates import Estimates
from pipe.autoschedule.cpu.search.groups import Group, Member
from pipe.autoschedule.cpu.search.placement import Placement
from pipe.graph.stage import Stage
from pipe.lang.func import Func

_WHY_AT_THE_ROOT = "since its readers' tiles would repeat too much of it"


def _nests_of(member: Member, row: int) -> list[Nest]:
    return [nests[chosen[row]] for nests, chosen in member.nests if chosen[row] >= 0]


class PlacementWriter:
    def __init__(self, estimates: Estimates, placement: Placement) -> None:
        self._estimates, self._draft, self._pipeline = estimates, estimates.draft, estimates.model.pipeline
        self._placement, self._fusion = placement, placement.choices.fusion
        self._copies = Counter(member for group in placement.groups for member in list(group.members)[1:])

    def write(self) -> None:
        draft, output = self._draft, self._pipeline.outputs[0]
        for stage in (each for each in self._pipeline.stages if each in self._fusion.inline):
            draft.inline(stage)
        by_plane = roots_by_plane(self._estimates, self._placement)
        for group in self._placement.groups:
            stage = group.stage
            if not group.is_open:
                draft.keep(stage)
                continue
            if group.definition is stage.definitions[0]:
                if stage in by_plane:
                    draft.func(stage).compute_at(draft.func(output), output.vars[2])
                    draft.reasons[stage.name] = f"a whole channel at a time, {_WHY_AT_THE_ROOT}"
                else:
                    draft.store_at_root(stage, f"at the root, {_WHY_AT_THE_ROOT}")
                self._write_storage(stage, draft.func(stage))
            self._write_group(group, output.vars[2:] if by_plane and stage is output else ())

    def _write_storage(self, stage: Stage, func: Func) -> None:
        order = self._estimates.storage.order(stage, stage in self._fusion.interleaved)
        is_ours = stage not in self._pipeline.outputs and not stage.storage_order
        if is_ours and order != [each.name() for each in func.args()]:
            func.reorder_storage(*order)

    def _write_nest(
        self, group: Group, stage: Stage, writer: LoopWriter, nest: Nest, outer: Sequence[str]
    ) -> None:
        row, members = group.best, group.members.values()
        has_slices = any(each.is_in_steps[row] and stage in each.demand.hosts for each in members)
        box = {name: n for name, n in zip(nest.definition.pure, group.members[stage].fresh[row]) if name}
        writer.write(box, group.tiling.is_sliced and has_slices, outer, stage is not group.stage)

    def _write_group(self, group: Group, outermost: Sequence[str]) -> None:
        """The loops in `outermost` stay outside the tiles."""
        (stage, *members), tiling = group.members, group.tiling
        (nest,) = _nests_of(group.members[stage], group.best)
        for_packing = panels(self._estimates.cpu, group, nest)
        if operands := list(operands_to_pack(self._estimates, group, nest, for_packing)):
            tiling = for_packing
        writer = LoopWriter(self._estimates, stage, self._draft.func(stage), nest)
        # A member that spans a whole dimension would be repeated if a guess at the extent cut it in two.
        is_bounded = bool(members) and all(map(self._estimates.model.is_unrollable, members))
        sizes = {name: size for name, size in tiling.sizes.items() if name not in outermost}
        tiles = writer.split_into_tiles(tiling._replace(sizes=sizes), is_bounded)
        steps = [writer.split_into_steps(tiling.slide, tiling.step)] if tiling.slide else []
        self._write_nest(group, stage, writer, nest, [*steps, *tiles, *outermost])
        tile = writer.fuse(tiles) if tiles else next(iter(outermost), None)
        if tile and tiles and group.is_parallel:
            writer.loops.parallel(tile)
        for member in members:
            self._write_member(group, member, tile, steps)
        if tile:
            for image, reader in operands:
                pack(self._draft, image, reader, stage, tile, nest.lanes)

    def _func_in(self, group: Group, stage: Stage) -> Func:
        """Gives the Func to compute in a group, which is a copy if other groups compute the stage too."""
        draft, func = self._draft, self._draft.func(stage)
        if self._copies[stage] == 1:
            return func
        if func._stage.compute is None:
            func.compute_inline()
            draft.reasons[stage.name] = (
                "cheaper for each of its readers to compute than to pass through memory"
            )
        inside = {s for each in group.members.values() for s in (each.fused.stage, *each.fused.inline)}
        return func.in_([draft.reader(each) for each in self._pipeline.consumers[stage] if each in inside])

    def _write_member(self, group: Group, stage: Stage, tile: str | None, steps: Sequence[str]) -> None:
        draft, member, row = self._draft, group.members[stage], group.best
        func, host, place = self._func_in(group, stage), draft.func(group.stage), "each tile"
        if member.is_in_steps[row]:
            place = "rows that slide through each tile" if member.overlaps[row] else "a slice for each step"
            if member.overlaps[row]:
                func.store_at(host, tile) if tile else func.store_root()
            if group.tiling.is_sliced:
                (reduction,) = member.demand.hosts
                update, host = (
                    group.definition if reduction is group.stage else reduction.updates[0],
                    draft.func(reduction),
                )
                steps = [loop.name for loop in update.nest.loops if loop.id == update.domain[-1].name]
            func.compute_at(host, steps[0])
        else:
            func.compute_at(host, tile) if tile else func.compute_root()
        draft.reasons[func.name()] = f"read more than once, so kept in {place} of {host.name()}"
        self._write_storage(stage, func)
        for nest in _nests_of(member, row):
            self._write_nest(group, stage, LoopWriter(self._estimates, stage, func, nest), nest, [])
