"""Asks early for the memory that a vector loop will soon reach."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from pipe.backends.cpu.renderer.expressions import Expressions
from pipe.ir.linear import split_constant
from pipe.ir.node import Node, is_const, walk
from pipe.ir.ops import TRANSCENDENTALS, Op
from pipe.ir.types import Type
from pipe.lower.program import Buffer, For

_LINE = 64
_AHEAD, _AHEAD_WITH_AVX512 = 512, 2048
"""Bytes. A long loop body fills the processor's window, which then hides too little of memory's delay."""
_WIDEST_STRIP = 4096
"""Bytes. The processor's own prefetcher finds its feet only in longer runs."""
_FEWEST_ROWS = 16
_LARGEST_INDEX = 80
_WARP_ROWS_AHEAD = 3
_WARP_LANES_APART = 4


def _is_harmless(part: Node) -> bool:
    """Whether it is cheap, and cannot trap on a row that is past the end."""
    divides = part.op in (Op.DIV, Op.MOD) and not is_const(part.args[1])
    return not divides and part.op != Op.LOAD and part.op not in TRANSCENDENTALS


def _loop_down(index: Node, loops: Sequence[For]) -> For | None:
    """The loop over rows, if an index moves with it, and is worth working out a second time."""
    long = (loop for loop in loops[-2::-1] if loop.kind == "serial" and loop.var.range[1] >= _FEWEST_ROWS)
    down = next(long, None)
    if down is None or down.var.attr not in index.free:
        return None
    parts = walk([index], lambda part: bool(part.free))
    return down if len(parts) <= _LARGEST_INDEX and all(map(_is_harmless, parts)) else None


class Prefetches:
    """`loops` are those around an access, outermost first."""

    def __init__(self, code: Expressions) -> None:
        self._code, self._ahead = code, _AHEAD_WITH_AVX512 if "avx512f" in code.features else _AHEAD
        self._fetched: dict[object, list[int]] = defaultdict(list)
        self._warps: set[object] = set()

    def _fetch(self, buffer: Buffer, index: str, offset: int, for_writing: bool) -> None:
        code = self._code
        start = code.emit(f"getelementptr {code.type(buffer.type)}, ptr {code.names[buffer]}, i64 {index}")
        line = code.emit(f"getelementptr i8, ptr {start}, i64 {offset}")
        flags = [("i32", str(flag)) for flag in (int(for_writing), 3, 1)]
        code.call("void", "llvm.prefetch.p0", [("ptr", line), *flags])

    def for_run(
        self, buffer: Buffer, index: Node, type: Type, loops: Sequence[For], for_writing: bool
    ) -> None:
        """Further down a narrow strip, or else further along a caller's row. Once for each cache line."""
        code, size = self._code, type.lanes * type.bytes()
        if index.type.lanes > 1 or size < _LINE // 2 or not index.free:
            return
        base, offset = split_constant(index)
        row = loops[-1].extent.range[1] * size if loops else 0
        down = _loop_down(base, loops) if 0 < row <= _WIDEST_STRIP else None
        if not down and buffer.memory != "external":
            return
        fetched = self._fetched[code.label, buffer, base]
        for place in range(offset * type.bytes(), offset * type.bytes() + size, _LINE):
            if all(abs(place - other) >= _LINE for other in fetched):
                fetched.append(place)
                start = code.value_later(base, down.var, _WIDEST_STRIP // row) if down else code.value(base)
                self._fetch(buffer, start, place if down else place + self._ahead, for_writing)

    def for_gather(self, buffer: Buffer, index: Node, loops: Sequence[For]) -> None:
        """Where some lanes of a warp will be a few rows on. One tap stands for its neighbours."""
        code, key = self._code, (self._code.label, buffer)
        if buffer.memory != "external" or key in self._warps or not (down := _loop_down(index, loops)):
            return
        self._warps.add(key)
        later = code.value_later(index, down.var, _WARP_ROWS_AHEAD)
        for lane in range(0, index.type.lanes, _WARP_LANES_APART):
            self._fetch(buffer, code.lane(index.type, later, lane), 0, for_writing=False)
