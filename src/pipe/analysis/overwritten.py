"""Finds the box that a stage's first update overwrites, so that the pure definition need not store it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from pipe.analysis.regions import Interval
from pipe.graph.stage import Stage
from pipe.ir.linear import terms_of
from pipe.ir.node import TRUE, Node, is_const, substitution
from pipe.ir.ops import Op


class _Walk(NamedTuple):
    """The dimension that an RVar indexes, and its direction: 1 or -1."""

    dimension: int
    step: int


def _walks(stage: Stage) -> list[_Walk] | None:
    """Gives the walk of each RVar, innermost first, or None unless each has a dimension to itself."""
    update, found = stage.updates[0], list[tuple[str, _Walk]]()
    for d, coord in enumerate(update.coords):
        match [(atom, factor) for atom, factor in terms_of(coord)[0].items() if atom.free]:
            case [(atom, 1 | -1 as step)] if atom.op == Op.VAR:
                found += [(atom.attr, _Walk(d, step))] * (update.pure[d] is None)
            case _:
                return None
    names = [axis.name for axis in update.domain]
    is_one_each = sorted(name for name, _ in found) == sorted(names)
    return [dict(found)[name] for name in names] if names and is_one_each else None


def _is_behind(read: Node, coords: Sequence[Node], walks: Sequence[_Walk]) -> bool:
    """Whether a read is of a point that an earlier step wrote, or that no step does."""
    for d, step in reversed(walks):
        distance = (read.args[d] - coords[d]) * step
        if not is_const(distance, 0):
            return is_const(distance) and distance.attr < 0
    return False


def overwritten_box(stage: Stage) -> dict[str, Interval] | None:
    """Gives the points that the first update writes once each and never reads too early, or None.

    The box has an interval for some Vars of the pure definition, and covers the others in full.
    """
    if not stage.updates or (walks := _walks(stage)) is None:
        return None
    update = stage.updates[0]
    others = [read for read in update.calls if read.ref is stage and read.args != update.coords]
    if update.predicate is not TRUE or not all(_is_behind(read, update.coords, walks) for read in others):
        return None
    box = {}
    for axis, (d, step) in zip(update.domain, walks):
        ends = axis.min, axis.min + axis.extent - 1
        first, last = (substitution({axis.name: end})(update.coords[d]) for end in ends)
        box[stage.vars[d]] = Interval(first, last) if step > 0 else Interval(last, first)
    return box
