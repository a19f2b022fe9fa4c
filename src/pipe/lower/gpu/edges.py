"""Keeps work that only an image's edges need from slowing a whole kernel.

A `select` evaluates both arms, and a kernel has the registers of its hungriest path. So where edge tests
choose much extra work, as in the adjoint of an edge rule, work-items near an edge take real branches, and
compute one point at a time.
"""

from __future__ import annotations

from collections.abc import Sequence, Set
from dataclasses import replace
from functools import cache

from pipe.ir.node import ONE, TRUE, Node, Rewriter, is_const, var, walk, with_args
from pipe.ir.ops import Op
from pipe.ir.simplify import minimum
from pipe.ir.types import BOOL, INDEX
from pipe.lower.context import PassContext
from pipe.lower.gpu.work_items import involves_whole_group, is_moving
from pipe.lower.loops.partitioning import partition_interior
from pipe.lower.program import (
    Allocate,
    Block,
    Buffer,
    For,
    If,
    Kernel,
    Let,
    Statement,
    Store,
    load,
    loads_among,
    nodes_in,
    rewrite,
    statements,
)

_FEWEST_SKIPPED = 8
"""The loads of one point that only the edges need. They must also be as many as all the rest."""
_DEEPEST = 4
"""Each level of branches may repeat values that its arms share."""


def _tests_a_place(value: Node) -> bool:
    is_choice = value.op == Op.SELECT and value.type is not INDEX and not value.type.is_bool()
    return is_choice and all(isinstance(name, str) for name in value.args[0].free)


class _Brancher:
    """Moves the arms that the interior never takes, and that have loads of their own, into `If`s."""

    def __init__(self, moving: Set[str]) -> None:
        self._moving = moving
        self._in_interior = cache(self._decided)

    def _decided(self, test: Node) -> Node:
        (decided,), _ = partition_interior((Let(var("test", BOOL), test),), self._moving, lambda _: True)
        assert isinstance(decided, Let)
        return decided.value

    def _arms(self, value: Node) -> tuple[Node, Node, Node] | None:
        """Gives a `select`'s usual arm, the test for its rare one, and that."""
        if not _tests_a_place(value) or not is_const(usual := self._in_interior(value.args[0])):
            return None
        test, a, b = value.args
        return (a, ~test, b) if usual is TRUE else (b, test, a)

    def __call__(self, statement: Statement, depth: int = 0) -> Block:
        if not isinstance(statement, Store | Let) or depth >= _DEEPEST:
            return (statement,)
        certain, pending = {statement.value}, [statement.value]
        for part in pending:
            arms = self._arms(part)
            pending += (new := [arg for arg in (arms[:1] if arms else part.args) if arg not in certain])
            certain.update(new)
        code: list[Statement] = []

        def rule(old: Node, args: tuple[Node, ...]) -> Node:
            arms = self._arms(old) if old in certain else None
            if not arms or len(loads_among(walk([arms[2]])) - certain) < 2:
                return with_args(old, args)
            register, usual = Buffer("chosen", old.type, "private"), args[old.args.index(arms[0], 1)]
            rare = If(arms[1], self(Store(register, (), arms[2]), depth + 1))
            code.extend((Allocate(register, ONE), Store(register, (), usual), rare))
            return load(register, ())

        value = Rewriter(rule, certain.__contains__)(statement.value)
        return (*code, replace(statement, value=value))


def _rolled(statement: Statement) -> Sequence[Statement]:
    """Rolls up a loop over points, unless it needs constant places to keep an array in registers."""
    if not isinstance(statement, For) or statement.kind != "unrolled" or statement.ordered:
        return [statement]
    stores = [each for each in statements(statement.body) if isinstance(each, Store)]
    places = [(each.buffer, each.coords) for each in stores]
    places += [(each.ref, each.args) for each in loads_among(nodes_in(statement.body))]
    indices = (index for buffer, coords in places if buffer.memory == "private" for index in coords)
    is_needed = any(statement.var.attr in index.free for index in indices)
    return [statement if is_needed else replace(statement, kind="serial")]


def _with_edges_apart(body: Block, moving: Set[str]) -> Block:
    parts = nodes_in(body)
    if len(loads_among(parts)) <= _FEWEST_SKIPPED or not any(map(_tests_a_place, parts)):
        return body
    inside, slacks = partition_interior(body, moving, lambda _: True)
    needed = len(loads_among(nodes_in(inside)))
    if not slacks or len(loads_among(parts)) - needed < max(needed, _FEWEST_SKIPPED):
        return body
    near_an_edge = rewrite(rewrite(body, _Brancher(moving)), _rolled)
    return (If(minimum(*slacks) >= 0, inside, near_an_edge, is_fast_path=True),)


def separate_edges(kernel: Kernel, context: PassContext) -> Kernel:
    moving = {loop.var.attr for loop in statements(kernel.body) if isinstance(loop, For) and is_moving(loop)}

    def rule(loop: Statement) -> Sequence[Statement]:
        if (
            not isinstance(loop, For)
            or loop.kind != "gpu_thread"
            or any(map(involves_whole_group, loop.body))
        ):
            return [loop]
        return [replace(loop, body=_with_edges_apart(loop.body, moving))]

    return replace(kernel, body=rewrite(kernel.body, rule)) if moving else kernel
