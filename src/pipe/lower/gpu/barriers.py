"""Lifts barriers out of `if`s, where some drivers miscompile them though a work-group branches alike.

Each condition is moved onto the code between the barriers. A loop over work-groups afterwards runs for every
group of the grid, so the test that a group is within the loop's extent is moved likewise.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from pipe.ir.node import TRUE, Node, is_const, walk
from pipe.ir.ops import Op
from pipe.ir.simplify import select
from pipe.ir.types import INDEX
from pipe.lower.context import PassContext
from pipe.lower.program import (
    Barrier,
    Block,
    For,
    Free,
    If,
    Kernel,
    Let,
    Produce,
    Statement,
    rewrite,
    statements,
    when,
)


def has_barrier(block: Sequence[Statement]) -> bool:
    return any(isinstance(statement, Barrier) for statement in statements(tuple(block)))


def _is_region_bound(statement: Statement) -> bool:
    """Whether a statement names a bound of a region, which is safe anywhere and needed after barriers."""
    if not isinstance(statement, Let) or statement.var.type is not INDEX:
        return False
    loads = (found for found in walk([statement.value]) if found.op == Op.LOAD)
    return all(found.ref.memory == "private" and is_const(found.args[0]) for found in loads)


def _without_markers(block: Block) -> Iterator[Statement]:
    """Yields a block's statements, with each `Produce` replaced by its body."""
    for statement in block:
        yield from _without_markers(statement.body) if isinstance(statement, Produce) else [statement]


def split_at_barriers(block: Block) -> list[Block] | None:
    """Splits a block into the phases between its barriers. None if a barrier is in a nested block."""
    found: list[Block] = [()]
    for statement in _without_markers(block):
        if isinstance(statement, Barrier):
            found.append(())
        elif has_barrier([statement]):
            return None
        else:
            found[-1] += (statement,)
    return found


def _lifted(block: Block, condition: Node) -> Block:
    """Gives code that runs `block` only where `condition` holds, but its barriers in any case."""
    code: list[Statement] = []
    guarded: list[Statement] = []
    for statement in _without_markers(block):
        if (
            not has_barrier([statement])
            and not _is_region_bound(statement)
            and not isinstance(statement, Free)
        ):
            guarded.append(statement)
            continue
        code += when(condition, guarded) if guarded else ()
        guarded = []
        match statement:
            case If(test, body, otherwise):
                code += _lifted(body, condition & test) + _lifted(otherwise, condition & ~test)
            case For(kind="gpu_block"):
                code.append(replace(statement, body=_lifted(statement.body, condition)))
            case For(_, extent, body):
                code.append(replace(statement, extent=select(condition, extent, 0), body=_lifted(body, TRUE)))
            case _:
                code.append(statement)
    return (*code, *(when(condition, guarded) if guarded else ()))


def _guard_work_group(statement: Statement) -> Sequence[Statement]:
    """Guards the body of a work-group loop whose extent may be less than the grid's."""
    if (
        not isinstance(statement, For)
        or statement.kind != "gpu_block"
        or statement.extent is statement.longest
    ):
        return [statement]
    return [replace(statement, body=when(statement.var < statement.extent, statement.body))]


def lift_barriers(kernel: Kernel, context: PassContext) -> Kernel:
    return replace(kernel, body=_lifted(rewrite(kernel.body, _guard_work_group), TRUE))
