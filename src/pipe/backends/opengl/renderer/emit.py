"""Writes the shaders of a pass, in any dialect. It imports no driver."""

from __future__ import annotations

from collections.abc import Mapping, Set
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

from pipe.analysis.arguments import Key, uses_any
from pipe.backends.opengl.formats import TextureFormat
from pipe.backends.opengl.renderer.glsl_100 import Writer100
from pipe.backends.opengl.renderer.glsl_300 import LARGEST_COORDINATE, Writer300, in_32_bits
from pipe.backends.opengl.renderer.int_to_float import IntToFloat
from pipe.backends.opengl.renderer.library import definitions
from pipe.backends.opengl.renderer.writer import Uniform
from pipe.backends.rendering import host_values
from pipe.backends.rendering.names import comment
from pipe.backends.rendering.writer import commented
from pipe.graph.stage import Definition
from pipe.ir.node import Node, Rewriter, var
from pipe.ir.ops import COMPARISONS, Op
from pipe.ir.simplify import cast, compare, make, remake
from pipe.ir.types import F64, INDEX, U8
from pipe.lower.host.hoisting import capture
from pipe.lower.legalize import legalizer
from pipe.lower.program import Block, Buffer, Kernel, Let, map_nodes, nodes_in
from pipe.lower.shaders.fragments import Fragment, RenderPass
from pipe.lower.shaders.surfaces import Surface
from pipe.schedule.shaders import Shaders, UnsupportedInShader

_ON_BOOLS = (Op.AND, Op.OR, Op.XOR, Op.NOT, Op.EQ, Op.NE, Op.SELECT, Op.CAST)


class SamplerUniform(NamedTuple):
    """A shader's sampler, which the host binds to the texture of one value of a surface."""

    name: str
    surface: Surface
    value: int


class Shader(NamedTuple):
    """The fragment shader for one plane of one value of a pass."""

    name: str
    value: int
    plane: int
    text: str
    samplers: tuple[SamplerUniform, ...]
    uniforms: tuple[Uniform, ...]


@dataclass(frozen=True)
class Glsl(Shaders):
    """What a dialect of GLSL can do on a device."""

    target: str = field(default="opengl", kw_only=True)
    uniforms: int = 1024
    """The most scalar uniforms of a fragment shader."""
    has_highp: bool = True
    """Whether a fragment's `highp` floats are IEEE's singles, which GLSL 100 does not promise."""

    @property
    def has_only_bytes(self) -> bool:
        return self.dialect == "100"

    def unsupported_arithmetic(self, definition: Definition) -> str | None:
        if self.has_only_bytes and not self.has_highp:
            return "the device's highp floats have too few bits for exact results"
        body = tuple(Let(var(f" {i}", root.type), root) for i, root in enumerate(definition.roots))
        try:
            _in_dialect(body, self, set())
        except UnsupportedInShader as refusal:
            return refusal.reason
        return None


def _arithmetic_on_bools(old: Node, args: tuple[Node, ...]) -> Node:
    if old.op in _ON_BOOLS or not args or not args[0].type.is_bool():
        return remake(old, args)
    widened = [cast(U8, arg) for arg in args]
    if old.op in COMPARISONS:
        return compare(old.op, *widened)
    return cast(old.type, make(old.op, U8, *widened) & 1)


def _in_dialect(body: Block, shaders: Shaders, runtime_params: Set[Key]) -> tuple[Block, dict[Node, Uniform]]:
    """Rewrites code to use only a dialect's types and ops, and hoists what all fragments share."""
    kernel = capture(Kernel("", "opengl", map_nodes(body, Rewriter(_arithmetic_on_bools))), frozenset())
    if any(part.type is F64 for part in nodes_in(kernel.body)):
        raise UnsupportedInShader("GLSL has no Float(64)")
    if shaders.has_only_bytes:
        floats = IntToFloat(dict(kernel.fixed), runtime_params)
        return floats.block(kernel.body), floats.hoisted
    narrowed = in_32_bits()
    body = map_nodes(map_nodes(kernel.body, narrowed), legalizer({}, strict=False))
    hoisted = {}
    for name, value in kernel.fixed:
        limit = LARGEST_COORDINATE if value.type is INDEX and not uses_any(value, runtime_params) else None
        hoisted[narrowed(name)] = Uniform(host_values.label(value), value, limit)
    return body, hoisted


