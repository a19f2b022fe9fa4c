"""Builds shaders, within an entered context."""

from __future__ import annotations

import struct
import weakref
from collections import OrderedDict
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import moderngl

from pipe.backends.opengl.driver.context import Context
from pipe.backends.opengl.renderer.emit import Shader, vertex_shader
from pipe.errors import DeviceError

_MOST_PROGRAMS = 512
_MOST_UNUSED = 16
"""How many programs outlive their Executables, since `realize` soon asks for them again."""


class _Built(NamedTuple):
    triangle: moderngl.VertexArray
    uniforms: Mapping[str, Any]
    """The uniforms that the driver has not optimised away, by name."""
    users: weakref.WeakSet[Any]


class Programs:
    """A context's cache of built programs, by shader text. The least recently used are freed."""

    def __init__(self, context: Context) -> None:
        self._context, ctx = context, context.ctx
        self._corners = ctx.buffer(struct.pack("6f", -1, -1, 3, -1, -1, 3))
        self._built: OrderedDict[str, _Built] = OrderedDict()
        # It overrides the filters of a caller's texture, some of which would make it read as black.
        self.sampler = ctx.sampler(filter=(moderngl.NEAREST,) * 2, repeat_x=False, repeat_y=False)
        context.keep_srgb_bytes(self.sampler)

    def get(self, shader: Shader, user: object) -> _Built:
        """Finds or builds a shader's program, and keeps it while `user` lives and the cache has room."""
        text = shader.text
        if text not in self._built:
            self._free([old for old, built in self._built.items() if not built.users][:-_MOST_UNUSED])
            self._built[text] = self._build(shader)
            self._free(list(self._built)[:-_MOST_PROGRAMS])
        self._built.move_to_end(text)
        self._built[text].users.add(user)
        return self._built[text]

    def _free(self, texts: Iterable[str]) -> None:
        for text in texts:
            triangle = self._built.pop(text).triangle
            self._context.later(triangle, triangle.program)

    def _build(self, shader: Shader) -> _Built:
        ctx, dialect = self._context.ctx, shader.text.partition("\n")[0].removeprefix("#version ")
        try:
            program = ctx.program(vertex_shader=vertex_shader(dialect), fragment_shader=shader.text)
        except moderngl.Error as error:
            raise DeviceError(
                f"OpenGL could not build the shader {shader.name!r}:\n{error}", log=str(error)
            ) from error
        uniforms: dict[str, Any] = {name: program[name] for name in program}
        for unit, sampler in enumerate(shader.samplers):
            if sampler.name in uniforms:
                uniforms[sampler.name].value = unit
        triangle = ctx.vertex_array(program, [(self._corners, "2f", "corner")])
        return _Built(triangle, uniforms, weakref.WeakSet())
