"""Looks up the costly functions of one pixel's value, such as a gamma curve, in tables."""

from __future__ import annotations

from collections.abc import Sequence

from pipe.autoschedule.builder import Draft
from pipe.graph.pipeline import producers_first
from pipe.graph.stage import Stage
from pipe.ir.node import walk
from pipe.schedule.machine import Cpu, has_permutes
from pipe.transforms.tabulate import Curve, costliest_curve, folds_away

_PERMUTES, _GATHER, _FAR_GATHER = 8, 22, 45
"""The simple ops that a lookup must replace: in registers, in the nearest cache, and beyond it."""
_MOST_NEAR, _FEWEST_USES = 4096, 16


def _pays(curve: Curve, points: int, cpu: Cpu) -> bool:
    type, behind = curve.part.type, [each for each in curve.key.free if isinstance(each, Stage)]
    values = (v for stage in producers_first(behind, Stage.sources) for v in stage.definitions[0].values)
    if curve.entries > _MOST_NEAR or any(part.type.is_float() for part in (*walk([curve.key]), *values)):
        least = _FAR_GATHER  # The floats behind an index lose their fused multiply-adds, too.
    else:
        least = (
            _PERMUTES if curve.entries * type.bytes() <= 256 and has_permutes(type, cpu.features) else _GATHER
        )
    return curve.cost >= least and points >= _FEWEST_USES * curve.entries and not type.is_bool()


def _near_an_index(stages: Sequence[Stage]) -> set[Stage]:
    """Finds the stages that feed an index, or share floats with one. Those must stay as they are written."""
    parts = {s: walk(arg for d in s.definitions for read in d.calls for arg in read.args) for s in stages}
    read = [part.ref for each in parts.values() for part in each if isinstance(part.ref, Stage)]
    feeding = set(producers_first(read, Stage.sources))
    found = {stage for stage in feeding if any(type.is_float() for type in stage.types)}
    for stage in stages:
        if not found.isdisjoint(stage.sources()) or any(p.type.is_float() and p.free for p in parts[stage]):
            found.add(stage)
    return found | feeding


def tabulate_curves(draft: Draft, cpu: Cpu) -> None:
    free = [
        s for s in draft.model.pipeline.stages if not (s.updates or s.role or s.packed or draft.is_kept(s))
    ]
    costly = [stage for stage in free if draft.model.costs[stage.definitions[0]] >= _PERMUTES]
    kept, has_changed = _near_an_index(draft.pipeline.stages) if costly else set(), False
    for stage in reversed(costly):
        func, points = draft.func(stage), draft.model.points(stage)
        while func._stage not in kept and (curve := costliest_curve(func._stage)):
            if not _pays(curve, points, cpu) or folds_away(func._stage, curve):
                break
            table, has_changed = func.tabulate().compute_root(), True
            draft.reasons[table.name()] = f"a lookup table for {stage.name}"
    if has_changed:
        draft.refresh()
