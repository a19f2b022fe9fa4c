"""The rewrite behind `reduce_with`: several reductions over one domain become one Tuple, and one pass."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from pipe.analysis.reductions import as_reduction
from pipe.graph.stage import Definition, Stage, call, coordinate, define
from pipe.graph.verify import verify_stages
from pipe.ir.node import Node, Rewriter, substitution, var, walk, with_args
from pipe.ir.ops import Op

_RUNNING = "$running"
"""Stands for a reduction's value so far, so that equal reductions are seen to be equal."""


def _renaming(stage: Stage, names: Sequence[str]) -> Rewriter:
    """Gives a stage's Vars, and then its RVars, other names."""
    own = [*stage.vars, *(axis.name for axis in stage.updates[0].domain)]
    return substitution(dict(zip(own, map(coordinate, names))), simplifying=False)


def _by_position(stage: Stage) -> Rewriter:
    return _renaming(stage, [f"${i}" for i in range(stage.dimensions + len(stage.updates[0].domain))])


def _with_running_value(step: Node, stage: Stage, value: Node) -> Node:
    def rule(old: Node, args: tuple[Node, ...]) -> Node:
        return value if old.op == Op.CALL and old.ref is stage else with_args(old, args)

    return Rewriter(rule, lambda part: stage in part.free)(step)


def loop_shape(stage: Stage) -> Hashable | None:
    """Gives what reductions must have in common to share their loops, or None if this one cannot."""
    if stage.kind != "reduce" or len(stage.updates) != 1 or stage.is_opaque or stage.starts_undefined:
        return None
    update = stage.updates[0]
    reduction = as_reduction(stage, update)
    if not (reduction and reduction.ops and update.domain) or update.pure != stage.definitions[0].pure:
        return None
    return stage.dimensions, tuple(axis[1:] for axis in update.domain), _by_position(stage)(update.predicate)


def step_parts(stage: Stage) -> set[Node]:
    """Finds the arithmetic that a reduction does anew in each step, in a form that others can share."""
    rename, (update,) = _by_position(stage), stage.updates
    rvars = {axis.name for axis in update.domain}
    parts = walk(
        update.values, lambda part: part.op not in (Op.CALL, Op.VAR) and not rvars.isdisjoint(part.free)
    )
    return {rename(part) for part in parts if not part.free <= rvars}


def reduce_together(stages: Sequence[Stage], name: str) -> Stage:
    """Moves reductions of one `loop_shape` to a new stage, which is returned, and makes them copies of it."""
    (pure, update), new = stages[0].definitions, Stage(name)
    names = [*stages[0].vars, *(axis.name for axis in update.domain)]
    numbers: dict[tuple[Node, Node], int] = {}
    places = []
    for stage in stages:
        rename = _renaming(stage, names)
        starts, steps = (map(rename, each.values) for each in stage.definitions)
        parts = zip(starts, (_with_running_value(step, stage, var(_RUNNING, step.type)) for step in steps))
        places.append([numbers.setdefault(part, len(numbers)) for part in parts])

    def like(definition: Definition, stage: Stage, values: Sequence[Node]) -> Definition:
        return define(
            stage, definition.coords, values, definition.domain, definition.predicate, definition.location
        )

    new.definitions.append(like(pure, new, [start for start, _ in numbers]))
    running = (
        substitution({_RUNNING: call(new, pure.coords, i)}, simplifying=False) for i in numbers.values()
    )
    new.definitions.append(like(update, new, [put(step) for put, (_, step) in zip(running, numbers)]))
    for stage, own in zip(stages, places):
        first = stage.definitions[0]
        stage.definitions = [like(first, stage, [call(new, first.coords, i) for i in own])]
    verify_stages([new, *stages], "reduce_with")
    return new
