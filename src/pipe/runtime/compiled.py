"""The engine of the targets that generate code: it schedules, lowers and builds each variant when first needed."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence, Set
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from pipe.analysis.analysis import Analysis
from pipe.analysis.arguments import Key
from pipe.analysis.bounds import Bounds
from pipe.backends.cpu.launch import CpuKernel
from pipe.backends.cpu.machine import host
from pipe.backends.runner import Runner
from pipe.errors import DeviceError, InputError, LimitError
from pipe.ir.evaluate import Evaluator
from pipe.lower.passes import lower
from pipe.lower.printer import show_loops
from pipe.lower.program import Kernel, Program
from pipe.lower.variant import Variant
from pipe.runtime.arrays import Operand, is_dense
from pipe.runtime.engines import Build, Engine, Options
from pipe.runtime.geometry import Layout
from pipe.runtime.replay import Replay
from pipe.runtime.variants import classify
from pipe.schedule.automatic import Scheduled, pays_on_gpu, schedule
from pipe.schedule.explain import explain
from pipe.schedule.machine import Machine
from pipe.schedule.plan import Plan

if TYPE_CHECKING:
    from pipe.backends.opencl.device import Device

_MOST_ELEMENTS = 1 << 48


class CompiledBuild(Build):
    def __init__(self, engine: CompilingEngine, variant: Variant, device: Device | None) -> None:
        super().__init__(engine.analysis, engine.bounds)
        self._options, self._variant, self._device, self._loose = (
            engine.options,
            variant,
            device,
            engine.loose,
        )
        self._machine = Machine(host().described(self._options.target.threads), device and device.gpu)
        self._scheduled = Scheduled(engine.analysis.original, {})
        if self._options.automatic:
            self._scheduled = schedule(
                engine.analysis.original, variant.arguments, variant.side, self._machine, self._options.strict
            )
        self._final = Analysis(self._scheduled.pipeline, variant.arguments)
        self._plan = Plan(self._final.pipeline, self._machine.gpu, self._options.strict)
        self._checking = False

    @cached_property
    def _program(self) -> Program:
        strict = self._options.strict
        return lower(
            self._final,
            self._plan,
            self._variant,
            self._machine,
            self._loose,
            strict=strict,
            checking=self._checking,
        )

    @cached_property
    def _kernels(self) -> dict[Kernel, Any]:
        return {kernel: self._compile(kernel) for kernel in self._program.kernels}

    def _compile(self, kernel: Kernel) -> Any:
        if kernel.device == "cpu" or self._device is None:
            return CpuKernel(kernel, self._machine.cpu, wide=self._program.wide, strict=self._options.strict)
        from pipe.backends.opencl.launch import OpenCLKernel

        return OpenCLKernel(kernel, self._program, self._device, strict=self._options.strict)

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

    def validate(self) -> None:
        self._checking = True
        self._program  # noqa: B018 (lowering makes the checks)

    def bind(self, evaluate: Evaluator, on_device: Sequence[bool]) -> Runner:
        for stage, region in self._bounds.computed.items():
            points = math.prod(evaluate(span.extent) for span in region.spans) if evaluate(region.used) else 0
            if points > _MOST_ELEMENTS and self.placement[stage.name] != "inline":
                raise LimitError(
                    f"{stage.name!r} is needed at {points} points, too many to store; clamp the indices that read it"
                )
        launches = {kernel: compiled.bind(evaluate) for kernel, compiled in self._kernels.items()}
        replay = Replay(self._program, launches, self._device, self._analysis.original, evaluate, on_device)
        return replay.logged if self._options.target._debug else replay.run


class CompilingEngine(Engine):
    def __init__(self, analysis: Analysis, bounds: Bounds, options: Options, loose: Set[Key]) -> None:
        super().__init__(analysis, bounds, options)
        self.loose = loose
        self._kind = options.target._kind
        self._builds: dict[tuple[Variant, Device | None], CompiledBuild] = {}
        self._own_device = options.target._opencl() if self._kind == "opencl" else None

    @cached_property
    def _real_gpu(self) -> Device | None:
        try:
            device = self.options.target._opencl()
        except DeviceError:
            return None
        return device if device.is_gpu else None

    def device_of(self, resident: Sequence[Any]) -> Any:
        if self._kind == "cpu":
            super().device_of(resident)
        devices = {image._device for image in resident}
        target = self.options.target
        is_named = target.device is not None or target.context is not None
        if len(devices) > 1 or (is_named and devices - {target._opencl()}):
            raise InputError(
                "the device images of a call must all be on the target's device and queue; move them with "
                'pipe.to_device(np.asarray(image), target), or pass pipe.Target("opencl", context=queue)'
            )
        return next(iter(devices), None)

    def takes(self, operand: Operand, resident: bool) -> bool:
        if isinstance(operand, np.ndarray) and (resident or self._kind == "opencl"):
            return is_dense(operand.shape, operand.strides, operand.dtype.itemsize)
        return super().takes(operand, resident)

    def build(self, evaluate: Evaluator, device: Any) -> Build:
        device = device or self._own_device
        if device is None and self._kind == "auto" and self._is_dense(evaluate) and self._wants_gpu(evaluate):
            device = self._real_gpu
        key = classify(self.analysis, self.bounds, evaluate, aligned=device is not None), device
        if key not in self._builds:
            self._builds[key] = CompiledBuild(self, *key)
        return self._builds[key]

    def _is_dense(self, evaluate: Evaluator) -> bool:
        numbers, pipeline = evaluate.known, self.analysis.pipeline
        return all(
            is_dense(
                *zip(
                    *[
                        (numbers["held", s.name, d], numbers["stride", s.name, i, d])
                        for d in range(s.dimensions)
                    ]
                ),
                1,
            )
            for s in (*pipeline.images, *pipeline.outputs)
            for i in range(len(s.types))
            if s.dimensions
        )

    def _wants_gpu(self, evaluate: Evaluator) -> bool:
        is_marked = any(
            s.shader or any(d.nest.on_gpu for d in s.definitions) for s in self.analysis.pipeline.stages
        )
        cores = host().described(self.options.target.threads).cores
        return is_marked or (
            self.options.automatic and pays_on_gpu(self.analysis, self.bounds, evaluate, cores)
        )

    def empty(self, layout: Layout, dtype: np.dtype[Any], device: Any) -> Operand:
        if device is None:
            return super().empty(layout, dtype, device)
        from pipe.backends.opencl.memory import OpenCLImage

        return OpenCLImage(device, layout.shape, layout.strides, dtype)

    def copy(self, destination: Any, source: Any) -> None:
        if isinstance(destination, np.ndarray):
            np.copyto(destination, source)
            return
        staged = np.ndarray(destination.shape, destination.dtype, strides=destination.strides)
        np.copyto(staged, np.asarray(source))
        destination._write(staged)
