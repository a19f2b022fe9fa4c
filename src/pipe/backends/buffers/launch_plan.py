"""Binds a host program's operations on a device's buffers, for the calls of one shape.

Every buffer is given its memory before the first call, and every launch keeps its arguments from one call to
the next. So a warm call sets only the images and the Params that changed, and enqueues.
"""

from __future__ import annotations

import math
import struct
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from pipe.backends.base import Action, Binding, LaunchPlan, Step, TooLarge, fixed_values
from pipe.backends.buffers import transfers
from pipe.backends.pool import Lease, size_class
from pipe.backends.rendering.c_writer import argument_type
from pipe.ir.evaluate import Evaluator
from pipe.ir.types import Type
from pipe.lower.host import program as host
from pipe.lower.program import Kernel, loops_in

if TYPE_CHECKING:
    from pipe.backends.buffers.device import BufferDevice

_FRAMES_UNDER_WAY = 3


class Dispatch(NamedTuple):
    """One launch of a function. Each argument is a buffer, the bytes of a value, or None until it is set."""

    function: Any
    arguments: tuple[Any, ...]
    grid: tuple[int, ...]
    group: tuple[int, ...] | None


class Launcher(NamedTuple):
    """A driver's functions for one launch. The first two take an argument's number and its value."""

    set_buffer: Callable[[int, Any], None]
    set_scalar: Callable[[int, bytes], None]
    enqueue: Callable[[], Any]


class _BoundLaunch(NamedTuple):
    kernel: Kernel
    dispatch: Dispatch
    buffers: list[tuple[int, int]]
    """The number of each argument that is a buffer, and its slot."""
    params: list[tuple[int, int, Callable[[Any], bytes]]]
    """The number of each argument that is a Param, its place among a call's values, and its packer."""
    counters: list[tuple[int, int, Callable[[Any], bytes]]]
    """The same for the counters of loops, which are set at each launch."""


class _Frame:
    """The launchers of one call at a time, with the arguments that they hold."""

    def __init__(self, launches: Sequence[_BoundLaunch], launchers: Sequence[Launcher]) -> None:
        self.launches: list[tuple[Any, Any, list[list[Any]]]] = [
            (launcher.enqueue, launcher.set_buffer, [[None, *argument] for argument in launch.buffers])
            for launch, launcher in zip(launches, launchers)
        ]
        """Each launch's functions, and for each buffer: the token of its current memory, number and slot."""
        self.set_scalars = [launcher.set_scalar for launcher in launchers]
        self.params = [
            (launcher.set_scalar, *param)
            for launch, launcher in zip(launches, launchers)
            for param in launch.params
        ]
        self.values: Sequence[Any] | None = None
        self.events: deque[Any] | None = None
        """The list that collects its launches' events, or None if the call is known to be quick."""

    def set_params(self, values: Sequence[Any]) -> None:
        for set_scalar, number, place, pack in self.params:
            set_scalar(number, pack(values[place]))
        self.values = values


class _Full(Exception):
    """Ends a capture that has all the launches that it may."""


class Scratch(NamedTuple):
    """The memory of one call, apart from the caller's arrays."""

    slots: list[Any]
    leases: list[Lease]


