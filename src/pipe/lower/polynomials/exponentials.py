"""Exponentials, logarithms, powers and the hyperbolic functions."""

from __future__ import annotations

import math

from pipe.ir.node import Node, const, node
from pipe.ir.ops import Op
from pipe.ir.simplify import cast, compare, maximum, minimum, reinterpret, select
from pipe.ir.types import F32, F64, Int
from pipe.lower.polynomials.horner import Horner, keeping_nan, magnitude, negated_if_negative

_MANTISSA_BITS = {32: 23, 64: 52}
_BIAS = {32: 127, 64: 1023}
_LN2_HIGH = 0.693359375
"""The leading bits of ln 2, few enough that its products with an exponent are exact."""
_LN2_EXCESS = 2.1219444005469058e-4
_NEAR_EXP = (1.0, 0.99996679, 0.50003018, 0.16787561, 0.041513729)
"""The quartic with the least relative error from exp, 3e-6, between -ln(2) / 2 and ln(2) / 2."""
_NEAR_TANH = (-0.333333286, 0.133327328, -0.053844989, 0.020968187, -0.0060536974)
"""(tanh(x) / x - 1) / x**2 in powers of x**2, fitted for x**2 up to 0.4."""


class Exponentials(Horner):
    def _split_exponential(self, x: Node, degree: int) -> tuple[Node, Node]:
        """Returns `m` and an integer `k` such that exp(x) is m * 2**k."""
        width = x.type.width
        # Adding this leaves the nearest whole number in the low bits.
        shift = const(1.5 * 2 ** _MANTISSA_BITS[width], x.type)
        shifted = self._multiply_add(x, 1 / math.log(2), shift)
        k = shifted - shift
        rest = self._multiply_add(k, _LN2_EXCESS, self._multiply_add(k, -_LN2_HIGH, x))
        series = self._polynomial(rest, [1 / math.factorial(n) for n in range(degree + 1)])
        return series, reinterpret(Int(width), shifted) - reinterpret(Int(width), shift)

    @staticmethod
    def _power_of_two(k: Node, like: Node) -> Node:
        return reinterpret(like.type, (k + _BIAS[k.type.width]) << _MANTISSA_BITS[k.type.width])

    def exp(self, x: Node) -> Node:
        low, high, degree = (-105, 89, 7) if x.type.width == 32 else (-746, 710, 13)
        series, k = self._split_exponential(maximum(minimum(x, high), low), degree)
        return self._scaled(x, series, k)

    def exp2(self, x: Node) -> Node:
        near, shift = maximum(minimum(x, 129), -152), const(1.5 * 2**23, x.type)
        shifted = near + shift
        terms = [math.log(2) ** n / math.factorial(n) for n in range(8)]
        k = reinterpret(Int(32), shifted) - reinterpret(Int(32), shift)
        return self._scaled(x, self._polynomial(near - (shifted - shift), terms), k)

    def _scaled(self, x: Node, series: Node, k: Node) -> Node:
        """Gives `series * 2**k`, or NaN if `x` is."""
        # Two factors reach the denormals and infinity, which one cannot.
        result = series * self._power_of_two(k >> 1, x) * self._power_of_two(k - (k >> 1), x)
        return keeping_nan(x, result)

    def _half_exp(self, x: Node) -> Node:
        """Gives exp(|x|) / 2, which is finite a little further than exp is."""
        series, k = self._split_exponential(minimum(magnitude(x), 90), 7)
        return self._scaled(x, series, k - 1)

    def cosh(self, x: Node) -> Node:
        half = self._half_exp(x)
        return half + const(0.25, x.type) / half

    def sinh(self, x: Node) -> Node:
        half, small = self._half_exp(x), self._odd(x, [1 / math.factorial(n) for n in (3, 5, 7, 9)])
        return select(magnitude(x) < 1, small, negated_if_negative(half - const(0.25, x.type) / half, x))

    def tanh(self, x: Node) -> Node:
        series, k = self._split_exponential(minimum(magnitude(x), 10) * 2, 7)
        large = 1 - const(2, x.type) / self._multiply_add(series, self._power_of_two(k, x), 1)
        return select(magnitude(x) >= 0.625, negated_if_negative(large, x), self._odd(x, _NEAR_TANH))

    def fast_exp(self, x: Node) -> Node:
        # Adding this leaves the nearest whole number in the low bits, with the bias of an exponent.
        x, shift = maximum(minimum(x, 89), -88), const(1.5 * 2**23 + _BIAS[32], x.type)
        shifted = self._multiply_add(x, 1 / math.log(2), shift)
        rest = self._multiply_add(shifted - shift, -math.log(2), x)
        return self._polynomial(rest, _NEAR_EXP) * reinterpret(x.type, reinterpret(Int(32), shifted) << 23)

    def _split_logarithm(self, x: Node, terms: int, twos: Node | int) -> tuple[Node, Node]:
        """Returns log(m) and a whole `e` such that x * 2**twos is m * 2**e, with `m` near 1.

        It sums the series for 2 atanh((m - 1) / (m + 1)).
        """
        integer, bits = Int(x.type.width), _MANTISSA_BITS[x.type.width]
        exponent = (reinterpret(integer, x) - reinterpret(integer, const(math.sqrt(0.5), x.type))) >> bits
        f = reinterpret(x.type, reinterpret(integer, x) - (exponent << bits)) - 1
        s = f / (f + 2)
        tail = s * s * self._polynomial(s * s, [2 / (2 * n + 3) for n in range(terms)])
        return self._multiply_add(s, tail - f, f), cast(x.type, cast(Int(32), exponent + twos))

    def _log_of_normal(self, x: Node, terms: int, twos: Node | int = 0) -> Node:
        small, e = self._split_logarithm(x, terms, twos)
        return self._multiply_add(e, _LN2_HIGH, self._multiply_add(e, -_LN2_EXCESS, small))

    def log(self, x: Node) -> Node:
        normal, twos = _normalised(x)
        return _log_special_cases(x, self._log_of_normal(normal, 4 if x.type.width == 32 else 10, twos))

    def log2(self, x: Node) -> Node:
        normal, twos = _normalised(x)
        small, e = self._split_logarithm(normal, 4, twos)
        return _log_special_cases(x, self._multiply_add(small, 1 / math.log(2), e))

    def cbrt(self, x: Node) -> Node:
        size = magnitude(x)
        normal, twos = _normalised(size)
        root = self.fast_exp(self._log_of_normal(normal, 2, twos) * (1 / 3))
        # One step of Newton's method doubles the digits.
        root = self._multiply_add(size / (root * root) - root, 1 / 3, root)
        return select((size > 0) & (size < math.inf), select(x < 0, -root, root), x)

    def fast_log(self, x: Node) -> Node:
        return self._log_of_normal(x, 2)

    def pow(self, x: Node, y: Node) -> Node:
        size = cast(F64, magnitude(x))
        product = _log_special_cases(size, self._log_of_normal(size, 6)) * cast(F64, y)
        series, k = self._split_exponential(maximum(minimum(product, 200), -200), 8)
        result = select(
            compare(Op.EQ, product, product), cast(F32, series * self._power_of_two(k, size)), math.nan
        )
        is_whole, is_even = (compare(Op.EQ, node(Op.FLOOR, y.type, [part]), part) for part in (y, y * 0.5))
        result = select((reinterpret(Int(32), x) < 0) & is_whole & ~is_even, -result, result)
        result = select((x < 0) & (x > -math.inf) & ~is_whole, math.nan, result)
        is_one = compare(Op.EQ, y, 0) | compare(Op.EQ, x, 1) | (compare(Op.EQ, x, -1) & is_whole & is_even)
        return select(is_one, 1, result)

    def fast_pow(self, x: Node, y: Node) -> Node:
        # The exponent multiplies the logarithm's error, so that takes one term more than `fast_log`.
        power = self.fast_exp(self._log_of_normal(x, 3) * y)
        return select(compare(Op.EQ, x, 0), cast(F32, compare(Op.EQ, y, 0)), power)


def _normalised(x: Node) -> tuple[Node, Node]:
    """Returns a number that is not denormal, and the power of two that scales it back to `x`."""
    width = x.type.width
    is_tiny, twos = x < 2.0 ** (1 - _BIAS[width]), _MANTISSA_BITS[width] + 1
    return select(is_tiny, x * 2.0**twos, x), select(
        is_tiny, const(-twos, reinterpret(Int(width), x).type), 0
    )


def _log_special_cases(x: Node, ordinary: Node) -> Node:
    """Gives a logarithm its results for zero, negative numbers, infinity and NaN."""
    odd = select(compare(Op.EQ, x, 0), const(-math.inf, x.type), select(x < 0, math.nan, x))
    return select((x > 0) & (x < math.inf), ordinary, odd)
