"""The rewrite behind `tabulate`: a costly function of one small integer becomes a lookup table."""

from __future__ import annotations

from typing import NamedTuple

from pipe.analysis.analysis import Analysis
from pipe.errors import DefinitionError
from pipe.graph.pipeline import producers_first, snapshot
from pipe.graph.stage import Stage, at_point, call, coordinate, define, is_formula
from pipe.graph.verify import verify_stages
from pipe.ir.node import Node, Rewriter, depends_on_data, node, replaced, walk, with_args
from pipe.ir.ops import COMPARISONS, Op
from pipe.ir.simplify import clamp, remake
from pipe.ir.types import I32

_MOST_ENTRIES = 1 << 16
_LARGEST_INLINED = 100
"""In nodes. It bounds the work of looking through a chain of stages."""


class Curve(NamedTuple):
    """A `part` of a definition, which equals a `formula` that depends on the point only through `key`."""

    part: Node
    formula: Node
    key: Node

    @property
    def entries(self) -> int:
        return int(self.key.range[1] - self.key.range[0] + 1)

    @property
    def cost(self) -> float:
        """In simple ops."""
        parts = walk([self.formula], lambda part: bool(part.free) and part is not self.key)
        return sum(part.op.info.cpu_cost for part in parts)


def _may_be_a_key(value: Node) -> bool:
    is_small = value.type.kind in ("int", "uint") and value.range[1] - value.range[0] < _MOST_ENTRIES
    return is_small and depends_on_data(value)


def _curves(values: list[Node], pointwise: dict[Stage, Curve]) -> dict[Node, Curve]:
    """Finds the parts of some values that are curves. A read of a `pointwise` stage stands for its curve."""
    found: dict[Node, Curve] = {}
    operands = (arg for part in walk(values, lambda p: p.op != Op.CALL) for arg in part.args)
    outside_reads = {*values, *operands}
    for part in (each for each in walk(values, lambda p: bool(p.free)) if each in outside_reads):
        curves = [found.get(arg) for arg in part.args if arg.free]
        if part.op == Op.CALL and part.ref in pointwise:
            curve = Curve(part, *map(at_point(part), pointwise[part.ref][1:]))
            # An input or a Param that only an unused coordinate reads must stay an argument.
            kept = {None, *(each.ref for each in walk([curve.formula]))}
            if all(each.ref in kept for each in walk(part.args)):
                found[part] = curve
        elif part.op.info.meaning and curves[0] and all(c and c.key is curves[0].key for c in curves):
            args = [found[arg].formula if arg.free else arg for arg in part.args]
            found[part] = Curve(part, with_args(part, args), curves[0].key)
        elif _may_be_a_key(part):
            found[part] = Curve(part, part, part)
    return found


def costliest_curve(stage: Stage) -> Curve | None:
    """Finds it among the values of a pure definition, looking through the stages that go point by point."""
    pointwise: dict[Stage, Curve] = {}
    for each in producers_first([stage], lambda s: list(filter(is_formula, s.sources())))[:-1]:
        (value,) = each.definitions[0].values
        curve = _curves([value], pointwise).get(value)
        parts = walk([curve.formula]) if curve and curve.formula is not curve.key else []
        # A test of a Var may guard a read, which it no longer would with a coordinate in the Var's place.
        has_guard = any(part.op in COMPARISONS and part.free and not depends_on_data(part) for part in parts)
        if curve and 0 < len(parts) <= _LARGEST_INLINED and not has_guard:
            pointwise[each] = curve
    curves = _curves(list(stage.definitions[0].values), pointwise).values()
    return max((each for each in curves if each.cost), key=lambda each: each.cost, default=None)


def _analysed(stage: Stage, value: Node) -> Node:
    """Simplifies a part of a stage's definition, with the ranges of the stages that it reads."""
    alone = Stage(stage.name)
    alone.definitions.append(define(alone, stage.definitions[0].coords, [value]))
    try:
        return Analysis(snapshot([alone])).pipeline.outputs[0].definitions[0].values[0]
    except DefinitionError:  # A loop's step, for one, cannot be analysed alone.
        return Rewriter(remake)(value)


def folds_away(stage: Stage, curve: Curve) -> bool:
    """Whether a curve is a constant. Its key is then never read, and may lie outside its image."""
    return not _analysed(stage, curve.formula).free


def tabulate(stage: Stage, curve: Curve) -> Stage:
    """Makes the stage of a curve's table, which is returned, and reads that in its place."""
    pure, entry, table = stage.definitions[0], coordinate("entry"), Stage(stage.name_for("table", "tabulate"))
    # As much stays known of the values, so whatever folded away further on still does.
    low, high = _analysed(stage, curve.key).range
    key = entry if (low, high) == (curve.key.type.low, curve.key.type.high) else clamp(entry, low, high)
    formula = replaced(curve.formula, {curve.key: node(Op.CAST, curve.key.type, [key])})
    table.definitions.append(define(table, [entry], [formula], location=pure.location))
    look_up = call(table, [node(Op.CAST, I32, [curve.key])])

    def rule(old: Node, args: tuple[Node, ...]) -> Node:
        return look_up if old is curve.part else old if old.op == Op.CALL else with_args(old, args)

    stage.definitions[0] = pure.map_nodes(Rewriter(rule), lambda index: index)
    verify_stages([table, stage], "tabulate")
    return table
