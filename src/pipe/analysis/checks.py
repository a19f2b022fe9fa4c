"""What must hold of a call before anything runs. The checks are data, so that any host can make them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce

from pipe.analysis.analysis import Analysis
from pipe.analysis.bounds import Bounds, buffer_spans
from pipe.analysis.intervals import Intervals
from pipe.analysis.regions import Interval
from pipe.errors import BoundsError, InputError, PipeError
from pipe.graph.stage import Source, Stage
from pipe.ir.evaluate import Evaluator
from pipe.ir.node import TRUE, Node, const
from pipe.ir.ops import Op
from pipe.ir.ranges import COORDINATES
from pipe.ir.simplify import all_of, compare

_INT32 = Interval(*map(const, COORDINATES))


@dataclass(frozen=True)
class Check:
    """A condition on a call's arguments, and the error that is raised if it is false."""

    holds: Node
    error: type[PipeError]
    message: tuple[str | Node, ...]


def _within(inner: Sequence[Interval], outer: Sequence[Interval]) -> Node:
    return all_of([(a.low >= b.low) & (a.high <= b.high) for a, b in zip(inner, outer)])


def _describe(names: Sequence[str], spans: Sequence[Interval]) -> list[str | Node]:
    parts: list[str | Node] = []
    for name, (low, high) in zip(names, spans):
        parts += [", " * bool(parts) + f"{name} from ", low, " to ", high]
    return parts


def _names(source: Source) -> Sequence[str]:
    if isinstance(source, Stage):
        return source.vars
    named = "xyc" if source.axes == "image" else "xyz"
    return [named[d] if d < 3 else f"dimension {d}" for d in range(source.dimensions)]


def _all_checks(analysis: Analysis, bounds: Bounds) -> Iterator[Check]:
    for stage in analysis.original.stages:
        for holds, error, text in stage.requirements:
            yield Check(analysis.condition(holds), error, (text,))
    for (image, d), (_, extent) in analysis.image_bounds.items():
        given = analysis.arguments("extent", image.name, d)
        message = (
            f"input {image.name!r} is promised an extent of ",
            extent,
            f" in {_names(image)[d]}, but has ",
            given,
        )
        yield Check(
            compare(Op.EQ, given, extent), InputError, (*message, "; pass such an image, or drop set_bounds")
        )
    for stage in reversed(analysis.pipeline.stages):
        needed = bounds.needed[stage]
        for d, (low, extent) in stage.bounds.items():
            name, asked, promised = [stage.vars[d]], [needed.spans[d]], [Interval.starting(low, extent)]
            parts = (
                f"{stage.name!r} is bound to ",
                *_describe(name, promised),
                ", but is asked for ",
                *_describe(name, asked),
            )
            yield Check(
                ~needed.used | _within(asked, promised),
                BoundsError,
                (*parts, "; ask for less, or widen the bound"),
            )
        for definition in stage.definitions:
            scope = bounds.scopes[definition]
            spans = [
                *scope.spans.values(),
                *map(Intervals(scope.spans, analysis.value_of_call), analysis.unwrapped[definition]),
            ]
            if spans:
                reach = reduce(Interval.hull, spans)
                parts = (f"the coordinates in {stage.name!r} would run from ", reach.low, " to ", reach.high)
                advice = (
                    ", which leaves Int(32); use a smaller origin, size or Param, "
                    "or do that arithmetic in Int(64)"
                )
                yield Check(~scope.used | _within([reach], [_INT32]), BoundsError, (*parts, advice))
    for image in analysis.pipeline.images:
        if image in bounds.needed:
            needed, held, names = bounds.needed[image], buffer_spans(analysis, image), _names(image)
            kind = "input" if image.data is None else "Buffer"
            parts = (
                f"{kind} {image.name!r} is read at ",
                *_describe(names, needed.spans),
                ", but has ",
                *_describe(names, held),
            )
            advice = (
                "; give it an edge rule such as pipe.BoundaryConditions.repeat_edge, clamp the index, "
                "pass a larger image, or ask for less with size= and origin="
            )
            yield Check(~needed.used | _within(needed.spans, held), BoundsError, (*parts, advice))


def entry_checks(analysis: Analysis, bounds: Bounds) -> list[Check]:
    """Lists the checks that a call must pass, leaving out those that always hold."""
    return [check for check in _all_checks(analysis, bounds) if check.holds is not TRUE]


def enforce(checks: Sequence[Check], evaluate: Evaluator) -> None:
    """Raises the error of the first check that fails for a call."""
    for check in checks:
        if not evaluate(check.holds):
            raise check.error("".join(p if isinstance(p, str) else str(evaluate(p)) for p in check.message))
