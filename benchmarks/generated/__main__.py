"""Time pipelines that the scheduler has not seen against the best that tuning finds, on one thread."""

import os
import sys
import tempfile
from functools import partial
from statistics import geometric_mean

import numpy as np

from .. import one_thread, report
from ..timing import Clock, best_ms
from . import FIRST_UNSEEN, generated

_SEEDS = [str(FIRST_UNSEEN + i) for i in range(100)]
_SEARCH_SECONDS = 20
_FEWEST_AGREEING = 0.99
"""A last bit may move a value to another bin, or change which of two is larger."""


def measure(seed: str, clock: Clock) -> dict[str, float]:
    job = generated(int(seed))
    expected, calls = job.call(job.compile("reference")), {}
    with tempfile.TemporaryDirectory() as os.environ["PIPE_CACHE_DIR"]:
        tuned = job.compile(schedule="tune", tune_seconds=_SEARCH_SECONDS)
        for name, run in (("untuned", job.compile()), ("searched", tuned)):
            out = job.call(run)
            share = np.isclose(out, expected, rtol=1e-3, atol=1e-3 if out.dtype.kind == "f" else 1).mean()
            assert share >= _FEWEST_AGREEING, f"{name}: {share:.1%} of the points agree with the reference"
            calls[name] = partial(job.call, run, out)
        return best_ms(calls, turn_seconds=0.03, clock=clock)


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
