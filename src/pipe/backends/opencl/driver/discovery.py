"""Finds, describes and opens OpenCL devices, and takes in the caller's queues and arrays."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import pyopencl as cl

from pipe.backends.buffers.device import Allocation
from pipe.backends.buffers.images import BufferImage
from pipe.backends.listing import DeviceInfo, PlatformInfo, is_wanted
from pipe.backends.opencl import OPENCL
from pipe.backends.opencl.driver.device import OpenCLDevice
from pipe.backends.opencl.driver.errors import driver_errors
from pipe.backends.opencl.driver.images import OpenCLImage
from pipe.errors import DeviceError, InputError
from pipe.schedule.machine import WIDEST_ACCESS

_INSTALL = (
    "install your GPU's OpenCL driver, or one for the CPU: the `pocl` extra, or Debian's pocl-opencl-icd"
)


def all_devices() -> list[cl.Device]:
    """Lists the devices here, the best first. A platform that the loader lists twice counts once."""
    OPENCL.fork_guard.refuse_if_forked()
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
        if is_wanted(wanted, index, f"{device.name} {device.platform.name}"):
            return device
    choices = "; ".join(f"{index}: {device.name.strip()}" for index, device in enumerate(devices))
    raise DeviceError(f"no OpenCL device matches {wanted!r}; the devices here are {choices}")


_own: dict[Any, OpenCLDevice] = {}
"""The queues that `pipe` made, by device and by what was asked for. They last as long as the process."""
_by_queue: weakref.WeakValueDictionary[int, OpenCLDevice] = weakref.WeakValueDictionary()
_opening = threading.RLock()


def _on_queue(queue: Any) -> OpenCLDevice:
    if not isinstance(queue, cl.CommandQueue):
        kind = type(queue).__name__
        raise InputError(f"the context of an opencl target must be a pyopencl.CommandQueue, not a {kind}")
    return _by_queue.get(queue.int_ptr) or _by_queue.setdefault(queue.int_ptr, OpenCLDevice(queue))


def open_device(wanted: int | str | None = None, queue: Any = None) -> OpenCLDevice:
    """Opens the device of the caller's queue, or the one with this index or name, or the best."""
    with driver_errors("open the device"), _opening:
        if queue is not None:
            return _on_queue(queue)
        if wanted not in _own:
            chosen = _choose(wanted)
            if chosen not in _own:
                context = cl.Context([chosen])  # On Intel's runtime, a queue does not keep its context alive.
                _own[chosen] = _on_queue(cl.CommandQueue(context))
            _own[wanted] = _own[chosen]
        return _own[wanted]


def adopt_array(array: Any) -> BufferImage:
    """Wraps the caller's `pyopencl.array.Array` as an image, with no copy."""
    if array.queue is None or not isinstance(array.base_data, cl.MemoryObjectHolder | None):
        raise InputError(
            "a pyopencl array needs a queue and an ordinary buffer; use array.with_queue(queue), and no SVM"
        )
    device = open_device(queue=array.queue)
    buffer: Any = array.base_data
    if buffer is None:
        return device.new_image(array.shape, array.strides, array.dtype)
    # Overlaps can be seen only in the whole buffer that a sub-buffer is a part of.
    whole, offset = buffer, array.offset
    if buffer.associated_memobject is not None:
        whole, offset = buffer.associated_memobject, buffer.offset + array.offset
    if (
        whole.flags & cl.mem_flags.USE_HOST_PTR
        and whole.get_host_array(1, np.uint8).ctypes.data % WIDEST_ACCESS
    ):
        raise InputError(
            f"a buffer made with USE_HOST_PTR must start at a multiple of {WIDEST_ACCESS} bytes; "
            "give it a whole NumPy array and not a slice, or use pipe.to_device"
        )
    return OpenCLImage(device, array.shape, array.strides, array.dtype, array, Allocation(whole), offset)


def _tidy(text: str) -> str:
    return " ".join(text.split())


def _names(extensions: str) -> tuple[str, ...]:
    return tuple(sorted(set(extensions.split())))


def _limits(device: cl.Device) -> dict[str, Any]:
    limits: dict[str, Any] = {
        "compute_units": device.max_compute_units,
        "memory_bytes": device.global_mem_size,
        "largest_allocation_bytes": device.max_mem_alloc_size,
        "local_memory_bytes": device.local_mem_size,
        "constant_memory_bytes": device.max_constant_buffer_size,
        "work_group_size": device.max_work_group_size,
        "work_item_sizes": tuple(device.max_work_item_sizes),
    }
    if device.image_support:
        limits["image_2d_size"] = device.image2d_max_width, device.image2d_max_height
        limits["image_3d_size"] = (
            device.image3d_max_width,
            device.image3d_max_height,
            device.image3d_max_depth,
        )
    return limits


def describe_devices() -> Iterator[DeviceInfo]:
    with driver_errors("describe a device"):
        for index, device in enumerate(all_devices()):
            driver, is_gpu = device.platform, bool(device.type & cl.device_type.GPU)
            name, vendor, release = map(_tidy, (driver.name, driver.vendor, driver.version))
            platform = PlatformInfo(name, vendor, release, _names(driver.extensions))
            version = (
                f"{_tidy(device.version)}; {_tidy(device.opencl_c_version)}; driver {device.driver_version}"
            )
            details = _limits(device), _names(device.extensions)
            yield DeviceInfo(OPENCL.name, index, device.name.strip(), version, is_gpu, platform, *details)
