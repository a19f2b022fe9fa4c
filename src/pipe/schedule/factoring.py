"""Gives large associative updates pure Vars to run in parallel over, by rfactor."""

from __future__ import annotations

import math

from pipe.graph.reduction import as_reduction
from pipe.graph.stage import Definition, Stage
from pipe.lang.update import Update
from pipe.schedule.draft import Draft
from pipe.schedule.machine import Machine

_LANES = 256
_MOST_PARTIAL_POINTS = 1 << 22


def _factor(draft: Draft, stage: Stage, update: Definition, machine: Machine, strict: bool) -> bool:
    model, reduction = draft.model, as_reduction(stage, update)
    is_ordered = strict and any(type.is_float() for type in stage.types)
    if reduction is None or (is_ordered and not set(reduction.ops or ()) <= {"min", "max"}):
        return False
    extents, steps = model.extents(update), model.steps(update)
    parallelism = math.prod(extents[name] for name in update.pure if name)
    wanted, least_steps = (8192, 512) if machine.gpu else (2 * machine.cpu.cores, 1 << 15)
    rvars = [loop.name for loop in update.nest.loops if loop.reduces]
    if (
        parallelism >= wanted
        or steps < least_steps
        or update.nest.steps
        or not all(loop.ordered for loop in update.nest.loops if loop.reduces)
    ):
        return False
    slices = min(
        128 if machine.gpu else 4 * machine.cpu.cores,
        _MOST_PARTIAL_POINTS // model.points(stage),
        steps // model.points(stage),
    )
    if slices < 2:
        return False
    loops, preserved = draft.loops(stage, update), []
    assert isinstance(loops, Update)
    inner, outer = rvars[0], rvars[-1]

    def new(name: str) -> str:
        name = draft.new_var(update, name)
        return name + "_" * (name in stage.vars)

    # Neighbouring steps of a plain reduction go to neighbouring lanes, so that they read memory together.
    if reduction.ops and None not in update.pure and extents[inner] > 2 * _LANES:
        loops.split(inner, inner, new("r_lane"), _LANES)
        preserved.append((new("r_lane"), new("lane")))
        extents[inner] = -(-extents[inner] // _LANES)
    if extents[outer] >= 2 * slices and reduction.ops and machine.gpu:
        loops.split(outer, outer, new("r_part"), slices)
        preserved.append((new("r_part"), new("part")))
    elif extents[outer] >= 4 and not (machine.gpu and preserved):
        loops.split(outer, new("r_part"), outer, max(-(-extents[outer] // slices), 1 if rvars[1:] else 64))
        preserved.append((new("r_part"), new("part")))
    if preserved:
        loops.rfactor(preserved).compute_root()
        draft.reasons[stage.name] = "an associative reduction, merged from partial results"
    return bool(preserved)


def factor_reductions(draft: Draft, machine: Machine, strict: bool) -> None:
    # On a GPU, the merge of the first round is itself large enough to factor.
    for _ in range(2 if machine.gpu else 1):
        stages = [
            s for s in draft.model.pipeline.stages if s.name not in draft.kept and s.compute != "inline"
        ]
        factored = [
            _factor(draft, stage, update, machine, strict) for stage in stages for update in stage.updates
        ]
        if not any(factored):
            return
        draft.refresh()
