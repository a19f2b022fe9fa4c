"""Runs a counted loop chunk by chunk: each chunk repeats the step on a window with wide enough margins."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from pipe.analysis.reach import reach
from pipe.errors import LimitError
from pipe.graph.inputs import Parameter
from pipe.graph.iteration import Iteration
from pipe.graph.pipeline import Pipeline
from pipe.ir.node import node
from pipe.ir.ops import Op
from pipe.ir.types import I32
from pipe.runtime.chunked.grids import Grids
from pipe.runtime.partition.survey import Survey

_TYPICAL_MARGIN, _WIDEST_MARGIN = 16, 1 << 28


def _margin_names(loop: Iteration) -> list[str]:
    """Names the Params that hold a loop's margins. A loop that no window can serve has none."""
    ranks = {state.dimensions for state in loop.states}
    count = 0 if loop.flags or len(ranks) > 1 else ranks.pop()
    return [f"$margin {d} of {loop.states[0].name}" for d in range(count)]


def with_margins(pipeline: Pipeline) -> tuple[Pipeline, dict[str, int]]:
    """Copies a pipeline, with new Params for its loops' margins. It gives a first value for each too."""
    copy, params = pipeline.copy(), dict[str, Parameter]()
    for stage in copy.stages:
        if loop := stage.iteration:
            names = _margin_names(loop)
            own = [params.setdefault(n, Parameter(n, I32, min=0, estimate=_TYPICAL_MARGIN)) for n in names]
            stage.iteration = replace(loop, margins=tuple(node(Op.PARAM, I32, ref=each) for each in own))
    return copy.copy(), dict.fromkeys(params, 0)


def margins(survey: Survey, loop: Iteration) -> dict[str, int]:
    """Gives the values of a loop's margins. Those of any loops inside it must be in `survey` already."""
    steps, names = max(survey.evaluate(loop.times), 0), _margin_names(loop)
    distances = reach(survey.analysis, loop, survey.evaluate.known) if names else []
    return {name: min(steps * distance, _WIDEST_MARGIN) for name, distance in zip(names, distances)}


def unsplittable(loop: Iteration, cause: str) -> LimitError:
    return LimitError(
        f"{loop.label} cannot be split into chunks, because {cause}; chunks suit a loop with a count, whose "
        "step reads only nearby points, so change the loop, or rechunk the input into one chunk"
    )


def check_loop(survey: Survey, loop: Iteration, grids: Mapping[str, Grids]) -> None:
    """Raises a LimitError if a loop covers several chunks, and each would have to compute all of it."""
    cut = [(d, grid) for part in loop.parts for d, grid in enumerate(grids[part.name]) if grid]
    if cut and loop.flags:
        raise unsplittable(loop, "its until looks at the whole image")
    if cut and not loop.margins:
        raise unsplittable(loop, "its states differ in rank")
    distances = reach(survey.analysis, loop, survey.evaluate.known) if cut else []
    for d, grid in cut:
        extent = survey.evaluate(loop.nexts[0].bounds[d][1])
        if distances[d] > max(grid.step, 1) or distances[d] >= extent - 1 > grid.step:
            along = loop.nexts[0].vars[d]
            raise unsplittable(loop, f"its step reads the state up to {distances[d]} points away in {along}")
