"""Makes calls. What depends on shapes and strides is worked out once, as a plan, and looked up after that."""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from numpy import may_share_memory, ndarray

from pipe.analysis.analysis import Analysis
from pipe.analysis.arguments import Key
from pipe.analysis.bounds import Bounds, whole_pipeline
from pipe.analysis.checks import Check, enforce, entry_checks
from pipe.analysis.specialisation import settings
from pipe.backends.base import TooLarge
from pipe.backends.host_memory import is_dense, new_array
from pipe.backends.target import Target
from pipe.errors import InputError
from pipe.graph.inputs import Image
from pipe.graph.loops import Split
from pipe.graph.pipeline import Pipeline
from pipe.ir.evaluate import Evaluator
from pipe.ir.node import Node, walk
from pipe.ir.ops import Op
from pipe.locks import new_lock
from pipe.runtime.arrays import Operand, Window, as_operand, assign, check_operand, on_host
from pipe.runtime.builds import status
from pipe.runtime.builds.auto import Chooser
from pipe.runtime.builds.build import Build
from pipe.runtime.builds.engine import Engine, FirstCall, Options
from pipe.runtime.builds.reference import ReferenceBuild
from pipe.runtime.builds.specialiser import Facts
from pipe.runtime.calls.fast_dispatch import FastDispatch, fast_dispatch
from pipe.runtime.executor import Executor, Timing
from pipe.runtime.geometry import Geometry, Layout
from pipe.runtime.partition.tiles import TiledCall

_MOST_PLANS = 256
_CALLS_BEFORE_FAST_DISPATCH = 8
_REPEATS_BEFORE_SPECIALISING = 2
_LISTS = (list, tuple)


class _Call(NamedTuple):
    arrays: list[Operand]
    windows: list[Window | None]
    values: list[Any]
    size: Any
    origin: Any
    outs: list[Operand]
    spoiled: list[bool]
    """Which of the outs cannot be written in place."""


class Report(NamedTuple):
    """What an Executable tells of a call."""

    build: Build | ReferenceBuild
    sources: Mapping[str, str] = {}
    """The text that the call ran in place of its build's."""
    note: str = ""


@dataclass
class CallPlan:
    """A call with everything settled but the memory and the Params that no bound depends on."""

    makers: list[Callable[[], Operand]]
    """Each makes an array for one result."""
    is_resident: bool
    """Whether any of the call's arrays is a device image."""
    copied_inputs: list[int]
    """The arrays whose layout the code cannot take as it is."""
    copied_outputs: list[int]
    report: Report | None = None
    executor: Executor | TiledCall | ReferenceBuild | None = None
    """None if the results are all empty."""
    calls: int = 0
    fast: FastDispatch | None = None
    waiting: Facts | None = None
    """Its settings, if general code serves it only until it has been called repeatedly."""
    repeats: int = 0

    @property
    def on_device_alone(self) -> Executor | None:
        """Its executor, if all of its stages run on a device, in one piece."""
        executor = self.executor
        return (
            executor
            if isinstance(executor, Executor) and executor.device and not executor.needs_host
            else None
        )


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
    """The numbers that a check, a region, the length of a loop or a specialisation depends on."""
    roots = [part for check in checks for part in (check.holds, *check.message) if isinstance(part, Node)]
    roots += [end for bound in analysis.image_bounds.values() for end in bound]
    roots += [end for region in bounds.computed.values() for span in region.spans for end in span]
    roots += settings(analysis, bounds).values()
    for definition, scope in bounds.scopes.items():
        roots += [scope.used, *(end for span in scope.spans.values() for end in span)]
        roots += [step.factor for step in definition.nest.steps if isinstance(step, Split)]
    for stage in analysis.pipeline.stages:
        # The host works out a hand-written kernel's values, but for plain Params, once for each shape.
        roots += [v for v in stage.extern.arguments(stage).values() if v.op != Op.ARG] if stage.extern else []
    return {found.attr for found in walk(roots) if found.op == Op.ARG}


def _new_engine(analysis: Analysis, bounds: Bounds, options: Options, runtime_params: set[Key]) -> Engine:
    if not options.tuning:
        return Engine(analysis, bounds, options, runtime_params)
    from pipe.runtime.tuning.engine import TuningEngine

    return TuningEngine(analysis, bounds, options, runtime_params)


