"""One variant of a pipeline, built for the CPU and perhaps a device."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from pipe.backends.cpu.launch import CpuKernel
from pipe.backends.cpu.machine import host
from pipe.backends.runner import Runner
from pipe.ir.evaluate import Evaluator
from pipe.lower.program import Kernel, Program
from pipe.lower.variant import Variant
from pipe.runtime.compilation import Compilation
from pipe.runtime.engines import Build, Engine
from pipe.runtime.replay import Replay
from pipe.schedule.machine import Machine

if TYPE_CHECKING:
    from pipe.backends.opencl.device import Device
    from pipe.backends.opencl.launch import OpenCLKernel


class CompiledBuild(Build):
    def __init__(self, engine: Engine, variant: Variant, device: Device | None) -> None:
        super().__init__(engine.analysis, engine.bounds)
        options, self._device, self._debug = engine.options, device, engine.options.target._debug
        machine = Machine(host().described(options.target.threads), device.gpu if device else None)
        self._compilation = Compilation(
            engine.analysis.original,
            variant,
            machine,
            engine.loose,
            automatic=options.automatic,
            strict=options.strict,
        )

    def validate(self) -> None:
        self._compilation.validate()

    @property
    def _program(self) -> Program:
        return self._compilation.program

    @cached_property
    def _kernels(self) -> dict[Kernel, CpuKernel | OpenCLKernel]:
        return {kernel: self._compile(kernel) for kernel in self._program.kernels}

    def _compile(self, kernel: Kernel) -> CpuKernel | OpenCLKernel:
        cpu, strict = self._compilation.machine.cpu, self._compilation.strict
        if kernel.device == "cpu" or self._device is None:
            return CpuKernel(kernel, cpu, wide=self._program.wide, strict=strict)
        from pipe.backends.opencl.launch import OpenCLKernel

        return OpenCLKernel(kernel, self._program, self._device, strict=strict)

    @property
    def placement(self) -> Mapping[str, str]:
        return self._compilation.placement

    @property
    def source(self) -> Mapping[str, str]:
        return {kernel.name: compiled.source for kernel, compiled in self._kernels.items()}

    def explain(self) -> str:
        return self._compilation.explain()

    def drawing(self) -> str:
        return self._compilation.drawing()

    def loop_nest(self) -> str:
        return self._compilation.loop_nest()

    def bind(self, evaluate: Evaluator, on_device: Sequence[bool]) -> Runner:
        self._compilation.check(self._bounds, evaluate)
        # A host array's address is its first element's, even if it mirrors part of a device's buffer.
        offsets = {key: 0 for key, offset in evaluate.known.items() if key[0] == "offset" and offset}
        on_host = Evaluator({**evaluate.known, **offsets}) if offsets else evaluate
        launches = {
            kernel: compiled.bind(on_host if kernel.device == "cpu" else evaluate)
            for kernel, compiled in self._kernels.items()
        }
        replay = Replay(self._program, launches, self._device, self._analysis.original, evaluate, on_device)
        return replay.logged if self._debug else replay.run
