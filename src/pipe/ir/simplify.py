"""Constructors that simplify. Every rule is exact: for wrapping integers, and for floats bit for bit."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from typing import TYPE_CHECKING

from pipe.ir.ops import Op

from pipe.ir import node as nodes  # isort: skip
from pipe.ir import evaluate, linear
from pipe.ir.ranges import fits
from pipe.ir.types import BOOL, INDEX, Type, with_lanes

if TYPE_CHECKING:
    from pipe.ir.node import Node

_NEGATED = {Op.LT: Op.LE, Op.LE: Op.LT, Op.EQ: Op.NE, Op.NE: Op.EQ}


def make(op: Op, type: Type, *args: Node) -> Node:
    """Builds the simplest node that means `op(*args)`."""
    if type is INDEX and op in _INDEX_RULES:
        return _INDEX_RULES[op](*args)
    if all(arg.op == Op.CONST for arg in args):
        value = evaluate.apply_to_numbers(op, type, [arg.type for arg in args], [arg.attr for arg in args])
        # A NaN's payload would not survive as a Python float.
        if op != Op.REINTERPRET or value == value:
            return nodes.const(value, type)
    on_floats = args[-1].type.kind == "float"
    if op.info.commutative and not (on_floats and op in (Op.MIN, Op.MAX)):
        a, b = args
        if (a.op == Op.CONST, a.order) > (b.op == Op.CONST, b.order):
            args = b, a
    rule = (_FLOAT_RULES if on_floats else _INTEGER_RULES).get(op)
    result = rule(type, *args) if rule else None
    if result is None:
        result = nodes.node(op, type, args)
    if result.range[0] == result.range[1] and type.kind != "float":
        return nodes.const(result.range[0], type)
    return result


def remake(old: Node, args: Sequence[Node]) -> Node:
    """Gives `old` with other operands, simplified."""
    if old.op == Op.SUM and old.type is INDEX:
        return linear.combine(zip(args, old.attr[0]), old.attr[1])
    if old.op.info.meaning:
        return make(old.op, old.type, *args)
    return nodes.with_args(old, args)


def _pair(a: Node | float, b: Node | float) -> tuple[Node, Node]:
    if isinstance(a, nodes.Node):
        return a, b if isinstance(b, nodes.Node) else nodes.const(b, a.type)
    assert isinstance(b, nodes.Node)
    return nodes.const(a, b.type), b


def cast(type: Type, value: Node) -> Node:
    """Converts `value` to `type`, keeping its lanes."""
    return make(Op.CAST, with_lanes(type, value.type.lanes), value)


def reinterpret(type: Type, value: Node) -> Node:
    return make(Op.REINTERPRET, with_lanes(type, value.type.lanes), value)


def compare(op: Op, a: Node | float, b: Node | float) -> Node:
    a, b = _pair(a, b)
    return make(op, with_lanes(BOOL, a.type.lanes), a, b)


def select(condition: Node, a: Node | float, b: Node | float) -> Node:
    a, b = _pair(a, b)
    return make(Op.SELECT, a.type, condition, a, b)


def minimum(a: Node, *others: Node | float) -> Node:
    return reduce(lambda least, other: make(Op.MIN, a.type, *_pair(least, other)), others, a)


def maximum(a: Node, *others: Node | float) -> Node:
    return reduce(lambda most, other: make(Op.MAX, a.type, *_pair(most, other)), others, a)


def clamp(value: Node, low: Node | float, high: Node | float) -> Node:
    return maximum(minimum(value, high), low)


def all_of(conditions: Sequence[Node]) -> Node:
    return reduce(lambda a, b: a & b, conditions, nodes.TRUE)


def _index_division(op: Op, by_constant: Callable[[Node, int], Node]) -> Callable[[Node, Node], Node]:
    return lambda a, b: by_constant(a, b.attr) if b.op == Op.CONST else nodes.node(op, INDEX, (a, b))


_INDEX_RULES: dict[Op, Callable[..., Node]] = {
    Op.ADD: lambda a, b: linear.combine([(a, 1), (b, 1)]),
    Op.SUB: lambda a, b: linear.combine([(a, 1), (b, -1)]),
    Op.NEG: lambda a: linear.combine([(a, -1)]),
    Op.MUL: lambda a, b: linear.multiply(a, b),
    Op.DIV: _index_division(Op.DIV, lambda a, b: linear.divide(a, b)),
    Op.MOD: _index_division(Op.MOD, lambda a, b: linear.remainder(a, b)),
    Op.MIN: lambda a, b: linear.extremum(Op.MIN, a, b),
    Op.MAX: lambda a, b: linear.extremum(Op.MAX, a, b),
}


def _difference_range(a: Node, b: Node) -> tuple[int, int]:
    if a.type is INDEX:
        return linear.difference_range(a, b)
    return (0, 0) if a is b else (a.range[0] - b.range[1], a.range[1] - b.range[0])


def _comparison(decide: Callable[[int, int], bool | None]) -> Callable[[Type, Node, Node], Node | None]:
    def rule(type: Type, a: Node, b: Node) -> Node | None:
        known = decide(*_difference_range(a, b))
        return None if known is None else nodes.const(known, type)

    return rule


def _extremum(op: Op) -> Callable[[Type, Node, Node], Node | None]:
    def rule(type: Type, a: Node, b: Node) -> Node | None:
        low, high = _difference_range(a, b)
        if high <= 0 or low >= 0:
            return a if (high <= 0) == (op == Op.MIN) else b
        return _fold_constants(op, type, a, b)

    return rule


def _fold_constants(op: Op, type: Type, a: Node, b: Node) -> Node | None:
    """Rewrites `(v op 1) op 2` as `v op (1 op 2)`."""
    if b.op == Op.CONST and a.op == op and a.args[1].op == Op.CONST:
        return make(op, type, a.args[0], make(op, type, a.args[1], b))
    return None


def _identity(op: Op, neutral: int) -> Callable[[Type, Node, Node], Node | None]:
    return lambda type, a, b: a if nodes.is_const(b, neutral) else _fold_constants(op, type, a, b)


def _right_identity(neutral: int) -> Callable[[Type, Node, Node], Node | None]:
    return lambda _, a, b: a if nodes.is_const(b, neutral) else None


def _subtract(type: Type, a: Node, b: Node) -> Node | None:
    return nodes.const(0, type) if a is b else a if nodes.is_const(b, 0) else None


def _remainder(_: Type, a: Node, b: Node) -> Node | None:
    return a if a.range[0] >= 0 and a.range[1] < b.range[0] else None


def _and(type: Type, a: Node, b: Node) -> Node | None:
    if a is b or b is nodes.const(-1, type):
        return a
    is_low_mask = b.op == Op.CONST and b.attr & (b.attr + 1) == 0
    return a if is_low_mask and a.range[0] >= 0 and a.range[1] <= b.attr else None


def _or(type: Type, a: Node, b: Node) -> Node | None:
    if a is b or nodes.is_const(b, 0):
        return a
    everything = nodes.const(-1, type)
    return everything if b is everything or (type.kind == "bool" and a is ~b) else None


def _not(type: Type, a: Node) -> Node | None:
    if a.op in _NEGATED and a.args[0].type.kind != "float":
        return make(_NEGATED[a.op], type, a.args[1], a.args[0])
    return a.args[0] if a.op == Op.NOT else None


def _select(_: Type, condition: Node, a: Node, b: Node) -> Node | None:
    if condition.op == Op.CONST:
        return a if condition.attr else b
    return a if a is b else None


def _cast_integer(type: Type, a: Node) -> Node | None:
    if a.type is type:
        return a
    if type.kind == "bool":
        return compare(Op.NE, a, 0)
    if a.op == Op.CAST and a.args[0].type.kind != "float":
        inner = a.args[0]
        only_low_bits_matter = type.kind in ("int", "uint") and type.width <= a.type.width
        # An index is known to fit where it was cast to Int(32), but may be held in fewer bits than it claims.
        if only_low_bits_matter or (fits(inner.range, a.type) and inner.type.kind != "index"):
            return make(Op.CAST, type, inner)
    return None


def _cast_float(type: Type, a: Node) -> Node | None:
    return a if a.type is type else compare(Op.NE, a, 0.0) if type.kind == "bool" else None


def _reinterpret(type: Type, a: Node) -> Node | None:
    if a.type is type:
        return a
    if a.op == Op.REINTERPRET:
        return make(Op.REINTERPRET, type, a.args[0])
    return make(Op.CAST, type, a) if "float" not in (type.kind, a.type.kind) else None


_INTEGER_RULES: dict[Op, Callable[..., Node | None]] = {
    Op.ADD: _identity(Op.ADD, 0),
    Op.SUB: _subtract,
    Op.MUL: _identity(Op.MUL, 1),
    Op.DIV: _right_identity(1),
    Op.MOD: _remainder,
    Op.MIN: _extremum(Op.MIN),
    Op.MAX: _extremum(Op.MAX),
    Op.ABS: lambda type, a: make(Op.CAST, type, a) if a.range[0] >= 0 else None,
    Op.LT: _comparison(lambda low, high: True if high < 0 else False if low >= 0 else None),
    Op.LE: _comparison(lambda low, high: True if high <= 0 else False if low > 0 else None),
    Op.EQ: _comparison(lambda low, high: True if low == high == 0 else None if low <= 0 <= high else False),
    Op.NE: _comparison(lambda low, high: False if low == high == 0 else None if low <= 0 <= high else True),
    Op.AND: _and,
    Op.OR: _or,
    Op.XOR: _identity(Op.XOR, 0),
    Op.NOT: _not,
    Op.SHL: _right_identity(0),
    Op.SHR: _right_identity(0),
    Op.SELECT: _select,
    Op.CAST: _cast_integer,
    Op.REINTERPRET: _reinterpret,
}
_FLOAT_RULES: dict[Op, Callable[..., Node | None]] = {
    Op.MUL: _right_identity(1),
    Op.DIV: _right_identity(1),
    Op.SELECT: _select,
    Op.CAST: _cast_float,
    Op.REINTERPRET: _reinterpret,
}
