"""The part of the C host that is this pipeline's own: its tables, kernels, shaders and host program."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from pipe.backends.cuda import nvrtc
from pipe.backends.portable.emit import slot_member
from pipe.backends.rendering.c_writer import argument_type
from pipe.backends.rendering.expressions import UNARY
from pipe.export.hosts.c_formulas import CFunction
from pipe.export.hosts.printer import HostFunction, HostPrinter
from pipe.export.interface import ExportedArray, Interface
from pipe.export.kernels import KernelCode, ShaderFile, arguments
from pipe.export.manifest import table_data
from pipe.export.text import c_array, c_comment, c_lines, c_string, wrapped
from pipe.export.variants import Exported
from pipe.ir.node import Node
from pipe.ir.types import F16, U16, Type, short_name
from pipe.lower.host import program as host
from pipe.lower.program import Kernel


def type_code(type: Type) -> str:
    return f"PIPE_{short_name(type).upper()}"


def _array_spec(array: ExportedArray) -> str:
    flags = ", ".join(str(flag).lower() for flag in (array.has_channels, array.index > 0))
    return f"{{{c_string(array.name)}, {type_code(array.type)}, {array.dimensions}, {flags}}}"


def _table(interface: Interface, number: int, table: ExportedArray) -> str:
    code, data = CFunction(interface), table_data(table)
    type, values = (U16, data.view(np.uint16)) if table.type is F16 else (table.type, data)
    is_plain = not type.is_float() and type.width < 32
    items = [str(int(value)) if is_plain else code.constant(value, type) for value in values.tolist()]
    declaration = f"{code.type_name(type)} table_{number}[]"
    return f"/* {c_comment(table.name)} */\n" + c_array(declaration, [wrapped(items or ["0"])])


def _gpu_kernel(code: KernelCode) -> str:
    kernel, program = code.kernel, code.variant.program
    sizes = "".join(str(argument_type(value.type, program.wide).bytes()) for value in arguments(kernel))
    fields = [
        f".number = {code.number}",
        f'.entry = "{code.entry}"',
        f".lines = source_{code.number}",
        f'.argument_sizes = "{sizes}"',
        f".threads = {{{', '.join(map(str, kernel.threads))}}}",
        f".local_bytes = {kernel.local_bytes}",
        f".rounds_division = {str(program.exact_division).lower()}",
    ]
    text = nvrtc.portable_ptx(code.source, program.exact_division) if code.kind == "cuda" else code.source
    source = c_array(f"char *const source_{code.number}[]", [*c_lines(text), "NULL"])
    return f"/* {code.file} */\n{source}\n" + c_array(f"struct kernel kernel_{code.number}", fields)


def _check_ranges(interface: Interface) -> str:
    code = CFunction(interface)
    for param in interface.params:
        if param.default is None:
            message = c_string(f"Param {param.name!r} has no default, so params must not be NULL")
            code.line(f'if (are_defaults) return fail(call->context, PIPE_ERROR_INPUT, "%s", {message});')
    code.enforce(*interface.range_checks)
    return code.function("pipe_status check_ranges(struct call *call, bool are_defaults)", "PIPE_OK")


def _program_spec(each: ShaderFile) -> str:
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


class CPrinter(HostPrinter):
    def parts(self) -> Iterator[str]:
        interface, kernels = self._interface, self._kernels
        yield c_array("struct array_spec array_specs[]", list(map(_array_spec, interface.arrays)))
        yield from (_table(interface, *numbered) for numbered in enumerate(interface.tables))
        if native := [code.entry for code in kernels.of_kind("object")]:
            yield "\n".join(f"int {entry}(void *const *buffers, const slot *arguments);" for entry in native)
        yield from (f"/* {c_comment(code.kernel.name)} */\n{code.source}" for code in kernels.of_kind("c"))
        yield from map(_gpu_kernel, kernels.on_gpu)
        yield from map(_program_spec, kernels.shader_files)
        yield _check_ranges(interface)
        yield from self.functions

    def _function(self) -> CFunction:
        return CFunction(self._interface, self.number)

    def _invoke(self, code: HostFunction, function: str, *arguments: object) -> None:
        code.line(f"TRY({function}({wrapped(['call', *map(str, arguments)])}));")

    def _list(self, c_type: str, items: Sequence[str]) -> str:
        return f"(const {c_type}[]){{{wrapped(list(items))}}}" if items else "NULL"

    def _record(self, c_type: str, **fields: object) -> str:
        given = wrapped([f".{name} = {value}" for name, value in fields.items()])
        return f"&({c_type})" * bool(c_type) + f"{{{given}}}"

    def _variable(self, name: str, as_reference: bool = False) -> str:
        return "&" * as_reference + f"call->number.{name}"

    def _require(self, code: HostFunction, statement: host.Require) -> None:
        code.line(f"if (!{code(statement.holds, UNARY)}) return give_up(call);")

    def _scalars(self, code: HostFunction, values: Sequence[Node], wide: bool = True) -> list[str]:
        return [f"{{.{slot_member(value.type, wide)} = {code(value)}}}" for value in values]

    def _launch(self, code: HostFunction, kernel: Kernel, buffers: str) -> None:
        compiled, on_cpu = self._kernels[kernel], kernel.device == "cpu"
        slots = self._scalars(code, arguments(kernel), on_cpu or compiled.variant.program.wide)
        if on_cpu:
            given = f"(slot[]){{{wrapped(['{0}', *slots])}}}"
            self._invoke(code, "run_on_cpu", compiled.entry, buffers, given)
        else:
            parts = self._list("slot", slots), self._list("int64_t", list(map(code, kernel.groups)))
            self._invoke(code, "run_on_device", f"&kernel_{compiled.number}", buffers, *parts)

    def _program(self, shader: ShaderFile) -> str:
        return f"&program_{shader.number}"

    def _write_dispatch(self, variants: Sequence[Exported]) -> None:
        code = self._function()
        for number, table in enumerate(self._interface.tables):
            size = table_data(table).nbytes
            code.line(f"declare_table(call, {self.buffers[table.name]}, table_{number}, {size});")
        for variant in variants:
            needs = "".join(f"call->context->device->has_{need} && " for need in variant.needs)
            status = f'run_steps(call, "{variant.name}", compute_{variant.name})'
            status = f"or_else(call, {status}, compute_fallback)" if variant.drawing else status
            if variant.name == "general" and variant is not variants[0] and not variant.drawing:
                status = f"warn_of_general(call), {status}"
            code.line(f"if ({needs}suits_{variant.name}(call))\n    return {status};")
        header = "pipe_status dispatch(struct call *call)"
        self.functions.append(code.function(header, "refuse_channels(call)"))
