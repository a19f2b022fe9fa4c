"""Writes gathers, which load from a vector of indices. Adjacent elements share one gather of words."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from pipe.backends.cpu.renderer.builder import Builder
from pipe.ir.linear import split_constant
from pipe.ir.node import ZERO, Node, is_const
from pipe.ir.ops import Op
from pipe.ir.simplify import make
from pipe.ir.types import U8, U32, Type, UInt, with_lanes
from pipe.lower.program import Block, Buffer, assigned
from pipe.lower.simd.wide_access import WIDEST_GATHER, direct_loads

_WORD = 4


class _Run(NamedTuple):
    """Adjacent narrow elements that every lane gathers, and the position of one gather among them."""

    start: Node
    length: int
    position: int


def _has_fast_gathers(features: Sequence[str]) -> bool:
    """Whether the gather instruction beats a load for each lane."""
    # Intel's is fast from Broadwell on, which brought ADX. Only AMD has SSE4a.
    return "avx2" in features and "adx" in features and "sse4a" not in features


def _split_uniform(index: Node) -> tuple[tuple[Node, ...], Node]:
    """Splits a vector of indices into the terms that differ by lane, and the sum of the rest."""
    if index.op == Op.ADD:
        (a, first), (b, second) = map(_split_uniform, index.args)
        return a + b, first + second
    if is_const(index) or index.op == Op.BROADCAST:
        return (), ZERO + (index.attr if is_const(index) else index.args[0])
    if index.op == Op.MUL:
        for row, stride in (index.args, index.args[::-1]):
            (terms, offset), (moving, step) = _split_uniform(row), _split_uniform(stride)
            if not moving:
                return tuple(make(Op.MUL, index.type, term, stride) for term in terms), offset * step
    return (index,), ZERO


def _runs(block: Block) -> dict[Node, _Run]:
    """Groups the gathers of a block into runs, each of which one gather of words can serve."""
    changes = Counter(name for statement in block for name in assigned((statement,)))
    varying = {name for name, count in changes.items() if count > 1 or isinstance(name, Buffer)}
    groups: dict[object, dict[int, Node]] = defaultdict(dict)
    for load in direct_loads(block):
        is_narrow = load.type.bytes() <= _WORD and load.ref.memory != "private"
        if is_narrow and load.args[0].type.lanes > 1 and varying.isdisjoint(load.free):
            terms, uniform = _split_uniform(load.args[0])
            base, offset = split_constant(uniform)
            groups[load.ref, frozenset(Counter(terms).items()), base][offset] = load
    runs: dict[Node, _Run] = {}
    for group in groups.values():
        for offset, load in sorted(group.items()):
            if load not in runs:
                most, start, end = WIDEST_GATHER // load.type.bytes(), offset, offset + 1
                while end in group and end - start < most:
                    end += 1
                while start - 1 in group and (end - start).bit_count() > 1:  # A whole word is the cheapest.
                    start -= 1
                for i in range(offset, end):
                    runs[group[i]] = _Run(group[start].args[0], end - start, i - start)
    return runs


class Gathers:
    """Writes the gathers of one function, and shares words and index vectors between them."""

    def __init__(self, code: Builder) -> None:
        self._code, self._is_fast = code, _has_fast_gathers(code.features)
        self._runs: dict[Node, _Run] = {}
        self._words: dict[object, str] = {}
        self._firsts: dict[object, tuple[str, str]] = {}
        """For index vectors that differ only by a scalar, the first one written and its scalar part."""

    @contextmanager
    def within(self, block: Block) -> Iterator[None]:
        """Finds the runs of a block, for as long as that block is being written."""
        outer, self._runs = self._runs, _runs(block)
        yield
        self._runs = outer

    def load(self, load: Node) -> str:
        code, run = self._code, self._runs.get(load)
        # One element to a word gains only from AVX-512's instruction.
        is_wide = load.type.bytes() == _WORD
        if not run or (run.length == 1 and (is_wide or not self._is_fast or "avx512f" not in code.features)):
            return self._at_indices(load.type, load.ref, load.args[0])
        lanes, bits = load.type.lanes, with_lanes(UInt(load.type.width), load.type.lanes)
        size = max(1 << (run.length * load.type.bytes() - 1).bit_length(), _WORD * self._is_fast)
        words = with_lanes(UInt(8 * size), lanes)
        key = (code.label, load.ref, code.value(run.start), run.length)
        if key not in self._words:
            is_whole = run.length * load.type.bytes() == words.bytes()
            self._words[key] = (
                self._at_indices(words, load.ref, run.start)
                if is_whole
                else self._part_words(load.ref, run, words)
            )
        word, place = self._words[key], run.position * load.type.width
        if words.width == 64:
            halves, words = with_lanes(U32, 2 * lanes), with_lanes(U32, lanes)
            both = code.emit(f"bitcast <{lanes} x i64> {word} to {code.type(halves)}")
            word = code.shuffle(halves, [both], range(place // 32, 2 * lanes, 2))
        shift = code.constant(words, place % 32)
        found = code.cast(words, bits, code.operation(Op.SHR, words, [word, shift]))
        return code.emit(f"bitcast {code.type(bits)} {found} to {code.type(load.type)}")

    def _part_words(self, buffer: Buffer, run: _Run, words: Type) -> str:
        """Gathers a run that is shorter than a word, without reading from a page that it does not touch."""
        code, index, size = self._code, run.start.type, buffer.type.bytes()
        type, element, start = code.type(index), code.element(index), code.names[buffer]

        def apply(op: Op, a: str, b: str | int) -> str:
            return code.operation(op, index, [a, code.constant(index, b) if isinstance(b, int) else b])

        place = apply(Op.MUL, code.value(run.start), size)
        origin = code.emit(f"ptrtoint ptr {start} to {element}")
        address = apply(Op.ADD, code.splat(index, origin), place)
        into_word = apply(Op.AND, address, words.bytes() - 1)
        fits = apply(Op.LE, into_word, words.bytes() - run.length * size)
        back = code.select(index.lanes, type, fits, into_word, "zeroinitializer")
        found = self._gather(words, U8, start, index, apply(Op.SUB, place, back), is_signed=True)
        return code.operation(Op.SHR, words, [found, code.cast(index, words, apply(Op.MUL, back, 8))])

    def _at_indices(self, result: Type, buffer: Buffer, index: Node) -> str:
        """Writes a gather. Those that differ only by a scalar share their indices and move the pointer."""
        code, (terms, uniform) = self._code, _split_uniform(index)
        is_signed = buffer.memory == "external" and index.range[0] < 0
        key = (code.label, is_signed, *sorted(map(code.value, terms)))
        indices, theirs = self._firsts.setdefault(key, (code.value(index), code.value(uniform)))
        distance = code.emit(f"sub i64 {code.value(uniform)}, {theirs}")
        start = code.emit(f"getelementptr {code.type(buffer.type)}, ptr {code.names[buffer]}, i64 {distance}")
        return self._gather(result, buffer.type, start, index.type, indices, is_signed)

    def _gather(
        self, result: Type, unit: Type, start: str, index: Type, indices: str, is_signed: bool
    ) -> str:
        code, lanes, align = self._code, result.lanes, unit.bytes()
        type, element = code.type(result), code.type(with_lanes(result, 1))
        moved = f"getelementptr {code.type(unit)}, ptr {start}"
        if self._is_fast:
            pointers = code.emit(f"{moved}, {code.type(index)} {indices}")
            args = [(f"<{lanes} x ptr>", pointers), ("i32", str(align))]
            args += [(f"<{lanes} x i1>", "splat (i1 true)"), (type, "poison")]
            return code.call(type, f"llvm.masked.gather.{code.suffix(result)}.v{lanes}p0", args)
        # LLVM would work out whole pointers in vectors, and then take those apart.
        found = "poison"
        for lane, place in enumerate(code.lanes(index, indices, is_signed)):
            pointer = code.emit(f"{moved}, i64 {place}")
            part = code.emit(f"load {element}, ptr {pointer}, align {align}")
            found = code.emit(f"insertelement {type} {found}, {element} {part}, i32 {lane}")
        return found
