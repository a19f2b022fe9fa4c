"""The description of an export for hosts in other languages. docs/manifest.md gives its format."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any

from pipe.analysis.arguments import Key
from pipe.analysis.checks import Check
from pipe.analysis.regions import Region
from pipe.backends.opengl.drawer import is_exact
from pipe.backends.rendering.c_writer import argument_type
from pipe.errors import BoundsError, InputError, LimitError
from pipe.export.drawing import Drawing, ShaderUse, uniform_value
from pipe.export.formulas import json_number, with_formulas
from pipe.export.interface import MEMBERS, ExportedArray, Interface
from pipe.export.kernels import VERTEX_FILE, Kernels, arguments
from pipe.export.targets import Destination
from pipe.export.text import c_word
from pipe.export.variants import Exported
from pipe.graph.inputs import Image
from pipe.ir.semantics import Array
from pipe.ir.types import short_name
from pipe.lower.program import Buffer, Kernel, KernelLoop, loops_in
from pipe.lower.shaders.fragments import RenderPass
from pipe.lower.shaders.surfaces import Surface

ERRORS = {InputError: "input", BoundsError: "bounds", LimitError: "limit"}


def table_data(table: ExportedArray) -> Array:
    assert isinstance(table.source, Image) and table.source.data is not None
    return table.source.data.ravel()


def _table_file(number: int, table: ExportedArray) -> str:
    return f"table{number}.{c_word(table.name, 'table')}.bin"


def table_files(interface: Interface) -> dict[str, bytes]:
    return {
        _table_file(number, table): table_data(table).astype(table.type.dtype.newbyteorder("<")).tobytes()
        for number, table in enumerate(interface.tables)
    }


def _checks(checks: Sequence[Check]) -> list[dict[str, Any]]:
    return [{"holds": c.holds, "error": ERRORS[c.error], "message": _joined_text(c.message)} for c in checks]


def _joined_text(message: Sequence[Any]) -> list[Any]:
    runs = groupby(message, lambda part: isinstance(part, str))
    return [part for is_text, run in runs for part in (["".join(run)] if is_text else run)]


def _array(array: ExportedArray) -> dict[str, Any]:
    return {"name": array.name, "type": short_name(array.type), "dimensions": array.dimensions}


def _output(interface: Interface, array: ExportedArray) -> dict[str, Any]:
    window = [span and span._asdict() for span in interface.usual_window(array)]
    return _array(array) | {"func": array.source.name, "window": window}


def _table(number: int, table: ExportedArray) -> dict[str, Any]:
    count, file = table_data(table).size, _table_file(number, table)
    return {"name": table.name, "type": short_name(table.type), "count": count, "file": file}


def _interface(interface: Interface) -> dict[str, Any]:
    return {
        "inputs": [_array(array) | {"origin": interface.origins(array)} for array in interface.inputs],
        "params": [
            {"name": param.name, "type": short_name(param.type), "field": interface.fields[param.name]}
            | {part: json_number(getattr(param, part), param.type) for part in ("default", "min", "max")}
            for param in interface.params
        ],
        "outputs": [_output(interface, array) for array in interface.outputs],
        "tables": [_table(number, table) for number, table in enumerate(interface.tables)],
        "checks": _checks(interface.checks),
    }


def _region(region: Region) -> dict[str, Any]:
    return {"used": region.used, "box": [{"min": span.low, "extent": span.extent} for span in region.spans]}


def _surface(surface: Surface, drawing: Drawing, names: Mapping[Buffer, str]) -> dict[str, Any]:
    channels = {"dimension": surface.channel, "min": surface.channels[0], "extent": len(surface.channels)}
    return {
        "name": surface.name,
        "channels": None if surface.channel is None else channels,
        "whole": _region(surface.whole),
        "stored": [span.low for span in surface.storage.spans],
        "values": [
            {
                "buffer": names[buffer],
                "type": short_name(buffer.type),
                "kind": drawing.renderer.format(buffer, drawing.usual).sampled,
                "strides": buffer.strides,
            }
            for buffer in surface.storage.buffers
        ],
    }


def _shader(use: ShaderUse, kernels: Kernels) -> dict[str, Any]:
    shader = use.shader
    return {
        "file": kernels.shader_file(shader).file,
        "value": shader.value,
        "plane": shader.plane,
        "use": use.use,
        "samplers": [{"name": s.name, "surface": s.surface.name, "value": s.value} for s in shader.samplers],
        "uniforms": [{"name": u.name, "type": u.type, "value": uniform_value(u)} for u in shader.uniforms],
        "exact": is_exact(shader),
    }


def _work(kernel: Kernel, kernels: Kernels, variant: Exported) -> dict[str, Any]:
    if variant.drawing and isinstance(kernel, RenderPass):
        return {
            "reads": [{"surface": source.name, **_region(region)} for source, region in kernel.reads.items()],
            "shaders": [_shader(use, kernels) for use in variant.drawing.shaders(kernel)],
        }
    wide = variant.program.wide or kernel.device == "cpu"
    scalars = [{"type": short_name(argument_type(v.type, wide)), "value": v} for v in arguments(kernel)]
    code = kernels[kernel]
    work: dict[str, Any] = {"file": code.file, "entry": code.entry, "arguments": scalars}
    if kernel.device != "cpu":
        work |= {"groups": kernel.groups, "threads": kernel.threads, "local_bytes": kernel.local_bytes}
        work["rounds_division"] = variant.program.exact_division
    return work


def _pass(
    item: Kernel | KernelLoop, names: Mapping[Buffer, str], kernels: Kernels, variant: Exported
) -> dict[str, Any]:
    """Describes a kernel or a loop. What is inside a loop neither allocates nor frees."""
    work, externals = variant.program.work, variant.program.externals
    users = {b: [each for each in work if b in each.buffers] for b in item.buffers if b not in externals}
    made, freed = ([buffer for buffer in users if users[buffer][end] is item] for end in (0, -1))
    if isinstance(item, KernelLoop):
        device, details = (
            "host",
            {
                "counter": item.counter.attr[1],
                "count": item.count,
                "carried": [{"state": names[state], "next": names[new]} for state, new in item.carried],
                "step": [_pass(each, names, kernels, variant) for each in item.step],
                "test": [_pass(each, names, kernels, variant) for each in item.test],
                "flags": [names[buffer] for buffer in item.flags],
                "period": item.period,
            },
        )
    else:
        bindings = [{"buffer": names[b], "writes": b in item.written} for b in item.buffers]
        device, details = item.device, {"bindings": bindings, **_work(item, kernels, variant)}
    return {
        "name": item.name,
        "device": device,
        "allocate": [{"buffer": names[b], "type": short_name(b.type), "count": b.size} for b in made],
        **details,
        "free": [names[buffer] for buffer in freed],
    }


def _variant(interface: Interface, variant: Exported, kernels: Kernels) -> dict[str, Any]:
    names, drawing = interface.buffer_names(variant.program), variant.drawing
    return {
        "name": variant.name,
        "placement": dict(variant.compilation.placement),
        "needs": variant.needs,
        "when": variant.when,
        "checks": _checks(variant.checks),
        **({"surfaces": [_surface(each, drawing, names) for each in drawing.surfaces]} if drawing else {}),
        "passes": [_pass(item, names, kernels, variant) for item in variant.program.work],
    }


def manifest(
    name: str, destination: Destination, interface: Interface, variants: list[Exported], kernels: Kernels
) -> dict[str, Any]:
    def leaf(key: Key) -> list[Any]:
        if key[0] not in MEMBERS:
            return list(key)
        return [f"array_{MEMBERS[key[0]]}", interface.array_of(key).name, *key[-1:] * (key[0] != "offset")]

    # A host that knows nothing of loops can still run all that has none.
    version = 2 if any(loops_in(variant.program.work) for variant in variants) else 1
    document: dict[str, Any] = {"version": version, "name": name}
    document |= {"target": destination.kind, "strict": interface.strict}
    if processor := destination.processor:
        document["processor"] = {"triple": processor.triple, "model": processor.name}
    if glsl := destination.machine.shaders:
        document |= {"glsl": glsl.dialect, "vertex_shader": VERTEX_FILE, "table_row": glsl.table_row}
    document |= _interface(interface)
    document["variants"] = [_variant(interface, variant, kernels) for variant in variants]
    return with_formulas(document, leaf)