def _preamble(dialect: str) -> list[str]:
    return [f"#version {dialect}", *["precision highp float;", "precision highp int;"] * (dialect != "330")]


@cache
def vertex_shader(dialect: str) -> str:
    """Returns the vertex shader, which draws one triangle over the whole viewport."""
    lines = ["in vec2 corner;  // of a triangle that covers the viewport", "", "void main() {"]
    if dialect == "100":
        viewport = "uniform vec4 viewport;  // its x, y, width and height, as given to glViewport"
        lines = ["attribute" + lines[0].removeprefix("in"), viewport, "varying vec2 position;", *lines[1:]]
        lines.append("    position = viewport.xy + (corner * 0.5 + 0.5) * viewport.zw;")
    return "\n".join([*_preamble(dialect), *lines, "    gl_Position = vec4(corner, 0.0, 1.0);", "}", ""])


def _summary(each: RenderPass, fragment: Fragment, format: TextureFormat) -> str:
    """Says what a shader computes, and how much of it one fragment does."""
    surface = each.surface
    channels = [str(surface.channels[i]) for i in surface.planes(fragment.value)[fragment.plane]]
    part = "one value"
    if format.is_wide:
        part = "the next bytes of a row, which belong to several pixels"
    elif surface.channel is not None:
        part = f"channel{'s' * (len(channels) > 1)} {', '.join(channels)} of one pixel"
    return f"Computes {surface.storage.buffers[fragment.value].name}. Each fragment writes {part}."


def _shader(
    each: RenderPass,
    fragment: Fragment,
    glsl: Glsl,
    formats: Mapping[Buffer, TextureFormat],
    runtime_params: Set[Key],
) -> Shader:
    values = {b: (source, i) for source in each.reads for i, b in enumerate(source.storage.buffers)}
    target = each.surface.storage.buffers[fragment.value]
    body, hoisted = _in_dialect(fragment.body, glsl, runtime_params)
    writer = (
        Writer100(hoisted, values) if glsl.has_only_bytes else Writer300(hoisted, values, formats, target)
    )
    code = writer.write(body)
    for count, most, what in (
        (len(writer.samplers), glsl.samplers, "textures"),
        (len(writer.uniforms), glsl.uniforms, "uniforms"),
    ):
        if count > most:
            raise UnsupportedInShader(f"its shader would need {count} {what}, and the device has {most}")
    main = "\n".join(["void main() {", f"    {writer.PIXEL}", *code, "}", ""])
    highp = "highp " * (glsl.dialect != "330")  # whose specification gives samplers no precision
    uniforms = [
        (f"uniform {highp}{writer.sampler_type(b)} {name};", f"the texture that holds {b.name}")
        for b, name in writer.samplers.items()
    ]
    uniforms += [(f"uniform {u.type} {u.name};", host_values.explanation(u.value)) for u in writer.uniforms]
    version, *precisions = _preamble(glsl.dialect)
    lines = [version, comment(_summary(each, fragment, formats[target])), *precisions, ""]
    lines += [*commented(uniforms), writer.interface, ""]
    lines += [*filter(None, [definitions(main, glsl.dialect)]), *writer.readers, main]
    planes = len(each.surface.planes(fragment.value))
    return Shader(
        target.name + f".plane{fragment.plane}" * (planes > 1),
        fragment.value,
        fragment.plane,
        "\n".join(lines),
        tuple(SamplerUniform(name, *values[buffer]) for buffer, name in writer.samplers.items()),
        tuple(writer.uniforms),
    )


def emit(
    each: RenderPass, glsl: Glsl, formats: Mapping[Buffer, TextureFormat], runtime_params: Set[Key]
) -> list[Shader]:
    """Writes a pass's shaders, given each buffer's texture format. It may raise UnsupportedInShader."""
    wide = each.wide() if formats[each.surface.storage.buffers[0]].is_wide else None
    fragments = [wide] if wide else each.fragments
    try:
        return [_shader(each, fragment, glsl, formats, runtime_params) for fragment in fragments]
    except UnsupportedInShader as refusal:
        raise UnsupportedInShader(refusal.reason, each.surface.name) from None
