"""For any GPU, weighs computing a stage wherever it is read against a kernel or a pass of its own."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import defaultdict

from pipe.graph.stage import Source, Stage
from pipe.ir.node import Node
from pipe.schedule.draft import Draft
from pipe.schedule.groups import Demands, Group
from pipe.schedule.model import is_linear


class Inliner(ABC):
    """Goes from the outputs back. Written out, the points of a work-item share their common values."""

    def __init__(self, draft: Draft) -> None:
        self._draft, self._model = draft, draft.model
        self._demands = Demands(draft.model)
        self._reads: dict[tuple[Source, Group], float] = defaultdict(float)
        """How often a work-item of a group would read a source, if no two reads coincided."""
        self._unshared: set[tuple[Source, Group]] = set()
        """Where the compiler cannot tell which reads coincide."""
        self._size: dict[Group, float] = {}
        """Of a work-item's code so far."""

    @abstractmethod
    def _pays(self, stage: Stage, counts: dict[Group, float], cost: float, size: float) -> bool:
        """Whether to inline a stage that a work-item of each group would evaluate so many times."""

    @abstractmethod
    def _inline(self, stage: Stage, groups: list[Group]) -> None: ...

    @abstractmethod
    def _store(self, stage: Stage) -> None:
        """Writes the directives of a stage that is not inline, and starts its groups."""

    def _start(self, group: Group) -> None:
        model, definition = self._model, group.definition
        evaluations = model.count(model.tile(definition, group.sizes).spans.values())
        self._size[group] = evaluations / model.steps(definition) * model.costs[definition]
        self._demands.start(group)
        self._count_reads(group.stage, definition.calls, group, evaluations)

    def _count_reads(self, stage: Stage, calls: list[Node], group: Group, evaluations: float) -> None:
        may_share = self._model.is_straight(stage) and (stage, group) not in self._unshared
        for read in calls:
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
        size = cost if model.is_straight(stage) else sum(model.costs[each] for each in stage.definitions)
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
            if not (self._draft.may_inline(stage) and self._try_inlining(stage)):
                self._store(stage)
