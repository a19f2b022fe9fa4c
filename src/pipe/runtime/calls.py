"""Makes calls. What depends on shapes and strides is worked out once, then replayed."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy import may_share_memory, ndarray

from pipe.analysis.analysis import Analysis
from pipe.analysis.arguments import Key
from pipe.analysis.bounds import Bounds, whole_pipeline
from pipe.analysis.checks import Check, enforce, entry_checks
from pipe.backends.runner import Runner, Timing
from pipe.errors import InputError
from pipe.graph.inputs import array_axes
from pipe.graph.loops import Split
from pipe.graph.pipeline import Pipeline
from pipe.ir.evaluate import Evaluator
from pipe.ir.node import Node, walk
from pipe.runtime.arrays import Operand, Window, as_operand, check_operand, dense_strides, is_dense
from pipe.runtime.engines import Build, Engine, Options, choose_engine
from pipe.runtime.geometry import Geometry, Layout

_MOST_PLANS = 256


@dataclass
class _Plan:
    """A call with everything settled but the memory and the Params that no bound depends on."""

    build: Build | None
    run: Runner | None
    results: list[tuple[Layout, np.dtype[Any]]]
    device: Any
    """That of the call's device images, if it has any."""
    copied_inputs: list[int]
    """The arrays whose layout the code cannot take as it is."""
    copied_outputs: list[int]


def _frozen(given: Any) -> Any:
    if isinstance(given, ndarray):
        given = given.tolist()
    return tuple(map(_frozen, given)) if isinstance(given, list | tuple) else (given, given.__class__)


def _shaping_arguments(analysis: Analysis, bounds: Bounds, checks: Sequence[Check]) -> set[Key]:
    """The numbers that a check, a region or the length of a loop depends on."""
    roots = [part for check in checks for part in (check.holds, *check.message) if isinstance(part, Node)]
    roots += [end for bound in analysis.image_bounds.values() for end in bound]
    roots += [end for region in bounds.computed.values() for span in region.spans for end in span]
    for definition, scope in bounds.scopes.items():
        roots += [scope.used, *(end for span in scope.spans.values() for end in span)]
        roots += [step.factor for step in definition.nest.steps if isinstance(step, Split)]
    return {found.attr for found in walk(roots) if found.op == "arg"}


