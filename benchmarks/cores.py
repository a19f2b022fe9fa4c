"""Examples on all the cores against one. It needs no Halide.

The two results are checked against each other.
"""

import argparse
import time
from statistics import geometric_mean

import numpy as np

import pipe

from . import processes, workloads
from .measure import TOLERANCES
from .report import markdown

USUAL = ("local_laplacian", "stencil_chain", "nl_means", "max_filter", "iir_blur", "hist", "conv_layer")
_TURN_SECONDS = 0.25


def _compiled(name: str, threads: int) -> pipe.Executable:
    target = pipe.Target("cpu", threads=threads)
    return pipe.compile(workloads.load(name, pipe), target, axes=workloads.axes(name))


def _fill_the_cache(name: str, threads: int) -> None:
    _compiled(name, threads)(*workloads.inputs(name))


def _turn(run: pipe.Executable, images: list[np.ndarray], out: np.ndarray) -> float:
    best, turn_ends = float("inf"), time.perf_counter() + _TURN_SECONDS
    while (start := time.perf_counter()) < turn_ends:
        run(*images, out=out)
        best = min(best, (time.perf_counter() - start) * 1000)
    return best


def _best_ms(name: str, threads: int) -> tuple[float, float]:
    """On one thread, and on all."""
    images, runs = workloads.inputs(name), [_compiled(name, 1), _compiled(name, threads)]
    outs = [run(*images) for run in runs]
    one, many = np.min([[_turn(run, images, out) for run, out in zip(runs, outs)] for _ in range(2)], axis=0)
    TOLERANCES[name].check(outs[1], outs[0], f"{threads} threads and one")
    return one, many


def main(argv: list[str] | None = None) -> None:
    cores = processes.CORES
    parser = argparse.ArgumentParser(prog="python -m benchmarks.cores", description=__doc__)
    parser.add_argument("--threads", type=int, default=cores, help="default: one for each core")
    parser.add_argument("names", nargs="*", default=USUAL, metavar="NAME", help=f"default: {' '.join(USUAL)}")
    options = parser.parse_args(argv)
    threads, names = options.threads, options.names
    if unknown := [name for name in names if name not in TOLERANCES]:
        parser.error(f"no example is called {', '.join(unknown)}; choose from {', '.join(TOLERANCES)}")
    with processes.pool(min(cores, 2 * len(names))) as pool:
        for job in [pool.submit(_fill_the_cache, name, count) for name in names for count in (1, threads)]:
            job.result()
    times = {name: _best_ms(name, threads) for name in names}
    rows = [
        {
            "example": name,
            "1 thread": f"{one:.1f}",
            f"{threads} threads": f"{many:.1f}",
            "gain": f"{one / many:.1f}x",
        }
        for name, (one, many) in times.items()
    ]
    mean = geometric_mean(one / many for one, many in times.values())
    print(f"Best ms at the usual sizes, on {cores} logical cores.\n")
    print(markdown([*rows, {"example": "geometric mean", "gain": f"{mean:.1f}x"}]))


if __name__ == "__main__":
    main()
