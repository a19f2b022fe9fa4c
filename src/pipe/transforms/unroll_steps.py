"""The rewrite behind `unroll_steps`: each round of a loop takes several steps.

The steps of a round are a chain of ordinary stages, which a schedule may fuse (temporal blocking). The new
copies come first in the chain. Where the count is no multiple of the steps in a round, some of them pass the
state through unchanged in the first round, so that the loop needs no second body for the remainder.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from pipe.graph.iteration import Iteration
from pipe.graph.pipeline import copy_stage, producers_first
from pipe.graph.stage import Stage, call, define
from pipe.graph.verify import verify_stages
from pipe.ir.node import Node, Rewriter, is_const, node
from pipe.ir.simplify import maximum, select


def step_stages(loop: Iteration) -> list[Stage]:
    """Lists the stages of a step that depend on the state or the counter, producers first."""
    varying: dict[Any, None] = dict.fromkeys([*loop.states, loop.counter])
    for stage in producers_first(loop.nexts, Stage.sources):
        if stage in loop.nexts or not varying.keys().isdisjoint(stage.sources()):
            varying[stage] = None
    return list(varying)[len(loop.states) + 1 :]


def can_unroll_steps(loop: Iteration) -> bool:
    is_plain = not any(stage.iteration or stage.extern for stage in step_stages(loop))
    return is_plain and len(loop.states) == 1 and (loop.is_absorbing or not loop.flags)


def _redirection(sources: Mapping[Any, Stage]) -> Rewriter:
    def rule(old: Node, args: tuple[Node, ...]) -> Node:
        return node(old.op, old.type, args, old.attr, sources.get(old.ref, old.ref))

    return Rewriter(rule, lambda value: not value.free.isdisjoint(sources))


def _scalar(name: str, value: Node) -> Stage:
    stage = Stage(name, compute="inline")
    stage.definitions.append(define(stage, [], [value]))
    return stage


def unroll_steps(last: Stage, steps: int) -> list[Stage]:
    """Makes each round of the loop that ends in `last` take so many steps, and gives the copies it made."""
    loop, made = last.iteration, []
    assert loop is not None
    (state,), (new,), body = loop.states, loop.nexts, step_stages(loop)
    times = maximum(loop.times, 0)
    rounds, skipped = (times - 1) // steps + 1, (0 - times) % steps
    counter = _scalar(f"{loop.name}_round", rounds)
    counter.role, latest = "counter", state
    for j in range(steps):
        number = call(counter, []) * steps + (j - skipped)
        sources: dict[Any, Stage] = {state: latest}
        if loop.counter:
            sources[loop.counter] = _scalar(f"{loop.counter.name}_{j}", maximum(number, 0))
        if j == steps - 1:
            # A round that ends where it began may be a cycle, so the test is of its last step alone.
            for stage in dict.fromkeys([*body, *(each for flags in loop.flags for each in flags.sources())]):
                assert isinstance(stage, Stage)
                stage.definitions = [each.map_nodes(_redirection(sources)) for each in stage.definitions]
            break
        sources |= {s: replace(s.copy(), name=f"{s.name}_{j}", role=None, directives=[]) for s in body}
        for stage in body:
            copy_stage(stage, sources, _redirection(sources))
            sources[stage].directives.clear()
        made += [sources[stage] for stage in body]
        before, latest = latest, sources[new]
        latest.compute = None
        if not (is_const(skipped) and skipped.attr <= j):
            point, stepped, latest = new.definitions[0].coords, latest, Stage(f"{loop.name}_after_{j}")
            pairs = ((call(stepped, point, i), call(before, point, i)) for i in range(len(new.types)))
            latest.definitions.append(define(latest, point, [select(number >= 0, *pair) for pair in pairs]))
            made.append(latest)
    last.iteration = replace(loop, times=rounds, counter=counter)
    verify_stages([*made, *body], "unroll_steps")
    return made
