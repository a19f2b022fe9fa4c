"""Lets Ctrl-C end a wait for the device, at no cost to calls that are known to be quick."""

from __future__ import annotations

import time
from typing import Any

import pyopencl as cl

from pipe.backends import forks
from pipe.backends.interrupts import QUICK_SECONDS
from pipe.backends.opencl.errors import driver_errors

_LATENESS = 0.005
"""The share of a wait by which it may be too long."""
_MOST_HELD = 16


class Backlog:
    def __init__(self, queue: Any) -> None:
        self._queue = queue
        self.may_be_long = False
        """Whether the queue holds a launch of a Script that is not known to be quick."""
        self._started: dict[Any, float] = {}
        """It also keeps those alive: NVIDIA's driver waits, deaf to signals, to free a running kernel."""

    def expect(self, script: Any) -> None:
        """Comes before the launches of a call that is not known to be quick."""
        forks.OPENCL.refuse_if_forked()
        self.may_be_long = True
        self.time(script, time.perf_counter())

    def time(self, script: Any, start: float) -> None:
        """Sets `script.is_quick` once the call that it began at `start` is known to have ended."""
        if not self.may_be_long:
            script.is_quick = time.perf_counter() - start < QUICK_SECONDS
            return
        self._started[script] = start
        if len(self._started) > _MOST_HELD:  # The caller may never wait through `pipe`.
            for oldest in list(self._started)[:1]:
                self._started.pop(oldest, None)

    def settle(self) -> None:
        """Comes before any command that blocks, since the driver's own waits take no notice of signals."""
        if not self.may_be_long:
            return
        started = self._started.copy()
        with driver_errors("finish its work"):
            marker, began = cl.enqueue_marker(self._queue), time.perf_counter()
            self._queue.flush()
            while marker.command_execution_status > cl.command_execution_status.COMPLETE:
                time.sleep(min((time.perf_counter() - began) * _LATENESS, QUICK_SECONDS))
        self.may_be_long = False
        for script, start in started.items():
            self._started.pop(script, None)
            self.time(script, start)
