"""A call as steps for the device and for the host, and how those are played."""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, cast

import pyopencl as cl

from pipe.backends.host_memory import is_dense
from pipe.backends.opencl.driver.command_buffers import Driver, NativePlayback
from pipe.backends.opencl.driver.commands import Command, Other
from pipe.backends.opencl.driver.device import OpenCLDevice
from pipe.backends.opencl.driver.errors import driver_errors
from pipe.backends.opencl.driver.images import OpenCLImage
from pipe.backends.opencl.driver.playback import Playback
from pipe.ir.semantics import Array
from pipe.opencl.events import Event
from pipe.runtime.geometry import Layout


class HostStep(NamedTuple):
    run: Callable[[], object]
    is_timed: bool = True


class Work:
    """The steps of one call, and the memory that they use."""

    def __init__(self, device: OpenCLDevice) -> None:
        self.device = device
        self.main: list[Command | HostStep] = []
        self.kept: list[Any] = []
        self._before: list[HostStep] = []
        self._after: list[HostStep] = []

    @property
    def steps(self) -> list[Command | HostStep]:
        return [*self._before, *self.main, *self._after]

    def mirror(
        self, array: Array, *, is_read: bool, is_written: bool, any_order: bool = False
    ) -> OpenCLImage:
        """A device image that stands for a host array each time that the steps are played."""
        keeps_strides = any_order and is_dense(array)
        strides = array.strides if keeps_strides else Layout.dense(array.shape, array.itemsize).strides
        image: Any = self.device.new_image(array.shape, strides, array.dtype)
        self._before += [HostStep(partial(image._assign, array), is_timed=False)] * is_read
        self._after += [HostStep(partial(image._read, array), is_timed=False)] * is_written
        return cast(OpenCLImage, image)


def _seconds(first: cl.Event, last: cl.Event) -> float:
    return max(int(last.profile.end) - int(first.profile.start), 0) / 1e9


class Sequencer:
    """Plays steps in order. Each run of commands between the host's steps is one recording."""

    def __init__(self, device: OpenCLDevice, *, timed: bool, driver: Driver | None = None) -> None:
        """With a `driver`, the recordings are its command buffers."""
        self._device, self._timed, self._driver = device, timed, driver
        self.queue = device.timed_queue if timed else device.queue
        self._emulated: list[Playback] = []
        self._native: list[NativePlayback] = []
        self._parts: list[HostStep | Playback | NativePlayback] = []

    def record(self, steps: Sequence[Command | HostStep]) -> None:
        """Replaces the steps, and uses again what it can of the recordings."""

        def kind(step: Command | HostStep) -> str:
            if isinstance(step, HostStep):
                return "host"
            return "native" if self._driver and not isinstance(step, Other) else "emulated"

        spare = {"emulated": iter(self._emulated), "native": iter(self._native)}
        parts: list[Any] = []
        for name, group in itertools.groupby(steps, kind):
            if name == "host":
                parts += group
                continue
            is_native = self._driver if name == "native" else None
            parts.append(
                next(spare[name], None)
                or (NativePlayback(self.queue, is_native) if is_native else Playback(self.queue))
            )
            parts[-1].record(list(group))
        self._parts = parts
        self._emulated = [part for part in parts if isinstance(part, Playback)]
        self._native = [part for part in parts if isinstance(part, NativePlayback)]

    def let_go(self) -> None:
        """Of the memory that the steps use."""
        self._parts = []
        for playback in self._emulated:
            playback.let_go()

    def play(self) -> Event:
        times: list[Callable[[], float]] = []
        last = None
        with driver_errors("queue its work"):
            for part in self._parts:
                if not isinstance(part, HostStep):
                    first, last = self._play_commands(part)
                    times.append(partial(_seconds, first, last))
                elif self._timed and part.is_timed:
                    times.append(partial(float, self._time(part)))
                    last = None
                else:
                    part.run()
                    last = None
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
