"""The rewrite behind `peel`: it makes each step of an update's outermost RVar an update of its own."""

from __future__ import annotations

from pipe.graph.stage import Axis, Definition, Stage, define
from pipe.graph.verify import verify_stages
from pipe.ir.node import Node, Rewriter, const, is_const, with_args
from pipe.ir.ops import Op
from pipe.ir.simplify import remake
from pipe.ir.types import I32

MOST_PEELED = 16


def can_peel(update: Definition) -> bool:
    """Whether an update is unscheduled, and its outermost RVar has a few steps between constant ends."""
    nest, ends = update.nest, [end for axis in update.domain[-1:] for end in axis[1:]]
    in_order = [loop.id for loop in nest.loops] == [
        *(a.name for a in update.domain),
        *filter(None, update.pure),
    ]
    is_plain = in_order and not nest.on_gpu and all(loop.kind == "serial" for loop in nest.loops)
    return (
        is_plain
        and bool(ends)
        and all(end.op == Op.CONST for end in ends)
        and 0 < ends[1].attr <= MOST_PEELED
    )


def at_step(axis: Axis, step: Node) -> Rewriter:
    """Gives a rewriter that substitutes `step` for an RVar.

    It folds only constants, since more could remove the last use of a Param or an input.
    """

    def rule(old: Node, args: tuple[Node, ...]) -> Node:
        return step if old.op == Op.VAR else (remake if all(map(is_const, args)) else with_args)(old, args)

    return Rewriter(rule, lambda value: axis.name in value.free)


def peeled(stage: Stage, update: Definition) -> list[Definition]:
    """Gives one update for each step of an update's outermost RVar, whose ends must be constants."""
    *inner, outer = update.domain
    first = outer.min.attr
    steps = (at_step(outer, const(first + i, I32)) for i in range(outer.extent.attr))
    parts = (update.map_nodes(step) for step in steps)
    return [define(stage, p.coords, p.values, inner, p.predicate, p.location) for p in parts]


def peel(stage: Stage, number: int) -> None:
    """Replaces definition `number` of a stage with its peeled steps."""
    stage.definitions[number : number + 1] = peeled(stage, stage.definitions[number])
    verify_stages([stage], "peel")
