"""The backward pass: takes adjoints from the outputs through each stage, consumers first."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence, Set

from pipe.errors import DefinitionError
from pipe.graph.inputs import Parameter
from pipe.graph.pipeline import producers_first
from pipe.graph.stage import Stage
from pipe.ir.node import Node, walk
from pipe.ir.ops import Op
from pipe.ir.types import Type
from pipe.transforms.gradients.accumulation import accumulated, scatters
from pipe.transforms.gradients.chain_rule import LEAVES
from pipe.transforms.gradients.contributions import (
    Contribution,
    Flow,
    Variable,
    contributions_of,
    passed_through,
    unchanged,
)
from pipe.transforms.gradients.stages import Adjoint, Box, hull
from pipe.transforms.gradients.symbols import Symbols
from pipe.transforms.gradients.updates import Adjoints, Update, pure_flow, versions

_MOVES = (Op.CALL, Op.SELECT, Op.CAST, Op.CONST, Op.PARAM)


def types_of(variable: Variable) -> tuple[Type, ...]:
    return (variable.type,) if isinstance(variable, Parameter) else variable.types


def _only_moves_pixels(stage: Stage) -> bool:
    """Whether a stage does no arithmetic on its values, as an edge rule does none."""
    parts = walk(stage.definitions[0].values, lambda part: part.type.is_float())
    return all(part.op in _MOVES or not part.free for part in parts)


class BackwardPass:
    """Makes adjoints as they are asked for, so that a stage that is not in the way raises no error.

    With `wanted`, it leaves out the work that only other variables need.
    """

    def __init__(
        self,
        symbols: Symbols,
        seeds: Mapping[tuple[Stage, int], Adjoint],
        wanted: Set[Variable] | None = None,
    ) -> None:
        self._symbols = symbols
        self._stages = producers_first([stage for stage, _ in seeds], Stage.sources)
        self._uses = {
            stage: {part.ref for d in stage.definitions for part in walk(d.roots) if part.op in LEAVES}
            for stage in self._stages
        }
        self._unwanted: set[Variable] = set()
        if wanted is not None:
            self._unwanted = {used for uses in self._uses.values() for used in uses} - self._users(wanted)
        self._parts: dict[Variable, list[Contribution]] = defaultdict(list)
        for (stage, index), adjoint in seeds.items():
            self._parts[stage].append(unchanged(stage, adjoint, index))
        self._passed: dict[Stage, list[Adjoints] | None] = {}
        """The adjoints of each definition of the finished stages. None if some contributions went past."""

    def _users(self, variables: Iterable[Variable]) -> set[Variable]:
        """Finds these variables and the stages that depend on them."""
        found = set(variables)
        for stage in self._stages:
            if not found.isdisjoint(self._uses[stage]):
                found.add(stage)
        return found

    def adjoints(self, variable: Variable, box: Box | None = None, definition: int = -1) -> Adjoints:
        """Gives the adjoints of an image over a box, of a Param, or of the result of a stage's definition."""
        users = self._users([variable])
        for stage in reversed(self._stages):
            if stage in users and stage not in self._passed and (stage is not variable or definition != -1):
                self._pass(stage)
        if isinstance(variable, Stage) and (finished := self._passed.get(variable)):
            return finished[definition]
        parts = self._parts[variable]
        if box is None and any(self._symbols.is_wild(span) for part in parts for span in part.box):
            raise DefinitionError(
                f"{variable.name!r} has no gradient of its own, because it is read at indices with no useful "
                "bound; clamp them, or ask for the gradient of what it reads"
            )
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

    def _pass(self, stage: Stage) -> None:
        past = [part for part in self._parts[stage] if self._goes_past(stage, part)]
        own = [part for part in self._parts[stage] if not any(part is other for other in past)]
        found = [
            new for part in past for new in passed_through(self._symbols, part, stage, self._is_wanted())
        ]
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
        for part in found:
            self._parts[part.source].append(part)
        self._passed[stage] = None if past or not own else adjoints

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
