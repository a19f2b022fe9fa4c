"""Marks the stages that are shader passes or inline in one, and leaves the rest to the CPU's scheduler."""

from __future__ import annotations

from collections import defaultdict

from pipe.autoschedule.builder import INLINE, Draft
from pipe.autoschedule.groups import Demands, Group
from pipe.autoschedule.model import bytes_per_point
from pipe.autoschedule.reads import is_linear
from pipe.graph.stage import Source, Stage
from pipe.ir.node import Node
from pipe.schedule.shaders import Shaders

_FETCH = 3
"""What a read of a texture costs beyond a load, in simple ops."""
_FRAGMENT = 12
"""The overhead of one fragment. `_BYTE` is that of each byte written, and `_PASS` that of a draw."""
_BYTE = 4
_PASS = 1e6
_LARGEST_SHADER = 1500
_MOST_FOR_THE_CPU = 12
"""A stage that the CPU reads is inlined there if it costs at most this, which saves a transfer."""
_MOST_LOOPS = 4
"""The most times that a fragment may evaluate an inline stage with a loop. Loop fusion joins those loops."""
_MOST_NESTED_STEPS = 256
"""The most steps of unrolled reductions that lie within one another, each of which is first written out."""


class _Scheduler:
    """Chooses for each stage, from the outputs back, between inlining it and giving it a render pass."""

    def __init__(self, draft: Draft, shaders: Shaders, strict: bool) -> None:
        self._draft, self._model = draft, draft.model
        self._demands = Demands(draft.model)
        self._reads: dict[tuple[Source, Group], float] = defaultdict(float)
        """How often a fragment of a group would read a source, if no two reads coincided."""
        self._unshared: set[tuple[Source, Group]] = set()
        """The sources and groups for which the compiler cannot tell which reads coincide."""
        self._around: dict[tuple[Source, Group], float] = defaultdict(lambda: 1)
        """The steps of the unrolled reductions within which a group reads a source."""
        self._size: dict[Group, float] = {}
        """The size of each group's fragment code so far."""
        self._samplers = shaders.samplers
        self._unsupported_reasons = {
            stage: shaders.unsupported_reason(stage, strict) for stage in draft.model.pipeline.stages
        }
        self._sources: dict[Group, set[Source]] = defaultdict(set)
        """What each group reads from memory so far."""

    def _pays(self, stage: Stage, counts: dict[Group, float], cost: float, size: float) -> bool:
        """Whether to inline a stage that a fragment of each group would evaluate `counts` times."""
        model, passes = self._model, [group for group in counts if group.is_open]
        if self._unsupported_reasons[stage] or (len(passes) < len(counts) and cost > _MOST_FOR_THE_CPU):
            return False
        for group in passes:
            sources = (self._sources[group] | set(stage.sources())) - {stage}
            if sum(len(source.types) for source in sources) > self._samplers:
                return False
        if not stage.updates and cost <= 1:
            return True
        most = float("inf") if model.is_unrollable(stage) else _MOST_LOOPS
        if any(counts[g] > most or self._size[g] + counts[g] * size > _LARGEST_SHADER for g in passes):
            return False
        steps = self._unrolled_steps(stage)
        if steps > 1 and any(self._around[stage, g] * steps > _MOST_NESTED_STEPS for g in passes):
            return False
        cost += _FETCH * sum(len(each.calls) * model.steps(each) for each in stage.definitions)
        evaluations = sum(count * model.tiles(g.definition, g.sizes) for g, count in counts.items())
        stored = model.points(stage) * (cost + _FRAGMENT + _BYTE * bytes_per_point(stage)) + _PASS
        return evaluations * cost <= stored + evaluations * (1 + _FETCH)

    def _unrolled_steps(self, stage: Stage) -> float:
        return max(map(self._model.steps, stage.definitions)) if self._model.is_unrollable(stage) else 1

    def _inline(self, stage: Stage, groups: list[Group]) -> None:
        for group in groups:
            self._sources[group] = (self._sources[group] | set(stage.sources())) - {stage}
        if stage.compute is None:
            self._draft.func(stage).compute_inline()
            self._draft.reasons[stage.name] = INLINE

    def _store(self, stage: Stage) -> None:
        draft, unsupported_reason = self._draft, self._unsupported_reasons[stage]
        is_pass = not unsupported_reason and (stage.is_for_gpu or not draft.is_kept(stage))
        if draft.is_kept(stage):
            draft.keep(stage)
        elif unsupported_reason:
            draft.reasons[stage.name] = f"falls back to the CPU, because {unsupported_reason}"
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

    def _start(self, group: Group) -> None:
        model, definition = self._model, group.definition
        evaluations = model.count(model.tile(definition, group.sizes).spans.values())
        self._size[group] = evaluations / model.steps(definition) * model.costs[definition]
        self._demands.start(group)
        self._count_reads(group.stage, definition.calls, group, evaluations)

    def _count_reads(self, stage: Stage, calls: list[Node], group: Group, evaluations: float) -> None:
        may_share = self._model.is_unrollable(stage) and (stage, group) not in self._unshared
        around = self._around[stage, group] * self._unrolled_steps(stage)
        for read in (read for read in calls if read.ref is not stage):
            self._around[read.ref, group] = max(self._around[read.ref, group], around)
            self._reads[read.ref, group] += evaluations / len(read.ref.types)
            if not may_share or not is_linear(read):
                self._unshared.add((read.ref, group))

    def _try_inlining(self, stage: Stage) -> bool:
        model, wanted = self._model, self._demands.of(stage)
        counts = {group: self._reads[stage, group] for group in wanted}
        for group, bounds in wanted.items():
            if (stage, group) not in self._unshared:
                counts[group] = min(counts[group], model.count(bounds.computed[stage].spans))
        cost = model.work(stage) / model.points(stage)
        size = cost if model.is_unrollable(stage) else sum(model.costs[each] for each in stage.definitions)
        if stage.compute != "inline" and not self._pays(stage, counts, cost, size):
            return False
        for group, bounds in wanted.items():
            self._size[group] += counts[group] * size
            self._demands.pass_on(stage, group, bounds)
            for definition in stage.definitions:
                self._count_reads(stage, definition.calls, group, counts[group] * model.steps(definition))
        self._inline(stage, list(wanted))
        return True

    def run(self) -> None:
        for stage in reversed(self._model.pipeline.stages):
            keeps_its_loops = stage.compute is None and self._draft.has_own_loops(stage)
            if keeps_its_loops or not (self._draft.may_inline(stage) and self._try_inlining(stage)):
                self._store(stage)


def mark_shader_passes(draft: Draft, shaders: Shaders, strict: bool) -> None:
    _Scheduler(draft, shaders, strict).run()
