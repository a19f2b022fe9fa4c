"""The code of one variant of a pipeline, for the CPU and perhaps a device."""

from __future__ import annotations

import itertools
import json
import warnings
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import astuple, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from pipe.backends import cache
from pipe.backends.base import Binding, Device, LaunchPlan, Renderer
from pipe.backends.cpu.driver import workers
from pipe.backends.cpu.driver.launch import CpuKernel, render
from pipe.backends.cpu.machine import host
from pipe.backends.target import Target
from pipe.ir.evaluate import Evaluator
from pipe.ir.types import I32
from pipe.lower.host.program import Block
from pipe.lower.program import Allocate, Free, Kernel, map_runs
from pipe.lower.variant import Variant
from pipe.runtime.builds import status
from pipe.runtime.builds.code import CompiledCode, compiler_digest, from_bytes, to_bytes
from pipe.runtime.builds.collector import collector_paused
from pipe.runtime.builds.request import Request
from pipe.runtime.executor import Executor
from pipe.schedule.machine import Machine

if TYPE_CHECKING:
    from pipe.runtime.builds.compilation import Compilation

_NARROW = I32.high // 2
_STAGES_PER_WORKER = 24


class Build:
    """It compiles only if its code is not on disk, or if it is asked how the code came about."""

    _host_program: Block = ()
    """That of its calls with no device, once there has been one."""

    def __init__(self, request: Request, variant: Variant, target: Target, renderer: Renderer | None) -> None:
        self.request, self.variant, self.target, self.renderer = request, variant, target, renderer
        cpu = host().described(target.threads)
        self.machine = renderer.machine(cpu) if renderer else Machine(cpu)
        self._is_cached = renderer is None or renderer.is_cached
        self.note = ""
        """Lines that go before the explanation."""

    @cached_property
    def _key(self) -> str:
        request = self.request
        choices = astuple(self.variant), astuple(self.machine), request.automatic, request.strict
        return json.dumps([compiler_digest(), request.digest, *choices, request.steps], default=sorted)

    @cached_property
    def compilation(self) -> Compilation:
        if self.renderer is None:
            workers.warm_up(1 + len(self.request.pipeline.stages) // _STAGES_PER_WORKER)
        status.phase("scheduling")
        # The scheduler and the lowering are slow to import, and a warm start needs neither.
        from pipe.runtime.builds.compilation import Compilation

        return Compilation(self.request, self.variant, self.machine.cpu, self.renderer)

    def validate(self) -> None:
        """Raises a ScheduleError if the schedule cannot be obeyed."""
        if cache.read(f"valid {self._key}") is None:
            self.compilation.validate()
            cache.write(f"valid {self._key}", b"")
        self._warn()

    def _warn(self) -> None:
        for message, location in self.compilation.fallbacks() if self.machine.shaders else ():
            file, _, line = location.rpartition(":")
            warnings.warn_explicit(message, UserWarning, file, int(line or 0), registry=self.request.warned)

    @cached_property
    @collector_paused()
    def code(self) -> CompiledCode:
        if self._is_cached and (stored := cache.read(f"code {self._key}")):
            return from_bytes(stored)
        compilation = self.compilation
        status.phase("lowering")
        program, renderer = compilation.program, compilation.renderer
        sources = [
            renderer.render(kernel, program)
            if renderer and kernel.device != "cpu"
            else {kernel.name: render(kernel, program, self.machine.cpu)}
            for kernel in program.kernels
        ]
        scratch = [
            (each.buffer.size, each.buffer.type.bytes() * (1 if isinstance(each, Allocate) else -1))
            for each in (program.loops if renderer is None else ())
            if isinstance(each, Allocate | Free)
        ]
        if self._is_cached:
            bare = map_runs(program.work, lambda run: [replace(kernel, body=()) for kernel in run])
            program = replace(program, work=bare, loops=())
        code = CompiledCode(program, sources, compilation.placement, compilation.checks, scratch)
        if self._is_cached:
            cache.write(f"code {self._key}", to_bytes(code))
        return code

    @cached_property
    def _cpu_kernels(self) -> dict[Kernel, CpuKernel]:
        status.phase("compiling")
        return {
            kernel: CpuKernel(kernel, texts[kernel.name], self.machine.cpu.cores)
            for kernel, texts in zip(self.code.program.kernels, self.code.sources)
            if kernel.device == "cpu"
        }

    @cached_property
    def _widened(self) -> Build:
        return Build(self.request, replace(self.variant, wide=True), self.target, self.renderer)

    def _overflows(self, evaluate: Evaluator) -> bool:
        """Whether a device's kernel would meet an index that 32 bits cannot safely hold."""
        kernels = [kernel for kernel in self.code.program.kernels if kernel.device != "cpu"]
        indices = [value for kernel in kernels for name, value in kernel.fixed if name.type.kind == "index"]
        # Padding and circular buffers can make a buffer far larger than its stage.
        indices += [buffer.size for kernel in kernels for buffer in kernel.buffers if buffer.memory == "heap"]
        return any(abs(evaluate(index)) > _NARROW for index in indices)

    @property
    def placement(self) -> Mapping[str, str]:
        return self.code.placement if "code" in vars(self) else self.compilation.placement

    @property
    def source(self) -> dict[str, str]:
        return {name: text for texts in self.code.sources for name, text in texts.items()}

    def explain(self) -> str:
        return self.note + self.compilation.explain()

    def drawing(self) -> str:
        return self.compilation.drawing()

    def loop_nest(self) -> str:
        return self.compilation.loop_nest()

    def scratch_bytes(self, evaluate: Evaluator) -> int:
        """The most that a call wholly on the CPU holds at once, of the stages at the root."""
        changes = (max(int(evaluate(count)), 0) * size for count, size in self.code.scratch)
        return max(itertools.accumulate(changes), default=0)

    def bind(self, evaluate: Evaluator, device: Device | None, formats: Sequence[Hashable | None]) -> Any:
        """The executor of the calls of one shape. `formats` has that of each array that is on the device."""
        if not self.variant.wide and self._overflows(evaluate):
            return self._widened.bind(evaluate, device, formats)
        program, sources = self.code.program, dict(zip(self.code.program.kernels, self.code.sources))
        binding = Binding(
            self.request.pipeline, program, sources, dict(zip(program.externals, formats)), {**evaluate.known}
        )
        renderer = self.renderer if self._is_cached else self.compilation.renderer
        cpu_kernels = self._cpu_kernels
        plan = device.plan(renderer, binding) if device and renderer else LaunchPlan(binding)
        if device is None:  # Its steps are the same for every shape.
            self._host_program = self._host_program or plan.host_program()
        body = *self.code.checks, *(plan.host_program() if device else self._host_program)
        executor = Executor(plan, body, cpu_kernels, device, self.target._debug)
        self._warn()
        return executor
