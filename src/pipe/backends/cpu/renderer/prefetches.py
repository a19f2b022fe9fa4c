"""Inserts software prefetches for the memory that a vector loop will soon reach."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from pipe.backends.cpu.renderer.builder import Builder
from pipe.ir.linear import split_constant
from pipe.ir.node import Node, is_const, node, walk
from pipe.ir.ops import TRANSCENDENTALS, Op
from pipe.ir.types import Type
from pipe.lower.program import Buffer, For

_CACHE_LINE = 64
_AHEAD, _AHEAD_WITH_AVX512 = 512, 2048
"""The prefetch distance in bytes. Out-of-order execution hides too little latency in a long loop body."""
_WIDEST_STRIP = 4096
"""Rows of up to this many bytes are too short for the hardware prefetcher, so later rows are fetched."""
_FEWEST_ROWS = 16
_LARGEST_INDEX = 80
_GATHER_ROWS_AHEAD = 3
_GATHER_LANES_APART = 4
_IMAGE_DIMENSIONS = 3


def _can_speculate(part: Node) -> bool:
    """Whether a node is cheap, and cannot trap on a row that is past the end."""
    divides = part.op in (Op.DIV, Op.MOD) and not is_const(part.args[1])
    return not divides and part.op != Op.LOAD and part.op not in TRANSCENDENTALS


def _row_loop(index: Node, loops: Sequence[For]) -> For | None:
    """Finds the loop over rows, if the index depends on it and is cheap to compute for a later row."""
    long = (loop for loop in loops[-2::-1] if loop.kind == "serial" and loop.var.range[1] >= _FEWEST_ROWS)
    down = next(long, None)
    if down is None or down.var.attr not in index.free:
        return None
    parts = walk([index], lambda part: down.var.attr in part.free)
    return down if len(parts) <= _LARGEST_INDEX and all(map(_can_speculate, parts)) else None


def _pitch(index: Node) -> Node | None:
    """Finds the stride between the rows that the lanes of a gather read, if they differ in their rows."""
    if index.op == Op.ADD:
        return next((found for found in map(_pitch, index.args) if found is not None), None)
    strides = [arg for arg in index.args if index.op == Op.MUL and arg.op == Op.BROADCAST]
    return strides[0] if len(strides) == 1 else None


def _rereads(loop: For, index: Node) -> bool:
    """Whether a long loop reads the same elements in each of its iterations."""
    return loop.var.range[1] >= _FEWEST_ROWS and loop.var.attr not in index.free


class Prefetches:
    """Writes the prefetches of one function. `loops` are always those around an access, outermost first."""

    def __init__(self, code: Builder) -> None:
        self._code, self._ahead = code, _AHEAD_WITH_AVX512 if "avx512f" in code.features else _AHEAD
        self._fetched: dict[object, list[int]] = defaultdict(list)
        self._gathered: set[object] = set()

    def _fetch(self, buffer: Buffer, index: str, offset: int, for_writing: bool) -> None:
        code = self._code
        start = code.emit(f"getelementptr {code.type(buffer.type)}, ptr {code.names[buffer]}, i64 {index}")
        line = code.emit(f"getelementptr i8, ptr {start}, i64 {offset}")
        flags = [("i32", str(flag)) for flag in (int(for_writing), 3, 1)]
        code.call("void", "llvm.prefetch.p0", [("ptr", line), *flags])

    def for_dense(
        self, buffer: Buffer, index: Node, type: Type, loops: Sequence[For], for_writing: bool
    ) -> None:
        """Prefetches each cache line once: some rows down in a narrow strip, or else along the row."""
        code, size = self._code, type.lanes * type.bytes()
        if index.type.lanes > 1 or size < _CACHE_LINE // 2 or not index.free:
            return
        if loops and not loops[-1].repeatable and any(_rereads(loop, index) for loop in loops[:-1]):
            return  # A product's operand is in the cache, and its loop has no load slots to spare.
        base, offset = split_constant(index)
        row = loops[-1].extent.range[1] * size if loops else 0
        down = _row_loop(base, loops) if 0 < row <= _WIDEST_STRIP else None
        if not down and buffer.memory != "external" and not buffer.is_carried:
            return
        fetched = self._fetched[code.label, buffer, base]
        for place in range(offset * type.bytes(), offset * type.bytes() + size, _CACHE_LINE):
            if all(abs(place - other) >= _CACHE_LINE for other in fetched):
                fetched.append(place)
                start = code.value_later(base, down.var, _WIDEST_STRIP // row) if down else code.value(base)
                self._fetch(buffer, start, place if down else place + self._ahead, for_writing)

    def _gathered_later(self, buffer: Buffer, index: Node, loops: Sequence[For]) -> str | None:
        """Gives the indices that a gather will read a few rows on, or a guess at them."""
        if down := _row_loop(index, loops):
            return self._code.value_later(index, down.var, _GATHER_ROWS_AHEAD)
        # Most warps that follow a map or a flow move down the image as their result does.
        if len(loops) < 2 or (pitch := _pitch(index)) is None:
            return None
        return self._code.value(node(Op.ADD, index.type, [index, pitch * _GATHER_ROWS_AHEAD]))

    def for_gather(self, buffer: Buffer, index: Node, loops: Sequence[For]) -> None:
        """Prefetches what some lanes of a gather will read a few rows on. One gather serves its buffer."""
        code, key = self._code, (self._code.label, buffer)
        if buffer.memory != "external" and len(buffer.extents) > _IMAGE_DIMENSIONS:
            return  # Our own grids and tables are small.
        if key not in self._gathered and (later := self._gathered_later(buffer, index, loops)):
            self._gathered.add(key)
            for lane in range(0, index.type.lanes, _GATHER_LANES_APART):
                self._fetch(buffer, code.lane(index.type, later, lane), 0, for_writing=False)
