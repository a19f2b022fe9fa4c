"""The CPU's scheduler: it lays the stages out, groups them, and writes each group's directives."""

from __future__ import annotations

from pipe.autoschedule.builder import Draft
from pipe.autoschedule.cpu.directives import GroupWriter
from pipe.autoschedule.cpu.grouping import Grouping
from pipe.autoschedule.cpu.layout import Layout
from pipe.autoschedule.cpu.planes import roots_by_plane
from pipe.autoschedule.cpu.vectors import Vectors
from pipe.autoschedule.cpu.wrappers import add_wrappers
from pipe.schedule.machine import Cpu

_MOST_ROUNDS = 6


def schedule_for_cpu(draft: Draft, cpu: Cpu, strict: bool) -> None:
    layout = Layout(draft, cpu, strict)
    grouping = Grouping(draft, cpu, layout)
    for _ in range(_MOST_ROUNDS):
        if not add_wrappers(draft, grouping):
            break
        layout.refresh()
        grouping = Grouping(draft, cpu, layout)
    vectors = Vectors(draft, cpu, grouping.inlining, grouping.layout)
    for stage in draft.model.pipeline.stages:
        if stage in grouping.inlining.inline:
            draft.inline(stage)
            vectors.write_inline(stage)
    by_plane, output = roots_by_plane(draft, grouping), draft.model.pipeline.outputs[0]
    for group in grouping.groups:
        if draft.is_kept(group.stage):
            draft.keep(group.stage)
            continue
        if group.definition is group.stage.definitions[0]:
            why = "since its readers' tiles would repeat too much of it"
            if group.stage in by_plane:
                draft.func(group.stage).compute_at(draft.func(output), output.vars[2])
                draft.reasons[group.stage.name] = f"a whole channel at a time, {why}"
            else:
                draft.store_at_root(group.stage, f"at the root, {why}")
            vectors.write_storage(group.stage)
        GroupWriter(draft, cpu, grouping, vectors, group).write(
            output.vars[2:] if by_plane and group.stage is output else ()
        )
