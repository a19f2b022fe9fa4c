"""What a call gives back while the device is still at work."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Self

import pyopencl as cl

from pipe.backends.opencl.driver.errors import driver_errors
from pipe.errors import InputError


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
