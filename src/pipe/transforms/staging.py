"""Moves a stage's definitions to a new stage, as `staged` and `block_scan` do."""

from __future__ import annotations

from collections.abc import Sequence

from pipe.graph.stage import Definition, Stage, call, define
from pipe.graph.verify import verify_stages
from pipe.ir.node import Node, Rewriter, node


def moved_to(stage: Stage, definitions: Sequence[Definition], name: str) -> Stage:
    """Makes a new stage of some of another's definitions, with their reads of themselves redirected."""
    new = Stage(name)

    def rule(old: Node, args: tuple[Node, ...]) -> Node:
        return node(old.op, old.type, args, old.attr, new if old.ref is stage else old.ref, old.limits)

    change = Rewriter(rule, lambda value: stage in value.free)
    new.definitions = [definition.map_nodes(change) for definition in definitions]
    return new


def staged(stage: Stage, name: str) -> Stage:
    """Moves a stage's definitions to a new stage, which is returned, and makes it a copy of that."""
    new = moved_to(stage, stage.definitions, name)
    coords = stage.definitions[0].coords
    values = [call(new, coords, i) for i in range(len(new.types))]
    stage.definitions = [define(stage, coords, values, location=new.definitions[0].location)]
    verify_stages([new, stage], "staged")
    return new
