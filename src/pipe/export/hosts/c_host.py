"""The C files of an export, and its Makefile."""

from __future__ import annotations

import re

from pipe.backends.opengl.capabilities import ShaderRenderer
from pipe.backends.opengl.renderer.emit import vertex_shader
from pipe.backends.opengl.shared_state import CLIP_DISTANCES, STATE
from pipe.backends.portable.emit import support_source
from pipe.export.hosts.c_formulas import CFunction
from pipe.export.hosts.c_printer import CPrinter, type_code
from pipe.export.interface import ExportedArray, Interface
from pipe.export.kernels import Kernels, arguments
from pipe.export.layouts import least_channels
from pipe.export.targets import Destination
from pipe.export.text import UniqueNames, c_comment, c_lines, c_string, fill
from pipe.export.variants import ROW_ALIGNMENT, Exported
from pipe.graph.inputs import Parameter
from pipe.ir.printer import number_text
from pipe.ir.types import BOOL, F16, F32, F64, I8, I16, I32, I64, U8, U16, U32, U64

_TYPES = BOOL, I8, I16, I32, I64, U8, U16, U32, U64, F16, F32, F64
_OPENGL = ("api", "types", "state", "textures", "context", "draws")
_DEVICE_TEMPLATES = {
    "cpu": ("processors.c", "cpu.c"),
    "cuda": ("libraries.c", "kernels.c", "cuda.c"),
    "opencl": ("libraries.c", "kernels.c", "opencl_api.c", "opencl.c"),
    "opengl": ("libraries.c", *(f"opengl_{part}.c" for part in _OPENGL), "tiles.c"),
}
_TESTABLE = re.compile(r"sse4\.[12]|popcnt|avx2?|fma|bmi2|avx512(f|bw|dq|vl|vbmi)")
"""The processor features that `__builtin_cpu_supports` knows in every compiler."""


def _described(param: Parameter) -> str:
    def text(value: float) -> str:
        return number_text(value, param.type).lower()

    parts = [repr(param.type), "no default" if param.default is None else f"{text(param.default)} by default"]
    ends = (("from", param.min), ("up to", param.max))
    limits = " ".join(f"{word} {text(end)}" for word, end in ends if end is not None)
    return ", ".join(parts + [limits] * bool(limits))


def _state_rows() -> str:
    return "\n".join(
        f"{{{group.version}, {group.kind}, {code:#06x} /* GL_{name} */, 0, {group.neutral}}},"
        for group in (*STATE, CLIP_DISTANCES)
        for name, code in group.codes.items()
    )


