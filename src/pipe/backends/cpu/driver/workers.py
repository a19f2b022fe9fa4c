"""Runs LLVM in child processes, so that a failed assertion in it cannot end the user's program.

Ctrl-C can then stop a build too, and threads build in parallel.
"""

from __future__ import annotations

import atexit
import os
import pickle
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from pipe.backends.cpu.driver import codegen
from pipe.backends.cpu.machine import cores
from pipe.backends.interrupts import interruptibly

_MOST_BUILDS = 200
"""For one worker. llvmlite never frees a build's pass manager."""
_MOST_WORKERS = 8
_PATIENCE, _LONG_SOURCE = 10.0, 50_000
"""LLVM sometimes loops for ever. It gets so many seconds for so many characters: 100 times the usual."""


class Crashed(Exception):
    """LLVM ended its process."""


class NoWorker(Exception):
    """This program cannot start another Python, as when it is frozen or embedded."""


class _Worker:
    def __init__(self) -> None:
        if not Path(sys.executable or "").name.lower().startswith("python"):
            raise NoWorker
        command = [sys.executable, "-P", codegen.__file__, *map(str, sys.path)]
        pipes: dict[str, Any] = {
            "stdin": subprocess.PIPE,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.DEVNULL,
        }
        # Apart from the terminal, so that its Ctrl-C does not reach the worker.
        flags = getattr(subprocess, "CREATE_NO_WINDOW", 0)
        try:
            self.process: Any = subprocess.Popen(
                command, **pipes, start_new_session=True, creationflags=flags
            )
        except OSError:
            raise NoWorker from None
        self.builds = 0

    def build(self, request: dict[str, Any]) -> bytes | Exception:
        if not self.builds and self.process.stdout.read(len(codegen.GREETING)) != codegen.GREETING:
            raise NoWorker
        self.builds += 1
        try:
            seconds = _PATIENCE * (1 + sum(map(len, request["sources"])) / _LONG_SOURCE)
            pickle.dump(request | {"seconds": seconds}, self.process.stdin)
            self.process.stdin.flush()
            reply: bytes | Exception = pickle.load(self.process.stdout)
        except (EOFError, OSError, pickle.UnpicklingError):
            status = self.process.wait()
            why = (
                "it never finished"
                if status == codegen.STUCK
                else f"its process ended with the status {status}"
            )
            raise Crashed(why) from None
        return reply

    def close(self) -> None:
        # In a forked child, `kill` finds that the worker is not its own, and leaves it alone.
        with suppress(OSError), self.process:
            self.process.kill()


_idle: deque[_Worker] = deque()


def _take() -> _Worker:
    with suppress(IndexError):
        while (worker := _idle.pop()).process.poll() is not None:
            worker.close()
        return worker
    return _Worker()


def warm_up(count: int = 1) -> None:
    """Starts workers, which load LLVM while this process gets on with scheduling."""
    with suppress(NoWorker):
        _idle.extend([_take() for _ in range(min(count, cores(), _MOST_WORKERS))])


def generate(**request: Any) -> bytes:
    """`codegen.generate`, in a worker."""
    worker, reply = _take(), None
    try:
        reply = interruptibly(lambda: worker.build(request), worker.process.kill)
    finally:
        if reply is None or worker.builds >= _MOST_BUILDS or len(_idle) >= _MOST_WORKERS:
            worker.close()
        else:
            _idle.append(worker)
    if isinstance(reply, Exception):
        raise reply
    return reply


def in_parallel(build: Callable[[str], None], sources: Sequence[str], most: int) -> None:
    """Calls `build` on each source, from up to `most` threads, this one included.

    After an error or Ctrl-C, no more are begun.
    """
    pending, errors, helpers = deque(sources), list[Exception](), []

    def work() -> None:
        while not errors:
            try:
                source = pending.popleft()
            except IndexError:
                return
            try:
                build(source)
            except Exception as error:
                errors.append(error)

    try:
        with suppress(RuntimeError):  # No thread is to be had.
            for _ in range(min(most, len(sources), cores(), _MOST_WORKERS) - 1):
                (helper := threading.Thread(target=work, daemon=True)).start()
                helpers.append(helper)
        work()
        for helper in helpers:
            interruptibly(helper.join)
    finally:
        pending.clear()
    if helpers:
        _close_all(keep=1)  # Each holds about 100 MB.
    if errors:
        raise errors.pop()


def _close_all(keep: int = 0) -> None:
    with suppress(IndexError):  # Another thread may take the last.
        while len(_idle) > keep:
            _idle.pop().close()


atexit.register(_close_all)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_close_all)
