"""The renderer of OpenCL devices."""

from __future__ import annotations

from pipe.backends.buffers.renderer import KernelRenderer, entry_name
from pipe.lower.program import Kernel, Program


class OpenCLRenderer(KernelRenderer):
    def render(self, kernel: Kernel, program: Program) -> dict[str, str]:
        if kernel.extern:
            return {kernel.name: kernel.extern.text}
        # Imported here, since a process that finds its code on disk never needs it.
        from pipe.backends.opencl.renderer import emit

        return {kernel.name: emit(kernel, entry_name(kernel), wide=program.wide, strict=program.strict)}
