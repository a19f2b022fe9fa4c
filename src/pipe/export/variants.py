"""The variants of an export: each is a Program, with the conditions under which it serves a call."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import reduce
from operator import mul

from pipe.analysis.analysis import Analysis
from pipe.analysis.arguments import Arguments, Fact, Key
from pipe.analysis.bounds import Bounds, whole_pipeline, window
from pipe.analysis.checks import Check
from pipe.errors import LimitError, ScheduleError
from pipe.export.interface import Interface
from pipe.export.layouts import Numbers, typical_calls
from pipe.export.targets import PLAIN_GPU
from pipe.export.text import Namer
from pipe.graph.stage import Stage
from pipe.ir.evaluate import Evaluator
from pipe.ir.node import ONE, TRUE, Node
from pipe.ir.simplify import all_of, compare, maximum
from pipe.limits import STORED_POINTS
from pipe.lower.program import Program
from pipe.lower.variant import Variant
from pipe.runtime.compilation import Compilation
from pipe.runtime.variants import classify
from pipe.schedule.machine import Machine
from pipe.schedule.plan import Plan

ROW_ALIGNMENT = 16
"""In bytes, on a device."""
_NARROW = 1 << 30


@dataclass(frozen=True)
class Exported:
    name: str
    needs: tuple[str, ...]
    """Of the device: `double` and `exact_floats`."""
    when: list[Node]
    """Each may assume those before it."""
    checks: list[Check]
    program: Program
    placement: Mapping[str, str]


def _holds(interface: Interface, key: Key, fact: Fact) -> Node:
    number, (kind, value) = interface.analysis.arguments, fact
    if kind == "at least":
        return number(*key) >= int(value)
    if kind == "multiple of":
        holds = compare("eq", number(*key) % value, 0)
    else:
        holds = compare("eq", number(*key), number(*value) if kind == "same as" else value)
    # With one element, a stride is never stepped along.
    return holds | (number("held", key[1], key[3]) <= 1) if key[0] == "stride" else holds


def _fits_its_array(analysis: Analysis, bounds: Bounds, output: Stage) -> Node:
    region = bounds.computed[output]
    pairs = zip(region.spans, window(analysis, output))
    return ~region.used | all_of([compare("eq", a, b) for pair in pairs for a, b in zip(*pair)])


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


def _size_check(bounds: Bounds, stage: Stage) -> Check:
    points = _points(bounds, stage)
    advice = " points, too many to store; ask for a smaller size, or clamp the indices that read it"
    holds = ~bounds.computed[stage].used | (points <= STORED_POINTS.most)
    return Check(holds, LimitError, (f"{stage.name!r} is needed at ", points, advice))


def _build(interface: Interface, name: str, variant: Variant, machine: Machine, checking: bool) -> Exported:
    parts = interface.pipeline, variant, machine, interface.loose
    compilation = Compilation(*parts, automatic=interface.automatic, strict=interface.strict)
    if checking:
        compilation.validate()
    final, program, placement = compilation.final, compilation.program, compilation.placement
    bounds = whole_pipeline(final)
    facts = [(key, fact) for key, fact in variant.arguments.facts if key not in interface.table_facts]
    when = [_holds(interface, key, fact) for key, fact in facts]
    when += [
        _fits_its_array(final, bounds, o) for o in final.pipeline.outputs if o.name not in variant.spilled
    ]
    checks = list(compilation.own_checks)
    if variant.wide:
        checks += [
            _size_check(bounds, stage) for stage in bounds.computed if placement[stage.name] != "inline"
        ]
    else:
        when += _narrow_conditions(bounds, program)
    return Exported(
        name,
        _needs(compilation.plan, machine, interface.strict),
        [holds for holds in dict.fromkeys(when) if holds is not TRUE],
        [check for check in checks if check.holds is not TRUE],
        program,
        placement,
    )


def _needs(plan: Plan, machine: Machine, strict: bool) -> tuple[str, ...]:
    """The features without which the device would have refused a stage that it took."""
    if machine.gpu is None:
        return ()
    taken = [definition for definition, device in plan.devices.items() if device != "cpu"]
    lesser = {
        "double": replace(machine.gpu, has_double=False),
        "exact_floats": replace(machine.gpu, has_exact_floats=False),
    }
    return tuple(need for need, gpu in lesser.items() if any(gpu.objection(each, strict) for each in taken))


def _fast_variant(interface: Interface, numbers: Numbers, aligned: bool) -> Variant:
    variant = classify(interface.analysis, interface.bounds, Evaluator(numbers), aligned)
    # An image of one channel is the same in either layout.
    facts = [
        (k, f) for k, f in variant.arguments.facts if k[0] != "stride" or numbers["held", k[1], k[3]] != 1
    ]
    return replace(variant, arguments=Arguments(tuple((dict(facts) | interface.table_facts).items())))


def _general_variants(interface: Interface, typical: list[Variant], fixed_channels: bool) -> list[Variant]:
    """They assume nothing, but perhaps the counts of channels."""
    analysis, bounds = interface.analysis, interface.bounds
    spilled = tuple(
        o.name for o in analysis.pipeline.outputs if _fits_its_array(analysis, bounds, o) is not TRUE
    )
    found = []
    for variant in typical:
        facts = {
            key: fact
            for key, fact in variant.arguments.facts
            if fixed_channels and key[0] in ("min", "held", "extent") and key[2] == 2
        }
        arguments = Arguments(tuple((facts | interface.table_facts).items()))
        found.append(Variant(arguments, variant.side, spilled, wide=True))
    return list(dict.fromkeys(found))


def exported_variants(interface: Interface, machine: Machine) -> list[Exported]:
    """In the order in which a host tries them."""
    fast: dict[Variant, str] = {}
    for name, numbers in typical_calls(interface, ROW_ALIGNMENT if machine.gpu else 1):
        fast.setdefault(_fast_variant(interface, numbers, aligned=bool(machine.gpu)), name)
    namer, found = Namer(), list[Exported]()
    for variant, name in fast.items():
        try:
            found.append(_build(interface, namer(name), variant, machine, checking=not found))
        except ScheduleError:
            # A hand schedule has to suit the usual layout. It may not suit more channels.
            if not found:
                raise

    def general(name: str, machine: Machine) -> list[Exported]:
        try:
            (variant,) = _general_variants(interface, list(fast)[:1], fixed_channels=False)
            return [_build(interface, name, variant, machine, checking=False)]
        except ScheduleError:
            suited = [variant for variant, name in fast.items() if any(name == each.name for each in found)]
            variants = _general_variants(interface, suited, fixed_channels=True)
            return [_build(interface, namer(name), each, machine, checking=False) for each in variants]

    found += general("general", machine)
    if any(each.needs for each in found):
        found += general("fallback", replace(machine, gpu=PLAIN_GPU))
    return found
