"""Turns each kernel into code, once however many variants share it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

from pipe.backends.buffers.renderer import entry_name
from pipe.backends.cpu.renderer import emit as llvm
from pipe.backends.opengl.renderer.emit import Shader, vertex_shader
from pipe.backends.portable import emit as portable
from pipe.backends.rendering.c_writer import scalar_arguments
from pipe.export.drawing import ShaderUse
from pipe.export.targets import Destination
from pipe.export.text import UniqueNames, c_word
from pipe.export.variants import Exported
from pipe.ir.node import Node
from pipe.lower.program import Kernel, Program
from pipe.lower.shaders.fragments import RenderPass

VERTEX_FILE = "triangle.vert"
_GPU_SUFFIXES = {"cuda": ".cu", "opencl": ".cl"}


@dataclass(frozen=True)
class KernelCode:
    kind: str
    """The language that it is in: `object`, `c`, `cuda` or `opencl`."""
    number: int
    """Its index among the kernels of the same kind."""
    entry: str
    file: str
    source: str
    kernel: Kernel
    variant: Exported
    """The first variant that uses it."""


class ShaderFile(NamedTuple):
    number: int
    file: str
    shader: Shader


def arguments(kernel: Kernel) -> list[Node]:
    """The values that a kernel takes after its buffers."""
    return [value for _, value in scalar_arguments(kernel)]


class Kernels:
    def __init__(self, name: str, destination: Destination, strict: bool, variants: list[Exported]) -> None:
        self._name, self._destination, self._strict = name, destination, strict
        self._files, self._known = UniqueNames(), dict[tuple[str, bool], KernelCode]()
        self._code: dict[Kernel, KernelCode] = {}
        self._shaders: dict[str, ShaderFile] = {}
        for variant in variants:
            for kernel in variant.program.kernels:
                if variant.drawing and isinstance(kernel, RenderPass):
                    for use in variant.drawing.shaders(kernel):
                        self._add_shader(use, variant)
                else:
                    self._code[kernel] = self._add(kernel, variant)
        self.on_gpu = [code for code in self._known.values() if code.kind in _GPU_SUFFIXES]
        self.shader_files = list(self._shaders.values())

    def shader_file(self, shader: Shader) -> ShaderFile:
        return self._shaders[shader.text]

    def _add_shader(self, use: ShaderUse, variant: Exported) -> None:
        if use.shader.text not in self._shaders:
            suffix = f".{use.use}" if use.use in ("floats", "wide") else ""
            file = self._files(f"{variant.name}.{c_word(use.shader.name, 'stage')}{suffix}") + ".frag"
            self._shaders[use.shader.text] = ShaderFile(len(self._shaders), file, use.shader)

    def __getitem__(self, kernel: Kernel) -> KernelCode:
        return self._code[kernel]

    def of_kind(self, kind: str) -> list[KernelCode]:
        return [code for code in self._known.values() if code.kind == kind]

    def files(self) -> dict[str, bytes]:
        found = {code.file: code.source.encode() for code in self.on_gpu}
        found |= {each.file: each.shader.text.encode() for each in self.shader_files}
        if glsl := self._destination.machine.shaders:
            found[VERTEX_FILE] = vertex_shader(glsl.dialect).encode()
        if processor := self._destination.processor:
            from pipe.backends.cpu.driver.jit import link

            native = self.of_kind("object")
            symbols = {f"pipe_{verb}": f"{self._name}_pool_{verb}" for verb in ("open", "close")}
            symbols |= {code.entry: code.entry for code in native}
            found[self.object_file] = link([code.source for code in native], symbols, processor)
        return found

    @property
    def object_file(self) -> str:
        processor = self._destination.processor
        return f"{self._name}_kernels.o" + "bj" * bool(processor and "windows" in processor.triple)

    def _add(self, kernel: Kernel, variant: Exported) -> KernelCode:
        program = variant.program
        kind = kernel.device if kernel.device != "cpu" else "object" if self._destination.processor else "c"
        number = len(self.of_kind(kind))
        entry = entry_name(kernel) if kind in _GPU_SUFFIXES else f"{self._name}_kernel_{number}"
        source = self._emit(kernel, kind, entry, program)
        key = source.replace(f"{entry}(", "(") + kernel.name, program.exact_division
        if key not in self._known:
            file = self.object_file if kind == "object" else f"{self._name}.c"
            if kind in _GPU_SUFFIXES:
                file = self._files(f"{variant.name}.{c_word(kernel.name, 'stage')}") + _GPU_SUFFIXES[kind]
            self._known[key] = KernelCode(kind, number, entry, file, source, kernel, variant)
        return self._known[key]

    def _emit(self, kernel: Kernel, kind: str, entry: str, program: Program) -> str:
        if kind in _GPU_SUFFIXES and (renderer := self._destination.renderer):
            return renderer.render(kernel, program)[kernel.name]
        if kind == "c":
            return portable.emit(kernel, entry, strict=self._strict)
        # As in portable C, the Params go with the other scalars.
        kernel = replace(kernel, params=(), fixed=tuple(scalar_arguments(kernel)))
        cpu = self._destination.machine.cpu
        return llvm.emit(
            kernel,
            wide=program.wide,
            strict=self._strict,
            has_fma=cpu.has_fma,
            features=cpu.features,
            name=entry,
        )
