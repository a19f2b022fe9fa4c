"""Constant bounds of a node's value, from those of its operands.

An integer's range always holds. A float's holds too, and rules out NaN, unless it is `ANY_FLOAT`.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from pipe.ir.ops import Op
from pipe.ir.types import I8, I16, I32, U8, U16, U32, Type

if TYPE_CHECKING:
    from pipe.ir.node import Node

Range = tuple[Any, Any]
ANY_FLOAT: Range = (-math.inf, math.inf)
COORDINATES: Range = (I32.low, I32.high)


def fits(range: Range, type: Type) -> bool:
    return bool(type.low <= range[0] and range[1] <= type.high)


def _hull(*values: Any) -> Range:
    return min(values), max(values)


def _magnitude(a: Range) -> Any:
    return max(-a[0], a[1])


def _quotient(a: Range, b: Range) -> Range:
    if b[0] > 0:
        return _hull(*(n // d for n in a for d in b))
    return (0, a[1]) if a[0] >= 0 and b[0] >= 0 else (-_magnitude(a), _magnitude(a))


def _remainder(a: Range, b: Range) -> Range:
    top = max(_magnitude(b) - 1, 0)
    return 0, min(top, a[1]) if a[0] >= 0 else top


def _and(a: Range, b: Range) -> Range | None:
    tops = [high for low, high in (a, b) if low >= 0]
    return (0, min(tops)) if tops else None


def _or(a: Range, b: Range) -> Range | None:
    return (0, (1 << max(a[1], b[1]).bit_length()) - 1) if a[0] >= 0 and b[0] >= 0 else None


def _shift_left(a: Range, b: Range) -> Range | None:
    return _hull(*(n << s for n in a for s in b)) if b[0] >= 0 and b[1] < 64 else None


def _shift_right(a: Range, b: Range) -> Range | None:
    return _hull(*(n >> min(s, 64) for n in a for s in b)) if b[0] >= 0 else None


_Rules = dict[Op, Callable[..., Range | None]]
_ANY_NUMBER: _Rules = {
    Op.ADD: lambda a, b: (a[0] + b[0], a[1] + b[1]),
    Op.SUB: lambda a, b: (a[0] - b[1], a[1] - b[0]),
    Op.MUL: lambda a, b: _hull(a[0] * b[0], a[0] * b[1], a[1] * b[0], a[1] * b[1]),
    Op.NEG: lambda a: (-a[1], -a[0]),
    Op.MIN: lambda a, b: (min(a[0], b[0]), min(a[1], b[1])),
    Op.MAX: lambda a, b: (max(a[0], b[0]), max(a[1], b[1])),
    Op.ABS: lambda a: (max(a[0], -a[1], 0), _magnitude(a)),
    Op.SELECT: lambda _, a, b: _hull(*a, *b),
    Op.CAST: lambda a: a,
    Op.BROADCAST: lambda a: a,
    Op.SHUFFLE: lambda *parts: _hull(*(end for part in parts for end in part)),
}
_INTEGER: _Rules = _ANY_NUMBER | {
    Op.DIV: _quotient,
    Op.MOD: _remainder,
    Op.AND: _and,
    Op.OR: _or,
    Op.XOR: _or,
    Op.SHL: _shift_left,
    Op.SHR: _shift_right,
    Op.POPCOUNT: lambda _: (0, 64),
    Op.CLZ: lambda _: (0, 64),
}
_FLOAT: _Rules = _ANY_NUMBER | {
    Op.DIV: lambda a, b: _hull(*(n / d for n in a for d in b)) if b[0] > 0 or b[1] < 0 else None,
    Op.FMA: lambda a, b, c: _ANY_NUMBER[Op.ADD](_rounded_out(_ANY_NUMBER[Op.MUL](a, b), 32), c),
    **dict.fromkeys((Op.FLOOR, Op.CEIL, Op.ROUND, Op.TRUNC), lambda a: (math.floor(a[0]), math.ceil(a[1]))),
}
_EXACT_ON_FLOATS = (Op.MIN, Op.MAX, Op.SELECT, Op.BROADCAST, Op.SHUFFLE)
_LARGEST_FLOAT = {16: 65000.0, 32: 1e38, 64: 1e300}


def _rounded_out(range: Any, width: int) -> Range:
    """Wide enough for the rounding of one op, on any device."""
    slack, tiny = (2.0**-9, 1e-7) if width == 16 else (2.0**-20, 1e-37)
    low, high = range
    return low - abs(low) * slack - (tiny if low else 0), high + abs(high) * slack + (tiny if high else 0)


def _float_range(node: Node) -> Range:
    operands = [arg.range for arg in node.args]
    if node.op not in _FLOAT:
        return ANY_FLOAT
    if node.op in _EXACT_ON_FLOATS:
        # A NaN in the first operand of `min` or `max` gives the second, on every target.
        may_be_nan = ANY_FLOAT in (operands[1:] if node.op in (Op.MIN, Op.MAX) else operands)
        return ANY_FLOAT if may_be_nan else _FLOAT[node.op](*operands) or ANY_FLOAT
    if not all(math.isfinite(end) for operand in operands for end in operand):
        return ANY_FLOAT
    exact = _FLOAT[node.op](*operands)
    if exact is None or not _magnitude(exact) < _LARGEST_FLOAT[node.type.width]:
        return ANY_FLOAT
    return _rounded_out(exact, node.type.width)


def exact_range(node: Node) -> Range | None:
    """The range that an integer op would have if it did not wrap."""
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
    rule = _INTEGER.get(node.op)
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
    if type.kind not in ("int", "uint"):
        return type
    return next(
        (t for t in (U8, I8, U16, I16, I32, U32) if least <= t.width < type.width and fits(range, t)), type
    )
