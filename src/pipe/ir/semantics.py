"""What each op means, in NumPy: for the reference evaluator, constant folding and the host's arithmetic."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pipe.ir.ops import Op
from pipe.ir.types import Type

Array = NDArray[Any]

ROUNDINGS = (Op.FLOOR, Op.CEIL, Op.ROUND, Op.TRUNC)
TRANSCENDENTALS = (
    *(
        Op.EXP,
        Op.LOG,
        Op.POW,
        Op.SIN,
        Op.COS,
        Op.TAN,
        Op.ASIN,
        Op.ACOS,
        Op.ATAN,
        Op.ATAN2,
        Op.SINH,
        Op.COSH,
        Op.TANH,
        Op.HYPOT,
    ),
    *(Op.FAST_EXP, Op.FAST_LOG, Op.FAST_POW),
)
COMPARISONS = (Op.LT, Op.LE, Op.EQ, Op.NE)


def _remainder(a: Array, b: Array) -> Any:
    if a.dtype.kind == "f":
        return a - b * np.floor(a / b)
    floored = np.mod(a, b)
    return np.where(floored < 0, floored - b, floored)


def _quotient(a: Array, b: Array) -> Any:
    if a.dtype.kind == "f":
        return a / b
    return np.floor_divide(a, b) + (np.mod(a, b) < 0)


def _shift(value: Array, amount: Array, left: bool) -> Any:
    # NumPy already gives 0 or -1 for a shift by the width or more.
    size = np.minimum(np.abs(amount).view(f"u{amount.itemsize}"), 64).astype(value.dtype)
    return np.where((amount >= 0) == left, value << size, value >> size)


def _bits(a: Array) -> Array:
    return a.view(f"u{a.itemsize}")


def _leading_zeros(a: Array) -> Any:
    smeared = _bits(a)
    for distance in (1, 2, 4, 8, 16, 32):
        smeared = smeared | smeared >> distance
    return a.itemsize * 8 - np.bitwise_count(smeared)


def _in_double(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args: function(*(arg.astype(np.float64) for arg in args))


MEANING: dict[Op, Callable[..., Any]] = {
    Op.ADD: np.add,
    Op.SUB: np.subtract,
    Op.MUL: np.multiply,
    Op.DIV: _quotient,
    Op.MOD: _remainder,
    Op.NEG: np.negative,
    Op.ABS: np.abs,
    Op.MIN: np.fmin,
    Op.MAX: np.fmax,
    Op.LT: np.less,
    Op.LE: np.less_equal,
    Op.EQ: np.equal,
    Op.NE: np.not_equal,
    Op.AND: np.bitwise_and,
    Op.OR: np.bitwise_or,
    Op.XOR: np.bitwise_xor,
    Op.NOT: np.invert,
    Op.SHL: lambda a, b: _shift(a, b, left=True),
    Op.SHR: lambda a, b: _shift(a, b, left=False),
    Op.POPCOUNT: lambda a: np.bitwise_count(_bits(a)),
    Op.CLZ: _leading_zeros,
    Op.SELECT: np.where,
    Op.FLOOR: np.floor,
    Op.CEIL: np.ceil,
    Op.ROUND: np.rint,
    Op.TRUNC: np.trunc,
    Op.SQRT: np.sqrt,
    Op.FMA: _in_double(lambda a, b, c: a * b + c),
    **{name: _in_double(getattr(np, name.removeprefix("fast_"))) for name in TRANSCENDENTALS},
}

# Indices never wrap, so Python's own integers are both right and far quicker.
INDEX_MEANING: dict[Op, Callable[..., Any]] = {
    Op.ADD: operator.add,
    Op.SUB: operator.sub,
    Op.MUL: operator.mul,
    Op.DIV: lambda a, b: (a - a % abs(b)) // b if b else 0,
    Op.MOD: lambda a, b: a % abs(b) if b else 0,
    Op.MIN: min,
    Op.MAX: max,
    Op.LT: operator.lt,
    Op.LE: operator.le,
    Op.EQ: operator.eq,
    Op.NE: operator.ne,
}


def _cast(a: Array, type: Type) -> Array:
    if a.dtype.kind != "f" or type.kind in ("float", "bool"):
        return a.astype(type.dtype)
    wide = np.nan_to_num(a.astype(np.float64))
    too_high = wide >= float(type.high)
    inside = np.where(too_high, 0, np.maximum(wide, float(type.low))).astype(type.dtype)
    return np.where(too_high, type.dtype.type(type.high), inside)


def apply(op: Op, type: Type, args: Sequence[Array]) -> Array:
    """The value of one op. The caller silences NumPy's floating-point warnings."""
    if op == Op.CAST:
        return _cast(args[0], type)
    if op == Op.REINTERPRET:
        return args[0].view(type.dtype)
    return np.asarray(MEANING[op](*args)).astype(type.dtype, copy=False)


def apply_to_numbers(op: Op, type: Type, types: Sequence[Type], values: Sequence[Any]) -> Any:
    """The value of one op on Python numbers of the given types."""
    if op == Op.SELECT:
        return values[1] if values[0] else values[2]
    if types[0].kind in ("index", "bool") and op in INDEX_MEANING:
        return int(INDEX_MEANING[op](*values))
    if op == Op.CAST and types[0].kind != "float" and type.kind not in ("float", "bool"):
        return values[0] if type.kind == "index" else (values[0] - type.low) % (1 << type.width) + type.low
    with np.errstate(all="ignore"):
        result = apply(op, type, [np.array([value], t.dtype) for t, value in zip(types, values)]).item()
    return int(result) if type.kind == "bool" else result
