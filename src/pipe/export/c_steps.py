"""Writes the C that runs a variant's kernels in order."""

from __future__ import annotations

from collections.abc import Sequence

from pipe.backends.portable.emit import slot_member
from pipe.export.c_formulas import Formulas
from pipe.export.interface import Interface
from pipe.export.kernels import Code, Kernels, arguments
from pipe.export.passes import Passes
from pipe.export.text import c_comment, wrapped
from pipe.export.variants import Exported
from pipe.lower.program import Buffer, Kernel


def declare_stages(code: Formulas, buffers: Sequence[Buffer], passes: Passes) -> None:
    for buffer in buffers:
        number, name = passes.buffers[buffer]
        size = f"{code(buffer.size)}, {buffer.type.bytes()}"
        code.line(f"declare_stage(call, {number}, {size}); /* {c_comment(name)} */")


def bindings_of(kernel: Kernel, passes: Passes) -> str:
    bindings = [
        f"{{{'WRITES' if buffer in kernel.written else 'READS'}, {passes.buffers[buffer].number}}}"
        for buffer in kernel.buffers
    ]
    return f"(const struct binding[]){{{wrapped([*bindings, '{END, 0}'])}}}"


def launch(code: Formulas, kernel: Kernel, passes: Passes, compiled: Code) -> None:
    on_cpu = kernel.device == "cpu"
    wide = on_cpu or compiled.variant.program.wide
    slots = [f"{{.{slot_member(value.type, wide)} = {code(value)}}}" for value in arguments(kernel)]
    parts = [
        f"run_on_cpu(call, {compiled.entry}" if on_cpu else f"run_on_device(call, &kernel_{compiled.number}",
        bindings_of(kernel, passes),
        f"(slot[]){{{wrapped(['{0}'] * (on_cpu or not slots) + slots)}}}",
    ]
    if not on_cpu:
        parts.append(f"(const int64_t[]){{{', '.join(map(code, kernel.groups))}}}")
    code.line("TRY(" + ",\n".join(parts).replace("\n", "\n    ") + "));")


def compute_function(interface: Interface, variant: Exported, kernels: Kernels) -> str:
    code, passes = Formulas(interface), Passes(interface, variant.program)
    code.enforce(variant.checks)
    code.line(f'call->context->variant = "{variant.name}";')
    for step in passes.passes:
        code.line(f"\n/* {c_comment(step.kernel.name)} */")
        declare_stages(code, step.makes, passes)
        launch(code, step.kernel, passes, kernels[step.kernel])
        for buffer in step.frees:
            code.line(f"discard_stage(call, {passes.buffers[buffer].number});")
    return code.function(f"pipe_status compute_{variant.name}(struct call *call)")
