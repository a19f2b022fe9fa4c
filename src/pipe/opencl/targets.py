"""Which device a call is for."""

from __future__ import annotations

from collections.abc import Iterable

import pyopencl as cl

from pipe.backends.opencl import OPENCL
from pipe.backends.opencl.driver.device import OpenCLDevice
from pipe.backends.target import Target, as_target
from pipe.errors import InputError


def opencl_target(target: Target | str) -> Target:
    chosen = as_target(target)
    if OPENCL not in chosen._backends:
        raise InputError(f'pipe.opencl works on the "opencl" target, not on {chosen.name!r}')
    return chosen


def opencl_device(target: Target | str) -> OpenCLDevice:
    return OPENCL.open(opencl_target(target))


def queue(target: Target | str = "opencl") -> cl.CommandQueue:
    """Returns a target's pyopencl queue. What you put on it runs in order with the work of `pipe`."""
    return opencl_device(target).queue


def one_device(target: Target | None, devices: Iterable[OpenCLDevice]) -> OpenCLDevice:
    """Returns the one device that a call's images share with its target, if that names a device."""
    found = set(devices)
    if target and (not found or target._names_a_device):
        found.add(opencl_device(target))
    if len(found) > 1:
        raise InputError(
            "a call's images, its target and its command buffer must all be on one device and queue; "
            "make them with the same target"
        )
    return found.pop()
