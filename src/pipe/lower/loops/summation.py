"""Compensated summation, which keeps a float sum accurate however many terms it has.

Each sum gets a second float, its compensation, and the two together hold it with about twice the precision. A
plain reduction is summed in blocks: every 128 steps, the partial sum moves into the compensation. Scatters
and prefix sums cannot be blocked, so their compensation holds the rounding error of each addition, as in
Kahan's method. A CPU keeps a prefix sum in doubles instead.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from pipe.analysis.accumulations import LONGEST_PLAIN_SUM, Accumulation, accumulations, ordered_variables
from pipe.analysis.guards import guards_of
from pipe.graph.stage import Definition, Stage
from pipe.ir.node import ONE, TRUE, ZERO, Node, const, is_const, substitution, var
from pipe.ir.ops import Op
from pipe.ir.simplify import cast, make, maximum, minimum, select
from pipe.ir.types import F32, F64, I32, INDEX
from pipe.lower.loops.iteration_space import IterationSpace
from pipe.lower.loops.storage import LARGEST_ON_STACK, LONGEST_FIXED_ROW, Storage
from pipe.lower.program import (
    Allocate,
    Block,
    Buffer,
    For,
    Free,
    If,
    Let,
    Memory,
    Store,
    load,
    store_at_once,
    when,
)

BLOCK = LONGEST_PLAIN_SUM
_MOST_PLAIN_STEPS = 16 * BLOCK
"""So few blocks are added up plainly, and still stay within 1e-5."""
_LARGEST_IN_A_WORK_ITEM = 1 << 10

OverPoints = Callable[[int, Block], Block]
"""Wraps code in a nest's loops from some depth inwards, leaving out the reduction loops."""


def _two_sum(total: Node, addend: Node) -> tuple[Node, Node]:
    """Gives the rounded sum and its rounding error. The error of an infinite sum is 0, and not NaN."""
    rounded = total + addend
    lost = addend - (rounded - total)
    is_finite = make(Op.ABS, lost.type, lost) <= float(np.finfo(lost.type.dtype).max)
    return rounded, select(is_finite, lost, 0)


def _steps(extents: Sequence[Node], most: int) -> Node:
    """Gives the product of some extents, capped at `most`."""
    product = ONE
    for extent in extents:
        product = minimum(product * minimum(maximum(extent, 0), most), most)
    return product


