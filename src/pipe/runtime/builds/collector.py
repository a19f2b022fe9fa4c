"""Keeps Python's garbage collector out of the compiler, of whose time it would take a quarter."""

from __future__ import annotations

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager

_is_paused = False


def _resume() -> None:
    global _is_paused
    if _is_paused:
        _is_paused = False
        gc.enable()


@contextmanager
def collector_paused() -> Iterator[None]:
    """Nodes are many and form no cycles, so looking for cycles among them finds next to nothing."""
    global _is_paused
    if not gc.isenabled():
        yield
        return
    try:
        _is_paused = True
        gc.disable()
        yield
    finally:
        _resume()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_resume)
