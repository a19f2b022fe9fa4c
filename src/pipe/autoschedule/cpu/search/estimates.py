"""The estimates of single stages, which every step of the search asks for again and again."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence, Set
from functools import cache
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from pipe.autoschedule.builder import Draft
from pipe.autoschedule.cpu.cost.counting import Bodies, Fused, TooLarge
from pipe.autoschedule.cpu.cost.memory import WRITING, distance
from pipe.autoschedule.cpu.cost.nests import Nest
from pipe.autoschedule.cpu.layout.storage import Storage
from pipe.autoschedule.cpu.search.unrolling import Unrolling
from pipe.autoschedule.footprints import Footprints
from pipe.autoschedule.model import bytes_per_point
from pipe.graph.pipeline import producers_first
from pipe.graph.stage import Definition, Source, Stage
from pipe.schedule.machine import Cpu

_MOST_NESTS = 5
_MINOR, _NEGLIGIBLE = 0.02, 5e-4
_STORING = 30
"""In simple ops, for a point that goes through memory."""
_SCALAR = 8
"""A scatter's plain loops have no vectors, and so take this many times as long."""
_MOST_WORK = 1000
"""The ops for each point beyond which a stage does not make the others seem any smaller."""


class Fusion(NamedTuple):
    """The stages that are inline, and the sources whose channels lie side by side."""

    inline: frozenset[Stage]
    interleaved: frozenset[Source]

    def flipped(self, *stages: Stage) -> Fusion:
        return self._replace(inline=self.inline.symmetric_difference(stages))


