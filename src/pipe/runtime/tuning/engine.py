"""The engine of `schedule="tune"`: it builds a variant's winner, and finds one if there is none."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING

from pipe.backends.cpu.machine import cores, host
from pipe.errors import PipeError
from pipe.lower.variant import Variant
from pipe.runtime.builds import CompiledBuild
from pipe.runtime.compiled import CompilingEngine
from pipe.runtime.engines import Build, Call
from pipe.runtime.tuning.winners import Shelf, Winner

if TYPE_CHECKING:
    from pipe.backends.opencl.device import Device

_USUAL_SECONDS = 30.0


class _UntunedBuild(CompiledBuild):
    def explain(self) -> str:
        return f"# Not tuned yet for this layout and class of size.\n{super().explain()}"


class TunedBuild(CompiledBuild):
    def __init__(self, engine: TuningEngine, variant: Variant, device: Device | None, winner: Winner) -> None:
        super().__init__(engine, variant, device, winner.steps)
        self.winner, self._shelf = winner, engine.shelf(variant, device)

    def explain(self) -> str:
        tried, speedup = self.winner.candidates + 1, self.winner.speedup
        lines = [f"# Tuned: the best of {tried} timed, at {speedup:.2f}x the speed of the untuned schedule."]
        with suppress(RuntimeError):  # The user may have no home folder.
            lines.append(f"# To tune it again, delete {str(self._shelf.path)!r}.")
        return "\n".join([*lines, super().explain()])


class TuningEngine(CompilingEngine):
    def shelf(self, variant: Variant, device: Device | None) -> Shelf:
        cpu = f"{host().name}, {self.options.target.threads or cores()} threads"
        name = f"cpu: {cpu}" if device is None else f"opencl: {device.name}"
        return Shelf(self.analysis.original, self.options.strict, name, variant)

    def _recalled(self, variant: Variant, device: Device | None) -> TunedBuild | None:
        if winner := self.shelf(variant, device).read():
            with suppress(PipeError):  # Steps that do not apply count as damage.
                build = TunedBuild(self, variant, device, winner)
                return build if build.code else None
        return None

    def _new_build(self, variant: Variant, device: Device | None) -> CompiledBuild:
        return self._recalled(variant, device) or _UntunedBuild(self, variant, device)

    def improved(self, build: Build, call: Call) -> Build:
        assert isinstance(build, CompiledBuild)
        key, given = (build.variant, build.device), self.options.tune_seconds
        if not isinstance(build, TunedBuild):
            # Another variant or process may have found the winner since.
            build = self._builds[key] = self._recalled(*key) or build
        earlier = build.winner if isinstance(build, TunedBuild) else None
        seconds = _USUAL_SECONDS if given is None else float(given)
        if not seconds or (earlier and (given is None or given <= earlier.budget_seconds)):
            return build
        from pipe.runtime.tuning.progress import progress
        from pipe.runtime.tuning.search import Search

        with progress(f"tuning {self.analysis.original.outputs[0].name}", seconds) as report:
            winner = Search(self, call, build, seconds, report).run(earlier)
        self.shelf(*key).write(winner)
        self._builds[key] = TunedBuild(self, *key, winner)
        return self._builds[key]
