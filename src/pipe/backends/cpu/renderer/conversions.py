"""Writes saturating conversions of vectors on x86, whose own instructions do most of the work.

A NaN or a float that overflows becomes the least Int(32), which a pack then clamps to 0.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from pipe.backends.cpu.renderer.builder import Builder
from pipe.ir.node import Node, Rewriter, is_const, node, with_args
from pipe.ir.ops import Op
from pipe.ir.ranges import ANY_FLOAT, fits
from pipe.ir.types import F32, I16, I32, U8, U16, Type, with_lanes

_FEWEST_LANES = 8
_BLOCK = 16
"""A pack works within each block of so many bytes."""
_PACKS = {I16: "packssdw", U16: "packusdw", U8: "packuswb"}


def _unclamped(value: Node, type: Type) -> Node:
    """Strips from an integer the clamps to a type's limits, and the casts that change nothing."""
    while not value.type.is_float() and value.args:
        first, limit = value.args[0], {Op.MIN: type.high, Op.MAX: type.low}.get(value.op)
        is_plain = (
            value.op == Op.CAST and first.type.kind in ("int", "uint") and fits(first.range, value.type)
        )
        if not (is_plain or (limit is not None and is_const(value.args[1], limit))):
            break
        value = first
    return value


def marking_conversions(features: Sequence[str]) -> Callable[[Node], Node]:
    """Gives a function that turns the casts that `saturate` can write into SATURATEs."""

    def rule(old: Node, args: tuple[Node, ...]) -> Node:
        if old.op == Op.CAST and old.type.lanes % _FEWEST_LANES == 0:
            type, operand = with_lanes(old.type, 1), _unclamped(args[0], old.type)
            source, is_narrow = with_lanes(operand.type, 1), type in (U8, U16)
            is_float = source is F32 and (is_narrow or (type is I32 and not fits(operand.range, I32)))
            if is_float or (source is I32 and is_narrow and fits(args[0].range, type)):
                return node(Op.SATURATE, old.type, [operand], limits=old.range)
        return with_args(old, args)

    return Rewriter(rule) if "avx2" in features else lambda value: value


def _packed(code: Builder, type: Type, register: Type, parts: list[str]) -> str:
    """Packs registers in pairs until they have a type's width, and then puts their lanes back in order."""
    name = "llvm.x86.avx512.{}.512" if register.lanes > _FEWEST_LANES else "llvm.x86.avx2.{}"
    orders = [list(range(first, first + register.lanes)) for first in range(0, type.lanes, register.lanes)]
    for step in (U16,) if type.width == 16 else (I16, U8):
        packed, run = with_lanes(step, 2 * register.lanes), _BLOCK // register.bytes()
        pairs = [(i, min(i + 1, len(parts) - 1)) for i in range(0, len(parts), 2)]
        operands = ([(code.type(register), parts[i]) for i in pair] for pair in pairs)
        parts = [code.call(code.type(packed), name.format(_PACKS[step]), each) for each in operands]
        starts = range(0, register.lanes, run)
        orders = [[n for at in starts for i in pair for n in orders[i][at : at + run]] for pair in pairs]
        register = packed
    order = [lane for each in orders for lane in each]
    return code.shuffle(register, parts, [order.index(lane) for lane in range(type.lanes)])


def _words(code: Builder, type: Type, vector: str) -> tuple[Type, list[str]]:
    """Cuts a vector into registers of Int(32), truncating floats. Gives the type of a register too."""
    is_wide = code.register_bytes == 64 and type.lanes % 16 == 0
    words = with_lanes(I32, 16 if is_wide else _FEWEST_LANES)
    starts = range(0, type.lanes, words.lanes)
    parts = [code.shuffle(type, [vector], range(first, first + words.lanes)) for first in starts]
    if not type.is_float():
        return words, parts
    name = "llvm.x86.avx512.mask.cvttps2dq.512" if is_wide else "llvm.x86.avx.cvtt.ps2dq.256"
    unmasked = [(code.type(words), "zeroinitializer"), ("i16", "-1"), ("i32", "4")] * is_wide
    floats = code.type(with_lanes(F32, words.lanes))
    return words, [code.call(code.type(words), name, [(floats, part), *unmasked]) for part in parts]


def saturate(code: Builder, value: Node, vector: str) -> str:
    """Writes a SATURATE."""
    (operand,), type, lanes = value.args, value.type, value.type.lanes
    if type.width < 32:
        if operand.range[1] > I32.high:  # A NaN passes, as it is the second operand of this minimum.
            most = code.constant(operand.type, type.high)
            is_more = code.operation(Op.LT, operand.type, [most, vector])
            vector = code.select(lanes, code.type(operand.type), is_more, most, vector)
        return _packed(code, type, *_words(code, operand.type, vector))
    words = code.shuffle(*_words(code, operand.type, vector), range(lanes))
    is_huge = code.operation(Op.LE, operand.type, [code.constant(operand.type, I32.high + 1), vector])
    words = code.select(lanes, code.type(type), is_huge, code.constant(type, I32.high), words)
    if operand.range != ANY_FLOAT:
        return words
    is_number = code.operation(Op.EQ, operand.type, [vector, vector])
    return code.select(lanes, code.type(type), is_number, words, "zeroinitializer")
