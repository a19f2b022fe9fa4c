"""Runs a host program, on the CPU and any device.

Binding works through the program once for a shape of call: it evaluates every formula, takes every branch
and finds every tile. What is left is a list of steps, which each call of that shape runs.
"""

from __future__ import annotations

import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from operator import is_, itemgetter
from typing import Any, NamedTuple

from numpy import count_nonzero

from pipe.analysis.arguments import uses_any
from pipe.analysis.checks import Check, enforce
from pipe.backends.base import Action, Device, LaunchPlan, Step
from pipe.backends.cpu.driver.launch import CpuKernel, CpuLaunch
from pipe.backends.host_memory import new_array
from pipe.ir.evaluate import Evaluator
from pipe.ir.node import Node
from pipe.lower.host import program as host
from pipe.lower.host.program import Place
from pipe.lower.program import Kernel
from pipe.runtime.partition.bisection import Indivisible, Tile, partition
from pipe.schedule.shaders import UnsupportedInShader

_STEPS_AHEAD = 256
"""How far the host may run ahead of a device in a loop."""


class Timing(NamedTuple):
    name: str
    device: str
    seconds: float


class _Loop(NamedTuple):
    """A bound `Repeat`."""

    count: Callable[[Sequence[Any]], int]
    """Takes the call's values."""
    body: Sequence[Step | _Loop]
    test: Sequence[Step | _Loop]
    flags: Sequence[int]
    """Their slots."""
    period: int
    catch_up: Callable[[Any], None]


class SoleLaunch(NamedTuple):
    """A call that is nothing but one kernel on the CPU."""

    launch: CpuLaunch
    slots: list[int | None]
    """The place of each of the call's arrays among the kernel's buffers, if it has one."""
    params: list[int]
    """The place of each of the kernel's Params among the call's values."""


class Executor:
    def __init__(
        self,
        plan: LaunchPlan,
        program: host.Block,
        cpu_kernels: Mapping[Kernel, CpuKernel],
        device: Device | None,
        logs: bool = False,
    ) -> None:
        """It raises UnsupportedInShader, TooLarge or GroupTooLarge if the device cannot run the schedule."""
        self.plan, self.device, self._logs = plan, device, logs
        binder = _Binder(plan, cpu_kernels)
        self._steps = list(binder.block(program))
        plan.seal()
        self.actions = _actions(self._steps, lambda step: step.run)
        self.needs_host = bool(binder.cpu_launches) or binder.reads_flags
        """Whether the CPU runs stages, or has to see results to know when a loop ends."""
        is_one_step = len(self._steps) == 1 and isinstance(self._steps[0], Step)
        self.sole = binder.cpu_launches[0] if is_one_step and binder.cpu_launches and not logs else None

    def run(self, arrays: Sequence[Any], values: Sequence[Any], timings: list[Timing] | None = None) -> None:
        """Makes a call on the images and then the results, and adds to `timings` if that is given."""
        if timings is None and not self._logs:
            self.plan.run(self.actions, arrays, values)
            return
        seconds: dict[tuple[str, str], float] = defaultdict(float)
        self.plan.run(
            _actions(self._steps, lambda step: partial(self._observe, step, seconds, timings is not None)),
            arrays,
            values,
        )
        if timings is not None:
            timings += [Timing(*key, spent) for key, spent in seconds.items()]

    def _observe(self, step: Step, seconds: dict[tuple[str, str], float], is_timed: bool, *call: Any) -> None:
        """Waits for a step, so that its time and any error are its own. The times of tiles are added up."""
        where = self.device.backend.name if self.device and step.on_device else "cpu"
        if self._logs:
            print(f"pipe: {step.verb} {step.name} ({where})", file=sys.stderr)
        if step.profile and is_timed:
            for name, spent in step.profile(*call).items():
                seconds[name, where] += spent
            return
        start = time.perf_counter()
        if step.run:
            step.run(*call)
        if self.device:
            self.device.finish()
        if step.verb in ("launch", "copy"):
            name = step.name if step.verb == "launch" else f"copy {step.name} to {where}"
            seconds[name, where] += time.perf_counter() - start


def _actions(steps: Sequence[Step | _Loop], action_of: Callable[[Step], Action | None]) -> list[Action]:
    found = [
        partial(_repeat, step, _actions(step.body, action_of), _actions(step.test, action_of))
        if isinstance(step, _Loop)
        else action_of(step)
        for step in steps
    ]
    return [action for action in found if action]


