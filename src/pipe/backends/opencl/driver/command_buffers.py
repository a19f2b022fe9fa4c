"""DeviceCommand buffers that the driver holds: `cl_khr_command_buffer`, and its mutable dispatch.

Their functions have changed between versions, so only versions that were run are used.
"""

from __future__ import annotations

import ctypes
import weakref
from collections.abc import Sequence
from contextlib import suppress
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint, c_uint64, c_void_p
from functools import cache
from typing import Any, cast

import pyopencl as cl

from pipe.backends.opencl.driver import extensions
from pipe.backends.opencl.driver.commands import BufferCopy, BufferFill, DeviceCommand, KernelLaunch
from pipe.backends.opencl.driver.errors import STATUS, driver_errors
from pipe.backends.opencl.driver.extensions import check, sizes

_COPIES_TAKE_PROPERTIES = {(0, 9, 0): False, (0, 9, 6): True, (1, 0, 0): True}
"""For each known version of the extension, whether its copies and fills take a list of properties."""
_MUTABLE_VERSIONS = {(0, 9, 3)}

_CAPABILITIES, _REQUIRED_QUEUE_PROPERTIES, _MUTABLE_CAPABILITIES = 0x12A9, 0x12AA, 0x12B0
_FLAGS, _UPDATABLE_FIELDS = 0x1293, 0x12B1
_CAN_USE_SIMULTANEOUSLY, _SIMULTANEOUS_USE, _MUTABLE = 4, 1, 2
_OFFSET, _GRID, _GROUP, _ARGUMENTS = 1, 2, 4, 8


class _Argument(ctypes.Structure):
    _fields_ = (("number", c_uint), ("size", c_size_t), ("value", c_char_p))


class _Change(ctypes.Structure):
    _fields_ = (
        ("command", c_void_p),
        *((name, c_uint) for name in ("count", "svm_count", "info_count", "dimensions")),
        *((name, ctypes.POINTER(_Argument)) for name in ("arguments", "svm", "info")),
        *((name, ctypes.POINTER(c_size_t)) for name in ("offset", "grid", "group")),
    )


class CommandBufferApi:
    """The extension's functions and capabilities on one device."""

    def __init__(self, device: cl.Device, copies_take_properties: bool) -> None:
        def find(name: str, *parameters: Any, result: Any = c_int) -> Any:
            if (found := extensions.function(device, f"cl{name}KHR", result, *parameters)) is None:
                raise LookupError(name)
            return found

        pointer, order = c_void_p, (c_uint, c_void_p, c_void_p, c_void_p)
        start = [pointer] * (2 + copies_take_properties)
        self.nothing = [None] * (len(start) - 1)
        """The null arguments that stand for the queue and the properties of a copy or a fill."""
        self.create = find("CreateCommandBuffer", c_uint, *[pointer] * 3, result=pointer)
        self.finalize = find("FinalizeCommandBuffer", pointer)
        self.release = find("ReleaseCommandBuffer", pointer)
        self.enqueue = find("EnqueueCommandBuffer", c_uint, pointer, pointer, c_uint, pointer, pointer)
        self.launch = find("CommandNDRangeKernel", *[pointer] * 4, c_uint, *[pointer] * 3, *order)
        self.copy = find("CommandCopyBuffer", *start, pointer, pointer, *[c_size_t] * 3, *order)
        self.fill = find("CommandFillBuffer", *start, pointer, c_char_p, *[c_size_t] * 3, *order)
        self.queue_properties = extensions.device_bits(device, _REQUIRED_QUEUE_PROPERTIES)
        self.is_simultaneous = bool(extensions.device_bits(device, _CAPABILITIES) & _CAN_USE_SIMULTANEOUSLY)
        self.updatable = 0
        if extensions.version(device, "cl_khr_command_buffer_mutable_dispatch") in _MUTABLE_VERSIONS:
            self.update = find("UpdateMutableCommands", pointer, c_uint, pointer, pointer)
            fields = _OFFSET | _GRID | _GROUP | _ARGUMENTS
            self.updatable = extensions.device_bits(device, _MUTABLE_CAPABILITIES) & fields


@cache
def _driver(device: cl.Device) -> CommandBufferApi | None:
    version = extensions.version(device, "cl_khr_command_buffer")
    with suppress(LookupError):
        return CommandBufferApi(device, _COPIES_TAKE_PROPERTIES[version]) if version else None
    return None


def driver_for(queue: cl.CommandQueue) -> CommandBufferApi | None:
    """Returns the extension's functions, or None if this queue's command buffers must be emulated."""
    driver = _driver(queue.device)
    return driver if driver and not driver.queue_properties & ~queue.properties else None


def _release(driver: CommandBufferApi, handle: int, pending: list[cl.Event], kept: list[Any]) -> None:
    with suppress(cl.Error):
        for event in pending:
            event.wait()
    driver.release(handle)
    kept.clear()


def _argument(number: int, value: Any) -> _Argument:
    if isinstance(value, cl.LocalMemory):
        return _Argument(number, value.size, None)
    data = value if isinstance(value, bytes) else bytes(c_void_p(value.int_ptr))
    return _Argument(number, len(data), data)


