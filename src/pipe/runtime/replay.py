"""Carries out the host's steps of a Program, for calls of one shape."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Mapping, Sequence
from operator import itemgetter
from typing import TYPE_CHECKING, Any, NamedTuple

from pipe.backends.runner import Runner, Timing
from pipe.graph.pipeline import Pipeline
from pipe.ir.evaluate import Evaluator
from pipe.lower.host.steps import Step, host_steps
from pipe.lower.program import Kernel, Program
from pipe.runtime.results import new_array

if TYPE_CHECKING:
    from pipe.backends.cpu.driver.launch import CpuLaunch
    from pipe.backends.opencl.device import Device
    from pipe.backends.opencl.script import Script
    from pipe.runtime.scratch import DeviceMemory

_Run = Callable[[list[Any], Sequence[Any], Any], object]
"""Takes the call's arrays and then the host's own, the Params' values, and the Player of the launches."""


class _Action(NamedTuple):
    verb: str
    name: str
    device: str
    run: _Run

    @property
    def is_on_the_queue(self) -> bool:
        """Whether it leaves work for the device."""
        return self.verb == "launch" and self.device != "cpu"


class SoleLaunch(NamedTuple):
    """All of a call that is one kernel on the CPU."""

    launch: CpuLaunch
    slots: list[int | None]
    """The place of each of the call's arrays among the kernel's buffers."""
    params: list[int]


def _picker(places: Sequence[int]) -> Callable[[Sequence[Any]], Sequence[Any]]:
    if len(places) > 1:
        return itemgetter(*places)
    return itemgetter(slice(places[0], places[0] + 1) if places else slice(0))


class Replay:
    def __init__(
        self,
        program: Program,
        launches: Mapping[Kernel, Any],
        device: Device | None,
        pipeline: Pipeline,
        evaluate: Evaluator,
        on_device: Sequence[bool],
    ) -> None:
        """`launches` has what each kernel's `bind` gave. Raises TooLarge if the device has no room."""
        self._device, self._inputs = device, program.externals[: len(pipeline.images)]
        self._params = [("param", parameter.name) for parameter in pipeline.parameters]
        self._slots = {place: i for i, place in enumerate(zip(program.externals, on_device))}
        steps = host_steps(program, len(self._inputs), on_device)
        self.script: Script | None = None
        self._launches = [kernel for kernel in program.kernels if kernel.device != "cpu"]
        memory: Any = None
        if device is not None:
            from pipe.runtime.scratch import DeviceMemory

            memory = DeviceMemory(device, program, pipeline, evaluate, on_device, steps)
            steps = [step for step in steps if isinstance(step, Kernel) or not memory.is_kept(step)]
            self.script = memory.script([(k, launches[k], self._places(k)) for k in self._launches])
        self._steps = [
            self._launch(step, launches[step])
            if isinstance(step, Kernel)
            else self._move(step, memory, evaluate)
            for step in steps
        ]
        # The device's memory is all taken before the first step.
        self._actions = [a.run for a in self._steps if a.device == "cpu" or a.verb in ("launch", "copy")]
        self._own_slots = [None] * (len(self._slots) - len(on_device))
        self.has_cpu_stages = len(self._launches) < len(program.kernels)
        self.only_launches = self.script is not None and len(self._actions) == len(self._launches)
        self.sole: SoleLaunch | None = None
        if device is None and len(steps) == 1 and isinstance(kernel := steps[0], Kernel):
            slots = [kernel.buffers.index(b) if b in kernel.buffers else None for b in program.externals]
            self.sole = SoleLaunch(launches[kernel], slots, self._places(kernel))

    def run(self, arrays: Sequence[Any], values: Sequence[Any], timings: list[Timing] | None) -> None:
        if timings is not None:
            self._observe(arrays, values, timings, log=False)
            return
        script: Any = self.script
        if script and not script.is_quick:
            if not self.only_launches:
                self._run_warily(script, arrays, values)
                return
            script.device.backlog.expect(script)
        player = script and script.start(arrays, values)
        if self.only_launches:
            player.play()
        else:
            memory = [*arrays, *self._own_slots]
            for action in self._actions:
                action(memory, values, player)
        if script:
            script.finish(player)

    def _run_warily(self, script: Script, arrays: Sequence[Any], values: Sequence[Any]) -> None:
        """For a call that may take long: whoever waits for it must be open to Ctrl-C."""
        backlog, start = script.device.backlog, time.perf_counter()
        player, memory = script.start(arrays, values), [*arrays, *self._own_slots]
        for step in self._steps:
            if step.is_on_the_queue:
                backlog.expect(script)
            step.run(memory, values, player)
        script.finish(player)
        backlog.time(script, start)

    def logged(self, arrays: Sequence[Any], values: Sequence[Any], timings: list[Timing] | None) -> None:
        self._observe(arrays, values, [] if timings is None else timings, log=True)

    def _observe(
        self, arrays: Sequence[Any], values: Sequence[Any], timings: list[Timing], log: bool
    ) -> None:
        """Waits for each step, so that its time and any error are its own."""
        memory = [*arrays, *self._own_slots]
        player = self.script and self.script.start(arrays, values)
        for verb, name, device, run in self._steps:
            if log:
                print(f"pipe: {verb} {name} ({device})", file=sys.stderr)
            start = time.perf_counter()
            run(memory, values, player)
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
        if self.script and player:
            self.script.finish(player)

    def _places(self, kernel: Kernel) -> list[int]:
        return [self._params.index(param.attr) for param in kernel.params]

    def _launch(self, kernel: Kernel, launch: Any) -> _Action:
        if kernel.device != "cpu":
            number = self._launches.index(kernel)
            return _Action(
                "launch", kernel.name, kernel.device, lambda _, __, player: player.play_one(number)
            )
        buffers = _picker([self._slots[buffer, False] for buffer in kernel.buffers])
        params = _picker(self._places(kernel))
        return _Action(
            "launch", kernel.name, "cpu", lambda memory, values, _: launch(buffers(memory), params(values))
        )

    def _move(self, step: Step, device: DeviceMemory, evaluate: Evaluator) -> _Action:
        verb, buffer, on_device = step
        slot = (
            -1 if on_device and verb != "copy" else self._slots.setdefault((buffer, False), len(self._slots))
        )
        twin, dtype = self._slots.get((buffer, True)), buffer.type.dtype
        # An input on the device may have gaps, so its copy is made whole by fetching it.
        is_fetched = buffer in self._inputs and twin is not None

        def keep(make: Callable[[list[Any]], Any]) -> _Run:
            return lambda memory, _, __: memory.__setitem__(slot, make(memory))

        run: _Run
        if verb == "copy" and twin is not None and is_fetched:
            run = keep(lambda memory: memory[twin]._fetch())
        elif verb == "copy":
            copy = device.copier(buffer, on_device)
            run = lambda memory, _, player: copy(memory, player, memory[slot])  # noqa: E731
        elif on_device:
            run = lambda *_: None  # noqa: E731
        elif verb == "free" or is_fetched:
            run = keep(lambda _: None)
        elif twin is None:
            size = evaluate(buffer.size)
            run = keep(lambda _: new_array((size,), dtype, (dtype.itemsize,)))
        else:
            run = keep(lambda memory: new_array(memory[twin].shape, dtype, memory[twin].strides))
        return _Action(verb, buffer.name, "opencl" if on_device else "cpu", run)


def replay_of(runner: Runner | None) -> Replay | None:
    """The Replay behind a plan's function, if it has one and does not log."""
    return runner.__self__ if getattr(runner, "__func__", None) is Replay.run else None  # type: ignore[union-attr]
