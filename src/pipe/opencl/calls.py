"""What kernels, copies, fills and pipelines have in common: each is a call that can be run or recorded."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from pipe.backends.opencl import OPENCL
from pipe.backends.opencl.driver.commands import KernelLaunch
from pipe.backends.opencl.driver.device import OpenCLDevice
from pipe.backends.opencl.driver.images import OpenCLImage
from pipe.errors import InputError
from pipe.opencl.images import Image
from pipe.opencl.work import Work


@dataclass(frozen=True)
class DeviceCall(ABC):
    arguments: Mapping[str, Any]
    """The arguments given so far, by name."""

    @property
    @abstractmethod
    def label(self) -> str: ...

    @property
    @abstractmethod
    def names(self) -> Sequence[str]:
        """The names of all of its arguments."""

    @property
    def open(self) -> list[str]:
        return [name for name in self.names if name not in self.arguments]

    @abstractmethod
    def accept(self, name: str, value: Any) -> Any:
        """Checks one argument, and gives what is kept of it."""

    @abstractmethod
    def work(self, device: OpenCLDevice) -> Work:
        """Returns the call's steps on a device. Every argument must have been given."""

    def refusal(self, problem: str) -> InputError:
        return InputError(f"{problem}; the arguments of {self.label} are: {', '.join(self.names)}")

    def given(self, arguments: Mapping[str, Any]) -> Self:
        """Returns a copy of the call that also has these arguments, after checking them."""
        for name in arguments:
            if name not in self.names:
                raise self.refusal(f"there is no argument named {name!r}")
        accepted = {name: self.accept(name, value) for name, value in arguments.items()}
        return replace(self, arguments={**self.arguments, **accepted})

    def resized(self, global_size: Any, local_size: Any, offset: Any) -> Self:
        raise InputError(f"only a Kernel has work sizes, and this command is {self.label}; use update")


def devices_of(arguments: Mapping[str, Any]) -> list[OpenCLDevice]:
    return [value._device for value in arguments.values() if isinstance(value, OpenCLImage | Image)]


def adopted(value: Any) -> Any:
    """Wraps a pyopencl array as a device image, and returns anything else as it is."""
    return OPENCL.adopt(value, "an argument") or value


def _demands(launch: KernelLaunch) -> tuple[Any, ...]:
    return id(launch.program), launch.name, launch.grid, launch.group, launch.local_bytes


def check(work: Work, checked: Work | None = None) -> None:
    """Raises what the driver would for a launch that it cannot make, unless `checked` has its like."""
    known = {_demands(step) for step in (checked.main if checked else ()) if isinstance(step, KernelLaunch)}
    for step in work.main:
        if isinstance(step, KernelLaunch) and _demands(step) not in known:
            step.check(work.device.queue.device)
