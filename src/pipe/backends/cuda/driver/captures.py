"""Keeps memory and code alive for as long as a CUDA graph that the caller captured may use them."""

from __future__ import annotations

import ctypes
from ctypes import c_int, c_void_p

from cuda.bindings import driver

from pipe.backends.cuda.driver.api import checked
from pipe.backends.cuda.driver.streams import Stream

# The driver reports a graph's end on a thread of its own, which must not wait for Python. So all that it
# does is to release one of the interpreter's plain locks.
_new_lock = ctypes.PYFUNCTYPE(c_void_p)(("PyThread_allocate_lock", ctypes.pythonapi))
_acquire = ctypes.PYFUNCTYPE(c_int, c_void_p, c_int)(("PyThread_acquire_lock", ctypes.pythonapi))
_RELEASE = ctypes.cast(ctypes.pythonapi.PyThread_release_lock, c_void_p).value
_kept: dict[int, tuple[int, list[object]]] = {}
"""For the number of each capture, a lock that is held until its graph ends, and what the graph uses."""


def keep_for_graph(stream: Stream, things: object) -> None:
    """Keeps things until the graph that a stream is capturing, and every copy of it, is destroyed."""
    checked(returned := driver.cuStreamGetCaptureInfo(stream.handle))
    number, graph = int(returned[2]), returned[3]
    if number not in _kept:
        _acquire(lock := _new_lock(), 0)
        no_sync = driver.CUuserObject_flags.CU_USER_OBJECT_NO_DESTRUCTOR_SYNC
        user_object = checked(driver.cuUserObjectCreate(lock, _RELEASE, 1, no_sync))
        move = driver.CUuserObjectRetain_flags.CU_GRAPH_USER_OBJECT_MOVE
        checked(driver.cuGraphRetainUserObject(graph, user_object, 1, move))
        _kept[number] = lock, []
    _kept[number][1].append(things)


def are_kept() -> bool:
    return bool(_kept)


def forget_ended_graphs() -> None:
    for number in list(_kept):
        if (entry := _kept.get(number)) and _acquire(entry[0], 0):
            del _kept[number]
