"""The storage of a stage: its buffers, their layout and allocation, and the coordinates within them."""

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
from pipe.ir.node import ONE, ZERO, Node, const, is_const, var, walk
from pipe.ir.ops import Op
from pipe.ir.ranges import COORDINATES, Range
from pipe.ir.simplify import all_of, cast, maximum, minimum, select
from pipe.ir.types import I32, INDEX, Type
from pipe.lower.program import Allocate, Buffer, Let, Memory, Statement, Store, load, when
from pipe.schedule.machine import WIDEST_ACCESS
from pipe.schedule.storage import stored_type, stored_types

LARGEST_ON_STACK = 1 << 14
"""The size in bytes above which a CPU buffer goes on the heap."""
_LONGEST_CONSTANT = 1 << 13
"""The largest bound on an extent that counts as known, and not as depending on the image."""
LONGEST_FIXED_ROW = 1 << 10
"""On a CPU, a dimension is allocated at its constant upper bound only if that is at most this."""
_CACHE_LINE = 64


def value_names(source: Source) -> list[str]:
    """Gives the name of the buffer that holds each value of a stage or an input."""
    return (
        [source.name] if len(source.types) == 1 else [f"{source.name}.{i}" for i in range(len(source.types))]
    )


def _is_scattered(source: Source) -> bool:
    return isinstance(source, Stage) and source.kind in ("scan", "scatter")


@dataclass
class Storage:
    """The buffers of one stage or input, one for each of its values, and the region that they hold."""

    spans: Sequence[Interval]
    buffers: list[Buffer]
    windows: list[tuple[Region, int | None]] = field(default_factory=list)
    """For each loop level that fills it: the region computed in one iteration, and the dimension along which
    that region slides, if any.
    """
    last_region: Buffer | None = None
    """For a sliding window, a small buffer with the bounds of the region that was computed last."""
    longest: Sequence[int] = ()
    """A constant upper bound on each extent. It is empty for a caller's array."""
    multiples: dict[int, int] = field(default_factory=dict)
    """For some dimensions, a multiple to which the extent is rounded up, so that whole tiles fit."""

    def place(
        self, coords: Sequence[Node], unsure: Sequence[bool], reach: Sequence[tuple[int, int]] | None = None
    ) -> tuple[Node, ...]:
        """Converts a stage's coordinates to its buffers' coordinates, which start at 0.

        A coordinate is clamped if it is `unsure`: bounds inference does not guarantee that it is in range.
        `reach` gives the halo of the stencil that the read belongs to. The stencil is clamped as a whole, so
        that its taps stay adjacent in memory.
        """
        return tuple(
            (clamp_to(c - before, Interval(low, high - before - after)) + before if doubt else c) - low
            for c, (low, high), doubt, (before, after) in zip(
                coords, self.spans, unsure, reach or repeat((0, 0))
            )
        )

    def read(self, index: int, place: Sequence[Node], type: Type, limits: Range | None) -> Node:
        """Loads the value with this index at buffer coordinates `place`, as the stage's own type."""
        return cast(type, load(self.buffers[index], place, None if type.is_bool() else limits))


def clamp_to(coord: Node, span: Interval) -> Node:
    """Clamps a coordinate to an interval, leaving out any side that it provably never crosses."""
    below = coord if proves_at_most(coord, span.high) else minimum(coord, span.high)
    return below if proves_at_most(span.low, below) else maximum(below, span.low)


def external_storage(analysis: Analysis, source: Source) -> Storage:
    """Gives the storage of a caller's array, whose strides and offset are arguments of the call."""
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
    """Gives a scalar accumulator for each value of a reduction that is computed inline."""
    return Storage(
        (), [Buffer(name, stored_type(t), "private") for name, t in zip(value_names(stage), stage.types)]
    )


