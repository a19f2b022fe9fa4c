"""Interval arithmetic: the symbolic bounds of one op, from those of its operands.

An integer's ends are indices. A float's are floats of its own type, computed by the same ops as the value:
rounding is monotonic, so they are exact. A float may be NaN only if its interval is None or runs from minus
infinity to infinity. If both ends are NaN, it is always NaN.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from pipe.analysis.regions import Interval
from pipe.ir.node import TRUE, ZERO, Node, const, is_const
from pipe.ir.ops import Op
from pipe.ir.ranges import ANY_FLOAT
from pipe.ir.simplify import all_of, cast, clamp, compare, make, maximum, minimum, remake, select
from pipe.ir.types import INDEX, Type

_FEW_BITS = 1 << 20


def around(*values: Node) -> Interval:
    """Gives the smallest interval that contains these values."""
    return Interval(minimum(*values), maximum(*values))


def _corners(op: Op, a: Interval, b: Interval) -> Interval:
    """Bounds a product or a quotient by applying it to each pair of ends."""
    if a.low is a.high and op == Op.MUL:
        a, b = b, a
    type = a.low.type
    if b.low is b.high and (b.low.range[0] >= 0 or b.low.range[1] <= 0):
        ends = make(op, type, a.low, b.low), make(op, type, a.high, b.low)
        return Interval(*ends) if b.low.range[0] >= 0 else Interval(*ends[::-1])
    return around(*{make(op, type, p, q): None for p in a for q in b})


def magnitude(a: Interval) -> Interval:
    return Interval(maximum(a.low, -a.high, 0), maximum(-a.low, a.high))


def _quotient(a: Interval, b: Interval) -> Interval | None:
    if b.low is b.high or b.low.range[0] > 0 or b.high.range[1] < 0:
        return _corners(Op.DIV, a, b)
    return Interval(-magnitude(a).high, magnitude(a).high) if a.low.type is INDEX else None


def _remainder(a: Interval, b: Interval) -> Interval:
    if a.low is a.high and b.low is b.high:
        return around(a.low % b.low)
    top = maximum(magnitude(b).high - 1, 0)
    anywhere = Interval(ZERO, minimum(top, a.high) if a.low.range[0] >= 0 else top)
    if b.low is not b.high or is_const(b.low) or a.low.range[0] < 0:
        return anywhere
    # Within the first period of an image's size, so that a tile at a mirrored edge needs only what is near.
    return Interval(select(a.high <= top, a.low, 0), anywhere.high)


def _shift(op: Op) -> Callable[[Interval, Interval], Interval | None]:
    def rule(a: Interval, b: Interval) -> Interval | None:
        is_plain = b.low is b.high and is_const(b.low) and 0 <= b.low.attr < 32
        return _corners(op, a, around(const(1 << b.low.attr))) if is_plain else None

    return rule


def _low_bits(op: Op) -> Callable[[Interval, Interval], Interval | None]:
    """Bounds an op that sets, flips or clears some low bits, and so keeps a value in its aligned block."""

    def rule(a: Interval, b: Interval) -> Interval | None:
        for value, mask in sorted([(a, b), (b, a)], key=lambda pair: magnitude(pair[1]).high.range[1]):
            least, most = mask.low.range[0], mask.high.range[1]
            least, most = (~most, ~least) if op == Op.AND else (least, most)
            if least >= 0 and most < _FEW_BITS:
                block = 1 << most.bit_length()
                low, high = (end // block * block for end in value)
                if op == Op.AND:
                    return Interval(low, high + (block - 1 - least))
                return Interval(low + least if op == Op.OR else low, high + (block - 1))
        return None

    return rule


def monotonic(op: Op) -> Callable[..., Interval]:
    return lambda *operands: Interval(*(make(op, ends[0].type, *ends) for ends in zip(*operands)))


_RULES: dict[Op, Callable[..., Interval | None]] = {
    Op.SUB: lambda a, b: Interval(a.low - b.high, a.high - b.low),
    Op.NEG: lambda a: Interval(-a.high, -a.low),
    Op.MUL: lambda a, b: _corners(Op.MUL, a, b),
    Op.DIV: _quotient,
    Op.ABS: magnitude,
}
INTEGER_RULES: dict[Op, Callable[..., Interval | None]] = {
    **{op: monotonic(op) for op in Op if op.info.increasing},
    **_RULES,
    Op.MOD: _remainder,
    Op.SHL: _shift(Op.MUL),
    Op.SHR: _shift(Op.DIV),
    **{op: _low_bits(op) for op in (Op.AND, Op.OR, Op.XOR)},
    Op.CAST: lambda a: a,
}


def _anything(type: Type) -> Interval:
    return Interval(const(-math.inf, type), const(math.inf, type))


def _anything_unless(holds: Node, interval: Interval) -> Interval:
    return Interval(*(select(holds, *ends) for ends in zip(interval, _anything(interval.low.type))))


def _is_number(value: Node) -> Node:
    return compare(Op.EQ, value, value) if value.range == ANY_FLOAT else TRUE


def _is_tame(interval: Interval) -> Node:
    """Gives the condition that a value is always finite, or always NaN."""
    low, high = interval
    if low is high or not low.type.is_float() or -math.inf < low.range[0] <= high.range[1] < math.inf:
        return TRUE
    return ((low > -math.inf) & (high < math.inf)) | ~(_is_number(low) | _is_number(high))


def _widened(interval: Interval, scale: Interval) -> Interval:
    """Widens an interval to allow for a few roundings of numbers as large as `scale`."""
    slack = magnitude(scale).high * (2.0**-8 if interval.low.type.width == 16 else 2.0**-16)
    return Interval(interval.low - slack, interval.high + slack)


def _float_remainder(a: Interval, b: Interval) -> Interval:
    """Bounds `a - b * floor(a / b)` for a positive `b`. Rounding can take it a little outside 0 to `b`."""
    whole = Interval(const(0, b.low.type), b.high)
    if b.low is b.high and is_const(b.low) and b.low.attr in (2.0**n for n in range(-10, 11)):
        # Only a quotient that underflows is rounded.
        found = Interval(clamp(a.low, -(2.0**-14), 0), b.high)
    else:
        found = _widened(whole, a.hull(whole))
    return _anything_unless((magnitude(a).high + b.high) * 2 / b.low < math.inf, found)


def _of_finite(value: Node, operands: Sequence[Interval]) -> Interval | None:
    op, type, first = value.op, value.type, operands[0]
    if op == Op.CAST:
        return Interval(*(cast(type, end) for end in first))
    if all(operand.low is operand.high for operand in operands):
        # The ends of an integer are indices, whose bits are not the integer's.
        point = around(remake(value, [cast(arg.type, each.low) for arg, each in zip(value.args, operands)]))
        return _widened(point, point) if op.info.transcendental else point
    if op == Op.ABS or (op == Op.MUL and value.args[0] is value.args[1]):
        size = magnitude(first)
        return _anything_unless(_is_number(first.low), size if op == Op.ABS else monotonic(op)(size, size))
    if op in _RULES:
        return _RULES[op](*operands)
    if op == Op.MOD and operands[1].low.range[0] > 0:
        return _float_remainder(*operands)
    if op.info.increasing:
        found, least = monotonic(op)(*operands), op.info.domain_min
        found = _widened(found, found) if op.info.transcendental else found
        return found if least is None else _anything_unless(first.low >= least, found)
    if op.info.codomain:
        are_numbers = all_of([_is_number(operand.low) for operand in operands])
        return _anything_unless(are_numbers, Interval(*(const(end, type) for end in op.info.codomain)))
    return None


def float_interval(value: Node, operands: Sequence[Interval | None]) -> Interval | None:
    if value.op in (Op.MIN, Op.MAX):
        a, b = operands
        if b is None:
            return None
        # NaN in the first operand gives the second. In the second, it may give either.
        is_number = _is_number(b.low) & ((b.low > -math.inf) | (b.high < math.inf))
        result = monotonic(value.op)(a or _anything(value.type), b)
        return _anything_unless(is_number, result) if value.args[1].range == ANY_FLOAT else result
    known = [operand for operand in operands if operand is not None]
    if len(known) < len(operands) or any(
        is_const(end) and math.isinf(end.attr) for each in known for end in each
    ):
        return None
    found = _of_finite(value, known)
    if found is None or value.range != ANY_FLOAT:
        return found
    # Infinities make NaNs, as in 0 * inf and inf - inf.
    return _anything_unless(all_of([_is_tame(each) for each in (*known, found)]), found)


def either_float(a: Interval, b: Interval) -> Interval:
    """Gives the hull of two float intervals, either of which may be NaN."""
    return _anything_unless(_is_number(a.low) & _is_number(b.low), a.hull(b))
