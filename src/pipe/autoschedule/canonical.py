"""Reorders the dimensions of a pipeline's stages and images, for a scheduler to reason about.

The result is never compiled. Directives name Vars, so those that suit it apply to the original too.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from pipe.analysis.arguments import Arguments, Fact, Key
from pipe.autoschedule.model import Model
from pipe.graph.pipeline import Pipeline
from pipe.graph.stage import Source
from pipe.ir.node import Node, Rewriter, node
from pipe.ir.ops import Op

Orders = Mapping[str, Sequence[int]]
"""For some stages and images, by name, the old number of each dimension in the new order."""
_T = TypeVar("_T")


def _renumbered(by_dimension: Mapping[int, _T], order: Sequence[int]) -> dict[int, _T]:
    return {order.index(d): value for d, value in by_dimension.items()}


def reordered_pipeline(pipeline: Pipeline, orders: Orders) -> Pipeline:
    def rule(old: Node, args: tuple[Node, ...]) -> Node:
        attr, order = old.attr, orders.get(old.ref.name) if old.op in (Op.CALL, Op.SIZE) else None
        if order and old.op == Op.CALL:
            args = tuple(args[d] for d in order)
        elif order:
            attr = attr[0], order.index(attr[1])
        return node(old.op, old.type, args, attr, old.ref, old.limits)

    copy, change = pipeline.copy(), Rewriter(rule)
    sources: list[Source] = [*copy.images, *copy.stages]
    for source in sources:
        order = orders.get(source.name, range(source.dimensions))
        bounds = {d: (change(low), change(extent)) for d, (low, extent) in source.bounds.items()}
        source.bounds, source.estimates = _renumbered(bounds, order), _renumbered(source.estimates, order)
    for stage in copy.stages:
        order = orders.get(stage.name, range(stage.dimensions))
        stage.definitions = [
            replace(
                each, coords=tuple(each.coords[d] for d in order), pure=tuple(each.pure[d] for d in order)
            ).map_nodes(change)
            for each in stage.definitions
        ]
    return copy


def reordered_arguments(model: Model, orders: Orders) -> Arguments:
    """Gives the facts of a model's call for the reordered pipeline, whose arrays keep their typical sizes."""

    def moved(key: Key) -> Key:
        has_dimension = key[0] in ("extent", "min", "buffer_extent", "stride", "estimate")
        return (*key[:-1], orders[key[1]].index(key[-1])) if has_dimension and key[1] in orders else key

    facts: dict[Key, Any] = dict(model.analysis.arguments.facts)
    arrays: list[Source] = [*model.pipeline.images, *model.pipeline.outputs]
    for array in (each for each in arrays if each.name in orders):
        for d in range(array.dimensions):
            facts["estimate", array.name, d] = "about", model.number("extent", array.name, d)
    new: list[tuple[Key, Fact]] = [
        (moved(key), (kind, moved(value) if kind == "same as" else value))
        for key, (kind, value) in facts.items()
    ]
    return Arguments(tuple(new))
