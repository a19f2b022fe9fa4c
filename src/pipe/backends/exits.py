"""Lets the process end cleanly while other threads are in a compiler or a driver.

The C library's `exit` destroys LLVM's globals under any thread that is still compiling, be it one of Python's
or one of PoCL's. And a daemon thread that comes back from pyopencl while Python shuts down aborts.
"""

from __future__ import annotations

import atexit
import ctypes
import gc
import os
import threading
import time
from collections.abc import Callable

_PATIENCE = 2
"""Seconds."""
_HOLDERS = ("pipe.backends.opencl", "pipe.opencl", "pyopencl")
_inside: list[int] = []
_exiting: list[int] = []
"""The thread that is ending the process, once there is one."""
watchers: set[Callable[[], Callable[[], bool]]] = set()
"""Each is called at exit, and gives a test of whether a driver's own threads are still at work."""


class _NativeWork:
    """A block that the exit waits for. Once that has begun, other threads end here."""

    def __enter__(self) -> None:
        thread = threading.get_ident()
        _inside.append(thread)
        if _exiting and thread not in _exiting:
            _inside.remove(thread)
            raise SystemExit

    def __exit__(self, *_: object) -> None:
        _inside.remove(threading.get_ident())


native_work = _NativeWork()


def has_begun() -> bool:
    return bool(_exiting)


def _skip_destructors() -> None:
    """Python still shuts down in full. Then `exit` flushes C's files and ends, with the same status."""
    libc = ctypes.CDLL(None) if os.name == "posix" else None
    if libc is not None and hasattr(libc, "on_exit"):
        libc.on_exit(libc["_exit"], None)
        libc["__cxa_atexit"](libc.fflush, None, None)  # The last to be registered runs first.


def _keep_the_drivers_objects() -> None:
    """NVIDIA's driver frees nothing until its kernels end, so Python must not ask it to."""
    ours = [each for each in gc.get_objects() if str(type(each).__module__).startswith(_HOLDERS)]
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(ours))


def _ends_by(deadline: float, is_busy: Callable[[], bool]) -> bool:
    while is_busy():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.001)
    return True


@atexit.register
def _wait_for_native_work() -> None:
    _exiting.append(threading.get_ident())
    deadline, is_quiet = time.monotonic() + _PATIENCE, False
    try:
        is_quiet = _ends_by(deadline, lambda: bool(set(_inside) - set(_exiting))) and all(
            _ends_by(deadline, watch()) for watch in watchers
        )
    finally:  # A second Ctrl-C ends the wait.
        if not is_quiet:
            _skip_destructors()
            _keep_the_drivers_objects()


def _forget_other_threads() -> None:
    _inside[:] = [thread for thread in _inside if thread == threading.get_ident()]
    watchers.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_other_threads)
