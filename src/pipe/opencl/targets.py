"""Which device a call is for."""

from __future__ import annotations

from collections.abc import Iterable

import pyopencl as cl

from pipe.backends.opencl.device import Device
from pipe.errors import InputError
from pipe.runtime.target import Target, as_target


def opencl_target(target: Target | str) -> Target:
    chosen = as_target(target)
    if chosen._kind not in ("opencl", "auto"):
        raise InputError(f'pipe.opencl works on the "opencl" target, not on {chosen.name!r}')
    return chosen


def queue(target: Target | str = "opencl") -> cl.CommandQueue:
    """The pyopencl queue of a target. What you put on it runs in order with the work of `pipe`."""
    return opencl_target(target)._opencl().queue


def one_device(target: Target | None, devices: Iterable[Device]) -> Device:
    """That of a call's images, which a target that names a device must agree with."""
    found = set(devices)
    if target and (not found or target.device is not None or target.context is not None):
        found.add(target._opencl())
    if len(found) > 1:
        raise InputError(
            "a call's images, its target and its command buffer must all be on one device and queue; "
            "make them with the same target"
        )
    return found.pop()