def own_storage(stage: Stage, region: Region, memory: Memory) -> Storage:
    """Gives new storage for a region of a stage. `allocate` lays it out later, once its uses are known."""
    # Where nothing is needed, there is still one element for clamped reads to land on.
    spans = [Interval(select(region.used, s.low, 0), select(region.used, s.high, 0)) for s in region.spans]
    buffers = [
        Buffer(name, t, memory, scattered=_is_scattered(stage))
        for name, t in zip(value_names(stage), stored_types(stage))
    ]
    return Storage(spans, buffers, longest=[max(upper_bound(span.extent), 1) for span in region.spans])


def _folds(stage: Stage, storage: Storage, order: Sequence[int], longest: Sequence[int]) -> dict[int, int]:
    """Chooses the dimensions that become circular buffers, and checks those that `fold_storage` asked for."""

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
    # A circular buffer along the innermost dimension would break vectors apart.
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
    """Lays out a stage's own storage, and gives the statements that allocate and initialise it."""
    order = stage.storage_order or range(stage.dimensions)
    if stage.is_dense:
        order = tuple(sorted(order, key=array_axes(stage.dimensions, "image").__getitem__, reverse=True))
    longest = storage.longest
    folds = _folds(stage, storage, order, longest)
    # Allocating the upper bound gives constant strides, but long, half-empty rows would waste cache.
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
        _lay_out(buffer, order, on_gpu, stage.is_dense)
        is_small = is_const(buffer.size) and buffer.size.attr * buffer.type.bytes() <= LARGEST_ON_STACK
        if buffer.memory == "private" and not on_gpu and (not is_small or stage.memory == "Heap"):
            buffer.memory = "heap"
        made.append(Allocate(buffer, buffer.size))
    if last_region := storage.last_region:
        # The window starts as an empty region, so the first iteration reuses nothing.
        ends = [I32.high] + [I32.low] * (2 * stage.dimensions - 1)
        made.append(Allocate(last_region, last_region.size))
        made += [Store(last_region, (const(i),), const(end, I32)) for i, end in enumerate(ends)]
    return made


def _moves_with(span: Interval, name: str) -> bool:
    """Whether an interval follows a var, and does not just let it choose between fixed ends."""
    moving: set[Node] = set()
    for part in walk(span, lambda each: name in each.free):
        if part.op == Op.VAR or not moving.isdisjoint(part.args[part.op == Op.SELECT :]):
            moving.add(part)
    return not moving.isdisjoint(span)


def sliding_dimension(stage: Stage, needed: Region, loops: Sequence[str]) -> int | None:
    """Gives the dimension along which a stage's region slides, or None if it cannot slide.

    It slides if the innermost of `loops` that moves it moves just one dimension, which must be pure.
    """
    for name in reversed(loops):
        moved = [d for d, span in enumerate(needed.spans) if _moves_with(span, name)]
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
    """Gives the statements that advance a sliding window along `d`, and the part of `needed` that is new.

    The overlap with the previous iteration is found at run time, so it is right however the region moves.
    """
    count = 2 * stage.dimensions
    last_region = storage.last_region = storage.last_region or Buffer(
        f" {stage.name}.held", I32, "private", strides=[ONE], size=const(count)
    )
    ends = [cast(INDEX, load(last_region, [const(i)])) for i in range(count)]
    before = [Interval(*ends[i : i + 2]) for i in range(0, count, 2)]
    covered = [now.low >= then.low for now, then in zip(needed.spans, before)]
    covered += [now.high <= then.high for i, (now, then) in enumerate(zip(needed.spans, before)) if i != d]
    low, high = needed.spans[d]
    first = var(name(f"{stage.name}.first"), INDEX, COORDINATES)
    remember = [
        Store(last_region, (const(2 * i + j),), cast(I32, end))
        for i, s in enumerate(needed.spans)
        for j, end in enumerate(s)
    ]
    steps = [Let(first, select(all_of(covered), before[d].high + 1, low)), *when(needed.used, remember)]
    new = Interval(maximum(first, low), high)
    return steps, Region((*needed.spans[:d], new, *needed.spans[d + 1 :]), needed.used & (new.low <= high))
