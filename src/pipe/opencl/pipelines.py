"""A pipeline's call in a command buffer."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from pipe.backends.buffers.launch_plan import BufferPlan, Scratch
from pipe.backends.opencl.driver.device import OpenCLDevice, as_command
from pipe.errors import InputError
from pipe.graph.pipeline import RESERVED_NAMES
from pipe.lang.inputs import parameter_value
from pipe.opencl.calls import DeviceCall
from pipe.opencl.images import Image
from pipe.opencl.targets import one_device
from pipe.opencl.work import HostStep, Work
from pipe.runtime.arrays import Window
from pipe.runtime.calls.dispatch import CallPlan
from pipe.runtime.executable import Executable
from pipe.runtime.executor import Executor


@dataclass(frozen=True)
class PipelineCall(DeviceCall):
    run: Executable
    scratch: dict[Executor, Scratch] = field(default_factory=dict)
    """The device memory of the call's stages. It is kept through updates that change no shape."""

    @staticmethod
    def of(run: Executable, images: Sequence[Any], named: Mapping[str, Any]) -> PipelineCall:
        """Records a call, and allocates its results if only they are missing. `named` may hold `out`."""
        given = dict(zip((spec.name for spec in run.inputs), images))
        if len(given) < len(images) or given.keys() & named.keys():
            run._signature.bind(images, {name: named[name] for name in named if name not in RESERVED_NAMES})
        call = PipelineCall({}, run).given({**given, **named})
        if call.open != ["out"]:
            return call
        plan = run._dispatcher.prepare(*call._bound(), None)[0]
        return call.given({"out": run._dispatcher.returned([make() for make in plan.makers])})

    @property
    def label(self) -> str:
        return "the pipeline " + ", ".join(repr(output.name) for output in self.run._pipeline.outputs)

    @property
    def names(self) -> Sequence[str]:
        pipeline = self.run._pipeline
        names = [image.name for image in pipeline.inputs] + [each.name for each in pipeline.parameters]
        return [*names, *RESERVED_NAMES]

    @property
    def open(self) -> list[str]:
        pipeline = self.run._pipeline
        needed = [image.name for image in pipeline.inputs if image.default is None]
        needed += [parameter.name for parameter in pipeline.parameters if parameter.default is None]
        return [name for name in (*needed, "out") if self.arguments.get(name) is None]

    def accept(self, name: str, value: Any) -> Any:
        for parameter in self.run._pipeline.parameters:
            if parameter.name == name:
                return parameter_value(parameter, value)
        if isinstance(value, Image):
            raise InputError(
                f"{name!r} is an Image; record pipe.opencl.copy(device_image, image), and pass that"
            )
        if name in ("size", "origin"):
            return copy.deepcopy(value)
        return tuple(value) if name == "out" and isinstance(value, list) else value

    def _bound(self) -> tuple[Sequence[Any], list[Any], Any, Any]:
        named = {name: value for name, value in self.arguments.items() if name not in RESERVED_NAMES}
        return *self.run._signature.bind((), named), self.arguments.get("size"), self.arguments.get("origin")

    def work(self, device: OpenCLDevice) -> Work:
        dispatcher, bound, out = self.run._dispatcher, self._bound(), self.arguments["out"]
        images, rest = bound[0], bound[1:]
        plan, arrays, outs = dispatcher.prepare(images, *rest, out)
        work = Work(device)
        if _capturable(plan, device):
            inputs = [
                given if image.data is not None else _on_device(work, given, array)
                for image, given, array in zip(self.run._pipeline.images, images, arrays)
            ]
            results = [
                work.mirror(each, is_read=False, is_written=True, any_order=True)
                if isinstance(each, np.ndarray)
                else each
                for each in outs
            ]
            plan, arrays, outs = dispatcher.prepare(inputs, *rest, results)
        dispatcher.note_latest(plan.report)
        executor = _capturable(plan, device)
        if executor is None or plan.copied_outputs:
            # It needs the host between its kernels, so each replay makes the whole call.
            work = Work(device)
            work.main.append(HostStep(partial(dispatcher.call, images, *rest, out)))
            return work
        assert isinstance(executor.plan, BufferPlan)
        scratch = self.scratch.get(executor) or executor.plan.new_scratch()
        self.scratch.clear()
        self.scratch[executor] = scratch
        work.kept += executor, scratch, arrays, outs
        launches = executor.plan.capture(executor.actions, arrays + outs, rest[0], scratch)
        work.main += [as_command(each) for each in launches if 0 not in each.grid]
        return work


def _capturable(plan: CallPlan, device: OpenCLDevice) -> Executor | None:
    """Returns a call's executor if all its stages run on the device, which must be this one."""
    if isinstance(used := getattr(plan.executor, "device", None), OpenCLDevice):
        one_device(None, [device, used])
    return plan.on_device_alone


def _on_device(work: Work, given: Any, array: Any) -> Any:
    """Returns an input as a device image. `given` is what was passed, and `array` its checked form."""
    if isinstance(given, Window):
        return replace(given, array=_on_device(work, given.array, array))
    if not isinstance(array, np.ndarray):
        return array
    pixels = given if given.__class__ is np.ndarray else array
    return work.mirror(pixels, is_read=True, is_written=False, any_order=True)
