"""The `cuda` target: kernels in CUDA C++, on NVIDIA's GPUs, and on other libraries' arrays there."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any

from pipe.backends.base import Backend
from pipe.backends.cuda import dlpack
from pipe.backends.forks import ForkGuard
from pipe.errors import DeviceError

if TYPE_CHECKING:
    from collections.abc import Callable

    from pipe.backends.cuda.driver.device import CudaDevice
    from pipe.backends.device_image import DeviceImage
    from pipe.backends.listing import DeviceInfo
    from pipe.backends.target import Target


def _is_cuda_array(value: Any) -> bool:
    if getattr(value, "is_cuda", None) is True:  # A PyTorch tensor answers this far more quickly.
        return True
    if hasattr(value, "__dlpack_device__"):
        return dlpack.cuda_device_of(value) is not None
    return hasattr(value, "__cuda_array_interface__")


class _Cuda(Backend):
    name = "cuda"
    fork_guard = ForkGuard("CUDA")

    def _require_packages(self) -> None:
        from pipe.backends.cuda import nvrtc

        nvrtc.version()

    def open(self, target: Target) -> CudaDevice:
        if target.context is not None:
            raise DeviceError(
                "the cuda target takes no context; it runs on the current stream of PyTorch or CuPy"
            )
        self._require_packages()
        from pipe.backends.cuda.driver.discovery import open_device

        return open_device(target.device)

    def devices(self) -> Iterator[DeviceInfo]:
        self._require_packages()
        from pipe.backends.cuda.driver.discovery import describe_devices

        return describe_devices()

    @cached_property
    def _adopt(self) -> Callable[[Any, str], DeviceImage]:
        self._require_packages()
        from pipe.backends.cuda.driver.arrays import adopt

        return adopt

    def adopt(self, value: Any, what: str) -> DeviceImage | None:
        return self._adopt(value, what) if _is_cuda_array(value) else None


CUDA = _Cuda()
