"""Tail predication: makes it safe to run a loop past its end, so that a partial tile needs no epilogue."""

from __future__ import annotations

import math
from collections.abc import Sequence, Set
from dataclasses import replace

from pipe.analysis.regions import Interval
from pipe.graph.loops import Loop, Split
from pipe.graph.stage import Definition, Stage
from pipe.ir.linear import terms_of
from pipe.ir.node import ZERO, Node, Rewriter, is_const
from pipe.ir.ops import Op
from pipe.ir.simplify import remake
from pipe.lower.loops.storage import clamp_to
from pipe.lower.program import (
    Block,
    Buffer,
    For,
    Statement,
    Store,
    assigned,
    load,
    map_nodes,
    rewrite,
    statements,
)

_MOST_PADDING = 64
"""The most elements that one loop may add to the end of a buffer."""


def padded_dimension(stage: Stage, definition: Definition, loop: Loop) -> int | None:
    """Gives the dimension of a stage's storage that could be padded to take a loop's tail, if any."""
    if stage.store is not None or stage.folds or stage.is_dense or definition.nest.needs_atomics:
        return None
    splits = {step.inner: step for step in definition.nest.steps if isinstance(step, Split)}
    id, length = loop.id, 1
    while split := splits.get(id):
        if not is_const(split.factor) or split.factor.attr % length:
            return None
        id, length = split.old, split.factor.attr
    dimension = definition.pure.index(id) if id in definition.pure else None
    return dimension if dimension is not None and all(e.pure[dimension] for e in stage.definitions) else None


def _is_to_register(store: Store) -> bool:
    return not store.coords and store.buffer.memory == "private"


def stores_in_step(loop: For, dimension: int) -> bool:
    """Whether every store advances by one along `dimension` in each iteration.

    A clamped store does not: past the end, it would overwrite the last point and miss the padding.
    """
    stores = [
        each.coords
        for each in statements(loop.body)
        if isinstance(each, Store) and not _is_to_register(each) and not each.buffer.is_compensation
    ]
    return all(
        dimension < len(coords) and terms_of(coords[dimension])[0].get(loop.var) == 1 for coords in stores
    )


def _growth(index: Node, name: str) -> float:
    """Gives the most that an index can increase when a var increases by 1, or infinity if it may decrease."""
    if name not in index.free or index.op == Op.VAR:
        return name in index.free
    if index.op == Op.DIV and is_const(index.args[1]):
        return _growth(index.args[0], name)
    moving = [(atom, factor) for atom, factor in terms_of(index)[0].items() if name in atom.free]
    if index.op != Op.SUM or any(factor < 0 for _, factor in moving):
        return math.inf
    return sum(factor * _growth(atom, name) for atom, factor in moving)


def _clamped(
    buffer: Buffer, coords: Sequence[Node], varying: Set[object], spared: Set[int] = frozenset()
) -> list[Node]:
    """Clamps the `varying` coordinates to a buffer's extents, except in circular or `spared` dimensions."""
    return [
        coord
        if d in buffer.folds or d in spared or varying.isdisjoint(coord.free)
        else clamp_to(coord, Interval(ZERO, buffer.extents[d] - 1))
        for d, coord in enumerate(coords)
    ]


def predicate_tail(loop: For, may_pad: bool) -> Block:
    """Gives a loop's body with its loads clamped, and its stores predicated unless they land in padding.

    A clamp along a row would prevent wide loads. So if `may_pad`, a buffer that is not the caller's is
    lengthened instead, and its loads may run a little past the end.
    """
    name, changed = loop.var.attr, assigned(loop.body)
    varying, slack = {name} | changed, dict[Buffer, int]()
    computed = changed - {each.var.attr for each in statements(loop.body) if isinstance(each, For)}

    def overruns(buffer: Buffer, coords: Sequence[Node]) -> dict[int, int]:
        """Gives the dimensions in which a load may go unclamped, and by how many elements it overruns."""
        if not may_pad or buffer.memory not in ("heap", "local") or buffer in changed:
            return {}
        found = {
            d: _growth(coord, name) * loop.var.range[1] * stride.attr
            for d, (coord, stride) in enumerate(zip(coords, buffer.strides))
            if is_const(stride) and all(isinstance(each, str) and each not in computed for each in coord.free)
        }
        return {d: int(reach) for d, reach in found.items() if reach <= _MOST_PADDING}

    def safe_load(old: Node, args: tuple[Node, ...]) -> Node:
        if old.op != Op.LOAD:
            return remake(old, args)
        if spared := overruns(old.ref, args):
            slack[old.ref] = max(slack.get(old.ref, 0), sum(spared.values()))
        return load(old.ref, _clamped(old.ref, args, varying, spared.keys()))

    def safe_store(store: Statement) -> Sequence[Statement]:
        if not isinstance(store, Store) or _is_to_register(store):
            return [store]
        if not loop.may_overrun:
            return [replace(store, predicate=store.predicate & (loop.var < loop.extent))]
        coords = _clamped(store.buffer, store.coords, varying) if store.buffer.scattered else store.coords
        return [replace(store, coords=tuple(coords))]

    body = map_nodes(loop.body, Rewriter(safe_load, lambda value: not varying.isdisjoint(value.free)))
    for buffer, elements in slack.items():
        buffer.size += elements
    return rewrite(body, safe_store)
