"""Moves frames through a device: one is uploaded while the last is worked on and the one before is fetched.

Each of the three has a queue of its own, so that the bus carries both ways at once.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import pyopencl as cl

from pipe.backends.opencl import copiers, transfers
from pipe.backends.opencl.device import Device
from pipe.backends.opencl.errors import driver_errors
from pipe.backends.opencl.memory import OpenCLImage
from pipe.ir.semantics import Array

MOST_PINNED = 4 << 30
"""Once this much is in use, results come in ordinary memory."""


@dataclass
class _Frame:
    inputs: list[OpenCLImage]
    is_pinned: bool
    events: list[cl.Event] = field(default_factory=list)
    """Of its latest stage."""
    outputs: Sequence[OpenCLImage] = ()
    fetched: list[Array] = field(default_factory=list)


class Conveyor:
    """For each frame, call `upload`, queue the work on the device's own queue, and `advance`."""

    def __init__(self, device: Device, new_array: Callable[..., Array]) -> None:
        """`new_array` makes ordinary memory from a shape, a dtype and strides."""
        self._device, self._new_array = device, new_array
        self._uploading: _Frame | None = None
        self._working: deque[_Frame] = deque()
        self._fetching: deque[_Frame] = deque()
        self._idle: list[OpenCLImage] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        # The pool takes memory back on the word that only the device's own queue still uses it.
        with driver_errors("finish its work"):
            self._device.upload_queue.finish()
            self._device.download_queue.finish()

    def _idle_image(self, array: Array) -> OpenCLImage:
        """One that no queued command uses."""
        for i, image in enumerate(self._idle):
            if (image.shape, image.strides, image.dtype) == (array.shape, array.strides, array.dtype):
                return self._idle.pop(i)
        self._idle.clear()
        image = OpenCLImage(self._device, array.shape, array.strides, array.dtype)
        self._device.finish()
        return image

    def upload(self, arrays: Sequence[Array]) -> list[OpenCLImage]:
        """Of dense arrays. Whatever is queued from now on waits for it."""
        device = self._device
        is_pinned = device.pinned.holds(arrays[0])
        frame = self._uploading = _Frame(list(map(self._idle_image, arrays)), is_pinned)
        for image, array in zip(frame.inputs, arrays):
            frame.events += transfers.start_write(device, device.upload_queue, image._buffer, 0, array)
        if frame.events:
            with driver_errors("wait for an upload"):
                cl.enqueue_barrier(device.queue, frame.events[-1:])
        return frame.inputs

    def advance(self, outputs: Sequence[OpenCLImage]) -> Iterator[list[Array]]:
        """Takes the results of the work that was just queued, and gives those of an earlier frame, if any."""
        frame, queue = self._uploading, self._device.queue
        assert frame is not None
        with driver_errors("queue its work"):
            uploads, frame.events, frame.outputs = frame.events, [cl.enqueue_marker(queue)], outputs
            queue.flush()
        self._working.append(frame)
        if len(self._working) > 1:
            self._start_fetching()
        if len(self._fetching) > 1:
            yield self._collect()
        # Whoever makes the frames may fill the same array again.
        transfers.wait(uploads)

    def drain(self) -> Iterator[list[Array]]:
        while self._working:
            self._start_fetching()
        while self._fetching:
            yield self._collect()

    def _start_fetching(self) -> None:
        device, frame = self._device, self._working[0]
        transfers.wait(frame.events)
        self._idle += frame.inputs
        frame.inputs, frame.events = [], []
        frame.is_pinned = frame.is_pinned and device.pinned.used_bytes < MOST_PINNED
        for image in frame.outputs:
            array: Any
            if frame.is_pinned or not device.shares_memory:
                block = device.pinned.block(image._reach()[1])
                array = np.ndarray(image.shape, image.dtype, block, 0, image.strides if block.size else None)
            else:
                array = self._new_array(image.shape, image.dtype, image.strides)
            frame.fetched.append(array)
            frame.events += transfers.start_read(device.download_queue, image._buffer, 0, array)
        self._fetching.append(self._working.popleft())

    def _collect(self) -> list[Array]:
        frame = self._fetching[0]
        transfers.wait(frame.events)
        self._fetching.popleft()
        if frame.is_pinned or self._device.shares_memory:
            return frame.fetched
        results = [self._new_array(array.shape, array.dtype, array.strides) for array in frame.fetched]
        for result, array in zip(results, frame.fetched):
            copiers.copy(transfers.bytes_of(result), transfers.bytes_of(array))
        return results
