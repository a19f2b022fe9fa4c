"""Finds the integers that Params set and that make quicker code as constants, such as a stencil's radius."""

from __future__ import annotations

from collections.abc import Iterator

from pipe.analysis.analysis import Analysis
from pipe.analysis.arguments import Key, setting_key
from pipe.analysis.bounds import Bounds
from pipe.graph.loops import Split
from pipe.ir.node import Node, walk
from pipe.ir.ops import Op
from pipe.ir.types import BOOL, INDEX


def _better_constant(analysis: Analysis, bounds: Bounds) -> Iterator[Node]:
    """Yields the extents of loops other than rows and columns, the steps of indices, and integer divisors."""
    for region in bounds.computed.values():
        yield from (span.extent for span in region.spans[2:])
    for stage in analysis.pipeline.stages:
        yield from (extent for _, extent in stage.bounds.values())
        for definition in stage.definitions:
            yield from (axis.extent for axis in definition.domain)
            yield from (step.factor for step in definition.nest.steps if isinstance(step, Split))
            for part in walk(definition.roots, lambda part: bool(part.free)):
                if part.op == Op.MUL and part.type is INDEX:
                    yield from (factor for factor in part.args if not factor.free)
                elif part.op in (Op.DIV, Op.MOD) and not part.type.is_float() and not part.args[1].free:
                    yield part.args[1]


def _is_internal(setting: Node) -> bool:
    """Whether the runtime made a setting's Params, to tell each chunk of an array its own bounds."""
    return any(key[1].startswith("$") for key in params_of(setting))


def settings(analysis: Analysis, bounds: Bounds) -> dict[Key, Node]:
    """Gives the settings that are worth specialising for, by their keys.

    A setting is an integer Param, or an integer made from float Params. So a Gaussian is specialised for its
    radius, and one build serves every sigma that gives that radius. So is each test in `specialize`.
    """
    parts = walk(_better_constant(analysis, bounds), lambda part: not part.type.is_float())
    nests = (each.nest for stage in analysis.original.stages for each in stage.definitions)
    conditions = [analysis.condition(condition) for nest in nests for condition in nest.conditions()]
    tested = walk(conditions, lambda part: part.type is BOOL)
    return {
        key: part
        for part in [*(p for p in parts if not p.op.info.comparison), *tested]
        if (key := setting_key(part)) and not _is_internal(part)
    }


def params_of(setting: Node) -> set[Key]:
    return {part.attr for part in walk([setting]) if part.op == Op.ARG}
