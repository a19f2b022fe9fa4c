"""Adds up a vector of narrow integers with the instructions that are made for it.

A reduction may group its terms in any way. So adjacent lanes are added while they are still narrow, and only
their sums are widened.
"""

from __future__ import annotations

from pipe.ir.node import Node, const, node
from pipe.ir.ops import Op
from pipe.ir.ranges import fits, never_wraps
from pipe.ir.simplify import cast
from pipe.ir.types import I8, I16, I32, U8, U64, Type, with_lanes
from pipe.lower.simd.wide_access import halves
from pipe.schedule.machine import Cpu

_SMALLEST_REGISTER = 16


def _before_widening(value: Node) -> Node:
    """Strips the integer casts that do not change a value."""
    while (
        value.op == Op.CAST
        and value.args[0].type.kind in ("int", "uint")
        and fits(value.args[0].range, value.type)
    ):
        value = value.args[0]
    return value


def _distance_operands(value: Node) -> tuple[Node, Node]:
    """Gives two vectors of bytes whose absolute difference is this one."""
    pair: tuple[Node, ...] = ()
    if value.op == Op.ABS and (inner := _before_widening(value.args[0])).op == Op.SUB and never_wraps(inner):
        pair = inner.args
    elif value.op == Op.SUB:
        high, low = map(_before_widening, value.args)
        pair = high.args if (high.op, low.op, high.args) == (Op.MAX, Op.MIN, low.args) else ()
    if pair and all(fits(each.range, U8) for each in pair):
        return cast(U8, pair[0]), cast(U8, pair[1])
    return cast(U8, value), const(0, with_lanes(U8, value.type.lanes))


def _fills_registers(value: Node, type: Type) -> bool:
    return value.type.lanes.bit_count() == 1 and value.type.lanes * type.bytes() >= _SMALLEST_REGISTER


def _dot(product: Node, cpu: Cpu) -> Node | None:
    """Gives a product of narrow factors as a vector of dot products, if an instruction takes them."""
    has_bytes = not {"avx512vnni", "avxvnni"}.isdisjoint(cpu.features)
    for left, right in [(U8, I8)] * has_bytes + [(I16, I16)]:
        group = I32.bytes() // left.bytes()
        limits = product.range[0] * group, product.range[1] * group
        for a, b in (product.args, product.args[::-1]):
            if (
                fits(a.range, left)
                and fits(b.range, right)
                and fits(limits, I32)
                and _fills_registers(a, left)
            ):
                type = with_lanes(I32, product.type.lanes // group)
                return node(Op.DOT, type, [cast(left, a), cast(right, b)], limits=limits)
    return None


def _widened(part: Node, type: Type, cpu: Cpu) -> Node:
    """Widens a vector, after adding its registers together for as long as their sum cannot overflow."""
    while part.type.lanes % 2 == 0 and part.type.lanes * part.type.bytes() > cpu.vector_bytes:
        low, high = halves(part)
        if not never_wraps(node(Op.ADD, low.type, [low, high])):
            break
        part = low + high
    return cast(type, part)


def partial_sums(term: Node, type: Type, cpu: Cpu) -> list[Node]:
    """Gives vectors whose lanes, in `type`'s wrapping arithmetic, add up to the same as those of `term`."""
    term = _before_widening(term)
    is_exact = term.type.width >= type.width or never_wraps(term)
    if term.op == Op.ADD and is_exact and not fits(term.range, U8):
        return [part for arg in term.args for part in partial_sums(arg, type, cpu)]
    if "sse2" in cpu.features or "avx2" in cpu.features:
        if fits(term.range, U8) and type.width > 8 and _fills_registers(term, U8):
            return [node(Op.SAD, with_lanes(U64, term.type.lanes // 8), _distance_operands(term))]
        is_product = term.op == Op.MUL and never_wraps(term)
        product = term if is_product else node(Op.MUL, term.type, [term, const(1, term.type)])
        if type.width > 16 and (dot := _dot(product, cpu)) is not None:
            return [_widened(dot, type, cpu) if type.width > 32 else dot]
    for step in (I16, I32):
        if term.type.width < step.width < type.width:
            term = _widened(term, step, cpu)
    return [_widened(term, type, cpu) if term.type.width < type.width else term]
