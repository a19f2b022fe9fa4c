"""One variant of a pipeline, built for the CPU and perhaps a device."""

from __future__ import annotations

import itertools
import json
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import astuple, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from pipe.backends import cache
from pipe.backends.cpu.driver import workers
from pipe.backends.cpu.driver.launch import CpuKernel
from pipe.backends.cpu.machine import host
from pipe.backends.runner import GroupTooLarge, Runner
from pipe.ir.evaluate import Evaluator
from pipe.ir.types import I32
from pipe.lower.program import Allocate, Free, Kernel
from pipe.lower.variant import Variant
from pipe.runtime.code import Code, check_call, compiler_digest, from_bytes, to_bytes
from pipe.runtime.collector import collector_paused
from pipe.runtime.engines import Build, Engine
from pipe.runtime.replay import Replay
from pipe.schedule.machine import Machine

if TYPE_CHECKING:
    from pipe.backends.opencl.device import Device
    from pipe.backends.opencl.launch import OpenCLKernel
    from pipe.runtime.compilation import Compilation
    from pipe.schedule.steps import ScheduleStep

_NARROW = I32.high // 2


class CompiledBuild(Build):
    """It compiles only if its code is not on disk, or if it is asked how the code came about."""

    def __init__(
        self,
        engine: Engine,
        variant: Variant,
        device: Device | None,
        steps: Sequence[ScheduleStep] | None = None,
    ) -> None:
        """`steps` stand in for the scheduler's."""
        super().__init__(engine.analysis, engine.bounds)
        self.variant, self.device, self.steps = variant, device, steps
        self._options, self._runtime_params = engine.options, engine.runtime_params
        self.machine = Machine(
            host().described(engine.options.target.threads), device.gpu if device else None
        )
        self._digest = engine.digest
        # Not the engine itself: with no cycle, an Executable's memory goes as soon as it does.
        self._engine: Any = engine if isinstance(engine, weakref.ProxyType) else weakref.proxy(engine)

    @cached_property
    def _key(self) -> str:
        choices = astuple(self.variant), astuple(self.machine), self._options.automatic, self._options.strict
        return json.dumps([compiler_digest(), self._digest, *choices, self.steps], default=sorted)

    @cached_property
    def _compilation(self) -> Compilation:
        if self.device is None:
            workers.warm_up()
        from pipe.runtime.compilation import Compilation

        options, parts = (
            self._options,
            (self._analysis.original, self.variant, self.machine, self._runtime_params),
        )
        return Compilation(*parts, automatic=options.automatic, strict=options.strict, steps=self.steps)

    def validate(self) -> None:
        if cache.read(f"valid {self._key}") is None:
            self._compilation.validate()
            cache.write(f"valid {self._key}", b"")

    @cached_property
    @collector_paused()
    def code(self) -> Code:
        if stored := cache.read(f"code {self._key}"):
            return from_bytes(stored)
        compilation, program = self._compilation, self._compilation.program
        bare = replace(program, kernels=tuple(replace(k, body=()) for k in program.kernels), loops=())
        sources = [self._source(kernel) for kernel in program.kernels]
        scratch = [
            (each.buffer.size, each.buffer.type.bytes() * (1 if isinstance(each, Allocate) else -1))
            for each in (program.loops if self.device is None else ())
            if isinstance(each, Allocate | Free)
        ]
        code = Code(bare, sources, compilation.placement, compilation.own_checks, scratch)
        cache.write(f"code {self._key}", to_bytes(code))
        return code

    def _source(self, kernel: Kernel) -> str:
        wide, strict = self.variant.wide, self._options.strict
        if kernel.device == "cpu":
            return CpuKernel(kernel, self.machine.cpu, wide=wide, strict=strict).source
        from pipe.backends.opencl.launch import kernel_source

        return kernel_source(kernel, wide=wide, strict=strict)

    @cached_property
    def _kernels(self) -> dict[Kernel, CpuKernel | OpenCLKernel]:
        return {k: self._load(k, source) for k, source in zip(self.code.program.kernels, self.code.sources)}

    def _load(self, kernel: Kernel, source: str) -> CpuKernel | OpenCLKernel:
        if kernel.device == "cpu" or self.device is None:
            wide, strict = self.variant.wide, self._options.strict
            return CpuKernel(kernel, self.machine.cpu, wide=wide, strict=strict, source=source)
        from pipe.backends.opencl.launch import OpenCLKernel

        return OpenCLKernel(kernel, source, self.code.program, self.device)

    @cached_property
    def _widened(self) -> CompiledBuild:
        return CompiledBuild(self._engine, replace(self.variant, wide=True), self.device, self.steps)

    def _overflows(self, evaluate: Evaluator) -> bool:
        """Whether a device's kernel would meet an index that 32 bits cannot safely hold."""
        kernels = [kernel for kernel in self._kernels if kernel.device != "cpu"]
        indices = [value for kernel in kernels for name, value in kernel.fixed if name.type.kind == "index"]
        # Padding and rings can make a buffer far larger than its stage.
        indices += [buffer.size for kernel in kernels for buffer in kernel.buffers if buffer.memory == "heap"]
        return any(abs(evaluate(index)) > _NARROW for index in indices)

    @property
    def placement(self) -> Mapping[str, str]:
        return self.code.placement if "code" in vars(self) else self._compilation.placement

    @property
    def source(self) -> Mapping[str, str]:
        return {kernel.name: source for kernel, source in zip(self.code.program.kernels, self.code.sources)}

    def explain(self) -> str:
        return self._compilation.explain()

    def drawing(self) -> str:
        return self._compilation.drawing()

    def loop_nest(self) -> str:
        return self._compilation.loop_nest()

    def scratch_bytes(self, evaluate: Evaluator) -> int:
        changes = (max(int(evaluate(count)), 0) * size for count, size in self.code.scratch)
        return max(itertools.accumulate(changes), default=0)

    def bind(self, evaluate: Evaluator, on_device: Sequence[bool]) -> Runner:
        check_call(self.code.placement, self.code.checks, self._bounds, evaluate)
        if not self.variant.wide and self._overflows(evaluate):
            return self._widened.bind(evaluate, on_device)
        # A host array's address is its first element's, even if it mirrors part of a device's buffer.
        offsets = {key: 0 for key, offset in evaluate.known.items() if key[0] == "offset" and offset}
        on_host = Evaluator({**evaluate.known, **offsets}) if offsets else evaluate
        launches = {
            kernel: compiled.bind(on_host if kernel.device == "cpu" else evaluate)
            for kernel, compiled in self._kernels.items()
        }
        try:
            replay = Replay(
                self.code.program, launches, self.device, self._analysis.original, evaluate, on_device
            )
        except GroupTooLarge as error:
            if not self._shrink_groups(error.allowed):
                raise
            return self.bind(evaluate, on_device)
        return replay.logged if self._options.target._debug else replay.run

    def _shrink_groups(self, allowed: int) -> bool:
        """Has the scheduler start again with smaller work-groups. False if it did not choose their size."""
        gpu = self.machine.gpu
        if gpu is None or not self._options.automatic or self.steps or gpu.largest_group <= allowed:
            return False
        self.machine = replace(self.machine, gpu=replace(gpu, wanted_threads=1 << allowed.bit_length() - 1))
        for outdated in ("_key", "_compilation", "code", "_kernels"):
            vars(self).pop(outdated, None)
        return True
