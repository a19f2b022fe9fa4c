"""Store-to-load forwarding for accumulators, which lets range analysis see through unrolled reductions."""

from __future__ import annotations

from collections.abc import Set
from dataclasses import replace

from pipe.ir.node import TRUE, Node, Rewriter
from pipe.ir.ops import Op
from pipe.ir.simplify import remake, select
from pipe.lower.context import PassContext
from pipe.lower.program import (
    Block,
    Buffer,
    For,
    If,
    Kernel,
    Statement,
    Store,
    allocated,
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


def _forward(block: Block, registers: Set[Buffer], known: dict[Buffer, Node]) -> Block:
    """Replaces loads of `registers` by the values that they are `known` to hold."""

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
        nested = with_blocks(old, lambda inner: _forward(inner, registers, dict(known)))
        for new in with_nodes(nested, substitute):
            code.append(new)
            forget(assigned((new,)))
            match new:
                case Store(buffer, (), value, predicate, None) if predicate is TRUE and buffer in registers:
                    known.update({} if buffer in value.free else {buffer: value})
    return tuple(code)


def forwarded(block: Block) -> Block:
    """Forwards stores to the scalars that a block allocates, and removes those that are then never loaded."""
    registers = {each for each in allocated(block) if each.memory == "private" and not each.extents}
    block = _forward(block, registers, {})
    dead = registers - {part.ref for part in nodes_in(block) if part.op == Op.LOAD}
    return rewrite(block, lambda each: [] if getattr(each, "buffer", None) in dead else [each])


def forward_registers(kernel: Kernel, context: PassContext) -> Kernel:
    return replace(kernel, body=forwarded(rewrite(kernel.body, _without_branches)))
