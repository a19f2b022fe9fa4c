"""Store-to-load forwarding for a shader's accumulators, which lets range analysis see through them."""

from __future__ import annotations

from collections.abc import Set
from dataclasses import replace

from pipe.ir.node import TRUE, Node, Rewriter
from pipe.ir.ops import Op
from pipe.ir.simplify import remake, select
from pipe.lower.context import PassContext
from pipe.lower.program import (
    Allocate,
    Block,
    Buffer,
    For,
    If,
    Kernel,
    Statement,
    Store,
    assigned,
    load,
    nodes_in,
    rewrite,
    with_blocks,
    with_nodes,
)


def _without_branches(statement: Statement) -> Block:
    """Turns a branch around a single store to an accumulator into a `select`."""
    match statement:
        case If(condition, (Store(buffer, (), value, predicate),), (), True) if predicate is TRUE:
            return (Store(buffer, (), select(condition, value, load(buffer, ()))),)
    return (statement,)


def _forward(block: Block, known: dict[Buffer, Node]) -> Block:
    """Replaces loads of accumulators by the values that they are `known` to hold."""

    def forget(changed: Set[object]) -> None:
        for buffer in [b for b, value in known.items() if b in changed or not changed.isdisjoint(value.free)]:
            del known[buffer]

    code: list[Statement] = []
    for old in block:
        if isinstance(old, For):
            forget(assigned((old,)))
        substitute = Rewriter(
            lambda part, args: (
                known[part.ref] if part.op == Op.LOAD and part.ref in known else remake(part, args)
            ),
            lambda part: not part.free.isdisjoint(known),
        )
        for new in with_nodes(with_blocks(old, lambda inner: _forward(inner, dict(known))), substitute):
            code.append(new)
            forget(assigned((new,)))
            if isinstance(new, Store) and new.buffer.memory == "private" and new.buffer not in new.value.free:
                known[new.buffer] = new.value
    return tuple(code)


def forward_registers(kernel: Kernel, context: PassContext) -> Kernel:
    """Forwards stores to private buffers, which must be scalars, and removes those that are never loaded."""
    block = _forward(rewrite(kernel.body, _without_branches), {})
    loaded = {part.ref for part in nodes_in(block) if part.op == Op.LOAD}

    def is_dead(statement: Statement) -> bool:
        is_access = isinstance(statement, Store | Allocate)
        return is_access and statement.buffer.memory == "private" and statement.buffer not in loaded  # type: ignore[union-attr]

    return replace(kernel, body=rewrite(block, lambda statement: [] if is_dead(statement) else [statement]))
