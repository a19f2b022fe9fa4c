"""A Program's kernels as the manifest's passes, with a name for each buffer."""

from __future__ import annotations

from dataclasses import dataclass, field

from pipe.export.interface import Interface
from pipe.lower.program import Buffer, Kernel, Program


@dataclass
class ManifestPass:
    kernel: Kernel
    makes: list[Buffer] = field(default_factory=list)
    """The stored stages that it is the first to use."""
    frees: list[Buffer] = field(default_factory=list)


class Passes:
    def __init__(self, interface: Interface, program: Program) -> None:
        arrays = {(array.source, array.index): array.name for array in (*interface.arrays, *interface.tables)}
        keys = [(image, 0) for image in interface.pipeline.images] + [
            (a.source, a.index) for a in interface.outputs
        ]
        self.names = {buffer: arrays[key] for buffer, key in zip(program.externals, keys)}
        """They differ within the variant."""
        last_user = {buffer: kernel for kernel in program.kernels for buffer in kernel.buffers}
        self.passes = [ManifestPass(kernel) for kernel in program.kernels]
        for step in self.passes:
            for buffer in (buffer for buffer in step.kernel.buffers if buffer not in program.externals):
                if buffer not in self.names:
                    name = buffer.name
                    while name in self.names.values():
                        name += "'"
                    self.names[buffer] = name
                    step.makes.append(buffer)
                step.frees += [buffer] * (last_user[buffer] is step.kernel)
