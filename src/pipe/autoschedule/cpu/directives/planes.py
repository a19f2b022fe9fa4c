"""Processes planar images one channel at a time, so that each root stage needs memory for just one."""

from __future__ import annotations

import math

from pipe.autoschedule.channels import keeps_to_its_channel
from pipe.autoschedule.cpu.search.estimates import Estimates
from pipe.autoschedule.cpu.search.placement import Placement
from pipe.autoschedule.model import bytes_per_point
from pipe.graph.stage import Stage


def roots_by_plane(estimates: Estimates, placement: Placement) -> set[Stage]:
    """Finds the root stages that are better computed within the output's loop over channels."""
    draft, model, pipeline = estimates.draft, estimates.model, estimates.model.pipeline
    output, *others = pipeline.outputs

    def is_large(stage: Stage) -> bool:
        return model.points(stage) * bytes_per_point(stage) > estimates.cpu.cache_bytes

    def is_separate(stage: Stage) -> bool:
        return stage.dimensions == 3 and all(
            model.channels(each) == [each.pure[2]] and keeps_to_its_channel(each)
            for each in stage.definitions
        )

    is_planar = not model.is_interleaved(output) and not any(map(model.is_interleaved, pipeline.images))
    if others or output.updates or draft.is_kept(output) or not is_planar:
        return set()
    if not all(is_separate(stage) for stage in pipeline.stages if stage is output or is_large(stage)):
        return set()
    roots, inside = {group.stage for group in placement.groups}, {output}
    for stage in reversed(pipeline.stages):
        may_move = stage not in roots or (is_large(stage) and not draft.is_pinned(stage))
        if may_move and inside.issuperset(pipeline.consumers[stage]):
            inside.add(stage)
    # The channels take turns, so each must have tiles for all of the cores by itself.
    tiles = (g.tiles_in_a_plane for g in placement.groups if g.stage in inside and g.is_parallel)
    return roots & inside - {output} if min(tiles, default=math.inf) >= estimates.cpu.cores else set()
