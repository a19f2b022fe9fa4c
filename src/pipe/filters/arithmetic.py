"""The types that filters work in, and the one way that they round: to the nearest, with halves going up."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable
from fractions import Fraction
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from pipe.ir.node import is_const
from pipe.ir.types import F32, F64, I16, I32, U16, Type, as_type
from pipe.lang import functions as fn
from pipe.lang.casts import cast, saturating_cast
from pipe.lang.expr import Expr, Value

Array = np.ndarray[Any, Any]

_LARGEST_DIVISOR = 1 << 16


def white(type: Type) -> int:
    return 1 if type.is_float() else int(type.high)


def float_for(type: Type) -> Type:
    """The float that holds every value of a type, as nearly as any does."""
    return F64 if type.width > (32 if type.is_float() else 16) else F32


def type_or(default: Type, type: Any) -> Type:
    return default if type is None else as_type(type)


def rounded(type: Type, value: Value) -> Expr:
    """The nearest value that a type holds."""
    if type.is_float():
        return cast(type, value)
    if not isinstance(value, Expr):
        return cast(type, min(max(math.floor(float(value) + 0.5), type.low), type.high))
    if type.is_bool():
        return cast(F32, value) >= 0.5
    if value.type().is_float():
        value = value + 0.5 if type.is_uint() else fn.floor(value + 0.5)
    return saturating_cast(type, value)


def to_unit(value: Expr) -> Expr:
    """As a float, with white at 1."""
    return cast(float_for(value.type()), value) / white(value.type())


def from_unit(type: Type, value: Expr) -> Expr:
    return rounded(type, value * float(white(type)))


def total(terms: Iterable[Expr]) -> Expr:
    return reduce(operator.add, terms)


def product(weight: Expr, value: Expr, may_be_nan: bool) -> Expr:
    """`weight * value`, which is 0 for a weight of 0 even if the value is NaN or infinite."""
    return weight * (fn.select(weight != 0, value, 0) if may_be_nan else value)


def interpolated(start: Expr, end: Expr, fraction: Expr, may_be_nan: bool) -> Expr:
    """The value at `fraction` of the way between two others."""
    if may_be_nan:  # A difference would turn an infinity into NaN.
        return product(1 - fraction, start, True) + product(fraction, end, True)
    return start + fraction * (end - start)


def divided(type: Type, value: Expr, divisor: int | Expr) -> Expr:
    """`value / divisor`, rounded to a type. An integer must have room for half of the divisor more."""
    if value.type().is_float() or type.is_float():
        work = value.type() if value.type().is_float() else float_for(type)
        return rounded(type, cast(work, value) / cast(work, divisor))
    return rounded(type, (value + cast(value.type(), divisor // 2)) // cast(value.type(), divisor))


class Accumulator(NamedTuple):
    """Weights, and a type in which no sum of them times pixels overflows."""

    weights: Array
    type: Type
    low: float
    high: float
    divisor: int
    """What a sum is still to be divided by."""

    @staticmethod
    def of(type: Type) -> Accumulator:
        """That of the pixels themselves."""
        return Accumulator(np.ones(1), type, type.low, type.high, 1)

    def then(self, weights: Array, offset: float = 0) -> Accumulator:
        """For weighted sums of these sums, plus up to `offset`. Plain fractions of integers stay exact."""
        whole, divisor = as_fractions(weights) if self.type.width <= 32 else (None, 1)
        if whole is not None and not self.type.is_float():
            gain, loss = int(whole[whole > 0].sum()), int(whole[whole < 0].sum())
            low, high = gain * self.low + loss * self.high, gain * self.high + loss * self.low
            divisor *= self.divisor
            least, most = min(low, loss) - offset * divisor, max(high, gain) + (offset + 0.5) * divisor
            for type in (U16, I16, I32):
                if type.low <= least and max(most, divisor) <= type.high:
                    return Accumulator(whole, type, low, high, divisor)
        is_sum = self.type is I32 and self.high < I32.high
        return Accumulator(weights, F32 if is_sum else float_for(self.type), 0, 0, self.divisor)

    def sum(self, terms: Iterable[tuple[Any, Expr]]) -> Expr:
        """Of each weight times its value."""
        products = []
        for given, value in terms:
            weight, varies = cast(self.type, given), isinstance(given, Expr)
            if not is_const(weight._node, 0):
                products.append(product(weight, cast(self.type, value), varies and value.type().is_float()))
        return total(products or [cast(self.type, 0)])


def as_fractions(weights: Array) -> tuple[Array | None, int]:
    """Whole numerators and their one divisor, if the weights are such to a Float(32)'s precision."""
    if weights.dtype == object or np.abs(weights).max() > I32.high:
        return None, 1
    divisor = 1
    for weight in np.unique(weights).tolist():
        exact = Fraction(weight)
        fraction = exact if exact.denominator <= _LARGEST_DIVISOR else exact.limit_denominator(1000)
        divisor = math.lcm(divisor, fraction.denominator)
        if divisor > _LARGEST_DIVISOR or not math.isclose(fraction, weight, rel_tol=1e-7):
            return None, 1
    return np.rint(weights * divisor).astype(np.int64), divisor
