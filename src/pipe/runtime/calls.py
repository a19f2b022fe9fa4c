"""Makes calls. What depends on shapes and strides is worked out once, then replayed."""

from __future__ import annotations

import operator
import threading
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from numpy import may_share_memory, ndarray

from pipe.analysis.analysis import Analysis
from pipe.analysis.arguments import Key
from pipe.analysis.bounds import Bounds, whole_pipeline
from pipe.analysis.checks import Check, enforce, entry_checks
from pipe.backends.device_image import DeviceImage
from pipe.backends.runner import Runner, Timing
from pipe.errors import InputError
from pipe.graph.inputs import Image
from pipe.graph.loops import Split
from pipe.graph.pipeline import Pipeline
from pipe.ir.evaluate import Evaluator
from pipe.ir.node import Node, walk
from pipe.ir.ops import Op
from pipe.locks import new_lock
from pipe.runtime.arrays import Operand, Window, as_operand, check_operand, is_dense
from pipe.runtime.auto import Chooser
from pipe.runtime.engines import Build, Call, Engine, Options, choose_engine
from pipe.runtime.geometry import Geometry, Layout
from pipe.runtime.shortcuts import Shortcut, shortcut_for
from pipe.runtime.strips import in_strips
from pipe.runtime.target import Target
from pipe.runtime.tiles import Tiling, TooLarge

_MOST_PLANS = 256
_CALLS_BEFORE_A_SHORTCUT = 8
_LISTS = (list, tuple)
_device_images: set[Any] = set()
"""The classes of DeviceImage that calls have met. Asking `isinstance` of an abstract class is slow."""


class _Call(NamedTuple):
    arrays: list[Operand]
    windows: list[Window | None]
    values: list[Any]
    size: Any
    origin: Any
    outs: list[Operand]
    spoiled: list[bool]
    """Which of the outs cannot be written in place."""


@dataclass
class CallPlan:
    """A call with everything settled but the memory and the Params that no bound depends on."""

    results: list[tuple[Layout, np.dtype[Any]]]
    device: Any
    """That of the call's device images, if it has any."""
    copied_inputs: list[int]
    """The arrays whose layout the code cannot take as it is."""
    copied_outputs: list[int]
    build: Build | None = None
    run: Runner | None = None
    """None if the results are all empty."""
    is_tiled: bool = False
    calls: int = 0
    shortcut: Shortcut | None = None


class _Recording(threading.local):
    buffer: Any = None
    """The CommandBuffer that this thread's calls go to, while it records one."""


recording = _Recording()


def _frozen(given: Any) -> Hashable:
    """A size or an origin as a key. One of the wrong kind is left for planning to report."""
    if given is None or given.__class__ is int:
        return given
    if isinstance(given, list | tuple):
        return tuple(map(_frozen, given))
    return _frozen(given.tolist()) if isinstance(given, ndarray | np.generic) else object()


