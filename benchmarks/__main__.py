"""Time the examples on pipe, with no schedule, against Halide with hand schedules. Results are checked."""

import argparse
import json
import multiprocessing
import os
import platform
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict
from functools import partial
from pathlib import Path

import pipe

from . import halide_times, measure, report, workloads


def main(argv: list[str] | None = None) -> int:
    options = _parse(argv)
    try:
        device = pipe.Target("opencl").device_name if options.target == "opencl" else _cpu_name()
    except pipe.PipeError as error:
        sys.exit(str(error))

    names, results = options.names or list(workloads.UNSEEN if options.unseen else halide_times.HALIDE_MS), []
    for result in (_on_opencl if options.target == "opencl" else _on_cpu)(names, options):
        results.append(result)
        outcome = result.error or f"agrees with {result.checked_against}"
        print(f"{result.name}: {outcome}", file=sys.stderr, flush=True)

    width, height = options.size
    print(f"\n{options.target} on {device}, {width}x{height}; best times, into a preallocated result\n")
    print(report.table(results))
    if options.json:
        summary = {"target": options.target, "device": device, "size": options.size}
        summary["results"] = [asdict(result) for result in results]
        summary["mean_speedups"] = report.mean_speedups(results)
        options.json.parent.mkdir(parents=True, exist_ok=True)
        options.json.write_text(json.dumps(summary, indent=2) + "\n")
    return int(any(result.error for result in results))


def _processes(count: int) -> ProcessPoolExecutor:
    return ProcessPoolExecutor(count, multiprocessing.get_context("spawn"))


def _outcome(name: str, job: Callable[[], measure.Result]) -> measure.Result:
    try:
        return job()
    except Exception as error:
        return measure.Result(name, error=f"FAILED: {type(error).__name__}: {error}")


def _on_cpu(names: list[str], options: argparse.Namespace) -> Iterator[measure.Result]:
    """Each has a process, so a crash costs one row, and no example inherits another's heap or threads."""
    for name in names:
        with _processes(1) as process:
            job = process.submit(measure.on_cpu, name, options.size, yardstick=not options.quick)
            yield _outcome(name, job.result)


def _on_opencl(names: list[str], options: argparse.Namespace) -> Iterator[measure.Result]:
    """With `--jobs`, they are built and tuned side by side. Nothing else runs while they are timed."""
    one = partial(measure.on_opencl, size=options.size, tune=options.tune)
    if options.jobs > 1:
        with _processes(min(options.jobs, len(names))) as processes:
            for name in names:
                processes.submit(one, name, timed=False)
    for name in names:
        yield _outcome(name, partial(one, name))


def _cpu_name() -> str:
    return f"{os.cpu_count()} {platform.machine()} cores"


def _size(text: str) -> tuple[int, int]:
    width, _, height = text.partition("x")
    if not (width.isdecimal() and height.isdecimal() and int(width) and int(height)):
        raise argparse.ArgumentTypeError(f"{text!r} is not a size such as 1536x2560")
    return int(width), int(height)


def _parse(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help="examples (default: the eleven classics)")
    parser.add_argument("--unseen", action="store_true", help="five that the scheduler was not tuned on")
    parser.add_argument("--target", choices=["cpu", "opencl"], default="cpu")
    parser.add_argument(
        "--size", type=_size, default=workloads.SIZE, metavar="WxH", help="default: 1536x2560"
    )
    parser.add_argument("--quick", action="store_true", help="do not test how good Halide's schedules are")
    parser.add_argument("--tune", action="store_true", help="on opencl, also tune each for up to 30 s")
    parser.add_argument("--jobs", type=int, default=1, metavar="N", help="on opencl, build N at a time")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the results here")
    options = parser.parse_args(argv)
    known = (*workloads.NAMES, *workloads.UNSEEN)
    if unknown := [name for name in options.names if name not in known]:
        parser.error(f"no example is called {', '.join(unknown)}; choose from {', '.join(known)}")
    return options


if __name__ == "__main__":
    sys.exit(main())
