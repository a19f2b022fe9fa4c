"""Keeps memory for reuse: a device's buffers and textures, pinned blocks, and large results."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import lru_cache
from typing import Any

Kind = tuple[Any, ...]
"""The key of a pool: a size in bytes, then whatever else must match for memory to be reused."""


@lru_cache(1024)
def size_class(size: int) -> int:
    """Rounds a size up in steps of an eighth, leaving room for a wide load at the end."""
    step = 1 << (size.bit_length() - 4) if size >= 4096 else 256
    return (size // step + 1) * step


class Lease:
    """Memory from a pool, which goes back once nothing refers to the lease."""

    __slots__ = ("_pool", "kind", "memory")

    def __init__(self, pool: Pool, kind: Kind, memory: Any) -> None:
        self._pool, self.kind, self.memory = pool, kind, memory

    def __del__(self) -> None:
        self._pool.give_back(self.kind, self.memory)


class Pool:
    """A cache of spare memory. Finalisers give memory back, so it uses atomic steps and no lock."""

    def __init__(self, make: Callable[..., Any], most_bytes: int, free: Callable[[Any], object] = id) -> None:
        """`make` takes the parts of a kind. `most_bytes` caps what is kept while nothing uses it."""
        self._make, self._free, self.most_bytes = make, free, most_bytes
        self._spare: dict[Kind, list[Any]] = {}
        self._parked: dict[Hashable, tuple[Any, int]] = {}
        self.idle_bytes = 0

    def take(self, *kind: Any) -> Lease:
        try:
            memory = self._spare[kind].pop()
        except (KeyError, IndexError):
            return self.take(*kind) if self._unpark() else Lease(self, kind, self._make(*kind))
        self.idle_bytes -= kind[0]
        return Lease(self, kind, memory)

    def has(self, kind: Kind) -> bool:
        return bool(self._spare.get(kind))

    def give_back(self, kind: Kind, memory: Any) -> None:
        if kind[0] > self.most_bytes:
            self._free(memory)
            return
        self._spare.setdefault(kind, []).append(memory)
        self.idle_bytes += kind[0]
        if self.idle_bytes > self.most_bytes:
            self.trim(self.most_bytes, kind)

    def park(self, owner: Hashable, leases: Any, size: int) -> None:
        """Keeps leases together for their owner's next call, unless the memory is wanted before then."""
        self.reclaim(owner)  # Another thread's call may have parked its own meanwhile.
        self._parked[owner] = leases, size
        self.idle_bytes += size
        if self.idle_bytes > self.most_bytes:
            self.trim(self.most_bytes)

    def reclaim(self, owner: Hashable) -> Any:
        """Returns the leases that an owner parked, or None if the pool has taken them back."""
        leases, size = self._parked.pop(owner, (None, 0))
        self.idle_bytes -= size
        return leases

    def _unpark(self) -> bool:
        owners = list(self._parked.copy())
        for owner in owners:
            self.reclaim(owner)
        return bool(owners)

    def trim(self, most_bytes: int, newest: Kind = ()) -> None:
        """Frees spare memory down to a limit, that of the `newest` kind last."""
        parked = sum(size for _, size in self._parked.copy().values())
        spare = sorted(self._spare.copy().items(), key=lambda entry: entry[0] == newest)
        self.idle_bytes = parked + sum(kind[0] * len(kept) for kind, kept in spare)
        for kind, kept in spare:
            with suppress(IndexError):
                while self.idle_bytes > most_bytes:
                    self._free(kept.pop())
                    self.idle_bytes -= kind[0]
            if not kept:
                self._spare.pop(kind, None)
        if self.idle_bytes > most_bytes:
            self._unpark()
