"""Time pipe.filters against OpenCV and SciPy. Results are checked, and the cache starts empty."""

import argparse
import fnmatch
import math
import os
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from unittest.mock import patch

import cv2
import numpy as np
from scipy import ndimage

import pipe
from pipe import filters
from tests.tolerances import FILTER_BENCHMARK

from .. import report
from ..__main__ import _cpu_name, _size
from ..processes import CORES
from ..timing import Clock, best_ms
from . import Case
from .pictures import others, windows
from .volumes import volumes

TABLES = ("windows", "others", "volumes", "one-liners")
_LONG_SECONDS = 0.5
"""A peer that takes this long is timed just once."""
_ONE_LINERS = {
    "gaussian": (lambda a: filters.gaussian(a, 2), lambda a: ndimage.gaussian_filter(a, 2, mode="nearest")),
    "box": (lambda a: filters.box(a, 5), lambda a: ndimage.uniform_filter(a, 5, mode="nearest")),
    "erode": (filters.erode, lambda a: ndimage.minimum_filter(a, 3, mode="nearest")),
    "sobel": (lambda a: filters.sobel(a, "x"), lambda a: ndimage.sobel(a, mode="nearest")),
    "difference of gaussians": (
        lambda a: filters.gaussian(a, 1) - filters.gaussian(a, 2),
        lambda a: (
            ndimage.gaussian_filter(a, 1, mode="nearest") - ndimage.gaussian_filter(a, 2, mode="nearest")
        ),
    ),
}


def _timed(call, clock: Clock = time.perf_counter):
    start = clock()
    return call(), clock() - start


def _clock(target: pipe.Target) -> Clock:
    """One thread is timed by the processor's clock, which other programs disturb less."""
    return time.process_time if target.threads == 1 else time.perf_counter


def _peak_megabytes(afresh: bool = False) -> float:
    """The most memory that the process has held. Only Linux can start that peak afresh; others give NaN."""
    if sys.platform != "linux":
        return math.nan
    if afresh:
        Path("/proc/self/clear_refs").write_text("5")
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) / 1000


def measure(name: str, case: Case, target: pipe.Target, is_volume: bool) -> dict[str, float]:
    image = case.image()
    src = pipe.ImageParam(image.dtype, image.ndim, "src", axes="reversed" if is_volume else None)
    run, defining = _timed(lambda: pipe.compile(case.ours(src), target))
    before = _peak_megabytes(afresh=True)
    ours, first = _timed(lambda: run(image))
    memory = {"memory": _peak_megabytes() - before - ours.nbytes / 1e6} if is_volume else {}
    theirs, peer_seconds = _timed(lambda: case.theirs(image, None), _clock(target))
    case.tolerance.check(ours, case.expected(image) if case.expected else theirs, f"{name} and its peer")
    contenders = {"pipe": partial(run, image, out=ours), "peer": partial(case.theirs, image, theirs)}
    if peer_seconds > _LONG_SECONDS:
        del contenders["peer"]
    found = {"peer": 1000 * peer_seconds, "first": defining + first} | best_ms(
        contenders, 2, clock=_clock(target)
    )
    return found | memory


def measure_one_liner(name: str, images: list[np.ndarray], target: pipe.Target) -> dict[str, float]:
    """The first array compiles. Each of the others is timed once, as a size that has not been seen."""
    ours, theirs = _ONE_LINERS[name]
    found = {
        "first": _timed(lambda: ours(images[0]).realize(target=target))[1],
        "pipe": 0,
        "peer": 0,
        "compiled": 0,
    }
    run = pipe.compile(ours(pipe.ImageParam(np.float32, 2)), target)
    run(images[0])
    for image in images[1:]:
        calls = {"pipe": lambda a: ours(a).realize(target=target), "peer": theirs, "compiled": run}
        results = {key: _timed(partial(call, image), _clock(target)) for key, call in calls.items()}
        FILTER_BENCHMARK["floats"].check(results["pipe"][0], results["peer"][0], f"{name} and SciPy")
        found |= {
            key: found[key] + 1000 * seconds / (len(images) - 1) for key, (_, seconds) in results.items()
        }
    return found


def _row(name: str, found: dict[str, float]) -> dict[str, str]:
    row = {"filter": name, "pipe ms": report.figure(found["pipe"]), "peer ms": report.figure(found["peer"])}
    row |= {"speed": report.ratio(found["peer"] / found["pipe"]), "first call s": f"{found['first']:.2f}"}
    row |= {"Executable ms": report.figure(found["compiled"])} if "compiled" in found else {}
    return row | ({"extra MB": f"{found['memory']:.0f}"} if "memory" in found else {})


def _jobs(table: str, options: argparse.Namespace) -> dict[str, partial]:
    target = pipe.Target("cpu", threads=options.threads)
    if table == "one-liners":
        random = np.random.default_rng(0)
        images = [random.random(random.integers(300, 700, 2), np.float32) for _ in range(options.arrays + 1)]
        return {name: partial(measure_one_liner, name, images, target) for name in _ONE_LINERS}
    if table == "volumes":
        cases = volumes(options.plane, options.depth)
    else:
        cases = (windows if table == "windows" else others)(options.size)
    return {name: partial(measure, name, case, target, table == "volumes") for name, case in cases.items()}


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.filters", description=__doc__)
    parser.add_argument("tables", nargs="*", metavar="TABLE", help=f"of {', '.join(TABLES)} (default: all)")
    parser.add_argument("--only", nargs="+", default=["*"], metavar="PATTERN", help='such as "median * grey"')
    parser.add_argument("--size", type=_size, default=(1920, 1080), metavar="WxH", help="default: 1920x1080")
    parser.add_argument("--plane", type=_size, default=(512, 512), metavar="WxH", help="default: 512x512")
    parser.add_argument("--depth", type=int, default=256, help="the planes of the volume (default: 256)")
    parser.add_argument("--arrays", type=int, default=100, help="for each one-liner (default: 100)")
    parser.add_argument("--threads", type=int, default=CORES, help="for pipe and OpenCV; SciPy has one")
    options = parser.parse_args(argv)
    if unknown := [table for table in options.tables if table not in TABLES]:
        parser.error(f"no table is called {', '.join(unknown)}; choose from {', '.join(TABLES)}")

    cv2.setNumThreads(options.threads)
    print(f"{_cpu_name()}, {options.threads} threads, OpenCV {cv2.__version__}; best times")
    with tempfile.TemporaryDirectory() as cache, patch.dict(os.environ, PIPE_CACHE_DIR=cache):
        for table in options.tables or TABLES:
            results = {}
            for name, job in _jobs(table, options).items():
                if any(fnmatch.fnmatch(name, pattern) for pattern in options.only):
                    results[name] = job()
                    print(*_row(name, results[name]).values(), sep="  ", file=sys.stderr, flush=True)
            if ratios := [found["peer"] / found["pipe"] for found in results.values()]:
                last = {
                    "filter": f"geometric mean of {len(ratios)}",
                    "speed": f"{geometric_mean(ratios):.2f}x",
                }
                print(f"\n{table}\n\n{report.markdown([*map(_row, results, results.values()), last])}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
