"""Index-set splitting: cuts a loop at its seams, so that each piece has an interior to vectorize.

A seam is a test or clamp that changes far from the image's edges, as in a wide border, an inset, or two
pictures side by side. One that a Param moves may do so. Partitioning alone would leave one side of it scalar.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from pipe.analysis.inequalities import Side, slacks, solve
from pipe.ir.linear import terms_of
from pipe.ir.node import FALSE, TRUE, Node, Rewriter, is_const, walk
from pipe.ir.ops import Op
from pipe.ir.simplify import clamp, remake, select
from pipe.ir.types import INDEX
from pipe.lower.loops.flatten import flattened
from pipe.lower.loops.partitioning import WIDEST_BORDER, edge_of
from pipe.lower.program import Block, assigned, loads_among, map_nodes, nodes_in, own_nodes

_MOST_PIECES = 4
_LARGEST_BODY = 600
"""In nodes. Each piece is one more copy to compile."""


class Piece(NamedTuple):
    """The iterations of a loop from `first` up to `end`, and a body that is right where `slacks` hold."""

    first: Node
    end: Node
    body: Block
    slacks: tuple[Node, ...] = ()


class _Choice(NamedTuple):
    """A node that equals its first outcome where `slack` is 0 or more, and otherwise its second."""

    node: Node
    slack: Node
    outcomes: tuple[Node, ...]
    joins_pictures: bool = False


def _choices(body: Block, name: str) -> Iterator[_Choice]:
    for part in nodes_in(body, lambda each: name in each.free):
        if part.op in (Op.MIN, Op.MAX) and part.type is INDEX:
            a, b = part.args
            yield _Choice(part, b - a if part.op == Op.MIN else a - b, part.args)
        elif part.op == Op.SELECT:
            joins_pictures = part.type is not INDEX and all(name in arg.free for arg in part.args)
            for test in walk(part.args[:1], lambda each: each.type.is_bool()):
                if test.op in (Op.LT, Op.LE) and (found := slacks(test)):
                    yield _Choice(test, found[0], (TRUE, FALSE), joins_pictures)


def _distance(a: Node, b: Node) -> float:
    """Gives the steps between the places where two slacks change sign, if that is a constant."""
    return min((abs(each.attr) for each in (a - b, a + b + 1) if is_const(each)), default=float("inf"))


def _seam(piece: Piece, name: str) -> tuple[_Choice, Side, Node] | None:
    """Finds a seam, with the bound on the loop's var within which its slack holds."""
    changing, choices = assigned(piece.body), list(_choices(piece.body, name))
    unconditional = (each for each in piece.body if getattr(each, "predicate", TRUE) is TRUE)
    certain = loads_among(walk(root for each in unconditional for root in own_nodes(each)))
    for choice in sorted(choices, key=lambda each: each.node.type is INDEX):
        is_far = abs(terms_of(choice.slack)[1]) > WIDEST_BORDER or edge_of(choice.slack) is None
        if not (is_far or (choice.joins_pictures and edge_of(choice.slack) == "high")):
            continue
        is_cut = any(_distance(flattened(choice.slack), slack) <= 1 for slack in piece.slacks)
        is_stencil = any(1 < _distance(choice.slack, other.slack) <= WIDEST_BORDER for other in choices)
        is_known = changing.isdisjoint(choice.slack.free) and loads_among(walk([choice.slack])) <= certain
        if is_known and not (is_cut or is_stencil):
            choice = choice._replace(slack=flattened(choice.slack))  # It goes into the bounds of loops.
            for side, limit in solve(choice.slack, name) or ():
                return choice, side, limit
    return None


def _row_test(body: Block, name: str) -> Node | None:
    """Finds a test of outer loops' vars that picks between two pictures, as when one lies above the other."""
    changing = {name, *assigned(body)}
    for part in reversed(nodes_in(body, lambda each: name in each.free)):  # The outermost decides most.
        if part.op == Op.SELECT and (free := part.args[0].free) and free.isdisjoint(changing):
            a, b = ({each for each in arm.free if not isinstance(each, str)} for arm in part.args[1:])
            if a - b and b - a and all(isinstance(each, str) for each in free):
                return part.args[0]
    return None


def _decided(body: Block, choice: Node, outcome: Node) -> Block:
    return map_nodes(body, Rewriter(lambda old, args: outcome if old is choice else remake(old, args)))


def _between_seams(whole: Piece, name: str, most: int) -> list[Piece]:
    if most < 2 or not (seam := _seam(whole, name)):
        return [whole]
    choice, side, limit = seam
    holds_first = side == "high"
    cut = clamp(limit + int(holds_first), whole.first, whole.end)

    def piece(first: Node, end: Node, holds: bool) -> Piece:
        outcome, slack = choice.outcomes[not holds], choice.slack if holds else -1 - choice.slack
        return Piece(first, end, _decided(whole.body, choice.node, outcome), (*whole.slacks, slack))

    before = _between_seams(piece(whole.first, cut, holds_first), name, most - 1)
    return [*before, *_between_seams(piece(cut, whole.end, not holds_first), name, most - len(before))]


def _unswitched(whole: Piece, name: str) -> list[Piece]:
    """Gives a piece for each outcome of a row's test, of which one is always empty."""
    if (test := _row_test(whole.body, name)) is None:
        return [whole]
    cut = select(test, whole.end, whole.first)
    return [
        whole._replace(end=cut, body=_decided(whole.body, test, TRUE)),
        whole._replace(first=cut, body=_decided(whole.body, test, FALSE)),
    ]


def pieces(whole: Piece, name: str) -> list[Piece]:
    """Cuts the iterations of the loop over `name` into consecutive pieces."""
    if len(nodes_in(whole.body)) > _LARGEST_BODY:
        return [whole]
    found = _between_seams(whole, name, _MOST_PIECES)
    has_room = 2 * len(found) <= _MOST_PIECES
    return [part for each in found for part in _unswitched(each, name)] if has_room else found
