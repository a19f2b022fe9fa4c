"""The bounds of a call on whole images, as numbers."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

from pipe.analysis.analysis import Analysis
from pipe.analysis.bounds import buffer_spans, whole_pipeline
from pipe.analysis.checks import enforce, entry_checks
from pipe.analysis.regions import Region
from pipe.graph.pipeline import Pipeline
from pipe.graph.stage import Source, Stage, call
from pipe.ir.evaluate import Evaluator
from pipe.runtime.geometry import Geometry, Layout

Box = tuple[range, ...]
"""The coordinates in each dimension, x first."""


def points(box: Box) -> int:
    return math.prod(map(len, box))


def box_of(region: Region | None, evaluate: Evaluator) -> Box | None:
    """None for a region that is not used."""
    if region is None or not evaluate(region.used):
        return None
    return tuple(range(evaluate(low), evaluate(high) + 1) for low, high in region.spans)


class Survey:
    def __init__(
        self,
        pipeline: Pipeline,
        shapes: Mapping[str, Sequence[int]],
        params: Mapping[str, Any],
        size: Any,
        origin: Any,
    ) -> None:
        """Raises what the same call on NumPy arrays would. `shapes` has the array shape of each input."""
        self.analysis = Analysis(pipeline)
        self.bounds = whole_pipeline(self.analysis)
        geometry = Geometry(self.analysis, {("param", name): value for name, value in params.items()})
        layouts = [
            Layout.dense(shapes[image.name] if image.data is None else image.data.shape, image.type.bytes())
            for image in pipeline.images
        ]
        geometry.add_inputs(layouts, [None] * len(layouts))
        geometry.add_outputs(size, origin, [None for output in pipeline.outputs for _ in output.types])
        self.evaluate = Evaluator(geometry.numbers)
        self.result_shapes = [layout.shape for layout in geometry.results]
        if any(0 not in shape for shape in self.result_shapes):
            enforce(entry_checks(self.analysis, self.bounds), self.evaluate)

    def whole(self, source: Source) -> Box:
        """All of an input, or all that is asked of an output."""
        return box_of(Region(buffer_spans(self.analysis, source)), self.evaluate) or ()

    def limits(self, stage: Stage) -> dict[int, tuple[int, int]]:
        """The least and the greatest of each integer value that has tighter bounds than its type."""
        found, spans = {}, self.bounds.computed[stage].spans
        for i, type in enumerate(stage.types):
            if not type.is_float() and (ends := self.analysis.value_of_call(call(stage, [], i), spans)):
                low, high = map(self.evaluate, ends)
                if type.low < low or high < type.high:
                    found[i] = max(low, int(type.low)), min(high, int(type.high))
        return found

    def narrowed(self, box: Box, params: Mapping[str, Any]) -> Evaluator:
        """Evaluates bounds for a call that asks for just `box` of each output, with these Params changed."""
        numbers = {**self.evaluate.known, **{("param", name): value for name, value in params.items()}}
        for output in self.analysis.pipeline.outputs:
            for d, span in enumerate(box):
                numbers |= {("min", output.name, d): span.start, ("buffer_extent", output.name, d): len(span)}
        return Evaluator(numbers)
