"""What the scheduler knows of each stage before it places any."""

from __future__ import annotations

import math
from functools import cached_property

from pipe.analysis.accumulations import LONGEST_PLAIN_SUM, accumulations
from pipe.analysis.bounds import non_monotonic_stages
from pipe.analysis.reductions import as_reduction
from pipe.analysis.regions import Region
from pipe.autoschedule.builder import Draft
from pipe.autoschedule.factoring import reassociable_reduction
from pipe.autoschedule.gpu.features.coalescing import MemoryLayout
from pipe.autoschedule.gpu.features.definitions import summarise
from pipe.autoschedule.gpu.features.tile_bounds import longest_extents
from pipe.autoschedule.gpu.parallelism.scans import is_recurrence
from pipe.graph.stage import Definition, Source, Stage
from pipe.ir.node import is_const
from pipe.schedule.machine import Gpu
from pipe.transforms.reassociate import Reassociator

LARGEST_PRIVATE = 64
"""The most points of one stage that a work-item holds."""


class PipelineFeatures:
    """The features of every stage and source, computed once before the search."""

    def __init__(self, draft: Draft, gpu: Gpu, strict: bool) -> None:
        self.draft, self.model, self.gpu, self.strict = draft, draft.model, gpu, strict
        model, stages = draft.model, draft.model.pipeline.stages
        sources: list[Source] = [*model.pipeline.images, *stages]
        self.layouts = {source: MemoryLayout.of(model, source) for source in sources}
        reassociator = Reassociator(model.analysis, strict)
        self.summaries = {
            d: summarise(model, stage, d, reassociator.values(stage, d, fuse=True))
            for stage in stages
            for d in stage.definitions
        }
        self.extents = {definition: model.extents(definition) for definition in self.summaries}
        self.unsupported_reasons = {stage: self._unsupported_reason(stage) for stage in stages}
        """For each stage, the reason why it should run on the CPU, or None."""
        self.looping = {
            s for s in stages if s.updates and not (s.kind == "reduce" and model.is_unrollable(s))
        }
        """The stages with updates that are not fully unrolled."""
        self.compensated = {
            s
            for s in self.looping
            if not strict
            and any(model.steps(u) > LONGEST_PLAIN_SUM and accumulations(s, u) for u in s.updates)
        }
        """The stages with a long float sum, whose loops have a branch that drivers do not unroll."""
        self.private_extents = {
            stage: found for stage in stages if (found := self._private_extents(stage)) is not None
        }
        """The stages that one work-item can compute alone, each with the extents that it must hold."""

    @cached_property
    def limits(self) -> dict[Stage, Region]:
        return {stage: self.model.bounds.needed[stage] for stage in non_monotonic_stages(self.model.analysis)}

    def _unsupported_reason(self, stage: Stage) -> str | None:
        for definition in stage.definitions:
            is_serial = bool(definition.domain) and all(loop.ordered for loop in definition.nest.loops)
            if is_serial and not is_recurrence(self.draft, stage, definition, self.strict):
                if as_reduction(stage, definition) is None:
                    return "its update has no pure Var to run in parallel over, and is not associative"
                if reassociable_reduction(stage, definition, self.strict) is None:
                    return "strict=True keeps the steps of its update in order"
            if unsupported_reason := self.gpu.unsupported_reason(definition, self.strict):
                return unsupported_reason
        return None

    def _private_extents(self, stage: Stage) -> dict[int, int] | None:
        if stage not in self.looping:
            return {} if stage.dimensions or not stage.updates else None
        bounds, channels = self.model.bounds, self.model.channels(stage.definitions[0])
        crossed = [d for d in range(stage.dimensions) if not all(each.pure[d] for each in stage.definitions)]
        free = {name for d, name in enumerate(stage.vars) if d not in crossed}
        ends = [
            end
            for d in crossed
            for end in (bounds.needed[stage].spans[d].low, *bounds.computed[stage].spans[d])
        ]
        if not free or not all(map(is_const, ends)) or (crossed and free <= set(channels)):
            return None
        extents = longest_extents(self.model, stage, dict.fromkeys(free, 2), [stage], self.limits).get(stage)
        if not extents or any(n > 2 for d, n in enumerate(extents) if d not in crossed):
            return None
        return (
            {d: extents[d] for d in crossed}
            if math.prod(extents[d] for d in crossed) <= LARGEST_PRIVATE
            else None
        )

    def is_cheap(self, stage: Stage) -> bool:
        """Whether computing a stage costs no more than loading it, as with an edge rule."""
        return not stage.updates and self.model.costs[stage.definitions[0]] <= 1

    def unrolled_steps(self, stage: Stage, update: Definition, most: int) -> dict[str, int]:
        """Gives the number of steps to unroll for an update's RVars, by their ids."""
        extents = self.extents[update]
        if stage not in self.looping:
            return {axis.name: extents[axis.name] for axis in update.domain}
        serial = {loop.id for loop in update.nest.loops if loop.ordered or stage in self.private_extents}
        # Only constant places in a private array can be registers.
        limit = LARGEST_PRIVATE if stage.kind == "scan" and stage in self.private_extents else most
        counts: dict[str, int] = {}
        for name, _, extent in (axis for axis in update.domain if axis.name in serial):
            if not is_const(extent) or extents[name] > limit:
                counts = counts or {name: most}
                break
            counts[name] = extents[name]
            limit = most // math.prod(counts.values())
        return {name: count for name, count in counts.items() if count > 1}
