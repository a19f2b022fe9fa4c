"""The statements of a host program that draw, upload and download the `box` of one surface."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from functools import partial

from pipe.backends.opengl.atlas import held_atlas
from pipe.backends.opengl.capabilities import Formats, ShaderRenderer, passes_of
from pipe.backends.opengl.footprints import flag, hold
from pipe.backends.opengl.formats import WIDE
from pipe.backends.opengl.operations import CopyBox, Draw, NewTexture
from pipe.backends.opengl.renderer.emit import Shader
from pipe.graph.pipeline import Pipeline
from pipe.ir.node import FALSE, ONE, TRUE, ZERO, Node
from pipe.ir.simplify import all_of, cast, select
from pipe.ir.types import INDEX
from pipe.lower.host import program as host
from pipe.lower.program import Buffer, Program, loops_in
from pipe.lower.shaders.fragments import RenderPass
from pipe.lower.shaders.surfaces import PLANE, Surface, texture_number
from pipe.lower.shaders.wide_texels import WideTexel

_FEWEST_WIDE_PIXELS = 1 << 18
"""Below this many pixels, wide texels would not repay their longer build."""


def is_large(each: RenderPass) -> Node:
    """Whether a pass draws enough pixels for wide texels to pay."""
    return math.prod((span.extent for span in each.surface.whole.spans[:2]), start=ONE) >= _FEWEST_WIDE_PIXELS


def is_exact(shader: Shader) -> Node:
    """Returns the condition that a shader's uniforms are small enough for exact results."""
    limited = [(cast(INDEX, each.value), each.limit) for each in shader.uniforms if each.limit is not None]
    return all_of([(value <= limit) & (value >= -limit) for value, limit in limited])


