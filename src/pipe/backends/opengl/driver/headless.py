"""Makes OpenGL contexts that need no window."""

from __future__ import annotations

import ctypes
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from ctypes import c_char_p, c_int, c_void_p
from typing import TypeVar

import glcontext  # type: ignore[import-untyped]

from pipe.backends.opengl.driver.current import SYSTEMS, Egl, make_current

_T = TypeVar("_T")
_HAS_ONE_DEVICE = sys.platform in ("win32", "darwin")
_EXTENSIONS = 0x3055


def device_indices() -> list[int]:
    """Lists the driver's numbers for its devices, with those that are likely to be fastest first."""
    if _HAS_ONE_DEVICE:
        return [0]
    egl = next((system for system in SYSTEMS if isinstance(system, Egl)), None)
    addresses = [(egl and egl.address_of(f"eglQuery{name}EXT")) or 0 for name in ("Devices", "DeviceString")]
    if not all(addresses):
        return []
    list_devices = ctypes.CFUNCTYPE(c_int, c_int, c_void_p, c_void_p)(addresses[0])
    describe = ctypes.CFUNCTYPE(c_char_p, c_void_p, c_int)(addresses[1])
    devices, count = (c_void_p * 64)(), c_int()
    list_devices(len(devices), devices, ctypes.byref(count))

    def rank(index: int) -> tuple[bool, bool]:
        extensions = describe(devices[index], _EXTENSIONS) or b""
        return b"EGL_MESA_device_software" in extensions, b"EGL_NV_device_cuda" not in extensions

    return sorted(range(count.value), key=rank)


def _create(index: int) -> None:
    """Leaves the new context current."""
    if _HAS_ONE_DEVICE:
        glcontext.default_backend()(mode="standalone", glversion=330)
        return
    from glcontext import egl

    # EGL finds every function of OpenGL, so libGL need not be installed.
    egl.create_context("standalone", "libEGL.so.1", "libEGL.so.1", 330, index)


def with_new_context(index: int, prepare: Callable[[], _T]) -> _T:
    """Makes a context that lasts as long as the process, and calls `prepare` while it is current.

    That happens on a new thread, so the caller's keeps its context and its choice of EGL API.
    """
    result: Future[_T] = Future()

    def work() -> None:
        try:
            try:
                _create(index)
                prepared = prepare()
            finally:
                make_current(None)
        except Exception as error:
            result.set_exception(error)
            return
        result.set_result(prepared)
        if sys.platform == "win32":
            # The context's hidden window would be destroyed with the thread that made it.
            threading.Event().wait()

    threading.Thread(target=work, name="pipe-opengl", daemon=True).start()
    return result.result()
