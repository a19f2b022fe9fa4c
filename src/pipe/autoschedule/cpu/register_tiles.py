"""Register and cache blocking for the stages that compute reductions in their innermost loop.

Such a stage keeps a tile of accumulators in registers: some vectors along its first Var, by some points along
another. An operand that ignores one of the two is then loaded once for a whole row or column of the tile.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Set
from dataclasses import dataclass, field
from itertools import product
from typing import NamedTuple

from pipe.autoschedule.model import Model, bytes_per_point, is_gather
from pipe.graph.stage import Definition, Source, Stage
from pipe.ir.node import walk
from pipe.ir.ops import Op
from pipe.schedule.machine import Cpu

_PER_CYCLE = 2
"""The vector loads, and apart from them the vector ops, that a core starts in one cycle."""
_LATENCY = 4
_NEAR_BYTES_PER_CYCLE, _FAR_BYTES_PER_CYCLE = 32, 6
"""The rates at which a core reads its own cache, and what lies beyond that."""
_TASK_CYCLES = 300
_RUN_CYCLES = 40
"""The wait for memory at the start of each run of adjacent points."""
_MOST_POINTS = 16
_STEPS_OF_A_PRODUCT = 32
_LARGEST_BODY = 400
_WORTH_UNROLLING = 0.9

Names = frozenset[str]


class RegisterTile(NamedTuple):
    lanes: int
    across: str | None = None
    """The Var that is unrolled, if any."""
    points: int = 1
    cycles: float = 0
    """The estimate for one point of the stage."""


class Operand(NamedTuple):
    """A stored source that a reduction loads."""

    source: Source
    reader: Stage
    moved_by: Names


@dataclass
class _Work:
    """What one point does in its loops, by the set of the stage's own Vars that each op depends on."""

    ops: Counter[Names] = field(default_factory=Counter)
    loads: Counter[Names] = field(default_factory=Counter)
    operands: dict[Operand, None] = field(default_factory=dict)
    steps: int = 0
    """The steps of its longest reduction."""
    accumulators: int = 0
    widest: int = 1


