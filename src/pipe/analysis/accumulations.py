"""Finds the updates that add many floats to one running total, where rounding errors would pile up."""

from __future__ import annotations

from typing import NamedTuple

from pipe.graph.loops import Split
from pipe.graph.stage import Definition, Stage
from pipe.ir.linear import terms_of
from pipe.ir.node import TRUE, Node, const, walk
from pipe.ir.ops import Op
from pipe.ir.simplify import remake
from pipe.ir.types import F16, F32

LONGEST_PLAIN_SUM = 128
"""Each addition may be wrong by 2^-24 of the total, so this many stay within 1e-5."""


class Accumulation(NamedTuple):
    """One value of an update, of the form `total + term`."""

    total: Node
    """The read of the running total: at the same point or, in a prefix sum, at the one before."""
    term: Node
    is_observed: bool
    """Whether another part of the update reads the running total too."""


def ordered_variables(update: Definition) -> set[str]:
    """Gives the Vars and RVars behind the loops whose iterations may touch the same point."""
    ids = {loop.id for loop in update.nest.loops if loop.ordered}
    for step in reversed(update.nest.steps):
        if isinstance(step, Split):
            ids |= {step.old} if step.inner in ids else set()
        elif step.fused in ids:
            ids |= {step.inner, step.outer}
    return ids & {*update.pure, *(axis.name for axis in update.domain)}


def term_added(value: Node, total: Node) -> Node | None:
    """Gives the term that `value` adds to `total`, or None if it does anything else with it."""
    terms = {total: const(-0.0, total.type)}
    for part in walk([value], lambda each: total.ref in each.free):
        linked = tuple(arg in terms for arg in part.args)
        if any(linked):
            is_sum = (part.op == Op.ADD and not all(linked)) or (part.op, linked) == (Op.SUB, (True, False))
            if not is_sum and (part.op, linked) != (Op.SELECT, (False, True, True)):
                return None
            terms[part] = remake(part, [terms.get(arg, arg) for arg in part.args])
    return terms[value]


def _slopes(coord: Node) -> dict[str, int]:
    """Maps a coordinate's variable to its factor. It is empty unless the coordinate is linear in just one."""
    moving = [(atom, factor) for atom, factor in terms_of(coord)[0].items() if atom.free]
    return {atom.attr: factor for atom, factor in moving if atom.op == Op.VAR and len(moving) == 1}


def _is_carried_on(update: Definition, total: Node, ordered: set[str]) -> bool:
    """Whether a read is of a total that earlier steps have added to."""
    if total.args == update.coords:
        return not ordered <= {name for coord in update.coords for name in _slopes(coord)}
    if len(ordered) != 1 or update.predicate is not TRUE:
        return False
    (name,) = ordered
    return all(
        (name in _slopes(coord) or coord.op == Op.VAR or not coord.free)
        and coord - read is const(_slopes(coord).get(name, 0))
        for coord, read in zip(update.coords, total.args)
    )


def accumulations(stage: Stage, update: Definition) -> dict[int, Accumulation]:
    """Finds an update's running float sums, by the index of the value.

    Float(64) needs no help and is left out.
    """

    def reads(roots: tuple[Node, ...], index: int) -> list[Node]:
        return [part for part in walk(roots) if part.ref is stage and part.attr == index]

    found, ordered = {}, ordered_variables(update)
    for index, value in enumerate(update.values):
        totals = reads((value,), index) if value.type in (F16, F32) else []
        if len(totals) > 1:  # A prefix sum may take its term from the point that it is about to write.
            totals = [read for read in totals if read.args != update.coords]
        if len(totals) == 1 and _is_carried_on(update, totals[0], ordered):
            others = (*update.coords, update.predicate, *update.values[:index], *update.values[index + 1 :])
            if (term := term_added(value, totals[0])) is not None:
                found[index] = Accumulation(totals[0], term, bool(reads(others, index)))
    return found
