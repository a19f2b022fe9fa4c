"""Cuts a pipeline in two: a part that runs first, and the rest, which takes its results as inputs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pipe.analysis.reductions import as_reduction
from pipe.graph.inputs import Image, Parameter
from pipe.graph.pipeline import Pipeline, snapshot
from pipe.graph.stage import Axis, Stage, call, coordinate, define
from pipe.ir.node import FALSE, Node, const, node
from pipe.ir.ops import Op
from pipe.ir.types import BOOL, I32, Type

Limits = Mapping[int, tuple[int, int]]
"""Bounds on some of a stage's values."""


@dataclass(frozen=True)
class Cut:
    first: Pipeline
    rest: Pipeline
    images: list[str]
    """The inputs of `rest` that take the results of `first`."""
    origin: list[str]
    """The Params of `rest` that tell where those start."""
    merge: Pipeline | None = None
    """Combines two partial results of `first`, flattened, into one."""


def domain_params(rvar: str) -> tuple[str, str]:
    """Names the Params that give the min and the extent of an RVar in a partial result."""
    return f"$min of {rvar}", f"$extent of {rvar}"


def unscheduled(outputs: Sequence[Stage], axes: str) -> Pipeline:
    """Copies a pipeline without its directives, which may name stages that the copy does not have."""
    copy = snapshot(outputs, axes)
    for stage in copy.stages:
        plain = [
            define(stage, d.coords, d.values, d.domain, d.predicate, d.location) for d in stage.definitions
        ]
        bare = Stage(stage.name, plain, stage.bounds, stage.estimates, extern=stage.extern)
        if stage.role:
            bare.role, bare.iteration, bare.compute = stage.role, stage.iteration, stage.compute
        vars(stage).update(vars(bare.pack() if stage.packed else bare))
    return snapshot(copy.outputs, axes)


def _param(name: str, estimate: int) -> Node:
    return node(Op.PARAM, I32, ref=Parameter(name, I32, estimate=estimate))


def _opened(pipeline: Pipeline, name: str) -> tuple[Pipeline, Stage]:
    copy = unscheduled(pipeline.outputs, pipeline.axes)
    return copy, next(stage for stage in copy.stages if stage.name == name)


def _results(stage: Stage, number: int) -> tuple[list[Node], list[Node], list[str], list[str]]:
    """Makes inputs to stand for a stage: returns its Vars, the reads, and the inputs' and Params' names."""
    label, point = f"${stage.name}.{number}", [coordinate(name) for name in stage.vars]
    images = [f"{label} value {i}" for i in range(len(stage.types))]
    origin = [f"{label} min {d}" for d in range(stage.dimensions)]
    coords = [node(Op.SUB, I32, [v, _param(name, 0)]) for v, name in zip(point, origin)]
    reads = [call(Image(name, type, len(point)), coords) for name, type in zip(images, stage.types)]
    return point, reads, images, origin


def _within(value: Node, limits: tuple[int, int] | None) -> Node:
    """Keeps what was known of a value before the cut, which an index may need."""
    for op, end in zip((Op.MAX, Op.MIN), limits or ()):
        value = node(op, value.type, [value, const(end, value.type)])
    return value


def cut_stage(pipeline: Pipeline, name: str, limits: Limits) -> Cut:
    """Cuts a pipeline so that a stage with no updates runs first."""
    copy, stage = _opened(pipeline, name)
    first = snapshot([stage], copy.axes)
    point, reads, images, origin = _results(stage, 0)
    stage.definitions = [define(stage, point, [_within(read, limits.get(i)) for i, read in enumerate(reads)])]
    return Cut(first, snapshot(copy.outputs, copy.axes), images, origin)


def cut_update(pipeline: Pipeline, name: str, number: int, split: dict[str, int], limits: Limits) -> Cut:
    """Cuts so that an associative update runs first, on parts of its domain of the sizes in `split`."""
    copy, stage = _opened(pipeline, name)
    update = stage.definitions[number]
    reduction = as_reduction(stage, update)
    assert reduction is not None
    # Chunks are not met in the domain's order, so where the first of equals wins, each tells its place.
    place = [] if reduction.ops else [coordinate(axis.name) for axis in update.domain]
    point, totals, images, origin = _results(stage, number)
    partial = Stage(name)
    partial.definitions.append(define(partial, point, [*reduction.identity, *(const(0, I32) for _ in place)]))
    domain = [
        Axis(axis.name, *map(_param, domain_params(axis.name), (0, split[axis.name])))
        if axis.name in split
        else axis
        for axis in update.domain
    ]
    so_far = [call(partial, update.coords, i) for i in range(len(partial.types))]
    values = reduction.combine(so_far, [*reduction.terms, *place])
    partial.definitions.append(
        define(partial, update.coords, values, domain, update.predicate, update.location)
    )

    merge, element = Stage("merge"), [coordinate("i")]
    earlier, later = _in_order(partial.types, element, len(place))
    merge.definitions.append(define(merge, element, reduction.combine(earlier, later)))

    chooses = [op in (Op.MIN, Op.MAX) for op in reduction.ops or [Op.MIN] * len(totals)]
    totals = [_within(total, limits.get(i)) if chooses[i] else total for i, total in enumerate(totals)]
    own = [call(stage, point, i) for i in range(len(stage.types))]
    stage.definitions[number] = define(stage, point, reduction.combine(own, totals), location=update.location)
    return Cut(
        snapshot([partial], copy.axes), snapshot(copy.outputs, copy.axes), images, origin, snapshot([merge])
    )


def _in_order(types: Sequence[Type], element: list[Node], places: int) -> tuple[list[Node], list[Node]]:
    """Reads of two partial results, sorted by their last values, which are a place in the domain."""
    a, b = ([call(Image(f"{side}{i}", type, 1), element) for i, type in enumerate(types)] for side in "ab")
    swap = FALSE
    for p, q in list(zip(a, b))[len(types) - places :]:
        swap = node(Op.SELECT, BOOL, [node(Op.EQ, BOOL, [p, q]), swap, node(Op.LT, BOOL, [q, p])])
    earlier, later = (
        [node(Op.SELECT, p.type, [swap, q, p]) for p, q in zip(*pair)] for pair in ((a, b), (b, a))
    )
    return earlier, later


def without_defaults(pipeline: Pipeline) -> Pipeline:
    """Copies a pipeline without the arrays that `ImageParam.set` gave it."""
    copy = pipeline.copy()
    for image in copy.images:
        image.default = None
    return copy
