"""Finds and opens OpenCL devices, and builds programs for them."""

from __future__ import annotations

import os
import shutil
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial
from typing import Any

import pyopencl as cl

from pipe.backends import exits, forks
from pipe.backends.opencl.backlog import Backlog
from pipe.backends.opencl.errors import as_device_error, driver_errors
from pipe.backends.opencl.pinned import PinnedMemory
from pipe.backends.opencl.pool import Pool
from pipe.errors import DeviceError, InputError
from pipe.schedule.machine import Gpu

_INSTALL = (
    "install your GPU's OpenCL driver, or one for the CPU: the `pocl` extra, or Debian's pocl-opencl-icd"
)
_MOST_KEPT = 4 << 30
_LARGEST_ON_A_CPU = 400
"""Of a work-item. A CPU's driver is slow to build long ones, and finds its own vectors."""
_PROFILING = cl.command_queue_properties.PROFILING_ENABLE


def _new_buffer(context: cl.Context, flags: int, size: int) -> cl.Buffer:
    buffer: Any = cl.Buffer(context, flags, size)
    buffer.token = object()  # It tells buffers apart, and keeps none alive.
    return buffer  # type: ignore[no-any-return]


class Device:
    """One in-order queue, which orders all that `pipe` asks of the device. The other queues keep in step."""

    def __init__(self, queue: cl.CommandQueue) -> None:
        self.queue, self.context, info = queue, queue.context, queue.device
        if queue.properties & cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE:
            raise InputError(
                "the OpenCL queue runs out of order; make one without OUT_OF_ORDER_EXEC_MODE_ENABLE"
            )
        if (
            "Portable Computing Language" in info.platform.name
            and os.name == "posix"
            and not shutil.which("ld")
        ):
            raise DeviceError(
                "PoCL needs the system linker; on Debian, install binutils, libgcc-12-dev and libc6-dev"
            )
        self.backlog = Backlog(queue)
        self.name: str = info.name.strip()
        self.is_gpu = bool(info.type & cl.device_type.GPU)
        self.shares_memory = bool(info.host_unified_memory)
        self.job_bytes: int = info.global_mem_size // 8 * 5
        """The most that one call may use. The rest is for the pool, the driver and the caller's images."""
        # Otherwise PoCL allocates at the first use, and aborts the process if it cannot.
        at_once = cl.mem_flags.ALLOC_HOST_PTR if info.type & cl.device_type.CPU else 0
        allocate = partial(_new_buffer, self.context, cl.mem_flags.READ_WRITE | at_once)
        self.pool = Pool(allocate, min(info.global_mem_size // 4, _MOST_KEPT), info.max_mem_alloc_size)
        self.tables: weakref.WeakKeyDictionary[object, Any] = weakref.WeakKeyDictionary()
        """The copies of pipelines' constant images."""
        floats = info.single_fp_config
        self._rounds_division = bool(floats & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT)
        self.gpu = Gpu(
            "opencl",
            most_threads=info.max_work_group_size,
            most_threads_by_axis=tuple(info.max_work_item_sizes),
            local_bytes=info.local_mem_size,
            unsupported_types=() if "cl_khr_fp64" in info.extensions else ("float64",),
            has_exact_floats=self._rounds_division and bool(floats & cl.device_fp_config.DENORM),
            has_local_memory=info.local_mem_type == cl.device_local_mem_type.LOCAL,
            units=info.max_compute_units,
            largest_work_item=Gpu.largest_work_item if self.is_gpu else _LARGEST_ON_A_CPU,
        )

    @cached_property
    def pinned(self) -> PinnedMemory:
        return PinnedMemory(self._other_queue(), self.pool.largest)

    @cached_property
    def upload_queue(self) -> cl.CommandQueue:
        return self._other_queue()

    @cached_property
    def download_queue(self) -> cl.CommandQueue:
        return self._other_queue()

    @cached_property
    def timed_queue(self) -> cl.CommandQueue:
        """For commands whose times are wanted, so that pipelines do not pay for profiling."""
        return self.queue if self.queue.properties & _PROFILING else self._other_queue(_PROFILING)

    def _other_queue(self, properties: Any = 0) -> cl.CommandQueue:
        with driver_errors("make a queue"):
            return cl.CommandQueue(self.context, self.queue.device, properties)

    def finish(self) -> None:
        self.backlog.settle()
        with driver_errors("finish its work"):
            self.queue.finish()

    def markers(self) -> list[cl.Event]:
        """They are complete once the kernels that are queued now have ended."""
        queues = {self.queue, vars(self).get("timed_queue", self.queue)}
        markers = [cl.enqueue_marker(queue) for queue in queues]
        for queue in queues:
            queue.flush()
        return markers

    def build(self, source: str, exact_division: bool) -> Any:
        options = "-cl-std=CL1.2" + " -cl-fp32-correctly-rounded-divide-sqrt" * (
            exact_division and self._rounds_division
        )
        # The drivers keep caches of their own, and pyopencl's wrapper would lose the log.
        with driver_errors("build a kernel"):
            program = cl._cl._Program(self.context, source)
            try:
                program._build(options=f"{options} -w".encode(), devices=[self.queue.device])
            except cl.Error as error:
                log = program.get_build_info(self.queue.device, cl.program_build_info.LOG)
                raise as_device_error(error, "build a kernel", str(log)) from error
        return program


def all_devices() -> list[cl.Device]:
    """The best first. The loader may list a platform twice."""
    forks.OPENCL.refuse_if_forked()
    try:
        platforms = {(each.name, each.vendor, each.version): each for each in cl.get_platforms()}
    except cl.Error:
        return []
    found: list[cl.Device] = []
    for platform in platforms.values():
        with suppress(cl.Error):
            found += [each for each in platform.get_devices() if each.available and each.compiler_available]
    return sorted(
        found,
        key=lambda d: (not d.type & cl.device_type.GPU, bool(d.host_unified_memory), -d.max_compute_units),
    )


def _choose(wanted: int | str | None) -> cl.Device:
    devices = all_devices()
    if not devices:
        raise DeviceError(f"there is no OpenCL device here; {_INSTALL}")
    for index, device in enumerate(devices):
        if wanted in (None, index) or (
            isinstance(wanted, str) and wanted.lower() in f"{device.name} {device.platform.name}".lower()
        ):
            return device
    choices = "; ".join(f"{index}: {device.name.strip()}" for index, device in enumerate(devices))
    raise DeviceError(f"no OpenCL device matches {wanted!r}; the devices here are {choices}")


_own: dict[Any, Device] = {}
"""The queues that `pipe` made, by device and by what was asked for. They last as long as the process."""
_by_queue: weakref.WeakValueDictionary[int, Device] = weakref.WeakValueDictionary()
_opening = threading.RLock()


def _watch_queues() -> Callable[[], bool]:
    """PoCL finishes compiling a kernel on a thread of its own, when the kernel is first launched."""
    markers: list[cl.Event] = []
    for device in list(_by_queue.values()):
        with suppress(cl.Error):
            markers += device.markers()
    return lambda: any(m.command_execution_status > cl.command_execution_status.COMPLETE for m in markers)


def _on_queue(queue: Any) -> Device:
    if not isinstance(queue, cl.CommandQueue):
        kind = type(queue).__name__
        raise InputError(f"the context of an opencl target must be a pyopencl.CommandQueue, not a {kind}")
    return _by_queue.get(queue.int_ptr) or _by_queue.setdefault(queue.int_ptr, Device(queue))


def open_device(wanted: int | str | None = None, queue: Any = None) -> Device:
    """The device of the caller's queue, or the one with this index or part of a name, or the best."""
    with driver_errors("open the device"), _opening:
        exits.watchers.add(_watch_queues)
        if queue is not None:
            return _on_queue(queue)
        if wanted not in _own:
            chosen = _choose(wanted)
            if chosen not in _own:
                context = cl.Context([chosen])  # On Intel's runtime, a queue does not keep its context alive.
                _own[chosen] = _on_queue(cl.CommandQueue(context))
            _own[wanted] = _own[chosen]
        return _own[wanted]
