"""Adds a fast path to a vectorized image warp, for vectors whose taps all fall inside the image.

The coordinates are computed from data, so loop partitioning cannot find those vectors, and each one tests its
own at run time. Without their clamps, the taps are adjacent in memory.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from pipe.analysis.indices import IndexConverter
from pipe.analysis.inequalities import solve
from pipe.ir.linear import terms_of
from pipe.ir.node import Node, Rewriter, is_const, substitution, walk
from pipe.ir.ops import COMPARISONS, Op
from pipe.ir.simplify import all_of, cast, compare, remake
from pipe.ir.types import I32, INDEX
from pipe.lower.loops.partitioning import partition_interior
from pipe.lower.program import Block, If, assigned, map_nodes, temporary, with_blocks
from pipe.lower.simd.wide_access import direct_loads

_FARTHEST = 1 << 24
"""The largest coordinate that takes the fast path, where offsets and small factors cannot overflow it."""


def _without_offset(atom: Node) -> tuple[Node, int]:
    """Splits a coordinate that was computed in wrapping Int(32) into a coordinate and a constant."""
    value, offset = atom.args[0], 0
    while value.type is I32 and value.op in (Op.ADD, Op.SUB) and is_const(value.args[1]):
        value, offset = value.args[0], offset + value.args[1].attr * (1 if value.op == Op.ADD else -1)
    return (cast(INDEX, value), offset) if abs(offset) < _FARTHEST else (atom, 0)


def _computed_places(body: Block, name: str) -> list[Node]:
    """Lists the computed coordinates around which a body reads several taps with boundary handling.

    The fast path's test evaluates them first, so only unconditional reads count.
    """
    changing, offsets = assigned(body), defaultdict(set)
    coords = [coord for found in direct_loads(body) if found.args[1:] for coord in found.args[:2]]
    for rule in walk(coords, lambda part: part.type is INDEX and name in part.free):
        for arg in rule.args if rule.op in (Op.MIN, Op.MAX, Op.SELECT) else ():
            terms, offset = terms_of(arg) if arg.type is INDEX else ({}, 0)
            for atom in terms:
                if atom.op == Op.CAST and name in atom.free and changing.isdisjoint(atom.free):
                    place, more = _without_offset(atom)
                    offsets[place].add((offset, more))
    return [place for place, seen in offsets.items() if len(seen) > 1]


def comparing_indices(places: Sequence[Node]) -> Rewriter:
    """Turns Int(32) comparisons of these coordinates into index comparisons, where nothing can wrap."""

    def rule(old: Node, args: tuple[Node, ...]) -> Node:
        if old.op in COMPARISONS and args[0].type is I32:
            convert = IndexConverter()
            sides = [convert(arg) for arg in args]
            convert.must_fit(*sides)
            parts = (_without_offset(part)[0] if part.op == Op.CAST else part for part in walk(sides))
            if not convert.unwrapped and not set(places).isdisjoint(parts):
                return compare(old.op, *sides)
        return remake(old, args)

    return Rewriter(rule)


def add_gather_fast_path(body: Block, name: str) -> Block:
    """Gives a loop's body with the fast path added, if it applies. `name` is the vectorized loop's var."""
    places = _computed_places(body, name)
    limits = [(max(place.range[0], -_FARTHEST), min(place.range[1], _FARTHEST)) for place in places]
    names = {
        place: temporary(f"{name}.place{i}", INDEX, limits[i])
        for i, place in enumerate(places)
        if limits[i][0] < limits[i][1]
    }
    if not names:
        return tuple(with_blocks(each, lambda inner: add_gather_fast_path(inner, name)) for each in body)
    moving = {each.attr for each in names.values()}

    def is_usable(slack: Node) -> bool:
        own = moving & slack.free
        varying = [
            atom * factor for atom, factor in terms_of(slack)[0].items() if not own.isdisjoint(atom.free)
        ]
        is_small = all(max(map(abs, part.range)) <= I32.high // 2 for part in varying)
        return len(own) == 1 and is_small and solve(slack, own.pop()) is not None

    def naming(old: Node, args: tuple[Node, ...]) -> Node:
        place, offset = _without_offset(old) if old.op == Op.CAST and old.type is INDEX else (old, 0)
        return names[place] + offset if place in names else remake(old, args)

    named = map_nodes(map_nodes(body, comparing_indices(places)), Rewriter(naming))
    quick, slacks = partition_interior(named, moving, is_usable)
    if not slacks:
        return body
    unnaming = substitution({new.attr: place for place, new in names.items()})
    is_near = [(place >= -_FARTHEST) & (place <= _FARTHEST) for place in names]
    is_inside = all_of([*is_near, *(unnaming(slack >= 0) for slack in slacks)])
    return (If(is_inside, map_nodes(quick, unnaming), body, is_fast_path=True),)
