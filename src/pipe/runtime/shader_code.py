"""The shaders and CPU kernels of one variant. It needs no driver."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property

from pipe.backends.cpu.driver.launch import CpuKernel
from pipe.backends.opengl.formats import Format, own_format
from pipe.backends.opengl.renderer.emit import Glsl, Shader, emit
from pipe.lower.program import Buffer, Kernel
from pipe.lower.shaders.fragments import Pass
from pipe.runtime.compilation import Compilation
from pipe.schedule.shaders import Unsupported


def refusing(glsl: Glsl, refusal: Unsupported) -> Glsl:
    assert refusal.stage is not None and refusal.stage not in dict(glsl.refused)
    return replace(glsl, refused=(*glsl.refused, (refusal.stage, refusal.reason)))


class ShaderCode:
    def __init__(self, compile: Callable[[Glsl], Compilation], glsl: Glsl) -> None:
        """Schedules again without each stage that proves too much for a shader once it is lowered."""
        self._shaders: dict[tuple[Pass, tuple[Format, ...]], list[Shader]] = {}
        while True:
            self.glsl, self.compilation = glsl, compile(glsl)
            try:
                self.passes = [each for each in self.compilation.program.kernels if isinstance(each, Pass)]
                for each in self.passes:
                    self.shaders(each, {})
            except Unsupported as refusal:
                glsl = refusing(glsl, refusal)
                self._shaders.clear()
            else:
                return

    def format(self, buffer: Buffer, given: Mapping[Buffer, Format]) -> Format:
        return given.get(buffer) or own_format(buffer.type, self.glsl.has_only_bytes)

    def shaders(self, each: Pass, given: Mapping[Buffer, Format]) -> list[Shader]:
        """`given` has the formats that are not the usual ones, such as those of the caller's textures."""
        formats = {buffer: self.format(buffer, given) for buffer in each.buffers}
        key = each, tuple(formats.values())
        if key not in self._shaders:
            self._shaders[key] = emit(each, self.glsl, formats, self.compilation.runtime_params)
        return self._shaders[key]

    @cached_property
    def cpu_kernels(self) -> dict[Kernel, CpuKernel]:
        program, cpu, strict = self.compilation.program, self.compilation.machine.cpu, self.compilation.strict
        return {
            kernel: CpuKernel(kernel, cpu, wide=program.wide, strict=strict)
            for kernel in program.kernels
            if not isinstance(kernel, Pass)
        }

    def source(self, given: Mapping[Buffer, Format]) -> dict[str, str]:
        texts: dict[str, str] = {}
        for kernel in self.compilation.program.kernels:
            if isinstance(kernel, Pass):
                texts |= {shader.name: shader.text for shader in self.shaders(kernel, given)}
            else:
                texts[kernel.name] = self.cpu_kernels[kernel].source
        return texts
