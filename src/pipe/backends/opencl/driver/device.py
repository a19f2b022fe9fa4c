"""An OpenCL queue as a device."""

from __future__ import annotations

import math
import os
import shutil
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyopencl as cl

from pipe.backends import exits
from pipe.backends.base import Renderer
from pipe.backends.buffers.device import BufferDevice, Memory
from pipe.backends.buffers.images import BufferImage
from pipe.backends.buffers.launch_plan import Dispatch, Launcher
from pipe.backends.buffers.renderer import GroupTooLarge, check_argument_bytes, entry_name
from pipe.backends.opencl import OPENCL
from pipe.backends.opencl.capabilities import OpenCLRenderer
from pipe.backends.opencl.driver import programs
from pipe.backends.opencl.driver.commands import KernelLaunch, largest_group, scalar_setter
from pipe.backends.opencl.driver.errors import STATUS, as_device_error, failure
from pipe.backends.opencl.driver.images import READ_AND_WRITE, OpenCLImage
from pipe.backends.target import Target
from pipe.errors import DeviceError, InputError
from pipe.ir.semantics import Array
from pipe.lower.program import Kernel, Program
from pipe.schedule.machine import Gpu

_LARGEST_ON_A_CPU = 400
"""The most instructions in a work-item. A CPU's driver builds long ones slowly, and finds its own vectors."""
_PROFILING = cl.command_queue_properties.PROFILING_ENABLE
_EXECUTION = cl.command_execution_status
_enqueue_write, _enqueue_read = cl._cl._enqueue_write_buffer, cl._cl._enqueue_read_buffer
"""Through the public `enqueue_copy`, a small call on NumPy arrays takes 58 us on PoCL, against 52."""


