"""Type narrowing: does integer arithmetic in the narrowest type that holds it, for more lanes in a vector."""

from __future__ import annotations

from dataclasses import replace

from pipe.ir.node import Node, Rewriter, is_const
from pipe.ir.ops import COMPARISONS, Op
from pipe.ir.ranges import narrowest, never_wraps
from pipe.ir.simplify import cast, make, maximum, minimum, remake
from pipe.ir.types import F32, I32, U8, U16
from pipe.lower.context import PassContext
from pipe.lower.program import Kernel, map_nodes

_MODULAR = (Op.ADD, Op.SUB, Op.MUL, Op.AND, Op.OR, Op.XOR)
"""The ops whose low bits depend only on the low bits of their operands."""
_NEED_WHOLE_OPERANDS = (Op.MIN, Op.MAX, Op.DIV, Op.MOD, Op.SHL, Op.SHR, Op.SELECT, *COMPARISONS)
_SLOW_ON_BYTES = (Op.MUL, Op.DIV, Op.MOD, Op.SHL, Op.SHR)


def _computed_width(value: Node) -> int:
    """Gives the width in bits that a value had before any widening cast."""
    if value.op == Op.CAST and value.args[0].type.kind in ("int", "uint", "bool"):
        return min(value.type.width, value.args[0].type.width)
    return 8 if is_const(value) else value.type.width


def _rule(old: Node, args: tuple[Node, ...]) -> Node:
    new = remake(old, args)
    if new.op == Op.CAST and new.type in (U8, U16) and new.args[0].type is F32:
        # This limit truncates to 0 as well. For a limit of 0, LLVM would take two instructions.
        return cast(new.type, cast(I32, minimum(maximum(new.args[0], -0.5), new.type.high)))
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


def narrow_types(kernel: Kernel, context: PassContext) -> Kernel:
    return replace(kernel, body=map_nodes(kernel.body, Rewriter(_rule, lambda value: bool(value.free))))
