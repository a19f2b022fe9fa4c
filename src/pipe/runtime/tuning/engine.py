"""The engine of `schedule="tune"`: it builds a variant's tuned schedule, or searches for one."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from typing import Any

from pipe.analysis.specialisation import params_of
from pipe.backends.base import Device, Renderer
from pipe.backends.cpu.machine import cores, host
from pipe.errors import PipeError
from pipe.lower.variant import Variant
from pipe.runtime.builds.build import Build
from pipe.runtime.builds.engine import Engine, FirstCall
from pipe.runtime.builds.reference import ReferenceBuild
from pipe.runtime.tuning.records import TuningCache, TuningRecord

_USUAL_SECONDS = 30.0


class _TunedBuild(Build):
    record: TuningRecord


class TuningEngine(Engine):
    def cache(self, variant: Variant, device: Device | None) -> TuningCache:
        cpu = f"{host().name}, {self.target.threads or cores()} threads"
        name = f"cpu: {cpu}" if device is None else f"{device.backend.name}: {device.name}"
        pipeline, at_defaults = self.analysis.original, self.specialiser.at_defaults
        is_default = set(at_defaults) <= set(variant.arguments.facts)
        behind = {param for key, _ in at_defaults for param in params_of(self.specialiser.settings[key])}
        defaults = {
            p.name: p.default for p in pipeline.parameters if is_default and ("param", p.name) in behind
        }
        return TuningCache(pipeline, self.options.strict, name, variant, defaults)

    def _tuned(self, like: Build, device: Device | None, record: TuningRecord) -> Build:
        build = _TunedBuild(
            replace(self.request, steps=record.steps), like.variant, self.target, like.renderer
        )
        build.record, tried, speedup = record, record.candidates + 1, record.speedup
        build.note = (
            f"# Tuned: the best of {tried} timed, at {speedup:.2f}x the speed of the untuned schedule.\n"
        )
        with suppress(RuntimeError):  # The user may have no home folder.
            build.note += f"# To tune it again, delete {str(self.cache(like.variant, device).path)!r}.\n"
        return build

    def _recalled(self, untuned: Build, device: Device | None) -> Build:
        if record := self.cache(untuned.variant, device).read():
            with suppress(PipeError):  # Steps that do not apply count as damage.
                if (build := self._tuned(untuned, device, record)).code:
                    return build
        return untuned

    def _new_build(self, variant: Variant, renderer: Renderer | None, device: Device | None) -> Build:
        untuned = super()._new_build(variant, renderer, device)
        untuned.note = "# Not tuned yet for this layout and class of size.\n"
        return self._recalled(untuned, device)

    def bind(self, build: Build | ReferenceBuild, call: FirstCall) -> tuple[Build | ReferenceBuild, Any]:
        build, executor = super().bind(build, call)
        if not isinstance(build, Build) or (better := self._improved(build, call)) is build:
            return build, executor
        self._builds[build.variant, build.renderer, call.device.name if call.device else ""] = better
        return super().bind(better, call)

    def _improved(self, build: Build, call: FirstCall) -> Build:
        if not isinstance(build, _TunedBuild):
            build = self._recalled(build, call.device)  # Another variant or process may have searched since.
        earlier, given = build.record if isinstance(build, _TunedBuild) else None, self.options.tune_seconds
        seconds = _USUAL_SECONDS if given is None else float(given)
        if not seconds or (earlier and (given is None or given <= earlier.budget_seconds)):
            return build
        from pipe.runtime.tuning.progress import progress
        from pipe.runtime.tuning.search import Search

        with progress(f"tuning {self.analysis.original.outputs[0].name}", seconds) as report:
            record = Search(call, build, seconds, report).run(earlier)
        self.cache(build.variant, call.device).write(record)
        return self._tuned(build, call.device, record)
