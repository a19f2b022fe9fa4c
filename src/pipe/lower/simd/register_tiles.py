"""Register blocking: keeps the points that a reduction's loops update in registers while those loops run.

The tile is what the unrolled and vectorized loops inside the reduction cover. It is copied to a private
buffer, whose indices are all constant once those loops are expanded, and copied back at the end.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from pipe.analysis.inequalities import solve
from pipe.ir.linear import terms_of
from pipe.ir.node import TRUE, ZERO, Node, Rewriter, const, substitution, with_args
from pipe.ir.ops import Op
from pipe.ir.simplify import all_of
from pipe.ir.types import INDEX
from pipe.lower.context import PassContext
from pipe.lower.loops.partitioning import interior_range, partition_interior
from pipe.lower.program import (  # fmt: skip
    Allocate,
    Block,
    Buffer,
    For,
    If,
    Kernel,
    Let,
    Produce,
    Statement,
    Store,
    assigned,
    load,
    map_nodes,
    nodes_in,
    rewrite,
    statements,
    temporary,
    when,
    with_blocks,
)
from pipe.lower.simd.gather_fast_path import comparing_indices

_MOST_REGISTERS = 64
"""A tile that is somewhat larger than the register file still gains, as only part of it is spilled."""
_MOST_TAPS = 64
"""A reduction loop that is longer than this is taken to run across an image, and not across a stencil."""

Tile = tuple[For, ...]
"""The loops over a tile's points, outermost first."""


def _count(loop: For) -> int:
    return int(loop.var.range[1]) + 1


def _own_stores(block: Block, tile: Tile = ()) -> Iterator[tuple[Store, Tile]]:
    """Yields the stores of the update that a block belongs to, each with the loops over points around it."""
    for each in block:
        if isinstance(each, Store) and not each.buffer.is_compensation:
            yield each, tile
        elif isinstance(each, For):
            yield from _own_stores(each.body, tile if each.ordered else (*tile, each))
        elif isinstance(each, If) and each.speculative:
            yield from _own_stores(each.body, tile)


def _keeps_its_place(store: Store, tile: Tile, reduction: For) -> bool:
    """Whether every step of a reduction uses the same element of a buffer for each point of the tile."""
    buffer, inside = store.buffer, list(statements(reduction.body))
    moving = assigned((reduction,)) - {loop.var.attr for loop in tile}
    places = {each.coords for each in inside if isinstance(each, Store) and each.buffer is buffer}
    places |= {each.args for each in nodes_in(reduction.body) if each.ref is buffer}
    atoms = [atom for coord in store.coords for atom in terms_of(coord)[0]]
    # Under a condition, a clamped place may be shared with another point.
    is_clamped = any(atom.op in (Op.MIN, Op.MAX) and atom.free for atom in atoms)
    return (
        len(places) == 1
        and not buffer.folds
        and not any(isinstance(each, Allocate) and each.buffer is buffer for each in inside)
        and not (is_clamped and any(isinstance(each, If) and each.speculative for each in inside))
        and all(moving.isdisjoint(part.free) for part in (*store.coords, *(loop.extent for loop in tile)))
        and all(isinstance(name, str) for atom in atoms for name in atom.free)
    )


def _over(tile: Tile, body: Block) -> Block:
    for loop in reversed(tile):
        body = (replace(loop, body=body),)
    return body


def _with_loops(block: Block, tile: Tile, change: Callable[[For], Sequence[Statement]]) -> Block:
    """Rewrites every copy of a tile's loops."""
    own = {loop.var for loop in tile}
    return rewrite(block, lambda each: change(each) if isinstance(each, For) and each.var in own else [each])


def _in_registers(block: Block, stores: Sequence[Store], tile: Tile) -> Block:
    """Runs a block on private copies of the elements that some stores write."""
    loops = sorted(tile, key=lambda loop: loop.kind == "vectorized")[::-1]
    point, extents = tuple(loop.var for loop in loops), [const(_count(loop)) for loop in loops]
    *strides, size = (const(math.prod(map(_count, loops[:d]))) for d in range(len(loops) + 1))
    places = {store.buffer: store.coords for store in stores if not store.atomic}
    copies = {
        old: Buffer(f"{old.name}.tile", old.type, "private", extents, strides, size=size) for old in places
    }

    def read(old: Node, args: tuple[Node, ...]) -> Node:
        return load(copies[old.ref], point, old.limits) if old.ref in copies else with_args(old, args)

    def write(old: Statement) -> Sequence[Statement]:
        if isinstance(old, Store) and old.buffer in copies:
            return [replace(old, buffer=copies[old.buffer], coords=point)]
        return [old]

    if not copies:
        return block
    return (
        *(Allocate(new, size) for new in copies.values()),
        *_over(tile, tuple(Store(new, point, load(old, places[old])) for old, new in copies.items())),
        *rewrite(map_nodes(block, Rewriter(read, lambda value: not value.free.isdisjoint(copies))), write),
        *_over(tile, tuple(Store(old, places[old], load(new, point)) for old, new in copies.items())),
    )


def _is_full(tile: Tile) -> Node:
    """Gives the condition that no loop of a tile is cut short. An extent is least at the last point."""
    at_the_end = substitution({loop.var.attr: const(_count(loop) - 1) for loop in tile})
    return all_of([at_the_end(loop.extent) >= _count(loop) for loop in tile])


