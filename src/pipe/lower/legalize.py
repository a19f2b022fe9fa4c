"""Legalization: rewrites the language's corner cases into operations that are safe on any machine.

Afterwards, integer division is unsigned and never by zero, shift amounts are less than the type's width, a
float that is converted to an integer fits it, and Float(16) is only moved and converted to and from
Float(32).
"""

from __future__ import annotations

from collections.abc import Callable, Mapping

import numpy as np

from pipe.ir.node import Node, Rewriter, is_const, node, with_args
from pipe.ir.ops import Op
from pipe.ir.ranges import ANY_FLOAT, fits
from pipe.ir.simplify import cast, compare, make, maximum, minimum, reinterpret, select
from pipe.ir.types import F32, F64, I32, I64, U8, U16, U32, Type, signed, unsigned, with_lanes
from pipe.ir.verify import is_verifying, verify

Expansion = Callable[..., Node]
"""A backend's own way to compute an op: a function from the operands to an equivalent expression."""


def _magnitude(value: Node) -> Node:
    """Gives an integer's absolute value, in the unsigned type of the same width."""
    type = unsigned(value.type)
    return cast(type, value) if value.range[0] >= 0 else make(Op.ABS, type, value)


def _divide(op: Op, a: Node, b: Node, is_narrow: bool = False) -> Node:
    """Expresses the language's integer division or remainder, where dividing by 0 gives 0, in unsigned
    division. `is_narrow` says that indices are held in 32 bits, whatever their ranges.
    """
    constant: int = b.attr if is_const(b) else 0
    if constant > 0 and constant & constant - 1 == 0:
        return a >> constant.bit_length() - 1 if op == Op.DIV else a & constant - 1
    if a.type.kind == "index":
        if a.range[0] >= 0 and b.range[0] > 0:
            return node(op, a.type, [a, b])
        type = I32 if is_narrow or (fits(a.range, I32) and fits(b.range, I32)) else I64
        return cast(a.type, _divide(op, cast(type, a), cast(type, b)))
    divisor = maximum(_magnitude(b), 1)
    if a.range[0] >= 0:
        result = cast(a.type, make(op, divisor.type, cast(divisor.type, a), divisor))
    else:
        # For a negative `a`, the floor of a / d is ~(~a / d).
        sign = a >> a.type.width - 1
        result = cast(a.type, cast(divisor.type, a ^ sign) // divisor) ^ sign
        result = result if op == Op.DIV else a - result * cast(a.type, divisor)
    if op == Op.DIV:
        result = select(b < 0, 0 - result, result)
    return select(compare(Op.EQ, b, 0), 0, result)


def _shift(op: Op, value: Node, amount: Node) -> Node:
    """Expresses a shift by any amount, negative or too large included, in shifts by less than the width."""
    width = value.type.width

    def one_way(op: Op, steps: Node) -> Node:
        shifted = make(op, value.type, value, cast(value.type, minimum(steps, width - 1)))
        return shifted if op == Op.SHR and value.type.is_int() else select(steps < width, shifted, 0)

    if amount.range[0] >= 0:
        return one_way(op, cast(unsigned(amount.type), amount))
    steps = _magnitude(amount)
    return select(amount < 0, one_way(Op.SHR if op == Op.SHL else Op.SHL, steps), one_way(op, steps))


def _float_to_integer(type: Type, value: Node) -> Node:
    """Converts a float to an integer type, saturating at the type's limits and turning NaN into 0."""
    if type.width < 32:
        return cast(
            type,
            node(
                Op.CAST,
                with_lanes(I32, type.lanes),
                [minimum(maximum(_not_nan(value, type), type.low), type.high)],
            ),
        )
    top = value.type.dtype.type(type.high)
    is_exact = int(top) == type.high
    highest = float(top if is_exact else np.nextafter(top, value.type.dtype.type(0)))
    converted = node(Op.CAST, type, [minimum(maximum(_not_nan(value, type), type.low), highest)])
    return (
        converted if is_exact or value.range[1] <= highest else select(value > highest, type.high, converted)
    )


def _not_nan(value: Node, type: Type) -> Node:
    """Replaces NaN by 0 for a signed type. For an unsigned one, the caller's `max` with 0 does that."""
    return (
        select(compare(Op.EQ, value, value), value, 0)
        if type.is_int() and value.range == ANY_FLOAT
        else value
    )


def _double_to_half(value: Node) -> Node:
    """Rounds a Float(64) to odd in Float(32), so that going on to Float(16) does not round twice."""
    near = cast(F32, value)
    back, bits = cast(F64, near), reinterpret(U32, near)
    size, wanted = (make(Op.ABS, value.type, part) for part in (back, value))
    toward_zero = select(size > wanted, bits - 1, bits)
    return reinterpret(F32, select((size < wanted) | (size > wanted), toward_zero | 1, bits))


def _cast(type: Type, value: Node) -> Node:
    source = value.type
    if source.is_float() and source.width == 16 and (type.kind, type.width) != ("float", 32):
        return _cast(type, cast(F32, value))
    if type.is_float() and type.width == 16:
        return cast(
            type,
            _double_to_half(value)
            if (source.kind, source.width) == ("float", 64)
            else _cast(with_lanes(F32, type.lanes), value),
        )
    if source.is_float() and type.kind in ("int", "uint"):
        in_range = type.low <= value.range[0] and value.range[1] < type.high
        small = in_range and fits(value.range, I32)
        return (
            cast(type, node(Op.CAST, with_lanes(I32, type.lanes), [value]))
            if small
            else _float_to_integer(type, value)
        )
    if type.is_float() and source.kind == "uint" and fits(value.range, I32) and source.width >= 32:
        return node(Op.CAST, type, [cast(signed(U32), value)])  # Signed conversions are quicker.
    return cast(type, value)


def legalizer(
    expansions: Mapping[tuple[Op, int], Expansion],
    strict: bool,
    is_narrow: Callable[[Type], bool] = lambda _: False,
) -> Rewriter:
    """Gives a function that legalizes an expression.

    `expansions` replace the ops on floats, by their width, for which a backend has no good instruction. The
    one for `Op.SATURATE` takes a type and a value, and replaces the conversion to Int(32) or less.
    `is_narrow` tells which types of index the backend holds in 32 bits.
    """

    def legal(op: Op, type: Type, args: tuple[Node, ...]) -> Node:
        operand = args[-1].type
        if op == Op.CAST:
            is_narrowed = operand is F32 and type in (U8, U16, I32) and not fits(args[0].range, type)
            saturate = expansions.get((Op.SATURATE, 32)) if is_narrowed else None
            return saturate(type, args[0]) if saturate else _cast(type, args[0])
        if operand.is_float():
            if op == Op.MOD:
                a, b = args
                return legal(
                    Op.SUB,
                    type,
                    (a, legal(Op.MUL, type, (b, legal(Op.FLOOR, type, (legal(Op.DIV, type, args),))))),
                )
            if operand.width == 16 and op != Op.SELECT:
                widened = tuple(cast(F32, arg) for arg in args)
                return cast(type, legal(op, widened[0].type if type.is_float() else type, widened))
            if expand := expansions.get((op, operand.width)):
                return expand(*args)
            if op in (Op.MIN, Op.MAX) and strict and args[1].range == ANY_FLOAT:
                # Machines need only give the second operand when the first is NaN.
                return select(compare(Op.EQ, args[1], args[1]), node(op, type, args), args[0])
        elif op in (Op.DIV, Op.MOD):
            return _divide(op, args[0], args[1], is_narrow(type))
        elif op in (Op.SHL, Op.SHR):
            return _shift(op, *args)
        return node(op, type, args)

    def rule(old: Node, args: tuple[Node, ...]) -> Node:
        return (
            legal(old.op, old.type, args)
            if old.op.info.meaning and old.op != Op.REINTERPRET
            else with_args(old, args)
        )

    def verified_rule(old: Node, args: tuple[Node, ...]) -> Node:
        new = rule(old, args)
        given.update(args)  # Only what the rule makes is its fault.
        verify([new] if old.op.info.meaning else [], "legalize", given)
        return new

    given: set[Node] = set()
    return Rewriter(verified_rule if is_verifying() else rule)
