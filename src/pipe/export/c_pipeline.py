"""The part of the C host that is this pipeline's own: its tables, kernels, checks and passes."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from pipe.backends.rendering.c_writer import argument_type
from pipe.export.c_formulas import Formulas
from pipe.export.c_shaders import ShaderVariant, program_spec
from pipe.export.c_steps import compute_function
from pipe.export.interface import Array, Interface
from pipe.export.kernels import Code, Kernels, arguments, local_bytes
from pipe.export.manifest import table_data
from pipe.export.text import c_array, c_comment, c_lines, c_string, wrapped
from pipe.export.variants import Exported
from pipe.ir.node import ZERO
from pipe.ir.types import F16, U16, Type, short_name


def type_code(type: Type) -> str:
    return f"PIPE_{short_name(type).upper()}"


def _array_spec(array: Array) -> str:
    flags = ", ".join(str(flag).lower() for flag in (array.has_channels, array.index > 0))
    return f"{{{c_string(array.name)}, {type_code(array.type)}, {array.dimensions}, {flags}}}"


def _table(interface: Interface, number: int, table: Array) -> str:
    code, data = Formulas(interface), table_data(table)
    type, values = (U16, data.view(np.uint16)) if table.type is F16 else (table.type, data)
    is_plain = not type.is_float() and type.width < 32
    items = [str(int(value)) if is_plain else code.constant(value, type) for value in values.tolist()]
    declaration = f"{code.type_name(type)} table_{number}[]"
    return f"/* {c_comment(table.name)} */\n" + c_array(declaration, [wrapped(items or ["0"])])


def _opencl_kernel(code: Code) -> str:
    kernel, program = code.kernel, code.variant.program
    sizes = "".join(str(argument_type(value.type, program.wide).bytes()) for value in arguments(kernel))
    fields = [
        f".number = {code.number}",
        f'.entry = "{code.entry}"',
        f".lines = source_{code.number}",
        f'.argument_sizes = "{sizes}"',
        f".threads = {{{', '.join(map(str, kernel.threads))}}}",
        f".local_bytes = {local_bytes(kernel)}",
        f".rounds_division = {str(program.exact_division).lower()}",
    ]
    source = c_array(f"char *const source_{code.number}[]", [*c_lines(code.source), "NULL"])
    return f"/* {code.file} */\n{source}\n" + c_array(f"struct kernel kernel_{code.number}", fields)


def _check_ranges(interface: Interface) -> str:
    code = Formulas(interface)
    for param in interface.params:
        if param.default is None:
            message = c_string(f"Param {param.name!r} has no default, so params must not be NULL")
            code.line(f'if (are_defaults) return fail(call->context, PIPE_ERROR_INPUT, "%s", {message});')
    code.enforce(interface.range_checks)
    return code.function("pipe_status check_ranges(struct call *call, bool are_defaults)")


def _place_inputs(interface: Interface) -> str:
    code = Formulas(interface)
    for i, array in enumerate(interface.inputs):
        for d, origin in enumerate(interface.origins(array)):
            if origin is not ZERO:
                code.line(f"TRY(move_input(call, {i}, {d}, {code(origin)}));")
    return code.function("pipe_status place_inputs(struct call *call)")


def _size_outputs(interface: Interface) -> str:
    code = Formulas(interface)
    for i, array in enumerate(interface.outputs, len(interface.inputs)):
        for d, span in enumerate(interface.usual_window(array)):
            if span is None:
                code.line(f'TRY(refuse(call, {i}, "has no usual extent in dimension {d}; choose its size"));')
            else:
                code.line(f"TRY(size_dimension(call, {i}, {d}, {code(span.min)}, {code(span.extent)}));")
        code.line(f"lay_out_like_the_input(call, {i});")
    return code.function("pipe_status size_outputs(struct call *call)")


def _check_bounds(interface: Interface) -> str:
    code = Formulas(interface)
    code.enforce(interface.checks)
    return code.function("pipe_status check_bounds(struct call *call)")


def _serves(interface: Interface, variant: Exported) -> str:
    code = Formulas(interface)
    for need in variant.needs:
        code.line(f"if (!call->context->device->has_{need}) return false;")
    for holds in variant.when:
        code.line(f"if (!{code.operand(holds)}) return false;")
    return code.function(f"bool suits_{variant.name}(const struct call *call)", "true")


def _dispatch(interface: Interface, variants: list[Exported]) -> str:
    code = Formulas(interface)
    for number, table in enumerate(interface.tables):
        place = len(interface.arrays) + number
        code.line(f"declare_table(call, {place}, table_{number}, {table_data(table).nbytes});")
    for variant in variants:
        status = f"compute_{variant.name}(call)"
        status = f"or_else(call, {status}, compute_fallback)" if variant.drawing else status
        code.line(f"if (suits_{variant.name}(call)) return {status};")
    return code.function("pipe_status dispatch(struct call *call)", "refuse_channels(call)")


def pipeline_parts(interface: Interface, variants: list[Exported], kernels: Kernels) -> Iterator[str]:
    yield c_array("struct array_spec array_specs[]", list(map(_array_spec, interface.arrays)))
    yield from (_table(interface, *numbered) for numbered in enumerate(interface.tables))
    if native := kernels.of_kind("object"):
        yield "\n".join(f"int {code.entry}(void *const *buffers, const slot *arguments);" for code in native)
    yield from (f"/* {c_comment(code.kernel.name)} */\n{code.source}" for code in kernels.of_kind("c"))
    yield from map(_opencl_kernel, kernels.of_kind("opencl"))
    yield from map(program_spec, kernels.shader_files)
    yield from (write(interface) for write in (_check_ranges, _place_inputs, _size_outputs, _check_bounds))
    for variant in variants:
        yield _serves(interface, variant)
        if variant.drawing:
            yield from ShaderVariant(interface, variant, kernels).parts()
        else:
            yield compute_function(interface, variant, kernels)
    yield _dispatch(interface, variants)
