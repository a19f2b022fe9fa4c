"""Records commands and plays them back, with OpenCL 1.2 alone."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import pyopencl as cl

from pipe.backends.opencl.driver.commands import Command, Enqueue, Launch, same_kernel, set_argument
from pipe.backends.opencl.driver.errors import as_device_error


class Playback:
    """Each launch has a kernel object of its own, so playing sets no argument. For one thread at a time."""

    def __init__(self, queue: cl.CommandQueue) -> None:
        self._queue = queue
        self._commands: Sequence[Any] = ()
        self._handles: list[Any] = []
        self._steps: list[Enqueue] = []

    def record(self, commands: Sequence[Command]) -> None:
        """Replaces the commands, and sets only the arguments that differ from those before."""
        before, self._commands = self._commands, ()
        handles, steps = [], []
        for i, command in enumerate(commands):
            handle, old = None, before[i] if i < len(before) else None
            if not isinstance(command, Launch):
                steps.append(command.bound(self._queue))
            else:
                if isinstance(old, Launch) and same_kernel(command, old):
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
            each._replace(arguments=(None,) * len(each.arguments)) if isinstance(each, Launch) else None
            for each in self._commands
        ]

    def _play_one(self, number: int) -> cl.Event:
        try:
            return self._steps[number]()
        except cl.Error as error:
            raise as_device_error(error, self._commands[number].action) from error

    def play_between(self) -> tuple[cl.Event, cl.Event]:
        """Plays, and gives the first event and the last."""
        first = last = self._play_one(0)
        for number in range(1, len(self._steps)):
            last = self._play_one(number)
        return first, last
