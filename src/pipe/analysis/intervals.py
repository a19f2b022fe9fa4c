"""Symbolic bounds of a node's value, as some of its vars run over intervals.

An integer's ends are indices. A float's are floats of its own type, worked out by the same ops as the value:
rounding is monotonic, so they are exact. A float that could be anything has the interval None.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence

from pipe.analysis.guards import guards_of, narrow
from pipe.analysis.regions import Interval, Region
from pipe.ir.linear import combine
from pipe.ir.node import ONE, TRUE, ZERO, Node, const, is_const, walk
from pipe.ir.ranges import ANY_FLOAT, fits
from pipe.ir.semantics import ROUNDINGS, TRANSCENDENTALS
from pipe.ir.simplify import cast, make, maximum, minimum, remake, select
from pipe.ir.types import I32, INDEX, Type

ValueOfCall = Callable[[Node, Sequence[Interval]], Interval | None]
_DEEPEST_GUARD = 8
_SAFE = 1 << 62


def _around(*values: Node) -> Interval:
    return Interval(minimum(*values), maximum(*values))


def _corners(op: str, a: Interval, b: Interval) -> Interval:
    if a.low is a.high and op == "mul":
        a, b = b, a
    type = a.low.type
    if b.low is b.high and (b.low.range[0] >= 0 or b.low.range[1] <= 0):
        ends = make(op, type, a.low, b.low), make(op, type, a.high, b.low)
        return Interval(*ends) if b.low.range[0] >= 0 else Interval(*ends[::-1])
    return _around(*{make(op, type, p, q): None for p in a for q in b})


def _magnitude(a: Interval) -> Interval:
    return Interval(maximum(a.low, -a.high, 0), maximum(-a.low, a.high))


def _quotient(a: Interval, b: Interval) -> Interval | None:
    if b.low is b.high or b.low.range[0] > 0 or b.high.range[1] < 0:
        return _corners("div", a, b)
    return Interval(-_magnitude(a).high, _magnitude(a).high) if a.low.type is INDEX else None


def _remainder(a: Interval, b: Interval) -> Interval:
    if a.low is a.high and b.low is b.high:
        return _around(a.low % b.low)
    top = maximum(_magnitude(b).high - 1, 0)
    return Interval(ZERO, minimum(top, a.high) if a.low.range[0] >= 0 else top)


def _shift(op: str) -> Callable[[Interval, Interval], Interval | None]:
    def rule(a: Interval, b: Interval) -> Interval | None:
        is_plain = b.low is b.high and is_const(b.low) and 0 <= b.low.attr < 32
        return _corners(op, a, _around(const(1 << b.low.attr))) if is_plain else None

    return rule


def _monotonic(op: str) -> Callable[..., Interval]:
    return lambda *operands: Interval(*(make(op, ends[0].type, *ends) for ends in zip(*operands)))


_RULES: dict[str, Callable[..., Interval | None]] = {
    **{op: _monotonic(op) for op in ("add", "min", "max", *ROUNDINGS)},
    "sub": lambda a, b: Interval(a.low - b.high, a.high - b.low),
    "neg": lambda a: Interval(-a.high, -a.low),
    "mul": lambda a, b: _corners("mul", a, b),
    "div": _quotient,
    "abs": _magnitude,
}
_INTEGER_RULES = _RULES | {"mod": _remainder, "shl": _shift("mul"), "shr": _shift("div"), "cast": lambda a: a}


def _constant(value: Node) -> Interval | None:
    if value.type.is_float():
        return (
            None if value.range == ANY_FLOAT else Interval(*(const(end, value.type) for end in value.range))
        )
    return Interval(const(value.range[0]), const(value.range[1]))


def _wrapped(exact: Interval, type: Type) -> Interval | None:
    """What is left of an interval once it is held in a type."""
    if not (exact.low.range[0] > -_SAFE and exact.high.range[1] < _SAFE):
        return None
    if type is INDEX or fits((exact.low.range[0], exact.high.range[1]), type):
        return exact
    if type.width == 64:
        return None
    inside = (exact.low >= type.low) & (exact.high <= type.high)
    return Interval(select(inside, exact.low, type.low), select(inside, exact.high, type.high))


def _is_finite(interval: Interval | None) -> bool:
    return interval is not None and not any(is_const(end) and math.isinf(end.attr) for end in interval)


def _widened(interval: Interval) -> Interval:
    """Wide enough for a function that devices round differently."""
    slack = _magnitude(interval).high * (2.0**-8 if interval.low.type.width == 16 else 2.0**-16)
    return Interval(interval.low - slack, interval.high + slack)


def _float_interval(value: Node, operands: list[Interval | None]) -> Interval | None:
    op, type, first = value.op, value.type, operands[0]
    if op in ("min", "max") and first is None:
        # NaN in the first operand gives the second.
        operands = [Interval(const(-math.inf, type), const(math.inf, type)), operands[1]]
    known = [operand for operand in operands if operand is not None]
    if len(known) == len(operands) and (op in ("min", "max") or all(map(_is_finite, known))):
        if op in _RULES:
            return _RULES[op](*known)
        if op == "cast":
            return Interval(*(cast(type, end) for end in known[0]))
        if op == "sqrt":
            return _around(const(0, type), make(op, type, maximum(known[0].high, 0)))
        if op == "mod" and known[1].low.range[0] > 0:
            return Interval(const(0, type), known[1].high)
        if all(operand.low is operand.high for operand in known):
            point = _around(remake(value, [operand.low for operand in known]))
            return _widened(point) if op in TRANSCENDENTALS else point
        if op in ("exp", "fast_exp", "atan", "tanh", "sinh"):
            return _widened(_monotonic(op)(*known))
    return Interval(const(-1, type), const(1, type)) if op in ("sin", "cos", "tanh") else None


class Intervals:
    """Bounds nodes over one scope. A var that is not in the scope stands for itself."""

    def __init__(
        self, scope: Mapping[str, Interval], value_of_call: ValueOfCall | None = None, depth: int = 0
    ) -> None:
        self._scope, self._value_of_call, self._depth = scope, value_of_call, depth
        self._known: dict[Node, Interval | None] = {}

    def __call__(self, index: Node) -> Interval:
        interval = self.of_value(index)
        assert interval is not None
        return interval

    def of_value(self, root: Node) -> Interval | None:
        known = self._known
        for value in walk([root], lambda n: n not in known and not self._settle_point(n)):
            found = self._from_operands(value, [known[arg] for arg in value.args])
            known[value] = _constant(value) if found is None else found
        return known[root]

    def _settle_point(self, value: Node) -> bool:
        """Records the interval of an integer or a leaf that does not vary."""
        if any(not isinstance(name, str) or name in self._scope for name in value.free):
            return False
        if value.type.is_float():
            if value.args:
                return False
            self._known[value] = _around(value)
        elif value.type is INDEX or value.type.width <= 32 or fits(value.range, I32):
            point = cast(INDEX, value)
            self._known[value] = Interval(point, point)
        else:
            self._known[value] = _constant(value)
        return True

    def _from_operands(self, value: Node, operands: list[Interval | None]) -> Interval | None:
        known = [operand for operand in operands if operand is not None]
        if value.op == "var":
            return self._scope.get(value.attr)
        if value.op in ("call", "load"):
            return self._value_of_call(value, known) if self._value_of_call else None
        if value.op == "sum":
            factors, constant = value.attr
            ends = ([(span[(f > 0) == high], f) for span, f in zip(known, factors)] for high in (False, True))
            return Interval(*(combine(end, constant) for end in ends))
        if value.op == "select":
            return self._either_arm(value, *operands[1:])
        if value.type.is_bool():
            return Interval(ZERO, ONE)
        if value.type.is_float():
            return _float_interval(value, operands)
        if value.op == "cast" and value.args[0].type.is_float():
            if not known or value.type.width == 64:
                return None
            return _around(*(cast(INDEX, cast(value.type, end)) for end in known[0]))
        if value.op == "cast" and value.args[0].type is INDEX and value.type is I32:
            return known[0]  # Coordinates are checked to fit.
        exact = (
            _INTEGER_RULES[value.op](*known)
            if value.op in _INTEGER_RULES and len(known) == len(operands)
            else None
        )
        return exact if exact is None or value.type is INDEX else _wrapped(exact, value.type)

    def _either_arm(self, value: Node, a: Interval | None, b: Interval | None) -> Interval | None:
        guards = guards_of(value.args[0])
        if a is None or b is None:
            return None
        if guards == (TRUE, TRUE) or value.type.is_float() or self._depth >= _DEEPEST_GUARD:
            return a.hull(b)
        arms = []
        for arm, guard in zip(value.args[1:], guards):
            scope, used = narrow(self._scope, guard)
            arms.append(Region((Intervals(scope, self._value_of_call, self._depth + 1)(arm),), used))
        return arms[0].hull(arms[1]).spans[0]
