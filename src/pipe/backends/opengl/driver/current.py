"""Asks and sets which context is current on this thread, through EGL, GLX, WGL or CGL."""

from __future__ import annotations

import ctypes
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from ctypes import c_char_p, c_int, c_void_p
from functools import partial
from typing import Any, NamedTuple


class CurrentContext(NamedTuple):
    """All that it takes to make a context current again."""

    system: System
    handle: int
    surfaces: tuple[int | None, ...]
    """The display or device context, then the surfaces to draw to and read from, where a system has them."""

    @property
    def key(self) -> tuple[System, int]:
        """Tells apart the contexts that are alive at one time."""
        return self.system, self.handle


def _declare(library: ctypes.CDLL, name: str, result: Any, *arguments: Any) -> Any:
    function = library[name]
    function.restype, function.argtypes = result, arguments
    return function


def _exported(library: ctypes.CDLL, name: str) -> int:
    return ctypes.cast(getattr(library, name, None) or 0, c_void_p).value or 0


class System:
    """A platform's interface to contexts. A subclass finds its functions."""

    _context: Callable[[], int | None]
    _surfaces: Sequence[Callable[[], int | None]] = ()
    _make_current: Callable[..., int]
    """It takes the surfaces and then the context, and tells whether it worked."""
    _address: Callable[[bytes], int | None]

    def current(self) -> CurrentContext | None:
        handle = self._context()
        return CurrentContext(self, handle, tuple(ask() for ask in self._surfaces)) if handle else None

    def bind(self, binding: CurrentContext) -> bool:
        with self.surviving_errors():
            return bool(self._make_current(*binding.surfaces, binding.handle))

    def unbind(self, binding: CurrentContext) -> None:
        display = binding.surfaces[:1]
        self._make_current(*display, *[None] * len(binding.surfaces[1:]), None)

    def address_of(self, name: str) -> int:
        return self._address(name.encode()) or 0

    def is_destroyed(self, binding: CurrentContext) -> bool:
        """Tells whether a context is gone. It is False also where there is no safe way to ask."""
        return False

    def surviving_errors(self) -> AbstractContextManager[None]:
        """Within this, a context that cannot be made current does not end the process."""
        return nullcontext()


class Egl(System):
    _DRAW, _READ, _CLIENT_TYPE = 0x3059, 0x305A, 0x3097

    def __init__(self) -> None:
        egl = ctypes.CDLL("libEGL.so.1")
        self._context = _declare(egl, "eglGetCurrentContext", c_void_p)
        display = _declare(egl, "eglGetCurrentDisplay", c_void_p)
        surface = _declare(egl, "eglGetCurrentSurface", c_void_p, c_int)
        self._surfaces = display, partial(surface, self._DRAW), partial(surface, self._READ)
        self._make_current = _declare(egl, "eglMakeCurrent", c_int, *[c_void_p] * 4)
        self._query = _declare(egl, "eglQueryContext", c_int, c_void_p, c_void_p, c_int, c_void_p)
        self._address = _declare(egl, "eglGetProcAddress", c_void_p, c_char_p)

    def is_destroyed(self, binding: CurrentContext) -> bool:
        return not self._query(binding.surfaces[0], binding.handle, self._CLIENT_TYPE, (c_int * 1)())


class Glx(System):
    def __init__(self) -> None:
        glx, x11 = ctypes.CDLL("libGL.so.1"), ctypes.CDLL("libX11.so.6")
        self._context = _declare(glx, "glXGetCurrentContext", c_void_p)
        surfaces = "Display", "Drawable", "ReadDrawable"
        self._surfaces = [_declare(glx, f"glXGetCurrent{name}", c_void_p) for name in surfaces]
        self._make_current = _declare(glx, "glXMakeContextCurrent", c_int, *[c_void_p] * 4)
        self._address = _declare(glx, "glXGetProcAddressARB", c_void_p, c_char_p)
        self._set_handler = _declare(x11, "XSetErrorHandler", c_void_p, c_void_p)
        self._ignore = ctypes.CFUNCTYPE(c_int, c_void_p, c_void_p)(lambda display, event: 0)
        self._handler_lock = threading.RLock()

    @contextmanager
    def surviving_errors(self) -> Iterator[None]:
        with self._handler_lock:
            handler = self._set_handler(self._ignore)
            try:
                yield
            finally:
                self._set_handler(handler)


class Wgl(System):
    def __init__(self, library: ctypes.CDLL) -> None:
        self._library = library
        self._context = _declare(library, "wglGetCurrentContext", c_void_p)
        self._surfaces = [_declare(library, "wglGetCurrentDC", c_void_p)]
        self._make_current = _declare(library, "wglMakeCurrent", c_int, c_void_p, c_void_p)
        self._address = _declare(library, "wglGetProcAddress", ctypes.c_ssize_t, c_char_p)

    def address_of(self, name: str) -> int:
        # The functions of OpenGL 1.1 are exported instead, and drivers answer from -1 to 3 for "none".
        address = super().address_of(name)
        return _exported(self._library, name) if -1 <= address <= 3 else address


class Cgl(System):
    def __init__(self) -> None:
        library = ctypes.CDLL("/System/Library/Frameworks/OpenGL.framework/OpenGL")
        set_current = _declare(library, "CGLSetCurrentContext", c_int, c_void_p)
        self._context = _declare(library, "CGLGetCurrentContext", c_void_p)
        self._make_current = lambda handle: not set_current(handle)
        self._address = lambda name: _exported(library, name.decode())


def _load_systems() -> tuple[System, ...]:
    if sys.platform == "win32":
        kinds = [lambda: Wgl(ctypes.WinDLL("opengl32"))]
    elif sys.platform == "darwin":
        kinds = [Cgl]
    else:
        kinds = [Egl, Glx]
    found: list[System] = []
    for kind in kinds:
        with suppress(OSError, AttributeError):
            found.append(kind())
    return tuple(found)


SYSTEMS = _load_systems()
"""The platform interfaces whose libraries are installed."""


def current() -> CurrentContext | None:
    return next(filter(None, (system.current() for system in SYSTEMS)), None)


def make_current(wanted: CurrentContext | None) -> bool:
    """Makes this context current, or none. If the driver refuses, none is current."""
    now = current()
    if now == wanted:
        return True
    # EGL and GLX each refuse a thread that the other holds.
    if now:
        now.system.unbind(now)
    return wanted is None or wanted.system.bind(wanted)
