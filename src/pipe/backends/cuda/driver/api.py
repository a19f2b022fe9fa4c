"""Turns the statuses that the driver's functions return into exceptions."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any

from cuda.bindings import driver

from pipe.errors import DeviceError

STATUS = driver.CUresult
_ADVICE = {
    STATUS.CUDA_ERROR_OUT_OF_MEMORY: "the GPU's memory is full, so drop arrays that you no longer need, "
    "empty other libraries' caches, as with torch.cuda.empty_cache(), or pass a smaller image"
}


class DriverError(Exception):
    def __init__(self, status: Any) -> None:
        super().__init__(status.name)
        self.status = status


def checked(returned: tuple[Any, ...]) -> Any:
    """Takes what a driver's function returned, and gives its last value unless it failed."""
    if returned[0]:
        raise DriverError(returned[0])
    return returned[-1]


def as_device_error(error: Any, action: str) -> DeviceError:
    code, name, advice = int(error.status), error.status.name, _ADVICE.get(error.status)
    return DeviceError(f"CUDA could not {action}: {name} ({code})" + f"; {advice}" * bool(advice), code, name)


def when_dropped(thing: object, function: Callable[..., object], *arguments: Any) -> None:
    """Calls a function once nothing refers to `thing`, unless the process is ending by then."""
    weakref.finalize(thing, function, *arguments).atexit = False
