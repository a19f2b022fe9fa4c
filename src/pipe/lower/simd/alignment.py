"""Lines vectors up with the blocks of `x // 8` and `x % 8`, so that each lane keeps its place in a block."""

from __future__ import annotations

from typing import NamedTuple

from pipe.ir.node import ZERO, Node, is_const, substitution
from pipe.ir.ops import Op
from pipe.ir.simplify import maximum
from pipe.ir.types import INDEX
from pipe.lower.program import Block, Let, assigned, map_nodes, nodes_in, temporary

_SHORTEST = 4
"""Shorter blocks take a cheap shuffle wherever they start."""


class Alignment(NamedTuple):
    """A block starts wherever `var + offset` is a multiple of `length`."""

    var: Node
    offset: Node
    length: int

    def whole_blocks(self, start: Node, count: Node) -> tuple[Node, Node]:
        """The start and the count of a loop's steps, less the parts of blocks at either end."""
        skipped = (ZERO - start - self.offset) % self.length
        return start + skipped, maximum(count - skipped, 0) // self.length * self.length

    def by_lane(self, body: Block, lanes: int) -> tuple[Node, Block, Block]:
        """A var for the lanes alone, what must come before a vector, and the body in those terms."""
        number = (self.var + self.offset) // self.length
        block = temporary(f"{self.var.attr} block", INDEX, number.range)
        lane = temporary(f"{self.var.attr} lane", INDEX, (0, lanes - 1))
        moved = substitution({self.var.attr: block * self.length - self.offset + lane})
        return lane, (Let(block, number), Let(lane, ZERO)), map_nodes(body, moved)


def alignment_of(body: Block, var: Node, lanes: int) -> Alignment | None:
    """That of the longest blocks that divide a vector."""
    changing, found = assigned(body) | {var.attr}, []
    for part in nodes_in(body):
        if part.op in (Op.DIV, Op.MOD) and part.type is INDEX and var.attr in part.free:
            offset, length = part.args[0] - var, part.args[1]
            # The offset is worked out before the loop, where a read might not be safe.
            is_known = all(isinstance(name, str) and name not in changing for name in offset.free)
            if is_const(length) and length.attr >= _SHORTEST and is_known:
                found += [Alignment(var, offset, length.attr)] * (lanes % length.attr == 0)
    return max(found, key=lambda alignment: alignment.length, default=None)
