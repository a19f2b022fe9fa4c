"""Computes a large product in tiles whose operands are staged in local memory.

A work-group takes a chunk of steps at a time. It copies both operands' parts, and each work-item sums the
chunk for its own points in registers. The totals are in local memory too, so the sum has two levels, and
stays accurate with no compensation.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from pipe.autoschedule.builder import Draft
from pipe.autoschedule.factoring import may_factor, open_to_factoring
from pipe.autoschedule.gpu.features.coalescing import MemoryLayout
from pipe.autoschedule.gpu.parallelism.domains import fused, power_of_two, rvars_of, with_vars
from pipe.autoschedule.gpu.parallelism.hosts import host_of
from pipe.autoschedule.gpu.parallelism.products import across_var, operands_of
from pipe.autoschedule.model import Model, bytes_per_point
from pipe.autoschedule.reads import is_linear
from pipe.graph.stage import Definition, Stage
from pipe.ir.linear import terms_of
from pipe.ir.node import TRUE, Node, is_const
from pipe.lang.func import Func, wrapper_of
from pipe.lang.loop_directives import LoopDirectives
from pipe.lang.update import Update
from pipe.schedule.machine import WIDEST_ACCESS, Gpu

_LEAST_WORK_PER_UNIT = 1 << 19
_RUN, _COLUMN = 4, 16
"""A work-item's points of each operand. Neighbours load runs side by side, and share a column."""
_LANES, _COLUMNS = (16, 32), (4,)
_LONGEST_CHUNK, _UNROLLED_STEPS = 40, 9
_MOST_CHUNKS, _FEWEST_CHUNKS = 64, 4
"""For one work-group. With more, its totals would lose accuracy."""
_GROUPS_PER_UNIT, _MOST_PARTIAL_POINTS = 3, 1 << 28
_COPYING = 24
"""The multiply-adds that take as long as copying an element to local memory."""
_MOST_OVERHEAD = 3


class _Tiling(NamedTuple):
    points: Mapping[str, int]
    """A work-item's points along each Var."""
    threads: Mapping[str, int]

    @property
    def sizes(self) -> dict[str, int]:
        return {name: self.points[name] * self.threads[name] for name in self.threads}


def _shares(total: int, names: Sequence[str]) -> Iterator[dict[str, int]]:
    """Yields the ways to write a power of two as a product, with a factor for each of the first two names."""
    for bits in range(total.bit_length()) if names[1:] else [0]:
        yield dict(zip(names, (total >> bits, 1 << bits)))


def _tilings(pure: Sequence[str], rows: Sequence[str], columns: Sequence[str], gpu: Gpu) -> Iterator[_Tiling]:
    for lanes, count in itertools.product(_LANES, _COLUMNS):
        ways = _shares(lanes, rows), _shares(count, columns), _shares(_COLUMN, columns)
        for across, down, points in itertools.product(*ways) if lanes * count <= gpu.largest_group else ():
            yield _Tiling(
                {rows[0]: _RUN} | points | {v: 1 for v in pure if v not in (rows[0], *points)},
                across | down | {v: 1 for v in pure if v not in across | down},
            )


def _region(read: Node, sizes: Mapping[str, int]) -> list[int]:
    """Gives the extents that a read covers, as its Vars and RVars each run over these sizes."""
    terms = (terms_of(coord)[0].items() for coord in read.args)
    return [1 + sum(abs(n) * (sizes[atom.attr] - 1) for atom, n in each if atom.free) for each in terms]


def _chunk(model: Model, update: Definition) -> dict[str, int]:
    """Gives the steps of each RVar in a chunk: all of the first short ones, and then part of one."""
    sizes, fixed = dict[str, int](), {axis.name for axis in update.domain if is_const(axis.extent)}
    is_open = True
    for loop in rvars_of(update):
        extent, steps = model.extents(update)[loop.id], math.prod(sizes.values())
        is_whole = loop.id in fixed and extent * steps <= _LONGEST_CHUNK
        sizes[loop.id] = 1 if not is_open else extent if is_whole else power_of_two(_LONGEST_CHUNK / steps)
        is_open = is_open and is_whole
    return sizes


