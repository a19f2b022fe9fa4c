"""The `opencl` target: kernels in OpenCL C, on any device with a driver."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from pipe.backends.base import Backend
from pipe.backends.forks import ForkGuard
from pipe.errors import DeviceError

if TYPE_CHECKING:
    from pipe.backends.device_image import DeviceImage
    from pipe.backends.listing import DeviceInfo
    from pipe.backends.opencl.driver.device import OpenCLDevice
    from pipe.backends.target import Target


class _OpenCL(Backend):
    name, runs_externs = "opencl", True
    fork_guard = ForkGuard("OpenCL", "pyopencl")

    def open(self, target: Target) -> OpenCLDevice:
        try:
            from pipe.backends.opencl.driver.discovery import open_device
        except ImportError as error:
            raise DeviceError(
                f"the opencl target needs pyopencl ({error}); run: pip install pyopencl"
            ) from error
        return open_device(target.device, target.context)

    def devices(self) -> Iterator[DeviceInfo]:
        from pipe.backends.opencl.driver.discovery import describe_devices

        return describe_devices()

    def adopt(self, value: Any, what: str) -> DeviceImage | None:
        if not isinstance(value, getattr(sys.modules.get("pyopencl.array"), "Array", ())):
            return None
        from pipe.backends.opencl.driver.discovery import adopt_array

        return adopt_array(value)


OPENCL = _OpenCL()
