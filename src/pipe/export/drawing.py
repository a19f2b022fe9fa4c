"""The surfaces and shaders of a variant, as its hosts see them."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from typing import Literal, NamedTuple

from pipe.backends.opengl.formats import WIDE, Format, natural_format
from pipe.backends.opengl.renderer.emit import Shader
from pipe.backends.opengl.renderer.writer import Uniform
from pipe.errors import LimitError
from pipe.export.interface import MOST_DIMENSIONS
from pipe.ir.node import Node
from pipe.ir.simplify import all_of, cast
from pipe.ir.types import F32, I32, INDEX, U32
from pipe.lower.program import Buffer
from pipe.lower.shaders.fragments import Pass
from pipe.runtime.shader_code import ShaderCode
from pipe.schedule.shaders import Unsupported

_UNIFORM_TYPES = {"float": F32, "int": I32, "uint": U32}


class Use(NamedTuple):
    shader: Shader
    use: Literal["any", "bits", "floats", "wide"]
    """`floats` stands in for `bits` on the caller's float textures. `wide` may stand in for the rest."""


def uniform_value(uniform: Uniform) -> Node:
    return cast(_UNIFORM_TYPES[uniform.type], uniform.value)


def is_exact(shader: Shader) -> Node:
    """Whether its uniforms are small enough for it."""
    limited = [(cast(INDEX, each.value), each.limit) for each in shader.uniforms if each.limit is not None]
    return all_of([(value <= limit) & (value >= -limit) for value, limit in limited])


class Drawing:
    """Float inputs are float textures. Other floats are held as bits, which any device can draw."""

    def __init__(self, code: ShaderCode, for_c: bool) -> None:
        """Only the C host takes textures, and draws wide texels."""
        self._code, self.passes, self._for_c = code, code.passes, for_c
        self.surfaces = list({s: None for each in self.passes for s in (*each.reads, each.surface)})
        externals, inputs = code.compilation.program.externals, len(code.compilation.original.images)
        self._inputs = dict(self._float_formats(externals[:inputs]))
        self.float_outputs = dict(self._float_formats(externals[inputs:] * for_c))
        if wide := next((s for s in self.surfaces if s.source.dimensions > MOST_DIMENSIONS), None):
            raise LimitError(f"{wide.name!r} has over {MOST_DIMENSIONS} dimensions; join some of them")

    def _float_formats(self, buffers: tuple[Buffer, ...]) -> Iterator[tuple[Buffer, Format]]:
        for buffer in buffers:
            if buffer.type.is_float() and (
                format := natural_format(buffer.type, self._code.glsl.has_only_bytes)
            ):
                yield buffer, format

    def kind(self, buffer: Buffer) -> str:
        """What a shader sees in a buffer's textures: `normalized`, `unsigned`, `signed` or `floating`."""
        format = self._code.format(buffer, self._inputs)
        kinds = {"uint": "unsigned", "int": "signed", "float": "floating"}
        return "normalized" if format.scale > 1 else kinds[format.kind]

    def shaders(self, each: Pass) -> list[Use]:
        usual = self._code.shaders(each, self._inputs)
        others = self._code.shaders(each, self._inputs | self.float_outputs)
        uses: list[Use] = []
        for a, b in zip(usual, others):
            uses += [Use(a, "any")] if a.text == b.text else [Use(a, "bits"), Use(b, "floats")]
        is_read = any(each.surface in other.reads for other in self.passes)
        if self._for_c and not self._code.glsl.has_only_bytes and not is_read and each.wide():
            with suppress(Unsupported):  # It may need more uniforms.
                (wide,) = self._code.shaders(each, self._inputs | {each.surface.storage.buffers[0]: WIDE})
                uses.append(Use(wide, "wide"))
        return uses
