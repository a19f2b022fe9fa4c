"""Parallelises large associative updates on a GPU, by factoring them into trees of partial results."""

from __future__ import annotations

from pipe.autoschedule.builder import Draft
from pipe.autoschedule.factoring import MOST_PARTIAL_POINTS, factor, may_factor, open_to_factoring
from pipe.autoschedule.gpu.parallelism.domains import power_of_two, rvars_of, term_of
from pipe.autoschedule.gpu.parallelism.products import ENOUGH_POINTS, operands_of
from pipe.autoschedule.gpu.parallelism.scatters import count_locally, local_bins, scatters_atomically
from pipe.autoschedule.gpu.parallelism.trees import reduce_in_work_groups
from pipe.graph.stage import Definition, Stage
from pipe.schedule.machine import Gpu

_FEWEST_STEPS, _LONG = 64, 256
_FAN_IN = 32
_ITEMS_PER_UNIT = 1024
_MOST_ROUNDS = 4
_ATOMIC_PARTS = 128


def _preserved(
    draft: Draft, stage: Stage, update: Definition, gpu: Gpu, commutes: bool, is_atomic: bool
) -> list[tuple[str, str]]:
    """Splits an update's RVars, and gives those that should run in parallel, each with a new Var."""
    model, loops, rvars = draft.model, draft.loops(stage, update), rvars_of(update)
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
        loops.split(rvars[0].name, r_part, rvars[0].name, power_of_two(steps / parts))
        return [(r_part, lane), (rvars[1].name, part)]
    if (count := power_of_two(min(parts, outer))) < 2:
        return preserved
    if commutes:
        loops.split(rvars[-1].name, rvars[-1].name, r_part, count)
    else:
        loops.split(rvars[-1].name, r_part, rvars[-1].name, -(-outer // count))
    return [*preserved, (r_part, part)]


def _in_work_groups(draft: Draft, stage: Stage, update: Definition, commutes: bool, gpu: Gpu) -> bool:
    """Shares a point's steps among work-items, where one for each point would not load side by side."""
    model = draft.model
    is_plain = stage.kind == "reduce" and len(stage.updates) == 1 and not operands_of(model, stage)
    if not gpu.has_local_memory or not is_plain:
        return False
    term, is_few = term_of(model, stage, update), model.parallel_points(update) < gpu.subgroup_size
    is_along_rows = term.dense is not None and model.extents(update)[term.dense.id] >= _FEWEST_STEPS
    is_worth_it = is_few or (is_along_rows and (commutes or model.steps(update) >= _LONG))
    return is_worth_it and reduce_in_work_groups(draft, stage, update, term, commutes, gpu)


def _spread(draft: Draft, stage: Stage, update: Definition, gpu: Gpu, strict: bool) -> bool:
    model = draft.model
    if draft.is_kept(stage) or model.steps(update) < _FEWEST_STEPS:
        return False
    if (reduction := may_factor(draft, stage, update, strict)) is None:
        return False
    if _in_work_groups(draft, stage, update, bool(reduction.ops), gpu):
        return True
    is_plain, is_long = stage.kind == "reduce" and not operands_of(model, stage), model.steps(update) >= _LONG
    enough = ENOUGH_POINTS * (4 if is_plain and is_long else 1 if is_plain or is_long else 0)
    if model.parallel_points(update) >= enough:
        return False
    is_atomic = scatters_atomically(model, stage, update, gpu, strict)
    if is_atomic and (bins := local_bins(draft, stage, update, gpu)):
        count_locally(draft, stage, update, bins, gpu)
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
