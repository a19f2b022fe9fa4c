"""Turns the driver's failures into DeviceErrors, and keeps threads out of it after a fork and at exit."""

from __future__ import annotations

import atexit
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pyopencl as cl

from pipe.backends import forks
from pipe.errors import DeviceError

STATUS: Any = cl.status_code
_SECONDS_AT_EXIT = 2
_in_the_driver: list[int] = []
_exiting: list[int] = []
"""The thread that is ending the process, once there is one."""


@contextmanager
def driver_errors(action: str) -> Iterator[None]:
    forks.OPENCL.refuse_if_forked()
    thread = threading.get_ident()
    _in_the_driver.append(thread)
    try:
        if _exiting and thread not in _exiting:
            raise SystemExit
        yield
    except cl.Error as error:
        raise as_device_error(error, action) from error
    finally:
        _in_the_driver.remove(thread)


@atexit.register
def _clear_the_driver() -> None:
    """A daemon thread that comes back from a wait in pyopencl while Python shuts down aborts the process."""
    _exiting.append(threading.get_ident())
    deadline = time.monotonic() + _SECONDS_AT_EXIT
    while set(_in_the_driver) - set(_exiting) and time.monotonic() < deadline:
        time.sleep(0.001)


def as_device_error(error: Any, action: str, log: str = "") -> DeviceError:
    try:
        return failure(error.code, action, log=log)
    except AttributeError:
        return DeviceError(f"OpenCL could not {action}: {error}", None, str(error), log)


def failure(code: int, action: str, why: str = "", log: str = "") -> DeviceError:
    name = "CL_" + STATUS.to_string(code, "UNKNOWN_ERROR_%d")
    message = f"OpenCL could not {action}: {name} ({code})" + f"; {why}" * bool(why) + f"\n{log}" * bool(log)
    return DeviceError(message, code, name, log)
