"""Time several spellings of each workload against the quickest, on one thread. Results are checked."""

import sys
from statistics import geometric_mean

from .. import one_thread, report
from . import WORKLOADS
from .measure import BY_HAND, measure


def _rows(name: str, ms: dict[str, float] | None) -> list[dict[str, str]]:
    if not ms:
        return [{"workload": name, "spelling": "FAILED"}]
    quickest = min(ms.values())
    return [
        {
            "workload": name,
            "spelling": label,
            "ms": report.figure(time),
            "slower by": f"{time / quickest:.2f}x",
        }
        for label, time in ms.items()
    ]


def main(argv: list[str] | None = None) -> int:
    options = one_thread.parse("spellings", __doc__, [*WORKLOADS, BY_HAND], argv)
    results = one_thread.measure_each(measure, options)
    print(one_thread.method(options.clock))
    print(report.markdown([row for name, ms in results.items() for row in _rows(name, ms)]), end="\n\n")
    spreads = [max(ms.values()) / min(ms.values()) for name, ms in results.items() if ms and name != BY_HAND]
    if spreads:
        mean, worst = geometric_mean(spreads), max(spreads)
        print(f"Slowest spelling over quickest: {mean:.2f}x in the geometric mean, and {worst:.2f}x at worst")
    if ms := results.get(BY_HAND):
        print(f"With one hand schedule, pipe's speed is {ms['Halide'] / ms['pipe']:.2f}x Halide's")
    return int(not all(results.values()))


if __name__ == "__main__":
    sys.exit(main())
