"""Locks that are free in the child of a fork, where the threads that held them are gone."""

from __future__ import annotations

import os
import sys
import threading
import weakref
from functools import cached_property
from typing import Any

_locks: weakref.WeakSet[Any] = weakref.WeakSet()


def new_lock() -> threading.RLock:
    """For work that leaves nothing broken if it stops halfway, such as filling a cache."""
    lock = threading.RLock()
    _locks.add(lock)
    return lock


def _locks_of_properties() -> list[Any]:
    """Before Python 3.12, each cached_property has one lock for all instances."""
    modules = [module for name, module in sys.modules.copy().items() if name.startswith("pipe.") and module]
    classes = [thing for module in modules for thing in vars(module).values() if isinstance(thing, type)]
    members = [member for each in classes for member in vars(each).values()]
    return [each.lock for each in members if isinstance(each, cached_property) and hasattr(each, "lock")]


def _free_all() -> None:
    for lock in (*_locks, *_locks_of_properties()):
        if lock.acquire(blocking=False):
            lock.release()
        else:
            lock._at_fork_reinit()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_free_all)
