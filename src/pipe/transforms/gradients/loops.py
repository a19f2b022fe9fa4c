"""Differentiates a counted loop, by another loop that takes its steps from the last to the first."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from pipe.errors import DefinitionError
from pipe.graph.iteration import Iteration, Role
from pipe.graph.pipeline import producers_first
from pipe.graph.stage import Stage, call
from pipe.ir.node import Node, const, is_const
from pipe.ir.ops import Op
from pipe.ir.simplify import cast, compare, make, maximum, minimum, select
from pipe.ir.types import F32, I32
from pipe.transforms.gradients.contributions import Contribution, Variable, unchanged
from pipe.transforms.gradients.stages import Adjoint, Adjoints, pure_coords, pure_stage, var_names
from pipe.transforms.gradients.symbols import Symbols
from pipe.transforms.gradients.unscheduled import plain_copies

Bounds = Mapping[int, tuple[Node, Node]]
StepAdjoints = Callable[[Mapping[tuple[Stage, int], Adjoint], set[Stage], bool], Mapping[Variable, Adjoints]]
"""Takes some adjoints back through a step's stages, and gives those of what the step reads.

Its last argument is whether the loops in the step may be cut into rounds.
"""

_MOST_KEPT_AT_ONCE = 8


def _bounded(name: str, values: Sequence[Node], bounds: Bounds, role: Role | None = None) -> Stage:
    stage = pure_stage(name, values, var_names(len(bounds)))
    stage.bounds, stage.role, stage.compute = dict(bounds), role, "root" if role else None
    return stage


def _values(stage: Stage, *more: Node) -> list[Node]:
    """Reads each value of a stage at the usual Vars, and then at these coordinates."""
    at = [*pure_coords(stage.dimensions - len(more)), *more]
    return [call(stage, at, i) for i in range(len(stage.types))]


def _start(state: Stage, name: str) -> Stage:
    """Makes the state of a new loop that starts where that of another does."""
    stage = pure_stage(name, state.definitions[0].values, state.vars)
    stage.bounds, stage.role, stage.compute = dict(state.bounds), "state", "root"
    return stage


def _counter(name: str, times: Node) -> Stage:
    stage = pure_stage(f"{name}_i", [times], [])
    stage.role, stage.compute = "counter", "inline"
    return stage


def _closed(name: str, counter: Stage, steps: Mapping[Stage, Sequence[Node]]) -> list[Stage]:
    """Makes the loop that gives each state these new values, and returns its results."""
    nexts = tuple(_bounded(f"{s.name}_next", values, s.bounds, "next") for s, values in steps.items())
    loop = Iteration(name, "", counter.definitions[0].values[0], tuple(steps), nexts, counter)
    lasts = [_bounded(f"{s.name}_last", _values(new), s.bounds, "last") for s, new in zip(steps, nexts)]
    for number, last in enumerate(lasts):
        last.iteration = replace(loop, number=number)
    return lasts


def _step(loop: Iteration, states: Sequence[Stage], number: Node) -> tuple[list[Stage], set[Stage]]:
    """Copies a loop's step to work on other states. It gives the results, and all of the copies."""
    stages = producers_first(loop.nexts, Stage.sources)
    stand_ins: dict[Stage, Stage] = dict(zip(loop.states, states))
    if loop.counter:
        stand_ins[loop.counter] = pure_stage(loop.counter.name, [number], [])
    varying, count = {*stand_ins, *loop.nexts}, 0
    while count < len(varying):
        count = len(varying)
        for stage in stages:
            if not varying.isdisjoint(stage.sources()):
                # A loop within the step is copied whole, even where it starts from something fixed.
                inner = stage.iteration
                varying |= {stage, *(filter(None, (*inner.parts, inner.counter)) if inner else ())}
    copies = plain_copies([each for each in stages if each in varying and each not in stand_ins], stand_ins)
    for new in loop.nexts:
        copies[new].role = copies[new].compute = None
    return [copies[new] for new in loop.nexts], set(copies.values())


def _history(loop: Iteration) -> list[Stage]:
    """Runs a loop again, and keeps each state as it was before each step, along one more dimension."""
    name = f"{loop.name}_again"
    counter, states = _counter(name, loop.times), [_start(state, f"{name}_state") for state in loop.states]
    steps = dict(zip(states, map(_values, _step(loop, states, call(counter, []))[0])))
    for state in states:
        bounds = {**state.bounds, state.dimensions: (const(0, I32), maximum(loop.times, 1))}
        kept = _bounded(f"{loop.name}_history", [const(0, type) for type in state.types], bounds, "state")
        is_now = compare(Op.EQ, pure_coords(kept.dimensions)[-1], call(counter, []))
        steps[kept] = [select(is_now, new, old) for new, old in zip(_values(state), _values(kept))]
    return _closed(name, counter, steps)[len(states) :]


