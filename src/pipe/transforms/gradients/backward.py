"""The backward pass: takes adjoints from the outputs through each stage, consumers first."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence, Set

from pipe.errors import DefinitionError
from pipe.graph.inputs import Parameter
from pipe.graph.iteration import Iteration
from pipe.graph.pipeline import producers_first
from pipe.graph.stage import Stage
from pipe.ir.node import Node, walk
from pipe.ir.ops import Op
from pipe.ir.types import Type
from pipe.transforms.gradients.accumulation import accumulated, scatters
from pipe.transforms.gradients.contributions import (
    Contribution,
    Flow,
    Variable,
    contributions_of,
    passed_through,
    unchanged,
)
from pipe.transforms.gradients.loops import through_loop
from pipe.transforms.gradients.stages import Adjoint, Adjoints, Box, hull
from pipe.transforms.gradients.symbols import Symbols
from pipe.transforms.gradients.updates import Update, pure_flow, versions

_MOVES = (Op.CALL, Op.SELECT, Op.CAST, Op.CONST, Op.PARAM)


def types_of(variable: Variable) -> tuple[Type, ...]:
    return (variable.type,) if isinstance(variable, Parameter) else variable.types


def _only_moves_pixels(stage: Stage) -> bool:
    """Whether a stage does no arithmetic on its values, as an edge rule does none."""
    parts = walk(stage.definitions[0].values, lambda part: part.type.is_float())
    return all(part.op in _MOVES or not part.free for part in parts)


def users(stages: Sequence[Stage], variables: Iterable[Variable]) -> set[Variable]:
    """Finds some variables, and those of the sorted `stages` that depend on them."""
    found = set(variables)
    for stage in stages:
        if not found.isdisjoint(uses(stage)):
            found.add(stage)
    return found


def uses(stage: Stage) -> set[Variable]:
    parts = walk(root for definition in stage.definitions for root in definition.roots)
    return {*stage.sources(), *(part.ref for part in parts if part.op == Op.PARAM)}


class BackwardPass:
    """Makes adjoints as they are asked for, so that a stage that is not in the way raises no error.

    It leaves out the work that only the `unwanted` variables need.
    """

    def __init__(
        self,
        symbols: Symbols,
        seeds: Mapping[tuple[Stage, int], Adjoint],
        unwanted: Set[Variable],
        may_cut_loops: bool = True,
    ) -> None:
        self._symbols, self._unwanted, self._may_cut_loops = symbols, unwanted, may_cut_loops
        self._stages = producers_first([stage for stage, _ in seeds], Stage.sources)
        self._parts: dict[Variable, list[Contribution]] = defaultdict(list)
        for (stage, index), adjoint in seeds.items():
            self._parts[stage].append(unchanged(stage, adjoint, index))
        self._passed: dict[Stage, list[Adjoints] | None] = {}
        """The adjoints of each definition of the finished stages. None if some contributions went past."""
        self._inlined_in_loops: set[Stage] = set()

    def adjoints(self, variable: Variable, box: Box | None = None, definition: int = -1) -> Adjoints:
        """Gives the adjoints of an image over a box, of a Param, or of the result of a stage's definition."""
        later = users(self._stages, [variable])
        for stage in reversed(self._stages):
            if stage in later and stage not in self._passed and (stage is not variable or definition != -1):
                self._pass(stage)
        parts = self._parts[variable]
        is_wild = box is None and any(self._symbols.is_wild(span) for part in parts for span in part.box)
        if is_wild or variable in self._inlined_in_loops:
            raise DefinitionError(
                f"{variable.name!r} has no gradient of its own, because it is read at indices with no useful "
                "bound; give it bounds, or ask for the gradient of what it reads"
            )
        if isinstance(variable, Stage) and (finished := self._passed.get(variable)):
            return finished[definition]
        return self._sum(variable, parts, variable.name, box)

    def _sum(
        self, variable: Variable, parts: Sequence[Contribution], name: str, box: Box | None = None
    ) -> Adjoints:
        if not parts:
            return {}
        box, found = hull(part.box for part in parts) if box is None else box, {}
        for i, type in enumerate(types_of(variable)):
            if own := [part for part in parts if part.index == i]:
                found[i] = accumulated(self._symbols, own, box, f"d_{name}", type)
        return found

    def _is_wanted(self, *but: Stage) -> Callable[[Node], bool]:
        return lambda leaf: leaf.ref not in self._unwanted and leaf.ref not in but

    def _goes_past(self, stage: Stage, part: Contribution) -> bool:
        """Whether to treat a stage as inlined at a read, and so scatter into the smaller thing behind it."""
        if stage.updates or stage.bounds:
            return False
        is_wild = any(map(self._symbols.is_wild, part.box))
        return is_wild or (_only_moves_pixels(stage) and scatters(self._symbols, part))

    def _inlining(self, stage: Stage) -> tuple[list[Contribution], list[Contribution]]:
        """Gives the contributions that stay with a stage, and what the others make past it."""
        own, past = [], list[Contribution]()
        for part in self._parts[stage]:
            if self._goes_past(stage, part):
                past += passed_through(self._symbols, part, stage, self._is_wanted())
            else:
                own.append(part)
        return own, past

    def _add(self, parts: Iterable[Contribution]) -> None:
        for part in parts:
            self._parts[part.source].append(part)

    def _pass(self, stage: Stage) -> None:
        if stage.iteration:
            self._add(self._through_loop(stage, stage.iteration))
            self._passed[stage] = None
            return
        own, found = self._inlining(stage)
        adjoints = [self._sum(stage, own, stage.name)]
        states = versions(stage) if stage.updates and own else [stage]
        for before, state in zip(states[-2::-1], states[::-1]):
            # The gradient may read a scan beyond the bounds that hold for its other consumers.
            after = stage if state is states[-1] and not stage.bounds else state
            parts = self._through_update(Update(self._symbols, stage.name, state, before, after), adjoints[0])
            found += [part for part in parts if part.source is not before]
            adjoints.insert(
                0, self._sum(before, [part for part in parts if part.source is before], stage.name)
            )
        found += self._through_pure(states[0], adjoints[0], stage.name)
        self._add(found)
        self._passed[stage] = adjoints if own and len(own) == len(self._parts[stage]) else None

    def _through_loop(self, stage: Stage, loop: Iteration) -> list[Contribution]:
        lasts = [each for each in self._stages if each.iteration == loop]
        # The consumers of all of the loop's results are finished only once the earliest is reached.
        if stage is not lasts[0] or not any(self._parts[last] for last in lasts):
            return []
        sums = {
            last.iteration.number: self._sum(last, self._parts[last], last.name)
            for last in lasts
            if last.iteration
        }
        adjoints = [sums.get(number, {}) for number in range(len(loop.states))]
        return through_loop(self._symbols, loop, adjoints, self._through_step, self._may_cut_loops)

    def _through_step(
        self, seeds: Mapping[tuple[Stage, int], Adjoint], body: Set[Stage], may_cut_loops: bool
    ) -> dict[Variable, Adjoints]:
        step = BackwardPass(self._symbols, seeds, self._unwanted, may_cut_loops)
        for stage in reversed(step._stages):
            if stage in body:
                step._pass(stage)
            else:
                own, past = step._inlining(stage)
                if len(own) < len(step._parts[stage]):
                    self._inlined_in_loops.add(stage)
                step._parts[stage] = own
                step._add(past)
        self._inlined_in_loops |= step._inlined_in_loops
        outside = {each: parts for each, parts in step._parts.items() if parts and each not in body}
        return {each: self._sum(each, parts, each.name) for each, parts in outside.items()}

    def _contributions(self, flows: Iterable[Flow], name: str, *but: Stage) -> list[Contribution]:
        is_wanted = self._is_wanted(*but)
        return [
            part for flow in flows for part in contributions_of(self._symbols, flow, is_wanted, f"d_{name}")
        ]

    def _through_pure(self, stage: Stage, adjoints: Adjoints, name: str) -> list[Contribution]:
        flows = [pure_flow(stage.definitions[0].values, stage.vars, adjoints)] if adjoints else []
        return self._contributions(flows, name)

    def _through_update(self, update: Update, adjoints: Adjoints) -> list[Contribution]:
        parts = self._contributions(update.flows(adjoints) if adjoints else [], update.name, update.after)
        if (history := update.history) is None:
            return parts
        parts = self._through_update(history, self._sum(history.stage, parts, history.stage.name))
        start = self._sum(
            history.before, [p for p in parts if p.source is history.before], history.before.name
        )
        others = [part for part in parts if part.source is not history.before]
        return others + self._through_pure(history.before, start, update.name)
