"""Separates reductions over windows, so that one of `n` by `n` takes `2 * n` steps for each point."""

from __future__ import annotations

from pipe.autoschedule.builder import Draft
from pipe.autoschedule.factoring import feeds_an_index, reassociable_reduction
from pipe.graph.stage import Stage
from pipe.ir.node import walk
from pipe.ir.ops import Op
from pipe.lang.func import Func
from pipe.schedule.machine import Machine
from pipe.transforms.separate import as_separation

_FEWEST_STEPS, _FEWEST_STEPS_ON_A_GPU = 16, 49
"""A smaller window is written out, and its neighbours share its loads anyway."""
_LEAST_SHARING = 2
_SHORTEST_IN_BLOCKS, _LONGEST_BLOCK = 20, 25


def _separate_once(func: Func, extents: dict[str, int]) -> Func | None:
    """Takes off the outermost RVar whose parts several windows share, and gives the Func of those parts."""
    stage = func._stage
    for axis in reversed(stage.updates[0].domain):
        if found := as_separation(stage, 1, axis.name):
            points, steps = extents[found.var], extents[axis.name]
            parts = walk([found.sliding], lambda part: part.op != Op.CALL and bool(part.free))
            has_work = len(stage.updates[0].domain) > 1 or any(part.op != Op.CAST for part in parts)
            if has_work and points * steps >= _LEAST_SHARING * (points + steps - 1):
                return func.update().separate(axis.name)
    return None


def _take_in_blocks(func: Func, extents: dict[str, int]) -> bool:
    """Cuts a long run of `n` steps into about `sqrt(n)` blocks, and tells whether it did."""
    axis, *others = func._stage.updates[0].domain
    found, steps = None if others else as_separation(func._stage, 1, axis.name), extents[axis.name]
    if found is None or found.weights or not _SHORTEST_IN_BLOCKS <= steps <= extents[found.var]:
        return False
    size = min(range(2, _LONGEST_BLOCK + 1), key=lambda n: n + steps // n + steps % n)
    func.update().separate(axis.name, size)
    return True


def separate_windows(draft: Draft, machine: Machine, strict: bool) -> None:
    model, fewest = draft.model, _FEWEST_STEPS_ON_A_GPU if machine.gpu else _FEWEST_STEPS

    def is_window(stage: Stage) -> bool:
        if len(stage.updates) != 1 or draft.is_pinned(stage) or stage.directives or stage.is_costly:
            return False
        is_large = model.steps(stage.updates[0]) >= fewest
        return is_large and reassociable_reduction(stage, stage.updates[0], strict) is not None

    has_changed = False
    for stage in filter(is_window, model.pipeline.stages):
        func, extents = draft.func(stage), model.extents(stage.updates[0])
        is_separable = any(as_separation(func._stage, 1, axis.name) for axis in stage.updates[0].domain)
        if is_separable and not feeds_an_index(draft, stage):
            while func._stage.updates and (part := _separate_once(func, extents)) is not None:
                _take_in_blocks(func, extents)
                func, has_changed = part, True
            has_changed |= bool(func._stage.updates) and _take_in_blocks(func, extents)
    if has_changed:
        draft.refresh()
