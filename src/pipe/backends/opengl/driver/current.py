"""Asks and sets which context is current on this thread, through EGL, GLX, WGL or CGL."""

from __future__ import annotations

import ctypes
import sys
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from ctypes import c_char_p, c_int, c_void_p
from typing import Any, NamedTuple


class Binding(NamedTuple):
    """All that it takes to make a context current again."""

    system: System
    handle: int
    display: int | None = None
    draw: int | None = None
    read: int | None = None

    @property
    def key(self) -> tuple[System, int]:
        """Tells apart the contexts that are alive at one time."""
        return self.system, self.handle


def declare(library: ctypes.CDLL, name: str, result: Any, *arguments: Any) -> Any:
    function = library[name]
    function.restype, function.argtypes = result, arguments
    return function


def _exported(library: ctypes.CDLL, name: str) -> int:
    return ctypes.cast(getattr(library, name, None) or 0, c_void_p).value or 0


class System(ABC):
    """A platform's interface to contexts."""

    @abstractmethod
    def current(self) -> Binding | None: ...

    @abstractmethod
    def bind(self, binding: Binding) -> bool: ...

    @abstractmethod
    def unbind(self, binding: Binding) -> None: ...

    @abstractmethod
    def address_of(self, name: str) -> int: ...

    def is_destroyed(self, binding: Binding) -> bool:
        """False also where there is no safe way to ask."""
        return False

    def surviving_errors(self) -> AbstractContextManager[None]:
        """Within this, a context that cannot be made current does not end the process."""
        return nullcontext()


class Egl(System):
    _DRAW, _READ, _CLIENT_TYPE = 0x3059, 0x305A, 0x3097

    def __init__(self) -> None:
        self.library = egl = ctypes.CDLL("libEGL.so.1")
        self._context = declare(egl, "eglGetCurrentContext", c_void_p)
        self._display = declare(egl, "eglGetCurrentDisplay", c_void_p)
        self._surface = declare(egl, "eglGetCurrentSurface", c_void_p, c_int)
        self._make_current = declare(egl, "eglMakeCurrent", c_int, *[c_void_p] * 4)
        self._query = declare(egl, "eglQueryContext", c_int, c_void_p, c_void_p, c_int, c_void_p)
        self._address = declare(egl, "eglGetProcAddress", c_void_p, c_char_p)

    def current(self) -> Binding | None:
        if handle := self._context():
            return Binding(
                self, handle, self._display(), self._surface(self._DRAW), self._surface(self._READ)
            )
        return None

    def bind(self, binding: Binding) -> bool:
        return bool(self._make_current(binding.display, binding.draw, binding.read, binding.handle))

    def unbind(self, binding: Binding) -> None:
        self._make_current(binding.display, None, None, None)

    def address_of(self, name: str) -> int:
        return self._address(name.encode()) or 0

    def is_destroyed(self, binding: Binding) -> bool:
        return not self._query(binding.display, binding.handle, self._CLIENT_TYPE, (c_int * 1)())


class Glx(System):
    def __init__(self) -> None:
        glx, x11 = ctypes.CDLL("libGL.so.1"), ctypes.CDLL("libX11.so.6")
        self._context = declare(glx, "glXGetCurrentContext", c_void_p)
        self._display = declare(glx, "glXGetCurrentDisplay", c_void_p)
        self._draw = declare(glx, "glXGetCurrentDrawable", c_void_p)
        self._read = declare(glx, "glXGetCurrentReadDrawable", c_void_p)
        self._make_current = declare(glx, "glXMakeContextCurrent", c_int, *[c_void_p] * 4)
        self._address = declare(glx, "glXGetProcAddressARB", c_void_p, c_char_p)
        self._set_handler = declare(x11, "XSetErrorHandler", c_void_p, c_void_p)
        self._ignore = ctypes.CFUNCTYPE(c_int, c_void_p, c_void_p)(lambda display, event: 0)
        self._handler_lock = threading.RLock()

    def current(self) -> Binding | None:
        handle = self._context()
        return Binding(self, handle, self._display(), self._draw(), self._read()) if handle else None

    def bind(self, binding: Binding) -> bool:
        with self.surviving_errors():
            return bool(self._make_current(binding.display, binding.draw, binding.read, binding.handle))

    def unbind(self, binding: Binding) -> None:
        self._make_current(binding.display, None, None, None)

    def address_of(self, name: str) -> int:
        return self._address(name.encode()) or 0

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
        self._context = declare(library, "wglGetCurrentContext", c_void_p)
        self._device = declare(library, "wglGetCurrentDC", c_void_p)
        self._make_current = declare(library, "wglMakeCurrent", c_int, c_void_p, c_void_p)
        self._address = declare(library, "wglGetProcAddress", ctypes.c_ssize_t, c_char_p)

    def current(self) -> Binding | None:
        handle = self._context()
        return Binding(self, handle, self._device()) if handle else None

    def bind(self, binding: Binding) -> bool:
        return bool(self._make_current(binding.display, binding.handle))

    def unbind(self, binding: Binding) -> None:
        self._make_current(None, None)

    def address_of(self, name: str) -> int:
        # The functions of OpenGL 1.1 are exported instead, and drivers answer from -1 to 3 for "none".
        address: int = self._address(name.encode())
        return _exported(self._library, name) if -1 <= address <= 3 else address


class Cgl(System):
    def __init__(self) -> None:
        self._library = ctypes.CDLL("/System/Library/Frameworks/OpenGL.framework/OpenGL")
        self._context = declare(self._library, "CGLGetCurrentContext", c_void_p)
        self._make_current = declare(self._library, "CGLSetCurrentContext", c_int, c_void_p)

    def current(self) -> Binding | None:
        handle = self._context()
        return Binding(self, handle) if handle else None

    def bind(self, binding: Binding) -> bool:
        return not self._make_current(binding.handle)

    def unbind(self, binding: Binding) -> None:
        self._make_current(None)

    def address_of(self, name: str) -> int:
        return _exported(self._library, name)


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
"""Those whose libraries are installed."""


def current() -> Binding | None:
    for system in SYSTEMS:
        if binding := system.current():
            return binding
    return None


def make_current(wanted: Binding | None) -> bool:
    """Makes this context current, or none. If the driver refuses, none is current."""
    now = current()
    if now == wanted:
        return True
    # EGL and GLX each refuse a thread that the other holds.
    if now:
        now.system.unbind(now)
    return wanted is None or wanted.system.bind(wanted)
