"""Seconds to the first result, with an empty cache, as a pipeline doubles in size. Results are checked."""

import argparse
import os
import tempfile
import time

import numpy as np

import pipe
from tests.tolerances import EXACT

from .report import markdown

x, y = pipe.vars("x y")
IMAGE = np.random.default_rng(0).integers(0, 1 << 16, (64, 64), np.uint16)


def chain(edge: pipe.Func, stages: int) -> tuple[pipe.Func, np.ndarray]:
    stage, expected = edge, np.pad(IMAGE, stages, "edge")
    for _ in range(stages):
        before, stage = stage, pipe.Func("link")
        stage[x, y] = before[x - 1, y] + 3 * before[x + 1, y - 1] + before[x, y + 1]
        expected = expected[1:-1, :-2] + 3 * expected[:-2, 2:] + expected[2:, 1:-1]
    return stage, expected


def long_sum(edge: pipe.Func, terms: int) -> tuple[pipe.Func, np.ndarray]:
    taps, padded = [(*divmod(i, 100), i + 2) for i in range(terms)], np.pad(IMAGE, (0, 100), "edge")
    total = pipe.Func("total")
    total[x, y] = sum(edge[x + i, y + j] * weight for j, i, weight in taps)
    return total, sum(padded[j : j + 64, i : i + 64] * weight for j, i, weight in taps)


def _seconds(define, size: int, target: str) -> float:
    start = time.perf_counter()
    output, expected = define(pipe.BoundaryConditions.repeat_edge(pipe.ImageParam(pipe.UInt(16), 2)), size)
    result = pipe.compile(output, target)(IMAGE)
    seconds = time.perf_counter() - start
    EXACT.check(result, expected, "pipe and NumPy")
    return seconds


def main() -> None:
    argparse.ArgumentParser(prog="python -m benchmarks.growth", description=__doc__).parse_args()
    cases = {"stencils in a chain": (chain, (50, 100, 200)), "taps in a sum": (long_sum, (2500, 5000, 10000))}
    rows = []
    with tempfile.TemporaryDirectory() as cache:
        os.environ.update(PIPE_CACHE_DIR=cache, POCL_CACHE_DIR=cache)
        for title, (define, sizes) in cases.items():
            rows.append({"pipeline": f"{', '.join(map(str, sizes))} {title}"})
            for target in filter(pipe.available, ("cpu", "opencl")):
                _seconds(define, 2, target)  # Loads the compiler.
                rows[-1][target] = ", ".join(f"{_seconds(define, size, target):.1f}" for size in sizes)
    print(markdown(rows))


if __name__ == "__main__":
    main()
