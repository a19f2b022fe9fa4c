"""A CUDA device, whose queue is whichever stream the caller is working on."""

from __future__ import annotations

import ctypes
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from cuda.bindings import driver

from pipe.backends import exits
from pipe.backends.base import Binding, LaunchPlan, Renderer
from pipe.backends.buffers.device import BufferDevice, Memory
from pipe.backends.buffers.images import BufferImage
from pipe.backends.buffers.launch_plan import Dispatch, Launcher
from pipe.backends.buffers.renderer import check_argument_bytes, entry_name
from pipe.backends.cuda import CUDA, nvrtc
from pipe.backends.cuda.capabilities import ANY_GPU, MOST_ARGUMENT_BYTES, CudaRenderer, dynamic_shared_bytes
from pipe.backends.cuda.driver import captures, copies
from pipe.backends.cuda.driver.api import STATUS, DriverError, as_device_error, checked, when_dropped
from pipe.backends.cuda.driver.images import CudaImage
from pipe.backends.cuda.driver.launch_plan import CudaPlan
from pipe.backends.cuda.driver.launches import Function, Launch
from pipe.backends.cuda.driver.memory import Block, Quarantine
from pipe.backends.cuda.driver.streams import DEFAULT, DEFAULTS, Event, Stream, cupy_stream, torch_stream
from pipe.backends.pool import Lease, Pool, size_class
from pipe.backends.target import Target
from pipe.errors import DeviceError, InputError
from pipe.ir.semantics import Array
from pipe.lower.program import Kernel, Program

_RELAXED = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
_DYNAMIC_SHARED_BYTES = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES


def attribute(ordinal: int, name: str) -> int:
    which = getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
    return int(checked(driver.cuDeviceGetAttribute(which, ordinal)))


def name_of(ordinal: int) -> str:
    return str(checked(driver.cuDeviceGetName(256, ordinal)).partition(b"\0")[0].decode(errors="replace"))


def capability_of(ordinal: int) -> int:
    return 10 * attribute(ordinal, "COMPUTE_CAPABILITY_MAJOR") + attribute(
        ordinal, "COMPUTE_CAPABILITY_MINOR"
    )


class _Thread(threading.local):
    stream: Any = None
    """The stream of the work that the thread is in the middle of, if any."""


class _Module:
    """Loaded code, which is unloaded when this is dropped."""


