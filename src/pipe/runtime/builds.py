"""One variant of a pipeline, scheduled, lowered and built for the CPU and perhaps a device."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from pipe.analysis.analysis import Analysis
from pipe.analysis.bounds import whole_pipeline
from pipe.analysis.checks import Check, enforce, entry_checks
from pipe.backends.cpu.launch import CpuKernel
from pipe.backends.cpu.machine import host
from pipe.backends.runner import Runner
from pipe.errors import LimitError
from pipe.ir.evaluate import Evaluator
from pipe.lower.passes import lower
from pipe.lower.printer import show_loops
from pipe.lower.program import Kernel, Program
from pipe.lower.variant import Variant
from pipe.runtime.engines import Build, Engine
from pipe.runtime.replay import Replay
from pipe.schedule.automatic import Scheduled, schedule
from pipe.schedule.explain import explain
from pipe.schedule.machine import Machine
from pipe.schedule.plan import Plan

if TYPE_CHECKING:
    from pipe.backends.opencl.device import Device
    from pipe.backends.opencl.launch import OpenCLKernel

_MOST_POINTS = 1 << 48


class CompiledBuild(Build):
    def __init__(self, engine: Engine, variant: Variant, device: Device | None) -> None:
        super().__init__(engine.analysis, engine.bounds)
        self._variant, self._device, self._loose = variant, device, engine.loose
        self._target, self._strict = engine.options.target, engine.options.strict
        self._machine = Machine(host().described(self._target.threads), device.gpu if device else None)
        pipeline = engine.analysis.original
        self._scheduled = Scheduled(pipeline, {})
        if engine.options.automatic:
            self._scheduled = schedule(pipeline, variant.arguments, variant.side, self._machine, self._strict)
        self._final = Analysis(self._scheduled.pipeline, variant.arguments)
        self._plan = Plan(self._final.pipeline, self._machine, self._strict)

    def _lower(self, checking: bool) -> Program:
        parts = self._final, self._plan, self._variant, self._machine, self._loose
        return lower(*parts, strict=self._strict, checking=checking)

    def validate(self) -> None:
        self._program = self._lower(checking=True)

    @cached_property
    def _program(self) -> Program:
        return self._lower(checking=False)

    @cached_property
    def _own_checks(self) -> list[Check]:
        """The caller checks the pipeline as it was written, which says nothing of stages that were added."""
        has_grown = len(self._scheduled.pipeline.stages) > len(self._analysis.original.stages)
        return entry_checks(self._final, whole_pipeline(self._final)) if has_grown else []

    @cached_property
    def _kernels(self) -> dict[Kernel, CpuKernel | OpenCLKernel]:
        return {kernel: self._compile(kernel) for kernel in self._program.kernels}

    def _compile(self, kernel: Kernel) -> CpuKernel | OpenCLKernel:
        if kernel.device == "cpu" or self._device is None:
            return CpuKernel(kernel, self._machine.cpu, wide=self._program.wide, strict=self._strict)
        from pipe.backends.opencl.launch import OpenCLKernel

        return OpenCLKernel(kernel, self._program, self._device, strict=self._strict)

    @cached_property
    def placement(self) -> Mapping[str, str]:
        placed = {stage.name: self._plan.placement(stage) for stage in self._final.pipeline.stages}
        return {stage.name: placed.get(stage.name, "inline") for stage in self._scheduled.pipeline.stages}

    @cached_property
    def source(self) -> Mapping[str, str]:
        return {kernel.name: compiled.source for kernel, compiled in self._kernels.items()}

    def explain(self) -> str:
        return explain(self._scheduled.pipeline, self.placement, self._scheduled.reasons | self._plan.notes)

    def loop_nest(self) -> str:
        return show_loops(self._program.loops)

    def bind(self, evaluate: Evaluator, on_device: Sequence[bool]) -> Runner:
        for stage, region in self._bounds.computed.items():
            points = math.prod(evaluate(span.extent) for span in region.spans) if evaluate(region.used) else 0
            if points > _MOST_POINTS and self.placement[stage.name] != "inline":
                raise LimitError(
                    f"{stage.name!r} is needed at {points} points, too many to store; "
                    "ask for a smaller size, or clamp the indices that read it"
                )
        enforce(self._own_checks, evaluate)
        # A host array's address is its first element's, even if it mirrors part of a device's buffer.
        offsets = {key: 0 for key, offset in evaluate.known.items() if key[0] == "offset" and offset}
        on_host = Evaluator({**evaluate.known, **offsets}) if offsets else evaluate
        launches = {
            kernel: compiled.bind(on_host if kernel.device == "cpu" else evaluate)
            for kernel, compiled in self._kernels.items()
        }
        replay = Replay(self._program, launches, self._device, self._analysis.original, evaluate, on_device)
        return replay.logged if self._target._debug else replay.run
