"""Decides, for a CPU, which stages are inline, which are computed in another's tiles and which are at the root."""

from __future__ import annotations

import math
from collections import defaultdict

from pipe.graph.stage import Definition, Source, Stage
from pipe.schedule.draft import Draft
from pipe.schedule.groups import Demands, Group
from pipe.schedule.machine import Cpu
from pipe.schedule.model import bytes_per_point

_STORE_IN_CACHE = 3.0
"""The cost of storing a point, with its share of the loop around it."""
_STORE_IN_MEMORY = 3.0
"""More for each byte, if it leaves the core's cache before it is read."""
_LARGEST_INLINE = 600
_WIDEST_TILE = 2048
_MOST_INSIDE = 16


class Fusion:
    def __init__(self, draft: Draft, cpu: Cpu) -> None:
        self._draft, self._model, self._cpu = draft, draft.model, cpu
        self.inline: set[Stage] = set()
        self.groups: list[Group] = []
        self.cost: dict[Stage, float] = {}
        """Of one point, with its inline producers."""
        self._evaluations = self._count_evaluations()
        for stage in self._model.pipeline.stages:
            self._consider_inlining(stage)
        self._group()

    def _count_evaluations(self) -> dict[Source, float]:
        """How often each stage would be evaluated if it were inline and its consumers were not."""
        model, counts = self._model, defaultdict[Source, float](float)
        for stage in model.pipeline.stages:
            for definition in stage.definitions:
                extents = model.extents(definition)
                # Channels are written out side by side, and share what does not depend on them.
                shared = [] if stage.updates else model.channels(definition)
                for read in definition.calls:
                    if read.ref is not stage and (read.attr == 0 or len(definition.calls) < 2):
                        counts[read.ref] += math.prod(
                            n for v, n in extents.items() if v not in shared or v in read.free
                        )
        return counts

    def _pays_to_inline(self, stage: Stage, storing: float) -> bool:
        repeats, cost = self._evaluations[stage] / self._model.points(stage), self.cost[stage]
        return repeats * cost <= cost + storing + repeats and (
            cost <= _LARGEST_INLINE or stage.kind != "map" or repeats < 0.5
        )

    def _consider_inlining(self, stage: Stage) -> None:
        model, draft = self._model, self._draft
        self.cost[stage] = sum(
            model.steps(d)
            * (model.costs[d] + sum(self.cost[read.ref] - 1 for read in d.calls if read.ref in self.inline))
            for d in stage.definitions
        )
        if stage.name not in draft.kept and draft.may_inline(stage):
            if stage.compute == "inline" or self._pays_to_inline(stage, _STORE_IN_CACHE):
                self.inline.add(stage)

    def _new_group(self, stage: Stage, definition: Definition) -> Group:
        model = self._model
        long, extents = model.long_vars(definition), model.extents(definition)
        is_open = stage.name not in self._draft.kept and bool(long) and None not in definition.pure
        sizes = {name: 1 for name in long[2:] if extents[name] > _MOST_INSIDE}
        if len(long) > 1:
            strips = 4 * self._cpu.cores / math.prod(extents[name] for name in sizes)
            sizes |= {
                long[0]: _WIDEST_TILE,
                long[1]: min(max(1 << int(math.log2(max(extents[long[1]] / strips, 1))), 8), 128),
            }
        elif long:
            sizes[long[0]] = 8 * _WIDEST_TILE
        return Group(stage, definition, sizes, is_open)

    def _group(self) -> None:
        model, draft, demands = self._model, self._draft, Demands(self._model)
        for stage in reversed(model.pipeline.stages):
            wanted = demands.of(stage)
            storing = _STORE_IN_CACHE + _STORE_IN_MEMORY * bytes_per_point(stage)
            is_free = (
                stage.name not in draft.kept and stage.compute is None and stage not in model.pipeline.outputs
            )
            if stage not in self.inline and is_free and len(wanted) == 1:
                ((group, bounds),) = wanted.items()
                overlap = (
                    model.count(bounds.computed[stage].spans)
                    * model.tiles(group.definition, group.sizes)
                    / model.points(stage)
                )
                cost = self.cost[stage] + _STORE_IN_CACHE
                if group.is_open and overlap * cost <= cost + storing - _STORE_IN_CACHE and overlap < 2:
                    group.members[stage] = bounds
                    demands.pass_on(stage, group, bounds)
                    continue
            is_large = model.points(stage) * bytes_per_point(stage) > self._cpu.cache_bytes
            if is_free and is_large and draft.may_inline(stage) and self._pays_to_inline(stage, storing):
                self.inline.add(stage)
            if stage in self.inline:
                for group, bounds in wanted.items():
                    demands.pass_on(stage, group, bounds)
                continue
            for definition in stage.definitions:
                self.groups.append(self._new_group(stage, definition))
                demands.start(self.groups[-1])