class NativePlayback:
    """Does what Playback does, for launches, copies and fills."""

    def __init__(self, queue: cl.CommandQueue) -> None:
        self._queue, self._driver = queue, cast(CommandBufferApi, driver_for(queue))
        self._commands: Sequence[DeviceCommand] = ()
        self._handle = 0
        self._kernels: list[Any] = []
        self._mutable: list[c_void_p] = []
        self._pending: list[cl.Event] = []
        self._release: Any = lambda: None

    def record(self, commands: Sequence[DeviceCommand]) -> None:
        before, self._commands = self._commands, ()
        if not self._update(before, commands):
            self._record_anew(before, commands)
        self._commands = commands

    def _record_anew(self, before: Sequence[DeviceCommand], commands: Sequence[DeviceCommand]) -> None:
        # PoCL 3.1 reads arguments at replay, so a kernel object is never set again.
        same = [_is_unchanged(*pair) for pair in zip(before, commands)]
        kept = {i for i, kernel in enumerate(self._kernels[: len(same)]) if kernel and same[i]}
        kernels = [
            self._kernels[i]
            if i in kept
            else command.new_handle()
            if isinstance(command, KernelLaunch)
            else None
            for i, command in enumerate(commands)
        ]
        self._release()
        driver, code = self._driver, c_int()
        flags = _SIMULTANEOUS_USE * driver.is_simultaneous | _MUTABLE * bool(driver.updatable)
        properties = (c_uint64 * 3)(_FLAGS, flags, 0) if flags else None
        self._handle = driver.create(1, (c_void_p * 1)(self._queue.int_ptr), properties, byref(code))
        check(code.value, "make a command buffer")
        self._kernels, self._pending, self._mutable = kernels, [], [c_void_p() for _ in commands]
        self._release = weakref.finalize(
            self, _release, driver, self._handle, self._pending, [kernels[:], commands]
        )
        self._release.atexit = False
        last = None
        for command, kernel, mutable in zip(commands, kernels, self._mutable):
            point = c_uint()
            order = (0, None, byref(point)) if last is None else (1, byref(last), byref(point))
            check(self._add(command, kernel, order, mutable), command.action)
            last = point
        check(driver.finalize(self._handle), "finalize a command buffer")

    def _add(self, command: DeviceCommand, kernel: Any, order: tuple[Any, ...], mutable: c_void_p) -> int:
        driver, start = self._driver, (self._handle, *self._driver.nothing)
        match command:
            case BufferCopy(destination, destination_offset, source, source_offset, size):
                places = source.int_ptr, destination.int_ptr, source_offset, destination_offset, size
                return int(driver.copy(*start, *places, *order, None))
            case BufferFill(buffer, offset, pattern, size):
                filling = buffer.int_ptr, pattern, len(pattern), offset, size
                return int(driver.fill(*start, *filling, *order, None))
        assert isinstance(command, KernelLaunch)
        properties = (c_uint64 * 3)(_UPDATABLE_FIELDS, driver.updatable, 0) if driver.updatable else None
        work = len(command.grid), sizes(command.offset), sizes(command.grid), sizes(command.group)
        wanted = byref(mutable) if driver.updatable else None
        return int(driver.launch(self._handle, None, properties, kernel.int_ptr, *work, *order, wanted))

    def _update(self, before: Sequence[DeviceCommand], commands: Sequence[DeviceCommand]) -> bool:
        """Changes the recording in place, if the driver can."""
        if len(before) != len(commands):
            return False
        changed = [i for i, pair in enumerate(zip(before, commands)) if not _is_unchanged(*pair)]
        changes = [self._change(self._mutable[i], before[i], commands[i]) for i in changed]
        if not changes:
            return True
        known = list(filter(None, changes))
        if len(known) < len(changes):
            return False
        with driver_errors("finish its work"):
            while self._pending:
                self._pending.pop().wait()
        for i in changed:
            self._kernels[i] = None  # Its object has the old arguments.
        pointers = (c_void_p * len(known))(*map(ctypes.addressof, known))
        return not self._driver.update(self._handle, len(known), (c_uint * len(known))(), pointers)

    def _change(self, handle: c_void_p, old: DeviceCommand, new: DeviceCommand) -> _Change | None:
        if not (isinstance(new, KernelLaunch) and new.has_kernel_of(old)):
            return None
        if len(old.grid) != len(new.grid) or (old.group is None) != (new.group is None):
            return None
        numbers, zeros = new.changes_from(old), (0,) * len(new.grid)
        change, fields = _Change(handle, len(numbers), dimensions=len(zeros)), _ARGUMENTS * bool(numbers)
        if numbers:
            change.arguments = (_Argument * len(numbers))(*(_argument(n, new.arguments[n]) for n in numbers))
        for name, field in (("offset", _OFFSET), ("grid", _GRID), ("group", _GROUP)):
            if getattr(old, name) != getattr(new, name):
                setattr(change, name, sizes(getattr(new, name) or zeros))
                fields |= field
        # The local size that the driver chose may not divide a new global size.
        is_open = new.group is None and fields & _GRID
        return None if is_open or fields & ~self._driver.updatable else change

    def _enqueue(self, event: c_void_p) -> int:
        return int(self._driver.enqueue(0, None, self._handle, 0, None, byref(event)))

    def play_between(self) -> tuple[cl.Event, cl.Event]:
        """Plays, and gives an event from just before and one from just after."""
        event = c_void_p()
        with driver_errors("replay a command buffer"):
            first = cl.enqueue_marker(self._queue)
            if (code := self._enqueue(event)) == STATUS.INVALID_OPERATION:  # It is still pending.
                self._record_anew(self._commands, self._commands)
                code = self._enqueue(event)
            check(code, "replay a command buffer")
            self._pending[:] = [cl.Event.from_int_ptr(event.value or 0, retain=False)]
            return first, cl.enqueue_marker(self._queue)


def _is_unchanged(old: DeviceCommand, new: DeviceCommand) -> bool:
    if isinstance(new, KernelLaunch) and new.has_kernel_of(old):
        is_same_work = (old.grid, old.group, old.offset) == (new.grid, new.group, new.offset)
        return is_same_work and not new.changes_from(old)
    return not isinstance(new, KernelLaunch) and old.__class__ is new.__class__ and old == new
