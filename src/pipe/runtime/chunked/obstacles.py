"""Finds what keeps a pipeline from running chunk by chunk: something to run first, or else an error."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

from pipe.autoschedule.factoring import reassociable_reduction
from pipe.errors import LimitError
from pipe.graph.iteration import enclosing_loops
from pipe.graph.stage import Stage
from pipe.runtime.chunked.grids import Grid, Grids, Probe, finest
from pipe.runtime.chunked.loops import check_loop, unsplittable
from pipe.runtime.partition.bisection import Box
from pipe.runtime.partition.survey import Survey


@dataclass(frozen=True)
class Obstacle:
    """A definition to run first: an update over many chunks, or a pure one that wraps around the image."""

    stage: str
    number: int
    box: Box
    grids: Grids
    domain: dict[str, list[range]]
    """The parts of each RVar that runs across chunks."""
    limits: dict[int, tuple[int, int]]


def first_obstacle(survey: Survey, grids: dict[str, Grids], strict: bool) -> Obstacle | None:
    """Adds to `grids`, which has those of the inputs, those of each stage that comes before it."""
    around = enclosing_loops(survey.analysis.pipeline.stages)
    for stage in survey.analysis.pipeline.stages:
        grids[stage.name], loop = [None] * stage.dimensions, around.get(stage)
        if stage.iteration:
            check_loop(survey, stage.iteration, grids)
        box = survey.box(survey.bounds.computed[stage])
        for number, definition in enumerate(stage.definitions):
            if box is None or not survey.evaluate(survey.bounds.scopes[definition].used):
                continue
            probe = Probe(survey, definition, grids)
            own = [finest(list(probe.grids_of(name))) for name in definition.pure]
            original = next(s for s in survey.analysis.original.stages if s.name == stage.name)
            rvars = [axis.name for axis in definition.domain]
            regroups = rvars and reassociable_reduction(original, original.definitions[number], strict)
            split = _across_chunks(probe, stage, rvars) if regroups and not loop else {}
            if loop and any(probe.fixed_part(i, rvars) > max(i.grid.step, 1) for i in probe.indices):
                raise unsplittable(loop, f"in each step, one point of {stage.name!r} depends on many chunks")
            _check_reads(probe, original, number, set(rvars) - set(split), strict)
            if split:
                domain = {name: grid.split(probe.spans[name], len(split)) for name, grid in split.items()}
                return Obstacle(stage.name, number, box, own, domain, survey.limits(stage))
            if not stage.updates and not stage.packed and not loop:
                torn = [
                    grid and replace(grid, tears=probe.tears(v, grid)) for v, grid in zip(stage.vars, own)
                ]
                if any(grid and grid.tears for grid in torn):
                    return Obstacle(stage.name, number, box, torn, {}, survey.limits(stage))
            grids[stage.name] = [finest([*filter(None, pair)]) for pair in zip(grids[stage.name], own)]
    return None


def _across_chunks(probe: Probe, stage: Stage, rvars: Collection[str]) -> Mapping[str, Grid]:
    """Finds the RVars that visit the same chunks for every point of the stage, unlike a stencil's."""
    names = {
        name
        for index in probe.indices
        if index.source is not stage and probe.fixed_part(index, rvars) > 1
        for name in index.variables
    }
    return {name: grid for name in rvars if name in names and (grid := finest(list(probe.grids_of(name))))}


def _check_reads(probe: Probe, stage: Stage, number: int, sweeping: Collection[str], strict: bool) -> None:
    for index in probe.indices:
        if probe.fixed_part(index, sweeping) <= max(index.grid.step, 1):
            continue
        source, definition = index.source, stage.definitions[number]
        along = source.vars[index.dimension] if isinstance(source, Stage) else _name_of(index.dimension)
        whole = f"rechunk the input so that one chunk spans all of {along}"
        if probe.fixed_part(index, ()) > max(index.grid.step, 1):
            cause = f"one point may read {source.name!r} anywhere along {along}"
            way_out = f"clamp the index to the point's neighbourhood, or {whole}"
        elif strict and reassociable_reduction(stage, definition, False) and source.name != stage.name:
            cause = f"strict=True keeps the order of its float arithmetic along {along}"
            way_out = f"drop strict, reduce in integers, or {whole}"
        else:
            cause, way_out = f"its update runs along all of {along}, one step after another", whole
        where = definition.location and f"{definition.location}: "
        raise LimitError(f"{where}{stage.name!r} cannot be split into chunks, because {cause}; {way_out}")


def _name_of(dimension: int) -> str:
    return "xy"[dimension] if dimension < 2 else f"dimension {dimension}"
