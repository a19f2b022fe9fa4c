"""A group is a root stage's nest, cut into tiles, with the producers that are computed for each tile.

It keeps an estimate for every tiling, and adding a member updates them all. Its arrays have a row for each.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pipe.autoschedule.cpu.cost.counting import Fused
from pipe.autoschedule.cpu.cost.memory import Traffic, coldness, distance
from pipe.autoschedule.cpu.cost.nests import Nest
from pipe.autoschedule.cpu.search.estimates import Estimates
from pipe.autoschedule.cpu.search.tilings import Tiling, Tilings
from pipe.autoschedule.footprints import Numbers, extents_of, union
from pipe.autoschedule.model import bytes_per_point
from pipe.graph.stage import Definition, Source, Stage

Flags = NDArray[np.bool_]

_CORES_PER_BUS = 6
"""More cores than this cannot all read memory at their own top speed."""
_WAKING_CYCLES = 25_000
_TASK_CYCLES = 300
_BOUNDS_CODE = 50
"""The instructions that work out the bounds of a member."""
_SPREAD = 2
"""The points that a gather brings into the cache, for each one that does the reading."""
_TINY = 1e-6


class Demand(NamedTuple):
    """What a group reads of one source."""

    boxes: Numbers
    """The box for a tile, for one of its steps, and for the next step."""
    steps: Numbers
    """The steps in a tile, or 1 if something outside the loop over steps reads it."""
    hosts: frozenset[Stage] = frozenset()
    """The reductions whose slices read it."""

    def joined(self, other: Demand) -> Demand:
        steps = np.where(np.minimum(self.steps, other.steps) > 1, np.maximum(self.steps, other.steps), 1)
        return Demand(union(self.boxes, other.boxes), steps, self.hosts | other.hosts)


@dataclass
class Member:
    """A stage that a group computes."""

    fused: Fused
    demand: Demand
    """What it computes. Where that is a whole tile at once, all three boxes are the tile's."""
    tile: Numbers
    """Its extents for a tile."""
    window: Numbers
    """Those that a step needs."""
    fresh: Numbers
    """Those that a step computes."""
    overlaps: Flags
    """Whether a step reuses points that an earlier one computed."""
    nests: list[tuple[Sequence[Nest], NDArray[np.intp]]] = field(default_factory=list)
    """For each of its parts: the options, and the number of the best one, or -1 if it has no such part."""
    cycles: Numbers | float = 0

    @property
    def is_in_steps(self) -> Flags:
        return self.demand.steps > 1

    @property
    def held(self) -> Numbers:
        """The points in its buffer. A circular one has a power of two of rows, and never of columns."""
        rows = np.where(self.fresh < self.window, 2 ** np.ceil(np.log2(self.window)), self.window)
        rows[:, :1] = np.where(self.overlaps[:, None], self.tile, self.window)[:, :1]
        return np.asarray(np.minimum(rows, self.tile).prod(-1))


