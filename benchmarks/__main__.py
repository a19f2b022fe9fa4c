"""Time the examples on pipe, with no schedule, against the quickest Halide. Results are checked."""

import argparse
import json
import platform
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from functools import partial
from pathlib import Path

import pipe

from . import halide_times, measure, processes, report, workloads


def main(argv: list[str] | None = None) -> int:
    options = _parse(argv)
    try:
        device = _cpu_name() if options.target == "cpu" else pipe.Target(options.target).device_name
    except pipe.PipeError as error:
        sys.exit(str(error))

    names, results = options.names or list(options.group), []
    for result in (_on_cpu if options.target == "cpu" else _on_gpu)(names, options):
        results.append(result)
        outcome = result.error or f"agrees with {result.checked_against}"
        print(f"{result.name}: {outcome}", file=sys.stderr, flush=True)

    size = "{}x{}".format(*options.size) if options.size else "the usual sizes"
    times = "processor times on one thread" if options.cpu_time else "times"
    print(f"\n{options.target} on {device}, at {size}; best {times}, into a preallocated result\n")
    print(report.table(results))
    if any("adams" in result.ms for result in results):
        print(f"\nAdams2019 searched with a beam of {options.beam}.")
    if options.json:
        summary = {"target": options.target, "device": device, "size": options.size}
        summary["results"] = [asdict(result) for result in results]
        summary["mean_speedups"] = report.mean_speedups(results)
        options.json.parent.mkdir(parents=True, exist_ok=True)
        options.json.write_text(json.dumps(summary, indent=2) + "\n")
    return int(any(result.error for result in results))


def _outcome(name: str, job: Callable[[], measure.Result]) -> measure.Result:
    try:
        return job()
    except Exception as error:
        return measure.Result(name, error=f"FAILED: {type(error).__name__}: {error}")


def _on_cpu(names: list[str], options: argparse.Namespace) -> Iterator[measure.Result]:
    threads, clock = (1, time.process_time) if options.cpu_time else (processes.CORES, time.perf_counter)
    one = partial(
        measure.on_cpu,
        size=options.size,
        threads=threads,
        clock=clock,
        beam=0 if options.quick else options.beam,
    )
    if options.jobs > 1:  # only to fill the caches, so the times are dropped
        with ThreadPoolExecutor(options.jobs) as pool:
            for name in names:
                pool.submit(processes.alone, partial(one, name), threads)
    for name in names:
        yield _outcome(name, partial(processes.alone, partial(one, name), threads))


def _on_gpu(names: list[str], options: argparse.Namespace) -> Iterator[measure.Result]:
    """With `--jobs`, they are built and tuned side by side. Nothing else runs while they are timed."""
    one = partial(measure.on_gpu, kind=options.target, size=options.size, tune=options.tune)
    if options.jobs > 1:
        with processes.pool(min(options.jobs, len(names))) as pool:
            for name in names:
                pool.submit(one, name, timed=False)
    for name in names:
        yield _outcome(name, partial(one, name))


def _cpu_name() -> str:
    return f"{processes.CORES} {platform.machine()} cores"


def _size(text: str) -> tuple[int, int]:
    width, _, height = text.partition("x")
    if not (width.isdecimal() and height.isdecimal() and int(width) and int(height)):
        raise argparse.ArgumentTypeError(f"{text!r} is not a size such as 1536x2560")
    return int(width), int(height)


def _parse(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help="examples (default: the eleven classics)")
    parser.set_defaults(group=halide_times.HALIDE_MS)
    for flag, group, about in (
        ("--second", workloads.SECOND_SET, "the second set: eight examples of other shapes"),
        ("--unseen", workloads.UNSEEN, "ten that were written with no thought of the scheduler"),
    ):
        parser.add_argument(
            flag, dest="group", action="store_const", const=group, default=argparse.SUPPRESS, help=about
        )
    parser.add_argument("--target", choices=["cpu", "cuda", "opencl"], default="cpu")
    parser.add_argument("--size", type=_size, metavar="WxH", help="default: 1536x2560, or the example's own")
    parser.add_argument("--quick", action="store_true", help="leave out Halide's autoschedulers")
    parser.add_argument(
        "--cpu-time", action="store_true", help="on cpu, count one thread's time on a processor"
    )
    parser.add_argument("--beam", type=int, default=32, metavar="N", help="how widely Adams2019 searches")
    parser.add_argument("--tune", action="store_true", help="on a GPU, also tune each for up to 30 s")
    parser.add_argument("--jobs", type=int, default=1, metavar="N", help="first build them, N at a time")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the results here")
    options = parser.parse_args(argv)
    known = (*workloads.NAMES, *workloads.SECOND_SET, *workloads.UNSEEN)
    if unknown := [name for name in options.names if name not in known]:
        parser.error(f"no example is called {', '.join(unknown)}; choose from {', '.join(known)}")
    return options


if __name__ == "__main__":
    sys.exit(main())
