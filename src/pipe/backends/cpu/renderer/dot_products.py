"""Writes sums of absolute differences and dot products of adjacent lanes, with x86's instructions."""

from __future__ import annotations

from collections.abc import Sequence

from pipe.backends.cpu.renderer.builder import Builder
from pipe.ir.node import Node
from pipe.ir.ops import Op
from pipe.ir.types import with_lanes

_SAD = {16: "sse2.psad.bw", 32: "avx2.psad.bw", 64: "avx512.psad.bw.512"}
_DOT_OF_WORDS = {16: "sse2.pmadd.wd", 32: "avx2.pmadd.wd", 64: "avx512.pmaddw.d.512"}
_DOT_OF_BYTES = {16: "avx512.vpdpbusd.128", 32: "avx512.vpdpbusd.256", 64: "avx512.vpdpbusd.512"}


def sum_adjacent_lanes(code: Builder, value: Node, args: Sequence[str]) -> str:
    """Writes a SAD or a DOT, with one instruction for each register of its operands."""
    operand, size = value.args[0].type, min(value.type.lanes * value.type.bytes(), code.register_bytes)
    piece, result = (with_lanes(type, size // type.bytes()) for type in (operand, value.type))
    names = _SAD if value.op == Op.SAD else _DOT_OF_WORDS if operand.width == 16 else _DOT_OF_BYTES
    own, sums, parts = code.type(piece), code.type(result), []
    for first in range(0, operand.lanes, piece.lanes):
        pieces = [(own, code.shuffle(operand, [arg], range(first, first + piece.lanes))) for arg in args]
        if (
            names is _DOT_OF_BYTES
        ):  # It also takes a sum to add to, and every LLVM accepts its bytes as words.
            words = [code.emit(f"bitcast {own} {each} to {sums}") for _, each in pieces]
            pieces = [(sums, each) for each in ("zeroinitializer", *words)]
        parts.append(code.call(sums, f"llvm.x86.{names[size]}", pieces))
    return code.shuffle(result, parts, range(value.type.lanes))
