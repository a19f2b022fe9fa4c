"""Keeps a point in a register while straight code updates it again and again, as an unrolled sum does."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations

from pipe.ir.node import TRUE, Node, Rewriter, is_const, with_args
from pipe.lower.program import (  # fmt: skip
    Block,
    Buffer,
    For,
    If,
    Let,
    Statement,
    Store,
    assigned,
    nodes_in,
    temporary,
    with_blocks,
    with_nodes,
)

_Point = tuple[Buffer, tuple[Node, ...]]
_MOST_POINTS = 64


def _are_apart(buffer: Buffer, first: Sequence[Node], second: Sequence[Node]) -> bool:
    gaps = (a - b for d, (a, b) in enumerate(zip(first, second)) if d not in buffer.folds)
    return any(is_const(gap) and gap.attr != 0 for gap in gaps)


def _accumulated(block: Block) -> Counter[_Point]:
    """The points that are stored more than once, and that no other access of the block may touch."""
    stores = [s for s in block if isinstance(s, Store) and s.coords and s.predicate is TRUE and not s.atomic]
    counts = Counter((store.buffer, store.coords) for store in stores)
    if max(counts.values(), default=0) < 2:
        return Counter()
    plain, changing = set(map(id, stores)), assigned(block)
    nested = tuple(s for s in block if id(s) not in plain and not isinstance(s, Let))
    busy = assigned(nested) | {found.ref for found in nodes_in(nested)}
    places: dict[Buffer, set[tuple[Node, ...]]] = defaultdict(set)
    for buffer, coords in (*counts, *((n.ref, n.args) for n in nodes_in(block) if n.op == "load")):
        places[buffer].add(coords)

    def is_plain(buffer: Buffer) -> bool:
        return (
            buffer not in busy
            and len(places[buffer]) <= _MOST_POINTS
            and all(changing.isdisjoint(coord.free) for coords in places[buffer] for coord in coords)
            and all(_are_apart(buffer, *pair) for pair in combinations(places[buffer], 2))
        )

    kept = set(filter(is_plain, {buffer for (buffer, _), count in counts.items() if count > 1}))
    return Counter({point: count for point, count in counts.items() if point[0] in kept and count > 1})


def keep_in_registers(block: Block) -> Block:
    """Of each such point's stores, only the last is left."""
    block = tuple(with_blocks(s, keep_in_registers) if isinstance(s, For | If) else s for s in block)
    left, held = _accumulated(block), dict[_Point, Node]()
    if not left:
        return block
    buffers = {buffer for buffer, _ in left}

    def forward(old: Node, args: tuple[Node, ...]) -> Node:
        return held[old.ref, old.args] if (old.ref, old.args) in held else with_args(old, args)

    code: list[Statement] = []
    for old in block:
        for new in with_nodes(old, Rewriter(forward, lambda value: not buffers.isdisjoint(value.free))):
            if isinstance(new, Store) and left[point := (new.buffer, new.coords)]:
                left[point] -= 1
                held[point] = temporary(f"{new.buffer.name}.step{len(code)}", new.value.type)
                code.append(Let(held[point], new.value))
                code += [replace(new, value=held[point])] * (not left[point])
            else:
                code.append(new)
    return tuple(code)
