"""The description of an export for hosts in other languages. docs/manifest.md gives its format."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from pipe.analysis.arguments import Key
from pipe.analysis.checks import Check
from pipe.backends.c_writer import argument_type
from pipe.errors import BoundsError, InputError, LimitError
from pipe.export.formulas import json_number, with_formulas
from pipe.export.interface import MEMBERS, Array, Interface
from pipe.export.kernels import Kernels, arguments, local_bytes
from pipe.export.passes import Pass, Passes
from pipe.export.targets import Destination
from pipe.export.text import c_word
from pipe.export.variants import Exported
from pipe.graph.inputs import Image
from pipe.ir.semantics import Array as Pixels
from pipe.ir.types import short_name

ERRORS = {InputError: "input", BoundsError: "bounds", LimitError: "limit"}


def table_data(table: Array) -> Pixels:
    assert isinstance(table.source, Image) and table.source.data is not None
    return table.source.data.ravel()


def _table_file(number: int, table: Array) -> str:
    return f"table{number}.{c_word(table.name, 'table')}.bin"


def table_files(interface: Interface) -> dict[str, bytes]:
    return {
        _table_file(number, table): table_data(table).astype(table.type.dtype.newbyteorder("<")).tobytes()
        for number, table in enumerate(interface.tables)
    }


def _checks(checks: Sequence[Check]) -> list[dict[str, Any]]:
    return [{"holds": c.holds, "error": ERRORS[c.error], "message": joined_text(c.message)} for c in checks]


def joined_text(message: Sequence[Any]) -> list[Any]:
    parts: list[Any] = []
    for part in message:
        if parts and isinstance(part, str) and isinstance(parts[-1], str):
            parts[-1] += part
        else:
            parts.append(part)
    return parts


def _array(array: Array) -> dict[str, Any]:
    return {"name": array.name, "type": short_name(array.type), "dimensions": array.dimensions}


def _interface(interface: Interface) -> dict[str, Any]:
    return {
        "inputs": [_array(array) | {"origin": interface.origins(array)} for array in interface.inputs],
        "params": [
            {"name": param.name, "type": short_name(param.type), "field": interface.fields[param.name]}
            | {part: json_number(getattr(param, part), param.type) for part in ("default", "min", "max")}
            for param in interface.params
        ],
        "outputs": [
            _array(array)
            | {
                "func": array.source.name,
                "window": [s and s._asdict() for s in interface.usual_window(array)],
            }
            for array in interface.outputs
        ],
        "tables": [
            {
                "name": table.name,
                "type": short_name(table.type),
                "count": table_data(table).size,
                "file": _table_file(number, table),
            }
            for number, table in enumerate(interface.tables)
        ],
        "checks": _checks(interface.checks),
    }


def _pass(step: Pass, passes: Passes, kernels: Kernels, variant: Exported) -> dict[str, Any]:
    kernel, code, program = step.kernel, kernels[step.kernel], variant.program
    wide = program.wide or kernel.device == "cpu"
    described: dict[str, Any] = {
        "name": kernel.name,
        "device": kernel.device,
        "file": code.file,
        "entry": code.entry,
        "allocate": [
            {"buffer": passes.buffers[buffer].name, "type": short_name(buffer.type), "count": buffer.size}
            for buffer in step.makes
        ],
        "bindings": [
            {"buffer": passes.buffers[buffer].name, "writes": buffer in kernel.written}
            for buffer in kernel.buffers
        ],
        "arguments": [
            {"type": short_name(argument_type(value.type, wide)), "value": value}
            for value in arguments(kernel)
        ],
    }
    if kernel.device == "opencl":
        described |= {"groups": kernel.groups, "threads": kernel.threads, "local_bytes": local_bytes(kernel)}
        described["rounds_division"] = program.exact_division
    return described | {"free": [passes.buffers[buffer].name for buffer in step.frees]}


def _variant(interface: Interface, variant: Exported, kernels: Kernels) -> dict[str, Any]:
    passes = Passes(interface, variant.program)
    return {
        "name": variant.name,
        "placement": variant.placement,
        "needs": variant.needs,
        "when": variant.when,
        "checks": _checks(variant.checks),
        "passes": [_pass(step, passes, kernels, variant) for step in passes.passes],
    }


def manifest(
    name: str, destination: Destination, interface: Interface, variants: list[Exported], kernels: Kernels
) -> dict[str, Any]:
    def leaf(key: Key) -> list[Any]:
        if key[0] == "param":
            return list(key)
        return [f"array_{MEMBERS[key[0]]}", interface.array_of(key).name, *key[-1:] * (key[0] != "offset")]

    document: dict[str, Any] = {"name": name, "target": destination.kind, "strict": interface.strict}
    if processor := destination.processor:
        document["processor"] = {"triple": processor.triple, "model": processor.name}
    document |= _interface(interface)
    document["variants"] = [_variant(interface, variant, kernels) for variant in variants]
    return with_formulas(document, leaf)
