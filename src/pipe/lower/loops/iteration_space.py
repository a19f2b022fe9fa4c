"""The iteration space of one definition: the extents of its loops, and the points that they cover."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from pipe.analysis.bounds import Scope
from pipe.analysis.inequalities import solve, upper_bound
from pipe.analysis.reductions import as_reduction
from pipe.analysis.regions import Interval
from pipe.graph.loops import Loop, LoopNest, Split
from pipe.graph.stage import Definition, Stage
from pipe.ir.linear import known_factor
from pipe.ir.node import FALSE, TRUE, ZERO, Node, const, is_const, var
from pipe.ir.ops import Op
from pipe.ir.simplify import compare, minimum, select
from pipe.ir.types import I32, INDEX


def merge_vector_split(
    nest: LoopNest, contains_a_stage: Callable[[Loop], bool]
) -> tuple[LoopNest, dict[str, int]]:
    """Undoes a split into a vectorized inner loop and a serial outer one, giving one loop with lanes.

    The vectorizer handles the edges and the tail of a single loop better. Gives the new nest, and the merged
    loop's lanes by its id.
    """
    places = {loop.id: i for i, loop in enumerate(nest.loops)}
    for step in nest.steps:
        if (
            isinstance(step, Split)
            and is_const(step.factor)
            and step.inner in places
            and step.outer in places
        ):
            first, last = places[step.inner], places[step.outer]
            run = nest.loops[first : last + 1]
            kinds = [loop.kind for loop in run]
            if kinds == ["vectorized", *["unrolled"] * (len(run) - 2), "serial"] and not any(
                map(contains_a_stage, run)
            ):
                joined = replace(run[-1], id=step.old, kind="vectorized")
                loops = (*nest.loops[:first], *run[1:-1], joined, *nest.loops[last + 1 :])
                steps = tuple(other for other in nest.steps if other is not step)
                return replace(nest, loops=loops, steps=steps), {step.old: step.factor.attr}
    return nest, {}


class IterationSpace:
    """Works out the vars and extents of a definition's loops, after its splits and fusions.

    Each loop counts from 0. Where a split does not divide its extent, the last tile is cut short, so any size
    works.
    """

    def __init__(
        self, nest: LoopNest, scope: Scope, most: Mapping[str, int], name: Callable[[str], str]
    ) -> None:
        """`most` has any known upper bounds on the extents of the definition's vars."""
        self._steps, self._scope = nest.steps, scope
        self._known: dict[int, dict[str, Interval]] = {}
        self.loops: Sequence[Loop] = nest.loops[::-1]
        """The loops, outermost first. `vars` is in the same order."""
        self.extents = {variable: span.extent for variable, span in scope.spans.items()}
        limits = {v: min(upper_bound(extent), most.get(v, I32.high)) for v, extent in self.extents.items()}
        for step in nest.steps:
            if isinstance(step, Split):
                shortest, longest = step.factor.range
                self.extents[step.outer] = (self.extents[step.old] + step.factor - 1) // step.factor
                self.extents[step.inner] = step.factor
                limits[step.outer], limits[step.inner] = -(-limits[step.old] // shortest), longest
            else:
                self.extents[step.fused] = self.extents[step.inner] * self.extents[step.outer]
                limits[step.fused] = min(limits[step.inner] * limits[step.outer], 1 << 62)
        self.vars = [var(name(loop.name), INDEX, (0, max(limits[loop.id] - 1, 0))) for loop in self.loops]

    def _offsets(self, depth: int) -> dict[str, Interval]:
        """Gives the interval that each loop covers in one iteration of the first `depth` loops.

        The loops that splits and fusions replaced are included.
        """
        if depth in self._known:
            return self._known[depth]
        offsets = self._known[depth] = {
            loop.id: Interval(self.vars[i], self.vars[i])
            if i < depth
            else Interval(ZERO, self.extents[loop.id] - 1)
            for i, loop in enumerate(self.loops)
        }
        for step in reversed(self._steps):
            if isinstance(step, Split):
                low, high = (
                    outer * step.factor + inner
                    for outer, inner in zip(offsets[step.outer], offsets[step.inner])
                )
                offsets[step.old] = Interval(
                    low, high if high is low else minimum(high, self.extents[step.old] - 1)
                )
            else:
                # If an outer level found a single point, keep it: the storage there holds no more.
                before = self._offsets(depth - 1)[step.fused] if depth else offsets[step.fused]
                if before.low is before.high and offsets[step.fused].low is not offsets[step.fused].high:
                    offsets[step.fused] = before
                (low, high), width = offsets[step.fused], self.extents[step.inner]
                # A run of a fused loop takes in whole rows only if it goes past the end of one.
                in_one_row = compare(Op.EQ, low // width, high // width) if high is low or low.free else FALSE
                offsets[step.inner] = Interval(
                    select(in_one_row, low % width, 0), select(in_one_row, high % width, width - 1)
                )
                offsets[step.outer] = Interval(low // width, high // width)
        return offsets

    def scope(self, depth: int) -> Scope:
        """Gives the points of the definition that one iteration of the first `depth` loops covers."""
        offsets = self._offsets(depth)
        return Scope(
            {v: Interval(*(s.low + end for end in offsets[v])) for v, s in self._scope.spans.items()}, TRUE
        )

    def trimmed_extent(self, depth: int) -> tuple[Node, Node]:
        """Gives a loop's extent, cut short in a partial tile, and a condition to guard its body.

        The condition covers the partial tiles that no extent can express.
        """
        name, offsets = self.vars[depth].attr, self._offsets(depth + 1)
        extent, condition = self.extents[self.loops[depth].id], TRUE
        for step in self._steps:
            if isinstance(step, Split) and name in offsets[step.old].low.free:
                if is_const(step.factor) and known_factor(self.extents[step.old]) % step.factor.attr == 0:
                    continue
                slack = self.extents[step.old] - 1 - offsets[step.old].low
                match solve(slack, name):
                    case [("high", last)]:
                        extent = minimum(extent, last + 1)
                    case _:
                        condition &= const(0) <= slack
        return extent, condition


def vector_reduction(stage: Stage, update: Definition, nest: IterationSpace) -> int | None:
    """If the lanes of an update's vectorized loop all reduce into one point, gives the depth of the outermost
    loop across which they can be accumulated in registers.
    """
    vectorized = [depth for depth, loop in enumerate(nest.loops) if loop.kind == "vectorized"]
    if not vectorized or not nest.loops[vectorized[-1]].ordered:
        return None
    spans = nest.scope(len(nest.loops)).spans
    moving = {
        name for coord in update.coords for v in coord.free if v in spans for name in spans[str(v)].low.free
    }
    reduction = as_reduction(stage, update)
    if not reduction or not reduction.ops or nest.vars[vectorized[-1]].attr in moving:
        return None

    def keeps_its_points(depth: int) -> bool:
        kind = nest.loops[depth].kind
        return kind == "unrolled" or (kind == "serial" and nest.vars[depth].attr not in moving)

    return next((d + 1 for d in reversed(range(vectorized[-1])) if not keeps_its_points(d)), 0)
