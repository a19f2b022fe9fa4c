"""Range analysis: constant bounds of a node's value, from those of its operands.

An integer's range always holds. A float's holds too, and rules out NaN, unless it is `ANY_FLOAT`.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from pipe.ir.ops import Op
from pipe.ir.range_rules import Range as Range
from pipe.ir.range_rules import largest_magnitude, widened_for_rounding
from pipe.ir.types import I8, I16, I32, U8, U16, U32, Type

if TYPE_CHECKING:
    from pipe.ir.node import Node

ANY_FLOAT: Range = (-math.inf, math.inf)
COORDINATES: Range = (I32.low, I32.high)
_LARGEST_FLOAT = {16: 65000.0, 32: 1e38, 64: 1e300}
"""For each width, a magnitude safely below the one at which a float overflows."""


def fits(range: Range, type: Type) -> bool:
    return bool(type.low <= range[0] and range[1] <= type.high)


def _float_range(node: Node) -> Range:
    info, operands = node.op.info, [arg.range for arg in node.args]
    rule = info.float_range or info.range
    if rule is None:
        return ANY_FLOAT
    if info.selects:
        # A NaN in the first operand of `min` or `max` gives the second, on every target.
        may_be_nan = ANY_FLOAT in (operands[1:] if node.op in (Op.MIN, Op.MAX) else operands)
        return ANY_FLOAT if may_be_nan else rule(*operands) or ANY_FLOAT
    if not all(math.isfinite(end) for operand in operands for end in operand):
        return ANY_FLOAT
    exact = rule(*operands)
    if exact is None or not largest_magnitude(exact) < _LARGEST_FLOAT[node.type.width]:
        return ANY_FLOAT
    return widened_for_rounding(exact, node.type.width)


def exact_range(node: Node) -> Range | None:
    """Returns the range that an integer op would have if it did not wrap, or None if none is known."""
    if node.op == Op.SUM:
        factors, low = node.attr
        high = low
        for factor, atom in zip(factors, node.args):
            low += factor * atom.range[factor < 0]
            high += factor * atom.range[factor > 0]
        return low, high
    if node.op == Op.CAST and node.args[0].type.kind == "float":
        if node.args[0].range == ANY_FLOAT or node.type.kind == "bool":
            return None
        low, high = (int(min(max(end, node.type.low), node.type.high)) for end in node.args[0].range)
        return low, high
    if node.op.info.counts_bits:
        return 0, node.type.width
    rule = node.op.info.range
    return rule(*[arg.range for arg in node.args]) if rule else None


def never_wraps(node: Node) -> bool:
    exact = exact_range(node)
    return exact is not None and fits(exact, node.type)


def range_of(node: Node) -> Range:
    type = node.type
    if node.op == Op.CONST:
        return (node.attr, node.attr) if node.attr == node.attr else ANY_FLOAT
    if type.kind == "float":
        return _float_range(node)
    exact = exact_range(node)
    if exact is not None and (type.kind == "index" or fits(exact, type)):
        return exact
    return type.low, type.high


def narrowest(type: Type, range: Range, least: int = 8) -> Type:
    """Returns the narrowest integer type of at least `least` bits that holds `range`, or else `type`."""
    if type.kind not in ("int", "uint"):
        return type
    return next(
        (t for t in (U8, I8, U16, I16, I32, U32) if least <= t.width < type.width and fits(range, t)), type
    )
