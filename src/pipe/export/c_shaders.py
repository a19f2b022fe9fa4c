"""The part of the C host that describes a pipeline's shaders, surfaces and passes."""

from __future__ import annotations

from collections.abc import Iterator

from pipe.analysis.arguments import Key
from pipe.analysis.regions import Region
from pipe.backends.opengl.renderer.emit import Shader, vertex_shader
from pipe.backends.portable.emit import slot_member
from pipe.export.c_formulas import Formulas
from pipe.export.c_steps import bindings_of, declare_stages, launch
from pipe.export.drawing import Drawing, Use, is_exact, uniform_value
from pipe.export.interface import Interface
from pipe.export.kernels import Kernels, ShaderFile
from pipe.export.passes import Passes
from pipe.export.targets import Destination
from pipe.export.text import c_array, c_comment, c_lines, c_string, wrapped
from pipe.export.variants import Exported
from pipe.ir.types import Type
from pipe.lower.shaders.fragments import Pass
from pipe.lower.shaders.surfaces import PLANE, Surface


def opengl_slots(destination: Destination, variants: list[Exported], kernels: Kernels) -> dict[str, object]:
    """For `opengl_types.c`."""
    glsl = destination.machine.shaders
    assert glsl is not None
    drawings = [variant.drawing for variant in variants if variant.drawing]
    shaders = [each.shader for each in kernels.shader_files]
    most = {
        "most_surfaces": [len(drawing.surfaces) for drawing in drawings],
        "most_steps": [len(variant.program.kernels) for variant in variants],
        "most_values": [len(s.storage.buffers) for drawing in drawings for s in drawing.surfaces],
        "most_samplers": [len(shader.samplers) for shader in shaders],
        "most_uniforms": [len(shader.uniforms) for shader in shaders],
    }
    return {slot: max([1, *counts]) for slot, counts in most.items()} | {
        "glsl": glsl.dialect[:3],
        "table_row": glsl.table_row,
        "largest_texture": destination.max_texture_size,
        "program_count": len(shaders),
        "vertex_shader": ",\n".join([*c_lines(vertex_shader(glsl.dialect)), "NULL"]),
    }


def program_spec(each: ShaderFile) -> str:
    def names(listed: list[str]) -> str:
        return f"(const char *const[]){{{wrapped([*map(c_string, listed), 'NULL'])}}}"

    shader = each.shader
    fields = [
        f".number = {each.number}",
        f'.file = "{each.file}"',
        f".lines = source_{each.number}",
        f".samplers = {names([sampler.name for sampler in shader.samplers])}",
        f".uniforms = {names([uniform.name for uniform in shader.uniforms])}",
        f'.uniform_types = "{"".join(uniform.type[0] for uniform in shader.uniforms)}"',
    ]
    source = c_array(f"char *const source_{each.number}[]", [*c_lines(shader.text), "NULL"])
    return f"{source}\n" + c_array(f"struct program_spec program_{each.number}", fields)


class _FrameFormulas(Formulas):
    """They may use the numbers of a draw too."""

    def __init__(self, interface: Interface, drawing: Drawing) -> None:
        super().__init__(interface)
        self._surfaces = [surface.name for surface in drawing.surfaces]

    def _number(self, key: Key, type: Type) -> tuple[str, str]:
        match key:
            case ("slice" | "corner" as what, index):
                return f"frame->{what}[{index}]", what
            case ("box_min" | "box_extent" as what, name, d):
                member = f"seen.{'min' if what == 'box_min' else 'extent'}[{d}]"
            case ("width" | "height" as what, name, value):
                member = f"atlas[{value}].{what}"
            case ("across" | "down" as what, name, value, d):
                member = f"atlas[{value}].{what}[{'PLANE' if d == PLANE else d}]"
            case _:
                return super()._number(key, type)
        return f"frame->surface[{self._surfaces.index(name)}].{member}", f"{name[:24]} {what}"

    def set_box(self, place: str, region: Region) -> None:
        parts = [[span.low for span in region.spans], [span.extent for span in region.spans]]
        lists = "".join(f", {{{', '.join(map(self, part)) or 0}}}" for part in parts)
        self.line(f"{place} = (struct box){{{self(region.used)}{lists}}};")


