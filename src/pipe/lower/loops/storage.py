"""The memory of a stage: its layout, reads and writes of it, and the window that slides through it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import repeat

from pipe.analysis.analysis import Analysis
from pipe.analysis.bounds import buffer_spans
from pipe.analysis.inequalities import proves_at_most, upper_bound
from pipe.analysis.regions import Interval, Region
from pipe.errors import ScheduleError
from pipe.graph.inputs import array_axes
from pipe.graph.stage import Source, Stage
from pipe.ir.node import ONE, ZERO, Node, const, is_const, var
from pipe.ir.ranges import COORDINATES, Range
from pipe.ir.simplify import all_of, cast, maximum, minimum, select
from pipe.ir.types import I32, INDEX, Type
from pipe.lower.program import Allocate, Buffer, Let, Memory, Statement, Store, load, when
from pipe.schedule.machine import WIDEST_ACCESS
from pipe.schedule.storage import stored_type, stored_types

LARGEST_ON_STACK = 1 << 14
_LONGEST_CONSTANT = 1 << 13
LONGEST_FIXED_ROW = 1 << 10
_CACHE_LINE = 64


def value_names(source: Source) -> list[str]:
    """The name of the buffer that holds each of a source's values."""
    return (
        [source.name] if len(source.types) == 1 else [f"{source.name}.{i}" for i in range(len(source.types))]
    )


def _is_scattered(source: Source) -> bool:
    return isinstance(source, Stage) and source.kind in ("scan", "scatter")


@dataclass
class Storage:
    spans: Sequence[Interval]
    buffers: list[Buffer]
    windows: list[tuple[Region, int | None]] = field(default_factory=list)
    """What is computed at a time in each place that fills it, and the dimension along which that slides."""
    held: Buffer | None = None
    """Where a sliding window keeps the ends of the box that it computed last."""
    longest: Sequence[int] = ()
    """What the extents of memory of our own never exceed."""
    multiples: dict[int, int] = field(default_factory=dict)
    """What the extents of some dimensions are rounded up to, so that whole tiles fit."""

    def place(
        self, coords: Sequence[Node], unsure: Sequence[bool], reach: Sequence[tuple[int, int]] | None = None
    ) -> tuple[Node, ...]:
        """Coordinates within the buffers. Those that bounds inference does not vouch for are clamped.

        Reads that `reach` before and after them are clamped with them, and so stay their neighbours.
        """
        return tuple(
            (clamp_to(c - before, Interval(low, high - before - after)) + before if doubt else c) - low
            for c, (low, high), doubt, (before, after) in zip(
                coords, self.spans, unsure, reach or repeat((0, 0))
            )
        )

    def read(self, index: int, place: Sequence[Node], type: Type, limits: Range | None) -> Node:
        return cast(type, load(self.buffers[index], place, None if type.is_bool() else limits))


def clamp_to(coord: Node, span: Interval) -> Node:
    below = coord if proves_at_most(coord, span.high) else minimum(coord, span.high)
    return below if proves_at_most(span.low, below) else maximum(below, span.low)


def external_storage(analysis: Analysis, source: Source) -> Storage:
    number, spans, dimensions = analysis.arguments, buffer_spans(analysis, source), range(source.dimensions)
    buffers = [
        Buffer(
            name,
            stored_type(type),
            "external",
            [span.extent for span in spans],
            [number("stride", source.name, i, d) for d in dimensions],
            number("offset", source.name, i),
            scattered=_is_scattered(source),
        )
        for i, (name, type) in enumerate(zip(value_names(source), source.types))
    ]
    return Storage(spans, buffers)


def register_storage(stage: Stage) -> Storage:
    """For a reduction that is computed inline, one point at a time."""
    return Storage(
        (), [Buffer(name, stored_type(t), "private") for name, t in zip(value_names(stage), stage.types)]
    )


def own_storage(stage: Stage, region: Region, memory: Memory) -> Storage:
    """Its layout is settled later by `allocate`, once it is known how it is filled."""
    # Where nothing is needed, there is still one element for clamped reads to land on.
    spans = [Interval(select(region.used, s.low, 0), select(region.used, s.high, 0)) for s in region.spans]
    buffers = [
        Buffer(name, t, memory, scattered=_is_scattered(stage))
        for name, t in zip(value_names(stage), stored_types(stage))
    ]
    return Storage(spans, buffers, longest=[max(upper_bound(span.extent), 1) for span in region.spans])


def _folds(stage: Stage, storage: Storage, order: Sequence[int], longest: Sequence[int]) -> dict[int, int]:
    def needed(dimension: int) -> int:
        return max(
            (upper_bound(region.spans[dimension].extent) for region, _ in storage.windows),
            default=longest[dimension],
        )

    for d, length in stage.folds.items():
        if needed(d) > length:
            size = (
                f"{needed(d)} at a time"
                if needed(d) <= _LONGEST_CONSTANT
                else "a number that depends on the image"
            )
            raise ScheduleError(
                f"{stage.name}.fold_storage({stage.vars[d]}, {length}) is too short: "
                f"its consumers need {size}; "
                "fold by at least that, compute it in a loop further in, or drop fold_storage"
            )
    folds = dict(stage.folds)
    sliding = {d for _, d in storage.windows}
    along = sliding.pop() if len(sliding) == 1 else None
    # A ring along the innermost dimension would break vectors apart.
    if along is not None and along != order[0] and needed(along) <= _LONGEST_CONSTANT:
        length = 1 << (max(needed(along), 1) - 1).bit_length()
        if length < longest[along]:
            folds.setdefault(along, length)
    return folds


