"""The range rules that the op table names.

Each takes the constant bounds of an op's operands, and returns bounds of its exact result, or None if it
knows none. `ranges.py` then allows for wrapping, rounding and NaN.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

Range = tuple[Any, Any]
"""The lowest and the highest value, as Python numbers."""
RangeRule = Callable[..., Range | None]


def _hull(*values: Any) -> Range:
    return min(values), max(values)


def largest_magnitude(a: Range) -> Any:
    return max(-a[0], a[1])


def widened_for_rounding(range: Range, width: int) -> Range:
    """Widens a range by the most that one op on floats of this width can round, on any device."""
    slack, tiny = (2.0**-9, 1e-7) if width == 16 else (2.0**-20, 1e-37)
    low, high = range
    return low - abs(low) * slack - (tiny if low else 0), high + abs(high) * slack + (tiny if high else 0)


def unknown(*_: Range) -> None:
    return None


def same(a: Range) -> Range:
    return a


def union(*parts: Range) -> Range:
    return _hull(*(end for part in parts for end in part))


def select(_: Range, a: Range, b: Range) -> Range:
    return _hull(*a, *b)


def add(a: Range, b: Range) -> Range:
    return a[0] + b[0], a[1] + b[1]


def subtract(a: Range, b: Range) -> Range:
    return a[0] - b[1], a[1] - b[0]


def multiply(a: Range, b: Range) -> Range:
    return _hull(a[0] * b[0], a[0] * b[1], a[1] * b[0], a[1] * b[1])


def multiply_add(a: Range, b: Range, c: Range) -> Range:
    return add(widened_for_rounding(multiply(a, b), 32), c)


def quotient(a: Range, b: Range) -> Range:
    if b[0] > 0:
        return _hull(*(n // d for n in a for d in b))
    return (0, a[1]) if a[0] >= 0 and b[0] >= 0 else (-largest_magnitude(a), largest_magnitude(a))


def float_quotient(a: Range, b: Range) -> Range | None:
    return _hull(*(n / d for n in a for d in b)) if b[0] > 0 or b[1] < 0 else None


def remainder(a: Range, b: Range) -> Range:
    top = max(largest_magnitude(b) - 1, 0)
    return 0, min(top, a[1]) if a[0] >= 0 else top


def negate(a: Range) -> Range:
    return -a[1], -a[0]


def absolute(a: Range) -> Range:
    return max(a[0], -a[1], 0), largest_magnitude(a)


def minimum(a: Range, b: Range) -> Range:
    return min(a[0], b[0]), min(a[1], b[1])


def maximum(a: Range, b: Range) -> Range:
    return max(a[0], b[0]), max(a[1], b[1])


def whole(a: Range) -> Range:
    """Bounds any way of rounding to a whole number."""
    return math.floor(a[0]), math.ceil(a[1])


def bitwise_and(a: Range, b: Range) -> Range | None:
    tops = [high for low, high in (a, b) if low >= 0]
    return (0, min(tops)) if tops else None


def bitwise_or(a: Range, b: Range) -> Range | None:
    return (0, (1 << max(a[1], b[1]).bit_length()) - 1) if a[0] >= 0 and b[0] >= 0 else None


def shift_left(a: Range, b: Range) -> Range | None:
    return _hull(*(n << s for n in a for s in b)) if b[0] >= 0 and b[1] < 64 else None


def shift_right(a: Range, b: Range) -> Range | None:
    return _hull(*(n >> min(s, 64) for n in a for s in b)) if b[0] >= 0 else None
