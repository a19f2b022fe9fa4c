"""Ends the traceback of a PipeError at the user's line. With PIPE_TRACEBACK=1, it keeps our frames."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable, Container, Iterator
from types import FunctionType, ModuleType, TracebackType
from typing import Any, ParamSpec, TypeVar

from pipe.errors import PipeError

_P = ParamSpec("_P")
_T = TypeVar("_T")


def _package(name: Any) -> str:
    return str(name).partition(".")[0]


def drop_own_frames(error: PipeError) -> None:
    """Keeps only the frames of code that we called back. A bare `raise` after this adds none of its own."""
    if os.environ.get("PIPE_TRACEBACK", "0") not in ("", "0"):
        return
    entries, entry = [], error.__traceback__
    while entry is not None:
        package = _package(entry.tb_frame.f_globals.get("__name__"))
        entries += [entry] * (package != "pipe" and package not in sys.stdlib_module_names)
        entry = entry.tb_next
    for kept in reversed(entries):
        entry = TracebackType(entry, kept.tb_frame, kept.tb_lasti, kept.tb_lineno)
    error.__traceback__ = entry


def hiding_own_frames(function: Callable[_P, _T]) -> Callable[_P, _T]:
    @functools.wraps(function)
    def entry_point(*args: _P.args, **named: _P.kwargs) -> _T:
        try:
            return function(*args, **named)
        except PipeError as error:
            drop_own_frames(error)
            raise

    return entry_point


def iterate_hiding_own_frames(items: Iterator[_T]) -> Iterator[_T]:
    try:
        yield from items
    except PipeError as error:
        drop_own_frames(error)
        raise


def _wrap_methods(cls: type, done: set[type], skipped: Container[object]) -> None:
    for owner in cls.__mro__:
        if _package(owner.__module__) == "pipe" and owner not in done and owner not in skipped:
            done.add(owner)
            for name, member in list(vars(owner).items()):
                is_public = not name.startswith("_") or (name.endswith("__") and name not in _NEVER_RAISE)
                if is_public and isinstance(member, FunctionType) and member not in skipped:
                    setattr(owner, name, hiding_own_frames(member))
                elif is_public and isinstance(member, property) and member.fget:
                    setattr(owner, name, member.getter(hiding_own_frames(member.fget)))


_NEVER_RAISE = ("__hash__", "__del__", "__setattr__", "__delattr__", "__repr__")
_wrapped_classes: set[type] = set()


def hide_frames_of(module: ModuleType, *classes: type, skipped: Container[object] = ()) -> None:
    """Makes all that is in a module's `__all__`, and some more classes, hide our frames."""
    for name in module.__all__:
        thing = getattr(module, name)
        if isinstance(thing, ModuleType):
            hide_frames_of(thing)
        elif isinstance(thing, FunctionType):
            setattr(module, name, wrapper := hiding_own_frames(thing))
            wrapper.__module__, wrapper.__qualname__ = module.__name__, name  # It is pickled by this name.
        elif isinstance(thing, type):
            classes += (thing,)
    for cls in classes:
        _wrap_methods(cls, _wrapped_classes, skipped)
