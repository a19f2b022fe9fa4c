"""Turns a pipeline as it was written into one that can be compiled: with no probes and nothing undefined."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from pipe.errors import InputError
from pipe.graph.pipeline import Pipeline
from pipe.graph.stage import Stage
from pipe.ir.node import Node, Rewriter, const, with_args
from pipe.ir.ops import Op


def has_probes(stage: Stage) -> bool:
    return any(definition.probes for definition in stage.definitions)


def without_probes(pipeline: Pipeline) -> Pipeline:
    """Gives a pipeline with the same arguments and results, that prints and requires nothing at any point."""
    if not any(map(has_probes, pipeline.stages)):
        return pipeline
    copy = pipeline.copy()
    for stage in copy.stages:
        stage.definitions = [replace(definition, probes=()) for definition in stage.definitions]
    return copy.copy()


def with_initial_values(
    pipeline: Pipeline, of_output: Callable[[Stage, int, Sequence[Node]], Node] | None = None
) -> Pipeline:
    """Gives a value to each point that a pure definition left undefined.

    It is 0, unless `of_output` gives another from an output, the number of a value, and the coordinates.
    """
    if not any(stage.starts_undefined for stage in pipeline.stages):
        return pipeline
    copy = pipeline.copy()

    def rule(old: Node, args: tuple[Node, ...]) -> Node:
        if old.op != Op.INITIAL:
            return with_args(old, args)
        return (
            of_output(old.ref, old.attr, args)
            if of_output and old.ref in copy.outputs
            else const(0, old.type)
        )

    change = Rewriter(rule)
    for stage in copy.stages:
        stage.definitions, stage.starts_undefined = (
            [each.map_nodes(change) for each in stage.definitions],
            False,
        )
    return copy.copy()


def refuse_annotations(stages: Sequence[Stage], outputs: Sequence[Stage], what: str) -> None:
    """Raises an InputError if a pipeline needs Python around each call, which `what` cannot give it."""
    for stage in stages:
        for probe in (probe for definition in stage.definitions for probe in definition.probes):
            does = "requires something of Vars or pixels" if probe.stops else "prints"
            raise InputError(
                f"{probe.location}: {stage.name!r} {does}, which {what} cannot do; take that out"
                + ", or require only what depends on Params and sizes" * probe.stops
            )
    for stage in (stage for stage in outputs if stage.starts_undefined):
        raise InputError(
            f"the output {stage.name!r} starts as undef, which keeps what its array held, and {what} cannot "
            "do that; start it from a number, or from an input"
        )
