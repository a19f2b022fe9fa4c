"""Gives large associative updates pure Vars to run in parallel over, by rfactor."""

from __future__ import annotations

import math

from pipe.graph.pipeline import producers_first
from pipe.graph.reduction import Reduction, as_reduction, keeps_bounds
from pipe.graph.stage import Definition, Stage
from pipe.lang.update import Update
from pipe.schedule.draft import Draft
from pipe.schedule.machine import Machine

_LANES = 256
_GPU_PARTS = 128
_MOST_PARTIAL_POINTS = 1 << 22


def may_regroup(stage: Stage, update: Definition, strict: bool) -> Reduction | None:
    """The update as a Reduction, if its steps may be taken in groups."""
    reduction = as_reduction(stage, update)
    if reduction and strict and reduction.ops:
        rounds = any(type.is_float() and op in ("add", "mul") for type, op in zip(stage.types, reduction.ops))
        return None if rounds else reduction
    return reduction


def _parts(draft: Draft, stage: Stage, update: Definition, machine: Machine) -> int:
    """How many partial results are worth having."""
    model = draft.model
    extents, steps, points = model.extents(update), model.steps(update), model.points(stage)
    enough_points, fewest_steps = (8192, 512) if machine.gpu else (2 * machine.cpu.cores, 1 << 15)
    is_parallel = (
        math.prod(extents[loop.id] for loop in update.nest.loops if not loop.ordered) >= enough_points
    )
    if is_parallel or steps < fewest_steps:
        return 1
    return min(
        _GPU_PARTS if machine.gpu else 4 * machine.cpu.cores, _MOST_PARTIAL_POINTS // points, steps // points
    )


def _feeds_an_index(draft: Draft, stage: Stage) -> bool:
    definitions = [d for each in draft.model.pipeline.stages for d in each.definitions]
    indices = [i for d in definitions for i in (*d.coords, *(arg for read in d.calls for arg in read.args))]
    read = {source: None for index in indices for source in index.free if isinstance(source, Stage)}
    return stage in producers_first(read, Stage.sources)


def _factor(draft: Draft, stage: Stage, update: Definition, machine: Machine, strict: bool) -> bool:
    reduction = may_regroup(stage, update, strict)
    if reduction is None or update.nest.steps or (parts := _parts(draft, stage, update, machine)) < 2:
        return False
    if not keeps_bounds(stage, stage.definitions.index(update)) and _feeds_an_index(draft, stage):
        return False
    loops, extents = draft.loops(stage, update), draft.model.extents(update)
    assert isinstance(loops, Update)
    rvars = [loop for loop in update.nest.loops if loop.reduces]
    extents = {loop.name: extents[loop.id] for loop in rvars}
    inner, outer = rvars[0].name, rvars[-1].name
    lane, part, r_lane, r_part = (draft.new_var(stage, name) for name in ("lane", "part", "r_lane", "r_part"))
    preserved = []
    if reduction.ops and None not in update.pure and extents[inner] > 2 * _LANES:
        # Neighbouring steps go to neighbouring lanes, so that they read memory together.
        loops.split(inner, inner, r_lane, _LANES)
        preserved.append((r_lane, lane))
        extents[inner] = -(-extents[inner] // _LANES)
    if machine.gpu and reduction.ops and extents[outer] >= 2 * parts:
        loops.split(outer, outer, r_part, parts)
        preserved.append((r_part, part))
    elif extents[outer] >= 4 and not (machine.gpu and preserved):
        loops.split(outer, r_part, outer, max(-(-extents[outer] // parts), 64 if inner == outer else 1))
        preserved.append((r_part, part))
    if preserved:
        partial = loops.rfactor(preserved).compute_root()
        draft.reasons[stage.name] = "an associative reduction, merged from partial results"
        draft.reasons[partial.name()] = f"the partial results of {stage.name}, which are found in parallel"
    return bool(preserved)


def factor_reductions(draft: Draft, machine: Machine, strict: bool) -> None:
    # On a GPU, the merge of the first round is itself large enough to factor.
    for _ in range(2 if machine.gpu else 1):
        stages = [s for s in draft.model.pipeline.stages if not draft.is_kept(s) and s.compute != "inline"]
        factored = [
            _factor(draft, stage, update, machine, strict) for stage in stages for update in stage.updates
        ]
        if not any(factored):
            return
        draft.refresh()
