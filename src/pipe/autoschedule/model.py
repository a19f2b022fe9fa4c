"""The features that all schedulers share: extents and costs as plain numbers, at a typical image size.

Costs are in simple ops, where an addition is 1.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import cache, cached_property, reduce
from itertools import chain, repeat
from typing import Any

from pipe.analysis.analysis import Analysis
from pipe.analysis.bounds import Bounds, Scope, whole_pipeline
from pipe.analysis.indices import IndexConverter
from pipe.analysis.intervals import Intervals
from pipe.analysis.regions import Interval
from pipe.autoschedule.channels import treats_channels_alike
from pipe.autoschedule.reads import is_gather
from pipe.graph.inputs import Image
from pipe.graph.stage import Definition, Source, Stage
from pipe.ir.evaluate import Evaluator
from pipe.ir.node import TRUE, Node, const, depends_on_data, is_const, walk
from pipe.ir.ops import Op

_GATHER = 6
MOST_CHANNELS, MOST_INTERLEAVED = 4, 16
"""A dimension this short is one of channels. So is a longer one, if a caller's array interleaves as many."""
_MOST_MIXED = 8
"""More channels than this are worth neither shuffling nor unrolling, but may be one row with x."""
_OTHER_EXTENT = 8
_LARGEST_WINDOW = 25


def guessed_extents(dimensions: Sequence[int], side: int) -> dict[int, int]:
    """The extents to schedule for, of those dimensions of an array that nothing else is known about."""
    guesses = [side, side] if len(dimensions) > 1 else [side * side]
    return dict(zip(dimensions, chain(guesses, repeat(_OTHER_EXTENT))))


def typical_numbers(analysis: Analysis, side: int) -> dict[Hashable, Any]:
    pipeline = analysis.pipeline
    numbers: dict[Hashable, Any] = {("param", each.name): each.typical for each in pipeline.parameters}
    sources: list[Source] = [*pipeline.images, *pipeline.outputs]
    for source in sources:
        extents = [analysis.arguments("buffer_extent", source.name, d) for d in range(source.dimensions)]
        guesses = guessed_extents([d for d, extent in enumerate(extents) if not is_const(extent)], side)
        for d, known in enumerate(extents):
            low, extent = source.estimates.get(
                d, (0, analysis.arguments.estimate(source.name, d) or guesses.get(d, 1))
            )
            if isinstance(source, Stage) and d in source.bounds:
                low, extent = map(Evaluator(numbers), source.bounds[d])
            extent = known.attr if is_const(known) else max(extent, 1)
            numbers["min", source.name, d] = low
            numbers["buffer_extent", source.name, d] = numbers["extent", source.name, d] = extent
    return numbers


