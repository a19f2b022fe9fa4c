"""Type narrowing: does integer arithmetic in the narrowest type that holds it, for more lanes in a vector."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from pipe.ir.node import Node, Rewriter, is_const
from pipe.ir.ops import COMPARISONS, Op
from pipe.ir.ranges import fits, narrowest, never_wraps
from pipe.ir.simplify import cast, make, remake
from pipe.ir.types import I16, I32, INDEX, unsigned
from pipe.lower.context import PassContext
from pipe.lower.loops.registers import forwarded
from pipe.lower.program import (
    Block,
    For,
    Kernel,
    Let,
    Statement,
    allocated,
    map_nodes,
    nodes_in,
    rewrite,
    statements,
)
from pipe.lower.simd.whole_floats import without_floats

_MODULAR = (Op.ADD, Op.SUB, Op.MUL, Op.AND, Op.OR, Op.XOR)
"""The ops whose low bits depend only on the low bits of their operands."""
_NEED_WHOLE_OPERANDS = (Op.MIN, Op.MAX, Op.DIV, Op.MOD, Op.SHL, Op.SHR, Op.SELECT, *COMPARISONS)
_SLOW_ON_BYTES = (Op.MUL, Op.DIV, Op.MOD, Op.SHL, Op.SHR)
_WORTH_IT = 0.9


def _computed_width(value: Node) -> int:
    """Gives the width in bits that a value had before any widening cast."""
    if value.op == Op.CAST and value.args[0].type.kind in ("int", "uint", "bool"):
        return min(value.type.width, value.args[0].type.width)
    return 8 if is_const(value) else value.type.width


def _narrowed(new: Node) -> Node:
    if new.op == Op.ABS and new.args[0].type.kind == "int":
        signed = next(t for t in (I16, I32, new.args[0].type) if fits(new.args[0].range, t))
        if signed.width < new.type.width:
            return cast(new.type, make(Op.ABS, unsigned(signed), cast(signed, new.args[0])))
    if new.op not in _MODULAR + _NEED_WHOLE_OPERANDS or new.args[-1].type.kind not in ("int", "uint"):
        return new
    condition, operands = (new.args[:1], new.args[1:]) if new.op == Op.SELECT else ((), new.args)
    if operands[0].type is not operands[1].type or (new.op in (Op.SHL, Op.SHR) and not is_const(operands[1])):
        return new
    if new.op not in COMPARISONS and not never_wraps(new):
        return new
    ranges = [new.range] + [operand.range for operand in operands] * (new.op not in _MODULAR)
    least = max(16 if new.op in _SLOW_ON_BYTES else 8, *map(_computed_width, operands))
    type = narrowest(operands[0].type, (min(r[0] for r in ranges), max(r[1] for r in ranges)), least)
    if type is operands[0].type:
        return new
    narrowed = [cast(type, operand) for operand in operands]
    return cast(new.type, make(new.op, new.type if new.op in COMPARISONS else type, *condition, *narrowed))


def _with(rule: Callable[[Node], Node], block: Block) -> Block:
    rewriter = Rewriter(lambda old, args: rule(remake(old, args)), lambda value: bool(value.free))
    return map_nodes(block, rewriter)


def narrow_types(kernel: Kernel, context: PassContext) -> Kernel:
    return replace(kernel, body=_with(_narrowed, kernel.body))


def _bytes_computed(loop: For) -> int:
    """Estimates the arithmetic of one lane. An integer is widened before it is converted to a float."""
    total, varying = 0, {loop.var.attr, *allocated(loop.body)}
    for part in nodes_in(loop.body, lambda value: not varying.isdisjoint(value.free)):
        if part.op.info.meaning and part.type is not INDEX:
            sizes = [each.type.bytes() for each in (part, *part.args)]
            converts = part.op == Op.CAST and part.type.is_float() != part.args[0].type.is_float()
            total += max(sizes) * ((sizes[0] != sizes[1]) + converts if part.op == Op.CAST else 1)
    return total


def _widens(block: Block) -> bool:
    return any(
        part.op == Op.CAST and part.args[0].type.width <= 16 < part.type.width for part in nodes_in(block)
    )


def narrow_unrolled(kernel: Kernel, context: PassContext) -> Kernel:
    """Narrows the sums whose ranges unrolling has revealed, and whole floats, in loops where that pays."""

    def rule(loop: Statement) -> Block:
        if not isinstance(loop, For) or loop.kind != "vectorized" or not _widens(loop.body):
            return (loop,)
        # The copies of a Tuple's update bind the same names, which no value may be moved past.
        binds = any(isinstance(each, Let) for each in statements(loop.body))
        plain = loop.body if binds else forwarded(loop.body)
        bodies = (_with(_narrowed, each) for each in dict.fromkeys([plain, _with(without_floats, plain)]))
        best = min((replace(loop, body=body) for body in bodies), key=_bytes_computed)
        return (best if _bytes_computed(best) < _WORTH_IT * _bytes_computed(loop) else loop,)

    return replace(kernel, body=rewrite(kernel.body, rule)) if context.machine.cpu.has_vectors else kernel
