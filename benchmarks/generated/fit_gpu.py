"""Fit the constants of the GPU's cost model to the times of generated pipelines' kernels.

Each pipeline is scheduled a few times, with noise on its estimates so that the schedules differ. `time` needs
an NVIDIA GPU. `fit` needs none: it schedules the same pipelines again, to estimate the same kernels.
"""

import argparse
import json
import math
import multiprocessing
import random
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest import mock

import numpy as np
from scipy.optimize import least_squares

import pipe
from pipe.autoschedule.gpu.cost import kernel as costs
from pipe.autoschedule.gpu.directives import DirectiveWriter
from pipe.autoschedule.gpu.search.kernels import KernelCandidate, LaunchShape
from pipe.backends.cuda import CUDA
from pipe.backends.cuda.capabilities import CudaRenderer
from pipe.runtime.builds.build import Build
from pipe.schedule.machine import Gpu

from ..kernel_times import kernel_times
from . import FIRST_UNSEEN, generated

CONSTANTS = [
    *("_INSTRUCTIONS", "_LINES", "_L2_BYTES", "_BARRIERS", "_EACH_MEMBER", "_LONG_STORES"),
    *("_GLOBAL_LATENCY", "_LOCAL_LATENCY", "_BARRIER", "_GROUP_START", "_DEPENDENT_INSTRUCTION"),
    *("_FIRST_FETCH", "_REGISTER_PRESSURE", "_PARTED_ROWS", "_PROLOGUE", "_LOADS_IN_FLIGHT", "_TAIL_EFFECT"),
]
_SPREAD = 0.25
Chosen = dict[str, tuple[KernelCandidate, LaunchShape]]


@contextmanager
def _scheduling(number: int) -> Iterator[Chosen]:
    """Notes the kernels that the scheduler writes, by name. From `number` 1 on, its estimates are noisy."""
    chosen, estimate, write = Chosen(), KernelCandidate._estimate, DirectiveWriter.kernel

    def noisy(kernel: KernelCandidate, shape: LaunchShape) -> Any:
        names = [phase.stage.name for phase in (kernel.host, *kernel.members)], len(kernel.stages)
        noise = sum(random.Random(str((number, key))).gauss(0, _SPREAD) for key in (names, (names, shape)))
        found = estimate(kernel, shape)
        return found._replace(cycles=found.cycles * math.exp(noise * bool(number)))

    def noted(writer: DirectiveWriter, kernel: KernelCandidate, shape: LaunchShape) -> None:
        stage = kernel.host.stage
        update = stage.definitions.index(kernel.host.definitions[0])
        chosen[stage.name + f".update({update - 1})" * bool(update)] = kernel, shape
        write(writer, kernel, shape)

    with (
        TemporaryDirectory() as folder,
        mock.patch.dict("os.environ", PIPE_CACHE_DIR=folder),
        mock.patch.object(KernelCandidate, "_estimate", noisy),
        mock.patch.object(DirectiveWriter, "kernel", noted),
    ):
        yield chosen


def timed(sample: tuple[int, int]) -> dict[str, Any]:
    job, gpu = generated(sample[0], is_estimated=True), pipe.Target("cuda")._open().gpu
    with _scheduling(sample[1]):
        times = kernel_times(job.compile("cuda"), job.images, job.keywords)
    return {"seed": sample[0], "number": sample[1], "gpu": asdict(gpu), "microseconds": times}


class _Scheduled(Exception):
    """Ends a call once its pipeline has a schedule."""


def kernels_of(row: dict[str, Any]) -> Chosen:
    """Schedules a sample again, for the GPU that timed it."""
    gpu = Gpu(**{name: tuple(n) if isinstance(n, list) else n for name, n in row["gpu"].items()})
    device = mock.Mock(backend=CUDA, renderer=mock.Mock(return_value=CudaRenderer(gpu)))

    def stop(build: Build, *_: Any) -> None:
        raise _Scheduled(build.explain())

    with (
        _scheduling(row["number"]) as chosen,
        mock.patch.object(CUDA, "open", return_value=device),
        mock.patch.object(Build, "bind", stop),
    ):
        job = generated(row["seed"], is_estimated=True)
        try:
            job.call(job.compile("cuda"))
        except _Scheduled:
            return {name: each for name, each in chosen.items() if not each[1].is_single_group}
    raise AssertionError("the call was not scheduled")


def fitted(rows: list[dict[str, Any]], megahertz: float) -> None:
    """Only the ratios between one pipeline's schedules decide anything, so those weigh most."""
    found = [(i, row, *each) for i, row in enumerate(rows) for each in kernels_of(row).items()]
    found = [each for each in found if each[2] in each[1]["microseconds"]]
    samples = np.unique([i for i, *_ in found], return_inverse=True)[1]
    seeds = np.unique([*{i: row["seed"] for i, row, *_ in found}.values()], return_inverse=True)[1]
    cycles = np.array([row["microseconds"][name] * megahertz for _, row, name, _ in found])
    launch = rows[0]["gpu"]["launch_cycles"]
    now = np.log([*(getattr(costs, name) for name in CONSTANTS), launch])

    def errors(logs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        with mock.patch.multiple(costs, **dict(zip(CONSTANTS, np.exp(logs).tolist()))):
            estimates = np.array([kernel._estimate(shape).cycles for *_, (kernel, shape) in found])
        estimates += np.exp(logs[-1]) - launch
        totals = np.log(np.bincount(samples, estimates) / np.bincount(samples, cycles))
        return np.log(estimates / cycles), totals - (np.bincount(seeds, totals) / np.bincount(seeds))[seeds]

    def residuals(logs: np.ndarray) -> np.ndarray:
        whole, within = errors(logs)
        return np.concatenate([whole, 3 * within, 0.3 * (logs - now)])

    best = least_squares(residuals, now, loss="soft_l1", f_scale=0.2, diff_step=1e-3, max_nfev=12).x
    for name, old, new in zip([*CONSTANTS, "launch_cycles"], np.exp(now), np.exp(best)):
        print(f"{name:24} {old:8.3g} {new:8.3g}")
    for label, logs in (("now", now), ("fitted", best)):
        whole, within = (np.exp(np.abs(each).mean()) for each in errors(logs))
        print(f"{label}: a kernel is off by {whole:.2f}x, and one pipeline's schedules by {within:.2f}x")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.generated.fit_gpu", description=__doc__)
    parser.add_argument("step", choices=["time", "fit"])
    parser.add_argument("file", type=Path, help="the samples, which `time` adds to")
    parser.add_argument("--seeds", type=int, nargs=2, default=(0, 120), metavar=("FIRST", "END"))
    parser.add_argument("--schedules", type=int, default=4, help="for each pipeline")
    parser.add_argument("--jobs", type=int, default=1, help="the processes that build kernels")
    parser.add_argument("--megahertz", type=float, default=1980, help="the GPU's clock")
    options = parser.parse_args()
    if options.step == "fit":
        fitted([*map(json.loads, options.file.read_text().splitlines())], options.megahertz)
        return
    seeds = range(options.seeds[0], min(options.seeds[1], FIRST_UNSEEN))
    samples = [(seed, number) for seed in seeds for number in range(options.schedules)]
    with multiprocessing.get_context("spawn").Pool(options.jobs) as pool, options.file.open("a") as file:
        for row in pool.imap_unordered(timed, samples):
            print(json.dumps(row), file=file, flush=True)


if __name__ == "__main__":
    main()
