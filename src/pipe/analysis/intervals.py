"""Symbolic bounds of a node's value, as some of its vars run over intervals."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from pipe.analysis.guards import guards_of, narrow
from pipe.analysis.interval_rules import INTEGER_RULES, around, either_float, float_interval
from pipe.analysis.regions import Interval, Region
from pipe.ir.linear import combine
from pipe.ir.node import ONE, TRUE, ZERO, Node, const, walk
from pipe.ir.ops import Op
from pipe.ir.ranges import ANY_FLOAT, COORDINATES, fits
from pipe.ir.simplify import cast, clamp, maximum, minimum, select
from pipe.ir.types import I32, I64, INDEX, U64, Type

ValueOfCall = Callable[[Node, Sequence[Interval]], Interval | None]
_DEEPEST_GUARD = 8
_SAFE = 1 << 62
_MODEST = 1 << 28
_WILD = 1 << 40


def _constant(value: Node) -> Interval | None:
    if value.type.is_float():
        return (
            None if value.range == ANY_FLOAT else Interval(*(const(end, value.type) for end in value.range))
        )
    return Interval(const(value.range[0]), const(value.range[1]))


def _wrapped(exact: Interval, type: Type) -> Interval | None:
    """Gives the bounds of a value once it has wrapped to a type, from its exact bounds."""
    if not (exact.low.range[0] > -_SAFE and exact.high.range[1] < _SAFE):
        return None
    if type is INDEX or fits((exact.low.range[0], exact.high.range[1]), type):
        return exact
    if type.width == 64:
        return None
    inside = (exact.low >= type.low) & (exact.high <= type.high)
    return Interval(select(inside, exact.low, type.low), select(inside, exact.high, type.high))


def tamed(end: Node) -> Node:
    """Clamps a huge bound, such as a product of Params, to Int(32). Entry checks make that safe."""
    return clamp(end, *COORDINATES) if max(map(abs, end.range)) > _WILD else end


def _is_huge(end: Node) -> bool:
    return end.type is INDEX and not -_SAFE < end.range[0] <= end.range[1] < _SAFE


def _safe(found: Interval, value: Node) -> Interval:
    """Replaces by a constant any end that could overflow the 64 bits in which kernels compute bounds."""
    if not any(part.type in (I64, U64) for part in (value, *value.args)):
        return found
    ends = zip(found, value.range)
    return Interval(*(const(limit) if any(map(_is_huge, walk([end]))) else end for end, limit in ends))


def _within_range(found: Interval, value: Node) -> Interval:
    """Cuts an interval to the value's constant range, on which the simplifier relies to drop clamps."""
    (low, high), (least, most) = found, value.range
    return Interval(
        maximum(low, least) if least > -_MODEST else low, minimum(high, most) if most < _MODEST else high
    )


class Intervals:
    """Computes symbolic bounds of nodes over one scope. A var that is not in the scope stands for itself."""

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
            if found is not None and value.type.kind in ("int", "uint"):
                found = _within_range(_safe(found, value), value)
            known[value] = _constant(value) if found is None else found
        return known[root]

    def _settle_point(self, value: Node) -> bool:
        """Records the interval of an integer or a leaf that does not vary."""
        if any(not isinstance(name, str) or name in self._scope for name in value.free):
            return False
        if value.type.is_float():
            if value.args:
                return False
            self._known[value] = around(value)
        elif value.type is INDEX or value.type.width <= 32 or fits(value.range, I32):
            point = cast(INDEX, value)
            self._known[value] = Interval(point, point)
        else:
            self._known[value] = _constant(value)
        return True

    def _from_operands(self, value: Node, operands: list[Interval | None]) -> Interval | None:
        known = [operand for operand in operands if operand is not None]
        if value.op == Op.VAR:
            return self._scope.get(value.attr)
        if value.op in (Op.CALL, Op.LOAD):
            return self._value_of_call(value, known) if self._value_of_call else None
        if value.op == Op.SUM:
            factors, constant = value.attr
            ends = ([(span[(f > 0) == high], f) for span, f in zip(known, factors)] for high in (False, True))
            return Interval(*(combine(end, constant) for end in ends))
        if value.op == Op.SELECT:
            return self._either_arm(value, *operands[1:])
        if value.type.is_bool():
            return Interval(ZERO, ONE)
        if value.type.is_float():
            # The ends of an index hold no more than an Int(64) does.
            is_huge = value.args and value.args[0].type is U64
            return None if is_huge or not value.args else float_interval(value, operands)
        if value.op == Op.CAST and value.args[0].type.is_float():
            if not known or value.type.width == 64:
                return None
            return around(*(cast(INDEX, cast(value.type, end)) for end in known[0]))
        if value.op == Op.CAST and value.args[0].type is INDEX and value.type is I32:
            return Interval(*map(tamed, known[0]))  # Coordinates are checked to fit.
        if value.op in (Op.AND, Op.OR, Op.XOR) and value.range[1] - value.range[0] < _MODEST:
            return None  # Constant bounds give constant extents, which are worth more than tight ones.
        exact = (
            INTEGER_RULES[value.op](*known)
            if value.op in INTEGER_RULES and len(known) == len(operands)
            else None
        )
        return exact if exact is None or value.type is INDEX else _wrapped(exact, value.type)

    def _either_arm(self, value: Node, a: Interval | None, b: Interval | None) -> Interval | None:
        """Bounds a `select` by both arms, each over the part of the scope in which it can be chosen."""
        guards = guards_of(value.args[0])
        if a is None or b is None:
            return None
        if value.type.is_float():
            return either_float(a, b) if value.range == ANY_FLOAT else a.hull(b)
        if guards == (TRUE, TRUE) or self._depth >= _DEEPEST_GUARD:
            return a.hull(b)
        arms = []
        for arm, guard in zip(value.args[1:], guards):
            scope, used = narrow(self._scope, guard)
            arms.append(Region((Intervals(scope, self._value_of_call, self._depth + 1)(arm),), used))
        return arms[0].hull(arms[1]).spans[0]