class CHost:
    def __init__(
        self,
        name: str,
        destination: Destination,
        interface: Interface,
        variants: list[Exported],
        kernels: Kernels,
    ) -> None:
        self._name, self._destination, self._interface = name, destination, interface
        self._variants, self._kernels, self._code = variants, kernels, CFunction(interface)
        namer = UniqueNames("context", "params", "pipe_buffer", f"{name}_params")
        self._inputs = [namer.in_c(array.name, "input") for array in interface.inputs]
        self._outputs = [namer.in_c(array.name, "output") for array in interface.outputs]

    def files(self) -> dict[str, bytes]:
        texts = {
            f"{self._name}.h": self._header(),
            f"{self._name}.c": self._source(),
            "main.c": self._main(),
            "Makefile": self._makefile(),
        }
        return {name: text.encode() for name, text in texts.items()}

    def _fill(self, template: str, **slots: object) -> str:
        interface, processor = self._interface, self._destination.processor
        return fill(
            template,
            self._name,
            target=f"cpu ({processor.triple}, {processor.name})" if processor else self._destination.kind,
            input_count=len(interface.inputs),
            array_count=len(interface.arrays),
            **slots,
        )

    def _parameters(self, inputs: list[str], outputs: list[str]) -> dict[str, str]:
        def listed(qualifier: str) -> str:
            parts = [f"{self._name}_context *context", *(f"const pipe_buffer *{name}" for name in inputs)]
            parts.append(f"const {self._name}_params *params")
            parts += [f"{qualifier}pipe_buffer *{name}" for name in outputs]
            return "".join(f"\n    {part}," for part in parts).rstrip(",")

        return {"run_parameters": listed("const "), "shape_parameters": listed("")}

    def _header(self) -> str:
        interface = self._interface
        fields = [
            f"{'bool' if p.type.is_bool() else 'float' if p.type is F16 else self._code.type_name(p.type)} "
            f"{interface.fields[p.name]}; /* {c_comment(_described(p))} */"
            for p in interface.params
        ]
        arrays = [
            f"{name}: {'input' if array in interface.inputs else 'output'}, {type_code(array.type)}, "
            f"{array.dimensions} dimension{'s' * (array.dimensions != 1)}"
            for name, array in zip(self._inputs + self._outputs, interface.arrays)
        ]
        return self._fill(
            "NAME.h",
            options=self._fill(f"{self._destination.kind}_options.h"),
            fields="\n".join(fields) or "char unused; /* The pipeline has no Params. */",
            arrays="\n".join(arrays),
            **self._parameters(self._inputs, self._outputs),
        )

    def _source(self) -> str:
        interface, processor = self._interface, self._destination.processor
        kernels = [kernel for variant in self._variants for kernel in variant.program.kernels]
        features = sorted(processor.features if processor else ())
        printer = CPrinter(interface, self._variants, self._kernels)
        slots: dict[str, object] = {
            "numbers": "\n".join(f"int64_t {name};" for name in printer.numbers.values()),
            "type_names": "\n".join(f'case {code}: return "{code}";' for code in map(type_code, _TYPES)),
            "kernel_count": len(self._kernels.on_gpu),
            "most_scalars": max([0, *(len(arguments(code.kernel)) for code in self._kernels.on_gpu)]),
            "features": "\n".join(f'NEED("{each}")' for each in features if _TESTABLE.fullmatch(each)),
        }
        if isinstance(renderer := self._destination.renderer, ShaderRenderer):
            shaders = [each.shader for each in self._kernels.shader_files]
            slots |= {
                "glsl": renderer.glsl.dialect[:3],
                "largest_texture": renderer.limit,
                "program_count": len(shaders),
                "most_samplers": max([1, *(len(shader.samplers) for shader in shaders)]),
                "most_uniforms": max([1, *(len(shader.uniforms) for shader in shaders)]),
                "settings": _state_rows(),
                "vertex_shader": ",\n".join([*c_lines(vertex_shader(renderer.glsl.dialect)), "NULL"]),
            }
        templates = "stack.c", "context.c", "arrays.c", *_DEVICE_TEMPLATES[self._destination.kind]
        defaults = [
            f".{interface.fields[param.name]} = {self._code.constant(param.default, param.type)}"
            for param in interface.params
            if param.default is not None
        ]
        # The user's names could hide the host's own.
        inputs = [f"input{i}" for i in range(len(interface.inputs))]
        outputs = [f"output{i}" for i in range(len(interface.outputs))]
        return self._fill(
            "NAME.c",
            first_stage=len(interface.arrays) + len(interface.tables),
            buffers=",\n".join(printer.buffers.values()),
            most_bindings=max(1, *(len(kernel.buffers) for kernel in kernels)),
            row_alignment=ROW_ALIGNMENT if self._destination.machine.gpu else 1,
            support=support_source(),
            runtime="\n".join(self._fill(template, **slots) for template in templates),
            pipeline="\n\n".join(printer.parts()),
            defaults=", ".join(defaults) or "0",
            array_names=", ".join(inputs + outputs),
            output_names=", ".join(outputs),
            **self._parameters(inputs, outputs),
        )

    def _channels(self, array: ExportedArray) -> int:
        return min(least_channels(self._interface, array), 4) if array.dimensions == 3 else 0

    def _main(self) -> str:
        interface, name = self._interface, self._name
        files = " ".join(f"{word.upper()}.ppm" for word in self._inputs + self._outputs)
        usage = [f"usage: {name} {files}{' [PARAM=VALUE]...' * bool(interface.params)} [size=WxH]"]
        usage += [f"  {param.name}: {_described(param)}" for param in interface.params]
        specs = [
            f"{{{c_string(array.name)}, {type_code(array.type)}, "
            f"{array.dimensions}, {self._channels(array)}}},"
            for array in interface.arrays
        ]
        settings = [
            f"{{{c_string(param.name)}, {type_code(param.type)}, "
            f"FIELD({interface.fields[param.name]}), {str(param.default is None).lower()}}},"
            for param in interface.params
        ]
        arrays = [f"&arrays[{i}]" for i in range(len(interface.arrays))]
        arrays.insert(len(interface.inputs), "params")
        return self._fill(
            "main.c",
            usage="\n".join(c_lines("\n".join(usage))),
            specs="\n".join(specs),
            settings="\n".join(settings) or "/* The pipeline has no Params. */",
            call_arguments=", ".join(["context", *arrays]),
        )

    def _makefile(self) -> str:
        is_native = self._destination.processor is not None
        return self._fill(
            "Makefile",
            objects=f"{self._name}.o" + f" {self._kernels.object_file}" * is_native,
            libraries="-pthread -lm" if is_native else "$(if $(filter Windows_NT,$(OS)),,-ldl) -lm",
        )
