"""Time five-line jobs, with no schedule, against libraries, on one thread each. Results are checked."""

import sys
from statistics import geometric_mean
from typing import Any

from .. import one_thread, report
from . import JOBS
from .measure import measure


def _speedup(result: dict[str, Any]) -> float:
    return min(result["peers"].values()) / result["pipe"]


def _row(name: str, result: dict[str, Any] | None) -> dict[str, str]:
    if not result:
        return {"job": name, "pipe ms": "FAILED"}
    peer = min(result["peers"], key=result["peers"].get)
    return {
        "job": name,
        "pipe ms": report.figure(result["pipe"]),
        "quickest peer": peer,
        "peer ms": report.figure(result["peers"][peer]),
        "speed": report.ratio(_speedup(result)),
        "first call s": f"{result['first_call']:.2f}",
    }


def main(argv: list[str] | None = None) -> int:
    options = one_thread.parse("plain", __doc__, JOBS, argv)
    results = one_thread.measure_each(measure, options)
    rows = list(map(_row, results, results.values()))
    if ratios := [_speedup(result) for result in results.values() if result]:
        rows.append({"job": f"geometric mean of {len(ratios)}", "speed": f"{geometric_mean(ratios):.2f}x"})
    print(one_thread.method(options.clock), report.markdown(rows), sep="\n")
    return int(not all(results.values()))


if __name__ == "__main__":
    sys.exit(main())
