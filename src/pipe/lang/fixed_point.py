"""Integer arithmetic that widens, rounds or saturates, so that nothing overflows on the way.

Narrow types are widened, which is the form that LLVM knows the CPU's instructions by. Types of 32 bits or
more stay as they are, since vectors of 64 bits are slow and nothing is wider.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import reduce

from pipe.errors import DefinitionError
from pipe.ir.types import Type, UInt, as_type, signed, unsigned
from pipe.lang import functions as fn
from pipe.lang.casts import cast, reinterpret, saturating_cast
from pipe.lang.expr import Expr, Value, number, unify
from pipe.lang.pointwise import pointwise


def _integers(function: str, *values: Value) -> list[Expr]:
    operands = list(map(Expr._wrap, unify(values)))
    if operands[0].type().kind not in ("int", "uint"):
        raise DefinitionError(f"{function} takes integers, not {operands[0].type()}; cast them")
    return operands


def _wider(function: str, type: Type) -> Type:
    if type.width == 64:
        raise DefinitionError(f"{function} has no type wider than {type}; cast its operands to 32 bits")
    return type.with_bits(max(2 * type.width, 8))


def _widen(value: Expr) -> Expr:
    return cast(value.type().with_bits(2 * value.type().width), value)


def _is_narrow(value: Expr) -> bool:
    return value.type().width < 32


@pointwise
def widening_add(a: Value, b: Value) -> Expr:
    """`a + b`, in a type twice as wide."""
    x, y = map(Expr._wrap, unify([a, b]))
    wide = _wider("widening_add", x.type())
    return cast(wide, x) + cast(wide, y)


@pointwise
def widening_sub(a: Value, b: Value) -> Expr:
    """`a - b`, in a signed type twice as wide."""
    x, y = map(Expr._wrap, unify([a, b]))
    wide = _wider("widening_sub", x.type())
    wide = wide if wide.is_float() else signed(wide)
    return cast(wide, x) - cast(wide, y)


@pointwise
def widening_mul(a: Value, b: Value) -> Expr:
    """`a * b`, in a type twice as wide. It is exact even if only one of them is signed."""
    common = unify([a, b])
    wide = _wider("widening_mul", common[0].type)
    x, y = (given if isinstance(given, Expr) else Expr._wrap(own) for given, own in zip((a, b), common))
    return cast(wide, x) * cast(wide, y)


def _shifted(function: str, a: Value, b: Value) -> Expr:
    """Gives `a` at the width that a shift by `b` has."""
    (value,) = _integers(function, a)
    return cast((value << b).type(), value)


@pointwise
def widening_shift_left(a: Value, b: Value) -> Expr:
    """`a << b`, in a type twice as wide."""
    value = _shifted("widening_shift_left", a, b)
    return cast(_wider("widening_shift_left", value.type()), value) << b


@pointwise
def widening_shift_right(a: Value, b: Value) -> Expr:
    """`a >> b`, in a type twice as wide, which has room for a negative `b`."""
    value = _shifted("widening_shift_right", a, b)
    return cast(_wider("widening_shift_right", value.type()), value) >> b


def _widen_right(name: str, op: Callable[[Expr, Value], Expr], symbol: str) -> Callable[[Value, Value], Expr]:
    def function(a: Value, b: Value) -> Expr:
        left = Expr(a)
        if isinstance(b, Expr) and left.type() is not _wider(name, b.type()):
            raise DefinitionError(
                f"{name} takes a first operand twice as wide as the second, not {left.type()} and "
                f"{b.type()}; write a {symbol} b"
            )
        return op(left, b)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"`a {symbol} b`, where `a` is twice as wide as `b`."
    return function


widen_right_add = _widen_right("widen_right_add", operator.add, "+")
widen_right_sub = _widen_right("widen_right_sub", operator.sub, "-")
widen_right_mul = _widen_right("widen_right_mul", operator.mul, "*")


@pointwise
def saturating_add(a: Value, b: Value) -> Expr:
    """`a + b`, or the nearest that their type holds."""
    x, y = _integers("saturating_add", a, b)
    type = x.type()
    if _is_narrow(x):
        return saturating_cast(type, widening_add(x, y))
    if type.is_uint():
        return fn.min(x, ~y) + y
    return fn.clamp(x, type.low - fn.min(y, 0), type.high - fn.max(y, 0)) + y


@pointwise
def saturating_sub(a: Value, b: Value) -> Expr:
    """`a - b`, or the nearest that their type holds."""
    x, y = _integers("saturating_sub", a, b)
    type = x.type()
    if type.is_uint():
        return fn.max(x, y) - y
    if _is_narrow(x):
        return saturating_cast(type, widening_sub(x, y))
    return fn.clamp(x, type.low + fn.max(y, 0), type.high + fn.min(y, 0)) - y


@pointwise
def halving_add(a: Value, b: Value) -> Expr:
    """`(a + b) // 2`, with no overflow."""
    x, y = _integers("halving_add", a, b)
    return cast(x.type(), widening_add(x, y) >> 1) if _is_narrow(x) else (x & y) + ((x ^ y) >> 1)


@pointwise
def rounding_halving_add(a: Value, b: Value) -> Expr:
    """`(a + b + 1) // 2`, with no overflow."""
    x, y = _integers("rounding_halving_add", a, b)
    return cast(x.type(), (widening_add(x, y) + 1) >> 1) if _is_narrow(x) else (x | y) - ((x ^ y) >> 1)


@pointwise
def halving_sub(a: Value, b: Value) -> Expr:
    """`(a - b) // 2`, with no overflow on the way. A negative result wraps in an unsigned type."""
    x, y = _integers("halving_sub", a, b)
    return cast(x.type(), widening_sub(x, y) >> 1) if _is_narrow(x) else (x >> 1) - (y >> 1) - (~x & y & 1)


@pointwise
def rounding_shift_right(a: Value, b: Value) -> Expr:
    """`a >> b`, rounded to the nearest, with halves going up."""
    value, steps = _shifted("rounding_shift_right", a, b), number(b)
    if not isinstance(steps, int):
        amount = Expr(b)
        return (value >> amount) + fn.select(amount > 0, (value >> (amount - 1)) & 1, 0)
    if steps <= 0:
        return value >> steps
    if _is_narrow(value) and steps <= value.type().width:
        return cast(value.type(), (_widen(value) + (1 << steps - 1)) >> steps)
    return (value >> steps) + ((value >> steps - 1) & 1)


@pointwise
def rounding_shift_left(a: Value, b: Value) -> Expr:
    """`a << b`. A negative `b` shifts right, and rounds as `rounding_shift_right` does."""
    value, steps = _shifted("rounding_shift_left", a, b), number(b)
    if isinstance(steps, int):
        return rounding_shift_right(value, -steps)
    amount = Expr(b)
    return (value << amount) + fn.select(amount < 0, (value << (amount + 1)) & 1, 0)


@pointwise
def mul_shift_right(a: Value, b: Value, q: Value) -> Expr:
    """`(a * b) >> q`, with no overflow on the way, saturated to the type of `a` and `b`."""
    x, y = _integers("mul_shift_right", a, b)
    _wider("mul_shift_right", x.type())
    return saturating_cast(x.type(), widening_mul(x, y) >> q)


@pointwise
def rounding_mul_shift_right(a: Value, b: Value, q: Value) -> Expr:
    """Like `mul_shift_right`, but rounded to the nearest, with halves going up."""
    x, y = _integers("rounding_mul_shift_right", a, b)
    _wider("rounding_mul_shift_right", x.type())
    product, steps = widening_mul(x, y), number(q)
    if isinstance(steps, int) and 0 < steps <= x.type().width:  # The product has room for the half.
        return saturating_cast(x.type(), (product + (1 << steps - 1)) >> steps)
    return saturating_cast(x.type(), rounding_shift_right(product, q))


@pointwise
def div_round_to_zero(a: Value, b: Value) -> Expr:
    """Divides integers as C does, dropping the fraction. Dividing by zero gives 0."""
    x, y = _integers("div_round_to_zero", a, b)
    if x.type().is_uint():
        return x // y
    size = reinterpret(x.type(), abs(x) // abs(y))
    return fn.select((x < 0) ^ (y < 0), -size, size)


@pointwise
def mod_round_to_zero(a: Value, b: Value) -> Expr:
    """The remainder as in C, which has the sign of `a`. Dividing by zero gives 0."""
    x, y = _integers("mod_round_to_zero", a, b)
    if x.type().is_uint():
        return x % y
    size = cast(x.type(), abs(x) % abs(y))
    return fn.select(x < 0, -size, size)


@pointwise
def count_trailing_zeros(value: Value) -> Expr:
    """The number of zero bits below the lowest one that is set: the type's width for 0."""
    (x,) = _integers("count_trailing_zeros", value)
    return fn.popcount(~x & (x ^ (x - 1)))


