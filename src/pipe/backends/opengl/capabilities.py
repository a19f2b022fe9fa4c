"""The renderer of OpenGL devices."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pipe.backends.base import Renderer
from pipe.backends.device_image import DeviceImage
from pipe.backends.opengl.formats import WIDE, TextureFormat, natural_format, own_format
from pipe.backends.opengl.renderer.emit import Glsl, Shader, emit
from pipe.errors import InputError
from pipe.ir.types import as_type
from pipe.lower.program import Buffer, Kernel, Program, loops_in
from pipe.lower.shaders.fragments import RenderPass
from pipe.lower.shaders.surfaces import LARGEST_TEXTURE
from pipe.schedule.machine import Cpu, Machine
from pipe.schedule.shaders import UnsupportedInShader

Formats = Mapping[Buffer, TextureFormat]
"""The formats of those textures that are not in `pipe`'s own, such as the caller's."""

_TABLE_ROW = 64
_written = weakref.WeakKeyDictionary[RenderPass, dict[tuple[TextureFormat, ...], list[Shader]]]()


def passes_of(program: Program) -> list[RenderPass]:
    return [kernel for kernel in program.kernels if isinstance(kernel, RenderPass)]


@dataclass(frozen=True)
class ShaderRenderer(Renderer):
    is_cached, takes_dense_arrays = False, False

    glsl: Glsl
    limit: int
    """The longest side of a texture."""

    @staticmethod
    def of(dialect: str, limit: int, samplers: int, uniforms: int, has_highp: bool = True) -> ShaderRenderer:
        limit = min(limit, LARGEST_TEXTURE)
        row = min(_TABLE_ROW, 1 << limit.bit_length() - 1)
        return ShaderRenderer(Glsl(dialect, samplers, row, uniforms=uniforms, has_highp=has_highp), limit)

    def machine(self, cpu: Cpu) -> Machine:
        return Machine(cpu, shaders=self.glsl)

    def format(self, buffer: Buffer, formats: Formats) -> TextureFormat:
        return formats.get(buffer) or own_format(buffer.type, self.glsl.has_only_bytes)

    def shaders(self, each: RenderPass, program: Program, formats: Formats) -> list[Shader]:
        """Renders a pass's shaders for textures of these formats. It may raise UnsupportedInShader."""
        chosen, known = {b: self.format(b, formats) for b in each.buffers}, _written.setdefault(each, {})
        if (key := tuple(chosen.values())) not in known:
            known[key] = emit(each, self.glsl, chosen, program.runtime_params)
        return known[key]

    def can_widen(self, each: RenderPass, program: Program, formats: Formats) -> bool:
        """Whether a pass is quicker with wide texels, which only the host can read."""
        is_read = any(each.surface in other.reads for other in passes_of(program))
        is_read |= any(not each.written.isdisjoint(loop.own) for loop in loops_in(program.work))
        if not self.glsl.has_only_bytes and not is_read and each.wide():
            with suppress(UnsupportedInShader):  # It may need more uniforms.
                return bool(self.shaders(each, program, {**formats, each.surface.storage.buffers[0]: WIDE}))
        return False

    def render(self, kernel: Kernel, program: Program) -> dict[str, str]:
        assert isinstance(kernel, RenderPass)
        return {shader.name: shader.text for shader in self.shaders(kernel, program, {})}

    def check(self, lowered: Callable[[], Program]) -> None:
        for each in passes_of(lowered()):
            self.render(each, lowered())

    def avoiding(self, error: Exception) -> Renderer | None:
        if not isinstance(error, UnsupportedInShader):
            return None
        assert error.stage is not None and error.stage not in dict(self.glsl.refused)
        refused = *self.glsl.refused, (error.stage, error.reason)
        return replace(self, glsl=replace(self.glsl, refused=refused))

    def image_format(self, shape: Sequence[int], dtype: np.dtype[Any], axes: str) -> TextureFormat | None:
        is_image = len(shape) == 2 or (len(shape) == 3 and axes == "image" and shape[2] <= 4)
        fits = is_image and 0 not in shape and max(shape[:2]) <= self.limit
        return natural_format(as_type(dtype), self.glsl.has_only_bytes) if fits else None

    def check_image(self, image: DeviceImage, axes: str) -> None:
        assert isinstance(image._format, TextureFormat)
        if image.ndim == 3 and axes != "image":
            raise InputError('a texture with channels is [x, y, c], so it does not suit axes="reversed"')
        if self.glsl.has_only_bytes and image._format.scale != 255:
            raise InputError(
                f'GLSL 100 takes only 8-bit textures (dtype="f1"), not {image._format.code}; '
                'pass an array, or use glsl="300 es"'
            )
