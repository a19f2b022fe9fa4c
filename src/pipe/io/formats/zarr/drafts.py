"""A zarr store that has stopped writing by the time that its folder is removed."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from zarr.storage import LocalStore


class _DraftStore(LocalStore):
    """zarr reports the first chunk that fails while it still writes others, which make their folders anew."""

    is_abandoned = False
    writing = 0

    async def set(self, *args: Any, **options: Any) -> None:
        self.writing += 1  # Only zarr's event loop changes it.
        try:
            if not self.is_abandoned:
                await super().set(*args, **options)
        finally:
            self.writing -= 1


@contextmanager
def draft_store(folder: Path) -> Iterator[LocalStore]:
    store = _DraftStore(folder)
    try:
        yield store
    finally:
        store.is_abandoned = True
        while store.writing:
            time.sleep(0.001)
