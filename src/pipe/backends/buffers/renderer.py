"""The renderer of a device that runs kernels on buffers."""

from __future__ import annotations

from dataclasses import dataclass, replace

from pipe.backends.base import Renderer
from pipe.errors import ScheduleError
from pipe.schedule.machine import Cpu, Gpu, Machine


class GroupTooLarge(ScheduleError):
    """The driver, having built a kernel, allows it fewer work-items in a group than its schedule has."""

    def __init__(self, message: str, allowed: int = 1) -> None:
        super().__init__(message)
        self.allowed = allowed


@dataclass(frozen=True)
class KernelRenderer(Renderer):
    """A backend subclasses this with a `render` for its language."""

    gpu: Gpu

    def machine(self, cpu: Cpu) -> Machine:
        return Machine(cpu, self.gpu)

    def avoiding(self, error: Exception) -> Renderer | None:
        if not isinstance(error, GroupTooLarge) or self.gpu.largest_group <= error.allowed:
            return None
        return replace(self, gpu=replace(self.gpu, wanted_threads=1 << error.allowed.bit_length() - 1))
