"""Shares a reduction domain among work-groups and their work-items, so that loads are wide and coalesce."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from pipe.autoschedule.accesses import Access, Accesses
from pipe.autoschedule.builder import Draft
from pipe.autoschedule.gpu.features.coalescing import MemoryLayout
from pipe.autoschedule.model import MOST_CHANNELS, Model
from pipe.graph.loops import Loop
from pipe.graph.pipeline import producers_first
from pipe.graph.stage import Definition, Stage
from pipe.ir.node import is_const
from pipe.lang.loop_directives import LoopDirectives
from pipe.schedule.machine import WIDEST_ACCESS

_MOST_TAPS, _MOST_OPERATIONS = 8, 48
"""The limits of a light term, of which a work-item may have many copies."""
_HEAVY_RUN = 4


def fused(loops: LoopDirectives, names: Sequence[str]) -> str:
    """Fuses loops into one, and gives its name, which is that of the first."""
    for name in names[1:]:
        loops.fuse(names[0], name, names[0])
    return names[0]


def power_of_two(most: float) -> int:
    return 1 << int(math.log2(max(most, 1)))


def rvars_of(update: Definition) -> list[Loop]:
    return [loop for loop in update.nest.loops if loop.reduces]


def with_vars(draft: Draft, stage: Stage, role: str, rvars: Sequence[str]) -> list[tuple[str, str]]:
    """Pairs each RVar with a new Var, for `rfactor`."""
    return [(r, draft.new_var(stage, f"{role}{i or ''}")) for i, r in enumerate(rvars)]


class Term(NamedTuple):
    """How the steps of an update read memory."""

    dense: Loop | None
    """The RVar whose steps read neighbouring elements, unless neighbouring points do so already."""
    run: int
    """The steps along that which a work-item should take in a row."""
    is_light: bool


def _dense_rvar(model: Model, update: Definition, read: Access) -> Loop | None:
    layout, points = MemoryLayout.of(model, read.source), model.long_vars(update)
    # Points that read the same elements do better to share their loads.
    for d in (
        sorted(layout.strides, key=layout.strides.__getitem__) if read.slopes.keys() >= {*points} else ()
    ):
        movers = {
            name for name, slopes in read.slopes.items() if d in slopes and 0 < abs(slopes[d].step) <= 4
        }
        if layout.extents[d] > MOST_CHANNELS and movers:
            return next((r for r in rvars_of(update) if r.id in movers and movers.isdisjoint(points)), None)
    return None


def term_of(model: Model, stage: Stage, update: Definition) -> Term:
    """Describes the largest source of an update, as if its pure producers were inline."""
    producers = [each for each in producers_first([stage], Stage.sources) if each is not stage]
    inline = {
        each for each in producers if each.kind == "map" and not each.is_opaque and each.compute is None
    }
    reads = [read for read in Accesses(model, inline).reads(update) if read.source is not stage]
    if not reads:
        return Term(None, 1, False)
    largest = max(reads, key=lambda read: model.count(model.bounds.needed[read.source].spans))
    work = model.work(stage) + sum(model.work(each) for each in producers if each.compute is None)
    is_light = sum(read.taps for read in reads) <= _MOST_TAPS and work <= _MOST_OPERATIONS * math.prod(
        model.extents(update).values()
    )
    run = WIDEST_ACCESS // min(type.bytes() for type in largest.source.types)
    return Term(_dense_rvar(model, update, largest), run if is_light else min(run, _HEAVY_RUN), is_light)


class DomainTile(NamedTuple):
    """The loops that an update's RVars have been split into, innermost first."""

    run: list[str]
    """A work-item's neighbouring steps, and any RVars over channels."""
    repeats: list[str]
    """Its other steps."""
    lanes: dict[str, int]
    """The loops over a group's work-items, with their extents."""
    tiles: list[str]


def tile_domain(
    draft: Draft, stage: Stage, update: Definition, term: Term, threads: int, steps: int, warp: int
) -> DomainTile:
    """Splits a commutative update's domain into tiles for at most `threads`, with about `steps` for each."""
    loops, extents = draft.loops(stage, update), draft.model.extents(update)
    fixed = {axis.name for axis in update.domain if is_const(axis.extent)}
    rvars = sorted(rvars_of(update), key=lambda r: (r is not term.dense, extents[r.id] < warp))
    short = [r for r in rvars[1:] if r.id in fixed and extents[r.id] <= MOST_CHANNELS][:1]
    left = {r.name: extents[r.id] for r in rvars if r not in short}
    tile, first = DomainTile([r.name for r in short], [], {}, list(left)), rvars[0].name

    def take(name: str, role: str, most: float) -> dict[str, int]:
        count = min(power_of_two(most), power_of_two(2 * left[name] - 1))
        if count < 2:
            return {}
        inner = draft.new_var(stage, f"r_{role}{tile.tiles.index(name) or ''}")
        loops.split(name, name, inner, count)
        left[name] = -(-left[name] // count)
        return {inner: count}

    run = take(first, "run", min(term.run, left[first] / min(threads, warp)))
    steps //= math.prod(run.values()) * math.prod(extents[r.id] for r in short)
    tile.run.extend(run)
    # Narrow tiles waste little at the end of a row.
    across = max(warp, threads / math.prod(n for name, n in left.items() if name != first))
    for name in left:
        most = threads / math.prod(tile.lanes.values())
        tile.lanes.update(take(name, "lane", min(most, across) if name == first else most))
    for name in sorted(left, key=lambda name: name == first):
        repeats = take(name, "repeat", steps)
        steps //= math.prod(repeats.values())
        tile.repeats.extend(repeats)
    loops.reorder(*tile.run, *tile.repeats, *tile.lanes, *tile.tiles)
    return tile
