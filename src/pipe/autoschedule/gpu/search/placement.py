"""Decides which stages are inline, which are in local memory, and which have kernels of their own.

It starts with a kernel for nearly every stage, and moves one stage at a time for as long as that saves time.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Sequence
from typing import Literal

from pipe.autoschedule.gpu.features.stages import PipelineFeatures
from pipe.autoschedule.gpu.search.kernels import KernelCandidate
from pipe.autoschedule.gpu.search.phases import Phase
from pipe.graph.pipeline import producers_first
from pipe.graph.stage import Definition, Stage
from pipe.ir.node import walk
from pipe.limits import INLINED_OPERATIONS

Placement = Literal["root", "local", "inline"]
Change = dict[Stage, Placement]

_LEAST_GAIN = 0.01
_MOST_MEMBERS = 12
_CPU_CYCLES = 0.05
"""The time of a simple op on the CPU, in the device's cycles."""
_BUS_CYCLES = 0.2
"""The time to copy a byte between the host and the device, in the same cycles."""


def _fits(kernel: KernelCandidate) -> bool:
    """Whether a kernel's memory and its code are sure to be within their limits."""
    longest = max(phase.most_operations for phase in (kernel.host, *kernel.members))
    return longest <= INLINED_OPERATIONS.most // 4 and kernel.limits() is not None