def _shaping_arguments(analysis: Analysis, bounds: Bounds, checks: Sequence[Check]) -> set[Key]:
    """The numbers that a check, a region or the length of a loop depends on."""
    roots = [part for check in checks for part in (check.holds, *check.message) if isinstance(part, Node)]
    roots += [end for bound in analysis.image_bounds.values() for end in bound]
    roots += [end for region in bounds.computed.values() for span in region.spans for end in span]
    for definition, scope in bounds.scopes.items():
        roots += [scope.used, *(end for span in scope.spans.values() for end in span)]
        roots += [step.factor for step in definition.nest.steps if isinstance(step, Split)]
    for stage in analysis.pipeline.stages:
        # The host works out a hand-written kernel's values, but for plain Params, once for each shape.
        roots += [v for v in stage.extern.arguments(stage).values() if v.op != Op.ARG] if stage.extern else []
    return {found.attr for found in walk(roots) if found.op == Op.ARG}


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
        self._plans: dict[Any, CallPlan] = {}
        self._building = new_lock()
        runtime_params = {("param", parameter.name) for parameter in pipeline.parameters} - shaping
        self._engine: Engine = choose_engine(self.analysis, self.bounds, options, runtime_params)
        is_open = options.target._kind == "auto" and not any(stage.extern for stage in pipeline.stages)
        self._chooser = Chooser(self._engine) if is_open else None
        self._latest: Build | None = None
        self._last_shortcut: tuple[Shortcut, Hashable, Build | None] | None = None
        """With the `_setting` that it needs, and its build."""
        if not options.automatic or any(stage.directives for stage in pipeline.stages):
            self.latest().validate()

    def latest(self) -> Build:
        """The build of the latest call or, before any, the one for the default layout and size."""
        if self._latest is None:
            with self._building:
                self._latest = self._build(Evaluator(Geometry.typical(self.analysis).numbers), None, None)
        return self._latest

    def _build(self, evaluate: Evaluator, device: Any, call: _Call | None) -> Build:
        if device is None and self._chooser:
            device = self._chooser.device(evaluate, call and partial(self._trial, call))
        return self._engine.build(evaluate, device)

    def _trial(self, call: _Call, target: Target) -> Callable[[], object]:
        other = Caller(self._pipeline, replace(self._engine.options, target=target, tuning=False))
        images = [window or array for window, array in zip(call.windows, call.arrays)]
        outs = [np.empty_like(out) for out in call.outs] or None
        return partial(other.call, images, call.values, call.size, call.origin, outs)

    def note_latest(self, build: Build | None) -> None:
        self._latest = build or self._latest

    @cached_property
    def on_cpu(self) -> Caller:
        options = self._engine.options
        return Caller(self._pipeline, replace(options, target=Target("cpu", threads=options.target.threads)))

    def prepare(
        self, images: Sequence[Any], values: list[Any], size: Any, origin: Any, out: Any
    ) -> tuple[CallPlan, list[Any], list[Any]]:
        """Checks a call. Gives its plan, its inputs and its outs."""
        # Every call comes this way, so it is written for speed.
        arrays: list[Any] = []
        key: list[Any] = []
        for given in images:
            if given.__class__ in _device_images:
                key += given.shape, given.strides, given.dtype, given._place
            else:
                if given.__class__ is not ndarray or not given.flags.aligned:
                    if isinstance(given, Window):
                        key.append((_frozen(given.origin), _frozen(given.size), "window"))
                    given = _as_input(self._pipeline.images[len(arrays)], given)
                key += given.shape, given.strides, given.dtype, getattr(given, "_place", None)
            arrays.append(given)
        outs: list[Any] = []
        spoiled = []
        if out is not None:
            is_ready = out.__class__ in _device_images and len(self._results) == 1
            for each in (out,) if is_ready else self._as_outs(out):
                spoiled.append(_is_in_the_way(each, arrays + outs))
                outs.append(each)
                key += each.shape, each.strides, each.dtype, getattr(each, "_place", None), spoiled[-1]
        for i in self._shaping:
            key.append(values[i])
        key.append(None if size is None and origin is None else _frozen((size, origin)))
        plan = self._plans.get(tuple(key))
        if plan is None:
            windows = [given if isinstance(given, Window) else None for given in images]
            plan = self._plan(_Call(arrays, windows, values, size, origin, outs, spoiled))
            if len(self._plans) >= _MOST_PLANS:
                self._plans.clear()
            self._plans[tuple(key)] = plan
        return plan, arrays, outs

    def call(
        self,
        images: Sequence[Any],
        values: list[Any],
        size: Any,
        origin: Any,
        out: Any,
        timings: list[Timing] | None = None,
    ) -> Any:
        if (last := self._last_shortcut) is not None and timings is None:
            shortcut, setting, build = last
            is_plain = setting is None and size is None and origin is None
            fits = is_plain or setting == self._setting(values, size, origin)
            if fits and (done := shortcut.run(images, values, out)):
                self._latest = build
                return tuple(done) if self._gives_tuple else done[0]
        plan, arrays, outs = self.prepare(images, values, size, origin, out)
        for i in plan.copied_inputs:
            arrays[i] = np.array(arrays[i], order="C")
        results = outs.copy() or self.new_results(plan)
        for i in plan.copied_outputs:
            results[i] = self._engine.empty(
                *plan.results[i], None if isinstance(outs[i], ndarray) else plan.device
            )
        if plan.run is not None:
            self._latest = plan.build
            plan.run(arrays + results, values, timings)
            plan.calls += 1
            is_due = plan.shortcut is None and not plan.calls % _CALLS_BEFORE_A_SHORTCUT
            if is_due and not plan.copied_outputs and all(map(operator.is_, images, arrays)):
                plan.shortcut = shortcut_for(plan.run, arrays, results, out is not None)
            self._last_shortcut = (
                (plan.shortcut, self._setting(values, size, origin), plan.build) if plan.shortcut else None
            )
        for i in plan.copied_outputs:
            self._engine.copy(outs[i], results[i])
        return self.returned(results if out is None else out if isinstance(out, _LISTS) else (out,))

    def _setting(self, values: Sequence[Any], size: Any, origin: Any) -> Hashable:
        """What a plan depends on beside the arrays."""
        if size is None and origin is None and not self._shaping:
            return None
        return _frozen((size, origin)), *[values[i] for i in self._shaping]

    def new_results(self, plan: CallPlan) -> list[Any]:
        return [self._engine.empty(layout, dtype, plan.device) for layout, dtype in plan.results]

    def returned(self, results: Sequence[Any]) -> Any:
        """What a call gives for these arrays."""
        return tuple(results) if self._gives_tuple else results[0]

    def _as_outs(self, out: Any) -> list[Any]:
        outs = list(map(_as_out, out)) if isinstance(out, list | tuple) else [_as_out(out)]
        if len(outs) != len(self._results):
            raise InputError(f"out has {len(outs)} arrays, but the pipeline gives {len(self._results)}")
        return outs

    def _plan(self, call: _Call) -> CallPlan:
        pipeline, engine = self._pipeline, self._engine
        for image, array in zip(pipeline.images, call.arrays):
            check_operand(array, f"input {image.name!r}", image.type, image.dimensions, str(image.axes))
        for (output, type), out in zip(self._results, call.outs):
            check_operand(out, "out", type, output.dimensions, pipeline.axes)
            _check_out_layout(out)
        device = engine.device_of(call.arrays + call.outs)
        _device_images.update(
            each.__class__ for each in call.arrays + call.outs if isinstance(each, DeviceImage)
        )
        copied_inputs = [i for i, array in enumerate(call.arrays) if not engine.takes(array, bool(device))]
        copied_outs = [
            i for i, out in enumerate(call.outs) if call.spoiled[i] or not engine.takes(out, bool(device))
        ]
        numbers = {
            ("param", parameter.name): value for parameter, value in zip(pipeline.parameters, call.values)
        }
        geometry = Geometry(self.analysis, numbers)
        geometry.add_inputs(_layouts(call.arrays, copied_inputs), call.windows)
        geometry.add_outputs(
            call.size, call.origin, _layouts(call.outs, copied_outs) or [None] * len(self._results)
        )
        results = [(layout, type.dtype) for layout, (_, type) in zip(geometry.results, self._results)]
        plan = CallPlan(results, device, copied_inputs, copied_outs)
        if any(0 not in layout.shape for layout in geometry.results):
            evaluate = Evaluator(geometry.numbers)
            enforce(self._checks, evaluate)
            on_device = [not isinstance(each, ndarray) for each in call.arrays + call.outs]
            on_device += [device is not None] * (len(results) - len(call.outs))
            with self._building:
                plan.build = self._build(evaluate, device, call)
                if strips := in_strips(self, geometry, call.windows, plan.build):
                    plan.run, plan.is_tiled = strips.run, True
                    return plan
                try:
                    plan.run = plan.build.bind(evaluate, on_device)
                    if engine.options.tuning:
                        inputs = [
                            np.array(a, order="C") if i in copied_inputs else a
                            for i, a in enumerate(call.arrays)
                        ]
                        plan.build = engine.improved(plan.build, Call(evaluate, inputs, call.values, results))
                        plan.run = plan.build.bind(evaluate, on_device)
                except TooLarge as why:
                    plan.run, plan.is_tiled = Tiling(self, geometry, call.windows, str(why)).run, True
        return plan