class Caller:
    def __init__(self, pipeline: Pipeline, options: Options) -> None:
        self.analysis = Analysis(pipeline)
        self.bounds = whole_pipeline(self.analysis)
        self._pipeline, self._checks = pipeline, entry_checks(self.analysis, self.bounds)
        self._results = [(output, type) for output in pipeline.outputs for type in output.types]
        self._gives_tuple = options.always_tuple or len(self._results) > 1
        shaping = _shaping_arguments(self.analysis, self.bounds, self._checks)
        self._shaping = [
            i for i, parameter in enumerate(pipeline.parameters) if ("param", parameter.name) in shaping
        ]
        self._plans: dict[Any, _Plan] = {}
        self._planning = threading.RLock()
        loose = {("param", parameter.name) for parameter in pipeline.parameters} - shaping
        self._engine: Engine = choose_engine(self.analysis, self.bounds, options, loose)
        self._latest: Build | None = None
        if not options.automatic or any(stage.directives for stage in pipeline.stages):
            self.latest().validate()

    def latest(self) -> Build:
        """The build of the latest call or, before any, the one for the default layout and size."""
        if self._latest is None:
            with self._planning:
                self._latest = self._engine.build(Evaluator(self._default_geometry().numbers), None)
        return self._latest

    def call(
        self,
        images: Sequence[Any],
        values: list[Any],
        size: Any,
        origin: Any,
        out: Any,
        timings: list[Timing] | None = None,
    ) -> Any:
        key: list[Any] = [values[i] for i in self._shaping]
        arrays: list[Any] = []
        for image, given in zip(self._pipeline.images, images):
            if given.__class__ is not ndarray:
                if isinstance(given, Window):
                    key.append(_frozen((given.origin, given.size)))
                    given = given.array
                given = as_operand(given, f"input {image.name!r}")
                key.append(getattr(given, "_place", None))
            if given.__class__ is ndarray and not given.flags.aligned:
                given = given.copy()
            arrays.append(given)
            key += given.shape, given.strides, given.dtype
        outs = self._outs(out, arrays, key) if out is not None else None
        if size is not None or origin is not None:
            key.append(_frozen((size, origin)))
        try:
            plan = self._plans.get(tuple(key))
        except TypeError:  # A size of the wrong kind, which planning reports.
            plan = None
        if plan is None:
            plan = self._plan(key, images, arrays, values, size, origin, outs)
        for i in plan.copied_inputs:
            arrays[i] = np.array(arrays[i], order="C")
        results: list[Any] = (
            [self._engine.empty(layout, dtype, plan.device) for layout, dtype in plan.results]
            if outs is None
            else outs
        )
        for i in plan.copied_outputs:
            device = None if results[i].__class__ is ndarray else plan.device
            results = [*results[:i], self._engine.empty(*plan.results[i], device), *results[i + 1 :]]
        if plan.run is not None:
            self._latest = plan.build
            plan.run(arrays + results, values, timings)
        if outs is not None:
            for i in plan.copied_outputs:
                self._engine.copy(outs[i], results[i])
            results = list(out) if isinstance(out, list | tuple) else [out]
        return tuple(results) if self._gives_tuple else results[0]

    def _outs(self, out: Any, inputs: list[Any], key: list[Any]) -> list[Any]:
        outs = list(out) if isinstance(out, list | tuple) else [out]
        if len(outs) != len(self._results):
            raise InputError(f"out has {len(outs)} arrays, but the pipeline gives {len(self._results)}")
        for i, given in enumerate(outs):
            if isinstance(given, ndarray):
                given = outs[i] = given if given.__class__ is ndarray else given.view(ndarray)
                if not given.flags.writeable:
                    raise InputError(
                        "out is read-only; pass an array that can be written, such as np.empty_like(out)"
                    )
            else:
                given = outs[i] = as_operand(given, "out")
                if isinstance(given, ndarray):
                    raise InputError(
                        "out must be a NumPy array or a device image; convert it with np.asarray"
                    )
                key.append(given._place)
            key += given.shape, given.strides, given.dtype, _is_in_the_way(given, inputs + outs[:i])
        return outs

    def _plan(
        self,
        key: list[Any],
        images: Sequence[Any],
        arrays: list[Operand],
        values: list[Any],
        size: Any,
        origin: Any,
        outs: Any,
    ) -> _Plan:
        pipeline, engine = self._pipeline, self._engine
        for image, array in zip(pipeline.images, arrays):
            check_operand(array, f"input {image.name!r}", image.type, image.dimensions, str(image.axes))
        for (output, type), out in zip(self._results, outs or ()):
            check_operand(out, "out", type, output.dimensions, pipeline.axes)
            if (
                any(stride == 0 and extent > 1 for stride, extent in zip(out.strides, out.shape))
                and 0 not in out.shape
            ):
                raise InputError(
                    "out is a broadcast array, whose elements share memory; pass np.empty_like(out)"
                )
            if not isinstance(out, ndarray) and not is_dense(out.shape, out.strides, type.bytes()):
                raise InputError(
                    "an out on a device must fill one block of memory; pass a whole array, not a slice"
                )
        operands = [*arrays, *(outs or ())]
        resident = [operand for operand in operands if not isinstance(operand, ndarray)]
        device = engine.device_of(resident)
        blocked = {i for i, out in enumerate(outs or ()) if _is_in_the_way(out, [*arrays, *outs[:i]])}
        copied = [
            i
            for i, operand in enumerate(operands)
            if i - len(arrays) in blocked or not engine.takes(operand, bool(resident))
        ]
        layouts = [_layout(operand, i in copied) for i, operand in enumerate(operands)]
        geometry = Geometry(
            self.analysis, {("param", p.name): value for p, value in zip(pipeline.parameters, values)}
        )
        geometry.add_inputs(
            layouts[: len(arrays)], [given if isinstance(given, Window) else None for given in images]
        )
        geometry.add_outputs(size, origin, layouts[len(arrays) :] or [None] * len(self._results))
        plan = _Plan(
            None,
            None,
            [(layout, type.dtype) for layout, (_, type) in zip(geometry.results, self._results)],
            device,
            [i for i in copied if i < len(arrays)],
            [i - len(arrays) for i in copied if i >= len(arrays)],
        )
        with self._planning:
            if any(0 not in layout.shape for layout in geometry.results):
                evaluate = Evaluator(geometry.numbers)
                enforce(self._checks, evaluate)
                plan.build = engine.build(evaluate, device)
                on_device = [not isinstance(operand, ndarray) for operand in operands]
                on_device += [device is not None] * (0 if outs else len(self._results))
                plan.run = plan.build.bind(evaluate, on_device)
            if len(self._plans) >= _MOST_PLANS:
                self._plans.clear()
            self._plans[tuple(key)] = plan
        return plan

    def _default_geometry(self) -> Geometry:
        """That of a typical call: large, with three channels, interleaved unless strides were promised."""
        pipeline = self._pipeline
        values = {("param", p.name): p.typical for p in pipeline.parameters}
        geometry, layouts = Geometry(self.analysis, values), []

        def typical(source: Any, d: int) -> int:
            promised = (
                source.bounds[d][1].attr if d in source.bounds and source.bounds[d][1].op == "const" else None
            )
            return int(promised or source.estimates.get(d, (0, 2048 if d < 2 else 3))[1])

        for image in pipeline.images:
            places = array_axes(image.dimensions, str(image.axes))
            shape = tuple(typical(image, places.index(axis)) for axis in range(image.dimensions))
            shape = shape if image.data is None else image.data.shape
            order = places if image.strides.get(0) == 1 else range(image.dimensions)[::-1]
            layouts.append(Layout(shape, dense_strides(shape, order, image.type.bytes())))
        geometry.add_inputs(layouts, [None] * len(layouts))
        sizes = [
            [None if d in out.bounds else typical(out, d) for d in range(out.dimensions)]
            for out in pipeline.outputs
        ]
        geometry.add_outputs(sizes, None, [None] * len(self._results))
        return geometry


def _layout(operand: Operand, copied: bool) -> Layout:
    if copied:
        return Layout(
            operand.shape, dense_strides(operand.shape, range(operand.ndim)[::-1], operand.dtype.itemsize)
        )
    return Layout(operand.shape, operand.strides, getattr(operand, "_offset", 0))


def _is_in_the_way(out: Any, others: Sequence[Any]) -> bool:
    """Whether writing straight into `out` could spoil another array, or the reverse."""
    on_host = out.__class__ is ndarray
    for other in others:
        if (other.__class__ is ndarray) == on_host and (
            may_share_memory(out, other) if on_host else out._overlaps(other)
        ):
            return True
    return on_host and not out.flags.aligned
