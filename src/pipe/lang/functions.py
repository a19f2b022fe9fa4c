"""The functions of Exprs."""

from __future__ import annotations

import builtins
import math
import typing
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

from pipe.errors import DefinitionError
from pipe.graph.inputs import next_serial
from pipe.ir.node import const, node
from pipe.ir.ops import Op
from pipe.ir.types import BOOL, F32, F64, I32, U32, Type, UInt, unsigned
from pipe.lang.casts import cast, reinterpret
from pipe.lang.expr import Expr, Tuple, Value, Values, as_floats, converted, number, power, to_node, unify
from pipe.lang.pointwise import pointwise

_SEVERAL = (Tuple, tuple, list)


@pointwise
def select(*cases: Values) -> Expr:
    """`select(c1, v1, c2, v2, ..., otherwise)`: the value after the first condition that holds.

    The values may be Tuples of one size.
    """
    return typing.cast(Expr, _select(cases))


def _select(cases: Sequence[Any]) -> Expr | Tuple:
    if len(cases) < 3 or len(cases) % 2 == 0:
        raise DefinitionError(
            "select takes pairs of a condition and a value, then a value for when none holds"
        )
    values = [*cases[1::2], cases[-1]]
    if any(isinstance(value, _SEVERAL) for value in values):
        several = [*values, *(case for case in cases if isinstance(case, _SEVERAL))]
        if any(not isinstance(value, _SEVERAL) or len(value) != len(values[0]) for value in several):
            raise DefinitionError("the values of a select must all be Tuples of one size, or all be Exprs")
        elements = range(len(values[0]))
        return Tuple(
            [select(*(case[i] if isinstance(case, _SEVERAL) else case for case in cases)) for i in elements]
        )
    *arms, result = unify(values)
    for condition, arm in zip(map(to_node, cases[-3::-2]), reversed(arms)):
        if condition.type is not BOOL:
            raise DefinitionError(
                f"a condition of select must be a Bool, not {condition.type}; compare it, as in v != 0"
            )
        result = node(Op.SELECT, result.type, [condition, arm, result])
    return Expr._wrap(result)


def mux(index: Value, *values: Values | Sequence[Values]) -> Expr:
    """`values[index]`, and the last of them for an index out of range."""
    options: Sequence[Any] = (
        list(values[0]) if len(values) == 1 and isinstance(values[0], _SEVERAL) else values
    )
    if not options:
        raise DefinitionError("mux needs at least one value")
    chooser = cast(I32, index) if Expr(index).type().high < len(options) else Expr(index)
    cases = [part for i, option in enumerate(options[:-1]) for part in (chooser == i, option)]
    return select(*cases, options[-1]) if cases else select(True, options[0], options[0])


def _extremum(op: Op, values: Sequence[Value]) -> Expr:
    if len(values) < 2:
        raise DefinitionError(f"pipe.{op} takes two values or more; pipe.{op}imum reduces over an RDom")
    return Expr._wrap(reduce(lambda a, b: node(op, a.type, [a, b]), unify(values)))


@pointwise
def min(*values: Value) -> Expr:
    return _extremum(Op.MIN, values)


@pointwise
def max(*values: Value) -> Expr:
    return _extremum(Op.MAX, values)


@pointwise
def clamp(value: Value, low: Value, high: Value) -> Expr:
    """`max(min(value, high), low)`, which is within the bounds even for NaN."""
    v, lowest, highest = unify([value, low, high])
    return Expr._of(Op.MAX, v.type, node(Op.MIN, v.type, [v, highest]), lowest)


def unsafe_promise_clamped(value: Value, low: Value, high: Value) -> Expr:
    """Halide's promise that a value is within bounds. Here it is `clamp`, so a false promise is safe."""
    return clamp(value, low, high)


def likely(value: Value) -> Expr:
    """Halide's mark for a loop's usual case. It gives the value, since loops are partitioned without it."""
    return Expr(value)


def likely_if_innermost(value: Value) -> Expr:
    """Like `likely`, it gives the value."""
    return Expr(value)


