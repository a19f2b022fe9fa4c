"""A zarr store that has stopped writing by the time that its folder is removed."""

import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from zarr.storage import LocalStore


class _DraftStore(LocalStore):
    """zarr works in threads of its own, which go on after an error or a signal has ended its caller.

    Each method here would make the folder anew.
    """

    is_abandoned = False
    writing = 0

    async def _write(self, method: Callable[..., Awaitable[None]], *args: Any, **options: Any) -> None:
        self.writing += 1  # Only zarr's event loop changes it.
        try:
            if not self.is_abandoned:
                await method(*args, **options)
        finally:
            self.writing -= 1

    async def _open(self, **options: Any) -> None:
        await self._write(super()._open, **options)

    async def set(self, *args: Any, **options: Any) -> None:
        await self._write(super().set, *args, **options)

    async def set_if_not_exists(self, *args: Any, **options: Any) -> None:
        await self._write(super().set_if_not_exists, *args, **options)


@contextmanager
def draft_store(folder: Path) -> Iterator[LocalStore]:
    store = _DraftStore(folder)
    try:
        yield store
    finally:
        store.is_abandoned = True
        while store.writing:
            time.sleep(0.001)
