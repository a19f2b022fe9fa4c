"""Checks that a lowered Program takes exactly the arguments that its callers will pass."""

from __future__ import annotations

from collections.abc import Iterator

from pipe.errors import PipeError
from pipe.graph.pipeline import Pipeline
from pipe.graph.stage import Source
from pipe.lower.loops.storage import value_names
from pipe.lower.program import Program
from pipe.schedule.storage import stored_type


def _faults(program: Program, signature: Pipeline) -> Iterator[str]:
    arrays: list[Source] = [*signature.images, *signature.outputs]
    passed = [
        (name, stored_type(type), array.dimensions)
        for array in arrays
        for name, type in zip(value_names(array), array.types)
    ]
    taken = [(buffer.name, buffer.type, len(buffer.strides)) for buffer in program.externals]
    if taken != passed:
        yield f"the code takes the arrays {taken}, but a call passes {passed}"
    inputs = program.externals[: len(signature.images)]
    parameters = {(("param", parameter.name), parameter.type) for parameter in signature.parameters}
    for kernel in program.kernels:
        for buffer in kernel.buffers:
            if buffer.memory == "external" and buffer not in program.externals:
                yield f"the kernel {kernel.name!r} takes an array {buffer.name!r} that no call passes"
            if buffer in inputs and buffer in kernel.written:
                yield f"the kernel {kernel.name!r} would write to the input {buffer.name!r}"
        for param in kernel.params:
            if (param.attr, param.type) not in parameters:
                yield f"the kernel {kernel.name!r} takes a Param {param.attr[1]!r} that no call passes"


def verify_arguments(program: Program, signature: Pipeline) -> None:
    """Refuses a Program that would mistake one argument for another, or write to an input.

    `signature` is the pipeline as `compile` saw it, before any scheduling.
    """
    for fault in _faults(program, signature):
        raise PipeError(f"{fault}, so nothing was run; this is a fault in pipe's compiler: please report it")
