"""Names a Program's buffers for the manifest, and finds the passes that use each."""

from __future__ import annotations

from pipe.export.interface import Interface
from pipe.export.text import primed
from pipe.lower.program import Buffer, Kernel, Program


class Passes:
    def __init__(self, interface: Interface, program: Program) -> None:
        arrays = {(array.source, array.index): array.name for array in (*interface.arrays, *interface.tables)}
        inputs = [(image, 0) for image in interface.pipeline.images]
        outputs = [(array.source, array.index) for array in interface.outputs]
        self.names = {buffer: arrays[key] for buffer, key in zip(program.externals, [*inputs, *outputs])}
        """The name of each buffer. No two in a variant are the same."""
        self.users: dict[Buffer, list[Kernel]] = {}
        """The kernels that use each stored stage, in order."""
        for kernel in program.kernels:
            for buffer in (buffer for buffer in kernel.buffers if buffer not in program.externals):
                self.users.setdefault(buffer, []).append(kernel)
        for buffer in self.users:
            self.names[buffer] = primed(buffer.name, self.names.values())
