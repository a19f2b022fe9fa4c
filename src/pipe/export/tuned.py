"""The remembered winners that an export with `schedule="tune"` uses."""

from __future__ import annotations

from dataclasses import replace

from pipe.backends.cpu.machine import host
from pipe.backends.target import Target
from pipe.errors import InputError
from pipe.export.targets import Destination
from pipe.lower.variant import Variant
from pipe.runtime.builds.variants import SIDES
from pipe.runtime.executable import Executable
from pipe.runtime.tuning.engine import TuningEngine
from pipe.schedule.steps import ScheduleStep


def tuned_on(target: Target | str, destination: Destination) -> Target:
    """Returns the target on this machine whose tuned schedules an export can use."""
    if destination.machine.gpu is None and destination.processor != host():
        raise InputError(
            'only "cpu", "cuda" and "opencl" can be tuned, on this machine. To export for another, tune the '
            "pipeline there, and paste what run.explain() gives"
        )
    return replace(target, name=destination.kind) if isinstance(target, Target) else Target(destination.kind)


class Winners:
    def __init__(self, run: Executable) -> None:
        self._engine, self._target = run._dispatcher.engine, run._options.target
        self._found = False

    def steps(self, variant: Variant) -> list[ScheduleStep] | None:
        """Returns the tuned schedule for the largest images of this layout, or None if there is none."""
        if isinstance(self._engine, TuningEngine):
            device = self._target._open() if self._target._backends else None
            for side in sorted(SIDES, reverse=True):
                if winner := self._engine.cache(replace(variant, side=side), device).read():
                    self._found = True
                    return winner.steps
        return None

    def check_some_were_found(self) -> None:
        if isinstance(self._engine, TuningEngine) and not self._found:
            name = self._target.name
            raise InputError(
                f"this pipeline has not been tuned on {name!r} here. First call pipe.compile(outputs, "
                f'"{name}", schedule="tune") on a typical image, with the same `strict`, or use '
                f"`pipe bench FILTER IMAGE --tune --target {name}`"
            )
