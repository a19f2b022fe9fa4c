"""Turns the driver's failures into DeviceErrors, and keeps threads out of it after a fork and at exit."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pyopencl as cl

from pipe.backends import exits, forks
from pipe.errors import DeviceError

STATUS: Any = cl.status_code


@contextmanager
def driver_errors(action: str) -> Iterator[None]:
    forks.OPENCL.refuse_if_forked()
    try:
        with exits.native_work:
            yield
    except cl.Error as error:
        raise as_device_error(error, action) from error


def as_device_error(error: Any, action: str, log: str = "") -> DeviceError:
    try:
        return failure(error.code, action, log=log)
    except AttributeError:
        return DeviceError(f"OpenCL could not {action}: {error}", None, str(error), log)


def failure(code: int, action: str, why: str = "", log: str = "") -> DeviceError:
    name = "CL_" + STATUS.to_string(code, "UNKNOWN_ERROR_%d")
    message = f"OpenCL could not {action}: {name} ({code})" + f"; {why}" * bool(why) + f"\n{log}" * bool(log)
    return DeviceError(message, code, name, log)
