"""Runs the steps of a scatter in parallel with atomics, in local memory if its bins are few."""

from __future__ import annotations

import math
from collections.abc import Sequence

from pipe.analysis.reductions import Reduction
from pipe.autoschedule.builder import Draft
from pipe.autoschedule.factoring import may_factor, open_to_factoring, reassociable_reduction
from pipe.autoschedule.gpu.parallelism.domains import fused, term_of, tile_domain, with_vars
from pipe.autoschedule.gpu.parallelism.products import ENOUGH_POINTS
from pipe.autoschedule.model import Model, bytes_per_point
from pipe.graph.stage import Definition, Stage
from pipe.ir.node import depends_on_data
from pipe.ir.ops import Op
from pipe.ir.types import F64, Type
from pipe.lang.update import Update
from pipe.schedule.machine import Gpu
from pipe.transforms.rfactor import fixed_bins, widened_types

_CROWDED = 256
"""Where so many steps are known to meet at each point, a tree of partial results is quicker than atomics."""
_FEWEST_ATOMIC_STEPS = 64
_STEPS_PER_BIN, _STEPS_PER_ITEM = 8, 32
_LONGEST_RUN = 8


def _parallel_scatter(model: Model, stage: Stage, update: Definition, strict: bool) -> Reduction | None:
    """Gives an update as a Reduction if it is a scatter that has too little parallel work without atomics."""
    if not update.domain or update.nest.steps or not update.nest.loops[0].ordered:
        return None
    ordered, width = {loop.id for loop in update.nest.loops if loop.ordered}, model.parallel_points(update)
    is_sparse = model.steps(update) * width <= _CROWDED * model.points(stage)
    is_scatter = any(depends_on_data(c) or (is_sparse and ordered & c.free) for c in update.coords)
    reduction = reassociable_reduction(stage, update, strict) if is_scatter else None
    is_long = max(model.extents(update)[id] for id in ordered) >= _FEWEST_ATOMIC_STEPS
    return reduction if reduction and reduction.ops and is_long and width < ENOUGH_POINTS else None


def _are_atomic(types: Sequence[Type], reduction: Reduction, gpu: Gpu) -> bool:
    """Whether atomics can combine such values. Of floats, only a sum of doubles may round."""
    return all(
        gpu.has_atomics(type)
        and (not type.is_float() or op in (Op.MIN, Op.MAX) or (type, op) == (F64, Op.ADD))
        for type, op in zip(types, reduction.ops or ())
    )


def scatters_atomically(model: Model, stage: Stage, update: Definition, gpu: Gpu, strict: bool) -> bool:
    """Whether a scatter should run its steps in parallel with atomics."""
    reduction = _parallel_scatter(model, stage, update, strict)
    return reduction is not None and _are_atomic(stage.types, reduction, gpu)


def widen_scatters(draft: Draft, gpu: Gpu, strict: bool) -> None:
    """Moves the float sums of scatters to doubles, which atomics can add with no loss of accuracy."""
    made = []
    for stage in open_to_factoring(draft):
        for update in stage.updates:
            reduction = _parallel_scatter(draft.model, stage, update, strict)
            if not reduction or _are_atomic(stage.types, reduction, gpu):
                continue
            is_enough = _are_atomic(widened_types(stage, reduction), reduction, gpu)
            if is_enough and may_factor(draft, stage, update, strict):
                loops = draft.loops(stage, update)
                assert isinstance(loops, Update)
                made.append(partial := loops.sum_in_doubles())
                draft.reasons[partial.name()] = f"the sums of {stage.name}, which atomics add as doubles"
    if made:
        draft.refresh()


def local_bins(draft: Draft, stage: Stage, update: Definition, gpu: Gpu) -> int | None:
    """Gives the number of bins that a work-group would count, or None if they do not suit local memory."""
    model, apart = draft.model, draft.model.long_vars(update)
    places = [coord for coord, name in zip(update.coords, update.pure) if name is None]
    if not gpu.has_local_memory or not all(map(depends_on_data, places)) or len(stage.updates) > 1:
        return None
    extents, spans = model.extents(update), model.bounds.computed[stage].spans
    bins = math.prod(extents[name] for name in model.channels(update))
    for coord, name, span in zip(draft.func(stage)._stage.updates[0].coords, update.pure, spans):
        if name is None:
            bins *= int(min(fixed_bins(coord), span.extent.range[1]))
    # Large bins leave room for few groups on a unit, and each group must repay their merge.
    is_large = bins * bytes_per_point(stage) > gpu.local_budget // 2
    fits = bins * bytes_per_point(stage) <= gpu.local_bytes // 2 and len(apart) <= 2
    return bins if fits and model.steps(update) >= bins * (gpu.units // 2 if is_large else 16) else None


def count_locally(draft: Draft, stage: Stage, update: Definition, bins: int, gpu: Gpu) -> None:
    """Schedules a histogram so that each work-group counts in local memory, and then merges with atomics."""
    model, merge, func = draft.model, draft.loops(stage, update), draft.func(stage)
    assert isinstance(merge, Update)
    channels, apart, term = model.channels(update), model.long_vars(update), term_of(model, stage, update)
    threads, share = gpu.largest_group, model.steps(update) * model.parallel_points(update) // gpu.units
    steps = max(min(_STEPS_PER_BIN * bins, share) // threads, _STEPS_PER_ITEM)
    term = term._replace(run=min(term.run, _LONGEST_RUN))
    tile = tile_domain(draft, stage, update, term, threads, steps, gpu.subgroup_size)
    partial = merge.rfactor(with_vars(draft, stage, "part", tile.tiles))

    names = [given or own for given, own in zip(update.pure, stage.vars) if given not in apart]
    thread, threads = draft.new_var(stage, "thread"), math.prod(tile.lanes.values())
    merge.atomic().reorder(*names, *apart, *tile.tiles)
    groups = [*apart, *tile.tiles[: 2 - len(apart)]]
    groups += [fused(merge, tile.tiles[2 - len(apart) :])] if tile.tiles[2 - len(apart) :] else []
    partial.compute_at(func, groups[0])
    merge.gpu_blocks(*groups)
    for loops in (partial, merge):
        bin = fused(loops, names)
        loops.split(bin, bin, thread, threads).gpu_threads(thread)
    counting = partial.update().atomic().reorder(*channels, *tile.run, *tile.repeats, *tile.lanes)
    for name in (*channels, *tile.run):
        counting.unroll(name)
    counting.gpu_threads(fused(counting, [*tile.lanes]))

    draft.store_at_root(stage, "")
    point = fused(func, list(stage.vars))
    func.split(point, point, thread, threads).gpu_threads(thread).gpu_blocks(point)
    draft.settle(partial, "counts in local memory, for each work-group")
    draft.settle(func, "a scatter, merged by atomics from the counts of each work-group")
