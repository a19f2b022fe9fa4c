"""Writes sums of absolute differences and dot products of adjacent lanes, with x86's instructions."""

from __future__ import annotations

from collections.abc import Sequence

from pipe.backends.cpu.renderer.builder import Builder
from pipe.ir.node import Node, node
from pipe.ir.ops import Op
from pipe.ir.simplify import cast
from pipe.ir.types import U16, U32, with_lanes
from pipe.lower.simd.wide_access import interleave

_SAD = {16: "sse2.psad.bw", 32: "avx2.psad.bw", 64: "avx512.psad.bw.512"}
_DOT_OF_WORDS = {16: "sse2.pmadd.wd", 32: "avx2.pmadd.wd", 64: "avx512.pmaddw.d.512"}
_DOT_OF_BYTES = {16: "avx512.vpdpbusd.128", 32: "avx512.vpdpbusd.256", 64: "avx512.vpdpbusd.512"}


def _with_pair_broadcast(code: Builder, operand: Node, written: str) -> str:
    """Writes two broadcast words that alternate as one broadcast. LLVM would permute both, for each piece."""
    lanes = operand.type.lanes // 2
    is_pair = operand.op == Op.SHUFFLE and [part.op for part in operand.args] == [Op.BROADCAST] * 2
    if not is_pair or operand.type.width != 16 or operand is not interleave(operand.args):
        return written
    low, high = (cast(U32, cast(U16, part.args[0])) for part in operand.args)
    pairs = node(Op.BROADCAST, with_lanes(U32, lanes), [low | high << 16])
    return code.emit(f"bitcast {code.typed(pairs)} to {code.type(operand.type)}")


def sum_adjacent_lanes(code: Builder, value: Node, args: Sequence[str]) -> str:
    """Writes a SAD or a DOT, with one instruction for each register of its operands."""
    operand, size = value.args[0].type, min(value.type.lanes * value.type.bytes(), code.register_bytes)
    piece, result = (with_lanes(type, size // type.bytes()) for type in (operand, value.type))
    names = _SAD if value.op == Op.SAD else _DOT_OF_WORDS if operand.width == 16 else _DOT_OF_BYTES
    own, sums, parts = code.type(piece), code.type(result), []
    args = [_with_pair_broadcast(code, *each) for each in zip(value.args, args)]
    for first in range(0, operand.lanes, piece.lanes):
        pieces = [(own, code.shuffle(operand, [arg], range(first, first + piece.lanes))) for arg in args]
        if (
            names is _DOT_OF_BYTES
        ):  # It also takes a sum to add to, and every LLVM accepts its bytes as words.
            words = [code.emit(f"bitcast {own} {each} to {sums}") for _, each in pieces]
            pieces = [(sums, each) for each in ("zeroinitializer", *words)]
        parts.append(code.call(sums, f"llvm.x86.{names[size]}", pieces))
    return code.shuffle(result, parts, range(value.type.lanes))
