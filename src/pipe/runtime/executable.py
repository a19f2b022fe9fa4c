"""A compiled pipeline, called like a function."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from numbers import Real
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias

import numpy as np

from pipe.backends.target import Target, as_target
from pipe.errors import InputError, PipeError, ScheduleError, UnboundedReadError
from pipe.graph.annotations import has_probes, with_initial_values, without_probes
from pipe.graph.inputs import Axes, check_axes
from pipe.graph.pipeline import Pipeline, snapshot
from pipe.graph.serialize import from_data, to_data
from pipe.graph.stage import Source
from pipe.ir.node import is_const
from pipe.ir.types import Type
from pipe.lang.func import Func, output_stages
from pipe.runtime.arrays import LazyInput, Window, as_operand
from pipe.runtime.builds.engine import Options
from pipe.runtime.calls.dispatch import Dispatcher, recording
from pipe.runtime.calls.feedback import Feedback
from pipe.runtime.calls.signature import Signature
from pipe.runtime.calls.streams import stream
from pipe.runtime.executor import Timing
from pipe.runtime.geometry import Geometry
from pipe.runtime.partition.survey import Survey
from pipe.tracebacks import drop_own_frames, iterate_hiding_own_frames
from pipe.transforms.reroll import reroll

if TYPE_CHECKING:
    from pipe.runtime.inspection import Inspection, Inspector

TargetLike: TypeAlias = "Target | str"
Schedule = Literal["auto", "manual", "tune"]
Result: TypeAlias = "np.ndarray[Any, Any] | Any"
"""What a call gives: usually an array, but it may be a device image, a dask array or a tuple of them."""


class ImageSpec(NamedTuple):
    name: str
    type: Type
    dimensions: int
    extents: tuple[int | None, ...]
    """In each dimension, x first, the number that was promised, if one was."""


def _image_spec(source: Source, type: Type) -> ImageSpec:
    promised = {d: extent.attr for d, (_, extent) in source.bounds.items() if is_const(extent)}
    return ImageSpec(source.name, type, source.dimensions, tuple(map(promised.get, range(source.dimensions))))


class ParamSpec(NamedTuple):
    name: str
    type: Type
    default: Any
    min: Any
    max: Any


class Executable:
    """What `pipe.compile` gives. One serves every image size and Param value, from any thread."""

    def __init__(self, pipeline: Pipeline, options: Options, written: Pipeline | None = None) -> None:
        """`written` is the pipeline as the user wrote it, if the one to compile has been made from it."""
        self._pipeline, self._options, self._written = pipeline, options, written or pipeline
        self._signature = Signature(pipeline)
        self._dispatcher = Dispatcher(pipeline, options)

    def __call__(
        self, /, *images: Any, size: Any = None, origin: Any = None, out: Any = None, **named: Any
    ) -> Result:
        """Runs on images, given by name or in the order that their ImageParams were made, and named Params.

        `size` and `origin` are x first. The result goes into `out` if that is given. A call on a dask
        array gives lazy dask arrays.
        """
        try:
            if recording.buffer is not None:
                return recording.buffer._add_pipeline(
                    self, images, dict(named, size=size, origin=origin, out=out)
                )
            try:
                arrays, values = self._signature.bind(images, named)
                return self._dispatcher.call(arrays, values, size, origin, out)
            except LazyInput:
                from pipe.runtime.chunked.call import call
            return call(self, arrays, values, size, origin, out)
        except PipeError as error:  # Other methods have a wrapper for this, which would slow every call.
            drop_own_frames(error)
            raise

    def map(
        self,
        frames: Iterable[Any],
        /,
        *,
        size: Any = None,
        origin: Any = None,
        feedback: Mapping[str, int] | None = None,
        **named: Any,
    ) -> Iterator[Any]:
        """Gives each frame's result, in order. On a GPU, copies overlap with each other and with the work.

        A frame is an image, a tuple of images, or a dict of images and Params. `named` is for every frame.
        With `feedback={"before": 0}`, the input `before` is result 0 of the frame before. The first frame
        takes it from `named`.
        """
        has_namesake = "feedback" in {spec.name for spec in self.inputs} | {p.name for p in self.params}
        if has_namesake and not isinstance(feedback, Mapping | None):
            named, feedback = {**named, "feedback": feedback}, None
        fed = Feedback(self._pipeline, {} if feedback is None else feedback)
        before = partial(self._before_frame, size, origin)
        results = stream(self._dispatcher, self._signature, frames, size, origin, named, fed, before)
        return iterate_hiding_own_frames(results)

    def _before_frame(self, size: Any, origin: Any, arguments: Any) -> Any:
        """Sees the images and the Params' values of each frame of `map`, and gives them back."""
        return arguments

    def profile(
        self, /, *images: Any, size: Any = None, origin: Any = None, out: Any = None, **named: Any
    ) -> list[Timing]:
        """Makes a call, and gives the `name`, `device` and `seconds` of each step in it.

        On the CPU a step is a stored stage, and on a GPU it is a kernel or a copy.
        """
        timings: list[Timing] = []
        self._dispatcher.call(*self._signature.bind(images, named), size, origin, out, timings)
        return timings

    def inspect(
        self, /, *images: Any, size: Any = None, origin: Any = None, out: Any = None, **named: Any
    ) -> Inspection:
        """Takes a call's arguments, and gives every stage's array by name, as the reference computes it.

        The result's `warnings` tell where an integer first wrapped, and where a NaN was first made.
        """
        return self._inspector.inspect(*self._signature.bind(images, named), size, origin, out)

    @cached_property
    def _inspector(self) -> Inspector:
        from pipe.runtime.inspection import Inspector

        return Inspector(self._written, self._dispatcher.analysis)

    def required(
        self, /, size: Any = None, *, shapes: Mapping[str, Sequence[int]], origin: Any = None, **params: Any
    ) -> dict[str, tuple[tuple[int, int], ...]]:
        """The `(min, extent)` in each dimension, x first, that a call would read of each input's array.

        `shapes` gives the array shape of each whole input. Pass just those parts, each as a `pipe.Window`.
        """
        pipeline, dispatcher = self._pipeline, self._dispatcher
        for image in pipeline.inputs:
            shape = tuple(shapes.get(image.name, ()))
            if len(shape) != image.dimensions and (len(shape), image.dimensions) != (2, 3):
                raise InputError(
                    f"shapes needs {image.dimensions} numbers for input {image.name!r}, not {shape}"
                )
        values = {p.name: value for p, value in zip(pipeline.parameters, self._signature.parameters(params))}
        geometry = Geometry.of_shapes(dispatcher.analysis, shapes, values, size, origin)
        survey = Survey(dispatcher.analysis, dispatcher.bounds, geometry.numbers)
        windows = {image: None if geometry.is_empty else survey.window(image) for image in pipeline.inputs}
        return {
            image.name: tuple((span.start, len(span)) for span in window or [range(0)] * image.dimensions)
            for image, window in windows.items()
        }

    @property
    def inputs(self) -> tuple[ImageSpec, ...]:
        return tuple(_image_spec(image, image.type) for image in self._pipeline.inputs)

    @property
    def outputs(self) -> tuple[ImageSpec, ...]:
        """One for each array that a call gives."""
        return tuple(_image_spec(out, type) for out in self._pipeline.outputs for type in out.types)

    @property
    def params(self) -> tuple[ParamSpec, ...]:
        return tuple(ParamSpec(p.name, p.type, p.default, p.min, p.max) for p in self._pipeline.parameters)

    @property
    def placement(self) -> dict[str, str]:
        """Where each stage ran at the latest call: `"inline"`, or a target's name such as `"cpu"`."""
        return dict(self._dispatcher.latest().build.placement)

    @property
    def source(self) -> dict[str, str]:
        """The text of each kernel of the latest call: LLVM IR, CUDA C++, OpenCL C or GLSL."""
        build, sources, _ = self._dispatcher.latest()
        return {**build.source, **sources}

    def explain(self) -> str:
        """Where each stage runs and why, and the schedule as Python to paste."""
        build, _, note = self._dispatcher.latest()
        return note + build.explain()

    def loop_nest(self) -> str:
        """The loops of the latest call."""
        return self._dispatcher.latest().build.loop_nest()

    def _repr_svg_(self) -> str:
        """What a notebook shows: the stages of the latest call, by device and fused group."""
        return self._dispatcher.latest().build.drawing()

    def _repr_html_(self) -> str:
        return f'<div style="overflow: auto; max-height: 60em">{self._repr_svg_()}</div>'

    def __reduce__(self) -> tuple[Any, ...]:
        if self._options.target.context is not None:
            raise InputError(
                "an Executable on your own queue or context cannot be pickled; name the device instead"
            )
        defaults = [image.default for image in self._written.images]
        plain = [
            d if d is None or isinstance(d, Window) else np.asarray(as_operand(d, "an image"))
            for d in defaults
        ]
        return _restore, (to_data(self._written), plain, self._options)

    def __repr__(self) -> str:
        takes = ", ".join([spec.name for spec in self.inputs] + [spec.name for spec in self.params])
        gives = ", ".join(output.name for output in self._pipeline.outputs)
        return f"<Executable ({takes}) -> {gives} on {self._options.target.name}>"


