"""Finds the stages in a consumer's loop whose size there depends on a Param that has no known limit."""

from __future__ import annotations

from collections.abc import Iterator

from pipe.analysis.analysis import Analysis
from pipe.analysis.bounds import Scope, infer, reads
from pipe.analysis.inequalities import upper_bound
from pipe.analysis.regions import Interval, Region
from pipe.graph.pipeline import Pipeline
from pipe.graph.stage import Level, Source, Stage, coordinate
from pipe.ir.node import TRUE, Node, walk
from pipe.ir.ops import Op
from pipe.ir.types import INDEX

_LONGEST = 1 << 13


def _read_for_one_point(analysis: Analysis, level: Level) -> Iterator[tuple[Source, Region]]:
    """Yields what the smallest iteration of a loop would read."""
    for definition in level.stage.definitions:
        if loop := definition.nest.find(level.var):
            around = definition.nest.loops[definition.nest.loops.index(loop) :]
            names = [*filter(None, definition.pure), *(axis.name for axis in definition.domain)]
            spans = {name: Interval(*[coordinate(name, INDEX)] * 2) for name in names}
            if not any(each.reduces for each in around):
                spans |= {axis.name: Interval.starting(axis.min, axis.extent) for axis in definition.domain}
            yield from (r for r in reads(analysis, definition, Scope(spans, TRUE)) if r[0] is not level.stage)


def _is_unsized(extent: Node) -> bool:
    uses_a_param = any(part.op == Op.ARG and part.attr[0] == "param" for part in walk([extent]))
    return uses_a_param and upper_bound(extent) > _LONGEST


def unsized_dimensions(analysis: Analysis, by_hand: Pipeline, has_gpu: bool) -> dict[Stage, set[int]]:
    """Gives those dimensions, for each stage that the user placed and that may need a constant size."""
    stages, found = analysis.pipeline.stages, {}
    placed = {stage.name for stage in by_hand.stages if isinstance(stage.compute, Level)}
    for stage in stages if by_hand.parameters else ():
        level = stage.compute
        if (
            stage.name in placed
            and (has_gpu or stage.folds)
            and isinstance(level, Level)
            and level.stage in stages
        ):
            region = infer(analysis, _read_for_one_point(analysis, level), stages).computed.get(stage)
            found[stage] = {d for d, s in enumerate(region.spans if region else ()) if _is_unsized(s.extent)}
    return found
