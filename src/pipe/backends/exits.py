"""Lets the process end cleanly while other threads are in a compiler or a driver.

The C library's `exit` destroys LLVM's globals under any thread that is still compiling, be it one of Python's
or a driver's. And a daemon thread that comes back from a driver's bindings while Python shuts down aborts.
"""

from __future__ import annotations

import atexit
import ctypes
import gc
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Literal

from pipe.backends.forks import ForkGuard

State = Literal["idle", "running", "compiling"]

_PATIENCE = 2
"""How many seconds the exit waits for kernels, which may never end. It waits for any compiler to finish."""
_exiting: list[int] = []
"""The thread that is ending the process, once there is one."""
watchers: set[Callable[[], Callable[[], State]]] = set()
"""Each is called at exit, and gives a function that tells what a driver's own threads are doing."""
holders: set[str] = set()
"""The packages whose objects own a driver's resources."""


class _NativeWork:
    """A block that the exit waits for. Once the exit has begun, other threads end on entering it."""

    def __init__(self) -> None:
        self.threads: list[int] = []

    def __enter__(self) -> None:
        thread = threading.get_ident()
        self.threads.append(thread)
        if _exiting and thread not in _exiting:
            self.threads.remove(thread)
            raise SystemExit

    def __exit__(self, *_: object) -> None:
        self.threads.remove(threading.get_ident())


in_a_driver, in_a_compiler = _NativeWork(), _NativeWork()


@contextmanager
def guarded(
    fork_guard: ForkGuard,
    errors: tuple[type[Exception], ...],
    translate: Callable[[Exception, str], Exception],
    action: str,
) -> Iterator[None]:
    """Keeps a thread out of a driver after a fork and at exit, and translates the driver's exceptions."""
    fork_guard.refuse_if_forked()
    try:
        with in_a_driver:
            yield
    except errors as error:
        raise translate(error, action) from error


def has_begun() -> bool:
    return bool(_exiting)


def _state_of_threads() -> State:
    if set(in_a_compiler.threads) - set(_exiting):
        return "compiling"
    return "running" if set(in_a_driver.threads) - set(_exiting) else "idle"


def _wait_until_idle(state: Callable[[], State]) -> bool:
    deadline = time.monotonic() + _PATIENCE
    while (now := state()) != "idle":
        if now == "compiling":
            deadline = time.monotonic() + _PATIENCE
        elif time.monotonic() > deadline:
            return False
        time.sleep(0.001)
    return True


def _keep_the_drivers_objects() -> None:
    """Leaks them on purpose: NVIDIA's driver would block on freeing them until its kernels end."""
    ours = [each for each in gc.get_objects() if str(type(each).__module__).startswith(tuple(holders))]
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(ours))


@atexit.register
def _wait_for_native_work() -> None:
    _exiting.append(threading.get_ident())
    is_idle = False
    try:
        is_idle = _wait_until_idle(_state_of_threads) and all(_wait_until_idle(watch()) for watch in watchers)
    finally:  # A second Ctrl-C ends the wait.
        if not is_idle:
            _keep_the_drivers_objects()


def _forget_other_threads() -> None:
    for work in (in_a_driver, in_a_compiler):
        work.threads[:] = [thread for thread in work.threads if thread == threading.get_ident()]
    watchers.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_other_threads)