def _restore(data: Any, defaults: Sequence[Any], options: Options) -> Executable:
    pipeline = from_data(data)
    for image, default in zip(pipeline.images, defaults):
        image.default = default
    return executable(pipeline, options)


def executable(written: Pipeline, options: Options) -> Executable:
    """Makes the Executable of a snapshot."""
    pipeline, kind = with_initial_values(without_probes(written)), Executable
    if any(map(has_probes, written.stages)) or any(output.starts_undefined for output in written.outputs):
        from pipe.runtime.annotated import AnnotatedExecutable

        kind = AnnotatedExecutable
    rolled = pipeline if options.target._kind == "reference" else reroll(pipeline, options.strict)
    if rolled is not pipeline:
        # A loop, unlike straight code, needs bounds, and may lie outside the levels that the user chose.
        with suppress(UnboundedReadError, ScheduleError):
            return kind(rolled, options, written)
    return kind(pipeline, options, written)


def _with_tuning_checked(options: Options) -> Options:
    seconds = options.tune_seconds
    if seconds is not None and not options.tuning:
        raise InputError('tune_seconds is the time that schedule="tune" may take; pass that too')
    if seconds is not None and not (isinstance(seconds, Real) and 0 <= float(seconds) < math.inf):
        raise InputError(f"tune_seconds must be a number of seconds, 0 or more, not {seconds!r}")
    if options.tuning and not all(backend.is_general for backend in options.target._backends):
        warnings.warn(f'"{options.target._kind}" is not tuned; there, "tune" is "auto"', stacklevel=4)
        return replace(options, tuning=False)
    return options


