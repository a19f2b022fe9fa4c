"""An engine turns calls of one pipeline into work on one target."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from pipe.analysis.analysis import Analysis
from pipe.analysis.arguments import Key
from pipe.analysis.bounds import Bounds
from pipe.backends import reference
from pipe.backends.runner import Runner, Timing
from pipe.errors import InputError
from pipe.graph.digest import whole_digest
from pipe.graph.extern import refuse_externs
from pipe.graph.inputs import array_axes
from pipe.ir.evaluate import Evaluator
from pipe.runtime.arrays import Operand
from pipe.runtime.geometry import Layout
from pipe.runtime.results import new_array
from pipe.runtime.target import Target


@dataclass(frozen=True)
class Options:
    target: Target
    automatic: bool
    strict: bool
    always_tuple: bool
    tuning: bool = False
    tune_seconds: float | None = None


class Call(NamedTuple):
    """The first call of a shape, with its inputs as the code takes them."""

    evaluate: Evaluator
    inputs: Sequence[Operand]
    values: Sequence[Any]
    results: Sequence[tuple[Layout, np.dtype[Any]]]


class Build:
    """The code for one variant. This base is the reference target's, which has none."""

    def __init__(self, analysis: Analysis, bounds: Bounds) -> None:
        self._analysis, self._bounds = analysis, bounds

    @property
    def placement(self) -> Mapping[str, str]:
        return {stage.name: "cpu" for stage in self._analysis.original.stages}

    @property
    def source(self) -> Mapping[str, str]:
        return {}

    def explain(self) -> str:
        return "The reference target computes each stage whole, in NumPy, whatever the schedule."

    def drawing(self) -> str:
        from pipe.schedule.drawing import draw

        return draw(self._analysis.original, None)

    def loop_nest(self) -> str:
        return self.explain()

    def validate(self) -> None:
        """Raises a ScheduleError if the schedule cannot be obeyed."""

    def scratch_bytes(self, evaluate: Evaluator) -> int:
        """The most that a call wholly on the CPU holds at once, of the stages at the root."""
        return 0

    def bind(self, evaluate: Evaluator, on_device: Sequence[bool]) -> Runner:
        """A function for the calls of one shape. `on_device` tells where each of their arrays is."""
        numbers: Mapping[Any, Any] = evaluate.known
        pipeline = self._analysis.original
        shapes = [(image.dimensions, str(image.axes)) for image in pipeline.images]
        shapes += [(output.dimensions, pipeline.axes) for output in pipeline.outputs for _ in output.types]

        def run(arrays: Sequence[Any], values: Sequence[Any], timings: list[Timing] | None) -> None:
            start, count = time.perf_counter(), len(pipeline.images)
            views = [
                (array if array.ndim == rank else array[..., None]).transpose(array_axes(rank, axes))
                for array, (rank, axes) in zip(arrays, shapes)
            ]
            params = {
                ("param", parameter.name): value for parameter, value in zip(pipeline.parameters, values)
            }
            reference.evaluate(
                self._analysis, self._bounds, {**numbers, **params}, views[:count], views[count:]
            )
            if timings is not None:
                timings.append(Timing("reference", "cpu", time.perf_counter() - start))

        return run


class Engine:
    """This base is the reference target's, and works on host arrays alone."""

    def __init__(
        self, analysis: Analysis, bounds: Bounds, options: Options, runtime_params: Set[Key]
    ) -> None:
        """`runtime_params` names the Params that no bound depends on."""
        self.analysis, self.bounds, self.options, self.runtime_params = (
            analysis,
            bounds,
            options,
            runtime_params,
        )

    @cached_property
    def digest(self) -> str:
        return whole_digest(self.analysis.original, self.runtime_params)

    def device_of(self, operands: Sequence[Operand]) -> Any:
        """The device that a call's device images are on, if it has any and this engine can reach them."""
        if not all(isinstance(operand, np.ndarray) for operand in operands):
            raise InputError(
                f"a device image was passed to a pipeline compiled for {self.options.target.name!r}; "
                "fetch it with np.asarray(image), or compile for its target"
            )

    def takes(self, operand: Operand, resident: bool) -> bool:
        """Whether the code can use an array's memory as it lies."""
        return all(stride % operand.dtype.itemsize == 0 for stride in operand.strides)

    def build(self, evaluate: Evaluator, device: Any) -> Build:
        return Build(self.analysis, self.bounds)

    def improved(self, build: Build, call: Call) -> Build:
        """The build to use in place of one that is able to serve a call."""
        return build

    def empty(self, layout: Layout, dtype: np.dtype[Any], device: Any) -> Operand:
        return new_array(layout.shape, dtype, layout.strides)

    def copy(self, destination: Any, source: Any) -> None:
        np.copyto(destination, source)


def choose_engine(analysis: Analysis, bounds: Bounds, options: Options, runtime_params: Set[Key]) -> Engine:
    if options.target._kind not in ("opencl", "auto"):
        refuse_externs(analysis.original.stages, f"the target {options.target.name!r}")
    if options.target._kind == "reference":
        return Engine(analysis, bounds, options, runtime_params)
    if options.target._kind == "opengl":
        options.target._opengl()
        from pipe.runtime.shading import ShadingEngine

        return ShadingEngine(analysis, bounds, options, runtime_params)
    if options.tuning:
        from pipe.runtime.tuning.engine import TuningEngine

        return TuningEngine(analysis, bounds, options, runtime_params)
    from pipe.runtime.compiled import CompilingEngine

    return CompilingEngine(analysis, bounds, options, runtime_params)
