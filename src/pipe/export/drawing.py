"""The surfaces and shaders of a variant, as its hosts see them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from pipe.backends.opengl.capabilities import Formats, ShaderRenderer, passes_of
from pipe.backends.opengl.drawer import Drawer, is_large
from pipe.backends.opengl.formats import UNIFORM_TYPES, WIDE, natural_format
from pipe.backends.opengl.renderer.emit import Shader
from pipe.backends.opengl.renderer.writer import Uniform
from pipe.errors import LimitError
from pipe.export.interface import MOST_DIMENSIONS
from pipe.graph.pipeline import Pipeline
from pipe.ir.node import FALSE, Node
from pipe.ir.simplify import all_of, cast
from pipe.lower.program import Buffer, Program
from pipe.lower.shaders.fragments import RenderPass


class ShaderUse(NamedTuple):
    shader: Shader
    use: Literal["any", "bits", "floats", "wide"]
    """When it runs. `floats` replaces `bits` for the caller's float textures, and `wide` may replace any."""


def uniform_value(uniform: Uniform) -> Node:
    return cast(UNIFORM_TYPES[uniform.type], uniform.value)


class Drawing(Drawer):
    """A Drawer for exports. Float inputs are float textures, and other floats are held as bits."""

    def __init__(
        self,
        renderer: ShaderRenderer,
        program: Program,
        pipeline: Pipeline,
        resident: Mapping[Buffer, Node],
        for_c: bool,
    ) -> None:
        """Only the C host takes textures, and draws wide texels."""
        super().__init__(renderer, program, pipeline, resident)
        if wide := next((s for s in self.surfaces if s.source.dimensions > MOST_DIMENSIONS), None):
            raise LimitError(f"{wide.name!r} has over {MOST_DIMENSIONS} dimensions; join some of them")
        count = len(pipeline.images)
        self.usual = self._floats(program.externals[:count])
        outputs = self._floats(program.externals[count:] * for_c)
        draws_bits = all_of([~resident[buffer] for buffer in outputs])
        self.cases = [(draws_bits, self.usual), *[(~draws_bits, {**self.usual, **outputs})] * bool(outputs)]
        for each in passes_of(program):
            if for_c and renderer.can_widen(each, program, self.usual):
                self.wide[each] = draws_bits & ~self.is_callers(each.surface) & is_large(each)

    def _floats(self, buffers: Sequence[Buffer]) -> Formats:
        only_bytes = self.renderer.glsl.has_only_bytes
        return {b: f for b in buffers if b.type.is_float() and (f := natural_format(b.type, only_bytes))}

    def shaders(self, each: RenderPass) -> list[ShaderUse]:
        usual, others = (self.renderer.shaders(each, self.program, self.cases[i][1]) for i in (0, -1))
        uses: list[ShaderUse] = []
        for a, b in zip(usual, others):
            uses += (
                [ShaderUse(a, "any")] if a.text == b.text else [ShaderUse(a, "bits"), ShaderUse(b, "floats")]
            )
        if self.wide.get(each, FALSE) is not FALSE:
            formats = {**self.usual, each.surface.storage.buffers[0]: WIDE}
            uses += [
                ShaderUse(shader, "wide") for shader in self.renderer.shaders(each, self.program, formats)
            ]
        return uses
