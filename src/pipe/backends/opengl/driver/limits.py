"""What a context can do."""

from __future__ import annotations

from ctypes import c_int
from typing import NamedTuple

from pipe.backends.opengl.driver.loader import Gl

_MAX_TEXTURE_SIZE, _MAX_VIEWPORT_DIMS = 0x0D33, 0x0D3A
_MAX_TEXTURE_IMAGE_UNITS, _MAX_FRAGMENT_UNIFORM_COMPONENTS = 0x8872, 0x8B49
_FRAGMENT_SHADER, _HIGH_FLOAT = 0x8B30, 0x8DF2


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


def ask_limits(gl: Gl) -> Limits:
    version, extensions = gl.version(), gl.extensions()
    has_es3 = version >= (4, 3) or "GL_ARB_ES3_compatibility" in extensions
    has_es2 = version >= (4, 1) or "GL_ARB_ES2_compatibility" in extensions
    bits = (c_int * 1)(23)
    if has_es2:
        gl.GetShaderPrecisionFormat(_FRAGMENT_SHADER, _HIGH_FLOAT, (c_int * 2)(), bits)
    return Limits(
        min(gl.integer(_MAX_TEXTURE_SIZE), *gl.integers(_MAX_VIEWPORT_DIMS, 2)),
        gl.integer(_MAX_TEXTURE_IMAGE_UNITS),
        gl.integer(_MAX_FRAGMENT_UNIFORM_COMPONENTS),
        bits[0],
        ("330",) + ("300 es",) * has_es3 + ("100",) * has_es2,
    )
