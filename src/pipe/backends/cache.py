"""Compiled code on disk. Any trouble with it costs time and nothing else.

An entry is a file named by the SHA-256 of its key. It holds the SHA-256 of that name and the contents, and
then the contents.
"""

from __future__ import annotations

import hashlib
import os
import re
import stat
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

_MOST_BYTES = 256 << 20
_GROUPS = 16
"""Entries are grouped by their first digit. Each group has its own share, so a write looks at few files."""
_DISK_BLOCK = 4096
_DIGEST = hashlib.sha256().digest_size
_OURS = re.compile(r"[0-9a-f]{64}\.(code|\w+\.partial)")
_TROUBLE = (OSError, RuntimeError)
"""The errors that the cache ignores. A user with no home folder gets the RuntimeError."""


def folder() -> Path:
    if given := os.environ.get("PIPE_CACHE_DIR"):
        return Path(given)
    import platformdirs

    return platformdirs.user_cache_path("pipe-dsl")


def _path(key: str) -> Path:
    return folder() / (hashlib.sha256(key.encode(errors="surrogatepass")).hexdigest() + ".code")


def _checksum(path: Path, contents: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + contents).digest()


def _is_trusted(status: os.stat_result) -> bool:
    """Entries are run, and anyone can forge a checksum, so no other user may have had a hand in one."""
    is_private = os.name != "posix" or (status.st_uid == os.geteuid() and not status.st_mode & 0o022)
    return is_private and stat.S_ISREG(status.st_mode) and status.st_size <= _MOST_BYTES // _GROUPS


def _open_without_waiting(path: str, flags: int) -> int:
    return os.open(path, flags | getattr(os, "O_NONBLOCK", 0))


def read(key: str) -> bytes | None:
    """Returns what was last written under a key, or None if it is gone or damaged."""
    if os.environ.get("PIPE_DUMP"):
        return None  # Stored code would leave no passes to dump.
    with suppress(*_TROUBLE):
        path = _path(key)
        with open(path, "rb", opener=_open_without_waiting) as file:
            stored = file.read() if _is_trusted(os.fstat(file.fileno())) else b""
        if stored[:_DIGEST] == _checksum(path, stored[_DIGEST:]):
            with suppress(OSError):
                os.utime(path)
            return stored[_DIGEST:]
    return None


def _trim(folder: Path, group: str) -> None:
    """Removes a group's files beyond its share, least recently used first. Killed writers leave some too."""
    files = []
    for name in os.listdir(folder):
        if name.startswith(group) and _OURS.fullmatch(name):
            with suppress(OSError):
                status = (folder / name).lstat()
                files.append((status.st_mtime_ns, max(status.st_size, _DISK_BLOCK), name))
    room = _MOST_BYTES // _GROUPS
    for _, size, name in sorted(files, reverse=True):
        room -= size
        if room < 0:
            with suppress(OSError):
                (folder / name).unlink()


def write(key: str, contents: bytes) -> None:
    """Readers see the old entry or the new one, never a part."""
    if _DIGEST + len(contents) > _MOST_BYTES // _GROUPS:
        return
    with suppress(*_TROUBLE):
        path = _path(key)
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        handle, partial = tempfile.mkstemp(dir=path.parent, prefix=f"{path.stem}.", suffix=".partial")
        try:
            with os.fdopen(handle, "wb") as file:
                file.write(_checksum(path, contents) + contents)
            os.replace(partial, path)
        finally:
            Path(partial).unlink(missing_ok=True)
        _trim(path.parent, path.name[0])


def cached(key: str, build: Callable[[], bytes]) -> bytes:
    """Reads an entry, or builds and stores it. `key` must hold all that the result depends on."""
    contents = read(key)
    if contents is None:
        write(key, contents := build())
    return contents
