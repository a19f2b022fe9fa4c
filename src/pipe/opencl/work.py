"""A call as steps for the device and for the host, and how those are played."""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, Self, cast

import pyopencl as cl

from pipe.backends.host_memory import dense_strides, is_dense
from pipe.backends.opencl.driver.command_buffers import NativePlayback, driver_for
from pipe.backends.opencl.driver.commands import DeviceCommand, OtherCommand
from pipe.backends.opencl.driver.device import OpenCLDevice
from pipe.backends.opencl.driver.errors import driver_errors
from pipe.backends.opencl.driver.images import OpenCLImage
from pipe.backends.opencl.driver.playback import Playback
from pipe.errors import InputError
from pipe.ir.semantics import Array


class HostStep(NamedTuple):
    run: Callable[[], object]
    is_timed: bool = True


class Work:
    """The steps of one call, and the memory that they use."""

    def __init__(self, device: OpenCLDevice) -> None:
        self.device = device
        self.main: list[DeviceCommand | HostStep] = []
        self.kept: list[Any] = []
        self._before: list[HostStep] = []
        self._after: list[HostStep] = []

    @property
    def steps(self) -> list[DeviceCommand | HostStep]:
        return [*self._before, *self.main, *self._after]

    def mirror(
        self, array: Array, *, is_read: bool, is_written: bool, any_order: bool = False
    ) -> OpenCLImage:
        """Makes a device image that is copied from or to a host array each time the steps are played."""
        keeps_strides = any_order and is_dense(array)
        strides = array.strides if keeps_strides else dense_strides(array.shape, array.itemsize)
        image: Any = self.device.new_image(array.shape, strides, array.dtype)
        self._before += [HostStep(partial(image._assign, array), is_timed=False)] * is_read
        self._after += [HostStep(partial(image._read, array), is_timed=False)] * is_written
        return cast(OpenCLImage, image)


class Event:
    """The end of a kernel, a copy, a fill or a replay. `event` is pyopencl's."""

    def __init__(self, event: cl.Event, times: Sequence[Callable[[], float]] | None) -> None:
        self.event, self._times = event, times

    def wait(self) -> Self:
        with driver_errors("finish its work"):
            self.event.wait()
        return self

    @property
    def seconds(self) -> float:
        """How long the work took, without copies of NumPy arguments. It waits for the work."""
        if self._times is None:
            raise InputError("this replay was not timed; make its CommandBuffer with profile=True")
        self.wait()
        with driver_errors("time its work"):
            return sum(part() for part in self._times)


def _seconds(first: cl.Event, last: cl.Event) -> float:
    return max(int(last.profile.end) - int(first.profile.start), 0) / 1e9


class Sequencer:
    """Plays steps in order. Each run of commands between the host's steps is one recording."""

    def __init__(self, device: OpenCLDevice, *, timed: bool, native: bool = False) -> None:
        """With `native`, the recordings are the driver's own command buffers, if it has them."""
        self._device, self._timed = device, timed
        self.queue = device.timed_queue if timed else device.queue
        self.native = native and driver_for(self.queue) is not None
        self._recordings: list[Playback | NativePlayback] = []
        self._parts: list[HostStep | Playback | NativePlayback] = []

    def _kind(self, step: DeviceCommand | HostStep) -> type:
        if isinstance(step, HostStep):
            return HostStep
        return NativePlayback if self.native and not isinstance(step, OtherCommand) else Playback

    def record(self, steps: Sequence[DeviceCommand | HostStep]) -> None:
        """Replaces the steps, and uses again what it can of the recordings."""
        parts: list[Any] = []
        for kind, group in itertools.groupby(steps, self._kind):
            if kind is HostStep:
                parts += group
                continue
            spare = (each for each in self._recordings if type(each) is kind and each not in parts)
            parts.append(next(spare, None) or kind(self.queue))
            parts[-1].record(list(group))
        self._parts, self._recordings = parts, [part for part in parts if not isinstance(part, HostStep)]

    def let_go(self) -> None:
        """Drops the references to the steps' memory. It is for a sequencer that is not native."""
        self._parts = []
        for playback in self._recordings:
            assert isinstance(playback, Playback)
            playback.let_go()

    def play(self) -> Event:
        times: list[Callable[[], float]] = []
        last = None
        with driver_errors("queue its work"):
            for part in self._parts:
                last = None
                if not isinstance(part, HostStep):
                    first, last = self._play_commands(part)
                    times.append(partial(_seconds, first, last))
                elif self._timed and part.is_timed:
                    times.append(partial(float, self._time(part)))
                else:
                    part.run()
            event = Event(last or cl.enqueue_marker(self._device.queue), times if self._timed else None)
            self._device.queue.flush()
        return event

    def _time(self, step: HostStep) -> float:
        self._device.finish()
        start = time.perf_counter()
        step.run()
        self._device.finish()
        return time.perf_counter() - start

    def _play_commands(self, playback: Playback | NativePlayback) -> tuple[cl.Event, cl.Event]:
        own, queue = self._device.queue, self.queue
        if queue is own:
            return playback.play_between()
        # Each queue waits for the other, so the commands keep their place in the order of the device's own.
        cl.enqueue_barrier(queue, [cl.enqueue_marker(own)])
        own.flush()
        try:
            return playback.play_between()
        finally:
            done = cl.enqueue_marker(queue)
            queue.flush()
            cl.enqueue_barrier(own, [done])
