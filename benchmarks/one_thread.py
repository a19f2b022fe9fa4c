"""What the benchmarks on one thread share: their options, and the measuring of each row."""

import argparse
import json
import sys
import time
from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path
from typing import Any

from . import processes
from .timing import Clock


def parse(
    module: str, about: str | None, known: Collection[str], argv: list[str] | None
) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog=f"python -m benchmarks.{module}", description=about)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(known)} (default: all)")
    parser.add_argument(
        "--cpu-time",
        dest="clock",
        action="store_const",
        const=time.process_time,
        default=time.perf_counter,
        help="count the thread's time on a processor, which other work on the machine disturbs less",
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the results here")
    options = parser.parse_args(argv)
    if unknown := [name for name in options.names if name not in known]:
        parser.error(f"nothing is called {', '.join(unknown)}; choose from {', '.join(known)}")
    options.names = options.names or list(known)
    return options


def measure_each(measure: Callable[[str, Clock], Any], options: argparse.Namespace) -> dict[str, Any]:
    """What `measure` returns for each name, or None where it failed or crashed."""
    results = dict.fromkeys(options.names)
    for name in results:
        try:
            results[name], outcome = processes.alone(partial(measure, name, options.clock), 1), "agrees"
        except Exception as error:
            outcome = f"FAILED: {type(error).__name__}: {error}"
        print(f"{name}: {outcome}", file=sys.stderr, flush=True)
    if options.json:
        options.json.parent.mkdir(parents=True, exist_ok=True)
        options.json.write_text(json.dumps(results, indent=2) + "\n")
    return results


def method(clock: Clock) -> str:
    kind = "processor times" if clock is time.process_time else "times"
    return f"\nOne thread; best {kind}, into a preallocated result\n"
