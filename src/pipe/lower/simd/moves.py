"""Plans the stores that only move data, such as a swap of channels or a mirror image.

Vectorized one channel at a time, they would take pixels apart and put them together again. Here each lane is
traced back to the element that it copies, and each register is made by one shuffle of a few dense loads.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence, Set
from dataclasses import replace
from typing import NamedTuple

from pipe.ir.linear import split_constant
from pipe.ir.node import TRUE, Node, const
from pipe.ir.ops import Op
from pipe.ir.types import Type, with_lanes
from pipe.lower.program import Block, Buffer, Let, Store, assigned, load, nodes_in, statements
from pipe.lower.simd.transposes import transposed_pixels
from pipe.lower.simd.wide_access import concatenate, shuffle
from pipe.schedule.machine import Cpu

_MOST_WINDOWS = 4
"""With more loads than this for each register, a move is a transpose, which has a better network."""

Row = tuple[Buffer, Node]
"""A buffer and a base index, from which elements are counted."""


class _Element(NamedTuple):
    """What one lane holds: the element at `offset` in a row or, if there is no row, that constant."""

    row: Row | None
    offset: int


class Tracer:
    """Finds the element that each lane of a vector copies, and notes which elements were loaded."""

    def __init__(self, lets: Mapping[Node, Node], changing: Set[object]) -> None:
        self._lets, self._changing = lets, changing
        self._known: dict[Node, list[_Element] | None] = {}
        self.loaded: dict[Row, set[int]] = defaultdict(set)

    def __call__(self, value: Node) -> list[_Element] | None:
        if value not in self._known:
            self._known[value] = self._traced(self._lets.get(value, value))
        return self._known[value]

    def _traced(self, value: Node) -> list[_Element] | None:
        if value.op == Op.CONST:
            return None if value.type.is_float() else [_Element(None, value.attr)] * value.type.lanes
        if value.op == Op.LOAD and value.args[0].type.lanes == 1 and self._changing.isdisjoint(value.free):
            base, first = split_constant(value.args[0])
            self.loaded[value.ref, base].update(offsets := range(first, first + value.type.lanes))
            return [_Element((value.ref, base), offset) for offset in offsets]
        if value.op != Op.SHUFFLE or not all(parts := [self(arg) for arg in value.args]):
            return None
        lanes = [element for part in parts for element in part or ()]
        return [lanes[pick] for pick in value.attr]


def _windows(
    elements: Sequence[_Element], length: int, loaded: Mapping[Row, Set[int]]
) -> list[_Element] | None:
    """Covers elements with few runs of `length`, given by their starts, that were all loaded anyway."""
    starts: list[_Element] = []
    for row in (*loaded, None):
        for offset in sorted({each.offset for each in elements if each.row == row}):
            if row is None:
                starts.append(_Element(None, offset))
            elif not starts or starts[-1].row != row or offset >= starts[-1].offset + length:
                fitting = (
                    s for s in range(offset, offset - length, -1) if loaded[row] >= {*range(s, s + length)}
                )
                if (start := next(fitting, None)) is None:
                    return None
                starts.append(_Element(row, start))
    return starts if len(starts) <= _MOST_WINDOWS else None


def _register(
    elements: Sequence[_Element], type: Type, block: int, loaded: Mapping[Row, Set[int]]
) -> Node | None:
    """Builds one register. Each `block` of its lanes has windows of its own, so that no lane leaves it."""
    parts = [elements[first : first + block] for first in range(0, len(elements), block)]
    windows = [found for part in parts if (found := _windows(part, block, loaded))]
    if len(windows) < len(parts):
        return None

    def read(row: Row | None, offset: int) -> Node:
        return load(row[0], [row[1] + offset], lanes=block) if row else const(offset, with_lanes(type, block))

    def pick(number: int, element: _Element) -> int:
        return next(
            (rank * len(parts) + number) * block + element.offset - start
            for rank, (row, start) in enumerate(windows[number])
            if row == element.row and 0 <= element.offset - start < (block if row else 1)
        )

    ranks = range(max(map(len, windows)))
    sources = [concatenate([read(*own[min(rank, len(own) - 1)]) for own in windows]) for rank in ranks]
    return shuffle(sources, (pick(i // block, element) for i, element in enumerate(elements)))


def _turned(elements: Sequence[_Element], loaded: Mapping[Row, Set[int]], cpu: Cpu) -> Node | None:
    """If the elements are one column of a square of pixels, gives them from the transpose of that square."""
    rows = list(dict.fromkeys(each.row for each in elements if each.row))
    count, lanes = len(rows), len(elements)
    if count <= _MOST_WINDOWS or count.bit_count() > 1 or lanes % count or not all(e.row for e in elements):
        return None
    channels, starts = lanes // count, {row: min(loaded[row]) for row in rows}
    size = channels * rows[0][0].type.bytes()
    is_quick = size in (4, 8) or (size * count <= cpu.vector_bytes and "avx512vbmi" in cpu.features)
    places = [(rows.index(row), *divmod(offset - starts[row], channels)) for row, offset in elements if row]
    is_square = all(loaded[row] == {*range(start, start + lanes)} for row, start in starts.items())
    if channels < 2 or not (is_quick and is_square) or len({pixel for _, pixel, _ in places}) > 1:
        return None
    square = transposed_pixels([load(row[0], [row[1] + start], lanes=lanes) for row, start in starts.items()])
    return shuffle([square[places[0][1]]], (row * channels + channel for row, _, channel in places))


def _by_registers(store: Store, native: int) -> Block | None:
    """Cuts up a store of three channels, which LLVM would interleave without permutes of whole registers."""
    parts, picks = store.value.args, store.value.attr
    if len(parts) != 3 or len(picks) % native or store.buffer in store.value.free:
        return None
    return tuple(
        Store(store.buffer, (store.coords[0] + first,), shuffle(parts, picks[first : first + native]))
        for first in range(0, len(picks), native)
    )


def _planned(store: Store, trace: Tracer, cpu: Cpu) -> Block | None:
    type = store.buffer.type
    native = cpu.vector_bytes // type.bytes()
    is_dense = store.coords[0].type.lanes == 1 and store.predicate is TRUE and not store.atomic
    if not is_dense or store.value.op != Op.SHUFFLE:
        return None
    if not (elements := trace(store.value)):
        return _by_registers(store, native) if type.bytes() == 1 and "avx512vbmi" in cpu.features else None
    if (column := _turned(elements, trace.loaded, cpu)) is not None:
        return (replace(store, value=column),)
    crosses_blocks = type.bytes() >= (
        1 if "avx512vbmi" in cpu.features else 2 if cpu.vector_bytes == 64 else 4
    )
    code = []
    for first in range(0, len(elements), native):
        own = elements[first : first + native]
        block = min(native if crosses_blocks else 16 // type.bytes(), len(own) & -len(own))
        if block == 1 or (value := _register(own, type, block, trace.loaded)) is None:
            return None
        code.append(Store(store.buffer, (store.coords[0] + first,), value))
    return tuple(code)


def plan_moves(block: Block, cpu: Cpu) -> Block:
    """Rewrites the stores of vectorized code that are shuffles of loads. NEON has instructions for those."""
    if "avx2" not in cpu.features or not any(
        isinstance(s, Store) and s.value.op == Op.SHUFFLE for s in block
    ):
        return block
    lets = [
        each for each in block if isinstance(each, Let) and each.value.op in (Op.SHUFFLE, Op.LOAD, Op.CONST)
    ]
    bindings = Counter(each.var for each in statements(block) if isinstance(each, Let))
    values = {each.var: each.value for each in lets if bindings[each.var] == 1}
    trace = Tracer(values, assigned(block))
    for each in (each for each in block if isinstance(each, Store) and each.value.op == Op.SHUFFLE):
        trace(each.value)  # Any store may use what another loads.
    code = tuple(
        new for each in block for new in (isinstance(each, Store) and _planned(each, trace, cpu)) or [each]
    )
    unused = (values.keys() & nodes_in(block)) - set(nodes_in(code))
    return tuple(each for each in code if not isinstance(each, Let) or each.var not in unused)
