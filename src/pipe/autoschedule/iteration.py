"""What is decided for the loops of `pipe.iterate` before any scheduler sees them as ordinary stages."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator

from pipe.analysis.analysis import Analysis
from pipe.analysis.arguments import Arguments
from pipe.analysis.bounds import whole_pipeline
from pipe.analysis.reach import reach
from pipe.autoschedule.builder import Draft
from pipe.autoschedule.loop_tests import fuses_whole_test
from pipe.autoschedule.model import bytes_per_point, typical_numbers
from pipe.graph.iteration import Iteration, enclosing_loops, loops_of
from pipe.graph.pipeline import Pipeline
from pipe.graph.stage import Source, Stage
from pipe.ir.evaluate import Evaluator
from pipe.ir.node import depends_on_data, is_const, walk
from pipe.ir.ops import Op
from pipe.ir.types import BOOL, INDEX
from pipe.schedule.machine import Machine
from pipe.transforms.unroll_steps import can_unroll_steps, step_stages

_MOST_REPEATED = 2
"""The simple ops that a step may spend again on each read of what does not change, to save storing it."""
_LONG_COUNT, _SIDE, _MOST_GROWTH = 1 << 20, 2048, 8
_STEPS_PER_ROUND, _WIDEST_HALO = 4, 8
_LIGHT_STEP, _HEAVIEST_STEP = 16, 200
"""In simple ops for each point. One GPU kernel holds no more than two steps, unless they are light."""


def _work(stage: Stage) -> float:
    """Estimates the ops for a point of a stage, leaving out all that an edge rule or a cast does."""
    pure = stage.definitions[0]
    if stage.updates or len(pure.calls) > len(stage.types):
        return math.inf
    parts = (
        p for p in walk(pure.values, lambda p: bool(p.free)) if p.op not in (Op.CALL, Op.CAST, Op.SELECT)
    )
    return sum(p.op.info.cpu_cost for p in parts if depends_on_data(p) or p.type not in (INDEX, BOOL))


def _invariants(analysis: Analysis) -> Iterator[Stage]:
    """Yields the stages that a loop would compute anew in each step, and that are better stored before it.

    That leaves out any whose region is far larger than the state's, or grows with the count.
    """
    pipeline, bounds, numbers = analysis.pipeline, whole_pipeline(analysis), typical_numbers(analysis, _SIDE)
    counts = (part for loop in loops_of(pipeline.stages) for part in walk([loop.times]) if part.op == Op.ARG)
    evaluate = Evaluator(
        numbers | {p.attr: min(p.range[1], _LONG_COUNT) for p in counts if p.attr[0] == "param"}
    )

    def points(source: Source) -> int:
        return math.prod(int(evaluate(span.extent)) for span in bounds.needed[source].spans)

    states = [stage for stage in pipeline.stages if stage.role == "state"]
    most = _MOST_GROWTH * max(_SIDE, *map(points, states))
    around, runs_in = enclosing_loops(pipeline.stages), defaultdict[Source, set[Iteration | None]](set)
    spent: dict[Source, float] = defaultdict(float)
    for stage in reversed(pipeline.stages):
        inner = runs_in[stage] - {around.get(stage)} if stage.compute in (None, "inline") else set()
        work = spent[stage] + _work(stage) if inner else 0
        if work > _MOST_REPEATED and stage.compute is None and stage.store is None:
            reads = [
                r for c in pipeline.consumers[stage] for d in c.definitions for r in d.calls if r.ref is stage
            ]
            folds = not stage.sources() and all(map(is_const, (arg for read in reads for arg in read.args)))
            if not folds and stage.name not in analysis.read_anywhere and points(stage) <= most:
                yield stage
                inner, work = set(), 0
        for source in stage.sources():
            runs_in[source] |= inner | {around.get(stage)}
            spent[source] = max(spent[source], work)


def with_invariants_stored(pipeline: Pipeline, arguments: Arguments) -> tuple[Pipeline, dict[str, str]]:
    """Puts at the root the stages that loops read but do not change. It gives the reasons too, by name.

    This is no directive, since it holds under any schedule that does not itself place those stages.
    """
    if not loops_of(pipeline.stages):
        return pipeline, {}
    analysis, pipeline = Analysis(pipeline, arguments), pipeline.copy()
    names = {stage.name for stage in _invariants(analysis)} if loops_of(analysis.pipeline.stages) else set()
    for stage in (each for each in pipeline.stages if each.name in names):
        stage.compute = "root"
    return pipeline, dict.fromkeys(names, "stored before the loop that reads it, since no step changes it")


def _steps_per_round(draft: Draft, loop: Iteration, machine: Machine, side: int) -> int:
    """Chooses how many steps to chain. That pays where a step is local, and bound by memory or launches."""
    model, body, state = draft.model, step_stages(loop), loop.states[0]
    is_open = not any(each.directives or each.kind in ("scan", "scatter") for each in body)
    if not (can_unroll_steps(loop) and is_open) or state.dimensions < 2 or loop.margins:
        return 1
    if not fuses_whole_test(loop, machine):
        return 1  # The test would need the last step but one in memory.
    is_cached = (
        2 * model.points(state) * bytes_per_point(state) <= machine.cpu.cache_bytes * machine.cpu.cores
    )
    work = sum(map(model.work, body)) / model.points(state)
    if work > _HEAVIEST_STEP or (is_cached and not machine.gpu):
        return 1
    most = 2 if machine.gpu and work > _LIGHT_STEP else _STEPS_PER_ROUND
    halo = max(1, *reach(model.analysis, loop, typical_numbers(model.analysis, side))[:2])

    return int(min(most, 1 + _WIDEST_HALO // halo, loop.times.range[1]))


def unroll_loops(draft: Draft, machine: Machine, side: int) -> None:
    """Chains the steps of the loops that gain from it, so that the scheduler can fuse them in tiles."""
    lasts = {stage: stage.iteration for stage in draft.model.pipeline.stages if stage.iteration}
    counts = {
        s: _steps_per_round(draft, loop, machine, side) for s, loop in lasts.items() if not s.directives
    }
    if [draft.func(stage).unroll_steps(count) for stage, count in counts.items() if count > 1]:
        draft.refresh()
