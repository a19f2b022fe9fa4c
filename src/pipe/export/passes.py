"""A Program's kernels as a host's passes, with the buffers numbered and named."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from pipe.export.interface import Interface
from pipe.lower.host.steps import host_steps
from pipe.lower.program import Buffer, Kernel, Program


class Named(NamedTuple):
    """The caller's arrays are numbered first, then the tables, then the stored stages."""

    number: int
    name: str


@dataclass
class Step:
    kernel: Kernel
    makes: list[Buffer] = field(default_factory=list)
    """The stored stages that it is the first to use."""
    frees: list[Buffer] = field(default_factory=list)


class Passes:
    """Copies are left to the host, since only a call tells which side holds the caller's arrays."""

    def __init__(self, interface: Interface, program: Program) -> None:
        arrays = [*interface.arrays, *interface.tables]
        named = {(array.source, array.index): Named(i, array.name) for i, array in enumerate(arrays)}
        pipeline = interface.pipeline
        keys = [(image, 0) for image in pipeline.images] + [(a.source, a.index) for a in interface.outputs]
        self.buffers: dict[Buffer, Named] = {
            buffer: named[key] for buffer, key in zip(program.externals, keys)
        }
        self.passes: list[Step] = []
        made: list[Buffer] = []
        for step in host_steps(program, len(pipeline.images), [False] * len(keys)):
            if isinstance(step, Kernel):
                self.passes.append(Step(step, made))
                made = []
            elif step.buffer not in self.buffers:
                self._add(step.buffer)
                made.append(step.buffer)
            elif step.action == "free" and step.buffer not in (*program.externals, *self.passes[-1].frees):
                self.passes[-1].frees.append(step.buffer)

    def _add(self, buffer: Buffer) -> None:
        name = buffer.name
        while any(name == other.name for other in self.buffers.values()):
            name += "'"
        self.buffers[buffer] = Named(len(self.buffers), name)
