"""Keeps a device's memory from being reused while any stream may still be working on it.

A block belongs to the stream that used it last, and any other waits for that one before it takes over. That
is not enough for a block that another library or a captured graph has seen, which could be in use on any
stream. It goes through the `Quarantine`.
"""

from __future__ import annotations

import threading
from collections import deque
from typing import Any

from cuda.bindings import driver

from pipe.backends.buffers.device import Allocation
from pipe.backends.cuda.driver.api import checked, when_dropped
from pipe.backends.cuda.driver.streams import Event, Stream
from pipe.backends.pool import Lease

_BATCH, _BATCH_BYTES = 8, 128 << 20
"""A sweep takes longer than a small call, so one event for all of a device's streams serves this much."""
_MOST_BATCHES, _MOST_BYTES = 4, 1 << 30


class LastUse:
    """The stream that used some memory last, or None if that is not known. It is the memory's token too."""

    __slots__ = ("stream",)

    def __init__(self, stream: Stream | None) -> None:
        self.stream = stream

    def move_to(self, stream: Stream) -> None:
        if self.stream is None or stream.follow(self.stream):
            self.stream = stream


class Block(Allocation):
    __slots__ = ()
    _token: LastUse

    def __init__(self, address: int, stream: Stream) -> None:
        self._buffer, self._token = address, LastUse(stream)


class Guarded:
    """Stands for a lease or a module, which goes into quarantine once nothing refers to this."""

    def __init__(self, memory: Any) -> None:
        self.memory = memory


def _bytes(things: Any) -> int:
    return sum(thing.kind[0] for thing in things if isinstance(thing, Lease))


class Quarantine:
    """Holds things until the work that was queued when they were dropped is over."""

    def __init__(self, context: Any) -> None:
        self._context, self._sweeping = context, threading.Lock()
        self._dropped: deque[object] = deque()
        self._batches: deque[tuple[Event, list[object]]] = deque()
        self._borrowed: deque[tuple[Event, object]] = deque()

    def _has_a_batch(self) -> bool:
        return len(self._dropped) >= _BATCH or _bytes(self._dropped.copy()) >= _BATCH_BYTES

    def is_due(self) -> bool:
        """Whether a sweep would have anything to do."""
        return bool(self._batches or self._borrowed or (self._dropped and self._has_a_batch()))

    def guard(self, thing: object) -> Guarded:
        guarded = Guarded(getattr(thing, "memory", None))
        when_dropped(guarded, self._dropped.append, thing)
        return guarded

    def hold(self, stream: Stream, borrowed: object) -> None:
        """Keeps other libraries' arrays until a stream's work so far is over."""
        self._borrowed.append((stream.mark(), borrowed))
        self.sweep(stream)

    def sweep(self, stream: Stream, is_urgent: bool = False) -> None:
        """Lets go of what is no longer in use. If too much is left, `stream` waits for it and takes it."""
        if not self._sweeping.acquire(blocking=False):
            return
        try:
            if (dropped := range(len(self._dropped))) and (is_urgent or self._has_a_batch()):
                checked(driver.cuCtxRecordEvent(self._context, (event := Event()).handle))
                self._batches.append((event, [self._dropped.popleft() for _ in dropped]))
            for held in (self._batches, self._borrowed):
                while held and held[0][0].has_happened():
                    held.popleft()
            while (
                len(self._batches) > _MOST_BATCHES or sum(_bytes(b[1]) for b in self._batches) > _MOST_BYTES
            ):
                self._hand_over(stream, *self._batches.popleft())
        finally:
            self._sweeping.release()

    def _hand_over(self, stream: Stream, event: Event, things: list[object]) -> None:
        stream.wait_for(event)
        for thing in things:
            if isinstance(thing, Lease):
                thing.memory._token.stream = stream
            else:
                self._dropped.append(thing)
