"""Moves frames through a device: one is uploaded while the last is worked on and the one before is fetched.

Each of the three has a queue of its own, so that the bus carries both ways at once.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from pipe.backends.buffers import copiers, transfers
from pipe.backends.buffers.device import BufferDevice
from pipe.backends.buffers.images import BufferImage
from pipe.backends.host_memory import byte_span, bytes_of, laid_over, new_array
from pipe.ir.semantics import Array

MOST_PINNED = 4 << 30
"""Once this much is in use, results come in ordinary memory."""


@dataclass
class _FrameInFlight:
    inputs: list[BufferImage]
    is_pinned: bool
    events: list[Any] = field(default_factory=list)
    """The events that end its upload, its kernels or its download, whichever began last."""
    outputs: Sequence[BufferImage] = ()
    fetched: list[Array] = field(default_factory=list)


class TransferPipeline:
    """Overlaps copies with kernels. For each frame, call `upload`, queue the work, and `advance`."""

    def __init__(self, device: BufferDevice) -> None:
        self._device, (self._uploads, self._downloads) = device, device.transfer_queues
        self._uploading: _FrameInFlight | None = None
        self._working: deque[_FrameInFlight] = deque()
        self._fetching: deque[_FrameInFlight] = deque()
        self._idle: list[BufferImage] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        # The pool takes memory back on the word that only the device's own queue still uses it.
        with self._device.calling("finish its work"):
            self._device.drain(self._uploads)
            self._device.drain(self._downloads)

    def _idle_image(self, array: Array) -> BufferImage:
        """Finds or allocates an image with an array's layout, which no queued command uses."""
        for i, image in enumerate(self._idle):
            if (image.shape, image.strides, image.dtype) == (array.shape, array.strides, array.dtype):
                return self._idle.pop(i)
        self._idle.clear()
        image = self._device.new_image(array.shape, array.strides, array.dtype)
        self._device.finish()
        return image

    def upload(self, arrays: Sequence[Array]) -> list[BufferImage]:
        """Starts to upload dense arrays. Whatever is queued from now on waits for them."""
        device = self._device
        frame = self._uploading = _FrameInFlight(
            list(map(self._idle_image, arrays)), device.pinned.holds(arrays[0])
        )
        for image, array in zip(frame.inputs, arrays):
            frame.events += transfers.start_write(device, self._uploads, image._buffer, 0, array)
        if frame.events:
            with device.calling("wait for an upload"):
                device.barrier(device.queue, frame.events[-1])
        return frame.inputs

    def advance(self, outputs: Sequence[BufferImage]) -> Iterator[list[Array]]:
        """Takes the results of the work that was just queued, and gives those of an earlier frame, if any."""
        frame, device = self._uploading, self._device
        assert frame is not None
        with device.calling("queue its work"):
            uploads, frame.events, frame.outputs = frame.events, [device.marker(device.queue)], outputs
        self._working.append(frame)
        if len(self._working) > 1:
            self._start_fetching()
        if len(self._fetching) > 1:
            yield self._collect()
        # Whoever makes the frames may fill the same array again.
        device.wait(uploads)

    def drain(self) -> Iterator[list[Array]]:
        while self._working:
            self._start_fetching()
        while self._fetching:
            yield self._collect()

    def _start_fetching(self) -> None:
        device, frame = self._device, self._working[0]
        device.wait(frame.events)
        self._idle += frame.inputs
        frame.inputs, frame.events = [], []
        frame.is_pinned = frame.is_pinned and device.pinned.used_bytes < MOST_PINNED
        for image in frame.outputs:
            size, is_pinned = byte_span(image)[1], frame.is_pinned or not device.shares_memory
            array = laid_over(device.pinned.block(size), image) if is_pinned else image._mirror()
            frame.fetched.append(array)
            if size:
                with device.calling("fetch an image"):
                    event = device.read(self._downloads, image._buffer, 0, bytes_of(array), False)
                frame.events.append(event)
        self._fetching.append(self._working.popleft())

    def _collect(self) -> list[Array]:
        frame = self._fetching[0]
        self._device.wait(frame.events)
        self._fetching.popleft()
        if frame.is_pinned or self._device.shares_memory:
            return frame.fetched
        results = [new_array(array.shape, array.dtype, array.strides) for array in frame.fetched]
        for result, array in zip(results, frame.fetched):
            copiers.copy(bytes_of(result), bytes_of(array))
        return results