class Estimates:
    def __init__(self, draft: Draft, cpu: Cpu, rvars: Mapping[str, str]) -> None:
        """`rvars` has the RVar that the updates of some stages are vectorized along, by the stage's name."""
        self.draft, self.model, self.cpu, self.rvars = draft, draft.model, cpu, rvars
        self.storage, self.footprints = Storage(draft, rvars.keys()), Footprints(draft.model)
        self._bodies, self._sources = Bodies(draft.model, cpu, self.storage), cache(Stage.sources)
        self.nests, self.cycles, self.sliced_rvar = (
            cache(self._nests),
            cache(self._cycles),
            cache(self._sliced_rvar),
        )
        stages = self.model.pipeline.stages
        self._order = {stage: i for i, stage in enumerate(stages)}
        self._work = {s: min(self.model.work(s), _MOST_WORK * self.model.points(s)) for s in stages}
        self._total_work, self._alike = sum(self._work.values()), Counter(map(self._kind_of, stages))
        self.minor = self._minor_stages()
        """The stages that take so little of the time that they get plain loops at the root."""

    def _minor_stages(self) -> set[Stage]:
        times = {
            s: work * (_SCALAR if s.kind == "scatter" else 1) + _STORING * self.model.points(s)
            for s, work in self._work.items()
        }
        smallest, most = (
            sorted(times, key=times.__getitem__),
            _MINOR * min(sum(times.values()), 2 * max(times.values())),
        )
        sums = accumulate(map(times.__getitem__, smallest))
        return {stage for stage, total in zip(smallest, sums) if total < most}

    def fused(self, stage: Stage, fusion: Fusion) -> Fused:
        own = producers_first([stage], lambda each: [s for s in self._sources(each) if s in fusion.inline])
        loaded = {source for each in own for source in self._sources(each)}.difference(own)
        inside = sorted(own[:-1], key=self._order.__getitem__, reverse=True)
        return Fused(stage, tuple(inside), fusion.interleaved.intersection([stage, *loaded]))

    def may_flip(self, stage: Stage) -> bool:
        """Whether the search chooses between storing a stage and inlining it."""
        draft = self.draft
        return draft.is_free(stage) and draft.may_inline(stage) and self._may_be_in_registers(stage)

    def _may_be_in_registers(self, stage: Stage) -> bool:
        return not (stage.name in self.rvars or self.draft.is_kept(stage) or self.draft.has_own_loops(stage))

    def parts(self, stage: Stage, is_sliced: bool) -> Sequence[Definition | None]:
        """Lists what has a nest of its own: each definition, or None for all of them in registers."""
        is_local = stage.kind == "reduce" and self.model.long_vars(stage.definitions[0]) and not is_sliced
        return [None] if is_local and self._may_be_in_registers(stage) else stage.definitions

    def _sliced_rvar(self, fused: Fused) -> str | None:
        """Gives the outermost RVar of a stage's only update, if each step has its own slice of a producer."""
        stage = fused.stage
        if len(stage.updates) != 1 or not stage.updates[0].domain or self.draft.is_kept(stage):
            return None
        (update,), name = stage.updates, stage.updates[0].domain[-1].name
        slices = [
            read.ref
            for read in update.calls
            if isinstance(read.ref, Stage) and read.ref is not stage
            if read.free.issuperset(self.model.long_vars(update)) and any(c.free == {name} for c in read.args)
        ]
        reached = producers_first(slices, lambda each: self._sources(each) if each in fused.inline else [])
        has_slices = any(self.draft.is_free(each) and each not in fused.inline for each in reached)
        return name if has_slices and self.rvars.get(stage.name) != name else None

    def _kind_of(self, stage: Stage) -> Hashable:
        """Gives a key that stages have in common if they are alike, and of about the same size."""
        code = ((self.model.costs[each], len(each.calls)) for each in stage.definitions)
        return stage.types, stage.dimensions, round(math.log(self.model.points(stage), 3)), *code

    def instruction_penalty(self, stage: Stage) -> float:
        """Gives the cycles that an instruction must save, to be worth compiling. Like stages share code."""
        cycles = self._total_work / self.cpu.vector_bytes
        return self.cpu.instruction_share * cycles / self._alike[self._kind_of(stage)]

    def is_negligible(self, stage: Stage) -> bool:
        """Whether a stage would take next to none of the pipeline's time, even with no vectors."""
        return self._work[stage] < _NEGLIGIBLE * self._total_work

    def _whole_cycles(self, stage: Stage, nest: Nest) -> float:
        return float(nest.cycles({})[0]) + self.instruction_penalty(stage) * nest.instructions

    def _nests(self, fused: Fused, part: Definition | None) -> list[Nest]:
        """Lists the best few nests, and the plainest. A tile's shape will pick one of them."""
        unrolling = Unrolling(self._bodies, fused, part, self.rvars.get(fused.stage.name))
        nests = unrolling.nests(self.sliced_rvar(fused), is_plain=fused.stage in self.minor)
        found = sorted(nests, key=lambda nest: self._whole_cycles(fused.stage, nest))
        if found:
            return list(dict.fromkeys([*found[:_MOST_NESTS], min(found, key=lambda nest: nest.copies)]))
        if any(map(self.may_flip, fused.inline)):
            raise TooLarge
        return self.nests(fused._replace(inline=()), part)  # The user asked for it, so it needs loops anyway.

    def hidden(self, fused: Fused, cycles: Any, fetched: Set[Source] = frozenset()) -> Any:
        """Gives the part of a stage's cycles that passes while it waits for the caller's arrays anyway."""
        used = dict.fromkeys(
            source for each in (fused.stage, *fused.inline) for source in self._sources(each)
        )
        far = 0.0
        for source in (s for s in (*used, fused.stage) if self.model.is_array(s) and s not in fetched):
            size = self._bodies.entries(source) * bytes_per_point(source)
            far += size * distance(self.cpu, size) * (WRITING if source is fused.stage else 1)
        return self.cpu.overlap_share * np.minimum(cycles, far * self.cpu.far_byte_cycles)

    def _cycles(self, fused: Fused) -> float:
        """Estimates all of a stage, with no time for memory. It is infinite if the code is too large."""
        try:
            parts = self.parts(fused.stage, bool(self.sliced_rvar(fused)))
            total = sum(self._whole_cycles(fused.stage, self.nests(fused, part)[0]) for part in parts)
        except TooLarge:
            return math.inf
        return float(total - self.hidden(fused, total))