class ShaderVariant:
    def __init__(self, interface: Interface, variant: Exported, kernels: Kernels) -> None:
        assert variant.drawing is not None
        self._interface, self._variant, self._kernels = interface, variant, kernels
        self._drawing, self._passes = variant.drawing, Passes(interface, variant.program)
        self._functions: list[str] = []

    def _code(self) -> _FrameFormulas:
        return _FrameFormulas(self._interface, self._drawing)

    def _define(self, code: Formulas, returns: str, role: str, parameters: str, result: str | None) -> str:
        name = f"{self._variant.name}_{role}_{len(self._functions)}"
        self._functions.append(code.function(f"{returns} {name}({parameters})", result))
        return name

    def _surface_spec(self, surface: Surface) -> str:
        program, buffers = self._variant.program, surface.storage.buffers
        on_host = {b for kernel in program.kernels if kernel.device == "cpu" for b in kernel.buffers}
        uses = [use for p in self._drawing.passes if p.surface is surface for use in self._drawing.shaders(p)]
        values = [
            f"{{{self._passes.buffers[b].number}, {b.type.bytes()}, {self._drawing.kind(b).upper()}, "
            f"{str(b in self._drawing.float_outputs).lower()}}}"
            for b in buffers
        ]
        fields = [
            c_string(surface.name),
            surface.source.dimensions,
            -1 if surface.channel is None else surface.channel,
            surface.channels[0],
            len(surface.channels),
            str(not {*on_host, *program.externals}.isdisjoint(buffers)).lower(),
            str(any(use.use == "wide" for use in uses)).lower(),
            len(buffers),
            f"{{{', '.join(values)}}}",
        ]
        return f"{{{', '.join(map(str, fields))}}}"

    def _uniforms(self, shader: Shader) -> str:
        code = self._code()
        for i, uniform in enumerate(shader.uniforms):
            value = uniform_value(uniform)
            code.line(f"values[{i}].{slot_member(value.type)} = {code(value)}; /* {uniform.name} */")
        parameters = "const struct call *call, const struct frame *frame, slot *values"
        return self._define(code, "bool", "uniforms", parameters, code(is_exact(shader)))

    def _shader(self, use: Use) -> str:
        shader, surfaces = use.shader, self._drawing.surfaces
        samplers = ", ".join(f"{{{surfaces.index(s.surface)}, {s.value}}}" for s in shader.samplers)
        return (
            f"{{&program_{self._kernels.shader_file(shader).number}, {shader.value}, {shader.plane}, "
            f"FOR_{use.use.upper()}, {{{samplers or '{0, 0}'}}}, {self._uniforms(shader)}}}"
        )

    def _draws(self, each: Pass) -> list[str]:
        code, surfaces, uses = self._code(), self._drawing.surfaces, self._drawing.shaders(each)
        for i, region in enumerate(each.reads.values()):
            code.set_box(f"reads[{i}]", region)
        parameters = "const struct call *call, const struct frame *frame, struct box *reads"
        sources = ", ".join(str(surfaces.index(source)) for source in each.reads)
        return [
            f".surface = {surfaces.index(each.surface)}",
            f".source_count = {len(each.reads)}, .sources = (const int[]){{{sources or 0}}}",
            f".find_reads = {self._define(code, 'void', 'reads', parameters, None)}",
            f".shader_count = {len(uses)}, .shaders = (const struct shader[]){{"
            + ",".join(f"\n         {self._shader(use)}" for use in uses)
            + "}",
        ]

    def _steps(self) -> Iterator[str]:
        for step in self._passes.passes:
            kernel, fields = step.kernel, [f".bindings = {bindings_of(step.kernel, self._passes)}"]
            if isinstance(kernel, Pass):
                fields += self._draws(kernel)
            else:
                code = self._code()
                launch(code, kernel, self._passes, self._kernels[kernel])
                fields.append(
                    f".on_cpu = {self._define(code, 'pipe_status', 'cpu', 'struct call *call', 'PIPE_OK')}"
                )
            yield f"/* {c_comment(kernel.name)} */\n    {{" + ",\n     ".join(fields) + "}"

    def _compute(self) -> str:
        code, name, surfaces = self._code(), self._variant.name, self._drawing.surfaces
        code.enforce(self._variant.checks)
        code.line(f'call->context->variant = "{name}";')
        declare_stages(code, [buffer for step in self._passes.passes for buffer in step.makes], self._passes)
        code.line(f"struct surface *surface = declare_surfaces(call, {name}_surfaces, {len(surfaces)});")
        for s, surface in enumerate(surfaces):
            code.line(f"\n/* {c_comment(surface.name)} */")
            code.set_box(f"surface[{s}].whole", surface.whole)
            code.set_box(f"surface[{s}].stored", Region(tuple(surface.storage.spans)))
            for value, buffer in enumerate(surface.storage.buffers):
                for d, stride in enumerate(buffer.strides):
                    code.line(f"surface[{s}].stride[{value}][{d}] = {code(stride)};")
        result = f"run_steps(call, {name}_steps, {len(self._passes.passes)})"
        return code.function(f"pipe_status compute_{name}(struct call *call)", result)

    def parts(self) -> Iterator[str]:
        name, steps = self._variant.name, list(self._steps())
        yield from self._functions
        yield c_array(
            f"struct surface_spec {name}_surfaces[]", list(map(self._surface_spec, self._drawing.surfaces))
        )
        yield c_array(f"struct step {name}_steps[]", steps)
        yield self._compute()
