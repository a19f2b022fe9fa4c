"""Gives the costly arithmetic that many points share a stage of its own, which the search may then store."""

from __future__ import annotations

import math

from pipe.analysis.redundancy import Redundancies, Redundancy
from pipe.autoschedule.builder import Draft
from pipe.autoschedule.factoring import feeds_an_index
from pipe.autoschedule.model import Model
from pipe.graph.iteration import enclosing_loops
from pipe.graph.stage import Definition, Stage

_LEAST_INVARIANT, _LEAST_WORK = 12, 1 << 18
"""In simple ops: for a point, and for a whole definition."""
_LEAST_SHARING, _FEWEST_USES = 1.9, 8
_MOST_STAGES = 48
"""For one definition, since each takes time to compile."""


def _pays(model: Model, definition: Definition, found: Redundancy, var: str) -> bool:
    extents, spans = model.extents(definition), model.bounds.scopes[definition].spans
    if var not in found.variables:
        return found.saving >= _LEAST_INVARIANT and extents[var] >= _FEWEST_USES
    uses = len(found.parts) * math.prod(extents[name] for name in found.variables)
    return uses >= _LEAST_SHARING * model.count(
        model.span(spans, *each) for each in zip(*found.parts.values())
    )


def _hoist_from(draft: Draft, stage: Stage, number: int) -> list[Stage]:
    model, definition, written = draft.model, stage.definitions[number], draft.func(stage)._stage
    cost, made = model.costs[definition], list[Stage]()
    if cost < _LEAST_INVARIANT or cost * math.prod(model.extents(definition).values()) < _LEAST_WORK:
        return []
    for var in model.long_vars(definition):
        while len(made) < _MOST_STAGES:
            found = Redundancies(written, written.definitions[number]).largest(var)
            if not found or not _pays(model, definition, found, var) or feeds_an_index(draft, stage):
                break
            made.append(draft.loops(stage, definition).hoist(var)._stage)
    return made


def hoist_shared_work(draft: Draft) -> None:
    stages = draft.model.pipeline.stages
    in_loops = enclosing_loops(stages)
    free = [s for s in stages if not (s.is_opaque or s in in_loops or draft.is_kept(s))]
    if [new for s in free for number in range(len(s.definitions)) for new in _hoist_from(draft, s, number)]:
        draft.refresh()
