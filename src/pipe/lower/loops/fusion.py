"""Loop fusion: merges independent loops of equal extent, so that they share their loads.

In a shader, those are the reductions of a fragment's channels. On a CPU they are the reductions within a
vectorized loop, so that unrolling around a reduction makes a register tile ("unroll and jam").
"""

from __future__ import annotations

from dataclasses import replace

from pipe.ir.node import Node, Rewriter, node, substitution, var
from pipe.ir.ops import Op
from pipe.ir.simplify import remake
from pipe.lower.context import PassContext
from pipe.lower.program import (
    Allocate,
    Block,
    Buffer,
    For,
    Free,
    If,
    Kernel,
    Let,
    Statement,
    Store,
    allocated,
    assigned,
    map_nodes,
    nodes_in,
    rewrite,
    statements,
    with_blocks,
    with_nodes,
)


def _used(block: Block) -> set[object]:
    return {name for root in nodes_in(block) for name in root.free}


def _commute(a: Block, b: Block) -> bool:
    """Whether two blocks are independent, so that they can run in either order."""
    return assigned(a).isdisjoint(_used(b) | assigned(b)) and assigned(b).isdisjoint(_used(a))


def _joined(first: Statement, second: Statement) -> Statement | None:
    """Fuses two independent loops of equal extent, or branches on one condition. Otherwise gives None."""
    match first, second:
        case For(), For() if (first.extent, first.kind) == (second.extent, second.kind) and _commute(
            (first,), (second,)
        ):
            body = map_nodes(second.body, substitution({second.var.attr: first.var}))
            return replace(first, body=first.body + body)
        case If(), If() if first.condition is second.condition and _commute((first,), (second,)):
            if (first.speculative, first.is_fast_path) == (second.speculative, second.is_fast_path):
                return replace(
                    first, body=first.body + second.body, otherwise=first.otherwise + second.otherwise
                )
    return None


def _fuse_with_earlier(code: list[Statement], last: Statement) -> list[Statement] | None:
    """Gives `code` with `last` fused into one of its statements, or None if none will do.

    Each statement between the two moves before the fused one if it can, and otherwise after it.
    """
    for i, first in enumerate(code):
        if (both := _joined(first, last)) is None:
            continue
        before: list[Statement] = []
        after: list[Statement] = []
        for each in code[i + 1 :]:
            (before if _commute((first, *after), (each,)) else after).append(each)
        if _commute(tuple(after), (last,)):
            return [*code[:i], *before, both, *after]
    return None


def _fused(block: Block) -> Block:
    code: list[Statement] = []
    for statement in block:
        code = (isinstance(statement, For | If) and _fuse_with_earlier(code, statement)) or [*code, statement]
    return tuple(with_blocks(statement, _fused) for statement in code)


def fuse_loops(kernel: Kernel, context: PassContext) -> Kernel:
    return replace(kernel, body=_fused(kernel.body))


def has_reduction_loops(block: Block) -> bool:
    """Whether a block computes an inline reduction that is not unrolled."""
    buffers, has_loops = allocated(block), any(isinstance(each, For) for each in statements(block))
    return bool(buffers) and has_loops and all(b.memory == "private" and not b.extents for b in buffers)


def with_own_registers(block: Block, suffix: str) -> Block:
    """Renames all that a block allocates and binds, which makes it independent of other copies of itself."""
    buffers: dict[Buffer, Buffer] = {b: replace(b, name=b.name + suffix) for b in allocated(block)}
    names = {each.var.attr for each in statements(block) if isinstance(each, Let | For)}

    def renamed(old: Node, args: tuple[Node, ...]) -> Node:
        if old.op == Op.VAR:
            return var(old.attr + suffix, old.type, old.limits) if old.attr in names else old
        if old.op == Op.LOAD:
            return node(old.op, old.type, args, old.attr, buffers.get(old.ref, old.ref), old.limits)
        return remake(old, args)

    own = names | buffers.keys()
    rename = Rewriter(renamed, lambda value: not own.isdisjoint(value.free))

    def rule(statement: Statement) -> Block:
        if isinstance(statement, Let | For):
            statement = replace(statement, var=rename(statement.var))
        elif isinstance(statement, Store | Allocate | Free):
            statement = replace(statement, buffer=buffers.get(statement.buffer, statement.buffer))
        return with_nodes(statement, rename)

    return rewrite(block, rule)


def _jammed(block: Block) -> Block:
    """Fuses the reductions of a vectorized loop's body. Their allocations go first, so none is passed."""
    block = tuple(
        with_blocks(each, _jammed) if isinstance(each, If) and each.is_fast_path else each for each in block
    )
    if sum(isinstance(each, Allocate) for each in block) < 2 or not has_reduction_loops(block):
        return block
    made = [each for each in block if isinstance(each, Allocate)]
    return (*made, *_fused(tuple(each for each in block if not isinstance(each, Allocate))))


def jam_reductions(kernel: Kernel, context: PassContext) -> Kernel:
    def rule(statement: Statement) -> Block:
        is_vectorized = isinstance(statement, For) and statement.kind == "vectorized"
        return (with_blocks(statement, _jammed) if is_vectorized else statement,)

    return replace(kernel, body=rewrite(kernel.body, rule))
