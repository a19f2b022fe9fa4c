"""A device whose memory is buffers. A driver implements its abstract methods, and inherits the rest."""

from __future__ import annotations

import weakref
from abc import abstractmethod
from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager, suppress
from functools import cached_property, partial
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from pipe.backends import exits
from pipe.backends.base import Binding, Device, LaunchPlan, Renderer
from pipe.backends.buffers.backlog import Backlog
from pipe.backends.buffers.images import BufferImage
from pipe.backends.buffers.launch_plan import BufferPlan, Dispatch, Launcher
from pipe.backends.buffers.pinned import PinnedMemory
from pipe.backends.host_memory import byte_span, is_dense
from pipe.backends.pool import Lease, Pool, size_class
from pipe.backends.target import Target
from pipe.errors import DeviceError
from pipe.ir.semantics import Array
from pipe.lower.program import Buffer, Kernel, Program

_MOST_KEPT = 4 << 30
_opened: weakref.WeakSet[BufferDevice] = weakref.WeakSet()


class Allocation:
    """A driver's buffer. It has the same members as a BufferImage, so that a launch takes either."""

    __slots__ = ("_buffer", "_token")

    def __init__(self, buffer: Any) -> None:
        self._buffer, self._token = buffer, object()  # The token tells buffers apart, and keeps none alive.


class Memory(NamedTuple):
    total_bytes: int
    largest_buffer: int
    is_shared: bool
    """Whether it is the host's own memory, so that there is no bus to cross."""


def _allocate(device: BufferDevice, size: int) -> Allocation:
    with device.calling(f"allocate {size} bytes"):
        return Allocation(device.allocate(size))


