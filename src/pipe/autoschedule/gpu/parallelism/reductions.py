"""Parallelises large associative updates on a GPU: sums as reduction trees, and scatters with atomics."""

from __future__ import annotations

import math
from collections.abc import Sequence

from pipe.analysis.reductions import Reduction
from pipe.autoschedule.builder import Draft
from pipe.autoschedule.factoring import (
    MOST_PARTIAL_POINTS,
    factor,
    may_factor,
    open_to_factoring,
    reassociable_reduction,
)
from pipe.autoschedule.model import Model, bytes_per_point
from pipe.graph.loops import Loop
from pipe.graph.stage import Definition, Stage
from pipe.ir.node import depends_on_data, is_const
from pipe.ir.ops import Op
from pipe.ir.types import F64, Type
from pipe.lang.loop_directives import LoopDirectives
from pipe.lang.update import Update
from pipe.schedule.machine import Gpu
from pipe.transforms.rfactor import widened_types

ENOUGH_POINTS = 8192
_FEWEST_STEPS = 256
_FAN_IN = 32
_ITEMS_PER_UNIT = 1024
_MOST_ROUNDS = 4
_ATOMIC_PARTS, _FEWEST_ATOMIC_STEPS = 128, 64
_RUN = 8
"""The steps of a scatter that a work-item takes in a row, so that its loads are wide."""


def fused(loops: LoopDirectives, names: list[str]) -> str:
    """Fuses loops into one, and gives its name, which is that of the first."""
    for name in names[1:]:
        loops.fuse(names[0], name, names[0])
    return names[0]


def _rvars(update: Definition) -> list[Loop]:
    return [loop for loop in update.nest.loops if loop.reduces]


def _parallel_scatter(model: Model, stage: Stage, update: Definition, strict: bool) -> Reduction | None:
    """Gives an update as a Reduction if it is a scatter that has too little parallel work without atomics."""
    if not update.domain or update.nest.steps or not update.nest.loops[0].ordered:
        return None
    ordered, width = {loop.id for loop in update.nest.loops if loop.ordered}, model.parallel_points(update)
    # Where many steps are known to meet at each point, a tree of partial results is quicker.
    is_sparse = model.steps(update) * width <= _FEWEST_STEPS * model.points(stage)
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


def _local_bins(model: Model, stage: Stage, update: Definition, gpu: Gpu) -> int | None:
    """Gives the number of bins that a work-group would count, or None if they do not suit local memory."""
    spans, apart = model.bounds.computed[stage].spans, model.long_vars(update)
    places = [coord for coord, name in zip(update.coords, update.pure) if name is None]
    extents = [span.extent for span, name in zip(spans, update.pure) if name not in apart]
    is_fixed = all(map(is_const, extents)) and all(map(depends_on_data, places))
    is_wide = model.extents(update)[update.nest.loops[0].id] >= _FEWEST_ATOMIC_STEPS
    if not gpu.has_local_memory or not is_fixed or not is_wide or len(stage.updates) > 1 or len(apart) > 2:
        return None
    reach = math.prod(coord.range[1] - coord.range[0] + 1 for coord in places)
    bins = math.prod(extent.attr for extent in extents)
    most = max(bins, reach * math.prod(model.extents(update)[name] for name in model.channels(update)))
    fits = most * bytes_per_point(stage) <= gpu.local_budget // 2
    return bins if fits and model.steps(update) >= 16 * reach else None


