"""Time ten of pipe.filters, with no schedule, against OpenCV and a memory copy. Results are checked."""

import argparse
import json
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import geometric_mean

import cv2
import numpy as np

import pipe
from tests.tolerances import EXACT, ONE_STEP

from . import report
from .__main__ import _cpu_name, _size
from .everyday_filters import FILTERS, GAMMA_TABLE, Call, graded, opencv_graded
from .processes import CORES
from .timing import best_ms


def measure(name: str, image: np.ndarray, pool: ThreadPoolExecutor) -> dict[str, float]:
    case, src = FILTERS[name], pipe.ImageParam(pipe.UInt(8), 3, "src")
    run = pipe.compile(case.ours(src), "cpu")
    ours = np.zeros_like(run(image))
    theirs = np.zeros_like(ours)
    contenders = {"pipe": partial(run, image, out=ours), "opencv": case.theirs(image, theirs)}
    ms = best_ms(contenders | (_copies((image.nbytes + ours.nbytes) // 2, pool) if case.races_a_copy else {}))
    if name == "chain":
        # The gamma would stretch a difference of one step to twenty, so the chain is checked in two parts.
        before = pipe.compile(graded(src), "cpu")(image)
        ONE_STEP.check(before, opencv_graded(image, theirs, np.empty_like(image)), "pipe and OpenCV")
        EXACT.check(ours, cv2.LUT(before, GAMMA_TABLE), "pipe's and OpenCV's gammas")
    else:
        case.tolerance.check(ours, theirs, f"{name} on pipe and OpenCV")
    return ms | ({"copy": min(ms.pop("one thread"), ms.pop("all threads"))} if case.races_a_copy else {})


def _copies(count: int, pool: ThreadPoolExecutor) -> dict[str, Call]:
    """Copies that move as many bytes as a filter reads and writes. The quicker one counts."""
    destination, source = np.ones(count, np.uint8), np.ones(count, np.uint8)
    parts = [np.array_split(array, CORES) for array in (destination, source)]
    return {
        "one thread": partial(np.copyto, destination, source),
        "all threads": lambda: list(pool.map(np.copyto, *parts)),
    }


def _row(name: str, ms: dict[str, float]) -> dict[str, str]:
    ratio = ms["opencv"] / ms["pipe"]
    row = {"filter": name, "pipe ms": report.figure(ms["pipe"]), "OpenCV ms": report.figure(ms["opencv"])}
    row["speed vs OpenCV"] = report.ratio(ratio)
    if "copy" in ms:
        row |= {"copy ms": report.figure(ms["copy"]), "of a copy's rate": f"{ms['copy'] / ms['pipe']:.0%}"}
    return row


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.everyday", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(FILTERS)} (default: all)")
    parser.add_argument("--size", type=_size, default=(4000, 3000), metavar="WxH", help="default: 4000x3000")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the results here")
    options = parser.parse_args(argv)
    if unknown := [name for name in options.names if name not in FILTERS]:
        parser.error(f"no filter is called {', '.join(unknown)}; choose from {', '.join(FILTERS)}")

    (width, height), results = options.size, {}
    image = np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)
    cv2.setNumThreads(CORES)
    with ThreadPoolExecutor(CORES) as pool:
        for name in options.names or FILTERS:
            results[name] = measure(name, image, pool)
            print(f"{name}: agrees with OpenCV", file=sys.stderr, flush=True)

    mean = geometric_mean(ms["opencv"] / ms["pipe"] for ms in results.values())
    last = {"filter": f"geometric mean of {len(results)}", "speed vs OpenCV": f"{mean:.2f}x"}
    print(
        f"\n{width}x{height} interleaved 8-bit RGB on {_cpu_name()}, beside OpenCV {cv2.__version__}", end=""
    )
    print("; best times, into a preallocated result\n")
    print(report.markdown([*map(_row, results, results.values()), last]))
    if options.json:
        summary = {"device": _cpu_name(), "size": options.size, "opencv": cv2.__version__, "ms": results}
        options.json.parent.mkdir(parents=True, exist_ok=True)
        options.json.write_text(json.dumps(summary | {"mean_speedup": mean}, indent=2) + "\n")
    return 0


if __name__ == "__main__":
    sys.exit(main())
