"""Adds a fast path to a vectorized image warp, for vectors whose taps all fall inside the image.

The coordinates are computed from data, so loop partitioning cannot find those vectors, and each one tests its
own at run time. Without their clamps, the taps are adjacent in memory.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from pipe.analysis.indices import IndexConverter
from pipe.analysis.inequalities import solve
from pipe.ir.linear import split_constant, terms_of
from pipe.ir.node import Node, Rewriter, substitution, walk
from pipe.ir.ops import COMPARISONS, Op
from pipe.ir.simplify import all_of, compare, remake
from pipe.ir.types import I32, INDEX
from pipe.lower.loops.partitioning import partition_interior
from pipe.lower.program import Block, If, assigned, map_nodes, temporary, with_blocks
from pipe.lower.simd.wide_access import direct_loads

_FARTHEST = I32.high // 2
"""The largest coordinate for which the test cannot overflow a 32-bit lane."""


def _computed_places(body: Block, name: str) -> list[Node]:
    """Lists the computed coordinates around which a body reads several taps with boundary handling.

    The fast path's test evaluates them first, so only unconditional reads count.
    """
    changing, offsets = assigned(body), defaultdict(set)
    coords = [coord for found in direct_loads(body) if found.args[1:] for coord in found.args[:2]]
    for rule in walk(coords, lambda part: part.type is INDEX and name in part.free):
        for arg in rule.args if rule.op in (Op.MIN, Op.MAX, Op.SELECT) else ():
            terms, offset = terms_of(arg) if arg.type is INDEX else ({}, 0)
            for atom, factor in terms.items():
                if atom.op == Op.CAST and name in atom.free and changing.isdisjoint(atom.free):
                    offsets[atom].add(offset if max(map(abs, (atom * factor).range)) < _FARTHEST else None)
    return [atom for atom, seen in offsets.items() if len(seen) > 1 and None not in seen]


def comparing_indices(places: Sequence[Node]) -> Rewriter:
    """Turns Int(32) comparisons of these coordinates into index comparisons, where nothing can wrap."""

    def rule(old: Node, args: tuple[Node, ...]) -> Node:
        if old.op in COMPARISONS and args[0].type is I32:
            convert = IndexConverter()
            sides = [convert(arg) for arg in args]
            convert.must_fit(*sides)
            if not convert.unwrapped and not set(places).isdisjoint(walk(sides)):
                return compare(old.op, *sides)
        return remake(old, args)

    return Rewriter(rule)


def add_gather_fast_path(body: Block, name: str) -> Block:
    """Gives a loop's body with the fast path added, if it applies. `name` is the vectorized loop's var."""
    places = _computed_places(body, name)
    names = {place: temporary(f"{name}.place{i}", INDEX, place.range) for i, place in enumerate(places)}
    if not names:
        return tuple(with_blocks(each, lambda inner: add_gather_fast_path(inner, name)) for each in body)
    moving = {each.attr for each in names.values()}

    def is_usable(slack: Node) -> bool:
        own = moving & slack.free
        return len(own) == 1 and solve(slack, own.pop()) is not None

    naming = Rewriter(lambda old, args: names[old] if old in names else remake(old, args))
    named = map_nodes(map_nodes(body, comparing_indices(places)), naming)
    quick, slacks = partition_interior(named, moving, is_usable)
    least: dict[Node, int] = {}
    for base, constant in map(split_constant, slacks):
        least[base] = min(least.get(base, constant), constant)
    if not least:
        return body
    is_inside = all_of([base + constant >= 0 for base, constant in least.items()])
    unnaming = substitution({new.attr: place for place, new in names.items()})
    return map_nodes((If(is_inside, quick, body, is_fast_path=True),), unnaming)
