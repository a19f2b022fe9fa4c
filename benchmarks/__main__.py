"""Time the examples on pipe, with no schedule, against Halide with hand schedules. Results are checked."""

import argparse
import json
import multiprocessing
import os
import platform
import sys
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict
from pathlib import Path

import pipe

from . import measure, published, report, workloads


def main(argv: list[str] | None = None) -> int:
    options = _parse(argv)
    try:
        device = pipe.Target("opencl").device_name if options.target == "opencl" else _cpu_name()
    except pipe.PipeError as error:
        sys.exit(str(error))

    results = []
    for name in options.names or (workloads.UNSEEN if options.unseen else published.HALIDE_MS):
        results.append(_in_own_process(name, options))
        outcome = results[-1].error or f"agrees with {results[-1].checked_against}"
        print(f"{name}: {outcome}", file=sys.stderr, flush=True)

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


def _in_own_process(name: str, options: argparse.Namespace) -> measure.Result:
    """A crash then costs one row, and no example inherits another's heap or threads."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        if options.target == "opencl":
            job = process.submit(measure.on_opencl, name, options.size)
        else:
            job = process.submit(measure.on_cpu, name, options.size, yardstick=not options.quick)
        try:
            return job.result()
        except Exception as error:
            return measure.Result(name, error=f"FAILED: {type(error).__name__}: {error}")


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
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the results here")
    options = parser.parse_args(argv)
    known = (*workloads.NAMES, *workloads.UNSEEN)
    if unknown := [name for name in options.names if name not in known]:
        parser.error(f"no example is called {', '.join(unknown)}; choose from {', '.join(known)}")
    return options


if __name__ == "__main__":
    sys.exit(main())
