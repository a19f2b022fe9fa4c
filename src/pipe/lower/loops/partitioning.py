"""Loop partitioning: finds a loop's interior, where boundary clamps and tail tests have no effect.

It guesses which way each clamp and test goes away from the edges, and turns each guess into a condition on
the loop's var. A bad guess only makes the interior small. A "slack" is such a condition: an index that must
be 0 or more.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence, Set

from pipe.analysis.inequalities import Side, slacks, solve
from pipe.analysis.intervals import Intervals
from pipe.analysis.regions import Interval
from pipe.ir.linear import split_constant, terms_of
from pipe.ir.node import FALSE, TRUE, ZERO, Node, Rewriter, is_const, walk
from pipe.ir.ops import Op
from pipe.ir.simplify import clamp, maximum, minimum, remake
from pipe.ir.types import INDEX
from pipe.lower.program import (
    Block,
    For,
    If,
    Let,
    Statement,
    Store,
    statements,
    with_blocks,
    with_nodes,
)

WIDEST_BORDER = 32
"""A test against a constant beyond this is taken to be for the far edge of an image, not the near one."""


def edge_of(slack: Node) -> Side | None:
    """Guesses which edge of an image a test is for. One that depends on a Param could be for either."""
    terms, constant = terms_of(slack)
    numbers = {part.attr[0] for part in walk(atom for atom in terms if not atom.free) if part.op == Op.ARG}
    if "param" in numbers:
        return None
    return "high" if abs(constant) > WIDEST_BORDER or "extent" in numbers else "low"


class _Partitioner:
    """Simplifies code for the interior of the `moving` vars, and collects the slacks that this assumes.

    `unknown` names the vars that are bound inside the loop, which no slack may use.
    """

    def __init__(self, moving: Set[str], unknown: Set[str], usable: Callable[[Node], bool]) -> None:
        self._moving, self._unknown, self._usable = moving, unknown, usable
        self.slacks: dict[Node, None] = {}

    def _moves(self, index: Node) -> bool:
        return not self._moving.isdisjoint(index.free)

    def _is_known_in_advance(self, value: Node) -> bool:
        return all(isinstance(name, str) and name not in self._unknown for name in value.free)

    def _falls(self, index: Node) -> bool:
        """Whether an index decreases as some moving var increases."""
        return any(
            side == "high" for name in self._moving & index.free for side, _ in solve(index, str(name)) or ()
        )

    def _assume(self, slack: Node, intervals: Intervals) -> bool:
        """Records that a slack is 0 or more throughout the inner loops. False if that cannot be used."""
        least = intervals(slack).low
        if least.range[1] < 0 or not self._usable(least):
            return False
        self.slacks[least] = None
        return True

    def _edge_test(self, slack: Node) -> bool | None:
        """Guesses whether `slack >= 0` holds in the interior. None if it does not look like an edge test."""
        edge = edge_of(slack)
        return None if edge is None else self._falls(slack) == (edge == "high")

    def _decide(self, value: Node, intervals: Intervals, guarding: bool) -> Node:
        """Replaces a min, max or comparison by its result in the interior.

        If it is `guarding` a statement, a comparison is assumed to be true.
        """
        if not self._moves(value) or not self._is_known_in_advance(value):
            return value
        if (
            value.op in (Op.MIN, Op.MAX)
            and value.type is INDEX
            and self._moves(value.args[0]) != self._moves(value.args[1])
        ):
            winner, loser = value.args if self._moves(value.args[0]) else value.args[::-1]
            if value.op == Op.MIN and is_const(loser) and self._falls(winner):
                winner, loser = loser, winner  # The tail of a split.
            return (
                winner
                if self._assume(loser - winner if value.op == Op.MIN else winner - loser, intervals)
                else value
            )
        if value.op in (Op.LT, Op.LE) and (found := slacks(value)):
            holds = guarding or self._edge_test(found[0])
            if holds is not None and self._assume(found[0] if holds else -1 - found[0], intervals):
                return TRUE if holds else FALSE
        return value

    def block(self, block: Block, scope: Mapping[str, Interval]) -> Block:
        intervals = Intervals(scope)

        def rewriter(guarding: bool) -> Rewriter:
            return Rewriter(
                lambda old, args: self._decide(remake(old, args), intervals, guarding), self._moves
            )

        values, guards = rewriter(False), rewriter(True)

        def one(statement: Statement) -> Block:
            test = (
                statement.predicate if isinstance(statement, Store) else getattr(statement, "condition", None)
            )
            if isinstance(statement, If) and is_const(decided := guards(statement.condition)):
                return self.block(statement.body if decided is TRUE else statement.otherwise, scope)
            changed = with_nodes(statement, lambda value: (guards if value is test else values)(value))
            inner = dict(scope)
            if isinstance(statement, For):
                extent = values(statement.extent)
                last = (
                    intervals(extent).high - 1
                    if self._is_known_in_advance(extent)
                    else ZERO + statement.var.range[1]
                )
                inner[statement.var.attr] = Interval(ZERO, last)
            return tuple(with_blocks(each, lambda body: self.block(body, inner)) for each in changed)

        return tuple(new for statement in block for new in one(statement))


def partition_interior(
    body: Block, moving: Set[str], usable: Callable[[Node], bool]
) -> tuple[Block, list[Node]]:
    """Gives a body simplified for the interior of the `moving` vars, and the slacks that define it.

    The new body is correct wherever every slack is 0 or more. Only slacks that are `usable` are assumed.
    """
    finder = _Partitioner(moving, {s.var.attr for s in statements(body) if isinstance(s, Let)}, usable)
    simple, least = finder.block(body, {}), dict[Node, int]()
    for base, constant in map(split_constant, finder.slacks):  # Each tap of a stencil has a slack.
        least[base] = min(least.get(base, constant), constant)
    return simple, [base + constant for base, constant in least.items()]


def interior_range(slacks: Sequence[Node], name: str, extent: Node) -> tuple[Node, Node]:
    """Gives the first and the number of a loop's iterations in which every slack is 0 or more."""
    bounds = [bound for slack in slacks for bound in solve(slack, name) or ()]
    start = clamp(maximum(ZERO, *(limit for side, limit in bounds if side == "low")), 0, extent)
    end = minimum(extent, *(limit + 1 for side, limit in bounds if side == "high"))
    return start, maximum(end - start, 0)
