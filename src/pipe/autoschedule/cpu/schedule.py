"""The CPU's scheduler: it lays the stages out, searches for their places, and writes the directives."""

from __future__ import annotations

from typing import NamedTuple

from pipe.autoschedule.builder import Draft
from pipe.autoschedule.cpu.directives.groups import PlacementWriter
from pipe.autoschedule.cpu.layout.orientation import Orientation
from pipe.autoschedule.cpu.layout.stages import lay_out, stage_scans
from pipe.autoschedule.cpu.search.estimates import Estimates
from pipe.autoschedule.cpu.search.placement import Placement, PlacementSearch
from pipe.schedule.machine import Cpu

_DEAR_TRANSPOSES = 8


class Candidate(NamedTuple):
    estimates: Estimates
    placement: Placement

    def written(self) -> Draft:
        """Gives the draft with the directives added. Candidates share drafts, so only one may be written."""
        PlacementWriter(*self).write()
        return self.estimates.draft.fork()


def candidates(start: Draft, cpu: Cpu, strict: bool) -> list[Candidate]:
    """Lists the schedules that the search has estimated, best first."""
    stage_scans(start, cpu)
    found, seen = list[Candidate](), []
    # The estimate that orients the stages knows nothing of tiles, so fewer transposes are tried too.
    for dearness in (1, _DEAR_TRANSPOSES):
        orientation = Orientation(start, cpu, strict, {}, dearness)
        choices, copies = orientation.choices, orientation.wanted_copies()
        if (choices, copies) not in seen:
            seen.append((choices, copies))
            draft = start.fork()
            estimates = Estimates(draft, cpu, lay_out(draft, cpu, strict, orientation))
            found += (Candidate(estimates, placement) for placement in PlacementSearch(estimates).run())
        if not copies and not any(map(orientation.transposes, start.model.pipeline.stages)):
            break
    return sorted(found, key=lambda each: each.placement.cycles)


def schedule_for_cpu(draft: Draft, cpu: Cpu, strict: bool, rank: int) -> Draft:
    return candidates(draft, cpu, strict)[: rank + 1][-1].written()
