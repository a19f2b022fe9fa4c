"""Aligns a vectorized loop with the blocks of indices such as `x // 8` and `x % 8`.

When each vector starts at the start of a block, such indices are constant patterns across its lanes.
"""

from __future__ import annotations

from typing import NamedTuple

from pipe.ir.node import ZERO, Node, is_const, substitution, walk
from pipe.ir.ops import Op
from pipe.ir.simplify import maximum
from pipe.ir.types import INDEX
from pipe.lower.program import Block, Let, assigned, map_nodes, nodes_in, temporary

_SHORTEST = 3
"""The shortest block worth aligning to. Shorter ones need only a cheap shuffle wherever they start."""


class Alignment(NamedTuple):
    """Says that a block starts wherever `var + offset` is a multiple of `length`."""

    var: Node
    offset: Node
    length: int

    def whole_blocks(self, start: Node, count: Node) -> tuple[Node, Node]:
        """Shrinks a range of iterations, given as a start and a count, to the whole blocks within it."""
        skipped = (ZERO - start - self.offset) % self.length
        return start + skipped, maximum(count - skipped, 0) // self.length * self.length

    def by_lane(self, body: Block, lanes: int) -> tuple[Node, Block, Block]:
        """Rewrites a body in terms of a block number and a lane.

        Gives the lane's var, the statements that bind both for one vector, and the new body.
        """
        number = (self.var + self.offset) // self.length
        block = temporary(f"{self.var.attr} block", INDEX, number.range)
        lane = temporary(f"{self.var.attr} lane", INDEX, (0, lanes - 1))
        moved = substitution({self.var.attr: block * self.length - self.offset + lane})
        return lane, (Let(block, number), Let(lane, ZERO)), map_nodes(body, moved)


def alignment_of(body: Block, var: Node, lanes: int) -> Alignment | None:
    """Finds the longest blocks in a body's indices whose length divides `lanes`, if there are any."""
    changing, found = assigned(body) | {var.attr}, []
    for part in nodes_in(body):
        if part.op in (Op.DIV, Op.MOD) and part.type is INDEX and var.attr in part.free:
            offset, length = part.args[0] - var, part.args[1]
            # The offset is worked out before the loop, where a read might not be safe.
            is_known = all(isinstance(name, str) and name not in changing for name in offset.free)
            if is_const(length) and length.attr >= _SHORTEST and is_known:
                found += [Alignment(var, offset, length.attr)] * (lanes % length.attr == 0)
    return max(found, key=lambda alignment: alignment.length, default=None)


def reads_in_threes(body: Block, var: Node) -> bool:
    """Whether a load's index has a pattern of three lanes, as when x is fused with the channels of RGB."""
    indices = [part.args[0] for part in nodes_in(body) if part.op == Op.LOAD]
    return any(
        part.op in (Op.DIV, Op.MOD)
        and is_const(part.args[1], 3)
        and var.attr not in (part.args[0] - var).free
        for part in walk(indices, lambda part: var.attr in part.free)
    )