def _repeat(
    loop: _Loop, body: Sequence[Action], test: Sequence[Action], memory: list[Any], given: Any, frame: Any
) -> None:
    values, flags, period = [*given, 0], loop.flags, loop.period
    for done in range(1, loop.count(given) + 1):
        for action in body:
            action(memory, values, frame)
        if flags and not done % period:
            for action in test:
                action(memory, values, frame)
            if not any(count_nonzero(memory[slot]) for slot in flags):
                break
        elif not done % _STEPS_AHEAD:
            loop.catch_up(frame)
        values[-1] = done


def _picker(places: Sequence[int]) -> Callable[[Sequence[Any]], Sequence[Any]]:
    if len(places) > 1:
        return itemgetter(*places)
    return itemgetter(slice(places[0], places[0] + 1) if places else slice(0))


class _Binder:
    """Turns statements into steps. It binds what only the host takes part in, and the plan binds the rest."""

    def __init__(self, plan: LaunchPlan, cpu_kernels: Mapping[Kernel, CpuKernel]) -> None:
        self._plan, self._binding, self._cpu_kernels = plan, plan.binding, cpu_kernels
        self._evaluate = Evaluator(self._binding.numbers)
        self._callers = set(self._binding.slots)
        self._allocated: set[Place] = set()
        self.cpu_launches: list[SoleLaunch] = []
        self.reads_flags = False

    def block(self, block: Sequence[host.Statement]) -> Iterator[Step | _Loop]:
        for statement in block:
            evaluate = self._evaluate
            match statement:
                case Check():
                    enforce([statement], evaluate)
                case host.Require(holds, stage, reason) if not evaluate(holds):
                    raise UnsupportedInShader(
                        "".join(p if isinstance(p, str) else str(evaluate(p)) for p in reason), stage
                    )
                case host.Assign(values):
                    self._assign([(number, evaluate(value)) for number, value in values])
                case host.If(condition, body) if evaluate(condition):
                    yield from self.block(body)
                case host.Procedure(_, body):
                    yield from self.block(body)
                case host.For(counter, extent, body):
                    for index in range(evaluate(extent)):
                        self._assign([(counter, index)])
                        yield from self.block(body)
                case host.Repeat():
                    yield self._loop(statement)
                case host.Partition():
                    yield from self._partition(statement)
                case host.Operation() if self._has_effect(statement) and (step := self._operation(statement)):
                    yield step

    def _assign(self, values: Sequence[tuple[Node, Any]]) -> None:
        self._binding.numbers.update((number.attr, value) for number, value in values)
        self._evaluate = Evaluator(self._binding.numbers)

    def _loop(self, repeat: host.Repeat) -> _Loop:
        binding, count = self._binding, self._per_call(repeat.count)
        binding.value_keys.append(repeat.counter.attr)
        body, test = list(self.block(repeat.body)), list(self.block(repeat.test))
        binding.value_keys.pop()
        self.reads_flags |= bool(repeat.flags)
        flags = [binding.slot(Place(buffer, False)) for buffer in repeat.flags]
        return _Loop(count, body, test, flags, repeat.period, self._plan.catch_up)

    def _per_call(self, formula: Node) -> Callable[[Sequence[Any]], Any]:
        """Gives a function from a call's values to that of a formula, which may use any of the Params."""
        if not uses_any(formula, self._binding.program.runtime_params):
            value = self._evaluate(formula)
            return lambda _: value
        numbers, keys = {**self._binding.numbers}, [*self._binding.value_keys]
        return lambda values: Evaluator(numbers | dict(zip(keys, values)))(formula)

    def _partition(self, statement: host.Partition) -> Iterator[Step | _Loop]:
        spans, evaluate = statement.tile, self._evaluate
        whole = tuple(range(evaluate(s.min), evaluate(s.min) + evaluate(s.extent)) for s in spans)
        smallest = [evaluate(span.smallest) for span in spans]
        measured: list[Tile] = []

        def excess(tile: Tile) -> int:
            if measured != [tile]:
                measured[:] = [tile]
                for span, part in zip(spans, tile[0]):
                    self._assign([(span.min, part.start), (span.extent, len(part))])
                list(self.block(statement.measure))
            return int(self._evaluate(statement.excess))

        def fits(tile: Tile) -> bool:
            if (is_small := not excess(tile)) and self._evaluate(statement.is_wasteful):
                raise Indivisible(tile)
            return is_small

        def longest_first(tile: Tile) -> list[int]:
            halvable = [d for d, part in enumerate(tile[0]) if len(part) > smallest[d]]
            return sorted(halvable, key=lambda d: -len(tile[0][d]))

        try:
            work = [(tile, statement.body) for tile in partition((whole,), fits, excess, longest_first)]
        except Indivisible as failure:
            work = [(failure.tile, statement.otherwise)]
        for tile, body in work:
            excess(tile)
            yield from self.block(body)

    def _has_effect(self, operation: host.Operation) -> bool:
        """Follows which places have memory, and tells whether an allocation or a free changes that."""
        if not isinstance(operation, host.Allocate | host.Free):
            return True
        place = operation.place
        if place in self._callers or (place in self._allocated) == isinstance(operation, host.Allocate):
            return False
        self._allocated ^= {place}
        return True

    def _operation(self, operation: host.Operation) -> Step | None:
        slot = self._binding.slot
        match operation:
            case host.Launch(kernel) if kernel.device == "cpu":
                return self._launch(kernel)
            case host.Allocate((buffer, False) as place, count):
                at, size, dtype = slot(place), self._evaluate(count), buffer.type.dtype
                if Place(buffer, True) in self._callers:
                    image = slot(Place(buffer, True))
                    return _setting("allocate", place, at, lambda memory: memory[image]._mirror())
                return _setting("allocate", place, at, lambda _: new_array((size,), dtype, (dtype.itemsize,)))
            case host.Free((_, False) as place):
                return _setting("free", place, slot(place), lambda _: None)
            case host.Copy((buffer, to_device)) if Place(buffer, True) in self._callers:
                array, image = (slot(Place(buffer, side)) for side in (False, True))
                move = "_upload" if to_device else "_download"
                return Step("copy", buffer.name, to_device, lambda m, *_: getattr(m[image], move)(m[array]))
            case host.Swap(first, second):
                return Step(
                    "swap", first.buffer.name, first.on_device, partial(_swap, slot(first), slot(second))
                )
        return self._plan.bind(operation, self._evaluate)

    def _launch(self, kernel: Kernel) -> Step:
        binding = self._binding
        # A host array's address is its first element's, even if it mirrors part of a device's buffer.
        offsets = {key: 0 for key, offset in binding.numbers.items() if key[0] == "offset" and offset}
        launch = self._cpu_kernels[kernel].bind(
            Evaluator(binding.numbers | offsets) if offsets else self._evaluate
        )
        places = [kernel.buffers.index(b) if b in kernel.buffers else None for b in binding.formats]
        self.cpu_launches.append(SoleLaunch(launch, places, binding.param_places(kernel)))
        buffers = _picker([binding.slot(Place(buffer, False)) for buffer in kernel.buffers])
        params = _picker(binding.param_places(kernel))
        is_repeated = len(binding.value_keys) > len(binding.pipeline.parameters)
        return Step(
            "launch",
            kernel.name,
            False,
            _relaunch(launch, buffers, params, binding.slot(launch))
            if is_repeated
            else lambda memory, values, _: launch(buffers(memory), params(values)),
            lambda memory, values, _: launch.profile(buffers(memory), params(values)),
        )


def _relaunch(
    launch: CpuLaunch, buffers: Callable[..., Any], params: Callable[..., Any], slot: int
) -> Action:
    """Launches a kernel in a loop. Its arrays take turns, so `slot` keeps the last two sets of addresses."""

    def run(memory: list[Any], values: Sequence[Any], _: Any) -> None:
        arrays = buffers(memory)
        older, newer = memory[slot] or (None, None)
        if older is None or not all(map(is_, arrays, older[0])):
            older = arrays, [array.ctypes.data for array in arrays]
        memory[slot] = newer, older
        launch.at(older[1], params(values), arrays)

    return run


def _setting(verb: str, place: Place, slot: int, value: Callable[..., Any]) -> Step:
    return Step(verb, place.buffer.name, False, lambda memory, *_: memory.__setitem__(slot, value(memory)))


def _swap(first: int, second: int, memory: list[Any], *_: Any) -> None:
    memory[first], memory[second] = memory[second], memory[first]
