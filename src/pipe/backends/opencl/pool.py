"""Memory, kept for reuse. A queue runs in order, so a buffer is spare as soon as it is given back."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from typing import Any


@lru_cache(1024)
def size_class(size: int) -> int:
    """Sizes go in steps of an eighth, and leave room for a wide load at the end."""
    step = 1 << (size.bit_length() - 4) if size >= 4096 else 256
    return (size // step + 1) * step


class Lease:
    """Gives its memory back once nothing refers to it."""

    __slots__ = ("_pool", "memory", "size")

    def __init__(self, pool: Pool, size: int, memory: Any) -> None:
        self._pool, self.size, self.memory = pool, size, memory

    def __del__(self) -> None:
        self._pool.give_back(self.size, self.memory)


class Pool:
    """It takes no lock, since memory comes back from finalisers; each step on a list or a dict is atomic."""

    def __init__(self, make: Callable[[int], Any], most_bytes: int, largest: int) -> None:
        """`most_bytes` caps what is kept while nothing uses it. `largest` is the most that `make` gives."""
        self._make, self.most_bytes, self.largest = make, most_bytes, largest
        self._spare: dict[int, list[Any]] = {}
        self._parked: dict[object, tuple[list[Lease], int]] = {}
        self.idle_bytes = 0

    def take(self, size: int) -> Lease:
        """Of at least `size` bytes."""
        rounded = size_class(size)
        if rounded > self.largest:
            rounded = max(size, self.largest)
        try:
            memory = self._spare[rounded].pop()
        except (KeyError, IndexError):
            return self.take(size) if self._unpark() else Lease(self, rounded, self._make(rounded))
        self.idle_bytes -= rounded
        return Lease(self, rounded, memory)

    def give_back(self, size: int, memory: Any) -> None:
        if size <= self.most_bytes:
            self._spare.setdefault(size, []).append(memory)
            self.idle_bytes += size
            if self.idle_bytes > self.most_bytes:
                self._trim(size)

    def park(self, owner: object, leases: list[Lease], size: int) -> None:
        """Keeps leases together for their owner's next call, unless the memory is wanted before then."""
        self._parked[owner] = leases, size
        self.idle_bytes += size
        if self.idle_bytes > self.most_bytes:
            self._trim(0)

    def reclaim(self, owner: object) -> list[Lease] | None:
        leases, size = self._parked.pop(owner, (None, 0))
        self.idle_bytes -= size
        return leases

    def _unpark(self) -> bool:
        owners = list(self._parked.copy())
        for owner in owners:
            self.reclaim(owner)
        return bool(owners)

    def _trim(self, newest: int) -> None:
        """Frees spare memory, that of the size last given back last of all."""
        parked = sum(size for _, size in self._parked.copy().values())
        spare = sorted(self._spare.copy().items(), key=lambda entry: entry[0] == newest)
        self.idle_bytes = parked + sum(size * len(kept) for size, kept in spare)
        for size, kept in spare:
            with suppress(IndexError):
                while self.idle_bytes > self.most_bytes:
                    kept.pop()
                    self.idle_bytes -= size
        if self.idle_bytes > self.most_bytes:
            self._unpark()