@pointwise
def logical_not(value: Value) -> Expr:
    """`~` of a Bool."""
    return Expr(value).logical_not()


@pointwise
def abs(value: Value) -> Expr:
    """The magnitude. That of a signed integer is unsigned, so it always fits."""
    return builtins.abs(Expr(value))


@pointwise
def absd(a: Value, b: Value) -> Expr:
    """The distance between two values, with no overflow: that of integers is unsigned."""
    x, y = map(Expr._wrap, unify([a, b]))
    if x.type().is_bool():
        return x ^ y
    return abs(x - y) if x.type().is_float() else cast(unsigned(x.type()), max(x, y) - min(x, y))


def _fixed_point(weight: Expr, type: Type) -> Expr:
    """A weight as a fraction of the highest value of an unsigned type."""
    if weight.type().is_float():
        return cast(type, cast(F64 if type.width == 32 else F32, weight) * type.high)
    if weight.type().width > type.width:
        return cast(type, weight // (weight.type().high // type.high))
    return cast(type, weight) * int(type.high // weight.type().high)


@pointwise
def lerp(zero: Value, one: Value, weight: Value) -> Expr:
    """Blends two values. A float weight runs from 0 to 1, an unsigned one over its type. Integers round."""
    # Two plain floats take the type of the float beside them, which is the weight.
    beside = [weight] if all(isinstance(number(end), float) for end in (zero, one)) else []
    a, b = map(Expr._wrap, unify([zero, one, *beside])[:2])
    type, plain = a.type(), number(weight)
    w = Expr(weight) if plain is None else cast(type if type.is_float() else F32, plain)
    if w.type().is_int():
        raise DefinitionError(f"the weight of lerp must be a float or unsigned, not {w.type()}; cast it")
    if type.is_float():
        w = cast(type, w) if w.type().is_float() else cast(type, w) / float(w.type().high)
        return a * (1 - w) + b * w
    if type.is_bool():
        return Expr(select(w > (0.5 if w.type().is_float() else w.type().high // 2), b, a))
    if type.width == 64:
        raise DefinitionError("lerp does not take 64-bit integers; cast them to Float(64) or to 32 bits")
    narrow, wide = unsigned(type), UInt(2 * type.width)
    w = _fixed_point(w, narrow)
    a, b = (cast(wide, cast(narrow, end - type.low)) for end in (a, b))
    total = a * cast(wide, narrow.high - w) + b * cast(wide, w) + (1 << type.width - 1)
    return cast(type, (total + (total >> type.width)) >> type.width) + int(type.low)


def _on_floats(op: Op, doc: str, name: str = "") -> Callable[[Value], Expr]:
    def function(value: Value) -> Expr:
        return _float_op(op, value)

    function.__name__ = function.__qualname__ = name or str(op)
    function.__doc__ = f"{doc} An integer is first converted to Float(32)."
    return pointwise(function)


def _float_op(op: Op, *values: Value) -> Expr:
    operands = as_floats(values)
    return Expr._of(op, operands[0].type, *operands)


floor = _on_floats(Op.FLOOR, "The whole number at or below, as a float.")
ceil = _on_floats(Op.CEIL, "The whole number at or above, as a float.")
round = _on_floats(Op.ROUND, "The nearest whole number, as a float; ties go to the even one.")
trunc = _on_floats(Op.TRUNC, "The whole number toward zero, as a float.")
sqrt = _on_floats(Op.SQRT, "The square root.")
exp = _on_floats(Op.EXP, "e to this power.")
log = _on_floats(Op.LOG, "The natural logarithm.")
exp2 = _on_floats(Op.EXP2, "2 to this power.")
log2 = _on_floats(Op.LOG2, "The logarithm to base 2.")
cbrt = _on_floats(Op.CBRT, "The cube root, which has the sign of the value.")
sin = _on_floats(Op.SIN, "The sine of an angle in radians.")
cos = _on_floats(Op.COS, "The cosine of an angle in radians.")
tan = _on_floats(Op.TAN, "The tangent of an angle in radians.")
asin = _on_floats(Op.ASIN, "The inverse sine, in radians.")
acos = _on_floats(Op.ACOS, "The inverse cosine, in radians.")
atan = _on_floats(Op.ATAN, "The inverse tangent, in radians.")
sinh = _on_floats(Op.SINH, "The hyperbolic sine.")
cosh = _on_floats(Op.COSH, "The hyperbolic cosine.")
tanh = _on_floats(Op.TANH, "The hyperbolic tangent.")
fast_exp = _on_floats(Op.FAST_EXP, "A quicker `exp`, good to about five digits.")
fast_log = _on_floats(Op.FAST_LOG, "A quicker `log` of a positive, finite number, good to about five digits.")


fast_sin = _on_floats(Op.SIN, "Halide's name for a quicker `sin`. Here it is `sin`.", "fast_sin")
fast_cos = _on_floats(Op.COS, "Halide's name for a quicker `cos`. Here it is `cos`.", "fast_cos")


def fast_inverse(value: Value) -> Expr:
    """`1.0 / value`."""
    return 1.0 / Expr(value)


def fast_inverse_sqrt(value: Value) -> Expr:
    """`1.0 / sqrt(value)`."""
    return 1.0 / sqrt(value)


@pointwise
def fract(value: Value) -> Expr:
    """`value - trunc(value)`, which has the sign of the value."""
    return value - trunc(value)


@pointwise
def pow(base: Value, exponent: Value) -> Expr:
    """`base ** exponent`."""
    return power(base, exponent)


@pointwise
def fast_pow(base: Value, exponent: Value) -> Expr:
    """A quicker `pow` of a base that is not negative, good to about four digits."""
    return (
        power(base, exponent) if isinstance(number(exponent), int) else _float_op(Op.FAST_POW, base, exponent)
    )


@pointwise
def atan2(y: Value, x: Value) -> Expr:
    """The angle of the point (x, y), from -pi to pi."""
    return _float_op(Op.ATAN2, y, x)


@pointwise
def hypot(x: Value, y: Value) -> Expr:
    """The length of the vector (x, y)."""
    return _float_op(Op.HYPOT, x, y)


def _must_be(value: Value, function: str, *, a_float: bool) -> Expr:
    expr = Expr(value)
    if expr.type().is_float() != a_float or expr.type().is_bool():
        raise DefinitionError(
            f"{function} takes {'a float' if a_float else 'an integer'}, not {expr.type()}; cast it"
        )
    return expr


@pointwise
def is_nan(value: Value) -> Expr:
    expr = _must_be(value, "is_nan", a_float=True)
    return expr != expr


@pointwise
def is_inf(value: Value) -> Expr:
    return abs(_must_be(value, "is_inf", a_float=True)) == math.inf


@pointwise
def is_finite(value: Value) -> Expr:
    return abs(_must_be(value, "is_finite", a_float=True)) < math.inf


@pointwise
def popcount(value: Value) -> Expr:
    """The number of bits that are set."""
    expr = _must_be(value, "popcount", a_float=False)
    return Expr._of(Op.POPCOUNT, expr.type(), expr._node)


@pointwise
def count_leading_zeros(value: Value) -> Expr:
    """The number of zero bits above the highest one that is set: the type's width for 0."""
    expr = _must_be(value, "count_leading_zeros", a_float=False)
    return Expr._of(Op.CLZ, expr.type(), expr._node)


def random_uint(seed: Value | None = None) -> Expr:
    """32 random bits that depend only on the seed, the coordinates and which call in the pipeline this is."""
    start = const(0, U32) if seed is None else converted(_must_be(seed, "a seed", a_float=False)._node, U32)
    return Expr._wrap(node(Op.RANDOM, U32, [start], attr=next_serial()))


def random_int(seed: Value | None = None) -> Expr:
    """Like `random_uint`, as an Int(32)."""
    return cast(I32, random_uint(seed))


def random_float(seed: Value | None = None) -> Expr:
    """Like `random_uint`, as a Float(32) from 0 up to but not including 1."""
    return reinterpret(F32, random_uint(seed) >> 9 | 0x3F800000) - 1
