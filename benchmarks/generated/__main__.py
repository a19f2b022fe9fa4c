"""Time pipelines that the scheduler has not seen against the best that tuning finds, on one thread."""

import sys
from statistics import geometric_mean

from .. import one_thread, report
from . import FIRST_UNSEEN
from .measure import measure

_SEEDS = [str(FIRST_UNSEEN + i) for i in range(100)]


def main(argv: list[str] | None = None) -> int:
    options = one_thread.parse("generated", __doc__, _SEEDS, argv)
    results = one_thread.measure_each(measure, options)
    timed = {seed: ms for seed, ms in results.items() if ms}
    ratios = {seed: ms["untuned"] / ms["searched"] for seed, ms in timed.items()}
    rows = [
        {
            "seed": seed,
            **{name: report.figure(time) for name, time in ms.items()},
            "slower by": f"{ratios[seed]:.2f}x",
        }
        for seed, ms in timed.items()
    ]
    print(one_thread.method(options.clock), report.markdown(rows), sep="\n", end="\n\n")
    mean, worst = geometric_mean(ratios.values()), max(ratios.values())
    print(f"Untuned over searched: {mean:.2f}x in the geometric mean, and {worst:.2f}x at worst")
    return int(len(timed) < len(results))


if __name__ == "__main__":
    sys.exit(main())
