"""Finds, describes and opens CUDA devices."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager
from functools import cache

from cuda.bindings import driver

from pipe.backends import exits
from pipe.backends.cuda import CUDA, nvrtc
from pipe.backends.cuda.driver.api import DriverError, as_device_error, checked
from pipe.backends.cuda.driver.device import CudaDevice, attribute, capability_of, name_of
from pipe.backends.listing import DeviceInfo, PlatformInfo, is_wanted
from pipe.errors import DeviceError

_OLDEST_DRIVER = 12, 5
_LIMITS = {
    "compute_units": "MULTIPROCESSOR_COUNT",
    "local_memory_bytes": "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN",
    "work_group_size": "MAX_THREADS_PER_BLOCK",
}
_opened: dict[int, CudaDevice] = {}
_opening = threading.Lock()


def _driver_errors(action: str) -> AbstractContextManager[None]:
    return exits.guarded(CUDA.fork_guard, (DriverError,), as_device_error, action)


def _driver_version() -> tuple[int, int]:
    number = checked(driver.cuDriverGetVersion())
    return number // 1000, number % 1000 // 10


@cache
def _names() -> list[str]:
    """Starts the driver, and gives the name of each device."""
    try:
        checked(driver.cuInit(0))
    except (RuntimeError, DriverError) as error:
        cause = str(error).partition("\n")[0]
        raise DeviceError(
            f"there is no CUDA device here ({cause}); the cuda target needs an NVIDIA GPU and its driver, "
            "in a process that was not forked from one that used them"
        ) from error
    CUDA.fork_guard.note_use()
    if (version := _driver_version()) < (needed := max(_OLDEST_DRIVER, (nvrtc.version()[0], 0))):
        raise DeviceError(
            "NVIDIA's driver is for CUDA {}.{}, and the cuda target needs {}.{}; update it, ".format(
                *version, *needed
            )
            + 'or use the "opencl" target'
        )
    return [name_of(ordinal) for ordinal in range(checked(driver.cuDeviceGetCount()))]


def _choose(wanted: int | str | None) -> int:
    names = _names()
    status, current = driver.cuCtxGetDevice()
    if wanted is None and not status:
        return int(current)
    for ordinal, name in enumerate(names):
        if is_wanted(wanted, ordinal, name):
            return ordinal
    choices = "; ".join(f"{ordinal}: {name}" for ordinal, name in enumerate(names))
    raise DeviceError(f"no CUDA device matches {wanted!r}; the devices here are {choices}")


def open_device(wanted: int | str | None) -> CudaDevice:
    """Opens the device with this index or name, or else the thread's current one, or else the first."""
    if wanted in _opened and not CUDA.fork_guard.is_forked:
        return _opened[int(wanted or 0)]
    with _driver_errors("open the device"), _opening:
        if (ordinal := _choose(wanted)) not in _opened:
            _opened[ordinal] = CudaDevice(ordinal)
        return _opened[ordinal]


def describe_devices() -> Iterator[DeviceInfo]:
    with _driver_errors("describe a device"):
        names, versions = _names(), (*_driver_version(), *nvrtc.version())
        platform = PlatformInfo("CUDA", "NVIDIA", "CUDA {}.{}; NVRTC {}.{}".format(*versions))
        for ordinal, name in enumerate(names):
            limits = {"memory_bytes": checked(driver.cuDeviceTotalMem(ordinal))}
            limits |= {limit: attribute(ordinal, which) for limit, which in _LIMITS.items()}
            version = f"compute capability {capability_of(ordinal) / 10}"
            yield DeviceInfo(CUDA.name, ordinal, name, version, True, platform, limits)
