"""Finds the tile and the work-group with which a kernel takes least time."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from pipe.analysis.arguments import uses_any
from pipe.autoschedule.gpu.cost import kernel as costs
from pipe.autoschedule.gpu.cost.kernel import ThreadLayout, Traffic, WorkGroupCost
from pipe.autoschedule.gpu.features.footprints import typical_extents
from pipe.autoschedule.gpu.features.stages import LARGEST_PRIVATE, PipelineFeatures
from pipe.autoschedule.gpu.features.tile_bounds import longest_extents
from pipe.autoschedule.gpu.search.local_memory import LocalMemory
from pipe.autoschedule.gpu.search.phases import Phase, Tile, hill_climb
from pipe.graph.stage import Source, Stage

_USUAL_THREADS = 128
_MOST_ROUNDS_ALONE = 16
_RESHAPINGS = ((2, 1), (1, 2), (0.5, 1), (1, 0.5), (0.5, 2), (2, 0.5))


class LaunchShape(NamedTuple):
    """A kernel's launch configuration: each work-item's tile, and the work-group's size across and down."""

    tile: Tile
    threads: tuple[int, int]
    is_single_group: bool = False
    """Whether one work-group does it all, so that it can share a launch with the kernels beside it."""


class Estimate(NamedTuple):
    cycles: float
    tiles: Mapping[Phase, Tile]
    """The best tile for each member."""
    extents: Mapping[Stage, Sequence[int]]
    """The usual extents of each member, for one work-group."""