def _bits(value: Value) -> Expr:
    expr = Expr(value)
    return cast(UInt(8), expr) if expr.type().is_bool() else reinterpret(unsigned(expr.type()), expr)


def extract_bits(type: Type, value: Value, lsb: Value) -> Expr:
    """Reads a value of a type from another's bits, starting at bit `lsb`. Bits beyond its ends are 0."""
    type, bits = as_type(type), _bits(value)
    shifted = cast(UInt(max(type.width, bits.type().width)), bits) >> lsb
    kept = shifted & (1 << type.width) - 1
    return kept != 0 if type.is_bool() else reinterpret(type, cast(unsigned(type), kept))


def concat_bits(values: Sequence[Value]) -> Expr:
    """Joins the bits of values of one type into a wider one. The first is the lowest."""
    parts = list(map(Expr, values))
    type = parts[0].type() if parts else UInt(8)
    total = type.width * len(parts)
    if any(part.type() is not type for part in parts) or type.is_bool() or total not in (8, 16, 32, 64):
        raise DefinitionError("concat_bits takes values of one type, with 8, 16, 32 or 64 bits in all")
    shifted = (cast(UInt(total), _bits(part)) << i * type.width for i, part in enumerate(parts))
    return reinterpret(type.with_bits(total), reduce(operator.or_, shifted))
