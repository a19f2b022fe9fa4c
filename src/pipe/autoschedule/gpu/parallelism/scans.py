"""Finds parallel work in long scans that have too few lines to keep a device busy."""

from __future__ import annotations

import math

from pipe.analysis.recurrences import as_recurrence
from pipe.autoschedule.builder import Draft
from pipe.autoschedule.factoring import feeds_an_index
from pipe.autoschedule.model import bytes_per_point
from pipe.graph.stage import Definition, Stage
from pipe.ir.ops import Op
from pipe.lang.update import Update
from pipe.schedule.machine import Gpu
from pipe.transforms.peel import can_peel, peeled

_FEWEST_STEPS = 512
_LINES_PER_UNIT = 256
_BLOCK = 32
_LONGEST_RUN = 64
"""The most bytes in a block of a scan along x. Each work-item writes one, and long ones do not coalesce."""


def is_recurrence(draft: Draft, stage: Stage, update: Definition, strict: bool) -> bool:
    """Whether an update is an associative scan that `block_scan` may reorder."""
    if all(read.args == update.coords for read in update.calls if read.ref is stage):
        return False  # The call's Params have folded the previous value away.
    written = draft.func(stage)._stage
    found = as_recurrence(written, written.definitions[stage.definitions.index(update)])
    return found is not None and not (strict and stage.types[0].is_float() and found.op in (Op.ADD, Op.MUL))


def _is_a_sum(stage: Stage, update: Definition) -> bool:
    return (found := as_recurrence(stage, update)) is not None and found.op == Op.ADD


def _in_blocks(draft: Draft, stage: Stage, update: Definition, loops: Update) -> None:
    is_along_x = update.pure[0] is None
    _, _, blocks, carries = loops.block_scan(
        min(_LONGEST_RUN // bytes_per_point(stage), _BLOCK) if is_along_x else _BLOCK
    )
    if is_along_x and stage.dimensions > 1:
        carries.reorder_storage(*stage.vars[1::-1])  # So that neighbouring work-items write side by side.
    draft.reasons[blocks.name()] = f"scans each block of {stage.name}, all of them in parallel"
    draft.reasons[carries.name()] = f"carries the totals of {stage.name} from block to block"


def _spread(draft: Draft, stage: Stage, gpu: Gpu, strict: bool) -> bool:
    """Parallelises one update of a scan, and returns whether it did.

    It stops there, since the rest are renumbered.
    """
    model, written = draft.model, draft.func(stage)._stage
    for update, as_written in zip(stage.updates, written.updates):
        extents, loops = model.extents(update), draft.loops(stage, update)
        assert isinstance(loops, Update)
        lines = model.parallel_points(update)
        if math.prod(extents.values()) < lines * _FEWEST_STEPS or lines >= gpu.units * _LINES_PER_UNIT:
            continue
        # The blocks would hide the bounds of its values, which an index may need. A sum has none.
        if is_recurrence(draft, stage, update, strict) and (
            _is_a_sum(written, as_written) or not feeds_an_index(draft, stage)
        ):
            _in_blocks(draft, stage, update, loops)
            return True
        steps = peeled(written, as_written) if can_peel(as_written) else []
        if steps and not any(loop.ordered for step in steps for loop in step.nest.loops):
            loops.peel(update.domain[-1].name)
            return True
    return False


def spread_scans(draft: Draft, gpu: Gpu, strict: bool) -> None:
    while gpu.has_local_memory:
        scans = [s for s in draft.model.pipeline.stages if s.kind == "scan" and not draft.is_kept(s)]
        if not [stage for stage in scans if _spread(draft, stage, gpu, strict)]:
            return
        draft.refresh()
