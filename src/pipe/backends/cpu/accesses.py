"""The vector accesses that LLVM makes slow: streams, tables of bytes, and gathers of narrow elements."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from pipe.backends.cpu.expressions import Expressions, lanes_text
from pipe.ir.linear import split_constant
from pipe.ir.node import Node, is_const
from pipe.ir.types import U32, Type, with_lanes
from pipe.lower.program import Block, Buffer, assigned
from pipe.lower.wide_access import direct_loads

_LINE = 64
_AHEAD, _AHEAD_WITH_AVX512 = 512, 2048
"""Bytes. A long loop body fills the processor's window, which then hides too little of memory's delay."""
_WORD = 4


class _Run(NamedTuple):
    """Narrow elements that lie side by side, and that every lane gathers."""

    start: Node
    length: int
    position: int


def _split_offset(index: Node) -> tuple[tuple[Node, ...], int]:
    """The terms of a vector of indices, less a constant."""
    if index.op == "add":
        (a, first), (b, second) = map(_split_offset, index.args)
        return a + b, first + second
    if is_const(index):
        return (), index.attr
    base, offset = split_constant(index.args[0]) if index.op == "broadcast" else (index, 0)
    return (base,), offset


def _runs(block: Block) -> dict[Node, _Run]:
    """The gathers of a block that one gather of words can serve."""
    changes = Counter(name for statement in block for name in assigned((statement,)))
    unsteady = {name for name, count in changes.items() if count > 1 or isinstance(name, Buffer)}
    groups: dict[object, dict[int, Node]] = defaultdict(dict)
    for load in direct_loads(block):
        is_narrow = load.type.bytes() < _WORD and not load.type.is_float() and load.ref.memory != "private"
        if is_narrow and load.args[0].type.lanes > 1 and unsteady.isdisjoint(load.free):
            terms, offset = _split_offset(load.args[0])
            groups[load.ref, frozenset(Counter(terms).items())][offset] = load
    runs: dict[Node, _Run] = {}
    for group in groups.values():
        while group:
            start = min(group)
            run = [group.pop(start)]
            while start + len(run) in group and len(run) < _WORD // run[0].type.bytes():
                run.append(group.pop(start + len(run)))
            runs |= {load: _Run(run[0].args[0], len(run), i) for i, load in enumerate(run)}
    return runs


def _known_size(buffer: Buffer) -> int:
    """How many elements from its start are sure to be memory."""
    if buffer.memory != "external":
        return int(buffer.size.range[0])
    if not all(map(is_const, (*buffer.extents, *buffer.strides))) or not is_const(buffer.offset, 0):
        return 0
    size = 1
    for stride, extent in sorted((s.attr, e.attr) for s, e in zip(buffer.strides, buffer.extents)):
        size *= extent if stride == size else 1
    return size


class Accesses(Expressions):
    def __init__(self, declarations: dict[str, str], wide: bool, features: Sequence[str]) -> None:
        super().__init__(declarations, wide)
        self._features = features
        self._ahead = _AHEAD_WITH_AVX512 if "avx512f" in features else _AHEAD
        self._label = "start"
        self._runs: dict[Node, _Run] = {}
        self._words: dict[object, str] = {}
        self._fetched: dict[object, list[int]] = defaultdict(list)

    @contextmanager
    def accesses_of(self, block: Block) -> Iterator[None]:
        outer, self._runs = self._runs, _runs(block)
        yield
        self._runs = outer

    def prefetch(self, buffer: Buffer, index: Node, type: Type, for_writing: bool) -> None:
        """Asks, once for each cache line, for what a vector access to a caller's array will soon reach."""
        size = type.lanes * type.bytes()
        if buffer.memory != "external" or index.type.lanes > 1 or size < _LINE // 2 or not index.free:
            return
        base, offset = split_constant(index)
        fetched = self._fetched[self._label, buffer, base]
        for place in range(offset * type.bytes(), offset * type.bytes() + size, _LINE):
            if all(abs(place - other) >= _LINE for other in fetched):
                fetched.append(place)
                start = self.address(buffer, base)
                ahead = self.emit(f"getelementptr i8, ptr {start}, i64 {place + self._ahead}")
                flags = [("i32", str(flag)) for flag in (int(for_writing), 3, 1)]
                self.call("void", "llvm.prefetch.p0", [("ptr", ahead), *flags])

    def _load(self, value: Node) -> str:
        index, run = value.args[0], self._runs.get(value)
        if entries := self._table_of(value):
            return self._look_up(value, entries)
        # One element to a word gains only from a quick gather instruction.
        if run and (run.length > 1 or "avx512f" in self._features):
            return self._from_words(value, run)
        self.prefetch(value.ref, index, value.type, for_writing=False)
        return super()._load(value)

    def _from_words(self, value: Node, run: _Run) -> str:
        words = with_lanes(U32, value.type.lanes)
        key = (self._label, value.ref, self.value(run.start), run.length)
        if key not in self._words:
            self._words[key] = self._gather_words(value.ref, run, words)
        shift = self._constant(words, run.position * value.type.width)
        return self._cast(words, value.type, self.operation("shr", words, [self._words[key], shift]))

    def _gather_words(self, buffer: Buffer, run: _Run, words: Type) -> str:
        """Touches only aligned words that hold part of the run, so it cannot stray onto another page."""
        index, size, start = run.start.type, buffer.type.bytes(), self.names[buffer]
        type, element = self.type(index), f"i{self.width(index)}"

        def apply(op: str, a: str, b: str | int) -> str:
            return self.operation(op, index, [a, self._constant(index, b) if isinstance(b, int) else b])

        place = apply("mul", self.value(run.start), size)
        origin = self.emit(f"ptrtoint ptr {start} to {element}")
        first = self.emit(f"insertelement {type} poison, {element} {origin}, i32 0")
        address = apply("add", self._picked(first, type, [0] * index.lanes), place)
        into_word = apply("and", address, _WORD - 1)
        fits = apply("le", into_word, _WORD - run.length * size)
        back = self.emit(f"select <{index.lanes} x i1> {fits}, {type} {into_word}, {type} zeroinitializer")
        pointers = self.emit(f"getelementptr i8, ptr {start}, {type} {apply('sub', place, back)}")
        shift = self._cast(index, words, apply("mul", back, 8))
        return self.operation("shr", words, [self._gather(words, pointers, 1), shift])

    def _picked(self, vector: str, type: str, picks: Sequence[int]) -> str:
        return self.emit(f"shufflevector {type} {vector}, {type} poison, {lanes_text(picks)}")

    def _table_of(self, value: Node) -> range | None:
        """Whole registers of bytes that hold all that a gather can reach. LLVM can hang on odd vectors."""
        (low, high), lanes = value.args[0].range, value.args[0].type.lanes
        if lanes == 1 or lanes & lanes - 1 or value.type.bytes() > 1 or "avx2" not in self._features:
            return None
        piece = 64 if "avx512vbmi" in self._features else 16
        count = -(-(high - low + 1) // piece) * piece
        first = min(low, _known_size(value.ref) - count)
        return (
            range(first, first + count, piece)
            if count <= 256 and first >= 0 and high < first + count
            else None
        )

    def _look_up(self, value: Node, entries: range) -> str:
        """Permutes a table that is held in registers."""
        index, lanes, low, piece = value.args[0], value.type.lanes, entries.start, entries.step
        width, parts = 64 if "avx512bw" in self._features else 32, []
        type = f"<{width} x i8>"
        for first in entries:
            pointer = self.emit(f"getelementptr i8, ptr {self.names[value.ref]}, i64 {first}")
            part = self.emit(f"load <{piece} x i8>, ptr {pointer}, align 1")
            parts.append(self._picked(part, f"<{piece} x i8>", [i % piece for i in range(width)]))
        keys = self.operation("sub", index.type, [self.value(index), self._constant(index.type, low)])
        keys, found = self._cast(index.type, value.type, keys), []
        for first in range(0, lanes, width):
            some = self._picked(keys, self.type(value.type), [(first + i) % lanes for i in range(width)])
            found.append(
                self._by_halves(parts, some) if piece == 64 else self._by_sixteens(parts, some, type)
            )
        return self._shuffle(with_lanes(value.type, width), found, range(lanes))

    def _by_halves(self, parts: Sequence[str], keys: str) -> str:
        type, (a, b, c, d, *_) = "<64 x i8>", [*parts] * 4
        lower, upper = (
            self.call(type, "llvm.x86.avx512.vpermi2var.qi.512", [(type, p), (type, keys), (type, q)])
            for p, q in ((a, b), (c, d))
        )
        is_upper = self.emit(f"icmp slt {type} {keys}, zeroinitializer")
        return self.emit(f"select <64 x i1> {is_upper}, {type} {upper}, {type} {lower}")

    def _by_sixteens(self, parts: Sequence[str], keys: str, type: str) -> str:
        """`pshufb` gives 0 for a key with its top bit set, which the addition gives all other parts' keys."""
        width, found = (64 if "avx512bw" in self._features else 32), "zeroinitializer"
        shuffle = "llvm.x86.avx512.pshuf.b.512" if width == 64 else "llvm.x86.avx2.pshuf.b"
        for number, part in enumerate(parts):
            own = self.emit(f"xor {type} {keys}, splat (i8 {(16 * number ^ 128) - 128})")
            own = self.call(type, f"llvm.uadd.sat.v{width}i8", [(type, own), (type, "splat (i8 112)")])
            found = self.emit(f"or {type} {found}, {self.call(type, shuffle, [(type, part), (type, own)])}")
        return found