def _lay_out(buffer: Buffer, order: Sequence[int], on_gpu: bool, packed: bool) -> None:
    """Sets the strides and the size. The first long dimension is padded, so that rows start aligned."""
    unit = (WIDEST_ACCESS if on_gpu else _CACHE_LINE) // buffer.type.bytes()
    buffer.strides, buffer.size, is_padded = [ZERO] * len(order), ONE, packed
    for d in order:
        buffer.strides[d] = buffer.size
        buffer.size *= buffer.extents[d]
        if not is_padded and buffer.size.range[1] >= 2 * unit and d != order[-1]:
            units, is_padded = (buffer.size + unit - 1) // unit, True
            # Rows an odd number of lines apart fall in different sets of a cache.
            buffer.size = (units if on_gpu or is_const(units) else units // 2 * 2 + 1) * unit


def allocate(stage: Stage, storage: Storage, name: Callable[[str], str], on_gpu: bool) -> list[Statement]:
    """Lays out a stage's own storage, and gives the statements that make it."""
    order = stage.storage_order or range(stage.dimensions)
    if stage.packed:
        order = tuple(sorted(order, key=array_axes(stage.dimensions, "image").__getitem__, reverse=True))
    longest = storage.longest
    folds = _folds(stage, storage, order, longest)
    # Room for the longest gives constant strides, but long rows that are part empty would crowd the cache.
    most_fixed = (
        0 if storage.buffers[0].memory == "heap" else _LONGEST_CONSTANT if on_gpu else LONGEST_FIXED_ROW
    )
    made: list[Statement] = []
    extents = []
    for d, span in enumerate(storage.spans):
        is_fixed = d in folds or longest[d] <= most_fixed
        extent = const(folds.get(d, longest[d])) if is_fixed else maximum(span.extent, 1)
        if multiple := storage.multiples.get(d):
            extent = (extent + multiple - 1) // multiple * multiple
        if extent.free:
            named = var(name(f"{stage.name}.extent"), INDEX, (1, I32.high))
            made.append(Let(named, extent))
            extent = named
        extents.append(extent)
    for buffer in storage.buffers:
        buffer.extents, buffer.folds = extents, folds
        _lay_out(buffer, order, on_gpu, stage.packed)
        is_small = is_const(buffer.size) and buffer.size.attr * buffer.type.bytes() <= LARGEST_ON_STACK
        if buffer.memory == "private" and not on_gpu and (not is_small or stage.memory == "Heap"):
            buffer.memory = "heap"
        made.append(Allocate(buffer, buffer.size))
    if held := storage.held:
        # An empty box, which nothing can be taken from.
        ends = [I32.high] + [I32.low] * (2 * stage.dimensions - 1)
        made.append(Allocate(held, held.size))
        made += [Store(held, (const(i),), const(end, I32)) for i, end in enumerate(ends)]
    return made


def sliding_dimension(stage: Stage, needed: Region, loops: Sequence[str]) -> int | None:
    """The one dimension, if any, in which a region moves with the innermost of these loops that moves it."""
    for name in reversed(loops):
        moved = [d for d, span in enumerate(needed.spans) if name in span.low.free | span.high.free]
        if moved:
            return (
                moved[0]
                if len(moved) == 1 and all(each.pure[moved[0]] for each in stage.definitions)
                else None
            )
    return None


def slide(
    stage: Stage, storage: Storage, needed: Region, d: int, name: Callable[[str], str]
) -> tuple[list[Statement], Region]:
    """The part of `needed` that the last step did not leave behind, and the statements that find it.

    That is decided as the loop runs, so it is right however the region moves.
    """
    count = 2 * stage.dimensions
    held = storage.held = storage.held or Buffer(
        f" {stage.name}.held", I32, "private", strides=[ONE], size=const(count)
    )
    ends = [cast(INDEX, load(held, [const(i)])) for i in range(count)]
    before = [Interval(*ends[i : i + 2]) for i in range(0, count, 2)]
    covered = [now.low >= then.low for now, then in zip(needed.spans, before)]
    covered += [now.high <= then.high for i, (now, then) in enumerate(zip(needed.spans, before)) if i != d]
    low, high = needed.spans[d]
    first = var(name(f"{stage.name}.first"), INDEX, COORDINATES)
    remember = [
        Store(held, (const(2 * i + j),), cast(I32, end))
        for i, s in enumerate(needed.spans)
        for j, end in enumerate(s)
    ]
    steps = [Let(first, select(all_of(covered), before[d].high + 1, low)), *when(needed.used, remember)]
    new = Interval(maximum(first, low), high)
    return steps, Region((*needed.spans[:d], new, *needed.spans[d + 1 :]), needed.used & (new.low <= high))
