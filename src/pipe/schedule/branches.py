"""Obeys `specialize`: gives each definition the loops of the branch that a variant's calls take."""

from __future__ import annotations

from dataclasses import replace

from pipe.analysis.arguments import Arguments
from pipe.graph.loops import LoopNest
from pipe.graph.pipeline import Pipeline
from pipe.ir.node import FALSE, TRUE


def _taken(nest: LoopNest, arguments: Arguments) -> LoopNest:
    """A variant that serves calls on both sides of a condition gets the loops outside the branches."""
    for condition, branch in nest.branches:
        holds = arguments.decide(condition)
        if holds is TRUE:
            return _taken(branch, arguments)
        if holds is not FALSE:
            break
    return replace(nest, branches=())


def with_branches_taken(pipeline: Pipeline, arguments: Arguments) -> Pipeline:
    if not any(each.nest.branches for stage in pipeline.stages for each in stage.definitions):
        return pipeline
    copy = pipeline.copy()
    for stage in copy.stages:
        stage.definitions = [replace(each, nest=_taken(each.nest, arguments)) for each in stage.definitions]
    return copy
