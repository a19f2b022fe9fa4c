"""Lets Ctrl-C through while native code runs.

Python acts on signals only in the main thread, between bytecodes. So work that may take long is done on
another thread, while the main one waits.
"""

from __future__ import annotations

import _thread
import threading
from collections.abc import Callable
from typing import Any, TypeVar

from pipe.backends import exits

_T = TypeVar("_T")
QUICK_SECONDS = 0.05
"""Work that is known to be this short is not worth a thread."""
_GLANCE = 0.1
"""Signals do not end a wait on Windows, nor do those that another thread takes."""


def interruptibly(work: Callable[[], _T], stop: Callable[[], None] | None = None) -> _T:
    """What `work` gives. If a signal's handler raises, `stop` must make it end soon, or it is left to go on.

    `work` must itself refer to all of the memory that it uses.
    """
    if threading.current_thread() is not threading.main_thread() or exits.has_begun():
        return work()
    ended, claim = threading.Lock(), threading.Lock()
    outcome: dict[str, Any] = {}

    def attend() -> None:
        if claim.acquire(blocking=False):
            try:
                outcome["value"] = work()
            except BaseException as error:
                outcome["error"] = error
            ended.release()

    ended.acquire()
    try:
        try:
            _thread.start_new_thread(attend, ())
        except RuntimeError:  # No thread is to be had.
            attend()
        while not outcome:
            ended.acquire(timeout=_GLANCE)
    except BaseException:
        has_begun = not claim.acquire(blocking=False)
        if has_begun and stop:
            stop()
            while not outcome:
                ended.acquire(timeout=_GLANCE)
        raise
    if "error" in outcome:
        raise outcome.pop("error")
    value: _T = outcome["value"]
    return value
