"""Other schedules to try. Each is what the scheduler writes for a slightly different machine or pipeline."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from pipe.analysis.arguments import Arguments
from pipe.autoschedule.automatic import schedule
from pipe.graph.pipeline import Pipeline
from pipe.schedule.machine import Machine
from pipe.schedule.steps import ScheduleStep, added_steps, with_steps

_RANGES = {
    "cpu": {"cache_bytes": (4, 1 << 14, 1 << 26), "vector_bytes": (2, 8, 256), "cores": (4, 1, 4096)},
    "gpu": {
        "wanted_local_bytes": (1 << 16, 0, 36 << 10),
        "largest_work_item": (2, 175, 5600),
        "launch_cycles": (3, 1000, 81_000),
        "bytes_per_cycle": (2, 5, 80),
        "wanted_threads": (2, 32, 1024),
        "units": (4, 1, 2048),
    },
}
"""For each number that the scheduler is told: the factor to change it by, and its least and most."""


@dataclass(frozen=True)
class Candidate:
    """A point in the tuner's search: the machine that the scheduler is told of, and the pinned stages."""

    machine: Machine
    pins: tuple[tuple[str, str], ...] = ()
    """The names of stages, each with "compute_root" or "compute_inline"."""

    def steps(self, pipeline: Pipeline, arguments: Arguments, side: int, strict: bool) -> list[ScheduleStep]:
        pins = [{"stage": stage, "directive": directive, "args": []} for stage, directive in self.pins]
        scheduled = schedule(with_steps(pipeline, pins), arguments, side, self.machine, strict)
        return added_steps(pipeline, scheduled.pipeline)


class Scale(NamedTuple):
    """A move that raises or lowers one number of the machine."""

    part: str
    field: str
    is_up: bool

    def __call__(self, candidate: Candidate) -> Candidate:
        part, (factor, least, most) = getattr(candidate.machine, self.part), _RANGES[self.part][self.field]
        old = getattr(part, self.field)
        new = min(old * factor, most) if self.is_up else max(old // factor, least)
        change: dict[str, Any] = {self.part: replace(part, **{self.field: new})}
        return replace(candidate, machine=replace(candidate.machine, **change))


class Pin(NamedTuple):
    """A move that fixes one stage at the root or inline."""

    stage: str
    directive: str

    def __call__(self, candidate: Candidate) -> Candidate:
        return replace(candidate, pins=tuple((dict(candidate.pins) | {self.stage: self.directive}).items()))


Move = Scale | Pin


def moves(pipeline: Pipeline, machine: Machine, steps: list[ScheduleStep]) -> Iterator[Move]:
    """Yields the changes to try from a schedule, likeliest first.

    They leave alone what the user has scheduled.
    """
    part = "gpu" if machine.gpu else "cpu"
    yield from (Scale(part, field, is_up) for field in _RANGES[part] for is_up in (False, True))
    stored = {s["stage"]: s["directive"] for s in steps if s["directive"] in ("compute_root", "compute_at")}
    free = [
        s for s in reversed(pipeline.stages) if not (s.directives or s.role) and s not in pipeline.outputs
    ]
    yield from (Pin(s.name, "compute_inline") for s in free if s.name in stored and not s.updates)
    # What is read most often is likeliest to be worth storing.
    reads = [call.ref for stage in pipeline.stages for each in stage.definitions for call in each.calls]
    for stage in sorted(free, key=reads.count, reverse=True):
        if stored.get(stage.name) != "compute_root":
            yield Pin(stage.name, "compute_root")
