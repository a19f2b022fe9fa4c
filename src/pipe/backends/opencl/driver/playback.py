"""Records commands and plays them back, with OpenCL 1.2 alone."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import pyopencl as cl

from pipe.backends.opencl.driver.commands import DeviceCommand, Enqueue, KernelLaunch, set_argument
from pipe.backends.opencl.driver.errors import as_device_error


class Playback:
    """An emulated command buffer, for one thread. Each launch keeps a kernel object with its arguments."""

    def __init__(self, queue: cl.CommandQueue) -> None:
        self._queue = queue
        self._commands: Sequence[Any] = ()
        self._handles: list[Any] = []
        self._steps: list[Enqueue] = []

    def record(self, commands: Sequence[DeviceCommand]) -> None:
        """Replaces the commands, and sets only the arguments that differ from those before."""
        before, self._commands = self._commands, ()
        handles, steps = [], []
        for i, command in enumerate(commands):
            handle, old = None, before[i] if i < len(before) else None
            if not isinstance(command, KernelLaunch):
                steps.append(command.bound(self._queue))
            else:
                if command.has_kernel_of(old):
                    handle = self._handles[i]
                    try:
                        for number in command.changes_from(old):
                            set_argument(handle, number, command.arguments[number])
                    except cl.Error as error:
                        raise as_device_error(error, command.action) from error
                else:
                    handle = command.new_handle()
                steps.append(command.bound(self._queue, handle))
            handles.append(handle)
        self._commands, self._handles, self._steps = commands, handles, steps

    def let_go(self) -> None:
        """Keeps the kernel objects for the next recording, but no memory."""
        self._steps = []
        self._commands = [
            each._replace(arguments=(None,) * len(each.arguments)) if isinstance(each, KernelLaunch) else None
            for each in self._commands
        ]

    def play_between(self) -> tuple[cl.Event, cl.Event]:
        """Queues the commands, and gives the first event and the last."""
        events: list[cl.Event] = []
        try:
            for step in self._steps:
                events.append(step())
        except cl.Error as error:
            raise as_device_error(error, self._commands[len(events)].action) from error
        return events[0], events[-1]
