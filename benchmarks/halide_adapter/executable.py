"""Compile the stand-in's Funcs with Halide, and call them on arrays laid out as pipe's are."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import halide as hl
import numpy as np

from .expr import as_dtype, as_expr
from .funcs import Func, ImageParam, InlineReduction, Param, halide_buffer, halide_order

__all__ = ["Executable", "compile"]

Region = list[tuple[int, int]]  # (min, extent), x first


def compile(outputs: Func | Sequence[Func], target: Any = None, **options: Any) -> Executable:
    return Executable(outputs, **options)


class Executable:
    """Halide compiles at the first call. Until then, the pipeline can be scheduled.

    `compute_root` computes every Func on its own, as an oracle should: inlined chains all but hang Halide.
    `strict` is Halide's StrictFloat. `checks=False` drops its asserts and bounds queries.
    Halide's schedules stick to their Funcs, so define the Funcs afresh for each Executable.
    """

    def __init__(
        self,
        outputs: Func | Sequence[Func],
        *,
        strict: bool = False,
        compute_root: bool = False,
        checks: bool = True,
        axes: str = "image",
    ) -> None:
        self._single, self._axes = isinstance(outputs, Func), axes
        self._outputs = [outputs] if isinstance(outputs, Func) else list(outputs)
        nodes = _reachable(self._outputs)
        self._funcs = [node for node in nodes if isinstance(node, Func)]
        self._roots = [func.halide for func in self._outputs]
        inputs = (node for node in nodes if isinstance(node, ImageParam | Param))
        self._inputs = sorted(inputs, key=lambda node: node.serial)

        features = [hl.TargetFeature.JIT]
        features += [hl.TargetFeature.StrictFloat] if strict else []
        features += [] if checks else [hl.TargetFeature.NoAsserts, hl.TargetFeature.NoBoundsQuery]
        self._target = hl.get_host_target()
        self._target.set_features(features)

        # A peer gets the outputs' promises. An oracle does not, so that it can compute any window.
        self._promised = not compute_root
        if compute_root:
            for func in self._funcs:
                func.halide.compute_root()

    def __call__(self, *images: Any, **options: Any) -> Any:
        call, result = self.prepare(*images, **options)
        call()
        return result

    def prepare(
        self, *images: Any, size: Any = None, origin: Any = None, **named: Any
    ) -> tuple[Callable[[], Any], Any]:
        """A call with nothing left to convert or allocate, and the result that it fills."""
        arguments = self._arguments(images, named)
        results = []
        for func, region in zip(self._outputs, self._regions(arguments, size, origin)):
            for kind in func.types():
                memory = np.empty([extent for _, extent in reversed(region)], as_dtype(kind))
                arguments.append(halide_buffer(memory))
                arguments[-1].set_min([low for low, _ in region])
                results.append(np.moveaxis(memory, -3, -1) if self._is_image(memory) else memory)
        result = results[0] if self._single and len(results) == 1 else tuple(results)
        return partial(self._callable, *arguments), result

    def schedule(self, apply: Callable[[dict[str, hl.Func]], hl.Func | None]) -> None:
        """Hand `apply` Halide's Funcs by name. If it wraps the output in a Func, it returns the wrapper.

        A second Func named `f` is `f$2`, and the inline reductions in `f` are `f.0`, `f.1` and so on.
        """
        wrapper = apply(self._stages)
        if wrapper is not None:
            self._roots = [wrapper]

    def autoschedule(
        self, *images: Any, scheduler: str = "Mullapudi2016", parallelism: int = 16, **settings: int
    ) -> None:
        """Let Halide schedule the pipeline, with this call's sizes and Params as estimates."""
        (plugin,) = Path(hl.install_dir()).glob(f"*/*autoschedule_{scheduler.lower()}*")
        hl.load_plugin(str(plugin))
        arguments = self._arguments(images, {})
        for node, argument in zip(self._inputs, arguments):
            if isinstance(node, Param):
                node.halide.set_estimate(argument)
            else:
                node.halide.set_estimates([(0, extent) for extent in _extents(argument)])
        for func, region in zip(self._outputs, self._regions(arguments, None, None)):
            func.halide.set_estimates(region)
            if scheduler == "Adams2019":  # It refuses a bound that is not a constant, so it gets this call's.
                limits = dict(zip((var.name() for var in func.halide.args()), region))
                func.bounds = {name: list(map(as_expr, limits[name])) for name in func.bounds}
        texts = {key: str(value) for key, value in (settings | {"parallelism": parallelism}).items()}
        self._pipeline.apply_autoscheduler(self._target, hl.AutoschedulerParams(scheduler, texts))
        for stage in self._stages.values():  # or Halide warns of each update that was left as it is
            for update in range(stage.num_update_definitions()):
                with suppress(hl.HalideError):
                    stage.update(update).unscheduled()

    def fingerprint(self) -> str:
        """What must be the same, besides the algorithm, for `restore` to take what `saved` gave."""
        return f"{version('halide')} {self._target} {[node.halide.name() for node in self._inputs]}"

    def saved(self) -> bytes:
        """The pipeline with its schedule."""
        return hl.serialize_pipeline(self._pipeline)

    def restore(self, saved: bytes) -> None:
        self._pipeline = hl.deserialize_pipeline(saved)

    @cached_property
    def _stages(self) -> dict[str, hl.Func]:
        pipeline, known = hl.Pipeline(self._roots), {}
        with suppress(hl.HalideError):  # It has no other way to say how many there are.
            for stage in map(pipeline.get_func, itertools.count()):
                known[stage.name().partition("$")[0]] = stage
        stages, seen = {}, Counter[str]()
        for func in sorted(self._funcs, key=lambda node: node.serial):
            seen[func.name()] += 1
            name = func.name() + (f"${seen[func.name()]}" if seen[func.name()] > 1 else "")
            stages[name] = func.halide
            reductions = (node for node in func.needs if isinstance(node, InlineReduction))
            for i, reduction in enumerate(sorted(reductions, key=lambda node: node.serial)):
                stages[f"{name}.{i}"] = known[reduction.halide_name]
        return stages

    @cached_property
    def _pipeline(self) -> hl.Pipeline:
        for image in self._inputs if self._promised else ():
            if isinstance(image, ImageParam):
                _promise_shape(image.halide, image.promised_extents)
        for func, root in zip(self._outputs, self._roots) if self._promised else ():
            for var, (low, extent) in func.bounds.items():
                root.bound(hl.Var(var), low.index, extent.index)
        return hl.Pipeline(self._roots)

    @cached_property
    def _callable(self) -> hl.Callable:
        return self._pipeline.compile_to_callable([node.halide for node in self._inputs], self._target)

    def _is_image(self, array: np.ndarray) -> bool:
        return self._axes == "image" and array.ndim >= 3

    def _arguments(self, images: Sequence[Any], named: dict[str, Any]) -> list[Any]:
        slots = [node.name() for node in self._inputs if isinstance(node, ImageParam)]
        given = dict(zip(slots[: len(images)], images, strict=True)) | named
        arguments = []
        for node in self._inputs:
            value = given.pop(node.name(), node.given)
            if value is None:
                raise TypeError(f"no value was given for {node.name()}")
            if isinstance(node, Param):
                arguments.append(as_dtype(node.type()).type(value).item())
            else:
                view = halide_order(np.asarray(value), node.dimensions(), node.axes or self._axes)
                arguments.append(halide_buffer(np.require(view, requirements=["C", "W"])))
        if given:
            raise TypeError(f"the pipeline has no input called {', '.join(given)}")
        return arguments

    def _regions(self, arguments: list[Any], size: Any, origin: Any) -> list[Region]:
        def for_output(i: int, setting: Any) -> Sequence[int | None]:
            one_each = setting and isinstance(setting[0], list | tuple)
            return (setting[i] if one_each else setting) or ()

        first = next((_extents(image) for image in arguments if isinstance(image, hl.Buffer)), [])
        regions = []
        for i, func in enumerate(self._outputs):
            mins, extents = dict(enumerate(for_output(i, origin))), dict(enumerate(for_output(i, size)))
            defaults = {d: (0, extent) for d, extent in enumerate(first)} | self._bounds(func, arguments)
            region = []
            for d in range(func.dimensions()):
                low, extent = defaults.get(d, (0, None))
                low = low if mins.get(d) is None else mins[d]
                extent = extent if extents.get(d) is None else extents[d]
                if extent is None:
                    raise TypeError(f"give the size of dimension {d} of {func.name()}")
                region.append((low, extent))
            regions.append(region)
        return regions

    def _bounds(self, func: Func, arguments: list[Any]) -> dict[int, tuple[int, int]]:
        """The values of a Func's bounds for these arguments, by dimension."""
        names = [var.name() for var in func.halide.args()]
        if not func.bounds:
            return {}
        table, i = hl.Func(), hl.Var()
        table[i] = hl.mux(i, [hl.i32(limit.index) for pair in func.bounds.values() for limit in pair])
        limits = np.empty((len(func.bounds), 2), np.int32)
        table.compile_to_callable([node.halide for node in self._inputs])(*arguments, limits.reshape(-1))
        return {names.index(name): tuple(pair) for name, pair in zip(func.bounds, limits.tolist())}


def _promise_shape(image: hl.ImageParam, extents: Mapping[int, Any]) -> None:
    """The leading extents that are constants, and the strides that follow from them."""
    stride = 1
    for dimension in itertools.takewhile(lambda d: isinstance(extents.get(d), int), itertools.count()):
        image.dim(dimension).set_extent(extents[dimension]).set_stride(stride)
        stride *= extents[dimension]


def _extents(buffer: hl.Buffer) -> list[int]:
    return [buffer.dim(d).extent() for d in range(buffer.dimensions())]


def _reachable(outputs: Sequence[Func]) -> set[Any]:
    seen, pending = set(outputs), list(outputs)
    while pending:
        fresh = pending.pop().needs - seen
        seen |= fresh
        pending += fresh
    return seen
