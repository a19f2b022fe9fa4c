"""Turns the driver's failures into DeviceErrors."""

from __future__ import annotations

from contextlib import AbstractContextManager
from typing import Any

import pyopencl as cl

from pipe.backends.exits import guarded
from pipe.backends.opencl import OPENCL
from pipe.errors import DeviceError

STATUS: Any = cl.status_code


def driver_errors(action: str) -> AbstractContextManager[None]:
    return guarded(OPENCL.fork_guard, (cl.Error,), as_device_error, action)


def as_device_error(error: Any, action: str, log: str = "") -> DeviceError:
    try:
        return failure(error.code, action, log=log)
    except AttributeError:
        return DeviceError(f"OpenCL could not {action}: {error}", None, str(error), log)


def failure(code: int, action: str, why: str = "", log: str = "") -> DeviceError:
    name = "CL_" + STATUS.to_string(code, "UNKNOWN_ERROR_%d")
    message = f"OpenCL could not {action}: {name} ({code})" + f"; {why}" * bool(why) + f"\n{log}" * bool(log)
    return DeviceError(message, code, name, log)