def _starts_a_block(index: Node, steps: Node) -> Node:
    """Whether an iteration of so many `steps` starts a block. No block has more than `BLOCK` steps."""
    if is_const(steps):
        return index % (BLOCK // max(int(steps.attr), 1)) < 1
    half = BLOCK // 2  # It takes no division, but a block may overrun by an iteration.
    return index % half * steps % half < steps


class _Layout(NamedTuple):
    """The shape and memory of a compensation buffer: an element for each sum that is in progress at once."""

    points: tuple[Node, ...]
    """The vars of the pure loops that index it. A scatter's bins are further dimensions after these."""
    extents: list[Node]
    memory: Memory
    is_from_the_host: bool = False
    """Whether the host allocates it, because it is too large for a work-item."""


def _layout(
    nest: IterationSpace, first: int, storage: Storage, bins: Sequence[int], on_gpu: bool
) -> _Layout | None:
    """Chooses where the compensations are kept. None if a GPU kernel has nowhere to keep them."""

    def from_depth(depth: int) -> tuple[tuple[Node, ...], list[Node]]:
        inner = [i for i in reversed(range(depth, len(nest.loops))) if not nest.loops[i].ordered]
        sizes = [(nest.extents[nest.loops[i].id], nest.vars[i].range[1] + 1) for i in inner]
        sizes += [
            (storage.spans[d].extent, storage.longest[d] if storage.longest else I32.high) for d in bins
        ]
        extents = [const(most) if most <= LONGEST_FIXED_ROW else maximum(extent, 1) for extent, most in sizes]
        return tuple(nest.vars[i] for i in inner), extents

    points, extents = from_depth(first)
    size = math.prod(extents, start=ONE)
    if is_const(size) and size.attr * F32.bytes() <= (
        _LARGEST_IN_A_WORK_ITEM if on_gpu else LARGEST_ON_STACK
    ):
        return _Layout(points, extents, "private")
    if not on_gpu:
        return _Layout(points, extents, "heap")
    if storage.buffers[0].memory in ("heap", "external"):
        return _Layout(*from_depth(0), "heap", is_from_the_host=True)
    return _Layout(points, extents, "private") if is_const(size) else None


@dataclass
class Summation:
    """Generates the code that compensates the sums of one update, for the loop builder to put in place."""

    update: Definition
    nest: IterationSpace
    storage: Storage
    name: Callable[[str], str]
    over_points: OverPoints
    sums: dict[int, Accumulation]
    """The values that are sums, by their index in the stage's tuple."""
    first: int
    """The depth of the outermost reduction loop."""
    is_blocked: bool
    """Whether the sums are compensated every `BLOCK` steps, and not at every step."""
    bins: list[int]
    """The dimensions in which a scatter writes at computed coordinates."""
    layout: _Layout
    end: int
    """The depth at which loops start that keep their own sum accurate, and so count as one step."""
    is_in_doubles: bool
    """Whether the compensation is the whole of a prefix sum as a Float(64), for which a step waits less."""

    def __post_init__(self) -> None:
        self._points = self.layout.points
        # An extent needs a name of its own, since unrolling does not reach the vars within a Buffer.
        extents = [
            var(self.name("sum.extent"), INDEX, (1, I32.high)) if e.free else e for e in self.layout.extents
        ]
        self._sizing = [
            Let(name, extent) for name, extent in zip(extents, self.layout.extents) if extent.free
        ]
        *strides, size = (math.prod(extents[:d], start=ONE) for d in range(len(extents) + 1))
        self._seconds = {
            index: Buffer(
                self.name(f"{own.name}.{'total' if self.is_blocked else 'lost'}"),
                F64 if self.is_in_doubles else own.type,
                self.layout.memory,
                extents,
                strides,
                size=size,
                scattered=bool(self.bins),
                is_compensation=True,
            )
            for index, own in enumerate(self.storage.buffers)
            if index in self.sums
        }

    def _extents_along(self, depth: int) -> list[Node]:
        return [self.nest.extents[loop.id] for loop in self.nest.loops[depth : self.end] if loop.ordered]

    @property
    def _is_long(self) -> Node:
        return _steps(self._extents_along(0), LONGEST_PLAIN_SUM + 1) > LONGEST_PLAIN_SUM

    def _at_each_point(self, depth: int, change: Callable[[Node, Node], Sequence[Node]]) -> Block:
        """Builds code that updates every blocked sum inside the loop at `depth`.

        `change` takes the running total and the partial sum. It gives the new partial sum, and may give a new
        total after that.
        """
        spans = self.nest.scope(len(self.nest.loops)).spans
        at = substitution({name: span.low for name, span in spans.items()})
        coords = [at(coord) for coord in self.update.coords]
        place, point, code = (
            self.storage.place(coords, [False] * len(coords)),
            self._points,
            list[Block](),
        )
        for index, second in self._seconds.items():
            own = self.storage.buffers[index]
            values = change(load(second, point), load(own, place))
            stores = [Store(*where, value) for where, value in zip(((own, place), (second, point)), values)]
            code.append(store_at_once(stores, TRUE, lambda: self.name("sum.new")))
        return self.over_points(depth, sum(code, ()))

    def _first(self, index: int) -> Node:
        """Gives the value that a compensation starts from."""
        if not self.is_in_doubles:
            return const(0, self._seconds[index].type)
        at = substitution(
            {name: span.low for name, span in self.nest.scope(len(self.nest.loops)).spans.items()}
        )
        first = substitution(
            {v.attr: ZERO for v, loop in zip(self.nest.vars, self.nest.loops) if loop.ordered}
        )
        coords = [first(at(coord)) for coord in self.sums[index].total.args]
        return cast(F64, load(self.storage.buffers[index], self.storage.place(coords, [True] * len(coords))))

    def around(self, loop: Block) -> Block:
        """Wraps the outermost reduction loop in code that sets the compensations and adds them back."""
        buffers = list(self._seconds.values())
        extents = buffers[0].extents[len(self._points) :]
        bins = [var(self.name("sum.bin"), INDEX, (0, extent.range[1] - 1)) for extent in extents]
        start: Block = tuple(
            Store(b, (*self._points, *bins), self._first(i)) for i, b in self._seconds.items()
        )
        for bin, extent in zip(bins, extents):
            start = (For(bin, extent, start, repeatable=True),)
        start, end = self.over_points(self.first, start), Block()
        if self.is_blocked:
            start = when(self._is_long, start)
            end = when(self._is_long, self._at_each_point(self.first, lambda total, block: [total + block]))
        own = [] if self.layout.is_from_the_host else buffers
        return (*self._sizing, *(Allocate(b, b.size) for b in own), *start, *loop, *end, *map(Free, own))

    def before_iteration(self, depth: int) -> Block:
        """Gives the code that starts each iteration of the loop at `depth`, ending a block if due."""
        if not self.is_blocked or not self.nest.loops[depth].ordered or depth >= self.end:
            return ()
        index, steps = self.nest.vars[depth], _steps(self._extents_along(depth + 1), BLOCK)
        if (index.range[1] + 1) * steps.range[1] <= BLOCK:
            return ()  # The whole loop is within one block.
        is_due = self._is_long & (index > 0) & _starts_a_block(index, steps)
        is_short = _steps(self._extents_along(0), _MOST_PLAIN_STEPS + 1) <= _MOST_PLAIN_STEPS
        plain = self._at_each_point(depth, lambda total, block: [const(0, block.type), total + block])
        exact = self._at_each_point(depth, lambda total, block: _two_sum(total, block)[::-1])
        code = when(is_due, when(is_short, plain, exact))
        return tuple(replace(each, is_rare=True) if isinstance(each, If) else each for each in code)

    def add(self, index: int, total: Node, term: Node, place: Sequence[Node]) -> tuple[Node, Store]:
        """Makes one step of an unblocked sum. Gives the new total, and the store of its compensation."""
        second, point = self._seconds[index], (*self._points, *(place[d] for d in self.bins))
        if self.is_in_doubles:
            exact = load(second, point) + cast(F64, term)
            return cast(total.type, exact), Store(second, point, exact)
        rounded, lost = _two_sum(total, term + load(second, point))
        return rounded, Store(second, point, lost)


def summation_of(
    stage: Stage,
    update: Definition,
    nest: IterationSpace,
    storage: Storage,
    name: Callable[[str], str],
    over_points: OverPoints = lambda _, code: code,
    on_gpu: bool = False,
    in_lanes: int | None = None,
) -> Summation | None:
    """Plans the compensation of an update's float sums.

    Gives None if it has no long one, or if its schedule shares or interleaves the steps of one.
    `in_lanes` is the depth at which the loops of a vectorized reduction start.
    """
    end = len(nest.loops) if in_lanes is None else in_lanes
    along = [i for i, loop in enumerate(nest.loops[:end]) if loop.ordered]
    if math.prod(nest.vars[i].range[1] + 1 for i in along) <= LONGEST_PLAIN_SUM:
        return None
    sums, ordered = accumulations(stage, update), ordered_variables(update)
    # A CPU's vectors take their steps in order, unless they are those of a reduction.
    in_order = ("serial", "unrolled") if on_gpu else ("serial", "unrolled", "vectorized")
    is_shared = any(
        loop.kind not in in_order if loop.ordered else on_gpu and loop.kind.startswith("gpu")
        for loop in nest.loops[along[0] : end]
    )
    if not sums or is_shared or not ordered.isdisjoint(update.pure):
        return None
    spans, steps = nest.scope(len(nest.loops)).spans, {nest.vars[i].attr for i in along}
    if any(not steps.isdisjoint(spans[name].low.free) for name in update.pure if name in spans):
        return None  # A loop over points is fused with one that the sum runs along.
    is_scan = any(each.total.args != update.coords for each in sums.values())
    moving = [d for d, c in enumerate(update.coords) if c.free and (c.op != Op.VAR or c.attr in ordered)]
    # A guard may leave a point that is not pure outside the stage's memory.
    is_in_memory = None not in update.pure or guards_of(update.predicate)[0] is TRUE
    is_plain = all(each.total.type is F32 and not each.is_observed for each in sums.values())
    is_blocked, bins = is_plain and is_in_memory and not moving, [] if is_scan else moving
    if in_lanes is not None and not is_blocked:
        return None
    layout = _layout(nest, along[0], storage, bins, on_gpu)
    return layout and Summation(
        update,
        nest,
        storage,
        name,
        over_points,
        sums,
        along[0],
        is_blocked,
        bins,
        layout,
        end,
        is_scan and not on_gpu,
    )
