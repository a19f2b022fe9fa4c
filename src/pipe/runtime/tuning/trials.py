"""Runs schedules on the inputs of one call, into results of its own, to check and time them."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pipe.graph.pipeline import Pipeline
from pipe.ir.evaluate import Evaluator
from pipe.ir.semantics import Array
from pipe.runtime.arrays import assign
from pipe.runtime.builds.build import Build
from pipe.runtime.builds.engine import FirstCall
from pipe.runtime.geometry import Layout
from pipe.schedule.directives import Effect, has_effect

Run = Callable[[], None]

_LEAST_ROUNDS = 5
_CONTEST_SECONDS = 0.2
_HOPELESS = 0.75
_REGROUPED = 1e-4
"""How far a float sum may move when its order changes, as a share of the largest value in its array."""


def _like(layout: Layout, dtype: np.dtype[Any]) -> Array:
    """The strides may be negative, and may leave gaps."""
    reaches = [stride * max(extent - 1, 0) for stride, extent in zip(layout.strides, layout.shape)]
    memory = np.empty(sum(map(abs, reaches)) + dtype.itemsize, np.uint8)
    return np.ndarray(layout.shape, dtype, memory, -sum(min(r, 0) for r in reaches), layout.strides)


def _bits(array: Array) -> Array:
    return array.view(f"u{array.itemsize}")


def _agree(got: Array, expected: Array, exactly: bool) -> bool:
    if expected.dtype.kind != "f":
        return np.array_equal(got, expected)
    with np.errstate(all="ignore"):
        if exactly:
            return bool(np.all((_bits(got) == _bits(expected)) | (np.isnan(got) & np.isnan(expected))))
        scale = float(np.max(np.abs(expected), where=np.isfinite(expected), initial=0))
        return np.allclose(got, expected, rtol=0, atol=_REGROUPED * scale, equal_nan=True)


def _regroups(pipeline: Pipeline, build: Build) -> bool:
    methods = {directive.method for stage in pipeline.stages for directive in stage.directives}
    methods.update(step["directive"] for step in build.request.steps or ())
    return any(has_effect(method, Effect.ROUNDS_ANEW) for method in methods)


class Trial:
    """On a device, the arrays are put there first, so that copies do not drown out the kernels."""

    def __init__(self, call: FirstCall, untuned: Build) -> None:
        self._values, self._device, self._target = call.values, call.device, untuned.target
        self._pipeline = pipeline = untuned.request.pipeline
        self._inputs = [
            array if image.data is not None else self._placed(array)
            for image, array in zip(pipeline.images, call.inputs)
        ]
        self._results = [self._result(*result) for result in call.results]
        keys = [("offset", out.name, i) for out in pipeline.outputs for i in range(len(out.types))]
        offsets = {
            key: getattr(each, "_offset", 0) // each.dtype.itemsize for key, each in zip(keys, self._results)
        }
        self._evaluate = Evaluator({**call.evaluate.known, **offsets})
        self._untuned_regroups = _regroups(pipeline, untuned)
        self.untuned = self._bound(untuned)
        self.untuned()
        self._expected = [np.array(result) for result in self._results]

    def _result(self, layout: Layout, dtype: np.dtype[Any]) -> Any:
        if self._device is None:
            return _like(layout, dtype)
        return self._device.new_image(layout.shape, layout.strides, dtype, "buffer")

    def _placed(self, array: Any) -> Any:
        if self._device is None or not isinstance(array, np.ndarray):
            return array
        return self._device.upload(array, self._target)

    def _bound(self, build: Build) -> Run:
        arrays: Sequence[Any] = self._inputs + self._results
        executor = build.bind(
            self._evaluate, self._device, [getattr(array, "_format", None) for array in arrays]
        )

        def run() -> None:
            executor.run(arrays, self._values)
            if self._device is not None:
                self._device.finish()

        return run

    def checked(self, build: Build) -> Run | None:
        """A function that runs a build, or None if its results are not the untuned ones."""
        run = self._bound(build)
        for result, expected in zip(self._results, self._expected):
            # Each point starts out wrong, so that one that is not written shows.
            spoilt = ~expected if expected.dtype.kind == "b" else (~_bits(expected)).view(expected.dtype)
            assign(result, np.asarray(spoilt))
        run()
        may_differ = self._untuned_regroups or _regroups(self._pipeline, build)
        exactly = build.request.strict or not may_differ
        pairs = zip(self._results, self._expected)
        return run if all(_agree(np.asarray(got), expected, exactly) for got, expected in pairs) else None


def _seconds(run: Run) -> float:
    start = time.perf_counter()
    run()
    return max(time.perf_counter() - start, 1e-9)


def speedup(challenger: Run, holder: Run, deadline: float) -> float:
    """How many times as fast the challenger is, at a cautious estimate.

    They take turns, so that a slow spell of the machine falls on both.
    """
    rounds: list[tuple[float, float]] = []
    start = time.monotonic()
    while True:
        rounds.append((_seconds(holder), _seconds(challenger)))
        of_best = min(held for held, _ in rounds) / min(new for _, new in rounds)
        now = time.monotonic()
        is_enough = len(rounds) >= _LEAST_ROUNDS and now - start >= _CONTEST_SECONDS
        if is_enough or now + sum(rounds[-1]) > deadline or (len(rounds) > 1 and of_best < _HOPELESS):
            return min(of_best, statistics.median(held / new for held, new in rounds))
