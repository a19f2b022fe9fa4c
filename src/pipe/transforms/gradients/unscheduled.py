"""Copies stages without their directives. A gradient reads them in new places, where those need not hold."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from weakref import WeakKeyDictionary

from pipe.graph.annotations import has_probes
from pipe.graph.pipeline import copy_stage
from pipe.graph.stage import Stage, define
from pipe.ir.node import Node, Rewriter, const, node
from pipe.ir.ops import Op

_originals: WeakKeyDictionary[Stage, Stage] = WeakKeyDictionary()


def original_of(stage: Stage) -> Stage:
    """Gives the user's stage that this one is a copy of, or else the stage itself."""
    return _originals.get(stage, stage)


def plain_copies(stages: Sequence[Stage], stand_ins: Mapping[Stage, Stage]) -> dict[Stage, Stage]:
    """Copies stages without their directives. The copies read each other, and some stand-ins for the rest."""
    copies = {stage: stage.copy() for stage in stages}
    sources = {**stand_ins, **copies}

    def rule(old: Node, args: tuple[Node, ...]) -> Node:
        if old.op == Op.INITIAL:
            return const(0, old.type)
        return node(
            old.op, old.type, args, old.attr, sources.get(old.ref, old.ref) if old.op == Op.CALL else old.ref
        )

    change = Rewriter(rule)
    for stage, copy in copies.items():
        copy_stage(stage, sources, change)
        copy.definitions = [
            define(copy, d.coords, d.values, d.domain, d.predicate, d.location) for d in copy.definitions
        ]
        copy.directives, copy.store, copy.storage_order, copy.memory = [], None, None, "Auto"
        copy.folds, copy.extents, copy.starts_undefined = {}, {}, False
        if not stage.packed and not stage.role:
            copy.compute, copy.shader = None, False
    return copies


def _is_plain(stage: Stage) -> bool:
    has_wrappers = any(source.wrappers for source in stage.sources())
    return not (
        stage.directives or stage.extents or stage.starts_undefined or has_probes(stage) or has_wrappers
    )


def unscheduled(stages: Sequence[Stage]) -> dict[Stage, Stage]:
    """Maps each stage to one with the same values and nothing else: itself, if they are all like that."""
    if all(map(_is_plain, stages)):
        return {stage: stage for stage in stages}
    copies = plain_copies(stages, {})
    _originals.update({copy: original_of(stage) for stage, copy in copies.items()})
    return copies
