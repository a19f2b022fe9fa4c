"""Places the allocations, copies and frees that keep buffers coherent between the host and a device."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from pipe.graph.pipeline import Pipeline
from pipe.ir.node import FALSE, ONE, TRUE, Node
from pipe.lower.host import program as host
from pipe.lower.host.program import Place
from pipe.lower.program import Buffer, Kernel, KernelLoop, Program, Work


class Coherence:
    """Tracks, as formulas, which side holds each buffer's latest values while a host program is written."""

    def __init__(self, program: Program, pipeline: Pipeline, resident: Mapping[Buffer, Node]) -> None:
        """`resident` tells whether each of the caller's arrays is on the device."""
        self._resident, self._outputs = resident, program.externals[len(pipeline.images) :]
        self._is_current: dict[Place, Node] = defaultdict(lambda: FALSE)
        self._allocated: set[Place] = set()
        self._reserved: set[Place] = set()
        """The places that were given memory ahead of a loop."""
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
        allocation = () if place in self._reserved else (host.Allocate(place, count),)
        copy = host.when(self._is_current[Place(buffer, not place.on_device)], host.Copy(place))
        self._is_current[place] = was_current | condition
        self._allocated.add(place)
        return host.when(condition & ~was_current, *allocation, *copy)

    def reserve(self, places: Iterable[Place]) -> Iterator[host.Statement]:
        """Gives memory to the places that a loop writes, so that its steps allocate nothing."""
        for place in places:
            if place not in self._reserved and self._is_current[place] is not TRUE:
                yield host.Allocate(place, place.buffer.size)
            self._reserved.add(place)
            self._allocated.add(place)

    def launch(self, kernel: Kernel) -> Iterator[host.Statement]:
        on_device = kernel.device != "cpu"
        for buffer in kernel.buffers:
            yield from self.bring(Place(buffer, on_device))
        yield host.Launch(kernel)
        for buffer in kernel.written:
            self.wrote(buffer, TRUE if on_device else FALSE)

    def run(self, work: Work) -> Iterator[host.Statement]:
        for item in work:
            yield from self.launch(item) if isinstance(item, Kernel) else self._repeat(item)

    def _repeat(self, loop: KernelLoop) -> Iterator[host.Statement]:
        swaps, changing = _swaps(loop), loop.changing
        places = [Place(b, kernel.device != "cpu") for kernel in loop.kernels for b in kernel.buffers]
        for place in (*(swap.first for swap in swaps), *(p for p in places if p.buffer not in changing)):
            yield from self.bring(place)
        for each in loop.loops:
            places += [place for swap in _swaps(each) for place in (swap.first, swap.second)]
            places += [Place(flags, False) for flags in each.flags]
        yield from self.reserve(place for place in places if place.buffer in changing)
        for swap in swaps:
            self.wrote(swap.first.buffer, TRUE if swap.first.on_device else FALSE)
        body = *swaps, *self.run(loop.step)
        test = *self.run(loop.test), *(s for flags in loop.flags for s in self.bring(Place(flags, False)))
        # A step starts by swapping, so the start must be where the step before would have left it.
        yield from swaps
        yield host.Repeat(loop.counter, loop.count, body, test, loop.flags, loop.period)
        for swap in swaps:
            self.wrote(swap.second.buffer, TRUE if swap.second.on_device else FALSE)

    def retire(self, buffer: Buffer) -> Iterator[host.Statement]:
        """Follows a buffer's last use: a result goes where the caller has it, and the rest is freed."""
        on_host, on_device = Place(buffer, False), Place(buffer, True)
        if buffer in self._outputs:
            resident, is_current = self._resident[buffer], self._is_current
            yield from host.when(resident & ~is_current[on_device], host.Copy(on_device))
            yield from host.when(~resident & ~is_current[on_host], host.Copy(on_host))
        yield from (host.Free(place) for place in (on_host, on_device) if place in self._allocated)


def _swaps(loop: KernelLoop) -> list[host.Swap]:
    """Swaps each pair of buffers that a loop carries, on the side where a step leaves its result."""
    on_device = {buffer: kernel.device != "cpu" for kernel in loop.kernels for buffer in kernel.written}
    return [
        host.Swap(*(Place(each, on_device.get(pair[1], False)) for each in pair)) for pair in loop.carried
    ]


def last_users(work: Work) -> dict[Buffer, Kernel | KernelLoop]:
    """Finds when each buffer may be freed. Two that a loop has swapped go together."""
    last = {buffer: item for item in work for buffer in item.buffers}
    swapped = (pair for item in work if isinstance(item, KernelLoop) for pair in item.carried)
    return last | {state: last[result] for state, result in swapped}


def kernel_host_program(program: Program, pipeline: Pipeline, resident: Mapping[Buffer, Node]) -> host.Block:
    """The host program that launches a program's kernels in order, on the CPU and a device with buffers."""
    coherence = Coherence(program, pipeline, resident)
    retiring = defaultdict(list)
    for buffer, item in last_users(program.work).items():
        retiring[item].append(buffer)
    on_device = {buffer for kernel in program.kernels if kernel.device != "cpu" for buffer in kernel.buffers}
    tables = {
        buffer: image.data
        for buffer, image in zip(program.externals, pipeline.images)
        if image.data is not None and buffer in on_device
    }
    body: list[host.Statement] = [host.Persist(buffer, data) for buffer, data in tables.items()]
    for buffer in tables:
        coherence.bring(Place(buffer, True))
    for item in program.work:
        body += coherence.run((item,))
        for buffer in retiring[item]:
            if buffer not in tables:
                body += coherence.retire(buffer)
    return tuple(body)
