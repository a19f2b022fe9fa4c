"""The `auto` target: whether a call on host arrays goes to a GPU.

Where an estimate leaves no doubt, it decides. Otherwise both are timed, once for each rough size of call.
"""

from __future__ import annotations

import json
import math
import platform
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

from pipe.analysis.bounds import buffer_spans
from pipe.analysis.regions import Interval
from pipe.autoschedule.model import bytes_per_point, own_cost
from pipe.backends import cache
from pipe.backends.base import Device
from pipe.backends.cpu.machine import cores
from pipe.backends.host_memory import fills_a_block
from pipe.backends.target import Target
from pipe.errors import DeviceError, PipeError
from pipe.graph.iteration import Iteration, enclosing_loops
from pipe.graph.stage import Source
from pipe.ir.evaluate import Evaluator
from pipe.runtime.builds.code import compiler_digest
from pipe.runtime.builds.engine import Engine
from pipe.runtime.builds.variants import call_arrays

Trial = Callable[[Target], Callable[[], object]]
"""Gives a function that makes the call in hand on a target, into results of its own."""

_OPS_PER_CORE_SECOND = 3e10
_SLOW_BUS, _QUICK_BUS = 6e9, 5e10
"""The range of rates at which a GPU copies ordinary memory, in bytes per second."""
_SLOW_CALL, _QUICK_CALL = 2e-4, 4e-5
"""The range of seconds that a GPU takes for a call with no work."""
_STEPS_TO_CONVERGE = 30
"""A guess at how long a loop with `until` runs."""
_NO_DOUBT = 4
_FEWEST_TIMED_BYTES, _MOST_TIMED_BYTES = 100_000, 1 << 30
_ROUNDS, _TIMING_SECONDS = 12, 0.1
_CLEAR_LEAD, _REMATCHES = 2, 3


def _seconds(call: Callable[[], object]) -> float:
    """The least time of a few calls, after one that builds the code."""
    call()
    times: list[float] = []
    while len(times) < 3 or (len(times) < _ROUNDS and sum(times) < _TIMING_SECONDS):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


class Chooser:
    def __init__(self, engine: Engine) -> None:
        self._engine, self._target = engine, engine.options.target
        self._verdicts: dict[str, bool] = {}

    @cached_property
    def _gpu(self) -> Device | None:
        try:
            device = self._target._open()
        except DeviceError:
            return None
        return device if device.is_gpu else None

    def device(self, evaluate: Evaluator, trial: Trial | None) -> Device | None:
        """The GPU, if a call is marked for one or would gain from it."""
        engine = self._engine
        pipeline, arrays = engine.analysis.pipeline, call_arrays(engine.analysis.pipeline, evaluate.known)
        if not all(fills_a_block(array.held, array.strides, 1) for array in arrays):
            return None
        if any(stage.is_for_gpu for stage in pipeline.stages):
            return self._gpu
        if not engine.options.automatic:
            return None
        work, copied = self._amounts(evaluate)
        threads = self._target.threads or cores()
        gain = work / _OPS_PER_CORE_SECOND / threads / (copied / _SLOW_BUS + _SLOW_CALL)
        # The parts of one image must not differ in their rounding by chance.
        is_timed = _FEWEST_TIMED_BYTES <= copied <= _MOST_TIMED_BYTES and not any(a.is_part for a in arrays)
        if gain > _NO_DOUBT or not is_timed or trial is None:
            return self._gpu if gain > 1 else None
        sizes = [round(math.log2(amount + 1)) for amount in (work, copied)]
        layouts = [sorted(range(len(array.strides)), key=array.strides.__getitem__) for array in arrays]
        machine = platform.node(), threads, self._target.device
        key = json.dumps(
            ["auto", compiler_digest(), engine.request.digest, engine.options.strict, machine, sizes, layouts]
        )
        if key not in self._verdicts:
            self._verdicts[key] = self._gpu_wins(key, trial, copied)
        return self._gpu if self._verdicts[key] else None

    def _amounts(self, evaluate: Evaluator) -> tuple[float, int]:
        """A call's simple ops, and the bytes of its arrays."""

        def points(spans: Iterable[Interval]) -> int:
            return math.prod(max(int(evaluate(span.extent)), 0) for span in spans)

        analysis, scopes = self._engine.analysis, self._engine.bounds.scopes
        arrays: list[Source] = [*analysis.pipeline.images, *analysis.pipeline.outputs]
        around, rounds = enclosing_loops(analysis.pipeline.stages), dict[Iteration | None, int]({None: 1})
        for last in reversed(analysis.pipeline.stages):
            if loop := last.iteration:
                steps = min(evaluate(loop.times), _STEPS_TO_CONVERGE if loop.flags else math.inf)
                rounds[loop] = max(int(steps), 0) * rounds[around.get(last)]
        return (
            sum(
                rounds[around.get(stage)] * own_cost(each) * points(scopes[each].spans.values())
                for stage in analysis.pipeline.stages
                for each in stage.definitions
            ),
            sum(bytes_per_point(array) * points(buffer_spans(analysis, array)) for array in arrays),
        )

    def _gpu_wins(self, key: str, trial: Trial, copied: int) -> bool:
        """Loading a driver takes longer than most calls, so it is put off for as long as it can be."""
        if (verdict := cache.read(key)) is not None:
            return verdict == b"gpu"
        no_gpu = json.dumps(["no gpu", platform.node(), self._target.device, time.strftime("%Y-%m-%d")])
        if cache.read(no_gpu) is not None:
            return False
        threads = self._target.threads
        cpu_call = trial(Target("cpu", threads=threads))
        on_cpu, on_gpu = _seconds(cpu_call), math.inf
        if on_cpu > copied / _QUICK_BUS + _QUICK_CALL:
            if self._gpu is None:
                if not any(backend.fork_guard.is_forked for backend in self._target._backends):
                    cache.write(no_gpu, b"")
                return False
            with suppress(PipeError):  # The call may be beyond a limit of the device.
                gpu_call = trial(replace(self._target, name=self._gpu.backend.name))
                on_gpu = _seconds(gpu_call)
                # The verdict is kept, so a slow spell of the machine must not decide a close one.
                for _ in range(_REMATCHES):
                    if 1 / _CLEAR_LEAD < on_cpu / on_gpu < _CLEAR_LEAD:
                        on_cpu, on_gpu = min(on_cpu, _seconds(cpu_call)), min(on_gpu, _seconds(gpu_call))
        cache.write(key, b"gpu" if on_gpu < on_cpu else b"cpu")
        return on_gpu < on_cpu
