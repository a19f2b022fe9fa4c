"""The line that a terminal or a notebook shows while a build is slow. A pipe or a log gets nothing."""

from __future__ import annotations

import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TextIO

_QUIET_SECONDS, _REFRESH_SECONDS = 2.0, 0.25
_drawing = threading.Lock()
"""Held by whatever is drawing progress, so that no two draw over each other."""


def _screen() -> TextIO | None:
    stream, processes = sys.stderr, sys.modules.get("multiprocessing")
    if processes and processes.parent_process():
        return None
    with suppress(AttributeError, ValueError):  # It may be None, or closed.
        is_notebook = type(stream).__module__.startswith("ipykernel")
        if is_notebook or (stream.isatty() and os.environ.get("TERM") != "dumb"):
            return stream
    return None


class _Line(threading.Thread):
    def __init__(self, screen: TextIO, title: str) -> None:
        super().__init__(daemon=True)
        self._screen, self._title, self._start = screen, title, time.monotonic()
        self.phase, self.is_over = "", threading.Event()

    def run(self) -> None:
        if self.is_over.wait(_QUIET_SECONDS) or not _drawing.acquire(blocking=False):
            return
        width = 0
        with suppress(OSError, ValueError):
            while not self.is_over.is_set():
                text = (
                    f"pipe: building {self._title:.30}: {self.phase}, {time.monotonic() - self._start:.0f} s"
                )
                print(f"\r{text:{(width := max(width, len(text)))}}", end="", file=self._screen, flush=True)
                self.is_over.wait(_REFRESH_SECONDS)
            print(f"\r{' ' * width}\r", end="", file=self._screen, flush=True)
        _drawing.release()


class _Current(threading.local):
    title: str | None = None
    line: _Line | None = None


_current = _Current()


def _end_line() -> None:
    line, _current.line = _current.line, None
    if line:
        line.is_over.set()
        line.join()


@contextmanager
def building(name: str) -> Iterator[None]:
    """Surrounds work that may build a pipeline. It costs next to nothing unless that reports a `phase`."""
    outer, _current.title = _current.title, ascii(name)
    try:
        yield
    finally:
        _current.title = outer
        _end_line()


def phase(text: str) -> None:
    """Tells what the build on this thread is doing now. The first such report starts the clock."""
    if _current.line is None and _current.title and (screen := _screen()):
        with suppress(RuntimeError):  # No thread is to be had.
            (line := _Line(screen, _current.title)).start()
            _current.line = line
    if _current.line:
        _current.line.phase = text


@contextmanager
def hidden() -> Iterator[None]:
    """Keeps the line away while something else draws progress."""
    _end_line()
    is_held = _drawing.acquire(blocking=False)
    try:
        yield
    finally:
        if is_held:
            _drawing.release()
