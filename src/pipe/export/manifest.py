"""The description of an export for hosts in other languages. docs/manifest.md gives its format."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from pipe.analysis.arguments import Key
from pipe.analysis.checks import Check
from pipe.analysis.regions import Region
from pipe.backends.opengl.drawer import is_exact
from pipe.backends.rendering.c_writer import argument_type
from pipe.errors import BoundsError, InputError, LimitError
from pipe.export.drawing import Drawing, Use, kind_of, uniform_value
from pipe.export.formulas import json_number, with_formulas
from pipe.export.interface import MEMBERS, Array, Interface
from pipe.export.kernels import VERTEX_FILE, Kernels, arguments, local_bytes
from pipe.export.passes import ManifestPass, Passes
from pipe.export.targets import Destination
from pipe.export.text import c_word
from pipe.export.variants import Exported
from pipe.graph.inputs import Image
from pipe.ir.semantics import Array as Pixels
from pipe.ir.types import short_name
from pipe.lower.program import Kernel
from pipe.lower.shaders.fragments import RenderPass
from pipe.lower.shaders.surfaces import Surface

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
    return [{"holds": c.holds, "error": ERRORS[c.error], "message": _joined_text(c.message)} for c in checks]


def _joined_text(message: Sequence[Any]) -> list[Any]:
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


def _region(region: Region) -> dict[str, Any]:
    return {"used": region.used, "box": [{"min": span.low, "extent": span.extent} for span in region.spans]}


def _surface(surface: Surface, drawing: Drawing, passes: Passes) -> dict[str, Any]:
    channels = {"dimension": surface.channel, "min": surface.channels[0], "extent": len(surface.channels)}
    return {
        "name": surface.name,
        "channels": None if surface.channel is None else channels,
        "whole": _region(surface.whole),
        "stored": [span.low for span in surface.storage.spans],
        "values": [
            {
                "buffer": passes.names[buffer],
                "type": short_name(buffer.type),
                "kind": kind_of(drawing.renderer.format(buffer, drawing.usual)),
                "strides": buffer.strides,
            }
            for buffer in surface.storage.buffers
        ],
    }


def _shader(use: Use, kernels: Kernels) -> dict[str, Any]:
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
    work: dict[str, Any] = {
        "file": kernels[kernel].file,
        "entry": kernels[kernel].entry,
        "arguments": scalars,
    }
    if kernel.device == "opencl":
        work |= {"groups": kernel.groups, "threads": kernel.threads, "local_bytes": local_bytes(kernel)}
        work["rounds_division"] = variant.program.exact_division
    return work


def _pass(step: ManifestPass, passes: Passes, kernels: Kernels, variant: Exported) -> dict[str, Any]:
    kernel = step.kernel
    return {
        "name": kernel.name,
        "device": kernel.device,
        "allocate": [
            {"buffer": passes.names[buffer], "type": short_name(buffer.type), "count": buffer.size}
            for buffer in step.makes
        ],
        "bindings": [
            {"buffer": passes.names[buffer], "writes": buffer in kernel.written} for buffer in kernel.buffers
        ],
        **_work(kernel, kernels, variant),
        "free": [passes.names[buffer] for buffer in step.frees],
    }


def _variant(interface: Interface, variant: Exported, kernels: Kernels) -> dict[str, Any]:
    passes, drawing = Passes(interface, variant.program), variant.drawing
    return {
        "name": variant.name,
        "placement": dict(variant.compilation.placement),
        "needs": variant.needs,
        "when": variant.when,
        "checks": _checks(variant.checks),
        **({"surfaces": [_surface(each, drawing, passes) for each in drawing.surfaces]} if drawing else {}),
        "passes": [_pass(step, passes, kernels, variant) for step in passes.passes],
    }


def manifest(
    name: str, destination: Destination, interface: Interface, variants: list[Exported], kernels: Kernels
) -> dict[str, Any]:
    def leaf(key: Key) -> list[Any]:
        if key[0] not in MEMBERS:
            return list(key)
        return [f"array_{MEMBERS[key[0]]}", interface.array_of(key).name, *key[-1:] * (key[0] != "offset")]

    document: dict[str, Any] = {"name": name, "target": destination.kind, "strict": interface.strict}
    if processor := destination.processor:
        document["processor"] = {"triple": processor.triple, "model": processor.name}
    if glsl := destination.machine.shaders:
        document |= {"glsl": glsl.dialect, "vertex_shader": VERTEX_FILE, "table_row": glsl.table_row}
    document |= _interface(interface)
    document["variants"] = [_variant(interface, variant, kernels) for variant in variants]
    return with_formulas(document, leaf)
