"""What can be asked of a device, as plain data that can be run now or recorded."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeGuard

import numpy as np
import pyopencl as cl

from pipe.backends.opencl.driver.errors import STATUS, driver_errors, failure

Enqueue = Callable[[], cl.Event]
Sizes = tuple[int, ...]


def scalar_setter(handle: Any) -> Any:
    # The public `set_arg` comes to bytes by way of C++ exceptions: 7 us, against 0.06.
    return handle._set_arg_buf


def set_argument(handle: Any, number: int, value: Any) -> None:
    (scalar_setter(handle) if value.__class__ is bytes else handle.set_arg)(number, value)


def largest_group(handle: cl.Kernel, device: cl.Device) -> int:
    """The most work-items that a group of this kernel may have, which can be fewer than the device's most."""
    stated: Any = handle.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, device)
    driver = device.platform.name
    # NVIDIA's driver runs larger groups than it states, and early rusticl states 32 for every kernel.
    is_understated = "NVIDIA" in driver or (driver == "rusticl" and stated == 32)
    return int(device.max_work_group_size if is_understated else stated)


class KernelLaunch(NamedTuple):
    label: str
    program: Any
    name: str
    arguments: tuple[Any, ...] = ()
    """Each is a pyopencl object, the bytes of a value, or None if it will be set later."""
    grid: Sizes = ()
    group: Sizes | None = None
    offset: Sizes | None = None

    @property
    def action(self) -> str:
        return f"run the kernel {self.label!r}"

    @property
    def local_bytes(self) -> int:
        """The local memory that its arguments ask for."""
        return sum(each.size for each in self.arguments if isinstance(each, cl.LocalMemory))

    def new_handle(self) -> cl.Kernel:
        """Makes a kernel object, and sets these arguments on it."""
        with driver_errors(self.action):
            handle = cl.Kernel(self.program, self.name)
            for number, argument in enumerate(self.arguments):
                if argument is not None:
                    set_argument(handle, number, argument)
        return handle

    def has_kernel_of(self, other: object) -> TypeGuard[KernelLaunch]:
        return isinstance(other, KernelLaunch) and other.program is self.program and other.name == self.name

    def changes_from(self, old: KernelLaunch) -> list[int]:
        """Lists the numbers of the arguments that differ from another launch of the same kernel."""
        return [
            number
            for number, (now, then) in enumerate(zip(self.arguments, old.arguments))
            if now is not then and (now.__class__ is not bytes or now != then)
        ]

    def bound(self, queue: cl.CommandQueue, handle: cl.Kernel) -> Enqueue:
        if 0 in self.grid:
            return partial(cl.enqueue_marker, queue)
        return partial(cl.enqueue_nd_range_kernel, queue, handle, self.grid, self.group, self.offset)

    def check(self, device: cl.Device) -> None:
        """Raises the error that the driver would, with its cause."""
        handle, info = self._replace(arguments=()).new_handle(), cl.kernel_work_group_info
        with driver_errors(self.action):
            required = tuple(handle.get_work_group_info(info.COMPILE_WORK_GROUP_SIZE, device))
            local = self.local_bytes + handle.get_work_group_info(info.LOCAL_MEM_SIZE, device)
            most = largest_group(handle, device)
        group, code, why = self.group or (), STATUS.INVALID_WORK_GROUP_SIZE, ""
        if any(required) and (*group, 1, 1, 1)[:3] != required:
            why = f"it requires a local size of {required}"
        elif any(size % step for size, step in zip(self.grid, group)):
            why = f"the local size {group} does not divide the global size {self.grid}"
        elif math.prod(group) > most:
            why = f"the local size {group} has more than the {most} work-items that it may"
        elif any(size > limit for size, limit in zip(group, device.max_work_item_sizes)):
            code = STATUS.INVALID_WORK_ITEM_SIZE
            why = f"the local size {group} exceeds {device.max_work_item_sizes}"
        elif self.local_bytes and local > device.local_mem_size:
            code = STATUS.OUT_OF_RESOURCES
            why = f"it needs {local} bytes of local memory, and the device has {device.local_mem_size}"
        if why:
            raise failure(code, self.action, why)


class BufferCopy(NamedTuple):
    destination: cl.Buffer
    destination_offset: int
    source: cl.Buffer
    source_offset: int
    size: int
    action: str = "copy an image"

    def bound(self, queue: cl.CommandQueue) -> Enqueue:
        offsets = {"src_offset": self.source_offset, "dst_offset": self.destination_offset}
        return partial(cl.enqueue_copy, queue, self.destination, self.source, byte_count=self.size, **offsets)


class BufferFill(NamedTuple):
    buffer: cl.Buffer
    offset: int
    pattern: bytes
    size: int
    action: str = "fill an image"

    def bound(self, queue: cl.CommandQueue) -> Enqueue:
        pattern = np.frombuffer(self.pattern, np.uint8)
        return partial(cl.enqueue_fill_buffer, queue, self.buffer, pattern, self.offset, self.size)


class OtherCommand(NamedTuple):
    """Any other command. A native command buffer does not hold it."""

    action: str
    enqueue: Callable[[cl.CommandQueue], cl.Event]

    def bound(self, queue: cl.CommandQueue) -> Enqueue:
        return partial(self.enqueue, queue)


DeviceCommand = KernelLaunch | BufferCopy | BufferFill | OtherCommand