class PlacementSearch:
    """A greedy search for each stage's place. `run` leaves the result in `places` and `kernels`."""

    def __init__(self, features: PipelineFeatures) -> None:
        self._features, self._draft = features, features.draft
        pipeline = features.model.pipeline
        self._consumers = pipeline.consumers
        self._order = {stage: i for i, stage in enumerate(pipeline.stages)}
        self._producers = {s: [p for p in s.sources() if isinstance(p, Stage)] for s in pipeline.stages}
        self._choices = {stage: self._choices_of(stage) for stage in pipeline.stages}
        self.places = {stage: choices[0] for stage, choices in self._choices.items()}
        self._phases: dict[Hashable, Phase] = {}
        self._known: dict[Hashable, KernelCandidate] = {}
        self.kernels: dict[Stage, list[KernelCandidate]] = {}
        """The kernels of each root stage."""
        for stage in pipeline.stages:
            if self.places[stage] == "root":
                self.kernels[stage] = self._kernels_of(stage)

    def _choices_of(self, stage: Stage) -> list[Placement]:
        """Lists the places that a stage may have, with the one that it starts in first."""
        features, draft = self._features, self._draft
        if not draft.is_free(stage):
            return ["inline" if draft.may_inline(stage) else "root"]
        if stage not in features.private_extents or self._would_differ_by_device(stage):
            return ["root"]
        local: list[Placement] = ["local"] if features.gpu.has_local_memory and stage.dimensions else []
        if stage.is_costly:
            return ["root", *local]
        if features.is_cheap(stage):
            return ["inline", *local]
        return ["inline"] if self._is_read_once(stage) else ["root", "inline", *local]

    def _would_differ_by_device(self, stage: Stage) -> bool:
        """Whether the CPU and the device might each inline a stage, and round it differently.

        A test for equality would then fail, such as the one that finds the term behind a maximum.
        """
        parts = walk(root for each in stage.definitions for root in each.values)
        if not any(part.op.info.transcendental for part in parts):
            return False
        readers = producers_first(
            [stage], lambda s: self._consumers[s] if s is stage or not s.updates else []
        )
        ends = (each for each in readers[:-1] if each.updates or not self._consumers[each])
        return len({bool(self._features.unsupported_reasons[each]) for each in ends}) > 1

    def _is_read_once(self, stage: Stage) -> bool:
        """Whether a stage's only consumer reads it pointwise, so that inlining it is always best."""
        features, (consumer, *others) = self._features, self._consumers[stage]
        if others or stage in features.looping or features.unsupported_reasons[stage] or consumer.updates:
            return False
        only = consumer.definitions[0]
        return all(read.args == only.coords for read in only.calls if read.ref is stage)

    def run(self) -> None:
        layouts = self._features.layouts
        free = [stage for stage, choices in self._choices.items() if len(choices) > 1]
        # The largest stages have the most to gain, so they choose first.
        free.sort(key=lambda stage: (-round(math.log2(layouts[stage].bytes)), -self._order[stage]))
        for changes in (self._moves, self._moves, self._swaps, self._moves, self._moves):
            for stage in free:
                self._take_best(stage, changes(stage))
        for kernel in (kernel for kernels in self.kernels.values() for kernel in kernels):
            shape = kernel.shape
            kernel.settle(kernel, thoroughly=True)
            if kernel.shape != shape and kernel.limits() is None:
                kernel.shape = shape

    def _moves(self, stage: Stage) -> list[Change]:
        return [{stage: place} for place in self._choices[stage] if place != self.places[stage]]

    def _swaps(self, stage: Stage) -> list[Change]:
        """Lists the moves that store an inline stage and inline its producer, which may pay only together."""
        if self.places[stage] != "inline":
            return []
        within = [stage, *self._producers_in(stage.definitions, ["inline"])]
        read = dict.fromkeys(p for each in reversed(within) for p in self._producers[each] if p not in within)
        spared = [p for p in read if "inline" in self._choices[p] and set(self._consumers[p]) <= set(within)]
        return [move | {producer: "inline"} for producer in spared[:2] for move in self._moves(stage)]

    def _take_best(self, stage: Stage, changes: Sequence[Change]) -> None:
        """Applies the change that saves the most time and whose kernels fit the device, if there is one."""
        hosts, tried = self._hosts(stage), []
        for change in (each for each in changes if each[stage] != "local" or len(hosts) == 1):
            touched, old = [*hosts, *change], {each: self.places[each] for each in change}
            before = self._cycles({root: self.kernels[root] for root in touched if root in self.kernels})
            self.places |= change
            kernels = {root: self._kernels_of(root) for root in touched if self.places[root] == "root"}
            self.places |= old
            if all(kernels.values()) and (after := self._cycles(kernels)) < before * (1 - _LEAST_GAIN):
                tried.append((after - before, change, kernels))
        for _, change, kernels in sorted(tried, key=lambda each: each[0]):
            if all(_fits(kernel) for each in kernels.values() for kernel in each):
                for moved in change:
                    self.kernels.pop(moved, None)
                self.places |= change
                self.kernels |= kernels
                return

    def _hosts(self, stage: Stage) -> list[Stage]:
        """Lists the root stages whose kernels read a stage."""
        found, pending = dict[Stage, None](), list(self._consumers[stage])
        while pending:
            if (reader := pending.pop()) not in found:
                found[reader] = None
                pending += self._consumers[reader] if self.places[reader] != "root" else ()
        return [reader for reader in found if self.places[reader] == "root"]

    def _producers_in(self, definitions: Iterable[Definition], places: Sequence[Placement]) -> list[Stage]:
        """Lists the stages in these places that some definitions read, directly or through each other."""
        found = set[Stage]()
        pending = [read.ref for each in definitions for read in each.calls if isinstance(read.ref, Stage)]
        while pending:
            if (stage := pending.pop()) not in found and self.places[stage] in places:
                found.add(stage)
                pending += self._producers[stage]
        return sorted(found, key=self._order.__getitem__, reverse=True)

    def _exclusive(self, host: Stage, stages: Sequence[Stage]) -> set[Stage]:
        """Gives those of `stages` that are computed only for `host`."""
        found = {host}
        for stage in stages:
            if found.issuperset(self._consumers[stage]):
                found.add(stage)
        return found - {host}

    def _is_open(self, stage: Stage) -> bool:
        """Whether the scheduler writes a root stage's kernels."""
        return not self._draft.is_kept(stage) and not self._features.unsupported_reasons[stage]

    def _phase(self, stage: Stage, definition: Definition | None) -> Phase:
        definitions = [definition] if definition else stage.definitions
        inline = [each for each in self._producers_in(definitions, ["inline"]) if each is not stage]
        exclusive = set() if definition else self._exclusive(stage, inline) & self._features.looping
        private = frozenset(each for each in exclusive if stage.dimensions and self._draft.is_free(each))
        key = stage, definition, tuple(inline), private
        if key not in self._phases:
            self._phases[key] = Phase(self._features, stage, definition, inline, private)
        return self._phases[key]

    def _kernels_of(self, root: Stage) -> list[KernelCandidate]:
        """Gives the kernels of a root stage under the current places, or [] if those are illegal."""
        is_whole = root in self._features.private_extents and self._is_open(root)
        found: list[KernelCandidate] = []
        for definition in [None] if is_whole else root.definitions:
            host = self._phase(root, definition)
            stages = self._producers_in(host.definitions, ["inline", "local"])
            local = [stage for stage in stages if self.places[stage] == "local"]
            may_host = is_whole and host.axes and len(local) <= _MOST_MEMBERS
            if local and not (may_host and self._exclusive(root, stages).issuperset(local)):
                return []
            key = host, *(self._phase(stage, None) for stage in local)
            if key not in self._known:
                self._known[key] = KernelCandidate(self._features, host, key[1:], stages)
                if not self._draft.is_kept(root):  # Its loops are fixed, so it cannot count on a larger tile.
                    self._known[key].settle(self.kernels[root][len(found)] if root in self.kernels else None)
            found.append(self._known[key])
        return found

    def _cycles(self, kernels: dict[Stage, list[KernelCandidate]]) -> float:
        return sum(self._time(root, kernel) for root, each in kernels.items() for kernel in each)

    def _time(self, root: Stage, kernel: KernelCandidate) -> float:
        features, host = self._features, kernel.host
        if root.is_for_gpu or self._is_open(root):
            drags_it = any(
                features.unsupported_reasons[stage] and self._draft.is_free(stage) for stage in kernel.stages
            )
            return math.inf if drags_it and not features.unsupported_reasons[root] else kernel.cycles
        item = host.item(host.smallest)
        work = item.work * math.prod(host.extents) / math.prod(host.smallest.sizes)
        fetched = {load.source for load in item.loads if isinstance(load.source, Stage)} | {root}
        cycles = work * _CPU_CYCLES + sum(features.layouts[source].bytes for source in fetched) * _BUS_CYCLES
        excess = max(item.size / features.gpu.largest_work_item, 1) if item.is_possible else math.inf
        return cycles * excess**2