def _as_input(image: Image, given: Any) -> Operand:
    if given.__class__ is not ndarray:
        given = as_operand(given.array if isinstance(given, Window) else given, f"input {image.name!r}")
    operand: Operand = given.copy() if given.__class__ is ndarray and not given.flags.aligned else given
    return operand


def _as_out(given: Any) -> Operand:
    if not isinstance(given, ndarray):
        operand = as_operand(given, "out")
        if isinstance(operand, ndarray):
            raise InputError("out must be a NumPy array or a device image; convert it with np.asarray")
        return operand
    if not given.flags.writeable:
        raise InputError("out is read-only; pass an array that can be written, such as np.empty_like(out)")
    return given if given.__class__ is ndarray else given.view(ndarray)


def _check_out_layout(out: Operand) -> None:
    if 0 not in out.shape and any(
        stride == 0 and extent > 1 for stride, extent in zip(out.strides, out.shape)
    ):
        raise InputError("out is a broadcast array, whose elements share memory; pass np.empty_like(out)")
    if not isinstance(out, ndarray) and not is_dense(out.shape, out.strides, out.dtype.itemsize):
        raise InputError("an out on a device must fill one block of memory; pass a whole array, not a slice")


def _is_in_the_way(out: Any, others: Sequence[Any]) -> bool:
    """Whether writing straight into `out` could spoil another array, or the reverse."""
    on_host = out.__class__ is ndarray
    overlaps = may_share_memory if on_host else type(out)._overlaps
    for other in others:
        if (other.__class__ is ndarray) == on_host and overlaps(out, other):
            return True
    return on_host and not out.flags.aligned


def _layouts(operands: Sequence[Operand], copied: Sequence[int]) -> list[Layout]:
    return [
        Layout.dense(each.shape, each.dtype.itemsize)
        if i in copied
        else Layout(each.shape, each.strides, getattr(each, "_offset", 0))
        for i, each in enumerate(operands)
    ]
