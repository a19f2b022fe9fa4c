"""Reduces in a tree within each work-group: its work-items share the steps, and merge in local memory."""

from __future__ import annotations

import math
from collections.abc import Sequence

from pipe.autoschedule.builder import Draft
from pipe.autoschedule.gpu.parallelism.domains import (
    DomainTile,
    Term,
    fused,
    power_of_two,
    rvars_of,
    tile_domain,
    with_vars,
)
from pipe.autoschedule.gpu.parallelism.hosts import host_of
from pipe.autoschedule.model import bytes_per_point
from pipe.graph.stage import Definition, Stage
from pipe.lang.func import Func
from pipe.lang.update import Update
from pipe.schedule.machine import Gpu

_FAN_IN = 16
_FEWEST_STEPS, _USUAL_STEPS, _MOST_STEPS = 8, 32, 128
"""For each work-item. Past the most, a point is shared among several work-groups."""
_ITEMS_PER_UNIT = 1024
_MOST_ORDERED_STEPS = 1 << 30
"""A search keeps a partial result for each part of a row, so more would take too much memory."""


def _runs_in_order(draft: Draft, stage: Stage, update: Definition, threads: int) -> DomainTile:
    """Gives each work-item one run of steps, since the first of equal values must win."""
    loops, extents, rvars = draft.loops(stage, update), draft.model.extents(update), rvars_of(update)
    cut = next((i for i, r in enumerate(rvars) if extents[r.id] >= _FAN_IN), len(rvars) - 1)
    name, extent = rvars[cut].name, extents[rvars[cut].id]
    lanes = max(min(threads, power_of_two(extent / _FEWEST_STEPS)), 2)
    run, lane = (draft.new_var(stage, each) for each in ("r_run", "r_lane"))
    length = min(power_of_two(2 * extent / lanes - 1), _FAN_IN)
    loops.split(name, name, run, length).split(name, name, lane, lanes)
    return DomainTile([run], [r.name for r in rvars[:cut]], {lane: lanes}, [r.name for r in rvars[cut:]])


def _over_work_groups(draft: Draft, host: Func, long: Sequence[str], points: int, threads: int) -> str:
    """Gives each group `points` of a pure stage along its first `long` Var. Gives the loop over groups."""
    names = host._stage.vars
    first, thread, spare = (*long, *names)[0], *(draft.new_var(host._stage, v) for v in ("thread", "spare"))
    channels = [name for name in names if name not in (*long, first)]
    host.split(first, first, thread, points).reorder(thread, *channels, first, *long[1:])
    # The loop is padded, since it sets the size of the work-group.
    host.split(fused(host, [thread, *channels]), spare, thread, threads).gpu_threads(thread)
    if long:
        host.gpu_blocks(*long[:2], *([fused(host, long[2:])] if long[2:] else []))
    return first


def _in_local_memory(draft: Draft, cells: Func, lanes: Sequence[str], own: Sequence[str]) -> Func:
    """Gives each work-item one of `lanes`, for all of its `own` channels. Gives the Func of its steps."""
    steps, others = cells.staged(), [v for v in cells._stage.vars if v not in (*lanes, *own)]
    cells.reorder_storage(*lanes, *others, *own).reorder(*own, *lanes, *others)
    thread = fused(cells, [*lanes, *others[:1]])
    update = steps._stage.updates[0]
    steps.update().reorder(*update.pure, *(loop.name for loop in rvars_of(update)))
    steps.compute_at(cells.gpu_threads(thread), thread)
    for name in (*own, *others[1:]):
        cells.unroll(name)
    for name in cells._stage.vars:
        steps.unroll(name).update().unroll(name)
    draft.settle(steps, f"the steps of {cells.name()}, which a work-item takes in registers")
    return steps


def reduce_in_work_groups(
    draft: Draft, stage: Stage, update: Definition, term: Term, commutes: bool, gpu: Gpu
) -> bool:
    """Schedules the first level of a reduction's tree, or all of it. Tells whether its memory fits."""
    model, merge, most = draft.model, draft.loops(stage, update), gpu.largest_group
    assert isinstance(merge, Update)
    channels, long = model.channels(update), model.long_vars(update)
    extents, steps = model.extents(update), model.steps(update)
    points = math.prod(extents[name] for name in long)
    if 4 * most * bytes_per_point(stage) * model.parallel_points(update) // points > gpu.local_budget:
        return False
    if not commutes and points * steps > _MOST_ORDERED_STEPS:
        return False
    wanted = max(gpu.units * _ITEMS_PER_UNIT / points, steps / _MOST_STEPS, gpu.subgroup_size)
    threads = min(most, power_of_two(wanted), power_of_two(steps / _FEWEST_STEPS) if long else most)
    is_shared = not commutes or (steps > _MOST_STEPS * threads and points < 4 * gpu.units)
    if commutes:
        each = _USUAL_STEPS if is_shared else _FEWEST_STEPS
        tile = tile_domain(draft, stage, update, term, threads, each, gpu.subgroup_size)
    else:
        tile = _runs_in_order(draft, stage, update, threads)
    parts = tile.tiles if is_shared else []
    if not parts and not (long or channels):
        merge.split(tile.tiles[0], tile.tiles[0], unit := draft.new_var(stage, "r_unit"), 1)
        parts = [unit]

    lanes, parted = with_vars(draft, stage, "lane", [*tile.lanes]), with_vars(draft, stage, "part", parts)
    levels = [(merge.rfactor([*lanes, *parted]), [name for _, name in lanes])]
    if (threads := math.prod(tile.lanes.values())) > 2 * _FAN_IN:
        lane = fused(merge, [*tile.lanes])
        branch = draft.new_var(stage, "r_branch")
        merge.split(lane, *((lane, branch) if commutes else (branch, lane)), _FAN_IN)
        (pair,) = with_vars(draft, stage, "branch", [branch])
        levels.append((merge.rfactor([pair, *parted]), [pair[1]]))

    why = f"has a tree of partial results of {stage.name} in each work-group"
    host, last, own = host_of(draft, stage, update, parted, why)
    across = [own[name] for name in (*long, *(name for _, name in parted if is_shared))]
    if len(pure := last._stage.updates[0].pure) > 1:
        last.update().reorder(*pure)  # rfactor left them in an order that only a stored stage can have.
    draft.settle(last.compute_inline(), f"the last steps of {stage.name}, from local memory")
    down = max(most // threads, 1) if long else 1
    group = _over_work_groups(draft, host, across, down if across else _FAN_IN, threads * down)
    for number, (cells, names) in enumerate(levels):
        inner = _in_local_memory(draft, cells.compute_at(host, group), names, channels).update()
        draft.settle(cells, f"the partial results of {stage.name} in local memory, for each work-group")
        if not number:
            for name in (*tile.run, *(tile.repeats if term.is_light and commutes else ())):
                inner.unroll(name)
    return True
