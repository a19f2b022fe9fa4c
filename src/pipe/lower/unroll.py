"""Writes out unrolled loops as straight code, in which equal values are shared."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from pipe.analysis.regions import Interval
from pipe.errors import LimitError, ScheduleError
from pipe.ir.node import ZERO, Node, Rewriter, const, substitution
from pipe.ir.simplify import remake
from pipe.lower.barriers import waits
from pipe.lower.program import (
    Block,
    For,
    If,
    Produce,
    Statement,
    Store,
    assigned,
    load,
    map_nodes,
    rewrite,
    statements,
    when,
)
from pipe.lower.storage import clamp_to

LONGEST = 1 << 10
_MOST_STATEMENTS = 1 << 14


def _safe_past_the_end(body: Block, name: str, inside: Node) -> Block:
    """A body that may be run past its loop's end: its loads are clamped, and it stores only `inside`."""

    def clamp_loads(old: Node, args: tuple[Node, ...]) -> Node:
        if old.op != "load":
            return remake(old, args)
        spans = [Interval(ZERO, extent - 1) for extent in old.ref.extents]
        clamped = [
            clamp_to(coord, spans[d])
            if d not in old.ref.folds and not varying.isdisjoint(coord.free)
            else coord
            for d, coord in enumerate(args)
        ]
        return load(old.ref, clamped)

    def predicate(statement: Statement) -> Sequence[Statement]:
        if isinstance(statement, Store) and statement.coords:
            return [replace(statement, predicate=statement.predicate & inside)]
        return [statement]

    varying = {name} | assigned(body)
    return rewrite(
        map_nodes(body, Rewriter(clamp_loads, lambda value: not varying.isdisjoint(value.free))), predicate
    )


def _unrolled(loop: For, branches: bool) -> Block:
    count, name = loop.var.range[1] + 1, loop.var.attr
    inner = list(statements(loop.body))
    if count * len(inner) > _MOST_STATEMENTS:
        raise LimitError(
            f"unrolling {name} would make over {_MOST_STATEMENTS} statements; unroll by a smaller factor"
        )
    # An `if` around each iteration would hide its values from the next, so a plain body runs in any case.
    is_plain = not any(isinstance(statement, Produce) for statement in inner)
    speculates = loop.repeatable and is_plain
    if is_plain and branches and loop.extent.range[0] < count:
        whole = _unrolled(replace(loop, extent=const(count)), branches)
        return (If(loop.extent >= count, whole, (replace(loop, kind="serial"),), is_shortcut=True),)
    match loop.body:
        case (If(condition, quick, plain, is_shortcut=True),) if name not in condition.free and speculates:
            quick, plain = (_unrolled(replace(loop, body=side), branches) for side in (quick, plain))
            return (If(condition, quick, plain, is_shortcut=True),)
    careful = (
        _safe_past_the_end(loop.body, name, loop.var < loop.extent)
        if speculates and loop.extent.range[0] < count
        else ()
    )
    code: list[Statement] = []
    for i in range(count):
        at_i, inside = substitution({name: const(i)}), const(i) < loop.extent
        if speculates:
            code += map_nodes(careful or loop.body, at_i)
        else:
            code += when(inside, map_nodes(loop.body, at_i))
    return when(loop.extent > 0, code) if speculates else tuple(code)


def unroll(block: Block, strictly: bool, branches: bool = False) -> Block:
    """A loop with no constant limit is an error if `strictly`, and otherwise stays a loop.

    With `branches`, a loop that falls short runs rolled. Otherwise it runs whole, with its stores masked.
    """

    def rule(statement: Statement) -> Sequence[Statement]:
        if not isinstance(statement, For) or statement.kind != "unrolled":
            return [statement]
        if statement.var.range[1] < LONGEST:
            # Nothing is shared across a barrier, and PoCL takes exponential time over a row of them.
            if waits(statement.body):
                return [replace(statement, kind="serial")]
            return _unrolled(statement, branches)
        if strictly:
            raise ScheduleError(
                f"cannot unroll {statement.var.attr}, whose extent is not known to be {LONGEST} or less; "
                "give unroll a factor, split the loop first, or promise its extent with bound"
            )
        return [replace(statement, kind="serial")]

    return rewrite(block, rule)
