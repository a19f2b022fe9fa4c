"""Finds float arithmetic on whole numbers, as in a Sobel filter on `f32(byte)`, and does it in integers.

Every step is exact either way, so the results have the same bits.
"""

from __future__ import annotations

from pipe.ir.node import Node, const, is_const
from pipe.ir.ops import COMPARISONS, Op
from pipe.ir.range_rules import largest_magnitude
from pipe.ir.ranges import narrowest
from pipe.ir.simplify import cast, clamp, make, select
from pipe.ir.types import I32, unsigned, with_lanes

EXACT = 1 << 24
"""A Float(32) holds every whole number up to this."""


def whole(value: Node) -> Node | None:
    """Gives the Int(32) that a float was made from, if nothing was rounded. -0.0 has none."""
    if not value.type.is_float() or value.type.width < 32 or not largest_magnitude(value.range) <= EXACT:
        return None
    if is_const(value):
        is_whole = str(float(int(value.attr))) == str(float(value.attr))
        return const(int(value.attr), with_lanes(I32, value.type.lanes)) if is_whole else None
    is_converted = value.op == Op.CAST and value.args[0].type.kind in ("int", "uint", "bool")
    return (
        cast(I32, value.args[0]) if is_converted and largest_magnitude(value.args[0].range) <= EXACT else None
    )


def whole_product(value: Node) -> Node | None:
    """Gives a product of whole floats as an Int(32). It loses the sign of a zero, which a sum ignores."""
    a, b = map(whole, value.args[:2]) if value.op in (Op.MUL, Op.FMA) else (None, None)
    if a is None or b is None:
        return None
    product: Node = a * b
    is_exact = largest_magnitude(a.range) * largest_magnitude(b.range) <= EXACT
    return product if is_exact else None


def _in_integers(value: Node, operands: list[Node]) -> Node | None:
    a, b = operands[0], operands[-1]
    match value.op:
        case Op.ADD | Op.SUB | Op.MIN | Op.MAX:
            return make(value.op, a.type, a, b)
        case Op.ABS:
            return cast(a.type, make(Op.ABS, unsigned(a.type), a))
        case Op.SELECT:
            return select(value.args[0], a, b)
        case Op.MUL if min(a.range[0], b.range[0]) >= 0 or max(a.range[0], b.range[0]) > 0:
            return whole_product(value)  # No zero meets a negative number.
        case Op.FMA if (product := whole_product(value)) is not None:
            return make(Op.ADD, a.type, product, b)
    return None


def without_floats(value: Node) -> Node:
    """Computes an op on whole floats in integers, if those are narrower, and converts the result."""
    found = [whole(arg) for arg in value.args[value.op == Op.SELECT :]]
    operands = [each for each in found if each is not None]
    if not operands or len(operands) < len(found):
        return value
    if value.op in COMPARISONS:
        return make(value.op, value.type, *operands)
    if value.op == Op.CAST and value.type.kind in ("int", "uint"):
        limits = max(value.type.low, I32.low), min(value.type.high, I32.high)
        return cast(value.type, clamp(operands[0], *limits))
    result = operands[0] if value.op == Op.CAST else _in_integers(value, operands)
    if result is None or not value.type.is_float() or value.type.width < 32:
        return value
    is_narrower = narrowest(I32, result.range).width < value.type.width
    return cast(value.type, result) if is_narrower and largest_magnitude(result.range) <= EXACT else value
