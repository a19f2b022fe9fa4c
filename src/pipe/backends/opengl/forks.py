"""Refuses OpenGL in a forked child, which would wait for ever for the threads of its parent's driver.

This loads no driver, so that it can be imported before any fork.
"""

import os
import sys

from pipe.errors import DeviceError

_CONTEXT_MAKERS = "glcontext.egl", "glcontext.x11", "glcontext.darwin"
"""moderngl imports one of these when it makes a context."""
_has_used_gl = _is_forked = False


def note_use() -> None:
    global _has_used_gl
    _has_used_gl = True


def refuse_if_forked() -> None:
    if _is_forked:
        raise DeviceError(
            "OpenGL does not work in a process forked from one that used it; start workers with "
            "multiprocessing's 'spawn' or 'forkserver' method, or use the cpu target"
        )


def _after_fork() -> None:
    global _is_forked
    _is_forked = _has_used_gl or any(name in sys.modules for name in _CONTEXT_MAKERS)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
