"""Separates reductions over windows, so that one of `n` by `n` takes `2 * n` steps for each point."""

from __future__ import annotations

from pipe.analysis.regions import Interval
from pipe.autoschedule.builder import Draft
from pipe.autoschedule.factoring import feeds_an_index, reassociable_reduction
from pipe.autoschedule.model import Model
from pipe.graph.stage import Definition, Stage, coordinate
from pipe.ir.node import walk
from pipe.ir.ops import Op
from pipe.lang.func import Func
from pipe.schedule.machine import Machine
from pipe.transforms.separate import Place, Separation, as_separation

_FEWEST_STEPS, _FEWEST_STEPS_ON_A_GPU = 16, 49
"""A smaller window is written out, and its neighbours share its loads anyway."""
_LEAST_SHARING = 2
_SHORTEST_IN_BLOCKS, _LONGEST_BLOCK = 20, 25


class _Window:
    """A reduction that is being taken apart, from its outermost RVar in."""

    def __init__(self, model: Model, func: Func, update: Definition) -> None:
        self._model, self._func, self._spans = model, func, dict(model.bounds.scopes[update].spans)

    def _extent(self, name: str) -> int:
        return self._model.extent(self._spans[name])

    def _span(self, place: Place) -> Interval:
        return self._model.span(self._spans, place.at(coordinate(place.rvar)))

    def _pays(self, found: Separation) -> bool:
        parts = walk([found.sliding], lambda part: part.op != Op.CALL and bool(part.free))
        has_work = len(self._func._stage.updates[0].domain) > 1 or any(part.op != Op.CAST for part in parts)
        uses = self._extent(found.place.var) * self._extent(found.place.rvar)
        return has_work and uses >= _LEAST_SHARING * self._model.extent(self._span(found.place))

    def _shrinks(self, place: Place) -> bool:
        """Whether neighbouring windows lie more than a point apart."""
        reach = self._extent(place.var) + self._extent(place.rvar)
        return self._model.extent(self._span(place)) > reach

    def _best_place(self) -> Place | None:
        """In a shrinking, the innermost RVar's strided reads come last, when there are fewest rows."""
        stage = self._func._stage
        found = (as_separation(stage, 1, axis.name) for axis in stage.updates[0].domain)
        places = [each.place for each in found if each and self._pays(each)]
        return (places[0] if self._shrinks(places[-1]) else places[-1]) if places else None

    def _take_in_blocks(self) -> None:
        """Cuts a long run of `n` steps into about `sqrt(n)` blocks."""
        axis, *others = self._func._stage.updates[0].domain
        found, steps = (
            None if others else as_separation(self._func._stage, 1, axis.name),
            self._extent(axis.name),
        )
        if (
            found
            and not (found.weights or self._shrinks(found.place))
            and _SHORTEST_IN_BLOCKS <= steps <= self._extent(found.place.var)
        ):
            size = min(range(2, _LONGEST_BLOCK + 1), key=lambda n: n + steps // n + steps % n)
            self._func.update().separate(axis.name, size)

    def separate(self) -> None:
        while self._func._stage.updates:
            place = self._best_place()
            part = place and self._func.update().separate(place.rvar)
            self._take_in_blocks()
            if place is None or part is None:
                return
            self._func, self._spans[place.var] = part, self._span(place)


def separate_windows(draft: Draft, machine: Machine, strict: bool) -> None:
    model, fewest = draft.model, _FEWEST_STEPS_ON_A_GPU if machine.gpu else _FEWEST_STEPS

    def is_window(stage: Stage) -> bool:
        if len(stage.updates) != 1 or draft.is_pinned(stage) or stage.directives or stage.is_costly:
            return False
        is_large = model.steps(stage.updates[0]) >= fewest
        return is_large and reassociable_reduction(stage, stage.updates[0], strict) is not None

    windows = {stage: draft.func(stage) for stage in model.pipeline.stages if is_window(stage)}
    for stage, func in windows.items():
        is_separable = any(as_separation(func._stage, 1, axis.name) for axis in stage.updates[0].domain)
        if is_separable and not feeds_an_index(draft, stage):
            _Window(model, func, stage.updates[0]).separate()
    if any(func._stage.directives for func in windows.values()):
        draft.refresh()