class KernelCandidate:
    """A candidate kernel: a `host` phase that writes a root stage, and the `members` kept in local memory."""

    def __init__(
        self, features: PipelineFeatures, host: Phase, members: Sequence[Phase], stages: Sequence[Stage]
    ) -> None:
        """`stages` has all that it computes besides the host. It and `members` list consumers first."""
        self.host, self.members, self.stages = host, members, stages
        self._features, self._gpu, self._warp = features, features.gpu, features.gpu.subgroup_size
        self._local, self._memory = frozenset[Source](m.stage for m in members), LocalMemory(host, members)
        self._estimates: dict[LaunchShape, Estimate] = {}
        self._regions: dict[tuple[int, ...], dict[Source, list[int]]] = {}
        threads = min(self._gpu.largest_group, _USUAL_THREADS) if host.axes else 1
        across = min(self._warp, threads) if host.axes == 2 else threads
        self.shape = LaunchShape(
            host.smallest, (across, min(threads // across, self._gpu.most_threads_by_axis[1]))
        )

    @property
    def cycles(self) -> float:
        return self.estimate(self.single_group_shape or self.shape).cycles

    def settle(self, like: KernelCandidate | None, thoroughly: bool = False) -> None:
        """Looks for the best shape, starting from that of another kernel for the same definition."""
        starts = [like.shape._replace(tile=self.host.fitted(like.shape.tile))] if like else []
        if not like or bool(self.members) != bool(like.members):
            starts.append(min((self.shape._replace(tile=t) for t in self.host.starts), key=self._cycles))
        self.shape = min(
            (self._best_from(start, thoroughly or bool(self.members)) for start in starts), key=self._cycles
        )

    def _cycles(self, shape: LaunchShape) -> float:
        return self.estimate(shape).cycles

    def _best_from(self, start: LaunchShape, with_threads: bool) -> LaunchShape:
        def neighbours(shape: LaunchShape) -> Iterator[LaunchShape]:
            yield from (shape._replace(tile=tile) for tile in self.host.neighbours(shape.tile))
            most_rows = self._gpu.most_threads_by_axis[1] if self.host.axes == 2 else 1
            may_reshape = with_threads and self.host.axes and not self.host.is_atomic
            for wider, taller in _RESHAPINGS if may_reshape else ():
                across, down = int(shape.threads[0] * wider), int(shape.threads[1] * taller)
                if self._warp <= across * down <= self._gpu.largest_group and down <= most_rows:
                    yield shape._replace(threads=(across, down))

        return hill_climb(start, neighbours, self._cycles)

    @cached_property
    def single_group_shape(self) -> LaunchShape | None:
        """The best shape with one work-group, if that is faster and no Param can enlarge the stage."""
        host, model, threads = self.host, self._features.model, self._gpu.largest_group
        if (
            self.members
            or not self._gpu.has_local_memory
            or math.prod(host.extents) > _MOST_ROUNDS_ALONE * threads
        ):
            return None
        params = {("param", parameter.name) for parameter in model.pipeline.parameters}
        if any(uses_any(span.extent, params) for span in model.bounds.computed[host.stage].spans):
            return None
        best = self._best_from(
            LaunchShape(self.shape.tile, (threads if host.axes else 1, 1), is_single_group=True), False
        )
        return best if self._cycles(best) < self._cycles(self.shape) else None

    def group_sizes(self, shape: LaunchShape) -> tuple[int, ...]:
        """Gives the number of points in one work-group, along each of the host's variables."""
        if shape.is_single_group:
            return tuple(self.host.extents)
        counts = (*shape.threads[: self.host.axes], *[1] * len(self.host.vars))
        return tuple(size * count for size, count in zip(shape.tile.sizes, counts))

    def estimate(self, shape: LaunchShape) -> Estimate:
        if shape not in self._estimates:
            self._estimates[shape] = self._estimate(shape)
        return self._estimates[shape]

    def _estimate(self, shape: LaunchShape) -> Estimate:
        host, threads = self.host, math.prod(shape.threads)
        sizes = tuple(map(min, self.group_sizes(shape), host.extents))
        # Where the real size is not known, half a work-group hangs over the edge.
        counts = [
            n / size + 0.5 * (n > size > 1 and not fixed)
            for n, size, fixed in zip(host.extents, sizes, host.is_fixed)
        ]
        groups, regions = math.prod(counts), self._reads_of(sizes)
        edges = min(2 / counts[0], 1) if counts else 0
        extents = {m.stage: regions.get(m.stage, [1] * m.stage.dimensions) for m in self.members}
        cost, tiles = self._group_cost(host, sizes, shape, edges, shape.tile), {}
        for member in self.members:
            region = [extents[member.stage][member.stage.vars.index(name)] for name in member.vars]
            tiles[member] = self._best_tile(member, region, shape, edges, max(groups / self._gpu.units, 1))
            cost = cost.then(self._group_cost(member, region, shape, edges, tiles[member]))
        lent = max(phase.item(tile).scattered_bytes for phase, tile in ((host, shape.tile), *tiles.items()))
        cycles = costs.cycles(
            cost,
            list(self._traffic(shape, sizes, counts)),
            self._gpu,
            groups=groups,
            threads=threads,
            members=len(self.members),
            local_bytes=self._memory.bytes(extents, tiles) + lent * threads,
            row_bytes=self._features.layouts[host.stage].run(host.box(sizes)),
            is_joined=shape.is_single_group,
        )
        return Estimate(cycles, tiles, extents)

    def _best_tile(
        self, member: Phase, region: Sequence[int], shape: LaunchShape, edges: float, groups_per_unit: float
    ) -> Tile:
        key = (
            *region,
            math.prod(shape.threads),
            round(math.log2(groups_per_unit)),
            self._local & member.item(member.smallest).sources,
        )
        if key not in member.best_tiles:

            def cycles(tile: Tile) -> float:
                return self._group_cost(member, region, shape, edges, tile).alone(groups_per_unit)

            start = min(dict.fromkeys([*member.starts, *member.best_tiles.values()]), key=cycles)
            member.best_tiles[key] = hill_climb(start, member.neighbours, cycles)
        return member.best_tiles[key]

    def _group_cost(
        self, phase: Phase, region: Sequence[int], shape: LaunchShape, edges: float, tile: Tile
    ) -> WorkGroupCost:
        counts = [-(-extent // size) for extent, size in zip(region, tile.sizes)]
        items, columns = math.prod(counts), min(*counts[:1], self._warp) if counts else 1
        warps = -(-items // self._warp)
        if phase is self.host and not shape.is_single_group and phase.axes == 2:
            columns = min(shape.threads[0], self._warp)
            warps = -(-counts[0] // columns) * -(-counts[1] * columns // self._warp)
        layout = ThreadLayout(items, warps, columns, math.prod(shape.threads), edges)
        return WorkGroupCost.of(phase.item(tile), layout, self._local, self._gpu)

    def _reads_of(self, sizes: tuple[int, ...]) -> dict[Source, list[int]]:
        if sizes not in self._regions:
            features, tile = self._features, dict(zip(self.host.vars, sizes))
            self._regions[sizes] = typical_extents(features, self.host.definitions, tile, self.stages)
        return self._regions[sizes]

    def _traffic(
        self, shape: LaunchShape, sizes: tuple[int, ...], counts: Sequence[float]
    ) -> Iterator[Traffic]:
        host, layouts, item = self.host, self._features.layouts, self.host.item(shape.tile)
        groups, planes = math.prod(counts), math.prod(counts[host.axes :])
        items = groups * math.prod(sizes) / math.prod(shape.tile.sizes)
        plane = self._reads_of((*host.extents[: host.axes], *sizes[host.axes :]))
        for source, region in self._reads_of(sizes).items():
            if source not in self._computed:
                fetched = groups * layouts[source].bytes_moved(region)
                if not self.members:  # A box may be far more than is read of it.
                    fetched = min(
                        fetched, items * sum(a.bytes_moved for a in item.loads if a.source is source)
                    )
                yield Traffic.of_reads(layouts[source], fetched, plane[source], planes, self._gpu)
        yield Traffic.of_stores(item, items, layouts)

    @cached_property
    def _computed(self) -> set[Source]:
        return set(self.stages)

    def limits(self) -> dict[Stage, list[int]] | None:
        """Gives upper bounds on the members' extents, or None unless all of its memory provably fits."""
        features, tiles = self._features, self.estimate(self.shape).tiles

        def longest(phase: Phase, sizes: Sequence[int], stages: Sequence[Stage]) -> dict[Stage, list[int]]:
            tile, within = dict(zip(phase.vars, sizes)), [*reversed(stages), phase.stage]
            return longest_extents(features.model, phase.stage, tile, within, features.limits)

        hosts = [(self.host, shape.tile) for shape in (self.shape, self.single_group_shape) if shape]
        for phase, tile in (*hosts, *tiles.items()):
            private = [stage for stage in phase.item(tile).private if stage is not phase.stage]
            found = longest(phase, tile.sizes, phase.inline) if private else {}
            if any(stage not in found or math.prod(found[stage]) > 2 * LARGEST_PRIVATE for stage in private):
                return None
        found = longest(self.host, self.group_sizes(self.shape), self.stages) if self.members else {}
        fits = (
            self._local <= found.keys() and self._memory.bytes(found, tiles) <= self._gpu.local_budget * 1.1
        )
        return found if fits else None
