"""The rewrite behind `rfactor`: it splits an associative update into partial results and their merge."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from pipe.analysis.guards import with_guard_written_out
from pipe.analysis.reductions import Reduction, as_factorable, respelled
from pipe.graph.loops import Fuse, Loop, LoopNest, Split
from pipe.graph.stage import Axis, Definition, Stage, call, coordinate, define
from pipe.graph.verify import verify_stages
from pipe.ir.node import Node, const, depends_on_data, is_const, node, substitution, walk
from pipe.ir.ops import COMPARISONS, Op
from pipe.ir.simplify import all_of, cast, clamp, compare, maximum, minimum, select
from pipe.ir.types import F32, F64, I32, Type

_MOST_FIXED_BINS = 1 << 14


def _with_guards_kept(stage: Stage, update: Definition) -> Definition:
    """Moves any tests of an update's RVars into an inline stage.

    There they still compare plain Vars, and so narrow what is read, once the RVars are split or fused.
    """
    rvars = [axis.name for axis in update.domain]
    reduction = as_factorable(stage, update)
    tests = (found.free for found in walk(update.roots) if found.op in COMPARISONS)
    if not reduction or not update.nest.steps or not any(len(f) == 1 and f <= set(rvars) for f in tests):
        return update
    # A coordinate that reads nothing stays here, where its bounds are known even if the new stage is stored.
    scattered = {d: c for d, c in enumerate(update.coords) if any(n.op == Op.CALL for n in walk([c]))}
    count = len(stage.types)
    parts = [*reduction.terms[:count], *scattered.values()]
    values = [node(Op.SELECT, part.type, [update.predicate, part, const(0, part.type)]) for part in parts]
    step, point = Stage(f"{stage.name}_step"), [coordinate(name) for name in (*rvars, *update.pure) if name]
    step.definitions.append(define(step, point, [*values, update.predicate], location=update.location))
    step.compute = "inline"
    reads = (call(step, point, i) for i in range(len(step.types)))
    terms = [*(next(reads) for _ in range(count)), *reduction.terms[count:]]
    coords = tuple(next(reads) if d in scattered else coord for d, coord in enumerate(update.coords))
    merged = reduction.combine([call(stage, coords, i) for i in range(count)], terms)
    return replace(update, coords=coords, values=tuple(merged), predicate=next(reads))


def _with_loops_as_domain(update: Definition) -> tuple[Definition, tuple[Split | Fuse, ...]]:
    """Writes the splits and fuses of an update's RVars into its domain. Gives it, and the steps left over."""
    extents = {axis.name: maximum(axis.extent, 0) for axis in update.domain}
    applied: list[Split | Fuse] = []
    for step in update.nest.steps:
        if isinstance(step, Split) and step.old in extents:
            extents[step.outer] = (extents[step.old] + step.factor - 1) // step.factor
            extents[step.inner] = step.factor
            applied.append(step)
        elif isinstance(step, Fuse) and step.inner in extents:
            extents[step.fused] = extents[step.inner] * extents[step.outer]
            applied.append(step)
    loops = [loop for loop in update.nest.loops if loop.reduces]
    starts = {axis.name: axis.min for axis in update.domain}
    domain = [Axis(loop.id, starts.get(loop.id, const(0, I32)), extents[loop.id]) for loop in loops]
    offsets = {axis.name: coordinate(axis.name) - axis.min for axis in domain}
    splits = [step for step in applied if isinstance(step, Split)]
    split_again, conditions = {step.outer for step in splits} & {step.old for step in splits}, []
    for step in reversed(applied):
        if isinstance(step, Split):
            offset = offsets[step.outer] * step.factor + offsets[step.inner]
            if step.old in split_again:
                offsets[step.old] = offset  # The test of the loop that it was split from covers it.
                continue
            # The predicate skips the tail, and the `min` tells bounds inference so.
            offsets[step.old] = minimum(offset, maximum(extents[step.old] - 1, 0))
            if not is_const(extents[step.old] % step.factor, 0) or step.outer in split_again:
                conditions.append(compare(Op.EQ, offsets[step.old], offset))
        else:
            offsets[step.inner] = offsets[step.fused] % extents[step.inner]
            last = maximum(extents[step.outer] - 1, 0)
            offsets[step.outer] = minimum(offsets[step.fused] // extents[step.inner], last)
    kept = {axis.name for axis in domain}
    values = {name: start + offsets[name] for name, start in starts.items() if name not in kept}
    update = update.map_nodes(substitution(values, simplifying=False))
    left_over = tuple(step for step in update.nest.steps if step not in applied)
    return replace(update, domain=tuple(domain), predicate=all_of([*conditions, update.predicate])), left_over


def keeps_bounds(stage: Stage, number: int) -> bool:
    """Whether factoring an update leaves as much known of the stage's values, which an index may need."""
    return number == 1 and not stage.definitions[0].calls


def _start(stage: Stage, number: int, reduction: Reduction, coords: Sequence[Node]) -> Sequence[Node]:
    """Gives the initial partial results: the identity or, for a min or a max, the stage's own initial value.

    That may safely count twice, and keeps the bounds of the stage's values known.
    """
    if not keeps_bounds(stage, number) or len(reduction.identity) > len(stage.types):
        return reduction.identity
    first = map(substitution(dict(zip(stage.vars, coords)), simplifying=False), stage.definitions[0].values)
    ops = reduction.ops or [Op.MIN] * len(stage.types)
    return [
        own if op in (Op.MIN, Op.MAX) else blank for op, own, blank in zip(ops, first, reduction.identity)
    ]


def fixed_bins(coord: Node) -> float:
    """Gives the most partial results of a scatter along a coordinate, whatever is asked of its stage."""
    count = coord.range[1] - coord.range[0] + 1
    return count if depends_on_data(coord) and count <= _MOST_FIXED_BINS else math.inf


def _within_reach(stage: Stage, update: Definition, own: Sequence[Node]) -> tuple[list[Node], Node]:
    """Clamps a point to the bins that a scatter can reach, so that the partial results have a fixed size.

    It also gives the test of whether the point is one of those bins.
    """
    places, tests = list(own), []
    for d, coord in enumerate(update.coords):
        bound = stage.bounds[d][1].range[1] if d in stage.bounds else math.inf
        if fixed_bins(coord) < bound:
            places[d] = clamp(own[d], *coord.range)
            tests.append(compare(Op.EQ, places[d], own[d]))
    return places, all_of(tests)


def widened_types(stage: Stage, reduction: Reduction) -> list[Type]:
    """Gives the types of a stage's values, but Float(64) for each sum of Float(32)."""
    ops = reduction.ops or [Op.SELECT] * len(stage.types)
    return [F64 if (type, op) == (F32, Op.ADD) else type for type, op in zip(stage.types, ops)]


def _cast(values: Iterable[Node], types: Sequence[Type]) -> list[Node]:
    return [each if each.type is type else cast(type, each) for each, type in zip(values, types)]


def rfactor(stage: Stage, number: int, preserved: Mapping[str, str], widens: bool = False) -> Stage:
    """Makes definition `number` merge the partial results of a new stage, which is returned.

    `preserved` maps the ids of reduction loops to the Vars that tell the partial results apart. If it
    `widens`, they have the `widened_types`.
    """
    update = with_guard_written_out(respelled(stage, stage.definitions[number]))
    update, pure_steps = _with_loops_as_domain(_with_guards_kept(stage, update))
    reduction = as_factorable(stage, update)
    assert reduction is not None
    own = [coordinate(given or default) for given, default in zip(update.pure, stage.vars)]
    new_vars = [coordinate(name) for name in preserved.values()]
    partial = Stage(
        stage.name_for("doubles", "sum_in_doubles") if widens else stage.name_for("intm", "rfactor")
    )
    types = widened_types(stage, reduction) if widens and reduction.ops else [t.type for t in reduction.terms]
    start = _cast(_start(stage, number, reduction, own), types)
    partial.definitions.append(define(partial, own + new_vars, start, location=update.location))

    rename = substitution(dict(zip(preserved, new_vars)), simplifying=False)
    coords = [*map(rename, update.coords), *new_vars]
    so_far = [call(partial, coords, i) for i in range(len(types))]
    values = reduction.combine(so_far, _cast(map(rename, reduction.terms), types))
    inner_domain = [axis for axis in update.domain if axis.name not in preserved]
    inner = define(partial, coords, values, inner_domain, rename(update.predicate), update.location)
    loops = [
        Loop(preserved[loop.id], preserved[loop.id], loop.kind) if loop.id in preserved else loop
        for loop in update.nest.loops
    ]
    partial.definitions.append(replace(inner, nest=LoopNest(tuple(loops), pure_steps)))

    places, is_reached = _within_reach(stage, stage.definitions[number], own)
    results = [call(partial, places + [coordinate(id) for id in preserved], i) for i in range(len(types))]
    results = [select(is_reached, found, blank) for found, blank in zip(results, start)]
    before = _cast((call(stage, own, i) for i in range(len(stage.types))), types)
    merged = _cast(reduction.combine(before, results), stage.types)
    outer_domain = [axis for axis in update.domain if axis.name in preserved]
    merge = define(stage, own, merged, outer_domain, location=update.location)
    loops = [
        replace(loop, kind="serial", ordered=True) if loop.reduces else loop
        for loop in update.nest.loops
        if not loop.reduces or loop.id in preserved
    ]
    loops += [Loop(c.attr, c.attr) for c, given in zip(own, update.pure) if given is None]
    stage.definitions[number] = replace(merge, nest=LoopNest(tuple(loops), pure_steps))
    verify_stages([partial, stage], "rfactor")
    return partial