class BufferPlan(LaunchPlan):
    def __init__(self, device: BufferDevice, binding: Binding) -> None:
        super().__init__(binding)
        self.device = device
        self.is_quick = False
        """Whether a call has been timed, and was short enough to wait for without polling."""
        self._ticket = object()
        """The name under which its scratch memory is parked in the pool."""
        self.is_steady = not loops_in(binding.program.work)
        """Whether all of its calls take about as long."""
        self._launches: list[_BoundLaunch] = []
        self._sizes: list[int] = []
        """The bytes of each scratch buffer. Places whose lifetimes do not overlap share one."""
        self._scratch_of_slot: dict[int, int] = {}
        self._spare: list[int] = []
        self._tables: dict[int, host.Persist] = {}

    def bind(self, operation: host.Operation, evaluate: Evaluator) -> Step:
        slot = self.binding.slot
        match operation:
            case host.Allocate(place, count):
                size = evaluate(count) * place.buffer.type.bytes()
                if size > self.device.largest_buffer:
                    largest = self.device.largest_buffer
                    raise TooLarge(repr(place.buffer.name), size, "in one allocation", largest)
                self._scratch_of_slot[slot(place)] = self._scratch_for(size)
                return Step("allocate", place.buffer.name, True)
            case host.Free(place):
                self._spare.append(self._scratch_of_slot[slot(place)])
                return Step("free", place.buffer.name, True)
            case host.Persist(buffer):
                self._tables[slot(host.Place(buffer, True))] = operation
                return Step("keep", buffer.name, True)
            case host.Copy((buffer, to_device)):
                move = partial(transfers.write if to_device else transfers.read, self.device)
                array, ours = (slot(host.Place(buffer, side)) for side in (False, True))
                return Step("copy", buffer.name, to_device, lambda m, *_: move(m[ours]._buffer, 0, m[array]))
        assert isinstance(operation, host.Launch)
        self._launches.append(launch := self._bind_launch(operation.kernel, evaluate))
        action = _launch_action(self.device, launch, len(self._launches) - 1)
        return Step("launch", launch.kernel.name, True, action)

    def _scratch_for(self, size: int) -> int:
        """Picks the smallest spare scratch buffer that is large enough, or else grows the largest."""
        if not self._spare:
            self._sizes.append(size)
            return len(self._sizes) - 1
        chosen = min(self._spare, key=lambda i: (self._sizes[i] < size, abs(self._sizes[i] - size)))
        self._spare.remove(chosen)
        self._sizes[chosen] = max(self._sizes[chosen], size)
        return chosen

    def _packer(self, type: Type) -> Callable[[Any], bytes]:
        return struct.Struct(argument_type(type, self.binding.program.wide).dtype.char).pack

    def _bind_launch(self, kernel: Kernel, evaluate: Evaluator) -> _BoundLaunch:
        count = len(kernel.buffers) + len(kernel.params) + len(kernel.fixed)
        numbers, arguments = iter(kernel.positions or range(count)), list[Any]([None] * count)
        buffers = [(next(numbers), self.binding.slot(host.Place(buffer, True))) for buffer in kernel.buffers]
        params = [
            (next(numbers), place, self._packer(param.type))
            for param, place in zip(kernel.params, self.binding.param_places(kernel))
        ]
        for (name, _), value in zip(kernel.fixed, fixed_values(kernel, evaluate)):
            arguments[next(numbers)] = self._packer(name.type)(value)
        group = kernel.threads or None
        grid = tuple(evaluate(groups) * threads for groups, threads in zip(kernel.groups, group or (1, 1, 1)))
        counters = [param for param in params if param[1] >= len(self.binding.pipeline.parameters)]
        params = [param for param in params if param not in counters]
        return _BoundLaunch(kernel, Dispatch(None, tuple(arguments), grid, group), buffers, params, counters)

    def seal(self) -> None:
        super().seal()
        device, binding = self.device, self.binding
        self._bytes = sum(map(size_class, self._sizes))
        if self._bytes > device.job_bytes:
            raise TooLarge("the call", self._bytes, "for one call", device.job_bytes)
        for i, (kernel, dispatch, *_) in enumerate(self._launches):
            if kernel not in device.functions:
                (source,) = binding.sources[kernel].values()
                device.functions[kernel] = device.load(kernel, source, binding.program)
            self._launches[i] = self._launches[i]._replace(
                dispatch=dispatch._replace(function=device.functions[kernel])
            )
        for slot, table in self._tables.items():
            if table.buffer not in device.tables:
                lease = device.take(table.data.nbytes)
                transfers.write(device, lease.memory._buffer, 0, table.data)
                device.tables[table.buffer] = lease
            self._blank_slots[slot - len(binding.formats)] = device.tables[table.buffer].memory
        self._idle = [self._new_frame()]
        """Threads that call at once have a frame each."""

    @property
    def can_overlap(self) -> bool:
        return _FRAMES_UNDER_WAY * self._bytes <= self.device.job_bytes

    def _new_frame(self) -> _Frame:
        return _Frame(self._launches, [self.device.launcher(launch.dispatch) for launch in self._launches])

    def catch_up(self, frame: _Frame) -> None:
        if frame.events is not None:
            self.device.finish()

    def new_scratch(self) -> Scratch:
        scratch = Scratch(self._blank_slots.copy(), [self.device.take(size) for size in self._sizes])
        for slot, i in self._scratch_of_slot.items():
            scratch.slots[slot - len(self.binding.formats)] = scratch.leases[i].memory
        return scratch

    def run(self, actions: Sequence[Action], arrays: Sequence[Any], values: Sequence[Any]) -> None:
        device = self.device
        if device.backend.fork_guard.is_forked:  # A launch from here would corrupt the parent's queue.
            device.backend.fork_guard.refuse_if_forked()
        scratch = (device.pool.reclaim(self._ticket) or self.new_scratch()) if self._bytes else None
        self.launch(actions, arrays, values, scratch)
        if scratch:
            device.pool.park(self._ticket, scratch, self._bytes)

    def launch(
        self, actions: Sequence[Action], arrays: Sequence[Any], values: Sequence[Any], scratch: Scratch | None
    ) -> None:
        device = self.device
        try:
            frame = self._idle.pop()
        except IndexError:
            frame = self._new_frame()
        if values != frame.values or 0 in values:  # 0.0 equals -0.0.
            frame.set_params(values)
        memory = [*arrays, *(scratch.slots if scratch else self._blank_slots)]
        frame.events = None if self.is_quick else device.backlog.launches
        start = 0.0 if self.is_quick else device.backlog.expect(self)
        for action in actions:
            action(memory, values, frame)
        if start:
            device.backlog.time(self, start)
        self._idle.append(frame)

    def capture(
        self,
        actions: Sequence[Action],
        arrays: Sequence[Any],
        values: Sequence[Any],
        scratch: Scratch,
        most: float = math.inf,
    ) -> list[Dispatch]:
        """Records the launches of a call instead of running them. The call must do nothing but launch.

        It stops at the first launch past `most`.
        """
        captured: list[Dispatch] = []

        def record(dispatch: Dispatch, given: Sequence[Any]) -> None:
            captured.append(dispatch._replace(arguments=tuple(given)))
            if len(captured) > most:
                raise _Full

        def recorder(dispatch: Dispatch) -> Launcher:
            given = list(dispatch.arguments)
            return Launcher(given.__setitem__, given.__setitem__, partial(record, dispatch, given))

        frame = _Frame(self._launches, [recorder(launch.dispatch) for launch in self._launches])
        frame.set_params(values)
        memory = [*arrays, *scratch.slots]
        with suppress(_Full):
            for action in actions:
                action(memory, values, frame)
        return captured


def _launch_action(device: BufferDevice, bound: _BoundLaunch, index: int) -> Action:
    name, counters = bound.kernel.name, bound.counters

    def launch(memory: list[Any], values: Sequence[Any], frame: _Frame) -> None:
        enqueue, set_buffer, buffers = frame.launches[index]
        try:
            for number, place, pack in counters:
                frame.set_scalars[index](number, pack(values[place]))
            for argument in buffers:
                token, number, slot = argument
                if (given := memory[slot])._token is not token:
                    set_buffer(number, given._buffer)
                    argument[0] = given._token
            event = enqueue()
        except device.errors as error:
            raise device.as_device_error(error, f"run the kernel {name!r}") from error
        if frame.events is not None:
            frame.events.append(event)

    return launch
