"""Cuts large associative reductions into parts with `rfactor`, for the cores or for the cache."""

from __future__ import annotations

import math
from collections.abc import Sequence

from pipe.analysis.reductions import Reduction, as_reduction
from pipe.autoschedule.builder import Draft
from pipe.autoschedule.model import Model, bytes_per_point
from pipe.graph.pipeline import producers_first
from pipe.graph.stage import Definition, Stage
from pipe.ir.ops import Op
from pipe.lang.update import Update
from pipe.schedule.machine import Cpu
from pipe.transforms.rfactor import keeps_bounds

MOST_PARTIAL_POINTS = 1 << 22
_LANES = 256
_FEWEST_USES = 8
_POINTS_PER_CORE = 32
"""A core needs whole vectors of results, and cache lines of its own."""
_FEWEST_STEPS = 1 << 15


def reassociable_reduction(stage: Stage, update: Definition, strict: bool) -> Reduction | None:
    """Gives an update as a Reduction, or None if its steps may not be reordered."""
    reduction = as_reduction(stage, update)
    if reduction and strict and reduction.ops:
        rounds = any(
            type.is_float() and op in (Op.ADD, Op.MUL) for type, op in zip(stage.types, reduction.ops)
        )
        return None if rounds else reduction
    return reduction


def feeds_an_index(draft: Draft, stage: Stage) -> bool:
    """Whether a stage's values reach any coordinate, directly or through other stages."""
    definitions = [d for each in draft.model.pipeline.stages for d in each.definitions]
    indices = [i for d in definitions for i in d.indices]
    read = {source: None for index in indices for source in index.free if isinstance(source, Stage)}
    return stage in producers_first(read, Stage.sources)


def may_factor(draft: Draft, stage: Stage, update: Definition, strict: bool) -> Reduction | None:
    """Gives an update as a Reduction, or None if factoring is illegal or loses bounds that an index needs."""
    reduction = None if update.nest.steps else reassociable_reduction(stage, update, strict)
    has_bounds = reduction and set(reduction.ops or ()) != {Op.ADD}  # Nothing is known of a sum's values.
    loses_bounds = has_bounds and not keeps_bounds(stage, stage.definitions.index(update))
    return None if loses_bounds and feeds_an_index(draft, stage) else reduction


def factor(draft: Draft, stage: Stage, update: Definition, preserved: Sequence[tuple[str, str]]) -> bool:
    """Applies `rfactor` to the `preserved` RVars, and returns whether there were any."""
    loops = draft.loops(stage, update)
    assert isinstance(loops, Update)
    if preserved:
        partial = loops.rfactor(preserved).compute_root()
        draft.reasons[stage.name] = "an associative reduction, merged from partial results"
        draft.reasons[partial.name()] = f"the partial results of {stage.name}, which are found in parallel"
    return bool(preserved)


def _parts_for_the_cache(model: Model, stage: Stage, update: Definition, cpu: Cpu) -> int:
    """A product with few results and long sums reads its operands often, so each part's should fit."""
    operands = {read.ref: model.count(model.bounds.needed[read.ref].spans) for read in update.calls}
    points = sum(count for source, count in operands.items() if source is not stage)
    size = sum(count * bytes_per_point(source) for source, count in operands.items() if source is not stage)
    if math.prod(model.extents(update).values()) < _FEWEST_USES * points or size < 2 * cpu.cache_bytes:
        return 1
    parts = 2 * size // cpu.cache_bytes
    return parts if parts * model.points(stage) * _FEWEST_USES <= points else 1


def _parts(draft: Draft, stage: Stage, update: Definition, cpu: Cpu) -> int:
    """Gives the number of partial results that are worth having on a CPU."""
    model = draft.model
    steps, points = model.steps(update), model.points(stage)
    lacks_work = (
        cpu.cores > 1
        and model.parallel_points(update) < _POINTS_PER_CORE * cpu.cores
        and steps >= _FEWEST_STEPS
    )
    wanted = max(4 * cpu.cores * lacks_work, _parts_for_the_cache(model, stage, update, cpu))
    return min(wanted, MOST_PARTIAL_POINTS // points, steps // points if lacks_work else steps // _LANES)


def _factor_for_cpu(draft: Draft, stage: Stage, update: Definition, cpu: Cpu, strict: bool) -> bool:
    if (parts := _parts(draft, stage, update, cpu)) < 2 or not may_factor(draft, stage, update, strict):
        return False
    loops, extents = draft.loops(stage, update), draft.model.extents(update)
    rvars = [loop for loop in update.nest.loops if loop.reduces]
    extents = {loop.name: extents[loop.id] for loop in rvars}
    inner, outer = rvars[0].name, rvars[-1].name
    if extents[outer] < 4:
        return False
    part, r_part = (draft.new_var(stage, name) for name in ("part", "r_part"))
    steps = -(-extents[outer] // parts)
    # Where the parts cut the only RVar, each is a whole number of vectors.
    loops.split(outer, r_part, outer, -(-steps // _LANES) * _LANES if inner == outer else steps)
    if draft.model.parallel_points(update) >= _LANES:
        # This leaves the partial results with their default loops, so that they may be summed in registers.
        loops.reorder(*(name for name in update.pure if name), r_part)
    preserved = [(r_part, part)]
    return factor(draft, stage, update, preserved)


def open_to_factoring(draft: Draft) -> list[Stage]:
    return [s for s in draft.model.pipeline.stages if not draft.is_kept(s) and s.compute != "inline"]


def factor_for_cpu(draft: Draft, cpu: Cpu, strict: bool) -> None:
    stages = open_to_factoring(draft)
    if [u for stage in stages for u in stage.updates if _factor_for_cpu(draft, stage, u, cpu, strict)]:
        draft.refresh()
