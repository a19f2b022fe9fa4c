"""Stands in for a build on the `reference` target, which generates no code."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pipe.analysis.analysis import Analysis
from pipe.analysis.arguments import Key
from pipe.analysis.bounds import Bounds
from pipe.backends import reference
from pipe.graph.inputs import array_axes
from pipe.ir.evaluate import Evaluator
from pipe.runtime.executor import Timing


@dataclass(frozen=True)
class ReferenceBuild:
    """With the numbers of a call, it is that call's executor too."""

    analysis: Analysis
    bounds: Bounds
    numbers: Mapping[Key, Any]

    @property
    def placement(self) -> Mapping[str, str]:
        return {stage.name: "cpu" for stage in self.analysis.original.stages}

    @property
    def source(self) -> dict[str, str]:
        return {}

    def explain(self) -> str:
        return "The reference target computes each stage whole, in NumPy, whatever the schedule."

    loop_nest = explain

    def drawing(self) -> str:
        from pipe.schedule.drawing import draw

        return draw(self.analysis.original, None)

    def validate(self) -> None:
        """It obeys no schedule, so none can be wrong."""

    def scratch_bytes(self, evaluate: Evaluator) -> int:
        return 0

    def run(self, arrays: Sequence[Any], values: Sequence[Any], timings: list[Timing] | None = None) -> None:
        pipeline, start = self.analysis.original, time.perf_counter()
        shapes = [(image.dimensions, str(image.axes)) for image in pipeline.images]
        shapes += [(output.dimensions, pipeline.axes) for output in pipeline.outputs for _ in output.types]
        views = [
            (array if array.ndim == rank else array[..., None]).transpose(array_axes(rank, axes))
            for array, (rank, axes) in zip(arrays, shapes)
        ]
        params = {("param", parameter.name): value for parameter, value in zip(pipeline.parameters, values)}
        count = len(pipeline.images)
        reference.evaluate(
            self.analysis, self.bounds, {**self.numbers, **params}, views[:count], views[count:]
        )
        if timings is not None:
            timings.append(Timing("reference", "cpu", time.perf_counter() - start))