class Drawer:
    def __init__(
        self, renderer: ShaderRenderer, program: Program, pipeline: Pipeline, resident: Mapping[Buffer, Node]
    ) -> None:
        """`resident` tells whether each of the caller's arrays is a texture."""
        self.renderer, self.program, self._resident = renderer, program, resident
        passes, inputs = passes_of(program), program.externals[: len(pipeline.images)]
        self.surfaces = list({surface: None for each in passes for surface in (*each.reads, each.surface)})
        self._shaders_own = {*inputs, *(buffer for each in passes for buffer in each.written)}
        self._on_host = {*resident, *(b for k in program.kernels if k.device == "cpu" for b in k.buffers)}
        textured = {buffer for surface in self.surfaces for buffer in surface.storage.buffers}
        self.carried: set[Buffer] = set()
        """The buffers that loops hand from step to step in textures. The CPU fetches them on demand."""
        for loop in loops_in(program.work):
            self._on_host.update(loop.flags, *loop.carried)
            self.carried.update(*(p for p in loop.carried if p[0] in textured and p[1] in self._shaders_own))
        self._on_host -= self.carried
        self.cases: list[tuple[Node, Formats]] = [(TRUE, {})]
        """Pairs of a condition and the textures' formats under it. Exactly one condition holds."""
        self.wide: dict[RenderPass, Node] = {}
        """The condition under which each pass draws wide texels. It implies the first of `cases`."""

    def is_callers(self, surface: Surface) -> Node:
        """Whether shaders use the caller's textures for a surface as they are."""
        buffers = surface.storage.buffers
        if surface.long != [0, 1] or not self._shaders_own.issuperset(buffers):
            return FALSE
        return all_of([self._resident.get(buffer, FALSE) for buffer in buffers])

    def is_wanted_on_host(self, surface: Surface) -> bool:
        return not self._on_host.isdisjoint(surface.storage.buffers)

    def _by_case(self, write: Callable[[Formats], Iterator[host.Statement]]) -> host.Block:
        blocks = [tuple(write(formats)) for _, formats in self.cases]
        if all(block == blocks[0] for block in blocks):
            return blocks[0]
        return tuple(
            each for (condition, _), block in zip(self.cases, blocks) for each in host.when(condition, *block)
        )

    def _copies(self, surface: Surface, to_device: bool) -> Iterator[host.Statement]:
        box = surface.box()
        starts = [span.low - stored.low for span, stored in zip(box, surface.storage.spans)]
        extents = tuple(span.extent for span in box)
        for value, buffer in enumerate(surface.storage.buffers):
            offset = sum((start * stride for start, stride in zip(starts, buffer.strides)), ZERO)
            yield CopyBox(surface, value, to_device, offset, extents, held_atlas(surface, value))

    def download(self, surface: Surface) -> host.Block:
        own = [buffer for buffer in surface.storage.buffers if buffer not in self._resident]
        return *(host.Allocate(host.Place(b, False), b.size) for b in own), *self._copies(surface, False)

    def upload(self, surface: Surface, is_needed: Node) -> host.Block:
        def textures(formats: Formats) -> Iterator[host.Statement]:
            for value, buffer in enumerate(surface.storage.buffers):
                size = buffer.type.bytes() if self.renderer.glsl.has_only_bytes else 1
                components = len(surface.planes(value)[0]) * size
                format = self.renderer.format(buffer, formats)
                yield NewTexture(buffer, *held_atlas(surface, value)[:2], components, format)

        return *self._by_case(textures), *host.when(is_needed, *self._copies(surface, True))

    def draw(self, each: RenderPass) -> host.Block:
        """Draws into new textures, or the caller's."""
        is_wide, body = self.wide.get(each, FALSE), self._by_case(partial(self._shaded, each))
        if is_wide is not FALSE:
            wide = self._shaded(each, {**self.cases[0][1], each.surface.storage.buffers[0]: WIDE})
            body = *host.when(is_wide, *wide), *host.when(~is_wide, *body)
        return hold(each.surface), *body

    def _shaded(self, each: RenderPass, formats: Formats) -> Iterator[host.Statement]:
        surface, is_callers = each.surface, self.is_callers(each.surface)
        channels = len(surface.channels)
        components = 4 if self.renderer.glsl.has_only_bytes or channels == 3 else channels
        draws: list[host.Statement] = []
        for value, buffer in enumerate(surface.storage.buffers):
            width, height, size, _ = held_atlas(surface, value)
            format = self.renderer.format(buffer, formats)
            if format.is_wide and (texel := WideTexel.of(surface)):
                width, components = texel.in_a_row(size[0]), texel.words
                size = width, height
            yield from host.when(~is_callers, NewTexture(buffer, width, height, components, format))
            for shader in self.renderer.shaders(each, self.program, formats):
                draws += self._slices(surface, shader, size) if shader.value == value else ()
        yield from host.when(flag("has_need", surface), *draws)

    def _slices(self, surface: Surface, shader: Shader, size: tuple[Node, Node]) -> host.Block:
        """Draws each slice of one plane. A tile lies at its own place in a texture of the caller's."""
        box, corner = surface.box(), (texture_number("corner", 0), texture_number("corner", 1))
        starts = [ZERO, ZERO]
        if (is_callers := self.is_callers(surface)) is not FALSE:
            starts = [select(is_callers, box[d].low - surface.storage.spans[d].low, 0) for d in (0, 1)]
        for d, *steps in held_atlas(surface, shader.value).steps:
            index = ZERO + shader.plane if d == PLANE else texture_number("slice", d)
            starts = [start + step * index for start, step in zip(starts, steps)]
        limit = min((each.limit for each in shader.uniforms if each.limit is not None), default=0)
        reason = f"a coordinate or a size is too large, and its shader is exact only up to {limit}"
        body: host.Block = (
            host.Assign(tuple(zip(corner, starts))),
            *[host.Require(is_exact(shader), surface.name, (reason,))] * bool(limit),
            Draw(shader, surface.storage.buffers[shader.value], (*corner, *size)),
        )
        for d in surface.long[2:]:
            body = (host.For(texture_number("slice", d), box[d].extent, body),)
        return body
