"""Halide expressions with pipe's operators and its typing of Python numbers."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import reduce
from typing import Any

import halide as hl
import numpy as np

Rule = Callable[..., hl.Expr]

_bridging = ContextVar("bridging", default=True)


@contextmanager
def halide_arithmetic() -> Iterator[None]:
    """Leave overflow, wide shifts and NaN undefined, as Halide does, so that a timed peer pays for none."""
    token = _bridging.set(False)
    try:
        yield
    finally:
        _bridging.reset(token)


def as_type(kind: Any) -> hl.Type:
    if isinstance(kind, hl.Type):
        return kind
    dtype = np.dtype(kind)
    if dtype.kind == "b":
        return hl.Bool()
    return {"i": hl.Int, "u": hl.UInt, "f": hl.Float}[dtype.kind](dtype.itemsize * 8)


def as_dtype(kind: hl.Type) -> np.dtype[Any]:
    if kind.is_bool():
        return np.dtype(bool)
    return np.dtype(f"{'f' if kind.is_float() else 'i' if kind.is_int() else 'u'}{kind.bytes()}")


class Expr:
    """A Halide expression in two forms, with the Funcs, RDoms and inputs that it mentions.

    `value` has pipe's meaning everywhere. `index` assumes no overflow, as pipe's index arithmetic does,
    which lets Halide bound it.
    """

    __array_ufunc__ = None
    __hash__ = object.__hash__

    def __init__(self, value: hl.Expr, index: hl.Expr | None = None, uses: frozenset[Any] = frozenset()):
        self.value = value
        self.index = value if index is None else index
        self.uses = uses

    def type(self) -> hl.Type:
        return self.value.type()

    def __bool__(self) -> bool:
        raise TypeError("an Expr has no truth value: use select, & and |")

    def __neg__(self) -> Expr:
        return apply(operator.neg, self, exact=_wrapping(operator.neg))

    def __invert__(self) -> Expr:
        return apply(hl.logical_not if self.type().is_bool() else operator.invert, self)


class Tuple(tuple[Any, ...]):
    def __new__(cls, *elements: Any) -> Tuple:
        return super().__new__(cls, elements[0] if isinstance(elements[0], tuple | list) else elements)


def apply(rule: Rule, *operands: Expr, exact: Rule | None = None) -> Expr:
    """Apply Halide's `rule`; `exact` replaces it in values where Halide leaves pipe's answer undefined."""
    exact = exact if exact and _bridging.get() else rule
    value = exact(*(operand.value for operand in operands))
    same = exact is rule and all(operand.index is operand.value for operand in operands)
    index = value if same else rule(*(operand.index for operand in operands))
    return Expr(value, index, uses_of(*operands))


def uses_of(*operands: Expr) -> frozenset[Any]:
    return frozenset().union(*(operand.uses for operand in operands))


def is_number(value: Any) -> bool:
    return isinstance(value, int | float | np.generic)


def constant(number: float, kind: hl.Type) -> hl.Expr:
    if kind.is_float():
        return hl.cast(kind, hl.f64(float(number)))
    low, high = (0, 1) if kind.is_bool() else (np.iinfo(as_dtype(kind)).min, np.iinfo(as_dtype(kind)).max)
    if not low <= number <= high:
        raise OverflowError(f"{number} does not fit in {kind}")
    return hl.cast(kind, hl.i64(int(number)) if number < 2**63 else hl.u64(int(number)))


def as_expr(value: Any, beside: hl.Type | None = None) -> Expr:
    """`value` as an Expr. A Python number takes the type `beside` it, unless that would drop a fraction."""
    if isinstance(value, Expr):
        return value
    if isinstance(value, hl.Expr):  # such as UInt(8).max()
        return Expr(value)
    if not is_number(value):
        raise TypeError(f"{value!r} is not an Expr or a number")
    number = value.item() if isinstance(value, np.generic) else value
    if isinstance(number, float):
        kind = beside if beside is not None and beside.is_float() else hl.Float(32)
    elif beside is not None:
        kind = beside
    else:
        kind = hl.Bool() if isinstance(number, bool) else hl.Int(32 if -(2**31) <= number < 2**31 else 64)
    return Expr(constant(number, kind))


def _promote(a: hl.Type, b: hl.Type) -> hl.Type:
    if a.is_float() != b.is_float():
        return a if a.is_float() else b
    return (a if a.is_int() or not b.is_int() else b).with_bits(max(a.bits(), b.bits()))


def unify(*values: Any) -> list[Expr]:
    """The operands of one operation, converted to their common type."""
    typed = [value for value in values if not is_number(value)] or values
    kind = reduce(_promote, (as_expr(value).type() for value in typed))
    if not kind.is_float() and any(isinstance(value, float | np.floating) for value in values):
        kind = hl.Float(32)
    return [apply(lambda operand: hl.cast(kind, operand), as_expr(value, kind)) for value in values]


def _wrapping(rule: Rule) -> Rule:
    def exact(*operands: hl.Expr) -> hl.Expr:
        kind = operands[0].type()
        if not kind.is_int() or kind.bits() < 32:
            return rule(*operands)
        return hl.cast(kind, rule(*(hl.cast(hl.UInt(kind.bits()), operand) for operand in operands)))

    return exact


def _dividing(rule: Rule) -> Rule:
    """Dividing the least integer by -1 overflows, so that divisor becomes a wrapping negation."""

    def exact(a: hl.Expr, b: hl.Expr) -> hl.Expr:
        # Even under StrictFloat, Halide's own multiplies by a reciprocal, and rounds a half only once.
        if rule is operator.mod and a.type().is_float():
            return a - b * hl.floor(a / b)
        if not a.type().is_int():
            return rule(a, b)
        negates, one = b == constant(-1, b.type()), constant(1, b.type())
        return rule(hl.select(negates, _wrapping(operator.neg)(a), a), hl.select(negates, one, b))

    return exact


def _shifting(rule: Rule, leftward: int) -> Rule:
    def exact(a: hl.Expr, amount: hl.Expr) -> hl.Expr:
        kind = rule(a, amount).type()
        bits, a = kind.bits(), hl.cast(kind, a)
        places = hl.clamp(hl.saturating_cast(hl.Int(32), amount), -bits, bits) * leftward
        within = hl.cast(hl.UInt(bits), hl.min(hl.abs(places), hl.u32(bits - 1)))
        left, right = hl.cast(kind, hl.cast(hl.UInt(bits), a) << within), a >> within
        emptied = places == bits if kind.is_int() else hl.abs(places) == bits
        return hl.select(emptied, constant(0, kind), places >= 0, left, right)

    return exact


def _shift_operands(a: Any, amount: Any) -> list[Expr]:
    if is_number(a):
        return unify(a, amount)
    a = as_expr(a)
    bits = a.type().bits()
    return [a, as_expr(max(-bits, min(amount, bits)), hl.Int(bits)) if is_number(amount) else as_expr(amount)]


def power(base: Any, exponent: Any) -> Expr:
    if not isinstance(exponent, int | np.integer):
        return apply(hl.pow, *unify(base, exponent))
    # Halide multiplies out a constant integer exponent, keeping the base's type.
    return apply(lambda a: hl.pow(a, hl.i32(int(exponent))), as_expr(base))


def _binary(rule: Rule, exact: Rule | None = None, operands: Any = unify) -> Callable[[Any, Any], Expr]:
    return lambda a, b: apply(rule, *operands(a, b), exact=exact)


_OPERATORS = {
    "add": _binary(operator.add, _wrapping(operator.add)),
    "sub": _binary(operator.sub, _wrapping(operator.sub)),
    "mul": _binary(operator.mul, _wrapping(operator.mul)),
    "truediv": _binary(operator.truediv, _dividing(operator.truediv)),
    "floordiv": _binary(operator.floordiv, _dividing(operator.floordiv)),
    "mod": _binary(operator.mod, _dividing(operator.mod)),
    "pow": power,
    "and": _binary(operator.and_),
    "or": _binary(operator.or_),
    "xor": _binary(operator.xor),
    "lshift": _binary(operator.lshift, _shifting(operator.lshift, 1), _shift_operands),
    "rshift": _binary(operator.rshift, _shifting(operator.rshift, -1), _shift_operands),
}
for _name, _operator in _OPERATORS.items():
    setattr(Expr, f"__{_name}__", _operator)
    setattr(Expr, f"__r{_name}__", lambda b, a, _operator=_operator: _operator(a, b))
for _name in ("lt", "le", "gt", "ge", "eq", "ne"):
    setattr(Expr, f"__{_name}__", _binary(getattr(operator, _name)))
