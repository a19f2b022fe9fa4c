"""The bounds of a call as numbers: what it needs of each image and stage, as a whole or for one tile."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from pipe.analysis.analysis import Analysis
from pipe.analysis.arguments import Key
from pipe.analysis.bounds import Bounds, buffer_spans
from pipe.analysis.regions import Region
from pipe.graph.inputs import Image
from pipe.graph.stage import Source, Stage, call
from pipe.ir.evaluate import Evaluator
from pipe.runtime.partition.bisection import Box, Tile, points


class Survey:
    def __init__(self, analysis: Analysis, bounds: Bounds, numbers: Mapping[Key, Any]) -> None:
        self.analysis, self.bounds, self.evaluate = analysis, bounds, Evaluator(numbers)

    def box(self, region: Region | None) -> Box | None:
        """Evaluates a region to a box, or to None if the region is not used."""
        if region is None or not self.evaluate(region.used):
            return None
        return tuple(range(self.evaluate(low), self.evaluate(high) + 1) for low, high in region.spans)

    def whole(self, source: Source) -> Box:
        """Returns all that is in memory of an input, or all that is asked of an output."""
        return self.box(Region(buffer_spans(self.analysis, source))) or ()

    def narrowed(self, tile: Tile, params: Mapping[str, Any] | None = None) -> Survey:
        """Returns the survey of a call that asks for just one tile, perhaps with some Params changed."""
        numbers = {
            **self.evaluate.known,
            **{("param", name): value for name, value in (params or {}).items()},
        }
        for output, box in zip(self.analysis.pipeline.outputs, tile):
            for d, span in enumerate(box):
                numbers |= {("min", output.name, d): span.start, ("buffer_extent", output.name, d): len(span)}
        return Survey(self.analysis, self.bounds, numbers)

    def window(self, image: Image) -> Box | None:
        """Returns the part of an input that is read, from its array's first element, or None if none is."""
        needed = self.box(self.bounds.needed.get(image))
        if needed is None:
            return None
        return tuple(range(n.start - w.start, n.stop - w.start) for n, w in zip(needed, self.whole(image)))

    def work(self) -> int:
        """Counts the points that the call needs of every image and stage together."""
        regions: dict[Any, Region] = {**self.bounds.needed}
        regions |= self.bounds.computed
        return sum(points(box) for region in regions.values() if (box := self.box(region)) is not None)

    def limits(self, stage: Stage) -> dict[int, tuple[int, int]]:
        """Finds the least and the greatest of each integer value that has tighter bounds than its type."""
        found, spans = {}, self.bounds.computed[stage].spans
        for i, type in enumerate(stage.types):
            if not type.is_float() and (ends := self.analysis.value_of_call(call(stage, [], i), spans)):
                low, high = map(self.evaluate, ends)
                if type.low < low or high < type.high:
                    found[i] = max(low, int(type.low)), min(high, int(type.high))
        return found