def _count_locally(draft: Draft, stage: Stage, update: Definition, bins: int, gpu: Gpu) -> None:
    """Schedules a histogram so that each work-group counts in local memory, and then merges with atomics."""
    model, rvars, merge, func = draft.model, _rvars(update), draft.loops(stage, update), draft.func(stage)
    assert isinstance(merge, Update)
    across, down, run, r_part, part = (
        draft.new_var(stage, v) for v in ("across", "down", "run", "r_part", "part")
    )
    threads = min(gpu.largest_group, gpu.most_threads_by_axis[0], 256)
    rows = max(threads // gpu.subgroup_size, 1) if len(rvars) > 1 else 1
    columns, inner, outer = threads // rows, rvars[0].name, rvars[-1].name
    per_row = model.steps(update) // model.extents(update)[rvars[-1].id]
    merge.split(outer, r_part, outer, -(-max(8 * bins, 4 * _RUN * threads) // per_row // rows) * rows)
    partial = merge.rfactor(r_part, part)

    channels, apart = model.channels(update), model.long_vars(update)
    names = [given or own for given, own in zip(update.pure, stage.vars) if given not in apart]
    merge.reorder(*names, *apart, r_part).atomic().gpu_blocks(*apart, r_part)
    partial.compute_at(func, [*apart, r_part][0])
    for loops in (partial, merge):
        bin = fused(loops, names)
        loops.split(bin, bin, across, columns).split(bin, bin, down, rows).gpu_threads(across, down)
    counting = partial.update().atomic().split(inner, inner, run, _RUN).split(inner, inner, across, columns)
    counting.split(outer, outer, down, rows).reorder(*channels, run, across, down, *(r.name for r in rvars))
    for name in (*channels, run):
        counting.unroll(name)
    counting.gpu_threads(across, down)

    draft.store_at_root(stage, "")
    point = fused(func, list(stage.vars))
    func.split(point, point, across, threads).gpu_threads(across).gpu_blocks(point)
    draft.settle(partial, "counts in local memory, for each work-group")
    draft.settle(func, "a scatter, merged by atomics from the counts of each work-group")


def _power_of_two(most: float) -> int:
    return 1 << int(math.log2(max(most, 1)))


def _preserved(
    draft: Draft, stage: Stage, update: Definition, gpu: Gpu, commutes: bool, is_atomic: bool
) -> list[tuple[str, str]]:
    """Splits an update's RVars, and gives those that should run in parallel, each with a new Var."""
    model, loops, rvars = draft.model, draft.loops(stage, update), _rvars(update)
    extents, steps, points = model.extents(update), model.steps(update), model.points(stage)
    lane, part, r_part = (draft.new_var(stage, name) for name in ("lane", "part", "r_part"))
    width = model.parallel_points(update)
    wanted = _ATOMIC_PARTS if is_atomic else 2 * gpu.units * _ITEMS_PER_UNIT // width
    most = min(MOST_PARTIAL_POINTS // points, steps * width // points // 2)
    parts: float = min(wanted, most, steps / (_FAN_IN / 2))
    preserved, inner, outer = [], extents[rvars[0].id], extents[rvars[-1].id]
    if commutes and not is_atomic and len(rvars) > 1 and gpu.subgroup_size <= inner <= min(wanted, most):
        # Neighbouring steps go to neighbouring work-items, so that they read memory together.
        preserved, parts = [(rvars[0].name, lane)], parts / inner if steps > 2 * _FAN_IN * inner else 1
    if not commutes and len(rvars) == 2 and inner >= 2 * _FAN_IN and parts >= 2 * outer:
        # The first of equals must win, so each work-item takes a run of one row.
        loops.split(rvars[0].name, r_part, rvars[0].name, _power_of_two(steps / parts))
        return [(r_part, lane), (rvars[1].name, part)]
    if (count := _power_of_two(min(parts, outer))) < 2:
        return preserved
    if commutes:
        loops.split(rvars[-1].name, rvars[-1].name, r_part, count)
    else:
        loops.split(rvars[-1].name, r_part, rvars[-1].name, -(-outer // count))
    return [*preserved, (r_part, part)]


def _spread(draft: Draft, stage: Stage, update: Definition, gpu: Gpu, strict: bool) -> bool:
    model, reduction = draft.model, may_factor(draft, stage, update, strict)
    if (
        reduction is None
        or model.parallel_points(update) >= ENOUGH_POINTS
        or model.steps(update) < _FEWEST_STEPS
    ):
        return False
    is_atomic = scatters_atomically(model, stage, update, gpu, strict)
    if is_atomic and (bins := _local_bins(model, stage, update, gpu)):
        _count_locally(draft, stage, update, bins, gpu)
        return True
    return factor(draft, stage, update, _preserved(draft, stage, update, gpu, bool(reduction.ops), is_atomic))


def factor_reductions(draft: Draft, gpu: Gpu, strict: bool) -> None:
    """Factors the large reductions.

    Each round adds a level to the tree, since a merge may itself be large.
    """
    for level in range(_MOST_ROUNDS):
        # A scatter's partial results would each be copied again.
        stages = [s for s in open_to_factoring(draft) if s.kind == "reduce" or not level]
        if not [u for stage in stages for u in stage.updates if _spread(draft, stage, u, gpu, strict)]:
            return
        draft.refresh()