def _best_tiling(model: Model, stage: Stage, operands: Sequence[Node], gpu: Gpu) -> _Tiling | None:
    """Gives the tiling that spends least on copies and on points past the edges, if it spends little."""
    (update,), across = stage.updates, across_var(model, stage)
    extents, chunk, pure = model.extents(update), _chunk(model, update), [*map(str, update.pure)]
    first, second = sorted(operands, key=lambda read: across not in read.free)
    rows = sorted((v for v in pure if v in first.free and v not in second.free), key=lambda v: v != across)
    columns = [v for v in pure if v in second.free and v not in first.free]

    def elements(tiling: _Tiling) -> list[int]:
        return [math.prod(_region(read, tiling.sizes | chunk)) for read in operands]

    def overhead(tiling: _Tiling) -> float:
        padding = math.prod(-(-extents[v] // n) * n / extents[v] for v, n in tiling.sizes.items())
        return padding * (1 + _COPYING * sum(elements(tiling)) / math.prod((tiling.sizes | chunk).values()))

    def fits(tiling: _Tiling) -> bool:
        copied = sum(n * bytes_per_point(read.ref) for n, read in zip(elements(tiling), operands))
        size = math.prod(tiling.sizes.values()) * bytes_per_point(stage) + copied
        return size <= min(gpu.local_bytes * 3 // 4, 2 * gpu.wanted_local_bytes)

    tilings = filter(fits, _tilings(pure, rows, columns, gpu)) if rows[:1] == [across] and columns else ()
    best = min(tilings, key=overhead, default=None)
    return best if best and overhead(best) < _MOST_OVERHEAD else None


def _tile(
    draft: Draft, stage: Stage, loops: LoopDirectives, tiling: _Tiling, names: Mapping[str, str]
) -> str:
    """Splits loops by a tiling, leaving the old names outermost. Gives the loop over work-items."""
    points, threads = list[str](), list[str]()
    for var, size in ((var, size) for var, size in tiling.sizes.items() if size > 1):
        thread, point = (draft.new_var(stage, f"{names[var]}_{role}") for role in ("thread", "point"))
        loops.split(names[var], names[var], thread, size)
        threads.append(thread)
        if tiling.points[var] > 1:
            loops.split(thread, thread, point, tiling.points[var]).unroll(point)
            points.append(point)
    loops.reorder(*points, *threads, *names.values()).gpu_threads(thread := fused(loops, threads))
    return thread


def _copy_in(draft: Draft, copy: Func, layout: MemoryLayout, region: Sequence[int], threads: int) -> None:
    """Gives each work-item wide pieces of several rows, so that all of its loads are under way at once."""
    order = sorted(range(len(region)), key=lambda d: (region[d] == 1, layout.strides.get(d, math.inf)))
    left = {copy._stage.vars[d]: region[d] for d in order}
    copy.reorder_storage(*left)
    points, spare, (dense, *others) = list[str](), list[str](), left
    for name in (dense, *sorted(others, key=lambda name: -left[name])[:1]):
        wanted = (
            WIDEST_ACCESS // max(layout.sizes) if name == dense else -(-math.prod(left.values()) // threads)
        )
        if (count := min(wanted, left[name], _COLUMN)) > 1:
            copy.split(name, name, point := f"{name}_point", count).unroll(point)
            points, left[name] = [*points, point], -(-left[name] // count)
    for name, extent in left.items():  # With constant lengths, work-items find their places cheaply.
        copy.split(name, rest := f"{name}_rest", name, extent)
        spare.append(rest)
    copy.reorder(*points, *left, *spare).gpu_threads(fused(copy, [*left]))
    draft.settle(copy, "an operand's part for one chunk of steps, in local memory")


def _split_domain(draft: Draft, stage: Stage, most_chunks: int) -> tuple[list[str], list[str], list[str]]:
    """Gives the loops within a chunk, those over a work-group's chunks, and those over work-groups."""
    model, (update,) = draft.model, stage.updates
    loops, chunk, fixed = draft.loops(stage, update), _chunk(model, update), set[str]()
    fixed.update(axis.name for axis in update.domain if is_const(axis.extent))
    steps, chunks, parts = list[str](), list[str](), list[str]()
    for loop in rvars_of(update):
        count = -(-model.extents(update)[loop.id] // chunk[loop.id])
        if count == 1 and loop.id in fixed and not chunks and not parts:
            steps.append(loop.name)
            continue
        if chunk[loop.id] > 1:
            steps.append(draft.new_var(stage, "r_step"))
            loops.split(loop.name, loop.name, steps[-1], chunk[loop.id])
        if loop.id in fixed and count <= most_chunks:
            chunks.append(loop.name)
            most_chunks //= count
            continue
        if most_chunks > 1:
            chunks.append(draft.new_var(stage, "r_chunk"))
            loops.split(loop.name, loop.name, chunks[-1], -(-count // -(-count // most_chunks)))
        parts, most_chunks = [*parts, loop.name], 1
    return steps, chunks, parts


def _in_tiles(
    draft: Draft, stage: Stage, operands: Sequence[Node], tiling: _Tiling, most_chunks: int
) -> None:
    model, (update,) = draft.model, stage.updates
    merge, chunk = draft.loops(stage, update), _chunk(model, update)
    assert isinstance(merge, Update)
    steps, chunks, parts = _split_domain(draft, stage, most_chunks)
    parted = with_vars(draft, stage, "part", parts)
    partial = merge.rfactor([*with_vars(draft, stage, "chunk", chunks), *parted])
    host, totals, names = host_of(draft, stage, update, parted, f"computes {stage.name} in tiles")

    _tile(draft, host._stage, host, tiling, names)
    groups = [*names.values()]
    host.gpu_blocks(*groups[:2], *([fused(host, groups[2:])] if groups[2:] else []))
    own, stored = {name: name for name in names}, dict(zip(names, totals._stage.vars))
    _tile(draft, totals._stage, totals.compute_at(host, groups[0]), tiling, stored)
    order = {**tiling.threads, **names}  # Neighbouring work-items' totals lie side by side.
    for func, vars in [(totals, stored), *[(host, names)] * bool(parts)]:
        func.reorder_storage(*(vars[name] for name in order))
    thread = _tile(draft, totals._stage, adding := totals.update(), tiling, own)
    inner = [loop.name for loop in adding._nest.loops if not loop.reduces and loop.name not in own]
    adding.reorder(*inner, *chunks, *own)
    draft.settle(totals, f"the totals of {stage.name} in local memory, for each work-group")

    summing = partial.compute_at(totals, thread).update().reorder(*partial._stage.updates[0].pure, *steps)
    for loops in (partial, summing):
        for name in partial._stage.vars:
            loops.unroll(name)
    unrolled = 1
    for name, count in zip(steps, chunk.values()):
        if unrolled * count > _UNROLLED_STEPS:
            summing.unroll(name, power_of_two(min(_UNROLLED_STEPS / unrolled, _RUN)))
            break
        summing.unroll(name)
        unrolled *= count
    draft.settle(partial, f"one chunk of the steps of {stage.name}, which a work-item sums in registers")
    for read in operands:
        copy = wrapper_of(draft.source(read.ref), partial).compute_at(totals, chunks[0])
        region, threads = _region(read, tiling.sizes | chunk), math.prod(tiling.threads.values())
        _copy_in(draft, copy, MemoryLayout.of(model, read.ref), region, threads)


def _stage_operands(draft: Draft, stage: Stage, gpu: Gpu, strict: bool) -> bool:
    model, operands = draft.model, operands_of(draft.model, stage)
    if len(operands) != 2 or operands[0].ref is operands[1].ref or not all(map(is_linear, operands)):
        return False
    (update,), points = stage.updates, model.points(stage)
    reduction = may_factor(draft, stage, update, strict)
    is_plain = reduction and reduction.ops and update.predicate is TRUE and bytes_per_point(stage) <= 4
    if (
        not is_plain
        or draft.is_kept(stage)
        or points * model.steps(update) < gpu.units * _LEAST_WORK_PER_UNIT
    ):
        return False
    if (tiling := _best_tiling(model, stage, operands, gpu)) is None:
        return False
    chunks = model.steps(update) / math.prod(_chunk(model, update).values())
    parts = power_of_two(_GROUPS_PER_UNIT * gpu.units * math.prod(tiling.sizes.values()) / points)
    most_chunks = min(max(math.ceil(chunks / parts), _FEWEST_CHUNKS), _MOST_CHUNKS)
    if chunks < 2 or points * chunks / most_chunks > _MOST_PARTIAL_POINTS:
        return False
    _in_tiles(draft, stage, operands, tiling, most_chunks)
    return True


def tile_products(draft: Draft, gpu: Gpu, strict: bool) -> None:
    stages = open_to_factoring(draft) if gpu.has_local_memory else []
    if [stage for stage in stages if _stage_operands(draft, stage, gpu, strict)]:
        draft.refresh()