def _within_the_inputs(numbers: dict[Hashable, Any], analysis: Analysis, bounds: Bounds) -> Evaluator:
    """Shrinks the guessed extents of the outputs for as long as they need far more than the inputs hold."""

    def excess(numbers: Mapping[Hashable, Any]) -> float:
        value, images = (
            Evaluator(numbers),
            (each for each in analysis.pipeline.images if each in bounds.needed),
        )
        spans = ((image, *each) for image in images for each in enumerate(bounds.needed[image].spans))
        held = ((span, max(numbers["extent", image.name, d], 1)) for image, d, span in spans)
        return math.prod(max(value(span.extent) / extent, 1) for span, extent in held)

    for output in analysis.pipeline.outputs:
        for d in (d for d in range(output.dimensions) if not analysis.arguments.estimate(output.name, d)):
            while excess(numbers) > 1.5:
                half = max(numbers["extent", output.name, d] // 2, 1)
                smaller = numbers | {(kind, output.name, d): half for kind in ("extent", "buffer_extent")}
                if excess(smaller) > 0.7 * excess(numbers):
                    break
                numbers = smaller
    return Evaluator(numbers)


def bytes_per_point(source: Source) -> int:
    return sum(type.bytes() for type in source.types)


def own_cost(definition: Definition) -> float:
    """Estimates the cost of one point of a definition, with each read as a load. Index arithmetic is free."""

    def is_work(part: Node) -> bool:
        return depends_on_data(part) if part.type.kind == "index" else bool(part.free)

    def cost(part: Node) -> float:
        if part.op == Op.CALL:
            return _GATHER if is_gather(part) else 1
        return 2 if part.op == Op.DIV and is_const(part.args[1]) else part.op.info.cpu_cost

    return sum(map(cost, walk(definition.roots, is_work)))


class Model:
    """Answers questions about a pipeline's sizes and costs, for images of about `side` by `side`."""

    def __init__(self, analysis: Analysis, side: int) -> None:
        self.analysis, self.pipeline = analysis, analysis.pipeline
        self.bounds = whole_pipeline(analysis)
        self.value = _within_the_inputs(typical_numbers(analysis, side), analysis, self.bounds)
        """Gives the typical value of anything that depends on no variable."""
        self.extents, self.channels = cache(self._extents), cache(self._channels)
        self.is_unrollable, self.points = cache(self._is_unrollable), cache(self._points)
        self.costs = {definition: own_cost(definition) for definition in self.bounds.scopes}

    @cached_property
    def has_known_shape(self) -> bool:
        """Whether the outputs' widths are promised or estimated for the call, and not guessed from `side`."""
        known = self.analysis.arguments
        return all(
            out.dimensions and (is_const(known("buffer_extent", out.name, 0)) or known.estimate(out.name, 0))
            for out in self.pipeline.outputs
        )

    def number(self, *key: Any) -> int:
        """Gives the typical value of one of the call's numbers."""
        return int(self.value.known[key])

    def evaluator(self, variables: Mapping[str, int]) -> Evaluator:
        """Gives an evaluator that knows the typical numbers of a call, and some variables."""
        return Evaluator({**self.value.known, **variables})

    def extent(self, span: Interval) -> int:
        return max(int(self.value(span.extent)), 1)

    def span(self, spans: Mapping[str, Interval], *coords: Node) -> Interval:
        """Gives the interval that some coordinates, as a user wrote them, cover together."""
        intervals, to_index = Intervals(spans, self.analysis.value_of_call), IndexConverter()
        return reduce(Interval.hull, (intervals(to_index(self.analysis.condition(c))) for c in coords))

    def parallel_points(self, update: Definition) -> int:
        """Gives the number of an update's points that may be computed at once."""
        extents = self.extents(update)
        return math.prod(extents[loop.id] for loop in update.nest.loops if not loop.ordered)

    def at_centre(self, definition: Definition, value: Node, moves: Mapping[str, int] | None = None) -> Any:
        """Evaluates a value that reads no memory at a definition's centre, or `moves` away from there."""
        point = {
            name: self.value(span.low) + self.extent(span) // 2 + (moves or {}).get(name, 0)
            for name, span in self.bounds.scopes[definition].spans.items()
        }
        return self.evaluator(point)(value)

    def count(self, spans: Iterable[Interval]) -> int:
        return math.prod(map(self.extent, spans))

    def _points(self, stage: Stage) -> int:
        return self.count(self.bounds.computed[stage].spans)

    def _extents(self, definition: Definition) -> dict[str, int]:
        return {name: self.extent(span) for name, span in self.bounds.scopes[definition].spans.items()}

    def steps(self, definition: Definition) -> int:
        """Gives the number of points in a definition's reduction domain."""
        extents = self.extents(definition)
        return math.prod(extents[axis.name] for axis in definition.domain)

    def work(self, stage: Stage) -> float:
        """Estimates the cost of computing all of a stage, without its producers."""
        return sum(self.costs[each] * math.prod(self.extents(each).values()) for each in stage.definitions)

    def _is_unrollable(self, stage: Stage) -> bool:
        """Whether all of a stage's updates have small constant domains, and so can be fully unrolled."""
        is_fixed = all(is_const(axis.extent) for update in stage.updates for axis in update.domain)
        return is_fixed and all(self.steps(update) <= _LARGEST_WINDOW for update in stage.updates)

    def unrolled_axes(self, stage: Stage, update: Definition) -> list[bool]:
        """Tells which RVars of an inline reduction are unrolled: all of a small one, or a short first."""
        return [
            self.is_unrollable(stage)
            or (i == 0 and is_const(axis.extent) and axis.extent.attr <= MOST_CHANNELS)
            for i, axis in enumerate(update.domain)
        ]

    def _channels(self, definition: Definition) -> list[str]:
        """Lists the pure Vars that have just a few values at every image size."""
        extents = {name: span.extent for name, span in self.bounds.scopes[definition].spans.items()}
        return [v for v in definition.pure if v and self._counts_channels(extents[v])]

    def is_channel(self, image: Image, dimension: int) -> bool:
        return self._counts_channels(self.analysis.arguments("buffer_extent", image.name, dimension))

    def _counts_channels(self, extent: Node) -> bool:
        return is_const(extent) and (extent.attr <= MOST_CHANNELS or extent in self._interleaved_counts)

    @cached_property
    def _interleaved_counts(self) -> set[Node]:
        arrays: list[Source] = [*self.pipeline.inputs, *self.pipeline.outputs]
        counts = (
            self.analysis.arguments("buffer_extent", a.name, 2) for a in arrays if self.is_interleaved(a)
        )
        is_flat = all(treats_channels_alike(d) for stage in self.pipeline.stages for d in stage.definitions)
        return {count for count in counts if count.attr <= (MOST_INTERLEAVED if is_flat else _MOST_MIXED)}

    def long_vars(self, definition: Definition) -> list[str]:
        """Lists the pure Vars that are not channels. The first two play the parts of x and y."""
        channels = self.channels(definition)
        return [name for name in definition.pure if name and name not in channels]

    def tile(self, definition: Definition, sizes: Mapping[str, int]) -> Scope:
        """Gives the scope of a tile of these sizes at the centre of a definition.

        Other variables run in full.
        """
        spans = dict(self.bounds.scopes[definition].spans)
        for name, size in sizes.items():
            extent = self.extent(spans[name])
            start = self.value(spans[name].low) + max(extent - size, 0) // 2 // size * size
            spans[name] = Interval.starting(const(start), const(min(size, extent)))
        return Scope(spans, TRUE)

    def tiles(self, definition: Definition, sizes: Mapping[str, int]) -> float:
        """Gives the number of tiles of these sizes that cover a definition."""
        extents = self.extents(definition)
        return math.prod(max(extents[name] / size, 1) for name, size in sizes.items())

    def is_array(self, source: Source) -> bool:
        """Whether a source lies in an array of the caller's."""
        return isinstance(source, Image) or source in self.pipeline.outputs

    def is_interleaved(self, source: Source) -> bool:
        """Whether the channels of a caller's array lie side by side."""
        if source.dimensions < 3 or not self.is_array(source):
            return False
        x, c = (self.analysis.arguments("stride", source.name, 0, d) for d in (0, 2))
        count = self.analysis.arguments("buffer_extent", source.name, 2)
        return is_const(c, 1) and is_const(count) and count.attr > 1 and x is count
