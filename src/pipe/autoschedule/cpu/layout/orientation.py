"""Chooses the loop that each stage is vectorized along, and with it the order of the stage's dimensions.

A stage is dense in memory along that loop, so one stage's choice sets what its readers' loads cost. The
search lowers an estimate for the whole pipeline. Costs are in simple ops on one vector.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cache
from typing import NamedTuple

from pipe.autoschedule.accesses import Access, Accesses, Slope
from pipe.autoschedule.builder import Draft
from pipe.autoschedule.factoring import reassociable_reduction
from pipe.graph.inputs import Image
from pipe.graph.pipeline import producers_first
from pipe.graph.stage import Definition, Source, Stage
from pipe.ir.node import is_const
from pipe.schedule.machine import Cpu

# These are for one element, where the others are for a vector.
_GATHER = 2.0
_FAR_GATHER = 4.0
"""A gather whose lanes are in different rows, and so in different cache lines."""
_TRANSPOSE = 0.5
_COPY = 0.25
_ACROSS_LANES = 16.0
"""Combining the lanes of an accumulator."""
_PERMUTE = 4.0
"""A gather whose lanes all lie within one dense load."""
_LONGEST_STRIDE = 8
_SPARSE = 0.5
"""A stage is sure to be inlined if less than this share of its region is read."""
_SHORTEST_RUN = 4
_BOTTLENECK = 0.1
_RELUCTANCE = 0.25
"""The share of a light stage's cost that leaving its written order must save, so that ties change nothing."""
_LEAST_GAIN = 0.01
"""The share of the whole that a transpose or a copy must save, as it constrains its group's tiles."""
_FEWEST_STEPS_OF_A_SEARCH = 512
"""An argmin's vectors only skip the steps that find nothing better, which few of a short one's do."""


class Choice(NamedTuple):
    dense: int | None
    """The dimension that is innermost in memory. None if the stage has only channels."""
    rvar: str | None = None
    """The RVar that its update is vectorized along, if not the dense dimension."""


Choices = dict[Source, Choice]


def vectors_per_point(extent: int, lanes: int) -> float:
    """Counts the vectors for each step of a loop. A short loop has narrow ones, and the last may overlap."""
    return math.ceil(extent / min(lanes, 1 << extent.bit_length() - 1)) / extent


