"""Streams and events, and the stream that the caller is working on."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable
from typing import Any

from cuda.bindings import driver

from pipe.backends.cuda import CUDA
from pipe.backends.cuda.driver.api import STATUS, checked, when_dropped
from pipe.backends.interrupts import QUICK_SECONDS

DEFAULT = 1
"""The handle of the default stream. It keeps in step with that of each thread, so it stands for them too."""
DEFAULTS = (0, DEFAULT, 2)
_SPINNING_SECONDS = 0.02
_LATENESS = 0.005
"""After the spinning, the polling interval as a share of the time already waited."""


def torch_stream(ordinal: int) -> int:
    """Gives the handle of PyTorch's current stream on a device, or 0 if PyTorch is not using CUDA."""
    torch = sys.modules.get("torch")
    try:
        # The public `current_stream` takes 2 us against 0.1, and a call asks several times.
        return torch._C._cuda_getCurrentRawStream(ordinal) if torch and torch.cuda.is_initialized() else 0
    except AttributeError:  # It is still being imported.
        return 0


def cupy_stream(ordinal: int) -> Any:
    """Gives CuPy's current stream on a device, or None if CuPy is not loaded."""
    getter = getattr(sys.modules.get("cupy.cuda"), "get_current_stream", None)
    return getter and getter(ordinal)


def _wait(query: Callable[[Any], tuple[Any]], handle: Any) -> None:
    """Polls, since the driver's own waits take no notice of Ctrl-C."""
    start = time.perf_counter()
    while (returned := query(handle))[0] == STATUS.CUDA_ERROR_NOT_READY:
        if (waited := time.perf_counter() - start) > _SPINNING_SECONDS:
            time.sleep(min(waited * _LATENESS, QUICK_SECONDS))
    checked(returned)


def _destroy(event: Any, block: object) -> None:
    if not CUDA.fork_guard.is_forked:
        if block is not None:
            driver.cuEventSynchronize(event)
        driver.cuEventDestroy(event)


class Event:
    def __init__(self, block: object = None) -> None:
        """`block` is the host's memory in a copy that the event ends. It is kept until the copy is over."""
        self.handle = checked(driver.cuEventCreate(driver.CUevent_flags.CU_EVENT_DISABLE_TIMING))
        when_dropped(self, _destroy, self.handle, block)

    def has_happened(self) -> bool:
        return bool(driver.cuEventQuery(self.handle)[0] != STATUS.CUDA_ERROR_NOT_READY)

    def wait(self) -> None:
        _wait(driver.cuEventQuery, self.handle)


class Stream:
    def __init__(self, number: int) -> None:
        self.number, self.handle = number, driver.CUstream(number)
        self.owner: object = None
        """Another library's object for the stream, which would destroy it if it were dropped."""

    def is_capturing(self) -> bool:
        """Whether its work goes into a CUDA graph that the caller is capturing, and does not run."""
        return self.number != DEFAULT and bool(driver.cuStreamIsCapturing(self.handle)[1])

    def mark(self, block: object = None) -> Event:
        """Gives an event for the end of its work so far."""
        event = Event(block)
        checked(driver.cuEventRecord(event.handle, self.handle))
        return event

    def wait_for(self, event: Event) -> None:
        """Makes its later work wait for an event. The host does not wait."""
        checked(driver.cuStreamWaitEvent(self.handle, event.handle, 0))

    def follow(self, other: Stream) -> bool:
        """Makes its later work wait for another's so far. That fails if only one of them is capturing."""
        is_possible = self.is_capturing() == other.is_capturing()
        if is_possible and other is not self:
            self.wait_for(other.mark())
        return is_possible

    def drain(self) -> None:
        _wait(driver.cuStreamQuery, self.handle)