def _one_vector_at_a_time(loop: For) -> Block:
    """Unrolls a vectorized loop of constant extent by its lanes."""
    count, name = _count(loop), loop.var.attr
    if loop.kind != "vectorized" or not 1 < loop.lanes < count or count % loop.lanes:
        return (loop,)
    step = temporary(f"{name} step", INDEX, (0, count // loop.lanes - 1))
    lane = temporary(f"{name} lane", INDEX, (0, loop.lanes - 1))
    body = map_nodes(loop.body, substitution({name: step * loop.lanes + lane}))
    vector = replace(loop, var=lane, extent=const(loop.lanes), body=body)
    return (For(step, const(count // loop.lanes), (vector,), "unrolled"),)


def _partial_tile(reduction: For, stores: Sequence[Store], tile: Tile) -> Block:
    """Gives the code for a tile at an edge.

    The vectorized loop moves outside the reduction, so that each vector of its tail has its own registers.
    """
    if any(isinstance(each, Produce) for each in statements(reduction.body)):
        return (reduction,)
    vector = [loop for loop in tile if loop.kind == "vectorized"]
    outer = tuple(loop for loop in tile if any(loop is v or loop.var.attr in v.extent.free for v in vector))
    inner = tuple(loop for loop in tile if all(loop is not other for other in outer))
    if any(loop.var.attr in other.extent.free for loop in inner for other in outer):
        return (reduction,)

    def guarded(loop: For) -> Block:
        return (replace(loop, extent=const(_count(loop)), body=when(loop.var < loop.extent, loop.body)),)

    code = _in_registers(_with_loops((reduction,), outer, lambda loop: loop.body), stores, inner)
    outer = tuple(loop if loop.kind == "vectorized" else replace(loop, kind="serial") for loop in outer)
    return _over(outer, _with_loops(code, inner, guarded))


def _peeled(reduction: For, vector_bytes: int) -> Block:
    """Splits off the steps at each end of a long reduction in which a boundary cuts through the tile."""
    name = reduction.var.attr
    body = map_nodes(reduction.body, comparing_indices([reduction.var]))
    simple, slacks = partition_interior(body, {name}, lambda slack: solve(slack, name) is not None)
    start, length = interior_range(slacks, name, reduction.extent)

    def part(label: str, first: Node, extent: Node, body: Block) -> For:
        step = temporary(f"{name} {label}", INDEX, reduction.var.range)
        return replace(reduction, var=step, extent=extent, body=(Let(reduction.var, first + step), *body))

    middle = part("interior", start, length, simple)
    tiled = _tiled(middle, vector_bytes, may_peel=False) if slacks else None
    if tiled is None:
        return (reduction,)
    rest = part("after", start + length, reduction.extent - start - length, reduction.body)
    return (*[part("before", ZERO, start, reduction.body)] * (start is not ZERO), *tiled, rest)


def _tiled(reduction: For, vector_bytes: int, may_peel: bool = True) -> Block | None:
    """Gives a reduction's loop with its tile in registers, or None if it has no such tile."""
    own = {store.buffer: (store, tile) for store, tile in _own_stores(reduction.body)}
    if not own or not all(_keeps_its_place(store, tile, reduction) for store, tile in own.values()):
        return None
    stores, (tile, *others) = zip(*own.values())
    size = math.prod(map(_count, tile)) * sum(buffer.type.bytes() for buffer in own)
    is_expanded = all(loop.kind in ("unrolled", "vectorized") for loop in tile)
    if not is_expanded or size > _MOST_REGISTERS * vector_bytes or any(other != tile for other in others):
        return None
    if not tile and all(buffer.memory == "private" and not buffer.extents for buffer in own):
        return None  # It is an inline reduction's register already.

    full = _with_loops((reduction,), tile, lambda loop: [replace(loop, extent=const(_count(loop)))])
    lanes = {loop.var.attr for loop in tile if loop.kind == "vectorized"}
    interior, slacks = partition_interior(full, lanes, lambda _: True)
    steps = [loop for loop in statements(full) if isinstance(loop, For) and loop.ordered]
    for loop in (loop for loop in steps if _count(loop) > _MOST_TAPS and slacks):
        if any(
            loop.var.attr in slack.free for slack in partition_interior(loop.body, lanes, lambda _: True)[1]
        ):
            return _peeled(reduction, vector_bytes) if may_peel and len(steps) == 1 else None
    whole = tuple(replace(loop, extent=const(_count(loop))) for loop in tile)
    quick = _with_loops(_in_registers(interior, stores, whole), tile, _one_vector_at_a_time)
    condition = all_of([_is_full(tile), *(slack >= 0 for slack in slacks)])
    if condition is TRUE:
        return quick
    edge = (reduction,) if stores[0].atomic else _partial_tile(reduction, stores, tile)
    return when(condition, quick, edge)


def _tiled_block(block: Block, vector_bytes: int) -> Block:
    code: list[Statement] = []
    for each in block:
        is_reduction = isinstance(each, For) and each.ordered and each.kind in ("serial", "vectorized")
        tiled = _tiled(each, vector_bytes) if isinstance(each, For) and is_reduction else None
        code += tiled or [with_blocks(each, lambda inner: _tiled_block(inner, vector_bytes))]
    return tuple(code)


def tile_in_registers(kernel: Kernel, context: PassContext) -> Kernel:
    return replace(kernel, body=_tiled_block(kernel.body, context.machine.cpu.vector_bytes))
