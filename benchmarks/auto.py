"""Time target="auto" beside "cpu" and "opencl", on host arrays of many sizes. Results are checked."""

import argparse
import sys
from functools import partial

import numpy as np

import pipe
from tests.tolerances import EXAMPLES

from . import processes, report, workloads
from .__main__ import _cpu_name, _size
from .everyday_filters import FILTERS
from .timing import best_ms

NAMES = ("table", "box", "sobel", "rotate", "unsharp", "bilateral_grid", "max_filter")
SIZES = ((256, 256), (1024, 1024), (1920, 1080), (4000, 3000), (7680, 4320))
TARGETS = ("cpu", "opencl", "auto")


def _workload(name: str, size: tuple[int, int]) -> tuple[pipe.Func, np.ndarray]:
    """A small image is repeated, since making a large one takes longer than timing it."""
    if name in FILTERS:
        output = FILTERS[name].ours(pipe.ImageParam(pipe.UInt(8), 3, "src"))
    else:
        output = workloads.load(name, pipe)
    (patch,) = workloads.inputs("sharpen" if name in FILTERS else name, SIZES[0], planar=False)
    counts = [-(-length // side) for length, side in zip(size[::-1], patch.shape)]
    return output, np.tile(patch, (*counts, 1)[: patch.ndim])[: size[1], : size[0]].copy()


def _build(name: str, target: str, size: tuple[int, int]) -> None:
    output, image = _workload(name, size)
    pipe.compile(output, target)(image)


def measure(name: str, size: tuple[int, int]) -> tuple[dict[str, float], str]:
    """The times, and where `auto` ran."""
    output, image = _workload(name, size)
    runs = {target: pipe.compile(output, target) for target in TARGETS}
    outs = {"cpu": runs["cpu"](image)}
    outs |= {target: runs[target](image, out=np.zeros_like(outs["cpu"])) for target in TARGETS[1:]}
    # All write one array, since where its pages lie can matter more than which target runs.
    out = np.empty_like(outs["cpu"])
    ms = best_ms({target: partial(run, image, out=out) for target, run in runs.items()}, 12, 0.012)
    tolerance = FILTERS[name].tolerance if name in FILTERS else EXAMPLES[name]
    rows = slice(None, None, size[1] // 256 | 1)
    for target in TARGETS[1:]:
        tolerance.check(outs[target][rows], outs["cpu"][rows], f"{name} on {target} and cpu")
    assert "opencl" in runs["opencl"].placement.values()
    return ms, "opencl" if "opencl" in runs["auto"].placement.values() else "cpu"


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.auto", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"default: {', '.join(NAMES)}")
    parser.add_argument("--size", type=_size, action="append", metavar="WxH", help="default: 256x256 to 8K")
    parser.add_argument("--jobs", type=int, default=1, metavar="N", help="first build N at a time")
    options = parser.parse_args(argv)
    names, sizes, rows, worst = options.names or NAMES, options.size or SIZES, [], 0.0
    if unknown := [name for name in names if name not in FILTERS and name not in workloads.NAMES]:
        parser.error(
            f"nothing is called {', '.join(unknown)}; name an example or one of {', '.join(FILTERS)}"
        )
    if options.jobs > 1:
        with processes.pool(options.jobs) as pool:
            for job in (
                (name, target, size) for name in names[::-1] for target in TARGETS[:2] for size in sizes[:3:2]
            ):
                pool.submit(_build, *job)
    for name, size in ((name, size) for name in names for size in sizes):
        ms, chosen = measure(name, size)
        excess = ms["auto"] / min(ms["cpu"], ms["opencl"]) - 1
        row = {"pipeline": name, "size": f"{size[0]}x{size[1]}"} | {
            f"{t} ms": report.figure(ms[t]) for t in TARGETS
        }
        rows.append(row | {"auto ran on": chosen, "beyond the better": f"{excess:+.0%}"})
        worst = max(worst, excess)
        print(*rows[-1].values(), file=sys.stderr, flush=True)
    print(f"\nOn {pipe.Target('opencl').device_name} and {_cpu_name()}; best times, with out=\n")
    print(f"{report.markdown(rows)}\n\nAt worst, auto took {worst:.0%} longer than the better of the two.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
