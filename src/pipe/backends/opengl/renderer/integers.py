"""Exact integer arithmetic for GLSL ES 1.00, which has only floats.

A float holds every whole number up to 2**24. Such a "small" number is an index node here, since those never
wrap and know their own range. A "wide" number is kept as its bytes, and uses multi-precision arithmetic:
carries, long multiplication and long division.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from pipe.ir.linear import combine, terms_of
from pipe.ir.node import FALSE, ZERO, Node, const, is_const, node
from pipe.ir.ops import Op
from pipe.ir.ranges import Range, fits
from pipe.ir.simplify import clamp, compare, make, maximum, select
from pipe.ir.types import F32, INDEX, Type
from pipe.schedule.shaders import UnsupportedInShader

EXACT = (1 << 24) - (1 << 16)
"""The largest magnitude of a small number. The margin is for the constant that wrapping adds."""
LARGEST_DIVIDEND = 1 << 22
"""Up to here, a quotient that is a few units in the last place off is wrong by at most 1."""


def magnitude(index: Node) -> int:
    """Bounds every partial sum of an index, in whatever order a driver adds it up."""
    terms, constant = terms_of(index)
    low, high = combine(terms.items()).range
    ends = [factor * end for atom, factor in terms.items() for end in atom.range]
    below, above = (sum(side(0, *ends[i : i + 2]) for i in range(0, len(ends), 2)) for side in (min, max))
    return int(max(above + max(constant, 0), -below - min(constant, 0), -low, high))


def opaque(value: Node, limits: Range | None = None) -> Node:
    """Hides a value from the simplifier, which might otherwise expand it into sums that are too large."""
    low, high = limits or value.range
    return const(low) if low == high else node(Op.CAST, INDEX, [value], limits=(low, high))


class Integer(NamedTuple):
    """An integer of any type, as floats can hold it."""

    value: Node
    """The number as an index. If it is wide this is rounded, and serves only to convert or compare it."""
    wide: tuple[Node, ...] = ()
    """A wide number's bytes in two's complement, the lowest first."""

    def bytes(self, count: int) -> list[Node]:
        if self.wide:
            return [*self.wide, *[select(self.value < 0, const(255), 0)] * count][:count]
        return bytes_of(self.value, count)

    def within(self, limits: Range) -> Integer:
        """Narrows the number's known range, and drops its bytes if it is then small."""
        low, high = max(limits[0], self.value.range[0]), min(limits[1], self.value.range[1])
        if low > high or ((low, high) == self.value.range and not self.wide):
            return self
        return Integer(opaque(self.value, (low, high)), self.wide if max(-low, high) > EXACT else ())

    def byte_count(self) -> int:
        """Counts the bytes that hold the number with its sign."""
        return int(max(~self.value.range[0], self.value.range[1], 0).bit_length() // 8 + 1)


def bytes_of(value: Node, count: int) -> list[Node]:
    """Splits a whole float into bytes. This is always exact, since it only scales by powers of two."""
    return [opaque(opaque(opaque(value) // 256**i) % 256) for i in range(count)]


def constant(number: int) -> Integer:
    return Integer(const(number), tuple(bytes_of(const(number), 9)) if abs(number) > EXACT else ())


def from_bytes(parts: Sequence[Node], signed: bool) -> Integer:
    """Joins bytes, the lowest first, into a number."""
    top = parts[-1]
    digits = [*parts[:-1], opaque((top + 128) % 256 - 128) if signed and top.range[1] > 127 else top]
    exact = combine((digit, 256**i) for i, digit in enumerate(digits))
    if is_const(exact):
        return constant(exact.attr)
    if magnitude(exact) <= EXACT:
        return Integer(exact)
    halves = [
        node(Op.CAST, F32, [combine(zip(digits[i : i + 2], (1, 256)))]) for i in range(0, len(digits), 2)
    ]
    rounded = halves[-1]
    for half in reversed(halves[:-1]):
        rounded = rounded * 65536 + half
    return Integer(opaque(rounded, exact.range), tuple(parts))


def _carried(columns: Sequence[Node], type: Type) -> Integer:
    """Turns a sum for each byte into a number, by propagating the carries."""
    carry, parts = ZERO, []
    for column in columns:
        total = opaque(column + carry)
        parts.append(opaque(total % 256))
        carry = opaque(total // 256)
    return from_bytes(parts, type.is_int())


def _size(type: Type) -> int:
    """Counts a type's bytes. An index has 4, as the host checks that it fits in Int(32)."""
    return 4 if type is INDEX else type.bytes()


def wrap(number: Integer, type: Type) -> Integer:
    """Wraps a number around into the range of a type."""
    if fits(number.value.range, type):
        return number
    if number.wide or type.width > 16:
        return from_bytes(number.bytes(_size(type)), type.is_int())
    return Integer((number.value - type.low) % (1 << type.width) + type.low)


def _unwrapped(index: Node, type: Type) -> Node:
    """Removes the wrapping from the terms of a sum that is about to be wrapped itself."""
    terms, offset = terms_of(index)
    is_wrap = {atom: atom.op == Op.MOD and is_const(atom.args[1], 1 << type.width) for atom in terms}
    bare = combine([(atom.args[0] if is_wrap[atom] else atom, f) for atom, f in terms.items()], offset)
    return bare if not fits(index.range, type) and magnitude(bare) <= EXACT else index


def weighted_sum(terms: Sequence[tuple[Integer, int]], type: Type) -> Integer:
    if not any(number.wide for number, _ in terms):
        total = combine((number.value, factor) for number, factor in terms)
        if magnitude(total) <= EXACT:
            return wrap(Integer(_unwrapped(total, type)), type)
    columns = [ZERO] * _size(type)
    for number, factor in terms:
        term = number if abs(factor) <= 256 else multiply(number, constant(factor), type)
        scale = factor if abs(factor) <= 256 else 1
        columns = [column + part * scale for column, part in zip(columns, term.bytes(len(columns)))]
    return _carried(columns, type)


def multiply(a: Integer, b: Integer, type: Type) -> Integer:
    if not a.wide and not b.wide and magnitude(product := a.value * b.value) <= EXACT:
        return wrap(Integer(_unwrapped(product, type)), type)
    p, q = a.bytes(_size(type)), b.bytes(_size(type))
    return _carried([combine((p[i] * q[k - i], 1) for i in range(k + 1)) for k in range(len(p))], type)


def choose(condition: Node, a: Integer, b: Integer) -> Integer:
    value = select(condition, a.value, b.value)
    if is_const(condition):
        return a if condition.attr else b
    if not a.wide and not b.wide:
        return Integer(value)
    count = max(a.byte_count(), b.byte_count())
    return Integer(value, tuple(select(condition, p, q) for p, q in zip(a.bytes(count), b.bytes(count))))


def order(op: Op, a: Integer, b: Integer) -> Node:
    """Compares two numbers, byte by byte if both are wide."""
    if not a.wide or not b.wide:
        return compare(op, a.value, b.value)
    count = max(a.byte_count(), b.byte_count())
    below, equal = FALSE, ~FALSE
    for i, (p, q) in enumerate(zip(a.bytes(count), b.bytes(count))):
        p, q = ((part + 128) % 256 if i == count - 1 else part for part in (p, q))
        below, equal = (p < q) | (compare(Op.EQ, p, q) & below), compare(Op.EQ, p, q) & equal
    return {Op.LT: below, Op.LE: below | equal, Op.EQ: equal, Op.NE: ~equal}[op]


def extremum(op: Op, a: Integer, b: Integer) -> Integer:
    value = make(op, INDEX, *(opaque(each.value) if each.wide else each.value for each in (a, b)))
    if not a.wide and not b.wide:
        return Integer(value)
    picked = choose(order(Op.LT, a, b), *((a, b) if op == Op.MIN else (b, a)))
    return Integer(value, picked.wide).within(value.range)


def _shift_right(number: Integer, distance: int) -> Integer:
    if not number.wide:
        return Integer(opaque(number.value) // (1 << min(distance, 24)))
    count, (skipped, bits) = number.byte_count(), divmod(distance, 8)
    parts = number.bytes(count + skipped + 1)[skipped:]
    moved = [
        opaque(parts[i] // (1 << bits) + parts[i + 1] % (1 << bits) * (256 >> bits)) for i in range(count)
    ]
    low, high = number.value.range
    return from_bytes(moved, low < 0).within((low >> distance, high >> distance))


def shift(left: bool, number: Integer, amount: Integer, type: Type) -> Integer:
    def by(left: bool, value: Integer, distance: int) -> Integer:
        return multiply(value, constant(1 << distance), type) if left else _shift_right(value, distance)

    def one_way(left: bool, steps: Node) -> Integer:
        steps, value = opaque(clamp(steps, 0, type.width)), number
        if is_const(steps):
            return by(left, value, steps.attr)
        for bit in range(steps.range[1].bit_length()):
            value = choose(compare(Op.EQ, steps // (1 << bit) % 2, 1), by(left, value, 1 << bit), value)
        return value

    steps = opaque(clamp(opaque(amount.value), -type.width, type.width))
    if steps.range[0] >= 0:
        return one_way(left, steps)
    return choose(steps < 0, one_way(not left, -steps), one_way(left, steps))


def _long_division(number: Integer, divisor: Node) -> tuple[Integer, Node]:
    """Returns the quotient and the remainder. Each step brings down as many bits as a float can divide."""
    bits = next(bits for bits in (8, 4, 2, 1) if divisor.range[1] << bits <= LARGEST_DIVIDEND)
    parts = number.bytes(number.byte_count())
    # Starting from -1 makes the whole dividend negative, as its top byte says.
    rest = select(number.value < 0, divisor - 1, 0)
    quotient: list[Node] = []
    for part in reversed(parts):
        byte = ZERO
        for place in reversed(range(0, 8, bits)):
            dividend = opaque(rest * (1 << bits) + part // (1 << place) % (1 << bits))
            digit = opaque(dividend // divisor, (0, (1 << bits) - 1))
            rest = opaque(node(Op.MOD, INDEX, (dividend, divisor)), (0, divisor.range[1] - 1))
            byte = byte * (1 << bits) + digit
        quotient.insert(0, opaque(byte))
    return from_bytes(quotient, number.value.range[0] < 0), rest


def divide(op: Op, a: Integer, b: Integer, type: Type) -> Integer:
    """Computes a Euclidean quotient or remainder, which is 0 for a divisor of 0."""
    if is_const(b.value) and b.value.attr > 0 and b.value.attr.bit_count() == 1:
        if op == Op.DIV:
            return _shift_right(a, b.value.attr.bit_length() - 1)
        if a.wide or b.wide:
            return bitwise(Op.AND, a, constant(b.value.attr - 1), type)
        return Integer(a.value % b.value)
    if magnitude(b.value) > LARGEST_DIVIDEND // 2:
        raise UnsupportedInShader(
            f"GLSL 100 divides integers exactly only by up to {LARGEST_DIVIDEND // 2}, and a divisor may be "
            'larger (limit it with clamp or set_range, or use glsl="300 es")'
        )
    size = opaque(maximum(b.value, -b.value, 1))
    if a.wide or magnitude(a.value) > LARGEST_DIVIDEND:
        quotient, rest = _long_division(a, size)
    else:
        quotient, rest = Integer(opaque(opaque(a.value) // size)), opaque(opaque(a.value) % size)
    result = (
        Integer(rest) if op == Op.MOD else choose(b.value < 0, weighted_sum([(quotient, -1)], type), quotient)
    )
    return choose(compare(Op.EQ, b.value, 0), Integer(ZERO), result)


def _and_of_bytes(a: Node, b: Node) -> Node:
    a, b = (b, a) if is_const(a) else (a, b)
    if not is_const(b):
        return node(Op.GLSL, INDEX, [a, b], "pipe_and", limits=(0, min(a.range[1], b.range[1])))
    # Each run of ones in a mask is the difference of two remainders.
    changes = [(b.attr << 1 >> i & 1) - (b.attr >> i & 1) for i in range(9)]
    return opaque(
        combine((a % (1 << i), sign) for i, sign in enumerate(changes)), (0, min(a.range[1], b.attr))
    )


def bitwise(op: Op, a: Integer, b: Integer, type: Type) -> Integer:
    assert op in (Op.AND, Op.OR, Op.XOR), f"GLSL 100 has no spelling of {op}"
    is_low_mask = is_const(b.value) and b.value.attr >= 0 and b.value.attr & (b.value.attr + 1) == 0
    if op == Op.AND and is_low_mask and not a.wide and not b.wide:
        return Integer(a.value % (b.value.attr + 1))
    parts = []
    for p, q in zip(a.bytes(_size(type)), b.bytes(_size(type))):
        both, most = _and_of_bytes(p, q), (1 << max(p.range[1], q.range[1]).bit_length()) - 1
        parts.append(both if op == Op.AND else opaque(p + q - both * (1 if op == Op.OR else 2), (0, most)))
    return from_bytes(parts, type.is_int())


def count_bits(op: Op, number: Integer, type: Type) -> Integer:
    """Counts a number's set bits or its leading zeros."""
    parts, total = number.bytes(_size(type)), ZERO
    for part in parts:
        if op == Op.POPCOUNT:
            total += combine((part // (1 << i) % 2, 1) for i in range(8))
        else:
            own = combine((select(part < 1 << i, const(1), 0), 1) for i in range(8))
            total = select(compare(Op.EQ, part, 0), total + 8, own)
    return Integer(opaque(total))
