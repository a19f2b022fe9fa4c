"""Optimises and flattens the code that a GPU's work-items run between barriers."""

from __future__ import annotations

import itertools
from collections.abc import Sequence, Set
from dataclasses import replace
from functools import partial

from pipe.ir.ops import Op
from pipe.ir.simplify import minimum
from pipe.lower.context import PassContext
from pipe.lower.gpu.barriers import has_barrier
from pipe.lower.loops.flatten import flatten, flatten_own
from pipe.lower.loops.partitioning import partition_interior
from pipe.lower.loops.store_forwarding import sink_stores
from pipe.lower.program import (  # fmt: skip
    Barrier,
    Block,
    For,
    If,
    Kernel,
    Let,
    Statement,
    Store,
    assigned,
    nodes_in,
    rewrite,
    statements,
    when,
    with_blocks,
)
from pipe.lower.simd.wide_access import widen_aligned_accesses

_FEWEST_MOVING = 3
_LEAST_SAVING = 1.2
"""The factor by which the interior's code must cut operations, loads or stores to be kept."""
_LARGEST_MASKED = 40
"""The most operations in a branch that is replaced by predicated stores."""


def _if_converted(statement: Statement) -> Sequence[Statement]:
    """Replaces a small branch that only updates registers by predicated stores.

    With a branch around each step of a sum, each load would have to wait for the step before.
    """
    if not isinstance(statement, If) or not statement.speculative or statement.otherwise:
        return [statement]
    body = statement.body
    is_private = all(
        isinstance(s, Let) or (isinstance(s, Store) and s.buffer.memory == "private") for s in body
    )
    if not is_private or len(nodes_in(body, lambda value: bool(value.free))) > _LARGEST_MASKED:
        return [statement]
    return [
        replace(s, predicate=s.predicate & statement.condition) if isinstance(s, Store) else s for s in body
    ]


def _with_branches_merged(block: Block) -> Block:
    """Joins consecutive branches on one condition, as unrolling leaves them, so that they can share loads.

    Speculative ones with several conditions stay small, so that they can be predicated instead.
    """
    is_uniform = len({each.condition for each in block if isinstance(each, If) and each.speculative}) < 2
    code: list[Statement] = []
    for statement in block:
        match code[-1:], statement:
            case [If(condition, first, (), speculative) as last], If(
                other, second, (), is_other_speculative
            ) if (
                (other, is_other_speculative) == (condition, speculative)
                and (is_uniform or not speculative)
                and assigned(first).isdisjoint(condition.free)
            ):
                code[-1] = replace(last, body=first + second)
            case _:
                code.append(statement)
    return tuple(with_blocks(statement, _with_branches_merged) for statement in code)


def _finished(block: Block) -> Block:
    return widen_aligned_accesses(flatten(sink_stores(rewrite(_with_branches_merged(block), _if_converted))))


def _counts(block: Block) -> tuple[int, int, int]:
    """Gives the numbers of operations, loads and stores in a block."""
    parts = [part for part in nodes_in(block, lambda value: bool(value.free)) if part.op != Op.SHUFFLE]
    return (
        len(parts),
        sum(part.op == Op.LOAD for part in parts),
        sum(isinstance(s, Store) for s in statements(block)),
    )


def _with_interior(block: Block, moving: Set[str]) -> Block:
    """Optimises a work-item's code, adding a version without edge handling if that saves enough.

    Each work-item chooses its version at run time, so few of them are left with narrow accesses.
    """
    match block:
        case (If(is_fast_path=True),):  # Its edges are apart already.
            return flatten_own(with_blocks(block[0], _finished))
    simple, slacks = partition_interior(block, moving, lambda _: True) if moving else (block, [])
    plain = _finished(block)
    quick = _finished(simple) if slacks else plain
    saves = any(before > _LEAST_SAVING * after for before, after in zip(_counts(plain), _counts(quick)))
    return when(minimum(*slacks) >= 0, quick, plain) if saves else plain


def involves_whole_group(statement: Statement) -> bool:
    """Whether a statement contains a barrier, or a loop over work-groups or work-items."""
    return any(
        isinstance(each, Barrier) or (isinstance(each, For) and each.kind in ("gpu_block", "gpu_thread"))
        for each in statements((statement,))
    )


def is_moving(loop: For) -> bool:
    """Whether a loop, which a whole work-group runs, is long enough to have an interior."""
    is_joint = loop.kind == "gpu_block" or (loop.kind == "serial" and has_barrier(loop.body))
    return is_joint and loop.var.range[1] >= _FEWEST_MOVING


def _optimized(block: Block, moving: Set[str]) -> Block:
    """Optimises a block. `moving` names the enclosing work-group loops that are worth partitioning."""
    if not any(map(involves_whole_group, block)):
        return _with_interior(block, moving)
    code: list[Statement] = []
    for is_joint, run in itertools.groupby(block, involves_whole_group):
        if not is_joint:
            code += _finished(tuple(run))
            continue
        for each in run:
            inner = moving | {each.var.attr} if isinstance(each, For) and is_moving(each) else moving
            code += flatten_own(with_blocks(each, partial(_optimized, moving=inner)))
    return tuple(code)


def optimize_work_items(kernel: Kernel, context: PassContext) -> Kernel:
    """Applies if-conversion, loop partitioning, store sinking, flattening and wide accesses to a kernel."""
    return replace(kernel, body=_optimized(kernel.body, frozenset()))
