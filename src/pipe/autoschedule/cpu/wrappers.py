"""Adds the stages that a CPU's schedule needs beyond the user's own: copies, and staged updates."""

from __future__ import annotations

from pipe.autoschedule.builder import Draft
from pipe.autoschedule.cpu.grouping import Grouping
from pipe.autoschedule.cpu.inlining import slicing_rvar
from pipe.graph.inputs import Image
from pipe.graph.stage import Stage

_NEAREST_CACHE = 32 << 10


def _stage_scans(draft: Draft, grouping: Grouping) -> bool:
    """Gives each scan that joined no group a reader of its own, in whose strips it runs."""
    staged = [d.result for s in draft.model.pipeline.stages for d in s.directives if d.method == "staged"]
    scans = [stage for stage in grouping.lone_scans if stage not in staged]
    for stage in scans:
        draft.store_at_root(stage, "a scan, which is taken strip by strip")
        draft.func(stage).staged()
    return bool(scans)


def _copy_for_readers(draft: Draft, grouping: Grouping) -> bool:
    """Lets each group that reads a cheap stage compute its own copy."""
    for stage, copies in grouping.copies.items():
        draft.func(stage).compute_inline()
        draft.reasons[stage.name] = "cheaper for each of its readers to compute than to pass through memory"
        for readers in copies:
            draft.func(stage).in_([draft.func(reader) for reader in readers])
    return bool(grouping.copies)


def _accumulate_in_registers(draft: Draft, grouping: Grouping) -> bool:
    """Moves each stored reduction into an inline stage, so that only its results are stored."""
    model = draft.model

    def gains(stage: Stage) -> bool:
        methods = (each.method for reader in model.pipeline.consumers[stage] for each in reader.directives)
        is_settled = draft.is_kept(stage) or stage.name in grouping.layout.rvars or "rfactor" in methods
        return (
            not is_settled and bool(model.long_vars(stage.definitions[0])) and not slicing_rvar(model, stage)
        )

    stored = [s for s in model.pipeline.stages if s.kind == "reduce" and s not in grouping.inlining.inline]
    staged = [draft.func(stage).staged().compute_inline() for stage in stored if gains(stage)]
    draft.reasons |= {each.name(): "a reduction, kept in registers" for each in staged}
    return bool(staged)


def _pack_operands(draft: Draft, grouping: Grouping) -> bool:
    """Gives tiles a copy of the narrow part of an image that they reuse, so that its rows are adjacent."""
    model, before = draft.model, len(grouping.layout.copies)
    for group, tile in grouping.register_tiles.items():
        blocking, along = grouping.blocking(group.definition), model.long_vars(group.definition)[0]
        for each in blocking.operands:
            is_reused = along in each.moved_by and tile.across not in each.moved_by
            is_narrow = 4 * group.sizes[along] <= model.extents(group.definition)[along]
            is_large = blocking.footprint(each, group.sizes) > _NEAREST_CACHE
            if isinstance(each.source, Image) and is_reused and is_narrow and is_large:
                grouping.layout.copies.add(draft.copy_for(each.source, each.reader).name())
    return len(grouping.layout.copies) > before


def add_wrappers(draft: Draft, grouping: Grouping) -> bool:
    """Adds the first kind of stage that would improve a grouping, and returns whether there was any."""
    has_changed = _stage_scans(draft, grouping) | _copy_for_readers(draft, grouping)
    return has_changed or _accumulate_in_registers(draft, grouping) or _pack_operands(draft, grouping)