class Blocking:
    """Searches the register and cache tiles of one pure definition, by an estimate of their time."""

    def __init__(self, model: Model, cpu: Cpu, inline: Set[Stage], definition: Definition) -> None:
        self._model, self._cpu, self._inline, self._work = model, cpu, inline, _Work()
        self._long, self._extents = model.long_vars(definition), model.extents(definition)
        self._seen: set[object] = set()
        self._channels = {name: self._extents[name] for name in model.channels(definition)}
        pending: list[tuple[Stage | None, Definition, Mapping[str, Names], int]] = []
        pending += [(None, definition, {name: frozenset([name]) for name in self._extents}, 1)]
        while pending and self._long and not definition.domain:
            pending += self._count(*pending.pop())

    @property
    def is_product(self) -> bool:
        """Whether it reuses operands so often that its own tiles matter more than fusing it with a reader."""
        return self._work.steps >= _STEPS_OF_A_PRODUCT and self.unrolled_tile() is not None

    @property
    def operands(self) -> list[Operand]:
        return list(self._work.operands)

    def _count(
        self, stage: Stage | None, definition: Definition, moved_by: Mapping[str, Names], steps: int
    ) -> Iterator[tuple[Stage, Definition, Mapping[str, Names], int]]:
        """Counts a definition that runs `steps` times for each point. Yields those that are inlined in it."""
        work, model = self._work, self._model

        def names(free: Set[object]) -> Names:
            return frozenset().union(*(moved_by.get(name, ()) for name in free if isinstance(name, str)))

        for part in walk(definition.values, lambda part: bool(part.free)):
            if part.op == Op.CALL and part.ref in self._inline and part.ref is not stage:
                if (part.ref, part.args, stage, steps) in self._seen:
                    continue
                self._seen.add((part.ref, part.args, stage, steps))
                for each in part.ref.definitions:
                    inner = {str(name): names(coord.free) for name, coord in zip(each.pure, part.args)}
                    is_loop = bool(each.domain) and not model.is_unrollable(part.ref)
                    if is_loop:
                        work.steps = max(work.steps, steps * model.steps(each))
                        work.accumulators += len(each.values)
                    if is_loop or steps > 1 or not each.domain:
                        yield part.ref, each, inner, steps * model.steps(each)
            elif steps > 1 and stage and part.type.kind != "index" and part.ref is not stage:
                work.widest = max(work.widest, part.type.bytes())
                if part.op == Op.CALL:
                    work.loads[names(part.free)] += steps * (4 if is_gather(part) else 1)
                    work.operands[Operand(part.ref, stage, names(part.free))] = None
                elif not (part.op == Op.MUL and part.type.is_float()):  # A product joins the sum after it.
                    work.ops[names(part.free)] += int(steps * part.op.info.cpu_cost)

    def _cycles(self, vectors: int, across: str | None, points: int) -> float:
        """Estimates one step of a register tile."""
        work, along = self._work, self._long[0]
        copies = self._channels | {along: vectors} | ({across: points} if across else {})

        def total(counts: Counter[Names]) -> float:
            return (
                sum(n * math.prod(copies.get(v, 1) for v in names) for names, n in counts.items())
                / work.steps
            )

        ops, loads = total(work.ops), total(work.loads)
        streamed = total(Counter({names: n for names, n in work.loads.items() if along in names}))
        registers = 32 if self._cpu.vector_bytes == 64 else 16
        live = work.accumulators * math.prod(copies.values()) + min(vectors, points) + 2
        if (live > registers or ops > _LARGEST_BODY) and vectors * points > 1:
            return math.inf
        reading = streamed * self._cpu.vector_bytes / _NEAR_BYTES_PER_CYCLE
        return max(ops / _PER_CYCLE, loads / _PER_CYCLE, _LATENCY, reading) + 0.5 + loads / 16

    def _tiles(self, across: str | None) -> Iterator[RegisterTile]:
        native, width = self._cpu.vector_bytes // self._work.widest, self._extents[self._long[0]]
        for vectors in (1, 2, 4, 8):  # LLVM spills vectors whose lanes are no power of two.
            lanes = min(vectors * native, width if vectors > 1 else 1 << width.bit_length() - 1)
            if vectors > 1 and lanes < vectors * native:
                break
            height = self._extents[across] if across else 1
            for points in range(2, min(height, _MOST_POINTS) + 1) if across else (1,):
                if self._cycles(vectors, across, points) == math.inf:
                    break
                # The last vector overlaps the one before, and the last points go one at a time.
                column = height // points * self._cycles(vectors, across, points)
                column += height % points * self._cycles(vectors, across, 1)
                cycles = math.ceil(width / lanes) * column / (width * height) * self._work.steps
                yield RegisterTile(lanes, across, points, cycles / math.prod(self._channels.values()))

    def unrolled_tile(self) -> RegisterTile | None:
        """Gives the best register tile, or None if unrolling another Var would gain little."""
        if self._work.steps <= 1:
            return None
        plain = min(tile.cycles for tile in self._tiles(None))
        tiles = (tile for name in self._long[1:] for tile in self._tiles(name))
        best = min(tiles, key=lambda tile: tile.cycles, default=None)
        return best if best and best.cycles < _WORTH_UNROLLING * plain else None

    def footprint(self, operand: Operand, sizes: Mapping[str, int]) -> float:
        """Estimates the bytes of an operand that a tile reads."""
        whole = self._model.count(self._model.bounds.needed[operand.source].spans) * bytes_per_point(
            operand.source
        )
        return whole * math.prod(min(sizes[v] / self._extents[v], 1) for v in operand.moved_by if v in sizes)

    def _time(self, tile: RegisterTile, sizes: Mapping[str, int]) -> float:
        """Estimates the cycles that the busiest core takes over tiles of these sizes."""
        along, budget = self._long[0], self._cpu.cache_bytes / 2
        row = dict.fromkeys(self._long, 1) | {along: sizes[along], str(tile.across): tile.points}
        rows = math.prod(sizes[name] / row[name] for name in self._long)
        in_a_row = sum(self.footprint(each, row) for each in self.operands)
        # A stored stage may be computed for each tile, and is then read back from the cache if it fits.
        stages = sum(self.footprint(each, sizes) for each in self.operands if isinstance(each.source, Stage))
        read = (
            sum(self.footprint(each, sizes) for each in self.operands)
            if in_a_row < budget
            else in_a_row * rows
        )
        read += 2 * stages * (stages > budget)
        cycles = tile.cycles * math.prod(sizes.values()) * math.prod(self._channels.values())
        tasks = math.prod(math.ceil(self._extents[name] / size) for name, size in sizes.items())
        share = math.prod(self._extents[n] / size for n, size in sizes.items()) / tasks
        turns = max(tasks * share / self._cpu.cores + (self._cpu.cores > 1) / 2, 1)
        run = 1  # The points that lie together in the result.
        for name in self._long:
            run *= sizes[name]
            if sizes[name] < self._extents[name]:
                break
        cycles += math.prod(sizes.values()) / run * _RUN_CYCLES
        return turns * (cycles + read / share / _FAR_BYTES_PER_CYCLE + _TASK_CYCLES)

    def cache_tile(self, tile: RegisterTile) -> dict[str, int]:
        """Gives the sizes of the tiles that threads take, each a multiple of the register tile's."""

        def sizes_along(name: str) -> list[int]:
            first = tile.lanes if name == self._long[0] else tile.points if name == tile.across else 1
            growth = 2 if name == self._long[0] or len(self._long) < 3 else 4
            sizes = [size for power in range(12) if (size := first * growth**power) < self._extents[name]]
            return [*sizes, self._extents[name]]

        varied = self._long[:4]
        options = (
            dict.fromkeys(self._long, 1) | dict(zip(varied, each))
            for each in product(*map(sizes_along, varied))
        )
        best = min(options, key=lambda sizes: self._time(tile, sizes))
        # An extent is only an estimate, and a tile that was just too short would leave a sliver.
        units = {self._long[0]: tile.lanes, tile.across: tile.points}
        return {
            v: n if n < self._extents[v] else 2 * -(-n // units.get(v, 1)) * units.get(v, 1)
            for v, n in best.items()
        }
