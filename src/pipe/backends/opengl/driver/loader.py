"""Calls OpenGL directly, for what moderngl cannot ask or set."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from ctypes import c_char_p, c_double, c_float, c_int, c_ubyte, c_uint, c_uint64, c_void_p
from typing import Any, NamedTuple

# Every call is short, so it keeps the GIL, as moderngl's do.
# 64-bit Windows has one calling convention, and WINFUNCTYPE would refuse undeclared arguments.
_prototype = ctypes.PYFUNCTYPE

_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "GetError": (c_uint,),
    "GetString": (c_char_p,),
    "IsEnabled": (c_ubyte,),
    "IsEnabledi": (c_ubyte,),
    "IsProgram": (c_ubyte,),
    "IsVertexArray": (c_ubyte,),
    "FenceSync": (c_void_p, c_uint, c_uint),
    "ClientWaitSync": (c_uint, c_void_p, c_uint, c_uint64),
    "DeleteSync": (None, c_void_p),
    "ClearColor": (None, c_float, c_float, c_float, c_float),
    "ClearDepth": (None, c_double),
    "PixelTransferf": (None, c_uint, c_float),
    "ViewportIndexedf": (None, c_uint, c_float, c_float, c_float, c_float),
}
"""Each function's result and argument types. Others return nothing, and take integers and arrays."""

_VERSION, _NUM_EXTENSIONS, _EXTENSIONS = 0x1F02, 0x821D, 0x1F03
_COMMANDS_COMPLETE, _FLUSH_COMMANDS, _TIMEOUT_EXPIRED = 0x9117, 1, 0x911B
_MAX_TEXTURE_SIZE, _MAX_VIEWPORT_DIMS = 0x0D33, 0x0D3A
_MAX_TEXTURE_IMAGE_UNITS, _MAX_FRAGMENT_UNIFORM_COMPONENTS = 0x8872, 0x8B49
_FRAGMENT_SHADER, _HIGH_FLOAT = 0x8B30, 0x8DF2
_GLANCE_NANOSECONDS = 50_000_000
_MOST_ERRORS = 8
"""A driver keeps one flag for each kind of error, but a lost context may report one for ever."""


class Limits(NamedTuple):
    texture_size: int
    """The longest side of a texture that can also be drawn to."""
    samplers: int
    uniforms: int
    """The components that a fragment shader's uniforms may have in all."""
    highp_bits: int
    """The fraction bits of a fragment shader's highp float: 23 for IEEE single."""
    dialects: tuple[str, ...]
    """The versions of GLSL that compile, best first."""


class Gl:
    """The functions of the context that is current, without their prefix: `gl.Enable(...)`."""

    def __init__(self, address_of: Callable[[str], int]) -> None:
        self.load_opengl_function = address_of

    def __getattr__(self, name: str) -> Any:
        address = name[0].isupper() and self.load_opengl_function("gl" + name)
        if not address:
            raise AttributeError(name)
        function = _prototype(*_SIGNATURES.get(name, (None,)))(address)
        setattr(self, name, function)
        return function

    def integer(self, name: int) -> int:
        return self.integers(name, 1)[0]

    def integers(self, name: int, count: int) -> list[int]:
        values = (c_int * 4)()
        self.GetIntegerv(name, values)
        return values[:count]

    def text(self, name: int) -> str:
        return bytes(self.GetString(name) or b"").decode(errors="replace")

    def version(self) -> tuple[int, ...]:
        """The major and minor version of desktop OpenGL, or () for OpenGL ES."""
        text = self.text(_VERSION)
        return tuple(map(int, text.split()[0].split(".")[:2])) if text[:1].isdigit() else ()

    def extensions(self) -> set[str]:
        name_at = _prototype(c_char_p)(self.load_opengl_function("glGetStringi"))
        return {name_at(_EXTENSIONS, index).decode() for index in range(self.integer(_NUM_EXTENSIONS))}

    def limits(self) -> Limits:
        version, extensions = self.version(), self.extensions()
        has_es3 = version >= (4, 3) or "GL_ARB_ES3_compatibility" in extensions
        has_es2 = version >= (4, 1) or "GL_ARB_ES2_compatibility" in extensions
        bits = (c_int * 1)(23)
        if has_es2:
            self.GetShaderPrecisionFormat(_FRAGMENT_SHADER, _HIGH_FLOAT, (c_int * 2)(), bits)
        return Limits(
            min(self.integer(_MAX_TEXTURE_SIZE), *self.integers(_MAX_VIEWPORT_DIMS, 2)),
            self.integer(_MAX_TEXTURE_IMAGE_UNITS),
            self.integer(_MAX_FRAGMENT_UNIFORM_COMPONENTS),
            bits[0],
            ("330",) + ("300 es",) * has_es3 + ("100",) * has_es2,
        )

    def take_error(self) -> int:
        """Clears the error flags, and gives the first that was set, or 0."""
        first: int = self.GetError()
        for _ in range(_MOST_ERRORS if first else 0):
            if not self.GetError():
                break
        return first

    def wait(self) -> None:
        """Waits for all commands so far. Unlike a read or `glFinish`, it lets Ctrl-C through."""
        fence = self.FenceSync(_COMMANDS_COMPLETE, 0)
        try:
            while self.ClientWaitSync(fence, _FLUSH_COMMANDS, _GLANCE_NANOSECONDS) == _TIMEOUT_EXPIRED:
                pass
        finally:
            self.DeleteSync(fence)

    # moderngl takes this object as its loader. Making the context current and destroying it are not its job.
    def __enter__(self) -> None: ...
    def __exit__(self, *_: object) -> None: ...
    def release(self) -> None: ...