class OpenCLDevice(BufferDevice):
    queue: cl.CommandQueue
    backend, errors, image_class = OPENCL, (cl.Error,), OpenCLImage
    as_device_error = staticmethod(as_device_error)

    def __init__(self, queue: cl.CommandQueue) -> None:
        self.context, self.info = queue.context, queue.device
        info = self.info
        if queue.properties & cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE:
            raise InputError(
                "the OpenCL queue runs out of order; make one without OUT_OF_ORDER_EXEC_MODE_ENABLE"
            )
        self.is_pocl = "Portable Computing Language" in info.platform.name
        if self.is_pocl and os.name == "posix" and not shutil.which("ld"):
            raise DeviceError(
                "PoCL needs the system linker; on Debian, install binutils, libgcc-12-dev and libc6-dev"
            )
        memory = Memory(info.global_mem_size, info.max_mem_alloc_size, bool(info.host_unified_memory))
        super().__init__(info.name.strip(), bool(info.type & cl.device_type.GPU), queue, memory)
        exits.holders.update(("pyopencl", "pipe.opencl", "pipe.backends.opencl"))
        floats = info.single_fp_config
        self._rounds_division = bool(floats & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT)
        self.gpu = Gpu(
            OPENCL.name,
            most_threads=info.max_work_group_size,
            most_threads_by_axis=tuple(info.max_work_item_sizes),
            local_bytes=info.local_mem_size,
            unsupported_types=() if "cl_khr_fp64" in info.extensions else ("float64",),
            atomic_types=Gpu.atomic_types + ("float64",) * ("cl_khr_int64_base_atomics" in info.extensions),
            has_exact_floats=self._rounds_division and bool(floats & cl.device_fp_config.DENORM),
            has_local_memory=info.local_mem_type == cl.device_local_mem_type.LOCAL,
            units=info.max_compute_units,
            largest_work_item=Gpu.largest_work_item if self.is_gpu else _LARGEST_ON_A_CPU,
        )

    def renderer(self, target: Target) -> Renderer:
        return OpenCLRenderer(self.gpu)

    def too_large(self, action: str, why: str) -> DeviceError:
        return failure(STATUS.INVALID_BUFFER_SIZE, action, why)

    def allocate(self, size: int) -> cl.Buffer:
        # Otherwise PoCL allocates at the first use, and aborts the process if it cannot.
        at_once = cl.mem_flags.ALLOC_HOST_PTR if self.info.type & cl.device_type.CPU else 0
        return cl.Buffer(self.context, cl.mem_flags.READ_WRITE | at_once, size)

    def pin(self, size: int) -> Array:
        """Maps a buffer that is never used otherwise, which is OpenCL's only way to pinned memory."""
        buffer = cl.Buffer(self.context, cl.mem_flags.READ_WRITE | cl.mem_flags.ALLOC_HOST_PTR, size)
        place = buffer, READ_AND_WRITE, 0, (size,), np.dtype(np.uint8)
        return np.asarray(cl.enqueue_map_buffer(self._mapping_queue, *place)[0])

    def load(self, kernel: Kernel, source: str, program: Program) -> KernelLaunch:
        function = partial(KernelLaunch, kernel.name, name=entry_name(kernel))
        if extern := kernel.extern:
            written = programs.KernelSource(extern.label, extern.text, dict(extern.headers), extern.options)
            return function(programs.build(self, extern.name, written).program)
        check_argument_bytes(kernel, program.wide, self.info.address_bits // 8, self.info.max_parameter_size)
        rounds = program.exact_division and self._rounds_division
        rounding = " -cl-fp32-correctly-rounded-divide-sqrt" if rounds else ""
        built = programs.build_generated(self, source, f"-cl-std=CL1.2{rounding} -w")
        with self.calling(f"describe the kernel {kernel.name!r}"):
            allowed = largest_group(cl.Kernel(built, entry_name(kernel)), self.info)
        if math.prod(kernel.threads) > allowed:
            raise GroupTooLarge(
                f"the work-group of {kernel.name!r} is {' x '.join(map(str, kernel.threads))}, "
                f"but the device allows this kernel up to {allowed} work-items; use a smaller tile, or store "
                "some stages with compute_root()",
                allowed,
            )
        return function(built)

    def launcher(self, dispatch: Dispatch) -> Launcher:
        launch = as_command(dispatch)
        handle = launch.new_handle()
        return Launcher(handle.set_arg, scalar_setter(handle), launch.bound(self.queue, handle))

    def new_queue(self, properties: Any = 0) -> cl.CommandQueue:
        return cl.CommandQueue(self.context, self.info, properties)

    @cached_property
    def _mapping_queue(self) -> cl.CommandQueue:
        return self.new_queue()

    @cached_property
    def timed_queue(self) -> cl.CommandQueue:
        """A queue for commands whose times are wanted, so that pipelines do not pay for profiling."""
        with self.calling("make a queue"):
            return self.queue if self.queue.properties & _PROFILING else self.new_queue(_PROFILING)

    def working_queues(self) -> list[Any]:
        return list({self.queue, vars(self).get("timed_queue", self.queue)})

    def write(self, queue: Any, buffer: Any, offset: int, block: Array, blocking: bool) -> Any:
        event = _enqueue_write(queue, buffer, block, offset, None, blocking)
        queue.flush()
        return event

    def read(self, queue: Any, buffer: Any, offset: int, block: Array, blocking: bool) -> Any:
        event = _enqueue_read(queue, buffer, block, offset, None, blocking)
        queue.flush()
        return event

    def copy(self, destination: BufferImage, source: BufferImage) -> None:
        assert isinstance(destination, OpenCLImage)
        destination._copy_from(source).bound(self.queue)()

    def marker(self, queue: Any) -> Any:
        event = cl.enqueue_marker(queue)
        queue.flush()
        return event

    def barrier(self, queue: Any, event: Any) -> None:
        cl.enqueue_barrier(queue, [event])

    def wait_for(self, event: Any) -> None:
        event.wait()

    def drain(self, queue: Any) -> None:
        queue.finish()

    def state_of(self, event: Any) -> exits.State:
        """PoCL compiles a kernel on its own thread, between submitting its first launch and running it."""
        status = event.command_execution_status
        if status <= _EXECUTION.COMPLETE:
            return "idle"
        return "compiling" if self.is_pocl and status == _EXECUTION.SUBMITTED else "running"


def as_command(dispatch: Dispatch) -> KernelLaunch:
    launch: KernelLaunch = dispatch.function
    return launch._replace(arguments=dispatch.arguments, grid=dispatch.grid, group=dispatch.group)