class Dispatcher:
    def __init__(self, pipeline: Pipeline, options: Options) -> None:
        self.analysis = Analysis(pipeline)
        self.bounds = whole_pipeline(self.analysis)
        self._pipeline, self._checks = pipeline, entry_checks(self.analysis, self.bounds)
        self._results = [(output, type) for output in pipeline.outputs for type in output.types]
        self._gives_tuple = options.always_tuple or len(self._results) > 1
        shaping = _shaping_arguments(self.analysis, self.bounds, self._checks)
        params = [("param", parameter.name) for parameter in pipeline.parameters]
        self._shaping = [i for i, key in enumerate(params) if key in shaping]
        self._plans: dict[Any, CallPlan] = {}
        self._building = new_lock()
        self.engine = _new_engine(self.analysis, self.bounds, options, {*params} - shaping)
        self._target = target = options.target
        self._chooser = (
            Chooser(self.engine) if target._kind == "auto" and not self.engine.needs_device else None
        )
        self._follows_thread = any(backend.follows_thread for backend in target._backends)
        self._latest: Report | None = None
        self._fast: tuple[FastDispatch, Hashable, Report | None] | None = None
        """That of the latest call, with the `_setting` that it needs and its report."""
        if not options.automatic or any(stage.directives for stage in pipeline.stages):
            with status.building(pipeline.outputs[0].name):
                self.latest().build.validate()

    def latest(self) -> Report:
        """The report of the latest call or, before any, of one with the default layout and size."""
        if self._latest is None:
            evaluate = Evaluator(Geometry.typical(self.analysis).numbers)
            with self._building:
                device = self._chooser.device(evaluate, None) if self._chooser else self.engine.own_device()
                self._latest = Report(self.engine.build(evaluate, device, is_call=False))
        return self._latest

    def note_latest(self, report: Report | None) -> None:
        self._latest = report or self._latest

    def _trial(self, call: _Call, target: Target) -> Callable[[], object]:
        other = Dispatcher(self._pipeline, replace(self.engine.options, target=target, tuning=False))
        images = [window or array for window, array in zip(call.windows, call.arrays)]
        outs = [np.empty_like(out) for out in call.outs] or None
        return partial(other.call, images, call.values, call.size, call.origin, outs)

    @cached_property
    def on_cpu(self) -> Dispatcher:
        target = Target("cpu", threads=self._target.threads)
        return Dispatcher(self._pipeline, replace(self.engine.options, target=target))

    def prepare(
        self, images: Sequence[Any], values: list[Any], size: Any, origin: Any, out: Any
    ) -> tuple[CallPlan, list[Any], list[Any]]:
        """Checks a call. Gives its plan, its inputs and its outs."""
        # Every call comes this way, so it is written for speed.
        arrays: list[Any] = []
        key: list[Any] = [self._target._open()] if self._follows_thread else []
        for given in images:
            if (given.__class__ is not ndarray or not given.flags.aligned) and not hasattr(given, "_form"):
                if isinstance(given, Window):
                    key.append((_frozen(given.origin), _frozen(given.size), "window"))
                given = _as_input(self._pipeline.images[len(arrays)], given)
            key += (given.shape, given.strides, given.dtype) if given.__class__ is ndarray else given._form
            arrays.append(given)
        outs: list[Any] = []
        spoiled = []
        if out is not None:
            for each in (out,) if hasattr(out, "_form") and len(self._results) == 1 else self._as_outs(out):
                spoiled.append(_is_in_the_way(each, arrays + outs))
                outs.append(each)
                key += (each.shape, each.strides, each.dtype) if each.__class__ is ndarray else each._form
            key += spoiled
        for i in self._shaping:
            key.append(values[i])
        key.append(None if size is None and origin is None else _frozen((size, origin)))
        plan = self._plans.get(tuple(key))
        if plan is None or (plan.waiting and self._has_earned_its_code(plan)):
            windows = [given if isinstance(given, Window) else None for given in images]
            plan = self._plan(_Call(arrays, windows, values, size, origin, outs, spoiled))
            if len(self._plans) >= _MOST_PLANS:
                self._plans.clear()
            self._plans[tuple(key)] = plan
        return plan, arrays, outs

    def _has_earned_its_code(self, plan: CallPlan) -> bool:
        """Counts a use of a plan that general code serves, and tells whether to specialise it now."""
        plan.repeats += 1
        if plan.repeats < _REPEATS_BEFORE_SPECIALISING:
            return False
        with self._building:
            facts, plan.waiting = plan.waiting, None
            return facts is not None and self.engine.specialiser.choose(facts)

    def call(
        self,
        images: Sequence[Any],
        values: list[Any],
        size: Any,
        origin: Any,
        out: Any,
        timings: list[Timing] | None = None,
    ) -> Any:
        if self._fast is not None and timings is None:
            fast, setting, report = self._fast
            is_plain = setting is None and size is None and origin is None
            fits = is_plain or setting == self._setting(values, size, origin)
            if fits and (done := fast(images, values, out)):
                self._latest = report
                return tuple(done) if self._gives_tuple else done[0]
        plan, arrays, outs = self.prepare(images, values, size, origin, out)
        for i in plan.copied_inputs:
            arrays[i] = np.array(arrays[i], order="C")
        results = outs.copy() or [make() for make in plan.makers]
        for i in plan.copied_outputs:
            results[i] = plan.makers[i]()
        if plan.executor is not None:
            self._latest = plan.report
            plan.executor.run(arrays + results, values, timings)
            plan.calls += 1
            is_due = plan.fast is None and not plan.calls % _CALLS_BEFORE_FAST_DISPATCH
            if is_due and not plan.copied_outputs and all(map(_is_in_place, images, arrays)):
                plan.fast = fast_dispatch(plan.executor, arrays, results, out is not None)
            self._fast = (plan.fast, self._setting(values, size, origin), plan.report) if plan.fast else None
        for i in plan.copied_outputs:
            assign(outs[i], results[i])
        return self.returned(results if out is None else out if isinstance(out, _LISTS) else (out,))

    def _setting(self, values: Sequence[Any], size: Any, origin: Any) -> Hashable:
        """What a plan depends on beside the arrays."""
        if size is None and origin is None and not self._shaping:
            return None
        return _frozen((size, origin)), *[values[i] for i in self._shaping]

    def returned(self, results: Sequence[Any]) -> Any:
        """What a call gives for these arrays."""
        return tuple(results) if self._gives_tuple else results[0]

    def _as_outs(self, out: Any) -> list[Any]:
        outs = list(map(_as_out, out)) if isinstance(out, list | tuple) else [_as_out(out)]
        if len(outs) != len(self._results):
            raise InputError(f"out has {len(outs)} arrays, but the pipeline gives {len(self._results)}")
        return outs

    def _plan(self, call: _Call) -> CallPlan:
        pipeline, engine = self._pipeline, self.engine
        for image, array in zip(pipeline.images, call.arrays):
            check_operand(array, f"input {image.name!r}", image.type, image.dimensions, str(image.axes))
        for (output, type), out in zip(self._results, call.outs):
            check_operand(out, "out", type, output.dimensions, pipeline.axes)
            _check_out_layout(out)
        home = engine.device_of(call.arrays + call.outs)
        device = home or self.engine.own_device()
        copied_inputs = [i for i, array in enumerate(call.arrays) if not engine.takes(array, device)]
        copied_outs = [
            i for i, out in enumerate(call.outs) if call.spoiled[i] or not engine.takes(out, device)
        ]
        geometry = Geometry(
            self.analysis, {("param", p.name): v for p, v in zip(pipeline.parameters, call.values)}
        )
        geometry.add_inputs(_layouts(call.arrays, copied_inputs), call.windows)
        geometry.add_outputs(
            call.size, call.origin, _layouts(call.outs, copied_outs) or [None] * len(self._results)
        )
        results = [(layout, type.dtype) for layout, (_, type) in zip(geometry.results, self._results)]
        formats = [
            None if i in copied_inputs else getattr(a, "_format", None) for i, a in enumerate(call.arrays)
        ]
        makers: list[Callable[[], Operand]] = []
        for i, (layout, dtype) in enumerate(results):
            format = getattr(call.outs[i], "_format", None) if call.outs else None
            if home and (not call.outs or (format and i in copied_outs)):
                format = home.renderer(self._target).image_format(layout.shape, dtype, pipeline.axes)
            formats.append(format)
            if home and format:
                makers.append(partial(home.new_image, layout.shape, layout.strides, dtype, format))
            else:
                makers.append(partial(new_array, layout.shape, dtype, layout.strides))
        plan = CallPlan(makers, home is not None, copied_inputs, copied_outs)
        if not geometry.is_empty:
            evaluate = Evaluator(geometry.numbers)
            enforce(self._checks, evaluate)
            inputs = (np.array(a, order="C") if i in copied_inputs else a for i, a in enumerate(call.arrays))
            with self._building, status.building(pipeline.outputs[0].name):
                if device is None and self._chooser:
                    device = self._chooser.device(evaluate, partial(self._trial, call))
                first = FirstCall(evaluate, device, formats, inputs, call.values, results)
                plan.report, plan.executor = self._bind(first, geometry, call.windows)
                if isinstance(plan.report.build, Build):
                    plan.waiting = engine.specialiser.waiting(plan.report.build.variant, evaluate)
        return plan

    def _bind(
        self, call: FirstCall, geometry: Geometry, windows: Sequence[Window | None]
    ) -> tuple[Report, Any]:
        build = self.engine.build(call.evaluate, call.device)
        in_tiles = partial(TiledCall, self, geometry, windows)
        # A call on Windows is a part of a larger one already.
        if call.device is None and not any(windows) and (strips := in_tiles()).find_strips(build):
            return Report(build), strips
        try:
            build, executor = self.engine.bind(build, call)
        except TooLarge as why:
            return Report(build), in_tiles(str(why))
        return Report(build, executor.plan.sources if isinstance(executor, Executor) else {}), executor


