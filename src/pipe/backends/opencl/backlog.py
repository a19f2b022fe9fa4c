"""Lets Ctrl-C end a wait for the device, at no cost to calls that are known to be quick."""

from __future__ import annotations

import time
import weakref
from collections import deque
from typing import Any

import pyopencl as cl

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
        self._started: weakref.WeakKeyDictionary[Any, float] = weakref.WeakKeyDictionary()
        self._held: deque[Any] = deque(maxlen=_MOST_HELD)
        """The latest of those. NVIDIA's driver waits, deaf to signals, to free a kernel that is running."""

    def time(self, script: Any, start: float) -> None:
        """Sets `script.is_quick` once the call that it began at `start` is known to have ended."""
        if self.may_be_long:
            if script not in self._started:
                self._held.append(script)
            self._started[script] = start
        else:
            script.is_quick = time.perf_counter() - start < QUICK_SECONDS

    def settle(self) -> None:
        """Comes before any command that blocks, since the driver's own waits take no notice of signals."""
        if not self.may_be_long:
            return
        started, self._started = self._started, weakref.WeakKeyDictionary()
        with driver_errors("finish its work"):
            marker, began = cl.enqueue_marker(self._queue), time.perf_counter()
            self._queue.flush()
            while marker.command_execution_status > cl.command_execution_status.COMPLETE:
                time.sleep(min((time.perf_counter() - began) * _LATENESS, QUICK_SECONDS))
        self.may_be_long = False
        for reference in started.keyrefs():
            if (script := reference()) is not None:
                self.time(script, started[script])
        self._held.clear()
