"""Builds shaders and draws with them, within an entered context."""

from __future__ import annotations

import struct
import weakref
from collections import OrderedDict
from collections.abc import Iterable, Mapping, Sequence, Set
from typing import Any, NamedTuple

import moderngl

from pipe.analysis.arguments import Key, uses_any
from pipe.backends.opengl.atlas import Box, Numbers
from pipe.backends.opengl.driver.context import Context
from pipe.backends.opengl.driver.textures import Texture
from pipe.backends.opengl.renderer.emit import Shader, vertex_shader
from pipe.backends.opengl.renderer.writer import Uniform
from pipe.errors import DeviceError, InputError
from pipe.ir.evaluate import Evaluator
from pipe.ir.node import const
from pipe.ir.types import F32, I32, U32
from pipe.schedule.shaders import Unsupported

_MOST_PROGRAMS = 512
_MOST_UNUSED = 16
"""Those of Executables that have gone. `realize` soon asks for them again."""
_UNIFORM_TYPES = {"float": F32, "int": I32, "uint": U32}


class _Built(NamedTuple):
    triangle: moderngl.VertexArray
    uniforms: Mapping[str, Any]
    """Those that the driver has not optimised away."""
    users: weakref.WeakSet[Launch]


class _Programs:
    """What one context has built, by text. The least lately used are freed."""

    def __init__(self, context: Context) -> None:
        self._context, ctx = context, context.ctx
        self._corners = ctx.buffer(struct.pack("6f", -1, -1, 3, -1, -1, 3))
        self._built: OrderedDict[str, _Built] = OrderedDict()
        # It overrides the filters of a caller's texture, some of which would make it read as black.
        self.sampler = ctx.sampler(filter=(moderngl.NEAREST,) * 2, repeat_x=False, repeat_y=False)
        context.keep_srgb_bytes(self.sampler)

    @staticmethod
    def of(context: Context) -> _Programs:
        programs: _Programs = context.cache.get(_Programs) or context.cache.setdefault(
            _Programs, _Programs(context)
        )
        return programs

    def get(self, user: Launch, dialect: str) -> _Built:
        text = user.shader.text
        if text not in self._built:
            self._free([old for old, built in self._built.items() if not built.users][:-_MOST_UNUSED])
            self._built[text] = self._build(user.shader, dialect)
            self._free(list(self._built)[:-_MOST_PROGRAMS])
        self._built.move_to_end(text)
        self._built[text].users.add(user)
        return self._built[text]

    def _free(self, texts: Iterable[str]) -> None:
        for text in texts:
            triangle = self._built.pop(text).triangle
            self._context.later(triangle, triangle.program)

    def _build(self, shader: Shader, dialect: str) -> _Built:
        ctx = self._context.ctx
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
        return _Built(
            ctx.vertex_array(program, [(self._corners, "2f", "corner")]), uniforms, weakref.WeakSet()
        )


def _values(uniforms: Iterable[Uniform], numbers: Mapping[Any, Any]) -> list[tuple[str, Any]]:
    evaluate, values = Evaluator(numbers), []
    for name, formula, type, limit in uniforms:
        value = evaluate(formula)
        if limit is not None and abs(value) > limit:
            raise Unsupported(
                f"a coordinate or a size is {value}, and its shader is exact only up to {limit}"
            )
        values.append((name, const(value, _UNIFORM_TYPES[type]).attr))
    return values


class Launch:
    """The draws of one shader into one texture. What no Param changes is worked out once, here."""

    def __init__(
        self,
        shader: Shader,
        dialect: str,
        draws: Iterable[tuple[Box, Numbers]],
        numbers: Numbers,
        runtime_params: Set[Key],
    ) -> None:
        self.shader, self._dialect = shader, dialect
        self._varying = [uniform for uniform in shader.uniforms if uses_any(uniform.value, runtime_params)]
        steady = [uniform for uniform in shader.uniforms if uniform not in self._varying]
        self._draws = []
        for ((x, width), (y, height)), own in draws:
            viewport, known = (x, y, width, height), numbers | own
            values = [("viewport", viewport), *_values(steady, known)]
            self._draws.append((viewport, values, known if self._varying else {}))

    def draw(self, context: Context, target: Texture, sources: Sequence[Texture], params: Numbers) -> None:
        programs = _Programs.of(context)
        triangle, uniforms, _ = programs.get(self, self._dialect)
        try:
            framebuffer = target.framebuffer
        except moderngl.Error as error:
            raise InputError(
                f"this device cannot draw to a {target.format.code} texture of {target.native.components} "
                f"components ({error}); pass one of 1, 2 or 4 as out"
            ) from error
        for unit, source in enumerate(sources):
            source.native.use(unit)
            programs.sampler.use(unit)
        framebuffer.use()
        for viewport, values, known in self._draws:
            framebuffer.viewport = viewport
            for name, value in values + _values(self._varying, known | params) if self._varying else values:
                if name in uniforms:
                    uniforms[name].value = value
            triangle.render(moderngl.TRIANGLES, 3)
