"""Marks the stages that are shader passes or inline in one, and leaves the rest to the CPU's scheduler."""

from __future__ import annotations

from collections import defaultdict

from pipe.graph.stage import Source, Stage
from pipe.schedule.draft import Draft
from pipe.schedule.groups import Group
from pipe.schedule.inlining import Inliner
from pipe.schedule.model import bytes_per_point
from pipe.schedule.shaders import Shaders

_FETCH = 3
"""What a read of a texture costs beyond a load, in simple ops."""
_FRAGMENT = 12
_BYTE = 4
_PASS = 1e6
_LARGEST_SHADER = 1500
_MOST_FOR_THE_CPU = 12
"""A stage that costs less is not worth a trip to the device and back, if the CPU reads it."""
_MOST_LOOPS = 4
"""Evaluations of a stage with a loop, such as one for each channel. They are joined into one loop."""


class _Scheduler(Inliner):
    def __init__(self, draft: Draft, shaders: Shaders, strict: bool) -> None:
        super().__init__(draft)
        self._samplers = shaders.samplers
        self._objections = {stage: shaders.objection(stage, strict) for stage in draft.model.pipeline.stages}
        self._sources: dict[Group, set[Source]] = defaultdict(set)
        """What each group reads from memory so far."""

    def _pays(self, stage: Stage, counts: dict[Group, float], cost: float, size: float) -> bool:
        model, passes = self._model, [group for group in counts if group.is_open]
        if self._objections[stage] or (len(passes) < len(counts) and cost > _MOST_FOR_THE_CPU):
            return False
        for group in passes:
            sources = (self._sources[group] | set(stage.sources())) - {stage}
            if sum(len(source.types) for source in sources) > self._samplers:
                return False
        if not stage.updates and cost <= 1:
            return True
        most = float("inf") if model.is_straight(stage) else _MOST_LOOPS
        if any(counts[g] > most or self._size[g] + counts[g] * size > _LARGEST_SHADER for g in passes):
            return False
        cost += _FETCH * sum(len(each.calls) * model.steps(each) for each in stage.definitions)
        evaluations = sum(count * model.tiles(g.definition, g.sizes) for g, count in counts.items())
        stored = model.points(stage) * (cost + _FRAGMENT + _BYTE * bytes_per_point(stage)) + _PASS
        return evaluations * cost <= stored + evaluations * (1 + _FETCH)

    def _inline(self, stage: Stage, groups: list[Group]) -> None:
        for group in groups:
            self._sources[group] = (self._sources[group] | set(stage.sources())) - {stage}
        if stage.compute is None:
            self._draft.func(stage).compute_inline()
            self._draft.reasons[stage.name] = "cheaper to compute where it is read than to store"

    def _store(self, stage: Stage) -> None:
        draft, objection = self._draft, self._objections[stage]
        is_pass = not objection and (stage.is_for_gpu or not draft.is_kept(stage))
        if draft.is_kept(stage):
            draft.keep(stage)
        elif objection:
            draft.reasons[stage.name] = f"falls back to the CPU, because {objection}"
            if any(group.is_open for group in self._demands.of(stage)):
                draft.store_at_root(stage, "")
        else:
            in_shaders = all(group.is_open for group in self._demands.of(stage))
            why = "its readers would repeat too much of it" if in_shaders else "a stage on the CPU reads it"
            draft.store_at_root(stage, f"a pass of its own, since {why}")
            draft.func(stage).glsl()
        for definition in stage.definitions:
            group = Group(stage, definition, dict.fromkeys(self._model.long_vars(definition), 1), is_pass)
            self._sources[group] = set(stage.sources())
            self._start(group)


def mark_shader_passes(draft: Draft, shaders: Shaders, strict: bool) -> None:
    _Scheduler(draft, shaders, strict).run()