class Group:
    def __init__(self, estimates: Estimates, fused: Fused, part: Definition | None) -> None:
        """`part` is one definition of the stage, or None for all of them in registers."""
        self._estimates, self._footprints, self._cpu = estimates, estimates.footprints, estimates.cpu
        self.stage, self.definition = stage, definition = fused.stage, part or fused.stage.definitions[0]
        self.is_open = not estimates.draft.is_kept(stage)
        """Whether the scheduler writes its loops."""
        nests, model = estimates.nests(fused, part), estimates.model
        is_planar = not fused.interleaved and any(not nest.whole and nest.kind == "vector" for nest in nests)
        long, planes = model.long_vars(definition), model.channels(definition)[:1] * is_planar
        self._tilings = tilings = Tilings(long * self.is_open, planes * self.is_open, nests)
        self.members: dict[Stage, Member] = {}
        """Its own stage, and then the producers."""
        self.demands: dict[Source, Demand] = {}
        """What it reads of the sources that are no members."""
        self._traffic: dict[Source, Traffic] = {}
        self._cycles, self._held, self._produced = np.zeros((3, len(tilings)))
        self._penalty = estimates.instruction_penalty(stage) * _BOUNDS_CODE * tilings.splits / 2

        middle = dict(zip(model.extents(definition), self._footprints.typical_point(definition)))
        dimensions = [definition.pure.index(name) for name in tilings.names]
        tiles = tilings.boxes(self._footprints.region(stage), dimensions, [middle[v] for v in tilings.names])
        member = self._add(
            fused, Demand(*tiles), [part] if part else stage.definitions, {part: np.ones(1, bool)}
        )
        own = self._traffic_of(stage, member.demand, fused)
        self._traffic[stage] = own.written()
        if definition is stage.definitions[0] and not model.is_array(stage):
            self._penalty += self._cpu.root_byte_penalty * own.far * tilings.tiles

    def with_member(self, fused: Fused) -> Group:
        new, stage, estimates = copy.copy(self), fused.stage, self._estimates
        vars(new).pop("_totals", None)
        new.members, new.demands, new._traffic = dict(self.members), dict(self.demands), dict(self._traffic)
        del new._traffic[stage]
        member = new._add(fused, new.demands.pop(stage), stage.definitions, None)
        passes = sum(chosen >= 0 for _, chosen in member.nests)
        new._produced = self._produced + passes * member.tile.prod(-1) * bytes_per_point(stage)
        new._held = self._held + member.held * bytes_per_point(stage)
        new._cycles += self._cpu.step_cycles * member.demand.steps
        new._penalty += estimates.instruction_penalty(stage) * _BOUNDS_CODE * (1 + member.overlaps)
        return new

    def _member(self, fused: Fused, demand: Demand, definitions: Sequence[Definition]) -> Member:
        """Works out what is computed of a stage. It is computed in steps if they move just one dimension."""
        whole, count, boxes = (
            self._footprints.region(fused.stage),
            fused.stage.dimensions,
            demand.boxes.copy(),
        )
        for d in (d for d in range(count) if not all(each.pure[d] for each in definitions)):
            boxes[..., [d, count + d]] = whole[[d, count + d]]
        moves = (
            np.abs(boxes[2] - boxes[1]).reshape(-1 if count else len(boxes[0]), 2, count).max(1, initial=0)
        )
        is_in_steps = (demand.steps > 1) & ((moves > _TINY).sum(-1) == 1)
        is_in_steps &= ~self._tilings.is_sliced | (len(demand.hosts) == 1)
        boxes[1:, ~is_in_steps], moves[~is_in_steps] = boxes[0, ~is_in_steps], 0
        tile, window = np.minimum(extents_of(boxes[:2]), extents_of(whole))
        fresh = np.where(moves > _TINY, np.minimum(np.ceil(moves - _TINY), window), window)
        overlaps = ((fresh < window) | (np.abs(moves - np.round(moves)) > _TINY)).any(-1)
        computed = Demand(boxes, np.where(is_in_steps, demand.steps, 1), demand.hosts)
        return Member(fused, computed, tile, window, fresh, overlaps)

    def _add(
        self,
        fused: Fused,
        demand: Demand,
        definitions: Sequence[Definition],
        parts: dict[Definition | None, Flags] | None,
    ) -> Member:
        """Adds a stage's time and its reads. `parts` are given for the group's own stage alone."""
        estimates, stage, cpu, tiles = self._estimates, fused.stage, self._cpu, self._tilings.tiles
        member = self.members[stage] = self._member(fused, demand, definitions)
        may_slice = None not in parts if parts else bool(estimates.sliced_rvar(fused))
        may_slice &= not any(
            estimates.rvars.get(stage.name) == d.domain[-1].name for d in definitions if d.domain
        )
        slices = self._tilings.is_sliced & ~member.is_in_steps & may_slice
        if parts is None:
            plain, sliced = (estimates.parts(stage, each) for each in (False, may_slice))
            parts = {each: np.where(slices, each in sliced, each in plain) for each in (*plain, *sliced)}
        streamed = sum(self._choose_nest(member, part, is_used) for part, is_used in parts.items())
        hidden = estimates.hidden(fused, member.cycles * tiles, self.demands.keys()) / tiles
        operands = sum(self._add_reads(member, each, slices) for each in definitions) + np.zeros(1)
        # A reduction's loop streams its operands again for each vector.
        rate = cpu.near_byte_cycles * coldness(operands) + cpu.far_byte_cycles * distance(cpu, operands)
        self._cycles = self._cycles + member.cycles - hidden + rate * streamed * member.tile.prod(-1) / 2
        return member

    def _choose_nest(self, member: Member, part: Definition | None, is_used: Flags) -> Numbers:
        """Picks the best nest of a part for each tiling, and gives the bytes that it streams for a point."""
        nests = self._estimates.nests(member.fused, part)
        times = np.array([self._tile_cycles(member, nest) for nest in nests])
        penalty = self._estimates.instruction_penalty(member.fused.stage) * np.array(
            [n.instructions for n in nests]
        )
        best = (times * self._tilings.tiles + penalty[:, None]).argmin(0)
        member.nests.append((nests, np.where(is_used, best, -1)))
        member.cycles = member.cycles + is_used * times[best, np.arange(len(best))]
        self._penalty = self._penalty + is_used * penalty[best]
        return np.where(is_used, np.take([nest.body.streamed / nest.points for nest in nests], best), 0)

    def _tile_cycles(self, member: Member, nest: Nest) -> Numbers:
        dimensions = {name: d for d, name in enumerate(nest.definition.pure) if name}
        extents = {name: member.fresh[:, d] for name, d in dimensions.items()}
        boxes = (member.tile / member.fresh)[:, list(dimensions.values())].prod(-1)
        if member.fused.stage is self.stage and nest.across in dimensions:
            # A tile will be rounded up to whole blocks.
            size, tile = extents[nest.across], member.tile[:, dimensions[nest.across]]
            is_free = (size == tile) & (nest.points <= size) & (size < nest.extents[nest.across])
            extents[nest.across] = np.where(is_free, np.ceil(size / nest.points) * nest.points, size)
            boxes = boxes * size / extents[nest.across]
        return np.asarray(boxes * nest.cycles(extents))

    def _add_reads(self, member: Member, definition: Definition, slices: Flags) -> Numbers | float:
        """Records what a definition reads, and gives the bytes that one step of it reads."""
        footprints, stage, demand = self._footprints, member.fused.stage, member.demand
        scope = footprints.within(stage, definition, demand.boxes)
        if definition.domain and slices.any():
            middle, ends = footprints.typical_point(definition)[-1], [scope.shape[-1] // 2 - 1, -1]
            for end in ends:
                scope[1:, slices, end] = [[middle], [middle + 1]]
            steps = np.where(slices, extents_of(footprints.scope(definition))[-1], demand.steps)
            demand = Demand(demand.boxes, steps, frozenset([stage]))
        read: Numbers | float = 0
        for source, footprint in footprints.through(definition, member.fused.inline).items():
            if source is not stage:
                new = demand._replace(boxes=footprint(scope))
                self.demands[source] = self.demands[source].joined(new) if source in self.demands else new
                traffic = self._traffic_of(source, self.demands[source], member.fused)
                read = read + traffic.step
                if source in footprints.gathered(definition, member.fused.inline):
                    touched = _SPREAD * extents_of(scope[0]).prod(-1) * bytes_per_point(source)
                    traffic = traffic.at_most(touched)
                self._traffic[source] = traffic
        return read

    def _traffic_of(self, source: Source, demand: Demand, fused: Fused) -> Traffic:
        strides = self._estimates.storage.strides(source, source in fused.interleaved)
        order = sorted(range(source.dimensions), key=lambda d: strides.get(d, math.inf))
        whole = extents_of(self._footprints.region(source))[order]
        extents = np.minimum(extents_of(demand.boxes[:2])[..., order], whole)
        return Traffic.of(self._cpu, whole, bytes_per_point(source), extents, demand.steps)

    @property
    def _penalties(self) -> Numbers:
        cpu, copies = self._cpu, np.minimum(self._tilings.tiles, self._cpu.cores)
        held = cpu.root_byte_penalty * copies * self._held * distance(cpu, self._held)
        return np.asarray((self._penalty + held) / cpu.cores)

    @cached_property
    def _totals(self) -> Numbers:
        """The cycles of each tiling on one core, and on all."""
        cores, tiles = self._cpu.cores, self._tilings.tiles
        traffic = Traffic(*np.sum(list(self._traffic.values()), axis=0))
        near, far = traffic.cycles(self._cpu, self._held, self._produced)
        own = self._cycles + near + _TASK_CYCLES
        turns = np.maximum(tiles / cores + 0.7 * (1 - 1 / cores), 1)  # The threads end up to a tile apart.
        parallel = turns * (own + far * max(cores / _CORES_PER_BUS, 1)) + _WAKING_CYCLES
        return np.array([tiles * (own + far), parallel]) + self._penalties

    @property
    def cycles(self) -> float:
        return float(self._totals.min())

    @property
    def best(self) -> int:
        """The row of the best tiling."""
        return int(self._totals.min(0).argmin())

    @property
    def tiling(self) -> Tiling:
        return self._tilings[self.best]

    @property
    def tiles_in_a_plane(self) -> float:
        model, sizes = self._estimates.model, self.tiling.sizes
        return model.tiles(
            self.definition, {name: sizes[name] for name in model.long_vars(self.definition) if name in sizes}
        )

    @property
    def is_parallel(self) -> bool:
        return bool(self._totals[:, self.best].argmin())

    @property
    def penalty(self) -> float:
        """The part of `cycles` that stands for the time to compile it, and for the memory that it holds."""
        return float(self._penalties[self.best])

    def cycles_of(self, member: Stage) -> float:
        """Gives the time that all cores together spend on a member."""
        return float((self.members[member].cycles * self._tilings.tiles)[self.best])
