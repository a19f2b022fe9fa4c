"""Compiled code on disk. Any trouble with it costs time and nothing else."""

from __future__ import annotations

import contextlib
import hashlib
import os
import tempfile
from collections.abc import Callable
from pathlib import Path

_MOST_BYTES = 256 << 20
_DIGEST = hashlib.sha256().digest_size


def _folder() -> Path:
    if given := os.environ.get("PIPE_CACHE_DIR"):
        return Path(given)
    import platformdirs

    return platformdirs.user_cache_path("pipe-dsl")


def _trim(folder: Path) -> None:
    """Removes the oldest entries beyond the limit."""
    entries = sorted(
        ((path.stat(), path) for path in folder.glob("*.code")), key=lambda entry: -entry[0].st_mtime
    )
    total = 0
    for status, path in entries:
        total += status.st_size
        if total > _MOST_BYTES:
            path.unlink()


def cached(key: str, build: Callable[[], bytes]) -> bytes:
    """What `build` gives. `key` must hold everything that the result depends on."""
    name = hashlib.sha256(key.encode(errors="backslashreplace")).hexdigest()
    path = _folder() / f"{name}.code"
    with contextlib.suppress(OSError):
        stored = path.read_bytes()
        if hashlib.sha256(name.encode() + stored[_DIGEST:]).digest() == stored[:_DIGEST]:
            return stored[_DIGEST:]
    code = build()
    with contextlib.suppress(OSError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        handle, partial = tempfile.mkstemp(dir=path.parent, prefix="partial-", suffix=".code")
        with os.fdopen(handle, "wb") as file:
            file.write(hashlib.sha256(name.encode() + code).digest() + code)
        os.replace(partial, path)
        if name.startswith("0"):  # Now and then is enough.
            _trim(path.parent)
    return code
