"""Runs a call on the reference, to see each stage's values and to run `print` and `require`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from pipe.analysis.analysis import Analysis
from pipe.analysis.bounds import whole_pipeline
from pipe.analysis.checks import enforce, entry_checks
from pipe.backends.reference.faults import Inspected
from pipe.backends.reference.watching import Watched
from pipe.errors import InputError
from pipe.graph.annotations import has_probes, with_initial_values
from pipe.graph.extern import refuse_externs
from pipe.graph.inputs import array_axes
from pipe.graph.pipeline import Pipeline, producers_first
from pipe.graph.stage import Stage
from pipe.ir.evaluate import Evaluator
from pipe.ir.semantics import Array
from pipe.runtime.arrays import Operand, Window, as_operand, check_operand
from pipe.runtime.geometry import Geometry, Layout

_Run = TypeVar("_Run", bound=Watched)


class Inspection(Mapping[str, Any]):
    """Each stage's array by its name, or its tuple of arrays, producers first."""

    def __init__(
        self, arrays: Mapping[str, Any], origins: dict[str, tuple[int, ...]], warnings: list[str]
    ) -> None:
        self._arrays = arrays
        self.origins = origins
        """For each stage, the coordinates of its array's first element, x first."""
        self.warnings = warnings
        """For each stage, the first integer that wrapped and the first NaN that was made."""

    def __getitem__(self, name: str) -> Any:
        return self._arrays[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._arrays)

    def __len__(self) -> int:
        return len(self._arrays)

    def __repr__(self) -> str:
        lines = []
        for name, arrays in self._arrays.items():
            parts = (f"{a.dtype}{list(a.shape)}" for a in (arrays if isinstance(arrays, tuple) else [arrays]))
            lines.append(f"{name}: {', '.join(parts)} from {list(self.origins[name])}")
        return "\n".join([*lines, *self.warnings])


def measured(
    analysis: Analysis, images: Sequence[Any], values: Sequence[Any], size: Any, origin: Any, out: Any
) -> tuple[Geometry, list[Operand]]:
    """Checks a call's arrays, and gives its geometry and its inputs."""
    pipeline = analysis.original
    windows = [given if isinstance(given, Window) else None for given in images]
    inputs = []
    for image, given, window in zip(pipeline.images, images, windows):
        what = f"input {image.name!r}"
        inputs.append(as_operand(window.array if window else given, what))
        check_operand(inputs[-1], what, image.type, image.dimensions, str(image.axes))
    results = [(output, type) for output in pipeline.outputs for type in output.types]
    outs = [
        as_operand(each, "out")
        for each in ([] if out is None else out if isinstance(out, list | tuple) else [out])
    ]
    if out is not None and len(outs) != len(results):
        raise InputError(f"out has {len(outs)} arrays, but the pipeline gives {len(results)}")
    for (output, type), each in zip(results, outs):
        check_operand(each, "out", type, output.dimensions, pipeline.axes)
    geometry = Geometry(analysis, {("param", p.name): value for p, value in zip(pipeline.parameters, values)})
    geometry.add_inputs([Layout(each.shape, each.strides) for each in inputs], windows)
    geometry.add_outputs(size, origin, [Layout(o.shape, o.strides) for o in outs] or [None] * len(results))
    return geometry, inputs


class Inspector:
    """Evaluates a pipeline as it was written. `compiled` is the analysis that sets the sizes of a call."""

    def __init__(self, written: Pipeline, compiled: Analysis) -> None:
        self._compiled, self._analysis = compiled, Analysis(with_initial_values(written))
        self._bounds = whole_pipeline(self._analysis)
        self._checks = entry_checks(self._analysis, self._bounds)

    def _evaluated(
        self, kind: type[_Run], stages: Sequence[Stage], call: Sequence[Any]
    ) -> tuple[_Run, Geometry]:
        geometry, inputs = measured(self._compiled, *call)
        run, pipeline = kind(self._analysis, self._bounds, geometry.numbers), self._analysis.original
        refuse_externs(stages, "inspect, print or require")
        if not geometry.is_empty:
            enforce(self._checks, Evaluator(geometry.numbers))
            arrays = [np.asarray(each) for each in inputs]
            views = [
                (array if array.ndim == i.dimensions else array[..., None]).transpose(
                    array_axes(i.dimensions, str(i.axes))
                )
                for i, array in zip(pipeline.images, arrays)
            ]
            run.compute_all(stages, views, keep=stages if kind is Inspected else ())
        return run, geometry

    def run_probes(self, *call: Any) -> None:
        """Runs `print` and `require`, for a call's images, values, size, origin and out."""
        stages = self._analysis.original.stages
        # A step's stages run only as part of their loop.
        needed = set(producers_first((s for s in stages if has_probes(s) or s.iteration), Stage.sources))
        self._evaluated(Watched, [stage for stage in stages if stage in needed], call)

    def inspect(self, *call: Any) -> Inspection:
        pipeline = self._analysis.original
        run, geometry = self._evaluated(Inspected, pipeline.stages, call)
        results = iter(geometry.results)
        shapes = {output: [next(results).shape for _ in output.types] for output in pipeline.outputs}
        arrays, origins = {}, {}
        for stage in (stage for stage in pipeline.stages if stage in run.stored):
            mins, values = run.asked_for(stage) if stage in shapes else run.stored[stage]
            order = np.argsort(array_axes(stage.dimensions, pipeline.axes)).tolist()
            parts: list[Array] = [each.transpose(order).copy() for each in values]
            parts = [part.reshape(shape) for part, shape in zip(parts, shapes.get(stage, ()))] or parts
            arrays[stage.name], origins[stage.name] = (
                tuple(parts) if len(parts) > 1 else parts[0],
                tuple(mins),
            )
        return Inspection(arrays, origins, list(run.warnings.values()))
