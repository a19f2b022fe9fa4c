"""Other schedules to try. They are the runners-up of the scheduler's search, and its best for a slightly
different machine or pipeline.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from pipe.analysis.arguments import Arguments
from pipe.autoschedule.automatic import schedule
from pipe.graph.pipeline import Pipeline
from pipe.schedule.machine import Machine
from pipe.schedule.steps import ScheduleStep, added_steps, with_steps

_RUNNERS_UP = 4
_RANGES: dict[str, dict[str, tuple[float, float, float]]] = {
    "cpu": {
        "instruction_share": (8, 1e-7, 1e-2),
        "cache_bytes": (4, 1 << 14, 1 << 26),
        "vector_bytes": (2, 8, 256),
        "load_cycles": (3, 0.03, 10),
        "stream_cycles": (4, 0.01, 50),
        "far_byte_cycles": (4, 0.005, 2),
        "gather_cycles": (3, 0.1, 30),
        "row_cycles": (4, 0.5, 500),
        "root_byte_penalty": (8, 0.001, 20),
        "cores": (4, 1, 4096),
    },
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
    rank: int = 0
    """How many of the scheduler's best schedules to pass over."""

    def steps(self, pipeline: Pipeline, arguments: Arguments, side: int, strict: bool) -> list[ScheduleStep]:
        pins = [{"stage": stage, "directive": directive, "args": []} for stage, directive in self.pins]
        scheduled = schedule(with_steps(pipeline, pins), arguments, side, self.machine, strict, self.rank)
        return added_steps(pipeline, scheduled.pipeline)


class Scale(NamedTuple):
    """A move that raises or lowers one number of the machine."""

    part: str
    field: str
    is_up: bool

    def __call__(self, candidate: Candidate) -> Candidate:
        part, (factor, least, most) = getattr(candidate.machine, self.part), _RANGES[self.part][self.field]
        old = getattr(part, self.field)
        new = type(old)(min(old * factor, most) if self.is_up else max(old / factor, least))
        change: dict[str, Any] = {self.part: replace(part, **{self.field: new})}
        return replace(candidate, machine=replace(candidate.machine, **change))


class Pin(NamedTuple):
    """A move that fixes one stage at the root or inline."""

    stage: str
    directive: str

    def __call__(self, candidate: Candidate) -> Candidate:
        return replace(candidate, pins=tuple((dict(candidate.pins) | {self.stage: self.directive}).items()))


class Rank(NamedTuple):
    """A move to one of the runners-up of the scheduler's own search."""

    rank: int

    def __call__(self, candidate: Candidate) -> Candidate:
        return replace(candidate, rank=self.rank)


Move = Rank | Scale | Pin


def moves(pipeline: Pipeline, machine: Machine, steps: list[ScheduleStep]) -> Iterator[Move]:
    """Yields the changes to try from a schedule, likeliest first.

    They leave alone what the user has scheduled.
    """
    part = "gpu" if machine.gpu else "cpu"
    yield from map(Rank, () if machine.gpu else range(1, _RUNNERS_UP + 1))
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
