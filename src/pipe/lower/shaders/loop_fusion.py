"""Loop fusion for shaders: merges loops of equal extent, so that a fragment's channels share fetches."""

from __future__ import annotations

from dataclasses import replace

from pipe.ir.node import substitution
from pipe.lower.context import PassContext
from pipe.lower.program import Block, For, If, Kernel, Statement, assigned, map_nodes, nodes_in, with_blocks


def _used(block: Block) -> set[object]:
    return {name for root in nodes_in(block) for name in root.free}


def _commute(a: Block, b: Block) -> bool:
    """Whether two blocks are independent, so that they can run in either order."""
    return assigned(a).isdisjoint(_used(b) | assigned(b)) and assigned(b).isdisjoint(_used(a))


def _joined(first: Statement, second: Statement) -> Statement | None:
    """Fuses two independent loops of equal extent, or branches on one condition. Otherwise gives None."""
    match first, second:
        case For(), For() if first.extent is second.extent and _commute((first,), (second,)):
            body = map_nodes(second.body, substitution({second.var.attr: first.var}))
            return replace(first, body=first.body + body)
        case If(), If() if first.condition is second.condition and _commute((first,), (second,)):
            return replace(first, body=first.body + second.body, otherwise=first.otherwise + second.otherwise)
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
