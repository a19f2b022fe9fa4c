"""Merges the reductions that stream through the same data, or that share work, into one pass.

A sum and a maximum of an image do the first. The two sums of a weighted mean do the second.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable

from pipe.autoschedule.builder import Draft
from pipe.autoschedule.factoring import feeds_an_index, reassociable_reduction
from pipe.graph.iteration import enclosing_loops
from pipe.graph.pipeline import producers_first
from pipe.graph.stage import Source, Stage
from pipe.transforms.reduce_together import loop_shape, step_parts

_FEWEST_STEPS = 32
_MOST_READS = 4
"""A reduction that reads each point of its data more often is a window or a product, which tiles serve."""
_LEAST_SHARED = 6
"""In simple ops."""
_MOST_TOGETHER = 8
"""More would not all find registers for their accumulators."""


def _streamed(draft: Draft, stage: Stage) -> set[Source]:
    """Finds the sources of a reduction, near or far, that have about as many points as it has steps."""
    model = draft.model
    steps = math.prod(model.extents(stage.updates[0]).values())
    behind = (source for each in producers_first([stage], Stage.sources) for source in each.sources())
    needed = {source: model.bounds.needed[source] for source in behind if source in model.bounds.needed}
    found = {source for source, region in needed.items() if _MOST_READS * model.count(region.spans) >= steps}
    # A short reduction finds its data in the cache, but a stage with a point for each step may be inline.
    is_long = model.steps(stage.updates[0]) >= _FEWEST_STEPS
    return {
        s
        for s in found
        if is_long
        or (isinstance(s, Stage) and model.points(s) >= steps and model.work(s) >= _LEAST_SHARED * steps)
    }


def _shared_cost(first: Stage, second: Stage) -> float:
    """Counts the ops in each step that two reductions have in common."""
    shared = step_parts(first) & step_parts(second)
    return sum(part.op.info.cpu_cost for part in shared)


def merge_sibling_reductions(draft: Draft, strict: bool) -> None:
    model, written = draft.model, {stage.name: stage for stage in draft.pipeline.stages}
    around, depths = enclosing_loops(model.pipeline.stages), defaultdict[Source, int](int)
    alike: dict[Hashable, list[Stage]] = defaultdict(list)
    for stage in model.pipeline.stages:
        # Stages with as many reductions behind them cannot need each other, even once others are merged.
        depths[stage] = bool(stage.updates) + max(map(depths.__getitem__, stage.sources()), default=0)
        is_open = not (draft.is_pinned(stage) or stage.directives or stage.is_costly or stage.bounds)
        if is_open and (shape := loop_shape(written[stage.name])):
            update, region = stage.updates[0], model.bounds.computed[stage]
            if reassociable_reduction(stage, update, strict):
                alike[shape, depths[stage], around.get(stage), region.used, *region.spans].append(stage)
    has_merged = False
    for stages in (each for each in alike.values() if len(each) > 1):
        pending = {stage: _streamed(draft, stage) for stage in stages if not feeds_an_index(draft, stage)}
        while pending:
            data = pending.pop(first := next(iter(pending)))
            others = [
                stage
                for stage in pending
                if data & pending[stage]
                or _shared_cost(written[first.name], written[stage.name]) >= _LEAST_SHARED
            ][: _MOST_TOGETHER - 1]
            if others:
                together = draft.func(first).reduce_with(*map(draft.func, others))
                draft.reasons[together.name()] = "several reductions with data or work in common, in one pass"
                pending, has_merged = {s: read for s, read in pending.items() if s not in others}, True
    if has_merged:
        draft.refresh()
