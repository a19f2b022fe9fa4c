"""What the polynomials of all functions are built from."""

from __future__ import annotations

from collections.abc import Sequence

from pipe.ir.node import Node, const
from pipe.ir.ops import Op
from pipe.ir.simplify import compare, make, reinterpret, select
from pipe.ir.types import U32

_SIGN = 1 << 31


class Horner:
    """Builds polynomials, with fused multiply-adds if the processor has them."""

    def __init__(self, has_fma: bool) -> None:
        self._has_fma = has_fma

    def _multiply_add(self, a: Node, b: Node | float, c: Node | float) -> Node:
        b, c = (part if isinstance(part, Node) else const(part, a.type) for part in (b, c))
        return make(Op.FMA, a.type, a, b, c) if self._has_fma else a * b + c

    def _polynomial(self, x: Node, coefficients: Sequence[float]) -> Node:
        """Evaluates a polynomial by Horner's rule. The constant term comes first."""
        total = const(coefficients[-1], x.type)
        for coefficient in coefficients[-2::-1]:
            total = self._multiply_add(total, x, coefficient)
        return total

    def _odd(self, x: Node, coefficients: Sequence[float]) -> Node:
        """Gives x plus x**3 times a polynomial in x**2. It keeps the sign of zero."""
        return x * self._multiply_add(x * x, self._polynomial(x * x, coefficients), 1)


def magnitude(x: Node) -> Node:
    return make(Op.ABS, x.type, x)


def negated_if_negative(value: Node, x: Node) -> Node:
    """Flips the sign of a Float(32) where `x` has its sign bit set, as -0 has."""
    return reinterpret(value.type, reinterpret(U32, value) ^ (reinterpret(U32, x) & _SIGN))


def keeping_nan(x: Node, value: Node) -> Node:
    return select(compare(Op.EQ, x, x), value, x)
