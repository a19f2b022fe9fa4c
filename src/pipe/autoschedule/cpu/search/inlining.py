"""Decides which stages are inline, and which have their channels interleaved.

It changes one stage at a time, for as long as that lowers the estimate of the stages that it touches. Every
stored stage is taken to stay in the cache. The search for placements puts right those that do not.
"""

from __future__ import annotations

import math
from collections.abc import Iterable

from pipe.autoschedule.cpu.cost.counting import LARGEST_BODY
from pipe.autoschedule.cpu.search.estimates import Estimates, Fusion
from pipe.autoschedule.model import bytes_per_point
from pipe.graph.stage import Source, Stage

_PASSES = 2
_MOST_SHARED = 5
"""Unrolling seldom cuts the repeats of an inline stage by a larger factor."""
_STORING = 6
"""In simple ops."""


class Inlining:
    def __init__(self, estimates: Estimates) -> None:
        self._estimates, self._draft, self._model = estimates, estimates.draft, estimates.model
        self._consumers = self._model.pipeline.consumers

    def _hosts(self, stage: Stage, fusion: Fusion) -> list[Stage]:
        """Lists the stored stages that read a stage, directly or through inline ones."""
        found, pending = dict[Stage, None](), list(self._consumers[stage])
        while pending:
            if (reader := pending.pop()) not in found:
                found[reader] = None
                pending += self._consumers[reader] if reader in fusion.inline else ()
        return [reader for reader in found if reader not in fusion.inline]

    def _cycles(self, stages: Iterable[Stage], fusion: Fusion) -> float:
        estimates, near = self._estimates, self._estimates.cpu.near_byte_cycles
        return sum(
            estimates.cycles(estimates.fused(each, fusion))
            + near * self._model.points(each) * bytes_per_point(each)
            for each in stages
            if each not in fusion.inline
        )

    def _ops(self, stage: Stage) -> float:
        return sum(self._model.costs[each] * self._model.steps(each) for each in stage.definitions)

    def _is_hopeless(self, stage: Stage, fusion: Fusion) -> bool:
        """Whether inlining a stage would repeat so much work that it needs no estimate."""
        model, ops = self._model, sum(map(self._ops, (stage, *self._estimates.fused(stage, fusion).inline)))
        reads = sum(
            math.prod(
                n for v, n in model.extents(each).items() if v in read.free or v not in model.channels(each)
            )
            for consumer in self._consumers[stage]
            for each in consumer.definitions
            # A Tuple's values at one point are computed together.
            for read in {call.args: call for call in each.calls if call.ref is stage}.values()
        )
        return reads * (ops - 1) > _MOST_SHARED * model.points(stage) * (ops + _STORING)

    def loss(self, stage: Stage, old: Fusion, new: Fusion) -> float:
        """Estimates the cycles that a change to one stage adds."""
        if stage in new.inline and self._is_hopeless(stage, old):
            return math.inf
        touched = [stage, *self._hosts(stage, old)]
        after = self._cycles(touched, new)
        return after if after == math.inf else after - self._cycles(touched, old)

    def _is_read_once(self, stage: Stage) -> bool:
        """Whether a stage's one consumer reads it point by point, in the same kind of vectors."""
        (consumer, *others), storage = self._consumers[stage], self._estimates.storage
        only, is_flat = consumer.definitions[0], consumer in storage.interleaved - storage.mixing
        return (
            not (others or consumer.updates)
            and (stage.kind == "map" or self._model.is_unrollable(stage))
            and (is_flat or stage not in storage.interleaved)
            and all(read.args == only.coords for read in only.calls if read.ref is stage)
        )

    def _start(self) -> Fusion:
        """Inlines what the user asked for, and the plain cases, which spares their estimates."""
        estimates, stages, sizes = self._estimates, self._model.pipeline.stages, dict[Source, float]()
        inline = {stage for stage in stages if stage.compute == "inline" and self._draft.may_inline(stage)}
        for stage in filter(estimates.may_flip, stages):
            size = self._ops(stage) + sum(sizes.get(source, 0) for source in stage.sources())
            if self._is_read_once(stage) and size < LARGEST_BODY / 8:
                inline.add(stage)
                sizes[stage] = size
        fusion = Fusion(frozenset(inline), frozenset(estimates.storage.interleaved))
        for stage in reversed(stages):
            if (
                stage not in fusion.inline
                and estimates.cycles(fused := estimates.fused(stage, fusion)) == math.inf
            ):
                fusion = fusion.flipped(*filter(estimates.may_flip, fused.inline))
        return fusion

    def _changes(self, stage: Stage, fusion: Fusion) -> Iterable[Fusion]:
        estimates = self._estimates
        # Inline, a long reduction would need all of its producers' slices at once.
        is_sliced = not self._model.is_unrollable(stage) and estimates.sliced_rvar(
            estimates.fused(stage, fusion)
        )
        if stage in fusion.inline or not is_sliced:
            yield fusion.flipped(stage)
        if fusion.interleaved and estimates.storage.may_interleave(stage):
            yield Fusion(fusion.inline - {stage}, fusion.interleaved ^ {stage})

    def best(self) -> Fusion:
        fusion = self._start()
        stages = [
            s for s in self._model.pipeline.stages if self._estimates.may_flip(s) and s not in fusion.inline
        ]
        for _ in range(_PASSES):
            for stage in stages:
                losses = {change: self.loss(stage, fusion, change) for change in self._changes(stage, fusion)}
                fusion = min([fusion, *losses], key=lambda each: losses.get(each, 0))
        return fusion
