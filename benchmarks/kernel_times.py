"""The time of each kernel of a call on `cuda`, by the device's own clock."""

import fcntl
from collections.abc import Sequence
from typing import Any
from unittest import mock

import pipe

_GRAPH_MICROSECONDS, _MOST_REPEATS, _ROUNDS = 500, 20, 4


def kernel_times(run: pipe.Executable, arrays: Sequence[Any], keywords: dict[str, Any]) -> dict[str, float]:
    """Gives microseconds by name, or nothing if the CPU has a part. Processes take turns on the device."""
    from cuda.bindings import driver

    from pipe.backends.cuda.driver.launch_plan import CudaPlan
    from pipe.backends.cuda.driver.launches import Graph

    with mock.patch.object(CudaPlan, "run", autospec=True) as recorded:
        run(*(pipe.to_device(array, "cuda") for array in arrays), **keywords)
    plan, *call = recorded.call_args.args
    if plan._needs_host:
        return {}
    device, scratch = plan.device, plan.new_scratch()

    def microseconds(launches: list[Any], repeats: int = 1) -> float:
        graph, times = Graph(device, launches * repeats), []
        for _ in range(_ROUNDS if repeats > 1 else 2):
            driver.cuEventRecord(start, device.queue.handle)
            graph.run(device.queue)
            driver.cuEventRecord(end, device.queue.handle)
            driver.cuEventSynchronize(end)
            times.append(driver.cuEventElapsedTime(start, end)[1] * 1000 / repeats)
        if repeats == 1 and (more := min(int(_GRAPH_MICROSECONDS / min(times)), _MOST_REPEATS)) > 1:
            return microseconds(launches, more)
        return float(min(times))

    with open(__file__) as turn, device.calling("time kernels"):
        start, end = (driver.cuEventCreate(0)[1] for _ in range(2))
        launches = plan.capture(*call, scratch)
        fcntl.flock(turn, fcntl.LOCK_EX)
        return {bound.kernel.name: microseconds([each]) for bound, each in zip(plan._launches, launches)}
