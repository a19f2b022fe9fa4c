"""Loop unrolling: replaces each unrolled loop by copies of its body, which then share equal values."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from pipe.errors import LimitError, ScheduleError
from pipe.ir.node import ZERO, Node, Rewriter, const, substitution
from pipe.ir.simplify import remake
from pipe.lower.context import PassContext
from pipe.lower.gpu.barriers import has_barrier
from pipe.lower.loops.fusion import has_reduction_loops, with_own_registers
from pipe.lower.loops.tail_predication import predicate_tail
from pipe.lower.polynomials import expansions
from pipe.lower.program import (
    Block,
    For,
    If,
    Kernel,
    Produce,
    Statement,
    Store,
    map_nodes,
    nodes_in,
    rewrite,
    statements,
    when,
)

_DeviceKind = Literal["cpu", "gpu", "shader"]

LONGEST_UNROLLED = 1 << 10
"""The most iterations that a loop may have and still be unrolled."""
_MOST_COPIED_NODES = 1 << 13
"""Each copy of a vectorized loop is written several times over, so more would take LLVM minutes."""
_MOST_STATEMENTS = 1 << 14
_MOST_GUARDED_COPIES = 32
"""Copies that are each under their own test share nothing, so more would only take longer to compile."""


def _copies(loop: For, body: Block, first: Node, count: int, apart: bool = False) -> Block:
    """Copies a body for each of `count` steps. If `apart`, their inline reductions can then be fused."""
    steps = [map_nodes(body, substitution({loop.var.attr: first + i})) for i in range(count)]
    if apart and has_reduction_loops(body):
        steps = [with_own_registers(step, f"@{i}") for i, step in enumerate(steps)]
    return tuple(statement for step in steps for statement in step)


def _unrolled_remainder(loop: For, count: int) -> Block:
    """Unrolls a loop of fewer than `count` iterations as runs of 1, 2, 4... chosen by its extent's bits.

    Each run is straight-line code, so it waits for memory only once.
    """
    code: list[Statement] = []
    for size in (1 << bit for bit in reversed(range((count - 1).bit_length()))):
        done = loop.extent // (2 * size) * (2 * size)
        code += when(loop.extent - done >= size, _copies(loop, loop.body, done, size))
    return when(loop.extent > 0, code)


def _unrolled(loop: For, kind: _DeviceKind) -> Block:
    count, name = loop.var.range[1] + 1, loop.var.attr
    inner = list(statements(loop.body))
    # An `if` around each iteration would hide its values from the next, so avoid one where possible.
    is_plain = not any(isinstance(statement, Produce) for statement in inner)
    speculates, is_short = (loop.repeatable or loop.may_overrun) and is_plain, loop.extent.range[0] < count
    # A reduction's accumulators need places that are fixed, which a rolled loop would not give them.
    accumulates = kind == "cpu" and not loop.ordered and any(isinstance(s, Store) and s.atomic for s in inner)
    has_vector_loop = any(isinstance(s, For) and s.kind == "vectorized" for s in inner)
    if has_vector_loop and not accumulates and count * len(nodes_in(loop.body)) > _MOST_COPIED_NODES:
        return (replace(loop, kind="serial"),)
    if is_plain and is_short and not accumulates and (kind == "cpu" or (kind == "gpu" and not speculates)):
        whole = _unrolled(replace(loop, extent=const(count)), kind)
        if kind == "cpu":
            return (If(loop.extent >= count, whole, (replace(loop, kind="serial"),), is_fast_path=True),)
        rest = _unrolled_remainder(loop, count) if loop.ordered else (replace(loop, kind="serial"),)
        return when(loop.extent >= count, whole, rest)
    match loop.body:
        case (If(condition, quick, plain, is_fast_path=True),) if name not in condition.free and speculates:
            quick, plain = (_unrolled(replace(loop, body=side), kind) for side in (quick, plain))
            return (If(condition, quick, plain, is_fast_path=True),)
    if speculates:
        body = predicate_tail(loop, may_pad=kind == "gpu") if is_short else loop.body
        return when(loop.extent > 0, _copies(loop, body, ZERO, count, apart=kind == "cpu"))
    if kind == "cpu" and is_short and count > _MOST_GUARDED_COPIES:
        return (replace(loop, kind="serial"),)
    steps = (when(loop.extent > i, _copies(loop, loop.body, const(i), 1)) for i in range(count))
    return tuple(statement for step in steps for statement in step)


def expand_math(kernel: Kernel, context: PassContext) -> Kernel:
    """Puts polynomials in place of functions such as `exp` where unrolling will make their operands known.

    The compiler or the host then computes them, with the bits that the rolled loop would have given.
    """
    unrolled = {s.var.attr for s in statements(kernel.body) if isinstance(s, For) and s.kind == "unrolled"}
    polynomials = expansions(context.machine.cpu.has_fma)

    def rule(old: Node, args: tuple[Node, ...]) -> Node:
        if (expansion := polynomials.get((old.op, old.type.width))) and old.free <= unrolled:
            return expansion(*args)
        return old if args == old.args else remake(old, args)

    expand = Rewriter(rule, lambda value: not unrolled.isdisjoint(value.free))
    return replace(kernel, body=map_nodes(kernel.body, expand)) if unrolled else kernel


def unroll(kernel: Kernel, context: PassContext) -> Kernel:
    """Unrolls the loops that are marked for it. One whose extent has no small constant bound stays a loop.

    In a partial tile, a CPU runs the loop rolled. Other devices run it whole if they can, with its stores
    predicated.
    """
    kind: _DeviceKind = "cpu" if kernel.device == "cpu" else "gpu" if context.machine.gpu else "shader"

    def rule(statement: Statement) -> Sequence[Statement]:
        if not isinstance(statement, For) or statement.kind != "unrolled":
            return [statement]
        if statement.var.range[1] < LONGEST_UNROLLED:
            # Nothing is shared across a barrier, and some drivers take exponential time over a row of them.
            if has_barrier(statement.body):
                return [replace(statement, kind="serial")]
            if (statement.var.range[1] + 1) * len(list(statements(statement.body))) <= _MOST_STATEMENTS:
                return _unrolled(statement, kind)
            if context.checking:
                raise LimitError(
                    f"unrolling {statement.var.attr} would make over {_MOST_STATEMENTS} statements; "
                    "unroll by a smaller factor"
                )
        elif context.checking:
            raise ScheduleError(
                f"cannot unroll {statement.var.attr}, whose extent is not known to be {LONGEST_UNROLLED} "
                "or less; give unroll a factor, split the loop first, or promise its extent with bound"
            )
        return [replace(statement, kind="serial")]

    return replace(kernel, body=rewrite(kernel.body, rule))
