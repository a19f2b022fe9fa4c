"""Climbs from the untuned schedule, one change at a time, until none helps or the time is up."""

from __future__ import annotations

import json
import time
from collections.abc import Callable
from dataclasses import replace

from pipe.autoschedule.candidates import Candidate, Move, Scale, moves
from pipe.errors import PipeError
from pipe.runtime.builds.build import Build
from pipe.runtime.builds.engine import FirstCall
from pipe.runtime.tuning import trials
from pipe.runtime.tuning.records import TuningRecord
from pipe.schedule.steps import ScheduleStep

_LEAST_GAIN = 1.03
"""Any less may be noise."""


class Search:
    def __init__(
        self, call: FirstCall, untuned: Build, seconds: float, report: Callable[[str], None]
    ) -> None:
        self._request, self._call, self._untuned, self._report = untuned.request, call, untuned, report
        self._seconds, self._deadline = seconds, time.monotonic() + seconds
        self._candidate = Candidate(untuned.machine)
        self._steps = self._steps_of(self._candidate)
        self._seen = {json.dumps(self._steps)}
        self._timed, self._speedup = 0, 1.0
        self._longest = 0.0
        """The most that trying one candidate has taken."""

    def run(self, earlier: TuningRecord | None) -> TuningRecord:
        """`earlier` is the winner of a shorter search, which is not to be lost."""
        start, first = time.monotonic(), self._steps
        self._trial = trials.Trial(self._call, self._build(first))
        self._best, self._longest = self._trial.untuned, time.monotonic() - start
        while self._has_time() and self._climb():
            pass
        if earlier is not None:
            self._seen.discard(json.dumps(earlier.steps))
            self._challenge(earlier.steps)
        if self._steps is not first:
            # Gains that were measured one by one add up their errors.
            self._speedup = trials.speedup(self._best, self._trial.untuned, self._deadline + self._longest)
        steps, speedup = (self._steps, self._speedup) if self._speedup > 1 else (first, 1.0)
        return TuningRecord(steps, self._seconds, self._timed, round(speedup, 3))

    def _has_time(self) -> bool:
        return time.monotonic() + self._longest < self._deadline

    def _steps_of(self, candidate: Candidate) -> list[ScheduleStep]:
        pipeline, variant = self._request.pipeline, self._untuned.variant
        return candidate.steps(pipeline, variant.arguments, variant.side, self._request.strict)

    def _build(self, steps: list[ScheduleStep]) -> Build:
        untuned = self._untuned
        return Build(replace(self._request, steps=steps), untuned.variant, untuned.target, untuned.renderer)

    def _climb(self) -> bool:
        """Tries each move once. Tells whether any helped."""
        before = self._steps
        for move in moves(self._request.pipeline, self._untuned.machine, before):
            self._follow(move)
        return self._steps is not before

    def _follow(self, move: Move) -> None:
        """Repeats a move for as long as it helps, or changes nothing yet."""
        last = self._candidate
        while self._has_time() and (candidate := move(last)) != last:
            start = time.monotonic()
            try:
                steps = self._steps_of(candidate)
            except PipeError:
                return
            if self._challenge(steps):
                self._candidate = candidate
            self._longest = max(self._longest, time.monotonic() - start)
            if steps != self._steps or not isinstance(move, Scale):
                return
            last = candidate

    def _challenge(self, steps: list[ScheduleStep]) -> bool:
        """Makes a schedule the best so far, if it is new, right and quicker."""
        if json.dumps(steps) in self._seen:
            return False
        self._seen.add(json.dumps(steps))
        try:
            run = self._trial.checked(self._build(steps))
        except (PipeError, MemoryError):  # It is beyond a limit of the compiler or the device.
            return False
        if run is None:
            return False
        gain = trials.speedup(run, self._best, self._deadline)
        if gain >= _LEAST_GAIN:
            gain = min(gain, trials.speedup(run, self._best, self._deadline))
        if gain >= _LEAST_GAIN:
            self._best, self._steps, self._speedup = run, steps, self._speedup * gain
        self._timed += 1
        self._report(f"{self._timed} timed, best {self._speedup:.2f}x")
        return gain >= _LEAST_GAIN
