"""Turns each vectorized loop into a vector loop over its interior, and a scalar loop over the rest."""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import replace

from pipe.analysis.inequalities import solve
from pipe.ir.linear import known_factor
from pipe.ir.node import ZERO, is_const, substitution, walk
from pipe.ir.ops import Op
from pipe.ir.simplify import minimum, select
from pipe.ir.types import INDEX
from pipe.lower.context import PassContext
from pipe.lower.loops.flatten import flatten, flatten_own
from pipe.lower.loops.partitioning import interior_range, partition_interior
from pipe.lower.loops.seams import Piece, pieces
from pipe.lower.loops.store_forwarding import keep_in_registers
from pipe.lower.program import (  # fmt: skip
    Block,
    For,
    If,
    Kernel,
    Let,
    Statement,
    assigned,
    map_nodes,
    nodes_in,
    rewrite,
    statements,
    temporary,
    when,
    with_blocks,
)
from pipe.lower.simd.alignment import Alignment, alignment_of, reads_in_threes
from pipe.lower.simd.gather_fast_path import add_gather_fast_path
from pipe.lower.simd.lanes import NotVectorizable, Vectorizer
from pipe.schedule.machine import Cpu

_SPARE_LANES = 16
_TAIL_LANES = 4
_MOST_LANES = 256


def _lanes(loop: For, vector_bytes: int) -> int:
    """Chooses a loop's vector width: the schedule's, or a register's worth of its narrowest load."""
    if not vector_bytes:
        return 1
    if loop.lanes > 1 or loop.var.range[1] < _MOST_LANES:
        return min(loop.lanes if loop.lanes > 1 else loop.var.range[1] + 1, _MOST_LANES)
    return vector_bytes // min(
        (found.type.bytes() for found in nodes_in(loop.body) if found.op == Op.LOAD), default=4
    )


def _without_fast_path(statement: Statement) -> Block:
    """Keeps only the general side of a fast path. Scalar code runs too seldom to need both."""
    has_both = isinstance(statement, If) and statement.is_fast_path and statement.body
    return statement.otherwise if isinstance(statement, If) and has_both else (statement,)


def _only_fast_path(statement: Statement) -> Block:
    return statement.body if isinstance(statement, If) and statement.is_fast_path else (statement,)


def _widths(loop: For, vector_bytes: int) -> list[int]:
    """Lists the vector widths to generate, widest first.

    Narrower widths handle a reduction's thin tiles, or the tail of an update.
    """
    lanes, has_loops = (
        _lanes(loop, vector_bytes),
        any(isinstance(each, For) for each in statements(rewrite(loop.body, _only_fast_path))),
    )
    may_be_thin = has_loops and loop.repeatable and not is_const(loop.extent)
    has_spare = may_be_thin and lanes >= 2 * _SPARE_LANES
    has_tail = (
        (may_be_thin or not loop.repeatable)
        and lanes >= 4 * _TAIL_LANES
        and known_factor(loop.extent) % lanes
    )
    has_spare |= bool(has_tail) and lanes >= 4 * _SPARE_LANES
    return [lanes, *[_SPARE_LANES] * has_spare, *[_TAIL_LANES] * bool(has_tail)] if lanes > 1 else []


def _unswitched(head: For, body: Block) -> Statement:
    """Appends a body to a loop. An invariant fast-path test moves outside the loop, which frees registers."""
    changing = assigned((head, *body))
    match body:
        case (If(condition, quick, plain, is_fast_path=True),) if changing.isdisjoint(condition.free):
            return If(condition, (_unswitched(head, quick),), (_unswitched(head, plain),))
    return replace(head, body=(*head.body, *body))


def _in_lanes(
    loop: For, body: Block, lanes: int, alignment: Alignment | None, cpu: Cpu
) -> tuple[Block, Block]:
    """Vectorizes a body at one width. Gives the statements that must come first, and the vector code."""
    lane, before, body = alignment.by_lane(body, lanes) if alignment else (loop.var, (), body)
    vectorizer = Vectorizer(lane, lanes, body, cpu, starts_at_zero=alignment is not None)
    is_in_order = loop.ordered and not vectorizer.only_accumulates(body)
    return before, (vectorizer.in_order if is_in_order else vectorizer.block)(body)


