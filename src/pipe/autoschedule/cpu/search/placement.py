"""Searches for the place of each stage on a CPU, by an estimate of the whole pipeline's time."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache, partial
from typing import NamedTuple

from pipe.autoschedule.cpu.cost.counting import Fused
from pipe.autoschedule.cpu.cost.memory import WRITING
from pipe.autoschedule.cpu.search.estimates import Estimates, Fusion
from pipe.autoschedule.cpu.search.groups import Group
from pipe.autoschedule.cpu.search.inlining import Inlining
from pipe.autoschedule.model import bytes_per_point
from pipe.graph.stage import Source, Stage

_LEAST_GAIN = 0.015
_EFFORT, _FEWEST_TRIES = 300, 4
"""The search stops once it has placed this many stages, over all of its tries."""


class Choices(NamedTuple):
    fusion: Fusion
    roots: frozenset[Stage] = frozenset()
    """The stages that may join no group."""


class Placement(NamedTuple):
    choices: Choices
    groups: Sequence[Group]
    cycles: float


class PlacementSearch:
    """Starts from the best inlining, groups the stored stages, and tries the changes that promise most."""

    def __init__(self, estimates: Estimates) -> None:
        self._estimates, self._model, self._cpu = estimates, estimates.model, estimates.cpu
        self._inlining = Inlining(estimates)
        # A change leaves most groups as they were.
        self._group, self._with_member = cache(partial(Group, estimates)), cache(Group.with_member)

    def _alone(self, fused: Fused) -> list[Group]:
        """Gives the groups that compute a stage at the root."""
        parts = self._estimates.parts(fused.stage, bool(self._estimates.sliced_rvar(fused)))
        return [self._group(fused, part) for part in parts]

    def _may_join(self, stage: Stage, readers: Sequence[Group], choices: Choices) -> bool:
        """Several groups may each have a copy of a stage, if each of its consumers is in just one of them."""
        is_free = self._estimates.draft.is_free(stage) and stage not in choices.roots | self._estimates.minor
        if not readers or not is_free or not all(group.is_open for group in readers):
            return False
        if len(readers) == 1:
            return True
        computed = [
            s
            for group in readers
            for each in group.members.values()
            for s in (each.fused.stage, *each.fused.inline)
        ]
        return not stage.updates and all(
            computed.count(s) == 1 for s in self._model.pipeline.consumers[stage]
        )

    def grouped(self, choices: Choices) -> Placement:
        """From the outputs back, puts each stored stage in its readers' tiles or at the root."""
        groups: dict[int, Group] = {}
        readers: dict[Source, dict[int, None]] = defaultdict(dict)
        for stage in (s for s in reversed(self._model.pipeline.stages) if s not in choices.fusion.inline):
            fused, old = self._estimates.fused(stage, choices.fusion), [groups[i] for i in readers[stage]]
            if self._estimates.cycles(fused) == math.inf:
                return Placement(choices, [], math.inf)
            changed = dict(enumerate(self._alone(fused), len(groups)))
            if self._may_join(stage, old, choices):
                joined = [self._with_member(group, fused) for group in old]
                if sum(g.cycles for g in joined) <= sum(g.cycles for g in (*old, *changed.values())):
                    changed = dict(zip(readers[stage], joined))
            groups |= changed
            for i, group in changed.items():
                for source in group.demands:
                    readers[source][i] = None
        return Placement(choices, list(groups.values()), sum(group.cycles for group in groups.values()))

    def _flips(self, group: Group, fusion: Fusion) -> Iterator[tuple[Stage, float]]:
        """Yields the stages to store or to inline, each with a guess at the cycles that this saves."""
        estimates, model, cpu = self._estimates, self._model, self._cpu
        for stage, member in group.members.items():
            if estimates.may_flip(stage):
                rate = (1 + WRITING) * cpu.far_byte_cycles + cpu.root_byte_penalty
                memory = rate * model.points(stage) * bytes_per_point(stage)
                waste = memory if stage is group.stage else self._repeated(group, stage)
                yield stage, waste - self._inlining.loss(stage, fusion, fusion.flipped(stage))
            # A reduction can have slices only if it is stored, and share registers only if it is not.
            for each in (s for s in (stage, *member.fused.inline) if s.updates and estimates.may_flip(s)):
                if estimates.sliced_rvar(estimates.fused(each, fusion)):
                    yield each, group.cycles * cpu.cores / 4
        # A root stage's updates could all run in the tiles of a consumer, if that were stored.
        for each in model.pipeline.consumers[group.stage] if len(group.stage.updates) else ():
            if each in fusion.inline and estimates.may_flip(each):
                yield each, group.cycles * cpu.cores / 2

    def _repeated(self, group: Group, stage: Stage) -> float:
        """Gives the time that tiles add to a member, by their overlap and their short rows."""
        return group.cycles_of(stage) - self._estimates.cycles(group.members[stage].fused)

    def _changes(self, placement: Placement) -> Iterator[tuple[float, Choices]]:
        """Yields changes, each with a guess at the cycles of one core that it saves."""
        (fusion, roots), together = placement.choices, dict[Stage, float]()
        for group in placement.groups:
            for stage, gain in self._flips(group, fusion):
                yield gain, Choices(fusion.flipped(stage), roots)
                if stage is group.stage and not stage.updates and gain > 0:
                    together[stage] = gain
            for stage in list(group.members)[1:]:
                yield self._repeated(group, stage), Choices(fusion, roots | {stage})
        yield sum(together.values()), Choices(fusion.flipped(*together), roots)

    def run(self) -> list[Placement]:
        """Gives all of the placements that it has estimated."""
        best = self.grouped(Choices(self._inlining.best()))
        tried, changes = {best.choices: best}, list(self._changes(best))
        stored = len(self._model.pipeline.stages) - len(best.choices.fusion.inline)
        while len(tried) < max(_EFFORT / stored, _FEWEST_TRIES):
            new = [change for change in changes if change[1] not in tried]
            gain, choices = max(new, key=lambda change: change[0], default=(0, best.choices))
            if gain <= _LEAST_GAIN * best.cycles * self._cpu.cores:
                break
            tried[choices] = self.grouped(choices)
            if tried[choices].cycles < best.cycles:
                best, changes = tried[choices], list(self._changes(tried[choices]))
        return [placement for placement in tried.values() if placement.groups]
