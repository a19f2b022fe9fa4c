"""Merges loads and stores of adjacent elements into vector accesses."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence, Set

from pipe.ir.linear import known_factor, split_constant
from pipe.ir.node import TRUE, Node, Rewriter, node, walk, with_args
from pipe.ir.ops import Op
from pipe.ir.types import with_lanes
from pipe.lower.program import (  # fmt: skip
    Barrier,
    Block,
    Buffer,
    Let,
    Statement,
    Store,
    assigned,
    load,
    own_nodes,
    statements,
    temporary,
    with_blocks,
    with_nodes,
)
from pipe.schedule.machine import WIDEST_ACCESS

WIDEST_GATHER = 8
"""The most adjacent bytes that a CPU gathers for each lane at once."""


def shuffle(parts: Sequence[Node], picks: Iterable[int]) -> Node:
    """Makes a vector of lanes picked from `parts`, whose lanes are numbered end to end.

    The parts are scalars, or vectors of one length.
    """
    chosen = tuple(picks)
    if len(parts) == 1 and chosen == tuple(range(parts[0].type.lanes)):
        return parts[0]
    return node(Op.SHUFFLE, with_lanes(parts[0].type, len(chosen)), parts, chosen)


def concatenate(parts: Sequence[Node]) -> Node:
    return shuffle(parts, range(len(parts) * parts[0].type.lanes))


def halves(vector: Node) -> tuple[Node, Node]:
    middle = vector.type.lanes // 2
    if middle == 1:
        low, high = (node(Op.LANE, with_lanes(vector.type, 1), [vector], lane) for lane in (0, 1))
        return low, high
    return shuffle([vector], range(middle)), shuffle([vector], range(middle, 2 * middle))


def interleave(parts: Sequence[Node]) -> Node:
    """Makes one vector of the first lane of each part, then the second lane of each, and so on."""
    lanes = parts[0].type.lanes
    return shuffle(parts, (part * lanes + lane for lane in range(lanes) for part in range(len(parts))))


def strided_load(old: Node, first: Node, stride: int, lanes: int, siblings: Set[int]) -> Node:
    """Reads `old`'s buffer at every `stride` elements from `first`, with dense loads and a shuffle.

    `siblings` are the offsets of the like loads from the same base, such as a pixel's other channels.
    They share their dense loads, which reach no further than their own first and last elements.
    """
    (base, offset), step = split_constant(first), abs(stride)
    groups: list[list[int]] = []
    for each in sorted({offset, *siblings}):
        if not groups or each >= groups[-1][0] + step:
            groups.append([])
        groups[-1].append(each)
    group = next(group for group in groups if offset in group)
    span = step * (lanes - 1) + 1 + group[-1] - group[0]
    lowest = base + group[0] + min(stride, 0) * (lanes - 1)
    places = range(offset - group[0], span, step)[:lanes][:: 1 if stride > 0 else -1]
    if span == step * lanes:
        return shuffle([load(old.ref, [lowest], old.limits, span)], places)
    starts = [min(start, span - lanes) for start in range(0, span, lanes)]
    parts = [load(old.ref, [lowest + start], old.limits, lanes) for start in starts]
    return shuffle(parts, (place // lanes * lanes + place - starts[place // lanes] for place in places))


def offsets_by_base(accesses: Iterable[tuple[Buffer, Node]]) -> dict[tuple[Buffer, Node], set[int]]:
    """Groups accesses by buffer and by the variable part of their index, and gives the constant parts."""
    found = defaultdict(set)
    for buffer, index in accesses:
        base, offset = split_constant(index)
        found[buffer, base].add(offset)
    return found


def direct_loads(block: Block) -> list[Node]:
    """Lists the loads that a block always makes, leaving out those in nested blocks."""
    roots = [root for statement in block for root in own_nodes(statement)]
    return [found for found in walk(roots, lambda value: bool(value.free)) if found.op == Op.LOAD]


def _loaded_after_storing(block: Block) -> set[Hashable]:
    """Gives the buffers that a block may read after it has written them."""
    found: set[Hashable] = set()
    written: set[Hashable] = set()
    for statement in block:
        stored = assigned((statement,))
        changed = written if isinstance(statement, Store) else written | stored
        for inner in statements((statement,)):
            found.update(*(changed & root.free for root in own_nodes(inner)))
        written |= stored
    return found


def mergeable_stores(block: Block) -> dict[tuple[Buffer, Node], dict[int, int]]:
    """Finds the stores that can safely be delayed to the end of a block, and so be merged.

    The result maps a buffer and a base index to each constant offset's position in the block.
    """
    if any(isinstance(statement, Barrier) for statement in statements(block)):
        return {}
    changing = assigned(block)
    busy = _loaded_after_storing(block)
    busy |= assigned(
        tuple(s for s in block if not isinstance(s, Store) or s.atomic or s.predicate is not TRUE)
    )
    groups: dict[tuple[Buffer, Node], dict[int, int]] = defaultdict(dict)
    for position, statement in enumerate(block):
        if isinstance(statement, Store):
            base, offset = split_constant(statement.coords[0])
            if offset in groups[statement.buffer, base] or not changing.isdisjoint(base.free):
                busy.add(statement.buffer)
            groups[statement.buffer, base][offset] = position
    bases = Counter(buffer for buffer, _ in groups)
    may_meet = {s.buffer for s in block if isinstance(s, Store) and s.buffer.scattered and not s.is_apart}
    busy |= {buffer for buffer in may_meet if bases[buffer] > 1}
    return {key: group for key, group in groups.items() if key[0] not in busy}


def merge_stores(
    block: Block, runs: Iterable[Sequence[int]], join: Callable[[Store, list[Node]], Store]
) -> Block:
    """Replaces each run of stores, given by position, with `join(first, values)` in place of the last."""
    code: list[list[Statement]] = [[statement] for statement in block]
    for run in runs:
        stores = [store for position in run if isinstance(store := block[position], Store)]
        kept = [
            temporary(f"{store.buffer.name}.part{position}", store.value.type)
            for position, store in zip(run, stores)
        ]
        for position, name, store in zip(run, kept, stores):
            code[position] = [Let(name, store.value)]
        code[max(run)].append(join(stores[0], kept))
    return tuple(statement for part in code for statement in part)


def _alignment(buffer: Buffer, base: Node) -> int:
    """Gives the most lanes that an aligned access at this base index can have."""
    return (
        1
        if buffer.memory == "private"
        else math.gcd(known_factor(base), WIDEST_ACCESS // buffer.type.bytes())
    )


def _ends_on_a_multiple(buffer: Buffer, lanes: int) -> bool:
    """Whether an aligned load of this many lanes cannot cross the end of a buffer.

    The lowering pads its own buffers, but a caller's array ends with its last row.
    """
    return buffer.memory != "external" or any(
        (factor := known_factor(stride)) and factor % lanes == 0 for stride in buffer.strides
    )


def widen_aligned_accesses(block: Block) -> Block:
    """Merges a work-item's adjacent loads and stores where they are aligned, as a GPU requires."""
    block = tuple(with_blocks(statement, widen_aligned_accesses) for statement in block)
    written, busy = assigned(block), _loaded_after_storing(block)
    offsets = offsets_by_base(
        (found.ref, found.args[0]) for found in direct_loads(block) if found.ref not in busy
    )

    def widen_load(old: Node, args: tuple[Node, ...]) -> Node:
        if old.op == Op.LOAD and args == old.args:
            base, offset = split_constant(args[0])
            lanes, wanted = _alignment(old.ref, base), offsets.get((old.ref, base), {offset})
            while lanes > 1:
                beside = [other % lanes for other in wanted if other // lanes == offset // lanes]
                is_worth_it = min(beside) < lanes // 2 <= max(beside)
                is_inside = max(beside) == lanes - 1 or _ends_on_a_multiple(old.ref, lanes)
                # Another work-item may be writing the lanes that are not wanted.
                if len(beside) == lanes or (is_worth_it and is_inside and old.ref not in written):
                    break
                lanes //= 2
            if lanes > 1:
                return shuffle(
                    [load(old.ref, [base + offset // lanes * lanes], old.limits, lanes)], [offset % lanes]
                )
        return with_args(old, args)

    widen = Rewriter(widen_load, lambda value: bool(value.free))
    block = tuple(new for statement in block for new in with_nodes(statement, widen))
    runs = []
    for (buffer, base), positions in mergeable_stores(block).items():
        lanes = _alignment(buffer, base)
        while lanes > 1:
            for start in sorted(positions):
                if start % lanes == 0 and all(start + lane in positions for lane in range(lanes)):
                    runs.append([positions.pop(start + lane) for lane in range(lanes)])
            lanes //= 2
    return merge_stores(
        block, runs, lambda first, values: Store(first.buffer, first.coords, interleave(values))
    )
