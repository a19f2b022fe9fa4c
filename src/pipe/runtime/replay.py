"""Carries out the host's steps of a Program, for calls of one shape."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from operator import itemgetter
from typing import TYPE_CHECKING, Any, NamedTuple

from pipe.backends.runner import Timing
from pipe.graph.pipeline import Pipeline
from pipe.ir.evaluate import Evaluator
from pipe.lower.host import Step, host_steps
from pipe.lower.program import Kernel, Program
from pipe.runtime.results import new_array

if TYPE_CHECKING:
    from pipe.backends.opencl.device import Device

Launch = Callable[[Sequence[Any], Sequence[Any]], None]
"""Takes a kernel's buffers and Params."""


class _Action(NamedTuple):
    verb: str
    name: str
    device: str
    run: Callable[[list[Any], Sequence[Any]], None]
    """Takes the call's memory, by slot, and the Params' values."""


def _picker(places: Sequence[int]) -> Callable[[Sequence[Any]], Sequence[Any]]:
    if len(places) > 1:
        return itemgetter(*places)
    return itemgetter(slice(places[0], places[0] + 1) if places else slice(0))


class Replay:
    def __init__(
        self,
        program: Program,
        launches: Mapping[Kernel, Launch],
        device: Device | None,
        pipeline: Pipeline,
        evaluate: Evaluator,
        on_device: Sequence[bool],
    ) -> None:
        self._device, self._inputs = device, program.externals[: len(pipeline.images)]
        self._params = [("param", parameter.name) for parameter in pipeline.parameters]
        self._slots = {place: i for i, place in enumerate(zip(program.externals, on_device))}
        self._actions = [
            self._launch(step, launches[step]) if isinstance(step, Kernel) else self._move(step, evaluate)
            for step in host_steps(program, len(self._inputs), on_device)
        ]
        self._own_slots = [None] * (len(self._slots) - len(on_device))

    def run(self, arrays: Sequence[Any], values: Sequence[Any], timings: list[Timing] | None) -> None:
        if timings is not None:
            self._observe(arrays, values, timings, log=False)
            return
        memory = [*arrays, *self._own_slots]
        for action in self._actions:
            action.run(memory, values)

    def logged(self, arrays: Sequence[Any], values: Sequence[Any], timings: list[Timing] | None) -> None:
        self._observe(arrays, values, [] if timings is None else timings, log=True)

    def _observe(
        self, arrays: Sequence[Any], values: Sequence[Any], timings: list[Timing], log: bool
    ) -> None:
        """Waits for each step, so that its time and any error are its own."""
        memory = [*arrays, *self._own_slots]
        for verb, name, device, run in self._actions:
            if log:
                print(f"pipe: {verb} {name} ({device})", file=sys.stderr)
            start = time.perf_counter()
            run(memory, values)
            if self._device:
                self._device.finish()
            if verb in ("launch", "copy"):
                timings.append(
                    Timing(
                        name if verb == "launch" else f"copy {name} to {device}",
                        device,
                        time.perf_counter() - start,
                    )
                )

    def _launch(self, kernel: Kernel, launch: Launch) -> _Action:
        buffers = _picker([self._slots[buffer, kernel.device != "cpu"] for buffer in kernel.buffers])
        params = _picker([self._params.index(param.attr) for param in kernel.params])
        return _Action(
            "launch",
            kernel.name,
            kernel.device,
            lambda memory, values: launch(buffers(memory), params(values)),
        )

    def _move(self, step: Step, evaluate: Evaluator) -> _Action:
        (verb, buffer, on_device), device = step, self._device
        assert device is not None
        slot = self._slots.setdefault((buffer, on_device), len(self._slots))
        make = self._maker(step, device, evaluate)

        def run(memory: list[Any], _: Sequence[Any]) -> None:
            memory[slot] = make(memory)

        return _Action(verb, buffer.name, device.gpu.target if on_device else "cpu", run)

    def _maker(self, step: Step, device: Device, evaluate: Evaluator) -> Callable[[list[Any]], Any]:
        """A function of the call's memory that gives what a step leaves in its slot."""
        from pipe.backends.opencl.memory import OpenCLImage

        verb, buffer, on_device = step
        # An input on the device may have gaps, so its copy is made whole by fetching it.
        is_fetched = buffer in self._inputs and not on_device
        if verb == "free" or (verb == "allocate" and is_fetched):
            return lambda _: None
        new, dtype = partial(OpenCLImage, device) if on_device else new_array, buffer.type.dtype
        if verb == "allocate" and buffer.memory != "external":
            size = evaluate(buffer.size)
            return lambda _: new(shape=(size,), dtype=dtype, strides=(dtype.itemsize,))
        own, twin = self._slots[buffer, on_device], self._slots[buffer, not on_device]
        if verb == "allocate":
            return lambda memory: new(shape=memory[twin].shape, dtype=dtype, strides=memory[twin].strides)
        if on_device:
            return lambda memory: memory[own]._write(memory[twin])
        return lambda memory: memory[twin]._fetch() if is_fetched else memory[twin]._read(memory[own])
