"""Processes planar images one channel at a time, so that each root stage needs memory for just one."""

from __future__ import annotations

from pipe.autoschedule.builder import Draft
from pipe.autoschedule.cpu.channels import keeps_to_its_channel
from pipe.autoschedule.cpu.grouping import Grouping
from pipe.graph.stage import Stage


def roots_by_plane(draft: Draft, grouping: Grouping) -> set[Stage]:
    """Finds the root stages that are better computed within the output's loop over channels."""
    model, pipeline = draft.model, draft.model.pipeline
    output, *others = pipeline.outputs

    def is_separate(stage: Stage) -> bool:
        return stage.dimensions == 3 and all(
            model.channels(each) == [each.pure[2]] and keeps_to_its_channel(each)
            for each in stage.definitions
        )

    is_planar = not model.is_interleaved(output) and not any(map(model.is_interleaved, pipeline.images))
    if others or output.updates or draft.is_kept(output) or not is_planar:
        return set()
    if not all(
        is_separate(stage) for stage in pipeline.stages if stage is output or grouping.is_large(stage)
    ):
        return set()
    roots, inside = {group.stage for group in grouping.groups}, {output}
    for stage in reversed(pipeline.stages):
        may_move = stage not in roots or (grouping.is_large(stage) and not draft.is_pinned(stage))
        if may_move and inside.issuperset(pipeline.consumers[stage]):
            inside.add(stage)
    return roots & inside - {output}