class BufferDevice(Device):
    """A device with buffers and queues. `queue` runs in order, and others keep in step with it by events."""

    errors: tuple[type[Exception], ...] = ()
    """The exceptions of the driver's bindings."""
    image_class: type[BufferImage] = BufferImage

    def __init__(self, name: str, is_gpu: bool, queue: Any, memory: Memory) -> None:
        self.name, self.is_gpu, self.queue = name, is_gpu, queue
        self.largest_buffer, self.shares_memory = memory.largest_buffer, memory.is_shared
        self.job_bytes = memory.total_bytes // 8 * 5
        """The most that one call may use. The rest is for the pool, the driver and the caller's images."""
        itself = weakref.proxy(self)  # With no cycle, the memory goes as soon as the device does.
        self.pool = Pool(partial(_allocate, itself), min(memory.total_bytes // 4, _MOST_KEPT))
        self.pinned, self.backlog = PinnedMemory(itself), Backlog(itself)
        self.tables: weakref.WeakKeyDictionary[Buffer, Lease] = weakref.WeakKeyDictionary()
        """The device's copy of each constant buffer."""
        self.functions: weakref.WeakKeyDictionary[Kernel, Any] = weakref.WeakKeyDictionary()
        """The compiled function of each kernel, as `load` gave it."""
        _opened.add(self)
        exits.watchers.add(_watch_queues)
        exits.holders.add(__name__.rpartition(".")[0])

    # What a driver implements. Queues, events, buffers and functions are its own objects.

    @abstractmethod
    def as_device_error(self, error: Exception, action: str) -> DeviceError: ...

    @abstractmethod
    def allocate(self, size: int) -> Any:
        """Allocates a buffer, aligned for the widest access."""

    @abstractmethod
    def pin(self, size: int) -> Array:
        """Bytes on the host that the device copies at the full rate of its bus."""

    @abstractmethod
    def load(self, kernel: Kernel, source: str, program: Program) -> Any:
        """Compiles a kernel's text to a function. It may raise GroupTooLarge."""

    @abstractmethod
    def launcher(self, dispatch: Dispatch) -> Launcher:
        """Prepares a launch on `queue`, whose arguments stay set until they are set again."""

    @abstractmethod
    def new_queue(self) -> Any: ...

    @abstractmethod
    def write(self, queue: Any, buffer: Any, offset: int, block: Array, blocking: bool) -> Any:
        """Copies bytes to the device. It gives an event, which keeps `block` alive."""

    @abstractmethod
    def read(self, queue: Any, buffer: Any, offset: int, block: Array, blocking: bool) -> Any:
        """Copies bytes from the device. It gives an event, which keeps `block` alive."""

    @abstractmethod
    def copy(self, destination: BufferImage, source: BufferImage) -> None:
        """Queues a copy between two images that have the same layout and no gaps."""

    @abstractmethod
    def marker(self, queue: Any) -> Any:
        """Starts a queue's work so far, and gives an event for its end."""

    @abstractmethod
    def barrier(self, queue: Any, event: Any) -> None:
        """Makes a queue's later work wait for an event."""

    @abstractmethod
    def wait_for(self, event: Any) -> None: ...

    @abstractmethod
    def drain(self, queue: Any) -> None:
        """Waits for all of a queue's work."""

    @abstractmethod
    def state_of(self, event: Any) -> exits.State:
        """Tells `idle` once an event has happened, and `compiling` if a launch is waiting for its code."""

    def working_queues(self) -> list[Any]:
        """Lists the queues that may hold kernels, which the exit waits for."""
        return [self.queue]

    # What every such device shares.

    def calling(self, action: str) -> AbstractContextManager[None]:
        """A block for calls into the driver, whose failures become DeviceErrors that name the action."""
        return exits.guarded(self.backend.fork_guard, self.errors, self.as_device_error, action)

    @cached_property
    def transfer_queues(self) -> tuple[Any, Any]:
        """A queue for uploads and one for downloads, so that the bus can carry both ways at once."""
        with self.calling("make a queue"):
            return self.new_queue(), self.new_queue()

    def take(self, size: int) -> Lease:
        """Takes a buffer from the pool. Since the queue runs in order, it is reusable once given back."""
        if self.backend.fork_guard.is_forked:
            self.backend.fork_guard.refuse_if_forked()
        if size > self.largest_buffer:
            limit = f"the device's largest allocation is {self.largest_buffer}"
            raise self.too_large(f"allocate {size} bytes", f"{limit}; call on NumPy arrays, which are tiled")
        return self.pool.take(min(size_class(size), self.largest_buffer))

    def too_large(self, action: str, why: str) -> DeviceError:
        return DeviceError(f"cannot {action}; {why}")

    def wait(self, events: Sequence[Any]) -> None:
        with self.calling("finish its work"):
            for event in events:
                self.wait_for(event)

    def finish(self) -> None:
        self.backlog.settle()
        with self.calling("finish its work"):
            self.drain(self.queue)

    def plan(self, renderer: Renderer, binding: Binding) -> LaunchPlan:
        return BufferPlan(self, binding)

    def new_image(
        self, shape: Sequence[int], strides: Sequence[int], dtype: np.dtype[Any], format: Hashable = "buffer"
    ) -> BufferImage:
        before, size = byte_span(SimpleNamespace(shape=shape, strides=strides, dtype=dtype))
        lease = self.take(size)
        return self.image_class(self, shape, strides, dtype, lease, lease.memory, before)

    def upload(self, array: Array, target: Target) -> BufferImage:
        dense = array if is_dense(array) else np.array(array, order="K")
        return self.new_image(dense.shape, dense.strides, dense.dtype)._assign(dense)

    def pinned_bytes(self, size: int) -> Array | None:
        return self.pinned.block(size) if 0 < size <= self.largest_buffer else None


def _watch_queues() -> Callable[[], exits.State]:
    events: list[tuple[BufferDevice, Any]] = []
    for device in list(_opened):
        with suppress(*device.errors):
            markers = [device.marker(queue) for queue in device.working_queues()]
            events += [(device, event) for event in (*markers, *device.backlog.launches)]

    def state() -> exits.State:
        states = {device.state_of(event) for device, event in events}
        return "compiling" if "compiling" in states else "running" if "running" in states else "idle"

    return state
