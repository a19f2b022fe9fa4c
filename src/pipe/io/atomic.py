"""Replacing a file or a folder all at once, so that no draft is left behind."""

import errno
import os
import shutil
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, NoReturn

_ENDINGS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]

_tidiers: dict[Callable[[], None], threading.Thread] = {}
"""What removes each draft that may exist, and the thread that writes it."""


class _Terminated(BaseException):
    pass


@contextmanager
def tidy_termination() -> Iterator[None]:
    """A signal that would kill the process first unwinds this block, so that its drafts are removed."""
    is_main = threading.current_thread() is threading.main_thread()
    numbers = [number for number in _ENDINGS if is_main and signal.getsignal(number) == signal.SIG_DFL]
    received: list[int] = []

    def unwind(number: int, _frame: object) -> NoReturn:
        received.append(number)
        for each in numbers:
            signal.signal(each, signal.SIG_IGN)
        raise _Terminated

    try:
        for number in numbers:
            signal.signal(number, unwind)
        yield
    finally:
        for tidy, thread in list(_tidiers.items()) if received else ():
            if thread is threading.main_thread():  # The signal may have cut the tidying itself short.
                tidy()
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)
        if received:
            signal.raise_signal(received[0])
            raise SystemExit(128 + received[0])  # The first process of a container ignores the signal.


@contextmanager
def _tidied_by(tidy: Callable[[], None]) -> Iterator[None]:
    """Calls `tidy` however the block ends. It may be called twice."""
    with tidy_termination():
        try:
            _tidiers[tidy] = threading.current_thread()
            yield
        finally:
            tidy()
            _tidiers.pop(tidy, None)


def _target(path: Path) -> Path:
    path = Path(os.path.realpath(path))  # write through a link, not over it
    if path.exists() and not os.access(path, os.W_OK):
        raise PermissionError(errno.EACCES, "it is read-only")
    return path


def _beside(path: Path) -> Path:
    return path.with_name(f".pipe-{os.urandom(8).hex()}.tmp")


def _copy_access(old: Path, new: Path) -> None:
    """Give `new` the mode and access lists of `old`, and as much of its owner as this user may."""
    if hasattr(os, "chown"):
        status = old.stat()
        for owner in ((-1, status.st_gid), (status.st_uid, -1)):
            with suppress(OSError):
                os.chown(new, *owner)
    shutil.copystat(old, new)
    os.utime(new)


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A new file that becomes `path` if the block succeeds, with the permissions `open` would leave."""
    path = _target(path)
    draft = _beside(path)

    def tidy() -> None:
        with suppress(OSError):
            draft.unlink()

    with _tidied_by(tidy):
        with draft.open("x+b") as file:
            if path.is_file():
                _copy_access(path, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)


@contextmanager
def replacing_folder(path: Path) -> Iterator[Path]:
    """A new folder that becomes `path` if the block succeeds. The old one goes only after that."""
    path = _target(path)
    draft, old = _beside(path), _beside(path)

    def tidy() -> None:
        if old.exists() and not path.exists():
            old.rename(path)
        for folder in (draft, old):
            shutil.rmtree(folder, ignore_errors=True)

    with _tidied_by(tidy):
        draft.mkdir()
        if path.is_dir():
            _copy_access(path, draft)
        yield draft
        if path.exists():
            _copy_inner_access(path, draft)
            path.rename(old)
        draft.rename(path)


def _copy_inner_access(old: Path, new: Path) -> None:
    """The folders in `new` take after `old`, and the files after one of its files."""
    model = next((entry for entry in old.iterdir() if entry.is_file()), None)
    for entry in new.rglob("*"):
        if source := old if entry.is_dir() else model:
            _copy_access(source, entry)
