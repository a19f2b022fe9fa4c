"""Lets Ctrl-C end a wait for the device, at no cost to calls that are known to be quick."""

from __future__ import annotations

import math
import time
from collections import deque
from typing import TYPE_CHECKING, Any

from pipe.backends.interrupts import QUICK_SECONDS

if TYPE_CHECKING:
    from pipe.backends.buffers.device import BufferDevice
    from pipe.backends.buffers.launch_plan import BufferPlan

_LATENESS = 0.005
"""The polling interval, as a share of the time already waited."""
_MOST_PLANS, _MOST_LAUNCHES = 16, 1024
"""Limits on what is remembered, since the caller may never wait through `pipe`."""


class Backlog:
    """The launches on a device's queue whose running time is not known yet."""

    def __init__(self, device: BufferDevice) -> None:
        self._device = device
        self.launches: deque[Any] = deque(maxlen=_MOST_LAUNCHES)
        """The event of each such launch."""
        self._started: dict[BufferPlan, float] = {}
        self._loaded: list[Any] = []
        """NVIDIA's driver waits for all running kernels, deaf to signals, before it frees any function."""

    def expect(self, plan: BufferPlan) -> float:
        """Comes before a call that is not known to be quick, and gives the time at which it starts."""
        self._started[plan] = math.inf
        for oldest in list(self._started)[:-_MOST_PLANS]:
            self._started.pop(oldest, None)
        return time.perf_counter()

    def time(self, plan: BufferPlan, start: float) -> None:
        """Sets `plan.is_quick` once the call that it began at `start` is known to have ended."""
        if self.launches:
            self._started[plan] = start
        else:
            plan.is_quick = plan.is_steady and 0 <= time.perf_counter() - start < QUICK_SECONDS
            self._started.pop(plan, None)

    def settle(self) -> None:
        """Comes before any command that blocks, since a driver's own waits take no notice of signals."""
        if not self.launches:
            return
        device, started = self._device, self._started.copy()
        # Another thread may be loading a kernel, and only `keyrefs` lists them in one step.
        self._loaded = [device.functions[kernel] for key in device.functions.keyrefs() if (kernel := key())]
        with device.calling("finish its work"):
            marker, began = device.marker(device.queue), time.perf_counter()
            while device.state_of(marker) != "idle":
                time.sleep(min((time.perf_counter() - began) * _LATENESS, QUICK_SECONDS))
        self.launches.clear()
        self._loaded = []
        for plan, start in started.items():
            self.time(plan, start)
