"""Copies stages without their directives. A gradient reads them in new places, where those need not hold."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from weakref import WeakKeyDictionary

from pipe.graph.stage import Stage, define
from pipe.ir.node import Node, Rewriter, node

_originals: WeakKeyDictionary[Stage, Stage] = WeakKeyDictionary()


def original_of(stage: Stage) -> Stage:
    """Gives the user's stage that this one is a copy of, or else the stage itself."""
    return _originals.get(stage, stage)


def unscheduled(stages: Sequence[Stage]) -> dict[Stage, Stage]:
    """Maps each stage to one with the same values and no directives: itself, if none of them has any."""
    if not any(stage.directives or any(each.wrappers for each in stage.sources()) for stage in stages):
        return {stage: stage for stage in stages}
    copies = {
        stage: replace(stage.copy(), directives=[], store=None, storage_order=None, folds={}, memory="Auto")
        for stage in stages
    }

    def rule(old: Node, args: tuple[Node, ...]) -> Node:
        return node(old.op, old.type, args, old.attr, copies.get(old.ref, old.ref))

    change = Rewriter(rule, lambda part: bool(part.free))
    for stage, copy in copies.items():
        _originals[copy] = original_of(stage)
        copy.compute, copy.shader = "root" if stage.packed else None, stage.packed
        moved = (definition.map_nodes(change) for definition in stage.definitions)
        copy.definitions = [
            define(copy, d.coords, d.values, d.domain, d.predicate, d.location) for d in moved
        ]
    return copies