def _in_rounds(loop: Iteration) -> Iteration:
    """Rewrites a loop of n steps as about sqrt(n) rounds of as many, so that its history is short."""
    root = make(Op.SQRT, F32, cast(F32, maximum(loop.times, 1)))
    length, name = cast(I32, make(Op.CEIL, F32, root)), f"{loop.name}_round"
    rounds, steps = _counter(name, (loop.times - 1) // length + 1), _counter(loop.name, length)
    outer = [_start(state, f"{name}_state") for state in loop.states]
    inner = [_bounded(old.name, _values(new), old.bounds, "state") for old, new in zip(loop.states, outer)]
    number = call(rounds, []) * length + call(steps, [])
    results = _step(loop, inner, maximum(minimum(number, loop.times - 1), 0))[0]
    taken = {
        state: [select(number < loop.times, new, old) for new, old in zip(_values(result), _values(state))]
        for state, result in zip(inner, results)
    }
    whole = _closed(name, rounds, dict(zip(outer, map(_values, _closed(loop.name, steps, taken)))))
    assert whole[0].iteration is not None
    return whole[0].iteration


def through_loop(
    symbols: Symbols, loop: Iteration, adjoints: Sequence[Adjoints], through_step: StepAdjoints, may_cut: bool
) -> list[Contribution]:
    """Takes the adjoints of a loop's results to its start, and to all else that its step reads."""
    if loop.flags:
        raise DefinitionError(
            f"{loop.label} cannot be differentiated, because `until` makes its length depend on the data; "
            "give it only `times`"
        )
    is_long = not is_const(loop.times) or loop.times.attr > _MOST_KEPT_AT_ONCE
    parts, needs_history = _reversed(symbols, loop, loop.states, adjoints, through_step, may_cut)
    if needs_history and is_long and may_cut:
        return _reversed(symbols, _in_rounds(loop), loop.states, adjoints, through_step, False)[0]
    return parts


def _reversed(
    symbols: Symbols,
    loop: Iteration,
    starts: Sequence[Stage],
    adjoints: Sequence[Adjoints],
    through_step: StepAdjoints,
    may_cut: bool,
) -> tuple[list[Contribution], bool]:
    """Makes the backward loop. It also tells whether that needs the states of the forward one."""
    name = f"d_{loop.name}"
    counter = _counter(name, loop.times)
    number = maximum(loop.times - 1 - call(counter, []), 0)
    history = _history(loop)
    olds = [
        _bounded(state.name, _values(kept, number), state.bounds) for state, kept in zip(loop.states, history)
    ]
    news, body = _step(loop, olds, number)

    carried: list[tuple[Variable, int, Adjoint]] = []
    seeds, of_old = {}, {}
    for start, old, new, given in zip(starts, olds, news, adjoints):
        box = tuple(symbols.span(*old.bounds[d]) for d in range(old.dimensions))
        for i, type in enumerate(old.types):
            if type.is_float():
                value = cast(type, given[i].over(symbols, box)) if i in given else const(0, type)
                state = _bounded(f"{name}_state", [value], old.bounds, "state")
                seeds[new, i] = of_old[old, i] = Adjoint(state, box, has_holes=True)
                carried.append((start, i, seeds[new, i]))
    found = through_step(seeds, body, may_cut)
    steps = {
        each.stage: [
            cast(
                each.type,
                found[old][i].over(symbols, each.box) if i in found.get(old, ()) else const(0, each.type),
            )
        ]
        for (old, i), each in of_old.items()
    }
    # What is the same at every step gets the sum of its adjoints.
    for variable in (each for each in found if each not in olds):
        for i, adjoint in found[variable].items():
            bounds = {
                d: (symbols.written(s.low), symbols.written(s.extent)) for d, s in enumerate(adjoint.box)
            }
            state = _bounded(f"d_{variable.name}_total", [const(0, adjoint.type)], bounds, "state")
            steps[state] = [_values(state)[0] + adjoint.over(symbols, adjoint.box)]
            carried.append((variable, i, Adjoint(state, adjoint.box, has_holes=True)))
    lasts = _closed(name, counter, steps)
    parts = [
        unchanged(variable, Adjoint(last, adjoint.box, has_holes=True), i)
        for (variable, i, adjoint), last in zip(carried, lasts)
    ]
    return parts, not set(history).isdisjoint(producers_first(lasts, Stage.sources))
