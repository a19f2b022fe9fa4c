"""Calls OpenCL directly, for what pyopencl does not wrap or wraps unsafely."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Sequence
from ctypes import c_char_p, c_int, c_size_t, c_uint, c_uint64, c_void_p
from functools import cache
from typing import Any

import pyopencl as cl

from pipe.backends.opencl.driver.commands import KernelLaunch, Sizes
from pipe.backends.opencl.driver.errors import STATUS, failure


@cache
def _loader() -> ctypes.CDLL:
    """Loads the same OpenCL library that pyopencl uses."""
    return ctypes.CDLL("OpenCL.dll" if sys.platform == "win32" else cl._cl.__file__)


def function(device: cl.Device, name: str, result: Any, *parameters: Any) -> Any:
    """Looks up an extension's function, or returns None if the driver lacks it."""
    try:
        find = _loader()["clGetExtensionFunctionAddressForPlatform"]
    except (OSError, AttributeError):
        return None
    find.restype, find.argtypes = c_void_p, [c_void_p, c_char_p]
    address = find(device.platform.int_ptr, name.encode())
    return ctypes.CFUNCTYPE(result, *parameters)(address) if address else None


def version(device: cl.Device, extension: str) -> tuple[int, int, int] | None:
    if extension not in device.extensions.split():
        return None
    try:
        listed: Any = device.extensions_with_version
    except cl.Error:  # Before OpenCL 3.0, extensions have no versions.
        return None
    packed = next((each.version for each in listed if each.name == extension), None)
    return None if packed is None else (packed >> 22, packed >> 12 & 1023, packed & 4095)


def device_bits(device: cl.Device, query: int) -> int:
    """Queries a bit field that describes a device. It gives 0 if the device has no such field."""
    bits, ask = c_uint64(), _loader()["clGetDeviceInfo"]
    ask.argtypes = [c_void_p, c_uint, c_size_t, c_void_p, c_void_p]
    return 0 if ask(device.int_ptr, query, 8, ctypes.byref(bits), None) else bits.value


def link(context: cl.Context, device: cl.Device, compiled: Any, options: str) -> Any:
    """Links a compiled program. pyopencl's own function releases one that fails to link twice."""
    try:
        call = _loader()["clLinkProgram"]
    except (OSError, AttributeError):
        raise failure(STATUS.LINKER_NOT_AVAILABLE, "link a kernel") from None
    call.restype, call.argtypes = c_void_p, [c_void_p, c_uint, c_void_p, c_char_p, c_uint, *[c_void_p] * 4]
    devices, programs, code = (c_void_p * 1)(device.int_ptr), (c_void_p * 1)(compiled.int_ptr), c_int()
    address = call(context.int_ptr, 1, devices, options.encode(), 1, programs, None, None, ctypes.byref(code))
    linked = address and cl._cl._Program.from_int_ptr(address, retain=False)
    check(code.value, "link a kernel")
    return linked


def sizes(values: Sequence[int] | None) -> Any:
    return None if values is None else (c_size_t * len(values))(*values)


def check(code: int, action: str) -> None:
    if code:
        raise failure(code, action)


@cache
def _suggester(device: cl.Device) -> Any:
    if "cl_khr_suggested_local_work_size" not in device.extensions.split():
        return None
    return function(
        device, "clGetKernelSuggestedLocalWorkSizeKHR", c_int, c_void_p, c_void_p, c_uint, *[c_void_p] * 3
    )


def suggested_group(queue: cl.CommandQueue, launch: KernelLaunch) -> Sizes | None:
    """Asks which local size the driver would choose for a launch. It gives None if it will not say."""
    if (suggest := _suggester(queue.device)) is None:
        return None
    handle, group = launch.new_handle(), sizes(launch.grid)
    code = suggest(queue.int_ptr, handle.int_ptr, len(group), sizes(launch.offset), sizes(launch.grid), group)
    check(code, f"suggest a local size for {launch.label!r}")
    return tuple(group)
