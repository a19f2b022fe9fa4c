"""The type rules that the op table names. `verify` checks nodes against them."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from pipe.ir.types import BOOL, I32, INDEX, U32, Kind, unsigned, with_lanes

if TYPE_CHECKING:
    from pipe.ir.node import Node


class TypeRule(NamedTuple):
    """What a well-formed node of some op looks like."""

    arity: int | None
    """The number of operands, or None if it varies."""
    description: str
    """What the rule asks for, as an error message says it."""
    holds: Callable[[Node], bool]
    """Checks a node that has the right number of operands."""


def _uniform(arity: int | None, what: str, *kinds: Kind) -> TypeRule:
    return TypeRule(
        arity,
        f"operands and a result of one {what}",
        lambda n: n.type.kind in kinds and all(arg.type is n.type for arg in n.args),
    )


def floats(arity: int) -> TypeRule:
    return _uniform(arity, "float type", "float")


def numbers(arity: int) -> TypeRule:
    return _uniform(arity, "type other than Bool", "int", "uint", "index", "float")


def bits(arity: int) -> TypeRule:
    return _uniform(arity, "type other than a float", "int", "uint", "index", "bool")


def any_type(arity: int | None) -> TypeRule:
    return _uniform(arity, "type", "int", "uint", "index", "bool", "float")


def _is_constant(n: Node) -> bool:
    if n.type.is_float():
        return isinstance(n.attr, float)
    return isinstance(n.attr, int) and (n.type.kind == "index" or n.type.low <= n.attr <= n.type.high)


def _is_call(n: Node) -> bool:
    return (
        n.attr in range(len(n.ref.types))
        and n.type is n.ref.types[n.attr]
        and len(n.args) == n.ref.dimensions
        and all(arg.type in (I32, INDEX) for arg in n.args)
    )


def _is_load(n: Node) -> bool:
    index_types = INDEX, with_lanes(INDEX, n.type.lanes)
    return with_lanes(n.type, 1) is n.ref.type and all(arg.type in index_types for arg in n.args)


def _is_linear_form(n: Node) -> bool:
    factors, constant = n.attr
    return (
        len(factors) == len(n.args) > 0
        and all(isinstance(number, int) for number in (*factors, constant))
        and all(part.type is INDEX for part in (n, *n.args))
    )


def _is_shift(n: Node) -> bool:
    value, amount = (arg.type for arg in n.args)
    are_integers = {value.kind, amount.kind} <= {"int", "uint", "index"}
    return are_integers and n.type is value and unsigned(value) is unsigned(amount)


def _is_shuffle(n: Node) -> bool:
    return (
        len({arg.type for arg in n.args}) == 1
        and n.type is with_lanes(n.args[0].type, len(n.attr))
        and all(0 <= pick < len(n.args) * n.args[0].type.lanes for pick in n.attr)
    )


CONSTANT = TypeRule(0, "a value of its type as attr", _is_constant)
VARIABLE = TypeRule(0, "its name as attr", lambda n: isinstance(n.attr, str))
ARGUMENT = TypeRule(0, "a tuple that names it as attr", lambda n: isinstance(n.attr, tuple))
CALL = TypeRule(
    None,
    "a stage or image as ref, the number of one of its values as attr, that value's type, "
    "and an Int(32) or an index for each dimension",
    _is_call,
)
LOAD = TypeRule(None, "a buffer of its type as ref, and indices that are scalar or have its lanes", _is_load)
LINEAR_FORM = TypeRule(
    None, "scalar indices, and (a whole factor for each, a whole constant) as attr", _is_linear_form
)

REDUCTION_VARIABLE = TypeRule(
    0,
    "the type Int(32), a reduction domain as ref, and the number of one of its dimensions as attr",
    lambda n: n.type is I32 and n.attr in range(len(n.ref.variables)),
)
PARAMETER = TypeRule(0, "a Parameter of its type as ref", lambda n: n.type is n.ref.type)
IMAGE_SIZE = TypeRule(
    0,
    'the type Int(32), an image or an output as ref, and ("min", "extent" or "stride", a dimension) as attr',
    lambda n: n.type is I32 and n.attr[0] in ("min", "extent", "stride") and n.attr[1] < n.ref.dimensions,
)
RANDOM_DRAW = TypeRule(
    None,
    "the type UInt(32), a seed of that type before any coordinates, and a serial number as attr",
    lambda n: n.type is n.args[0].type is U32 and isinstance(n.attr, int),
)
PROBE = TypeRule(
    None,
    "a value of its type, the Bool that sets it off, and the values in its message, which attr describes",
    lambda n: n.args[0].type is n.type and n.args[1].type is BOOL,
)
INITIAL_VALUE = TypeRule(
    None,
    "Int(32) coordinates, and the number of one of a stage's values as attr",
    lambda n: all(arg.type is I32 for arg in n.args) and isinstance(n.attr, int),
)
FLAG = TypeRule(0, "the type Bool", lambda n: n.type is BOOL)

CAST = TypeRule(1, "an operand with the result's lanes", lambda n: n.args[0].type.lanes == n.type.lanes)
REINTERPRET = TypeRule(
    1,
    "an operand with the result's width and lanes",
    lambda n: (n.args[0].type.width, n.args[0].type.lanes) == (n.type.width, n.type.lanes),
)
MAGNITUDE = TypeRule(
    1,
    "a float and a result of its type, or an integer and an unsigned result of its width",
    lambda n: n.type is (n.args[0].type if n.args[0].type.is_float() else unsigned(n.args[0].type)),
)
COMPARISON = TypeRule(
    2,
    "operands of one type, and a Bool result with their lanes",
    lambda n: n.args[0].type is n.args[1].type and n.type is with_lanes(BOOL, n.args[0].type.lanes),
)
SELECT = TypeRule(
    3,
    "a Bool condition with the result's lanes, and two values of the result's type",
    lambda n: n.args[0].type is with_lanes(BOOL, n.type.lanes) and n.args[1].type is n.args[2].type is n.type,
)
SHIFT = TypeRule(2, "an integer of the result's type, and an amount of the same width and lanes", _is_shift)

BROADCAST = TypeRule(1, "a scalar of the result's type", lambda n: n.args[0].type is with_lanes(n.type, 1))
SHUFFLE = TypeRule(
    None, "operands of one type, and as attr the lane of theirs that each of its own takes", _is_shuffle
)
PERMUTE = TypeRule(
    2,
    "a vector of the result's type, and Int(32) keys with the result's lanes",
    lambda n: (
        with_lanes(n.args[0].type, n.type.lanes) is n.type and n.args[1].type is with_lanes(I32, n.type.lanes)
    ),
)
IOTA = TypeRule(0, "an index type", lambda n: n.type.kind == "index")
LANE = TypeRule(
    1,
    "a vector of the result's type, and the number of one of its lanes as attr",
    lambda n: n.type is with_lanes(n.args[0].type, 1) and n.attr in range(n.args[0].type.lanes),
)
ALL_LANES = TypeRule(
    1, "a vector of Bools and a scalar Bool result", lambda n: n.type is with_lanes(n.args[0].type, 1) is BOOL
)
ADJACENT_LANES = TypeRule(
    2,
    "vectors of integers that have as many bits in all as the result",
    lambda n: all(arg.type.lanes * arg.type.width == n.type.lanes * n.type.width for arg in n.args),
)
FUNCTION_CALL = TypeRule(None, "the function's name as attr", lambda n: isinstance(n.attr, str))
