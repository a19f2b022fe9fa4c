"""The renderer of OpenCL devices."""

from __future__ import annotations

from pipe.backends.buffers.renderer import KernelRenderer
from pipe.backends.rendering.names import identifier
from pipe.lower.program import Kernel, Program


def entry_name(kernel: Kernel) -> str:
    """The name of a kernel's function in its source."""
    return kernel.extern.name if kernel.extern else identifier(kernel.name) + "_kernel"


class OpenCLRenderer(KernelRenderer):
    def render(self, kernel: Kernel, program: Program) -> dict[str, str]:
        if kernel.extern:
            return {kernel.name: kernel.extern.text}
        # Imported here, since a process that finds its code on disk never needs it.
        from pipe.backends.opencl.renderer import emit

        return {kernel.name: emit(kernel, entry_name(kernel), wide=program.wide, strict=program.strict)}
