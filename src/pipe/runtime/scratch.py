"""Settles where on an OpenCL device each buffer of a call lies, and whether they all fit."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from pipe.backends.opencl import transfers
from pipe.backends.opencl.device import Device
from pipe.backends.opencl.launch import BoundKernel
from pipe.backends.opencl.memory import allocate
from pipe.backends.opencl.pool import Lease, size_class
from pipe.backends.opencl.script import Line, Player, Script, Source
from pipe.graph.inputs import Image
from pipe.graph.pipeline import Pipeline
from pipe.ir.evaluate import Evaluator
from pipe.ir.semantics import Array
from pipe.lower.host.steps import Step
from pipe.lower.program import Buffer, Kernel, Program
from pipe.runtime.tiles import TooLarge


class DeviceMemory:
    def __init__(
        self,
        device: Device,
        program: Program,
        pipeline: Pipeline,
        evaluate: Evaluator,
        on_device: Sequence[bool],
        steps: Sequence[Step | Kernel],
    ) -> None:
        self._device = device
        self._sources = {b: Source("image", i) for i, b in enumerate(program.externals) if on_device[i]}
        self._sizes: list[int] = []
        self._tables: list[Image] = []
        constants = {
            b: image for b, image in zip(program.externals, pipeline.images) if image.data is not None
        }
        spare: list[int] = []
        for step in steps:
            if isinstance(step, Kernel) or not step.on_device:
                continue
            buffer = step.buffer
            if step.action == "free" and buffer not in constants:
                spare.append(self._sources[buffer].place)
            elif step.action == "allocate":
                extents = buffer.extents if buffer.memory == "external" else [buffer.size]
                size = math.prod(map(evaluate, extents)) * buffer.type.bytes()
                if size > device.pool.largest:
                    raise TooLarge(repr(buffer.name), size, "in one allocation", device.pool.largest)
                if buffer in constants:
                    self._sources[buffer] = Source("table", len(self._tables))
                    self._tables.append(constants[buffer])
                else:
                    self._sources[buffer] = Source("scratch", self._place(size, spare))
        total = sum(map(size_class, self._sizes))
        if total > device.job_bytes:
            raise TooLarge("the call", total, "for one call", device.job_bytes)

    def _place(self, size: int, spare: list[int]) -> int:
        """The smallest spare scratch buffer that is large enough, or else the largest, grown."""
        if not spare:
            self._sizes.append(size)
            return len(self._sizes) - 1
        place = min(spare, key=lambda i: (self._sizes[i] < size, abs(self._sizes[i] - size)))
        spare.remove(place)
        self._sizes[place] = max(self._sizes[place], size)
        return place

    def is_kept(self, step: Step) -> bool:
        """Whether a step concerns the device's copy of a constant image, which is made once for all calls."""
        return step.on_device and self._sources[step.buffer].kind == "table"

    def _table(self, image: Image) -> Lease:
        lease: Lease | None = self._device.tables.get(image)
        if lease is None:
            assert image.data is not None
            lease = allocate(self._device, image.data.nbytes)
            transfers.write(self._device, lease.memory, 0, image.data)
            self._device.tables[image] = lease
        return lease

    def script(self, kernels: Sequence[tuple[Kernel, BoundKernel, Sequence[int]]]) -> Script:
        """Takes each kernel of the device, with the places of its Params among the call's values."""
        lines = [
            Line(bound, [self._sources[b] for b in kernel.buffers], params)
            for kernel, bound, params in kernels
        ]
        return Script(self._device, lines, self._sizes, list(map(self._table, self._tables)))

    def copier(self, buffer: Buffer, to_device: bool) -> Callable[[Sequence[Any], Player, Array], None]:
        """Takes the call's images, its Player, and the host's array of the buffer."""
        device, (kind, place) = self._device, self._sources[buffer]
        move = transfers.write if to_device else transfers.read
        if kind == "image":
            return lambda images, _, array: move(device, images[place]._buffer, images[place]._offset, array)
        return lambda _, player, array: move(device, player.scratch[place].memory, 0, array)
