"""The trigonometric functions and their inverses."""

from __future__ import annotations

import math
from functools import reduce
from operator import add

from pipe.ir.node import Node, const
from pipe.ir.ops import Op
from pipe.ir.simplify import cast, compare, make, reinterpret, select
from pipe.ir.types import F32, F64, I32
from pipe.lower.polynomials.horner import Horner, magnitude, negated_if_negative

_TURNS_PER_RADIAN = 0x517CC1B727220A94FE13ABE8FA9A6EE06DB14ACC9E21C82
"""The first 189 bits of 1 / (2 pi) after the point."""
_PIECES = [(_TURNS_PER_RADIAN >> 27 * (6 - i)) % 2**27 / 2 ** (27 * (i + 1)) for i in range(7)]
"""Those bits in pieces, whose products with any Float(32) are exact in doubles."""
_NEAR_ATAN = (
    *(-0.33333332, 0.19999766, -0.142791109, 0.110379943, -0.0867317086),
    *(0.062843609, -0.0362701741, 0.0137502841, -0.00244703117),
)
"""(atan(x) / x - 1) / x**2 in powers of x**2, fitted for x up to 1."""
_NEAR_ASIN = (0.166666663, 0.0750009876, 0.0445980322, 0.0311161564, 0.0170778594, 0.0338057482)
"""The same for asin, up to 1/2."""


def _nearest(x: Node) -> Node:
    return make(Op.ROUND, x.type, x)


def _reduced(x: Node) -> tuple[Node, Node]:
    """Splits the magnitude of any angle into quarter turns and the rest, by Payne and Hanek's method."""
    largest = min(max(1, *map(abs, x.range)), 2.0**127)
    # No Float(32) is within 2**-32 turns of a multiple of a quarter, and the rest needs 26 bits.
    pieces = _PIECES[: math.ceil((math.log2(largest) + 58) / 27)]
    products = [cast(F64, magnitude(x)) * piece for piece in pieces]
    parts = [
        each if largest * piece < 0.5 else each - _nearest(each) for piece, each in zip(pieces, products)
    ]
    quarters = _nearest(reduce(add, parts[1:], parts[0]) * 4)
    # The whole quarters come off first, so that the sum is exact until it is small.
    rest = reduce(add, parts, quarters * -0.25)
    # Adding this leaves the number in the low bits.
    return reinterpret(I32, cast(F32, quarters) + 1.5 * 2**23), cast(F32, rest * (2 * math.pi))


class Angles(Horner):
    def _sine_and_cosine(self, x: Node) -> tuple[Node, Node]:
        """Gives both for an angle of at most an eighth of a turn."""
        terms = [(-1) ** (n // 2) / math.factorial(n) for n in range(11)]
        return self._odd(x, terms[3::2]), self._polynomial(x * x, terms[::2])

    def _sine(self, quarters: Node, rest: Node) -> Node:
        sine, cosine = self._sine_and_cosine(rest)
        value = select(compare(Op.EQ, quarters & 1, 0), sine, cosine)
        return select(compare(Op.EQ, quarters & 2, 0), value, -value)

    def sin(self, x: Node) -> Node:
        return negated_if_negative(self._sine(*_reduced(x)), x)

    def cos(self, x: Node) -> Node:
        quarters, rest = _reduced(x)
        return self._sine(quarters + 1, rest)

    def tan(self, x: Node) -> Node:
        quarters, rest = _reduced(x)
        (sine, cosine), is_even = self._sine_and_cosine(rest), compare(Op.EQ, quarters & 1, 0)
        return negated_if_negative(select(is_even, sine, -cosine) / select(is_even, cosine, sine), x)

    def _first_quadrant(self, up: Node, right: Node) -> Node:
        """Gives the angle to a point that has no negative coordinate."""
        is_steep = up > right
        ratio = select(is_steep, right, up) / select(is_steep, up, right)
        # Two zeros, or two infinities, have no ratio.
        ratio = select(compare(Op.EQ, up, right), cast(F32, up > 0), ratio)
        angle = self._odd(ratio, _NEAR_ATAN)
        return select(is_steep, math.pi / 2 - angle, angle)

    def atan(self, x: Node) -> Node:
        return negated_if_negative(self._first_quadrant(magnitude(x), const(1, x.type)), x)

    def atan2(self, y: Node, x: Node) -> Node:
        angle = self._first_quadrant(magnitude(y), magnitude(x))
        return negated_if_negative(select(reinterpret(I32, x) < 0, math.pi - angle, angle), y)

    def _arc(self, x: Node) -> tuple[Node, Node]:
        """Gives whether `x` is small. If so it gives asin(x), and otherwise acos(|x|) / 2."""
        is_small, other = magnitude(x) <= 0.5, (1 - magnitude(x)) * 0.5
        return is_small, self._odd(select(is_small, x, make(Op.SQRT, x.type, other)), _NEAR_ASIN)

    def asin(self, x: Node) -> Node:
        is_small, angle = self._arc(x)
        return select(is_small, angle, negated_if_negative(self._multiply_add(angle, -2, math.pi / 2), x))

    def acos(self, x: Node) -> Node:
        is_small, angle = self._arc(x)
        return select(is_small, math.pi / 2 - angle, select(x < 0, math.pi - angle * 2, angle * 2))

    def hypot(self, x: Node, y: Node) -> Node:
        """Doubles hold the squares of any Float(32). An infinity wins even over a NaN."""
        a, b = (cast(F64, each) for each in (x, y))
        is_infinite = compare(Op.EQ, magnitude(x), math.inf) | compare(Op.EQ, magnitude(y), math.inf)
        return select(is_infinite, math.inf, cast(F32, make(Op.SQRT, a.type, a * a + b * b)))