class CudaDevice(BufferDevice):
    """It lasts as long as the process. Its context is current only within `calling` and `submit`."""

    backend, errors, image_class = CUDA, (DriverError,), CudaImage
    as_device_error = staticmethod(as_device_error)

    def __init__(self, ordinal: int) -> None:
        self.ordinal, name, capability = ordinal, name_of(ordinal), capability_of(ordinal)
        if capability not in nvrtc.architectures():
            raise DeviceError(
                f"NVRTC {nvrtc.version()[0]} cannot compile for the {name}, whose compute capability is "
                f'{capability / 10}; use the "opencl" target'
            )
        self._architecture, self.thread = f"sm_{capability}", _Thread()
        self.context = checked(driver.cuDevicePrimaryCtxRetain(ordinal))
        self._streams: weakref.WeakValueDictionary[int, Stream] = weakref.WeakValueDictionary()
        self._garbage: deque[tuple[Callable[[Any], object], Any]] = deque()
        self._was_captured = False
        total = checked(driver.cuDeviceTotalMem(ordinal))
        super().__init__(name, True, Stream(DEFAULT), Memory(total, total, is_shared=False))
        self.pool = Pool(self._new_block, self.pool.most_bytes, self._free_block)
        self.quarantine, self._blocks = Quarantine(self.context), set[Block]()
        """The blocks are held here, or the collector would finalise their streams along with a dead lease."""
        self.gpu = replace(
            ANY_GPU,
            local_bytes=attribute(ordinal, "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"),
            units=attribute(ordinal, "MULTIPROCESSOR_COUNT"),
        )

    def renderer(self, target: Target) -> Renderer:
        return CudaRenderer(self.gpu)

    def plan(self, renderer: Renderer, binding: Binding) -> LaunchPlan:
        return CudaPlan(self, binding)

    # Streams.

    def stream(self, number: int, owner: object = None) -> Stream:
        """Gives the one Stream that stands for a handle."""
        if number in DEFAULTS:
            return self._default
        stream = self._streams.get(number) or self._streams.setdefault(number, Stream(number))
        stream.owner = owner or stream.owner
        return stream

    @property
    def queue(self) -> Stream:
        """PyTorch's current stream or, if that is the default, CuPy's."""
        stream: Stream | None = self.thread.stream
        if stream:
            return stream
        if number := torch_stream(self.ordinal):
            return self.stream(number)
        theirs = cupy_stream(self.ordinal)
        return self.stream(theirs.ptr, theirs) if theirs else self._default

    @queue.setter
    def queue(self, default: Stream) -> None:
        self._default = default

    def free_queue(self) -> Stream | None:
        """Gives the caller's stream, unless work on it needs the care that `submit` takes."""
        if CUDA.fork_guard.is_forked or self._was_captured:
            return None
        stream = self.queue
        return None if stream.is_capturing() else stream

    def new_queue(self) -> Stream:
        return self.stream(int(checked(driver.cuStreamCreate(driver.CUstream_flags.CU_STREAM_NON_BLOCKING))))

    @contextmanager
    def calling(self, action: str) -> Iterator[None]:
        """Also makes the context current, and permits allocation and the like while a graph is captured."""
        with super().calling(action):
            checked(driver.cuCtxPushCurrent(self.context))
            mode = driver.cuThreadExchangeStreamCaptureMode(_RELAXED)[1]
            try:
                yield
            finally:
                driver.cuThreadExchangeStreamCaptureMode(mode)
                driver.cuCtxPopCurrent()

    @cached_property
    def _setup_stream(self) -> Stream:
        with self.calling("make a stream"):
            return self.new_queue()

    @contextmanager
    def setting_up(self) -> Iterator[None]:
        """A block for loading code and tables. It neither waits for the caller's stream, nor is captured."""
        self._sweep(self.queue)
        before, self.thread.stream = self.thread.stream, self._setup_stream
        try:
            yield
        finally:
            self.thread.stream = before

    def submit(self, arrays: Sequence[Any], work: Callable[..., object], *arguments: Any) -> None:
        """Queues work on the caller's stream, in order with all other work on these arrays.

        `work` takes the stream, whether a graph captures it, and the arguments. It gives what a graph needs.
        """
        if CUDA.fork_guard.is_forked:
            CUDA.fork_guard.refuse_if_forked()
        thread, stream = self.thread, self.queue
        # Warm calls may allocate nothing, and so never reclaim an ended graph's memory.
        if self._was_captured:
            self._was_captured = False
            self._sweep(stream)
        before, thread.stream, is_captured = thread.stream, stream, stream.is_capturing()
        driver.cuCtxPushCurrent(self.context)
        try:
            moved = [a for a in arrays if a.__class__ is not np.ndarray and a._token.stream is not stream]
            if not moved and not is_captured:
                work(stream, False, *arguments)
                return
            with self.calling("order its work with another stream's"):
                for image in moved:
                    image._bring_to(stream)
                needed = work(stream, is_captured, *arguments)
                borrowed = [image for image in moved if image._hand_back(stream)]
                if is_captured:
                    ours = [each._share() for each in arrays if each.__class__ is CudaImage]
                    captures.keep_for_graph(stream, (needed, ours, borrowed))
                    self._was_captured = True
                elif borrowed:
                    self.quarantine.hold(stream, borrowed)
        finally:
            thread.stream = before
            driver.cuCtxPopCurrent()

    def marker(self, queue: Stream) -> Event:
        driver.cuCtxPushCurrent(self.context)  # The exit asks for one outside `calling`.
        try:
            return queue.mark()
        finally:
            driver.cuCtxPopCurrent()

    def barrier(self, queue: Stream, event: Event) -> None:
        queue.wait_for(event)

    def wait_for(self, event: Event) -> None:
        event.wait()

    def drain(self, queue: Stream) -> None:
        _refuse_if_capturing(queue)
        queue.drain()

    def state_of(self, event: Event) -> exits.State:
        return "idle" if event.has_happened() else "running"

    def finish(self) -> None:
        # This is `calling` written out, since that would add a third to the time of a small call.
        CUDA.fork_guard.refuse_if_forked()
        driver.cuCtxPushCurrent(self.context)
        try:
            with exits.in_a_driver:
                self.drain(stream := self.queue)
        except DriverError as error:
            raise as_device_error(error, "finish its work") from error
        finally:
            driver.cuCtxPopCurrent()
        if self.quarantine.is_due() or captures.are_kept():
            self._sweep(stream)

    # Memory.

    def allocate(self, size: int) -> int:
        returned = driver.cuMemAlloc(size)
        if returned[0] == STATUS.CUDA_ERROR_OUT_OF_MEMORY and not self.queue.is_capturing():
            self._free_spare_memory()
            returned = driver.cuMemAlloc(size)
        return int(checked(returned))

    def _free_spare_memory(self) -> None:
        for _ in range(2):  # The first sweep finds out what to wait for.
            checked(driver.cuCtxSynchronize())
            self._sweep(self.queue, is_urgent=True)
        self.pool.trim(0)
        self.pool.trim(0)  # The first only gave back what was parked.

    def _new_block(self, size: int, stream: Stream) -> Block:
        with self.calling(f"allocate {size} bytes"):
            block = Block(self.allocate(size), stream)
        self._blocks.add(block)
        return block

    def _free_block(self, block: Block) -> None:
        self._blocks.remove(block)
        self.dispose(driver.cuMemFree, block._buffer)

    def take(self, size: int) -> Any:
        """Each stream has its own spare blocks, so that none waits for another only to reuse memory."""
        if CUDA.fork_guard.is_forked:
            CUDA.fork_guard.refuse_if_forked()
        if size > self.largest_buffer:
            raise self.too_large(f"allocate {size} bytes", f"the GPU's memory is {self.largest_buffer} bytes")
        stream = self.queue
        kind = size_class(size), stream
        if stream is not self._default and (stream is self._setup_stream or stream.is_capturing()):
            # Tables and a graph's memory will be used on streams that are not known yet.
            return self.quarantine.guard(Lease(self.pool, kind, self._new_block(*kind)))
        if not self.pool.has(kind) and (self.quarantine.is_due() or captures.are_kept()):
            self._sweep(stream)
        lease = self.pool.take(*kind)
        if lease.memory._token.stream is not stream:
            with self.calling("order its work with another stream's"):
                lease.memory._token.move_to(stream)
        return lease

    def _sweep(self, stream: Stream, is_urgent: bool = False) -> None:
        if not stream.is_capturing():
            captures.forget_ended_graphs()
            with self.calling("reclaim memory"):
                self.quarantine.sweep(stream, is_urgent)
                self._free_garbage()

    def dispose(self, free: Callable[[Any], object], handle: Any) -> None:
        """Frees one of the driver's objects now or, since that may wait for the device, after a capture."""
        self._garbage.append((free, handle))
        if not CUDA.fork_guard.is_forked and not exits.has_begun() and not self.queue.is_capturing():
            with suppress(DeviceError), self.calling("free memory"):
                self._free_garbage()

    def _free_garbage(self) -> None:
        with suppress(IndexError):
            while True:
                free, handle = self._garbage.popleft()
                free(handle)

    def pin(self, size: int) -> Array:
        address = checked(driver.cuMemHostAlloc(size, driver.CU_MEMHOSTALLOC_PORTABLE))
        memory = (ctypes.c_uint8 * size).from_address(address)
        when_dropped(memory, self.dispose, driver.cuMemFreeHost, address)
        return np.ctypeslib.as_array(memory)

    def write(self, queue: Any, buffer: Any, offset: int, block: Array, blocking: bool) -> Any:
        places = buffer + offset, block.ctypes.data
        return self._transfer(driver.cuMemcpyHtoDAsync, places, queue, block, blocking)

    def read(self, queue: Any, buffer: Any, offset: int, block: Array, blocking: bool) -> Any:
        places = block.ctypes.data, buffer + offset
        return self._transfer(driver.cuMemcpyDtoHAsync, places, queue, block, blocking)

    def _transfer(
        self, move: Any, places: tuple[int, int], queue: Stream, block: Array, blocking: bool
    ) -> Any:
        _refuse_if_capturing(queue)
        if not blocking:
            checked(move(*places, block.size, queue.handle))
            return queue.mark(block)
        queue.drain()
        checked(move(*places, block.size, queue.handle))
        checked(driver.cuStreamSynchronize(queue.handle))
        return None

    def copy(self, destination: BufferImage, source: BufferImage) -> None:
        """The two may have any layouts."""
        self.submit((destination, source), copies.copy, self, destination, source)

    # Code.

    def compiled(self, source: str, exact_division: bool) -> bytes:
        return nvrtc.compiled(source, self._architecture, exact_division)

    def load(self, kernel: Kernel, source: str, program: Program) -> Function:
        check_argument_bytes(kernel, program.wide, 8, MOST_ARGUMENT_BYTES)
        cubin = self.compiled(source, program.exact_division)
        return self.function(cubin, entry_name(kernel), dynamic_shared_bytes(kernel))

    def function(self, cubin: bytes, name: str, shared_bytes: int = 0) -> Function:
        with self.calling(f"load the kernel {name!r}"):
            handle, module = checked(driver.cuModuleLoadData(cubin)), _Module()
            when_dropped(module, self.dispose, driver.cuModuleUnload, handle)
            function = checked(driver.cuModuleGetFunction(handle, name.encode()))
            if shared_bytes:
                checked(driver.cuFuncSetAttribute(function, _DYNAMIC_SHARED_BYTES, shared_bytes))
        return Function(function, shared_bytes, self.quarantine.guard(module))

    def launcher(self, dispatch: Dispatch) -> Launcher:
        return Launch(dispatch).launcher(self)


def _refuse_if_capturing(stream: Stream) -> None:
    if stream.is_capturing():
        raise InputError(
            "a CUDA graph cannot capture a wait for the device, or a copy to or from the host; keep all "
            "arrays and all stages on the GPU, and fetch the results after the capture"
        )
