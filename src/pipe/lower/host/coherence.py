"""Places the allocations, copies and frees that keep buffers coherent between the host and a device."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping

from pipe.graph.pipeline import Pipeline
from pipe.ir.node import FALSE, ONE, TRUE, Node
from pipe.lower.host import program as host
from pipe.lower.host.program import Place
from pipe.lower.program import Buffer, Kernel, Program


class Coherence:
    """Tracks, as formulas, which side holds each buffer's latest values while a host program is written."""

    def __init__(self, program: Program, pipeline: Pipeline, resident: Mapping[Buffer, Node]) -> None:
        """`resident` tells whether each of the caller's arrays is on the device."""
        self._resident, self._outputs = resident, program.externals[len(pipeline.images) :]
        self._is_current: dict[Place, Node] = defaultdict(lambda: FALSE)
        self._allocated: set[Place] = set()
        for buffer in program.externals[: len(pipeline.images)]:
            self.wrote(buffer, resident[buffer])

    def wrote(self, buffer: Buffer, on_device: Node) -> None:
        """Records that only one side has a buffer's values now."""
        self._is_current[Place(buffer, True)] = on_device
        self._is_current[Place(buffer, False)] = ~on_device

    def bring(self, place: Place, condition: Node = TRUE) -> host.Block:
        """Statements that give a place memory and the latest values, where `condition` holds."""
        buffer, was_current = place.buffer, self._is_current[place]
        count = math.prod(buffer.extents, start=ONE) if buffer.memory == "external" else buffer.size
        copy = host.when(self._is_current[Place(buffer, not place.on_device)], host.Copy(place))
        self._is_current[place] = was_current | condition
        self._allocated.add(place)
        return host.when(condition & ~was_current, host.Allocate(place, count), *copy)

    def launch(self, kernel: Kernel) -> Iterator[host.Statement]:
        on_device = kernel.device != "cpu"
        for buffer in kernel.buffers:
            yield from self.bring(Place(buffer, on_device))
        yield host.Launch(kernel)
        for buffer in kernel.written:
            self.wrote(buffer, TRUE if on_device else FALSE)

    def retire(self, buffer: Buffer) -> Iterator[host.Statement]:
        """Follows a buffer's last use: a result goes where the caller has it, and the rest is freed."""
        on_host, on_device = Place(buffer, False), Place(buffer, True)
        if buffer in self._outputs:
            resident, is_current = self._resident[buffer], self._is_current
            yield from host.when(resident & ~is_current[on_device], host.Copy(on_device))
            yield from host.when(~resident & ~is_current[on_host], host.Copy(on_host))
        yield from (host.Free(place) for place in (on_host, on_device) if place in self._allocated)


def kernel_host_program(program: Program, pipeline: Pipeline, resident: Mapping[Buffer, Node]) -> host.Block:
    """The host program that launches a program's kernels in order, on the CPU and a device with buffers."""
    coherence = Coherence(program, pipeline, resident)
    last_user = {buffer: kernel for kernel in program.kernels for buffer in kernel.buffers}
    on_device = {buffer for kernel in program.kernels if kernel.device != "cpu" for buffer in kernel.buffers}
    tables = {
        buffer: image.data
        for buffer, image in zip(program.externals, pipeline.images)
        if image.data is not None and buffer in on_device
    }
    body: list[host.Statement] = [host.Persist(buffer, data) for buffer, data in tables.items()]
    for buffer in tables:
        coherence.bring(Place(buffer, True))
    for kernel in program.kernels:
        body += coherence.launch(kernel)
        for buffer in kernel.buffers:
            if last_user[buffer] is kernel and buffer not in tables:
                body += coherence.retire(buffer)
    return tuple(body)