def compile(
    outputs: Func | Sequence[Func],
    target: Target | str = "auto",
    *,
    schedule: Schedule | None = None,
    strict: bool = False,
    axes: Axes | None = None,
    tune_seconds: float | None = None,
) -> Executable:
    """Takes a snapshot of a pipeline, to run on a target.

    With `schedule=None`, directives are obeyed if there are any, and otherwise the scheduler decides.
    `"auto"` keeps the directives and decides the rest, and `"manual"` never decides. `"tune"` is `"auto"`
    with other schedules timed at the first call, for `tune_seconds` (by default 30), and the winner
    remembered. `strict` keeps floats to IEEE's bits. `axes` is by default `"image"`, but a filter's
    result keeps its image's.
    """
    pipeline = snapshot(output_stages(outputs), None if axes is None else check_axes(axes))
    options = Options(as_target(target), True, bool(strict), isinstance(outputs, list | tuple))
    return compile_snapshot(pipeline, schedule, replace(options, tune_seconds=tune_seconds))


def compile_snapshot(pipeline: Pipeline, schedule: str | None, options: Options) -> Executable:
    """The rest of `compile`. `schedule` settles whether the options are automatic or tuning."""
    if schedule not in (None, "auto", "manual", "tune"):
        raise InputError(f'schedule must be None, "auto", "manual" or "tune", not {schedule!r}')
    if schedule is None:
        schedule = "manual" if any(stage.directives for stage in pipeline.stages) else "auto"
    strict = options.strict or any(stage.is_strict for stage in pipeline.stages)
    options = replace(options, automatic=schedule != "manual", strict=strict, tuning=schedule == "tune")
    return executable(pipeline, _with_tuning_checked(options))
