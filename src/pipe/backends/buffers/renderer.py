"""The renderer of a device that runs kernels on buffers."""

from __future__ import annotations

from dataclasses import dataclass, replace

from pipe.backends.base import Renderer
from pipe.backends.rendering.c_writer import argument_type, scalar_arguments
from pipe.backends.rendering.names import identifier
from pipe.errors import LimitError, ScheduleError
from pipe.lower.program import Kernel
from pipe.schedule.machine import Cpu, Gpu, Machine


def entry_name(kernel: Kernel) -> str:
    """The name of a kernel's function in its source."""
    return kernel.extern.name if kernel.extern else identifier(kernel.name) + "_kernel"


def check_argument_bytes(kernel: Kernel, wide: bool, pointer_bytes: int, most: int) -> None:
    """Raises a LimitError if a kernel's arguments take more than a device's `most` bytes."""
    needed = len(kernel.buffers) * pointer_bytes
    for scalar, _ in scalar_arguments(kernel):
        size = argument_type(scalar.type, wide).bytes()
        needed += -needed % size + size
    if needed > most:
        raise LimitError(
            f"the kernel {kernel.name!r} needs {needed} bytes of arguments, and the device takes {most}; "
            "pass many Params as one input array, or store some stages with compute_root()"
        )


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
