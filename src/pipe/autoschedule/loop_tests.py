"""Fuses the test that ends a loop into its step, which then sets the loop's flag as it goes.

A separate test would read the old and the new state from memory once more.
"""

from __future__ import annotations

from dataclasses import replace

from pipe.graph.iteration import Iteration, loops_of
from pipe.graph.pipeline import Pipeline, producers_first
from pipe.graph.stage import Flag, Level, Stage, at_point, call, define
from pipe.ir.node import FALSE, Node, Rewriter, walk, with_args
from pipe.ir.ops import Op
from pipe.schedule.machine import Machine


def _as_flag(loop: Iteration, flags: Stage) -> tuple[Stage, Flag] | None:
    """Gives the "next" that can set some flags, and how. It must be read only at the point that is tested."""
    if not flags.updates or flags.directives:
        return None
    (unsettled,), later = flags.sources(), set(loop.nexts)
    assert isinstance(unsettled, Stage)
    for stage in (behind := producers_first([unsettled], Stage.sources)):
        later.update([stage] * (not later.isdisjoint(stage.sources())))
    between = later.difference(loop.nexts)
    hosts = {stage.compute.stage for stage in behind if isinstance(stage.compute, Level)}
    if hosts & {flags, *between} or any(s.updates or s.directives or s.role or s.extern for s in between):
        return None

    def rule(old: Node, args: tuple[Node, ...]) -> Node:
        if old.op != Op.CALL or old.ref not in between:
            return with_args(old, args)
        return at_point(with_args(old, args))(inlined(old.ref.definitions[0].values[old.attr]))

    inlined = Rewriter(rule)
    for new in (each for each in loop.nexts if not each.updates and each.bounds == unsettled.bounds):
        point = new.definitions[0].coords
        condition = inlined(call(unsettled, point))
        reads = {(part.ref, part.args) for part in walk([condition]) if part.ref in later}
        if reads == {(new, point)}:
            return new, Flag(call(flags, []), condition)
    return None


def _fusable(loop: Iteration, machine: Machine) -> list[tuple[Stage, Stage, Flag]]:
    # On a GPU, clearing a flag is a launch in each step, which costs more than a test that is seldom made.
    if machine.shaders or (machine.gpu and loop.is_absorbing):
        return []
    return [(flags, *found) for flags in loop.flags if (found := _as_flag(loop, flags))]


def fuses_whole_test(loop: Iteration, machine: Machine) -> bool:
    return len(_fusable(loop, machine)) == len(loop.flags)


def with_tests_fused(pipeline: Pipeline, machine: Machine) -> Pipeline:
    """Fuses the tests that go point by point. This is no directive, since it holds under any schedule."""
    if not any(_fusable(loop, machine) for loop in loops_of(pipeline.stages)):
        return pipeline
    pipeline = pipeline.copy()
    for flags, new, flag in [each for loop in loops_of(pipeline.stages) for each in _fusable(loop, machine)]:
        location = flags.definitions[0].location
        flags.definitions, flags.bounds = [define(flags, [], [FALSE], location=location)], {}
        new.definitions[0] = replace(new.definitions[0], flag=flag)
    return pipeline.copy()
