"""Device buffers, kept for reuse. A queue runs in order, so one is spare as soon as it is given back."""

from __future__ import annotations

from collections import deque

import pyopencl as cl


class Pool:
    """It takes no lock, since buffers come back from finalisers; each step on its deque is atomic."""

    def __init__(self, context: cl.Context, most_bytes: int) -> None:
        self._context, self._most_bytes = context, min(most_bytes, 2 << 30)
        self._spare: deque[tuple[int, cl.Buffer]] = deque(maxlen=256)

    def take(self, size: int) -> tuple[int, cl.Buffer]:
        """A buffer of at least `size` bytes, with its own size."""
        # Sizes go in steps of an eighth, and leave room for a wide load at the end.
        step = max(1 << max(size.bit_length() - 4, 0), 256)
        size = (size // step + 1) * step
        for entry in reversed(self._spare.copy()):
            if entry[0] == size:
                try:
                    self._spare.remove(entry)
                except (ValueError, IndexError):  # Another thread was first.
                    continue
                return entry
        if sum(held for held, _ in self._spare.copy()) + size > self._most_bytes:
            self._spare.clear()
        return size, cl.Buffer(self._context, cl.mem_flags.READ_WRITE, size)

    def give_back(self, entry: tuple[int, cl.Buffer]) -> None:
        self._spare.append(entry)