def _as_input(image: Image, given: Any) -> Operand:
    if given.__class__ is not ndarray:
        given = as_operand(given.array if isinstance(given, Window) else given, f"input {image.name!r}")
    operand: Operand = given.copy() if given.__class__ is ndarray and not given.flags.aligned else given
    return operand


def _is_in_place(given: Any, array: Operand) -> bool:
    """Whether the code took an input whole and as it lies."""
    return given is array or (array.__class__ is not ndarray and not isinstance(given, Window))


def _as_out(given: Any) -> Operand:
    out = given if isinstance(given, ndarray) else as_operand(given, "out")
    if isinstance(out, ndarray) and out is not given:
        if not hasattr(given, "__dlpack__"):  # Any other conversion may have made a copy.
            raise InputError(
                "out must be a NumPy array, a tensor or a device image; convert it with np.asarray"
            )
        out = on_host(given, "out", np.from_dlpack)
    if not out.flags.writeable if isinstance(out, ndarray) else out._is_read_only():
        raise InputError("out is read-only; pass an array that can be written, such as np.empty_like(out)")
    return out.view(ndarray) if isinstance(out, ndarray) and out.__class__ is not ndarray else out


def _check_out_layout(out: Operand) -> None:
    if 0 not in out.shape and any(
        stride == 0 and extent > 1 for stride, extent in zip(out.strides, out.shape)
    ):
        raise InputError("out is a broadcast array, whose elements share memory; pass np.empty_like(out)")
    if not isinstance(out, ndarray) and not out._may_have_gaps and not is_dense(out):
        raise InputError("an out on a device must fill one block of memory; pass a whole array, not a slice")


def _is_in_the_way(out: Any, others: Sequence[Any]) -> bool:
    """Whether writing straight into `out` could spoil another array, or the reverse."""
    is_array = out.__class__ is ndarray
    overlaps = may_share_memory if is_array else type(out)._overlaps
    for other in others:
        if (other.__class__ is ndarray) == is_array and overlaps(out, other):
            return True
    return is_array and not out.flags.aligned


def _layouts(operands: Sequence[Operand], copied: Sequence[int]) -> list[Layout]:
    return [
        Layout.dense(each.shape, each.dtype.itemsize)
        if i in copied
        else Layout(each.shape, each.strides, getattr(each, "_offset", 0))
        for i, each in enumerate(operands)
    ]
