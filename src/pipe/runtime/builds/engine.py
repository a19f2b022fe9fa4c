"""Finds the device of each call of one pipeline on one target, and keeps the builds that its calls need."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence, Set
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from pipe.analysis.analysis import Analysis
from pipe.analysis.arguments import Key
from pipe.analysis.bounds import Bounds
from pipe.backends.base import BACKENDS, Device, Renderer
from pipe.backends.device_image import DeviceImage
from pipe.backends.host_memory import is_dense
from pipe.backends.target import Target
from pipe.errors import BoundsError, InputError, ScheduleError
from pipe.graph.extern import refuse_externs
from pipe.ir.evaluate import Evaluator
from pipe.lower.variant import Variant
from pipe.runtime.arrays import Operand
from pipe.runtime.builds.build import Build
from pipe.runtime.builds.reference import ReferenceBuild
from pipe.runtime.builds.request import Request
from pipe.runtime.builds.specialiser import Specialiser
from pipe.runtime.builds.variants import classify
from pipe.runtime.geometry import Layout
from pipe.schedule.shaders import UnsupportedInShader


@dataclass(frozen=True)
class Options:
    """The arguments of `compile`."""

    target: Target
    automatic: bool
    strict: bool
    always_tuple: bool
    tuning: bool = False
    tune_seconds: float | None = None
    any_size: bool = False
    """Whether one build is to serve pictures of all sizes, though one for each size would run faster."""


class FirstCall(NamedTuple):
    """The first call of a shape, with its inputs as the code takes them."""

    evaluate: Evaluator
    device: Device | None
    formats: Sequence[Hashable | None]
    """For each input and result, its format on the device, or None if it is on the host."""
    inputs: Iterable[Operand]
    """Any that must be copied is copied only as it is asked for."""
    values: Sequence[Any]
    results: Sequence[tuple[Layout, np.dtype[Any]]]


class Engine:
    def __init__(
        self, analysis: Analysis, bounds: Bounds, options: Options, runtime_params: Set[Key]
    ) -> None:
        self.analysis, self.bounds, self.options, self.target = analysis, bounds, options, options.target
        self.request = Request(analysis.original, runtime_params, options.automatic, options.strict)
        self.specialiser = Specialiser(analysis, bounds, runtime_params)
        self._builds: dict[tuple[Variant, Renderer | None, str], Build] = {}
        stages = analysis.original.stages
        self._has_externs = any(stage.extern for stage in stages)
        if not any(backend.runs_externs for backend in self.target._backends):
            refuse_externs(stages, f"the target {self.target.name!r}")
        self.needs_device = self.target._kind in BACKENDS or self._has_externs
        self.renderer(self.own_device())

    def own_device(self) -> Device | None:
        """The device of calls on host arrays, unless that is the CPU or is left to `auto`."""
        return self.target._open(self._has_externs) if self.needs_device else None

    def renderer(self, device: Device | None) -> Renderer | None:
        return device.renderer(self.target) if device else None

    def device_of(self, operands: Sequence[Operand]) -> Device | None:
        """The device that a call's device images are on, if it has any."""
        target, pipeline = self.target, self.analysis.pipeline
        devices = {image._device for image in operands if isinstance(image, DeviceImage)}
        for device in devices:
            if device.backend not in target._backends:
                raise InputError(
                    f'a device image of "{device.backend.name}" was passed to a pipeline compiled for '
                    f"{target.name!r}; fetch it with np.asarray(image), or compile for its target"
                )
            if not device.backend.runs_externs:
                refuse_externs(pipeline.stages, f'a call on images of "{device.backend.name}"')
        if len(devices) > 1 or any(
            target._names_a_device and d is not d.backend.open(target) for d in devices
        ):
            raise InputError(
                "the device images of a call must all be on the target's device and queue or context; move "
                "them with pipe.to_device(image, target), or give the target their device= or context="
            )
        axes = [*(str(image.axes) for image in pipeline.images), *[pipeline.axes] * len(operands)]
        for image, order in zip(operands, axes):
            if isinstance(image, DeviceImage):
                image._device.renderer(target).check_image(image, order)
        return next(iter(devices), None)

    def takes(self, operand: Operand, device: Device | None) -> bool:
        """Whether the code can use an array's memory as it lies."""
        renderer = self.renderer(device) if isinstance(operand, np.ndarray) else None
        if renderer and renderer.takes_dense_arrays:
            return is_dense(operand)
        steps = *operand.strides, getattr(operand, "_offset", 0)
        return all(step % operand.dtype.itemsize == 0 for step in steps)

    def build(
        self, evaluate: Evaluator, device: Device | None, is_call: bool = True
    ) -> Build | ReferenceBuild:
        """The build for a call or, with `is_call` off, for the made-up numbers of a typical one."""
        if self.target._kind == "reference":
            return ReferenceBuild(self.analysis, self.bounds, evaluate.known)
        renderer = self.renderer(device)
        aligned = renderer is not None and renderer.takes_dense_arrays
        shaped = renderer is None or aligned
        general = classify(self.analysis, self.bounds, evaluate, aligned, shaped, self.options.any_size)
        specialised = self.specialiser.for_call if is_call else self.specialiser.before_any_call
        return self._build(specialised(general, evaluate), renderer, device)

    def _build(self, variant: Variant, renderer: Renderer | None, device: Device | None) -> Build:
        key = variant, renderer, device.name if device else ""
        if key not in self._builds:
            self._builds[key] = self._new_build(variant, renderer, device)
        return self._builds[key]

    def _new_build(self, variant: Variant, renderer: Renderer | None, device: Device | None) -> Build:
        return Build(self.request, variant, self.target, renderer)

    def bind(self, build: Build | ReferenceBuild, call: FirstCall) -> tuple[Build | ReferenceBuild, Any]:
        """The executor of a call, and its build, which is another if the device refuses the first."""
        while isinstance(build, Build):
            try:
                return build, build.bind(call.evaluate, call.device, call.formats)
            except (UnsupportedInShader, ScheduleError) as error:
                lesser = build.renderer and build.renderer.avoiding(error)
                if lesser is None:
                    raise
                build = self._build(build.variant, lesser, call.device)
            except BoundsError:
                # A constant in an index can hide the guard of a read, which general code keeps.
                if not build.variant.arguments.settings:
                    raise
                build = self._build(self.specialiser.general(build.variant), build.renderer, call.device)
        return build, build
