"""One variant of an export: a Program, with the conditions under which it serves a call."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import reduce
from operator import mul

from pipe.analysis.analysis import Analysis
from pipe.analysis.arguments import Fact, Key, is_setting
from pipe.analysis.bounds import Bounds, buffer_spans, whole_pipeline
from pipe.analysis.checks import Check
from pipe.backends.base import BACKENDS
from pipe.backends.opengl.capabilities import ShaderRenderer, passes_of
from pipe.backends.opengl.host_program import shader_host_program
from pipe.export.drawing import Drawing
from pipe.export.interface import Interface
from pipe.export.targets import Destination
from pipe.graph.stage import Stage
from pipe.ir.node import FALSE, ONE, TRUE, Node, node
from pipe.ir.ops import Op
from pipe.ir.simplify import all_of, compare, maximum
from pipe.ir.types import BOOL
from pipe.lower.host import program as host
from pipe.lower.host.coherence import kernel_host_program
from pipe.lower.program import Buffer, Program
from pipe.lower.variant import Variant
from pipe.runtime.builds.compilation import Compilation
from pipe.schedule.machine import Machine
from pipe.schedule.plan import Plan

ROW_ALIGNMENT = 16
"""In bytes, on a device."""
_NARROW = 1 << 30


@dataclass(frozen=True)
class Exported:
    name: str
    needs: tuple[str, ...]
    """Of the device: `double`, `exact_floats` and `highp`."""
    when: list[Node]
    """Each may assume those before it."""
    checks: list[Check]
    drawing: Drawing | None
    """If it has shader passes."""
    host_program: host.Block
    compilation: Compilation

    @property
    def program(self) -> Program:
        return self.compilation.program


def _holds(interface: Interface, key: Key, fact: Fact) -> Node:
    number, (kind, value) = interface.analysis.arguments, fact
    if is_setting(key):
        return compare(Op.EQ, interface.specialiser.settings[key], value)
    if kind == "at least":
        return number(*key) >= int(value)
    if kind == "multiple of":
        holds = compare(Op.EQ, number(*key) % value, 0)
    else:
        holds = compare(Op.EQ, number(*key), number(*value) if kind == "same as" else value)
    # With one element, a stride is never stepped along.
    return holds | (number("buffer_extent", key[1], key[3]) <= 1) if key[0] == "stride" else holds


def fits_its_array(analysis: Analysis, bounds: Bounds, output: Stage) -> Node:
    region = bounds.computed[output]
    pairs = zip(region.spans, buffer_spans(analysis, output))
    return ~region.used | all_of([compare(Op.EQ, a, b) for pair in pairs for a, b in zip(*pair)])


def _points(bounds: Bounds, stage: Stage) -> Node:
    return reduce(mul, (span.extent for span in bounds.computed[stage].spans), ONE)


def _is_small(value: Node) -> Node:
    return (value < _NARROW) & (value > -_NARROW)


def _narrow_conditions(bounds: Bounds, program: Program) -> Iterator[Node]:
    """Together, that every index fits 32 bits."""
    for buffer in program.externals:
        reaches = (
            maximum(stride, -stride) * extent for stride, extent in zip(buffer.strides, buffer.extents)
        )
        yield sum(reaches, buffer.offset) < _NARROW
    for stage, region in bounds.computed.items():
        yield from (~region.used | _is_small(end) for span in region.spans for end in span)
        yield ~region.used | (_points(bounds, stage) < _NARROW)
    for kernel in program.kernels:
        if kernel.device != "cpu":
            yield from (_is_small(value) for _, value in kernel.fixed if value.type.kind == "index")


def _residence(interface: Interface, program: Program, destination: Destination) -> dict[Buffer, Node]:
    """Whether each of the caller's arrays is on the device. Only a call can tell, where it can be."""
    numbers = {each.name: i for i, each in enumerate(interface.arrays) if destination.kind in BACKENDS}
    names = interface.buffer_names(program)
    return {
        buffer: node(Op.ARG, BOOL, attr=("is_resident", numbers[names[buffer]]))
        if names[buffer] in numbers
        else FALSE
        for buffer in program.externals
    }


def build(
    interface: Interface, name: str, variant: Variant, destination: Destination, checking: bool
) -> Exported:
    """`checking` refuses directives that cannot apply."""
    request = replace(interface.request, steps=interface.winners.steps(variant), shares_code=False)
    compilation = Compilation(request, variant, destination.cpu, destination.renderer)
    if checking:
        compilation.validate()
    final, program, renderer = compilation.final, compilation.program, compilation.renderer
    bounds = whole_pipeline(final)
    facts = [(key, fact) for key, fact in variant.arguments.facts if key not in interface.table_facts]
    when = [_holds(interface, key, fact) for key, fact in facts]
    when += [
        fits_its_array(final, bounds, o) for o in final.pipeline.outputs if o.name not in variant.spilled
    ]
    if not variant.wide:
        when += _narrow_conditions(bounds, program)
    resident, drawing = _residence(interface, program, destination), None
    if isinstance(renderer, ShaderRenderer) and passes_of(program):
        drawing = Drawing(renderer, program, interface.pipeline, resident, not destination.is_web)
        steps = shader_host_program(drawing, interface.pipeline, resident)
    else:
        steps = kernel_host_program(program, interface.pipeline, resident)
    return Exported(
        name,
        _needs(compilation.plan, compilation.machine, interface.strict),
        [holds for holds in dict.fromkeys(when) if holds is not TRUE],
        compilation.checks,
        drawing,
        (*compilation.checks, *steps),
        compilation,
    )


def _needs(plan: Plan, machine: Machine, strict: bool) -> tuple[str, ...]:
    """The features without which the device would have refused a stage that it took."""
    taken = [definition for definition, device in plan.devices.items() if device != "cpu"]
    if machine.gpu is None:
        return ("highp",) if taken and machine.shaders and machine.shaders.has_only_bytes else ()
    if machine.gpu.target == "cuda":  # All of its devices have both.
        return ()
    lesser = {
        "double": replace(machine.gpu, unsupported_types=("float64",)),
        "exact_floats": replace(machine.gpu, has_exact_floats=False),
    }
    return tuple(
        need for need, gpu in lesser.items() if any(gpu.unsupported_reason(each, strict) for each in taken)
    )