def _vectorized(loop: For, piece: Piece, cpu: Cpu) -> Block:
    name, whole = loop.var.attr, flatten(rewrite(loop.body, _without_fast_path))
    simple, slacks = partition_interior(piece.body, {name}, lambda slack: solve(slack, name) is not None)
    simple = flatten(keep_in_registers(simple if loop.ordered else add_gather_fast_path(simple, name)))
    widths, bodies = _widths(loop, cpu.vector_bytes * cpu.has_vectors), {}
    if widths and loop.var.range[1] >= _MOST_LANES and reads_in_threes(simple, loop.var):
        widths = [lanes if lanes % 3 == 0 else min(3 * lanes, _MOST_LANES * 3 // 4) for lanes in widths]
    alignment = alignment_of(simple, loop.var, math.gcd(*widths)) if widths else None
    with suppress(NotVectorizable):
        for lanes in widths:
            bodies[lanes] = _in_lanes(loop, simple, lanes, alignment, cpu)
    if not any(vectors for _, vectors in bodies.values()):
        whole = map_nodes(whole, substitution({name: loop.var + piece.first}))
        return (For(loop.var, piece.end - piece.first, whole, repeatable=loop.repeatable),)
    start, length = interior_range([*slacks, *piece.slacks, loop.var - piece.first], name, piece.end)
    if alignment:
        start, length = alignment.whole_blocks(start, length)
    step, rest = (temporary(f"{name}.{part}", INDEX, loop.var.range) for part in ("vector", "rest"))
    code: list[Statement] = []
    left = length
    for lanes, (before, vectors) in bodies.items():
        if loop.repeatable:
            # The last vector is moved back to end where the interior does.
            first = start + minimum(length - left + step * lanes, length - lanes)
            # Spare vectors take a short remainder, which a whole tile of sums would mostly waste.
            spared = left % lanes * (lanes > _SPARE_LANES and _SPARE_LANES in bodies)
            covered = select(length >= lanes, left - select(2 * spared < lanes + 1, spared, 0), 0)
        else:
            covered, first = left // lanes * lanes, start + (length - left) + step * lanes
        steps, left = (covered + lanes - 1) // lanes, left - covered
        head = For(step, steps, (Let(loop.var, first), *before), repeatable=loop.repeatable)
        if is_const(steps, 1):
            code += (Let(step, ZERO), *head.body, *vectors)
        elif not is_const(steps, 0):
            code.append(_unswitched(head, vectors))
    covered, outside = length - left, rest + piece.first
    place = select(outside < start, outside, outside + covered)
    if loop.ordered and start is not ZERO:  # The steps before the interior must run before it.
        code.insert(0, For(loop.var, minimum(start, loop.extent), whole))
        covered, place = start + covered, rest + start + covered
    if (count := piece.end - piece.first - covered).range[1] > 0:
        code.append(For(rest, count, (Let(loop.var, place), *whole), repeatable=loop.repeatable))
    return tuple(code)


def _vectorized_block(block: Block, cpu: Cpu) -> Block:
    code: list[Statement] = []
    for statement in block:
        if isinstance(statement, For) and statement.kind == "vectorized":
            whole = Piece(ZERO, statement.extent, statement.body)
            parts = pieces(whole, statement.var.attr) if statement.repeatable else [whole]
            loops = tuple(each for part in parts for each in _vectorized(statement, part, cpu))
            # A seam that is loaded may not be there to read if the loop is empty.
            is_loaded = any(each.op == Op.LOAD for part in parts for each in walk(part.slacks))
            code += when(statement.extent > 0, loops) if is_loaded else loops
        else:
            code += flatten_own(with_blocks(statement, lambda inner: _vectorized_block(inner, cpu)))
    return tuple(code)


def vectorize(kernel: Kernel, context: PassContext) -> Kernel:
    """Vectorizes the loops that are marked for it, and flattens all of the kernel's loads and stores."""
    return replace(kernel, body=_vectorized_block(kernel.body, context.machine.cpu))
