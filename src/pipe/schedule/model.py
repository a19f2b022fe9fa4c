"""A pipeline in plain numbers, at a typical size: what the scheduler decides from. Costs are in simple ops."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

from pipe.analysis.analysis import Analysis
from pipe.analysis.bounds import Bounds, Scope, whole_pipeline
from pipe.analysis.regions import Interval
from pipe.graph.inputs import Image
from pipe.graph.stage import Definition, Source, Stage
from pipe.ir.evaluate import Evaluator
from pipe.ir.node import TRUE, Node, const, is_const, walk
from pipe.ir.semantics import TRANSCENDENTALS

_COSTS = dict.fromkeys(TRANSCENDENTALS, 150.0) | {
    "exp": 18,
    "log": 22,
    "pow": 80,
    "fast_exp": 11,
    "fast_log": 14,
}
_COSTS |= {"fast_pow": 26, "sqrt": 6, "div": 6, "mod": 8, "mul": 0.5, "reinterpret": 0}
_GATHER = 6
_MOST_CHANNELS = 4
_OTHER_EXTENT = 8


def _typical_numbers(analysis: Analysis, side: int) -> dict[Hashable, Any]:
    pipeline = analysis.pipeline
    numbers: dict[Hashable, Any] = {
        ("param", parameter.name): parameter.typical for parameter in pipeline.parameters
    }
    sources: list[Source] = [*pipeline.images, *pipeline.outputs]
    for source in sources:
        known = [analysis.arguments("held", source.name, d) for d in range(source.dimensions)]
        free = [d for d, extent in enumerate(known) if not is_const(extent)]
        for d, extent in enumerate(known):
            guess = (
                extent.attr
                if is_const(extent)
                else _OTHER_EXTENT
                if d in free[2:]
                else side
                if free[1:]
                else side * side
            )
            low, guess = source.estimates.get(d, (0, guess))
            if isinstance(source, Stage) and d in source.bounds:
                low, guess = map(Evaluator(numbers), source.bounds[d])
            numbers |= {("min", source.name, d): low} | {
                (kind, source.name, d): max(guess, 1) for kind in ("held", "extent")
            }
    return numbers


def depends_on_data(value: Node) -> bool:
    return any(not isinstance(name, str) for name in value.free)


def is_gather(read: Node) -> bool:
    return any(map(depends_on_data, read.args))


def own_cost(definition: Definition) -> float:
    """Of one point, with each read counted as a load."""
    parts = walk(
        definition.roots,
        lambda part: bool(part.free) and (part.type.kind != "index" or depends_on_data(part)),
    )

    def cost(part: Node) -> float:
        if part.op == "call":
            return _GATHER if is_gather(part) else 1
        return 2 if part.op == "div" and is_const(part.args[1]) else _COSTS.get(part.op, 1)

    return sum(map(cost, parts))


class Model:
    def __init__(self, analysis: Analysis, side: int) -> None:
        self.analysis, self.pipeline = analysis, analysis.pipeline
        self.bounds: Bounds = whole_pipeline(analysis)
        self.evaluate = Evaluator(_typical_numbers(analysis, side))
        self.costs = {definition: own_cost(definition) for definition in self.bounds.scopes}

    def extent(self, span: Interval) -> int:
        return max(int(self.evaluate(span.extent)), 1)

    def count(self, spans: Iterable[Interval]) -> int:
        return math.prod(map(self.extent, spans))

    def points(self, stage: Stage) -> int:
        return self.count(self.bounds.computed[stage].spans)

    def extents(self, definition: Definition) -> dict[str, int]:
        return {name: self.extent(span) for name, span in self.bounds.scopes[definition].spans.items()}

    def steps(self, definition: Definition) -> int:
        """The points of a definition's domain."""
        extents = self.extents(definition)
        return math.prod(extents[axis.name] for axis in definition.domain)

    def work(self, stage: Stage, scopes: Mapping[Definition, Scope] | None = None) -> float:
        scopes = scopes or self.bounds.scopes
        return sum(self.costs[d] * self.count(scopes[d].spans.values()) for d in stage.definitions)

    def channels(self, definition: Definition) -> list[str]:
        """The pure Vars that have just a few values, at every size."""
        spans = self.bounds.scopes[definition].spans
        return [
            v
            for v in definition.pure
            if v and is_const(spans[v].extent) and spans[v].extent.attr <= _MOST_CHANNELS
        ]

    def long_vars(self, definition: Definition) -> list[str]:
        return [v for v in definition.pure if v and v not in self.channels(definition)]

    def tile(self, definition: Definition, sizes: Mapping[str, int]) -> Scope:
        """A tile of these sizes in the middle of a definition, and all of its other variables."""
        spans = dict(self.bounds.scopes[definition].spans)
        for name, size in sizes.items():
            extent = self.extent(spans[name])
            start = self.evaluate(spans[name].low) + max(extent - size, 0) // 2 // size * size
            spans[name] = Interval.starting(const(start), const(min(size, extent)))
        return Scope(spans, TRUE)

    def tiles(self, definition: Definition, sizes: Mapping[str, int]) -> float:
        extents = self.extents(definition)
        return math.prod(max(extents[name] / size, 1) for name, size in sizes.items())

    def is_interleaved(self, source: Source) -> bool:
        """Whether the channels of a caller's array lie side by side."""
        if source.dimensions < 3 or not (isinstance(source, Image) or source in self.pipeline.outputs):
            return False
        number = self.analysis.arguments
        x, c, count = (
            number("stride", source.name, 0, 0),
            number("stride", source.name, 0, 2),
            number("held", source.name, 2),
        )
        return is_const(c, 1) and is_const(count) and count.attr > 1 and x is count


def bytes_per_point(source: Source) -> int:
    return sum(type.bytes() for type in source.types)


def is_translation(reads: Sequence[Node]) -> bool:
    """Whether reads lie at fixed distances from one another, so that neighbouring points share them."""
    return not any(
        is_gather(read) or any(p.op == "arg" and p.attr[0] == "param" for p in walk(read.args))
        for read in reads
    )
