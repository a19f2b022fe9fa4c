"""Tells a context from a later one at the same address."""

from __future__ import annotations

import secrets
from ctypes import c_int

from pipe.backends.opengl.driver.loader import Gl
from pipe.backends.opengl.driver.state import VERTEX_ARRAY_BINDING

_VERTEX_ATTRIB_ARRAY_DIVISOR = 0x88FE


class Mark:
    """A vertex array with a random divisor, left in the context that is current.

    A shader or a texture would not do, because it outlives its context in those that share with it.
    """

    def __init__(self, gl: Gl) -> None:
        self._gl, self._divisor = gl, secrets.randbits(30) | 1 << 30
        names = (c_int * 1)()
        gl.GenVertexArrays(1, names)
        self._name = names[0]
        gl.BindVertexArray(self._name)
        gl.VertexAttribDivisor(0, self._divisor)
        gl.BindVertexArray(0)

    def is_here(self) -> bool:
        gl = self._gl
        if not gl.IsVertexArray(self._name):
            return False
        bound, divisor = gl.integer(VERTEX_ARRAY_BINDING), (c_int * 1)()
        gl.BindVertexArray(self._name)
        gl.GetVertexAttribiv(0, _VERTEX_ATTRIB_ARRAY_DIVISOR, divisor)
        gl.BindVertexArray(bound)
        return bool(divisor[0] == self._divisor)
