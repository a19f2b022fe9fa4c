"""Store-to-load forwarding in straight-line code, such as an unrolled sum or scan.

A load of an element that the block has just stored uses the stored value, and only the last store to each
element is kept.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Set
from dataclasses import replace

from pipe.ir.linear import split_constant
from pipe.ir.node import TRUE, Node, Rewriter, with_args
from pipe.ir.ops import Op
from pipe.lower.program import (  # fmt: skip
    Barrier,
    Block,
    Buffer,
    For,
    If,
    Let,
    Statement,
    Store,
    assigned,
    nodes_in,
    statements,
    temporary,
    with_blocks,
    with_nodes,
)

_Point = tuple[Buffer, tuple[Node, ...]]
_MOST_POINTS = 64
_MOST_PAIRS = 1 << 16


def _never_alias(buffer: Buffer, stored: Set[tuple[Node, ...]], loaded: Set[tuple[Node, ...]]) -> bool:
    """Whether each stored element provably differs from every other element that is stored or loaded."""
    parts = {
        coords: [split_constant(coord) for d, coord in enumerate(coords) if d not in buffer.folds]
        for coords in stored | loaded
    }
    return all(
        any(a[0] is b[0] and a[1] != b[1] for a, b in zip(parts[first], theirs))
        for first in stored
        for second, theirs in parts.items()
        if second != first
    )


def _plain_stores(block: Block, is_wanted: Callable[[Counter[_Point], int], bool]) -> Counter[_Point]:
    """Counts a block's unconditional stores to each element, in the buffers where no accesses alias.

    `is_wanted` chooses among those buffers. It is given one buffer's counts, and the number of different
    elements loaded from it.
    """
    stores = [s for s in block if isinstance(s, Store) and s.coords and s.predicate is TRUE and not s.atomic]
    if len(stores) < 2:
        return Counter()
    plain, changing = set(map(id, stores)), assigned(block)
    nested = tuple(s for s in block if id(s) not in plain and not isinstance(s, Let))
    if any(isinstance(statement, Barrier) for statement in statements(nested)):
        return Counter()
    busy = assigned(nested) | {found.ref for found in nodes_in(nested)}
    loads = [found for found in nodes_in(block) if found.op == Op.LOAD]
    found: Counter[_Point] = Counter()
    for buffer in dict.fromkeys(store.buffer for store in stores if store.buffer not in busy):
        counts = Counter((buffer, store.coords) for store in stores if store.buffer is buffer)
        stored, loaded = {coords for _, coords in counts}, {n.args for n in loads if n.ref is buffer}
        is_steady = all(changing.isdisjoint(coord.free) for coords in stored | loaded for coord in coords)
        if is_wanted(counts, len(loaded)) and is_steady and _never_alias(buffer, stored, loaded):
            found += counts
    return found


def _forwarded(block: Block, left: Counter[_Point], defers: bool) -> Block:
    """Forwards the stores counted in `left` to later loads, and keeps only the last to each element.

    If `defers`, those last stores move to the end of the block.
    """
    held: dict[_Point, Node] = {}
    buffers = {buffer for buffer, _ in left}

    def forward(old: Node, args: tuple[Node, ...]) -> Node:
        return held[old.ref, old.args] if (old.ref, old.args) in held else with_args(old, args)

    code: list[Statement] = []
    deferred: list[Statement] = []
    for old in block:
        for new in with_nodes(old, Rewriter(forward, lambda value: not buffers.isdisjoint(value.free))):
            if isinstance(new, Store) and left[point := (new.buffer, new.coords)]:
                left[point] -= 1
                held[point] = temporary(f"{new.buffer.name}.step{len(code)}", new.value.type)
                code.append(Let(held[point], new.value))
                (deferred if defers else code).extend(
                    [replace(new, value=held[point], is_apart=defers)] * (not left[point])
                )
            else:
                code.append(new)
    return (*code, *deferred)


def keep_in_registers(block: Block) -> Block:
    """Keeps each element that a block stores more than once in a register until its last store."""
    block = tuple(with_blocks(s, keep_in_registers) if isinstance(s, For | If) else s for s in block)
    counts = _plain_stores(
        block, lambda stores, loads: max(stores.values()) > 1 and max(len(stores), loads) <= _MOST_POINTS
    )
    repeated = Counter({point: count for point, count in counts.items() if count > 1})
    return _forwarded(block, repeated, defers=False) if repeated else block


def sink_stores(block: Block) -> Block:
    """Moves a block's stores after its loads, so that a GPU can have all of the loads in flight at once."""
    block = tuple(with_blocks(statement, sink_stores) for statement in block)

    def is_wanted(stores: Counter[_Point], loads: int) -> bool:
        (buffer, _), *_ = stores
        return bool(loads or buffer.scattered) and len(stores) * (loads + len(stores)) <= _MOST_PAIRS

    counts = _plain_stores(block, is_wanted)
    return _forwarded(block, counts, defers=True) if counts else block
