"""The engine of the targets that generate code: it picks the device, and builds each variant once."""

from __future__ import annotations

from collections.abc import Callable, Sequence, Set
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from pipe.analysis.analysis import Analysis
from pipe.analysis.arguments import Key
from pipe.analysis.bounds import Bounds
from pipe.errors import InputError
from pipe.ir.evaluate import Evaluator
from pipe.lower.variant import Variant
from pipe.runtime.arrays import Operand, is_dense
from pipe.runtime.builds import CompiledBuild
from pipe.runtime.engines import Build, Engine, Options
from pipe.runtime.geometry import Layout
from pipe.runtime.variants import classify

if TYPE_CHECKING:
    from pipe.backends.opencl.device import Device


class CompilingEngine(Engine):
    def __init__(
        self, analysis: Analysis, bounds: Bounds, options: Options, runtime_params: Set[Key]
    ) -> None:
        super().__init__(analysis, bounds, options, runtime_params)
        self._kind = options.target._kind
        self._builds: dict[tuple[Variant, Device | None], CompiledBuild] = {}
        needs_device = self._kind == "opencl" or any(stage.extern for stage in analysis.original.stages)
        self._own_device = options.target._opencl() if needs_device else None

    def device_of(self, operands: Sequence[Any]) -> Any:
        if self._kind == "cpu":
            super().device_of(operands)
        devices = {getattr(image, "_device", None) for image in operands if not isinstance(image, np.ndarray)}
        if None in devices:
            raise InputError(
                f"an OpenGL texture was passed to a pipeline compiled for {self.options.target.name!r}; "
                'fetch it with np.asarray(image), or compile for "opengl"'
            )
        target = self.options.target
        is_named = target.device is not None or target.context is not None
        if len(devices) > 1 or (is_named and devices - {target._opencl()}):
            raise InputError(
                "the device images of a call must all be on the target's device and queue; move them with "
                'pipe.to_device(np.asarray(image), target), or pass pipe.Target("opencl", context=queue)'
            )
        return next(iter(devices), None)

    def takes(self, operand: Operand, resident: bool) -> bool:
        if isinstance(operand, np.ndarray) and (resident or self._own_device):
            return is_dense(operand.shape, operand.strides, operand.dtype.itemsize)
        return super().takes(operand, resident)

    def build(self, evaluate: Evaluator, device: Any) -> Build:
        device = device or self._own_device
        key = classify(self.analysis, self.bounds, evaluate, aligned=device is not None), device
        if key not in self._builds:
            self._builds[key] = self._new_build(*key)
        return self._builds[key]

    def _new_build(self, variant: Variant, device: Device | None) -> CompiledBuild:
        return CompiledBuild(self, variant, device)

    def empty(self, layout: Layout, dtype: np.dtype[Any], device: Any) -> Operand:
        if device is None:
            return super().empty(layout, dtype, device)
        return self._image_class(device, layout.shape, layout.strides, dtype)

    @cached_property
    def _image_class(self) -> Callable[..., Operand]:
        """An import at each call would take a fifth of its time."""
        from pipe.backends.opencl.memory import OpenCLImage

        return OpenCLImage

    def copy(self, destination: Any, source: Any) -> None:
        if isinstance(destination, np.ndarray):
            np.copyto(destination, source)
        else:
            destination._assign(source)