class Orientation:
    """The best Choice that a local search finds for each stage."""

    def __init__(
        self, draft: Draft, cpu: Cpu, strict: bool, settled: Mapping[str, Choice], dearness: float = 1
    ) -> None:
        """`settled` has the choices that stay, by the stage's name. If there are any, no copy is made.

        A transpose is taken to cost `dearness` times as much as it seems to.
        """
        self._transpose = dearness * _TRANSPOSE
        self._draft, self._model, self._cpu, self._strict = draft, draft.model, cpu, strict
        self._extents, pipeline = cache(draft.model.extents), draft.model.pipeline
        self._shares, self._may_copy = self._shares_in_use(), not settled
        sparse = {
            s for s, share in self._shares.items() if share < _SPARSE and not s.updates and draft.is_free(s)
        }
        self._shares |= dict.fromkeys(sparse, 0)
        self._accesses = Accesses(draft.model, sparse)
        self._sources: dict[Stage, list[Source]] = {}
        self._readers: dict[Source, list[Stage]] = defaultdict(list)
        for stage in pipeline.stages:
            read = {
                access.source: None for each in stage.definitions for access in self._accesses.reads(each)
            }
            self._sources[stage] = [source for source in read if source is not stage]
            for source in self._sources[stage]:
                self._readers[source].append(stage)
        self._options = {
            stage: [settled[stage.name]] if stage.name in settled else self._options_of(stage)
            for stage in pipeline.stages
        }
        self._own_cost, self._read_cost = cache(self._own_cost_of), cache(self._read_cost_of)
        written: Choices = {image: Choice(self._dense_dimension(image)) for image in pipeline.images}
        written |= {stage: options[0] for stage, options in self._options.items()}
        self._least_gain = _LEAST_GAIN * sum(
            self._own_cost(stage, written[stage]) for stage in pipeline.stages
        )
        starts = [written, self._swept(written, pipeline.stages), self._swept(written, pipeline.stages[::-1])]
        self.choices = min(map(self._improved, starts), key=self._total)
        for stage in self._bottlenecks():
            turned = (self._improved(self._turned(stage, choice)) for choice in self._options[stage])
            self.choices = min((self.choices, *turned), key=self._total)

    def _shares_in_use(self) -> dict[Stage, float]:
        """Gives the share of each stage's region that is read, since a sparse one will be inlined."""
        model, shares, reads = self._model, {}, defaultdict[Source, float](float)
        for stage in reversed(model.pipeline.stages):
            shares[stage] = (
                1 if stage in model.pipeline.outputs else min(reads[stage] / model.points(stage), 1)
            )
            for definition in stage.definitions:
                for read in definition.calls:
                    reads[read.ref] += shares[stage] * math.prod(self._extents(definition).values())
        return shares

    def _stride(self, source: Source, d: int) -> float:
        """Gives the stride of a dimension of a caller's array, or infinity if it is not a constant."""
        stride = self._model.analysis.arguments("stride", source.name, 0, d)
        return abs(stride.attr) if is_const(stride) else math.inf

    def _long_dimensions(self, source: Source) -> list[int]:
        if isinstance(source, Stage):
            return list(map(source.vars.index, self._model.long_vars(source.definitions[0])))
        return [d for d in range(source.dimensions) if not self._model.is_channel(source, d)]

    def _dense_dimension(self, source: Source) -> int | None:
        long = self._long_dimensions(source)
        if self._model.is_array(source):
            return min(long, key=lambda d: self._stride(source, d), default=None)
        assert isinstance(source, Stage)
        return next((d for d in source.storage_order or long if d in long), None)

    def _options_of(self, stage: Stage) -> list[Choice]:
        """Lists what a stage may choose, starting with what is written."""
        written = self._dense_dimension(stage)
        if self._draft.is_kept(stage):
            return [Choice(written)]
        is_free = not self._model.is_array(stage) and stage.kind != "scatter"
        pure = [d for d in self._long_dimensions(stage) if all(each.pure[d] for each in stage.updates)]
        dimensions = sorted(pure, key=lambda d: d != written) if is_free and pure else [written]
        return [Choice(d, rvar) for rvar in (None, *self._vectorizable_rvars(stage)) for d in dimensions]

    def _vectorizable_rvars(self, stage: Stage) -> list[str]:
        if stage.kind != "reduce" or len(stage.updates) > 1 or stage.compute == "inline":
            return []
        update = stage.updates[0]
        reduction = reassociable_reduction(stage, update, self._strict)
        if not reduction or update.nest.steps:
            return []
        rvars = [axis.name for axis in update.domain]
        is_long = self._model.steps(update) >= _FEWEST_STEPS_OF_A_SEARCH
        return rvars if reduction.ops else rvars[:1] * is_long

    def vector_var(self, definition: Definition, choice: Choice) -> str | None:
        if choice.rvar and definition.domain:
            return choice.rvar
        moving = () if choice.dense is None else definition.coords[choice.dense].free
        return next((loop.id for loop in definition.nest.loops if loop.id in moving), None)

    def _vectors(self, stage: Stage, definition: Definition, name: str | None) -> float:
        """Counts the vectors of a definition for each of its points."""
        sizes = [type.bytes() for each in (stage, *self._sources[stage]) for type in each.types]
        return (
            vectors_per_point(self._extents(definition)[name], self._cpu.vector_bytes // max(sizes))
            if name
            else 1
        )

    def _points(self, stage: Stage, definition: Definition) -> float:
        return self._shares[stage] * math.prod(self._extents(definition).values())

    def _own_cost_of(self, stage: Stage, choice: Choice) -> float:
        """Estimates a stage's arithmetic."""
        total = _ACROSS_LANES * self._shares[stage] * self._model.points(stage) if choice.rvar else 0
        for definition in stage.definitions:
            vectors = self._vectors(stage, definition, self.vector_var(definition, choice))
            cost = self._model.costs[definition] + 1
            if definition.domain:  # In registers there is no store, and a tile shares the loads too.
                cost = max(cost - len(definition.calls) - 2, 1) + bool(choice.rvar)
            total += self._points(stage, definition) * vectors * cost
        return total

    def _load_cost(self, access: Access, name: str | None, dense: int | None, vectors: float) -> float:
        """Estimates a load for one point, beyond the cost of a dense one."""
        slopes = access.slopes.get(name, {}) if name else {}
        if all(slope == Slope(0) for slope in slopes.values()):
            return 0
        (d, slope), *others = slopes.items()
        if dense is not None and (others or d != dense) and access.runs[dense] >= _SHORTEST_RUN:
            return _TRANSPOSE  # Each lane loads its run whole.
        unit = (
            self._stride(access.source, d)
            if self._model.is_array(access.source)
            else 1
            if d == dense
            else math.inf
        )
        if others or unit > _LONGEST_STRIDE:
            is_near = not any(each.is_regular or each.step for each in slopes.values())
            return _GATHER if is_near else _FAR_GATHER
        if not slope.is_regular and 0 < abs(slope.step) <= 1:
            return vectors * _PERMUTE
        if not slope.is_regular or abs(slope.step) > _LONGEST_STRIDE:
            return _GATHER
        return vectors * (abs(slope.step) - 1 if abs(slope.step) >= 1 else 1)

    def _row_var(self, access: Access, name: str | None, dense: int | None) -> str | None:
        """If vectors along `name` cross a source's rows, gives any other variable that runs along them."""
        steps = {
            other: next(iter(slopes.items())) for other, slopes in access.slopes.items() if len(slopes) == 1
        }
        if name not in steps or steps[name][0] == dense or not steps[name][1].is_regular:
            return None
        return next(
            (other for other, step in steps.items() if step in ((dense, Slope(1)), (dense, Slope(-1)))), None
        )

    def _read_costs(
        self, stage: Stage, choice: Choice, source: Source, dense: int | None
    ) -> tuple[float, float]:
        """Estimates a stage's loads from one source: as it is, and through a copy in the best order."""
        direct, by_dimension = 0.0, defaultdict[int, float](float)
        for definition in stage.definitions:
            name = self.vector_var(definition, choice)
            vectors, points = self._vectors(stage, definition, name), self._points(stage, definition)
            for access in (each for each in self._accesses.reads(definition) if each.source is source):
                cost = self._load_cost(access, name, dense, vectors)
                if self._row_var(access, name, dense) and (not definition.domain or stage.kind == "scan"):
                    cost = min(cost, self._transpose)
                    direct += self._least_gain * bool(points)
                direct += points * access.taps * cost
                slopes = access.slopes.get(name, {}) if name else {}
                for d in range(source.dimensions):
                    by_dimension[d] += points * access.taps * (0 if slopes == {d: Slope(1)} else cost)
        copying = self._least_gain + (self._transpose + _COPY) * self._model.count(
            self._model.bounds.needed[source].spans
        )
        # A stage that must be inline may be so in a shader, which a copy on the CPU would not help.
        if not self._may_copy or stage.compute == "inline" or source not in stage.sources():
            return direct, math.inf
        if isinstance(source, Stage) and source.compute == "inline" and not self._draft.is_pinned(source):
            return direct, math.inf  # It is a rewrite's own helper, which a schedule cannot name.
        return direct, copying + min(by_dimension.values(), default=math.inf)

    def _read_cost_of(self, stage: Stage, choice: Choice, source: Source, dense: int | None) -> float:
        direct, copied = self._read_costs(stage, choice, source, dense)
        return direct if self._draft.is_kept(stage) else min(direct, copied)

    def _cost(self, stage: Stage, choice: Choice, choices: Choices) -> float:
        """Estimates a stage, with its loads from those sources that have chosen."""
        known = [source for source in self._sources[stage] if source in choices]
        reads = sum(self._read_cost(stage, choice, source, choices[source].dense) for source in known)
        own = self._own_cost(stage, choice)
        change = min(own, self._points(stage, stage.definitions[0]))
        return own + reads + _RELUCTANCE * change * (choice != self._options[stage][0])

    def _total(self, choices: Choices) -> float:
        return sum(self._cost(stage, choices[stage], choices) for stage in self._options)

    def _best(self, stage: Stage, choices: Choices) -> Choice:
        """Gives a stage's best choice, given those that its neighbours have made."""
        readers = [each for each in self._readers[stage] if each in choices]

        def cost(choice: Choice) -> float:
            theirs = sum(self._read_cost(reader, choices[reader], stage, choice.dense) for reader in readers)
            return self._cost(stage, choice, choices) + theirs

        return min(self._options[stage], key=cost)

    def _swept(self, written: Choices, stages: Iterable[Stage]) -> Choices:
        """Lets each stage choose in turn, knowing only the earlier choices and those that are forced."""
        choices = {s: c for s, c in written.items() if not isinstance(s, Stage) or len(self._options[s]) == 1}
        for stage in stages:
            choices[stage] = self._best(stage, choices)
        return choices

    def _improved(self, start: Choices) -> Choices:
        """Changes one stage's choice at a time, for as long as that lowers the estimate."""
        choices = dict(start)
        for _ in range(len(self._options)):
            before = dict(choices)
            for stage in self._options:
                choices[stage] = self._best(stage, choices)
            if choices == before:
                break
        return choices

    def _bottlenecks(self) -> list[Stage]:
        """Lists the stages whose loads, beyond the cost of dense ones, are a large share of the estimate."""
        total, choices = self._total(self.choices), self.choices
        loads = {s: self._cost(s, choices[s], choices) - self._own_cost(s, choices[s]) for s in self._options}
        return [stage for stage, cost in loads.items() if cost > _BOTTLENECK * total]

    def _turned(self, stage: Stage, choice: Choice) -> Choices:
        """Gives one stage a choice, and lets all of its producers choose afresh, consumers first."""
        free = [each for each in producers_first([stage], Stage.sources) if len(self._options[each]) > 1]
        choices = {source: old for source, old in self.choices.items() if source not in free} | {
            stage: choice
        }
        for each in reversed(free):
            choices.setdefault(each, self._best(each, choices))
        return choices

    def wanted_copies(self) -> list[tuple[Source, Stage]]:
        """Lists each source and reader between which a transposed copy pays."""
        pairs = ((source, stage) for stage in self._options for source in self._sources[stage])
        return [
            (source, stage)
            for source, stage in pairs
            if not self._draft.is_kept(stage)
            for direct, copied in [
                self._read_costs(stage, self.choices[stage], source, self.choices[source].dense)
            ]
            if copied < direct
        ]

    def transposes(self, stage: Stage) -> dict[Source, str]:
        """Gives the sources that a stage reads across their rows, each with the Var that runs along them."""
        return {
            access.source: name
            for each in (stage.definitions if self._shares[stage] else ())
            for access in self._accesses.reads(each)
            if (
                name := self._row_var(
                    access, self.vector_var(each, self.choices[stage]), self.choices[access.source].dense
                )
            )
        }

    def _order(self, source: Source, votes: Mapping[int, float]) -> tuple[int, ...]:
        dense, long = self.choices[source].dense, self._long_dimensions(source)
        ranked = sorted(long, key=lambda d: (d != dense, -votes.get(d, 0)))
        short = [d for d in range(source.dimensions) if d not in long]
        is_fixed = source.data is not None if isinstance(source, Image) else source.kind == "scatter"
        if is_fixed or (ranked == long and long[:2] == [0, 1][: len(long)]) or len(long) < 2:
            return tuple(range(source.dimensions))
        return (*ranked[:2], *short, *ranked[2:])

    def orders(self) -> dict[str, tuple[int, ...]]:
        """Gives each source's dimensions in the order that the rest of the scheduler expects, if it differs.

        The dense one is first. Next is the one that it transposes, or else the one that its readers' inner
        loops move. Then come the channels.
        """
        pipeline, orders = self._model.pipeline, {}
        votes: dict[Source, dict[int, float]] = defaultdict(lambda: defaultdict(float))
        for stage in reversed(pipeline.stages):
            turned = self.transposes(stage).values()
            votes[stage] |= {d: math.inf for d, name in enumerate(stage.vars) if name in turned}
            order = orders[stage.name] = self._order(stage, votes[stage])
            for each in stage.definitions if len(order) > 1 else ():
                for access in self._accesses.reads(each):
                    for weight, name in zip((2, 1), (each.pure[d] for d in order)):
                        for d, slope in access.slopes.get(str(name), {}).items():
                            votes[access.source][d] += weight * (slope.step != 0)
        orders |= {image.name: self._order(image, votes[image]) for image in pipeline.images}
        return {name: order for name, order in orders.items() if list(order) != sorted(order)}
