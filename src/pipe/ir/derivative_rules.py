"""The derivative rules that the op table names.

Each takes a float node and its operands, and lists the node's partial derivatives. The conventions at corners
and ties are PyTorch's.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from pipe.ir.node import Node


class Partial(NamedTuple):
    """The derivative with respect to `operand` is `factor` where `when` holds, and exactly 0 elsewhere."""

    operand: Node
    factor: Node | float = 1
    when: Node | None = None


DerivativeRule = Callable[..., Sequence[Partial]]


def _make(op: str, *operands: Node | float) -> Node:
    """Applies the op of this name. The table imports this module, so the nodes can be imported only now."""
    from pipe.ir.node import const
    from pipe.ir.ops import Op
    from pipe.ir.simplify import make
    from pipe.ir.types import BOOL

    type = next(each.type for each in operands[::-1] if not isinstance(each, int | float))
    args = [const(each, type) if isinstance(each, int | float) else each for each in operands]
    member = Op[op.upper()]
    return make(member, BOOL if member.info.comparison else type, *args)


def _reciprocal(a: Node) -> Node:
    return _make("div", 1, a)


def _either(condition: Node, a: float, b: float, like: Node) -> Node:
    from pipe.ir.node import const

    return _make("select", condition, a, const(b, like.type))


def _unary(slope: Callable[[Node, Node], Node | float]) -> DerivativeRule:
    """Makes a rule from a function of the result and the one operand."""
    return lambda result, a: [Partial(a, slope(result, a))]


same = _unary(lambda result, a: 1)
negate = _unary(lambda result, a: -1)
absolute = _unary(lambda result, a: _make("select", a > 0, 1, _either(a < 0, -1, 0, a)))
sqrt = _unary(lambda result, a: _make("div", 0.5, result))
cbrt = _unary(lambda result, a: _make("div", 1 / 3, result * result))
exp = _unary(lambda result, a: result)
exp2 = _unary(lambda result, a: result * math.log(2))
log = _unary(lambda result, a: _reciprocal(a))
log2 = _unary(lambda result, a: _make("div", 1 / math.log(2), a))
sin = _unary(lambda result, a: _make("cos", a))
cos = _unary(lambda result, a: -_make("sin", a))
tan = _unary(lambda result, a: result * result + 1)
asin = _unary(lambda result, a: _reciprocal(_make("sqrt", 1 - a * a)))
acos = _unary(lambda result, a: -_reciprocal(_make("sqrt", 1 - a * a)))
atan = _unary(lambda result, a: _reciprocal(a * a + 1))
sinh = _unary(lambda result, a: _make("cosh", a))
cosh = _unary(lambda result, a: _make("sinh", a))
tanh = _unary(lambda result, a: 1 - result * result)


def flat(result: Node, a: Node) -> list[Partial]:
    """The rule of a step function, whose slope is 0 wherever it has one."""
    return []


def add(result: Node, a: Node, b: Node) -> list[Partial]:
    return [Partial(a), Partial(b)]


def subtract(result: Node, a: Node, b: Node) -> list[Partial]:
    return [Partial(a), Partial(b, -1)]


def multiply(result: Node, a: Node, b: Node) -> list[Partial]:
    return [Partial(a, a * 2)] if a is b else [Partial(a, b), Partial(b, a)]


def multiply_add(result: Node, a: Node, b: Node, c: Node) -> list[Partial]:
    return [Partial(a, b), Partial(b, a), Partial(c)]


def quotient(result: Node, a: Node, b: Node) -> list[Partial]:
    return [Partial(a, _reciprocal(b)), Partial(b, -(result * _reciprocal(b)))]


def remainder(result: Node, a: Node, b: Node) -> list[Partial]:
    return [Partial(a), Partial(b, -_make("floor", a / b))]


def select(result: Node, condition: Node, a: Node, b: Node) -> list[Partial]:
    return [Partial(a, 1, condition), Partial(b, 1, ~condition)]


def minimum(result: Node, a: Node, b: Node) -> list[Partial]:
    """The operand that is the result takes the whole gradient, and equal operands take half each."""
    share = _either(_make("eq", a, b), 0.5, 1, result)
    return [Partial(each, share, _make("eq", each, result)) for each in (a, b)]


def maximum(result: Node, a: Node, b: Node) -> list[Partial]:
    """Like `minimum`, but in a `clamp`, a value that equals one of its limits keeps the whole gradient."""
    if a.op != "min":
        return minimum(result, a, b)
    (value, high), is_raised = a.args, a < b
    is_lowered = ~(value <= high)
    return [
        Partial(value, 1, ~is_lowered & ~is_raised),
        Partial(high, 1, is_lowered & ~is_raised),
        Partial(b, 1, is_raised),
    ]


def power(result: Node, a: Node, b: Node) -> list[Partial]:
    logarithm = _make("log" if result.op == "pow" else "fast_log", a)
    return [
        Partial(a, b * _make(result.op, a, b - 1), _make("ne", b, 0)),
        Partial(b, result * logarithm, _make("ne", a, 0) | (b < 0)),
    ]


def atan2(result: Node, y: Node, x: Node) -> list[Partial]:
    square = x * x + y * y
    scale, is_defined = _reciprocal(square), _make("ne", square, 0)
    return [Partial(y, x * scale, is_defined), Partial(x, -y * scale, is_defined)]


def hypot(result: Node, a: Node, b: Node) -> list[Partial]:
    return [Partial(each, each / result, _make("ne", result, 0)) for each in (a, b)]
