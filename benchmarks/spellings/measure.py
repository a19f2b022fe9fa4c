"""Time one workload's spellings in turn, and check that they agree."""

from functools import partial

import numpy as np

from ..plain.measure import race
from ..plain.reductions import block_matching, by_rows
from ..timing import Clock, best_ms
from . import WORKLOADS

BY_HAND = "hand_schedule"
"""Not a respelling: block matching, with one hand schedule given to both pipe and Halide."""


def measure(name: str, clock: Clock) -> dict[str, float]:
    """The milliseconds of each spelling."""
    if name == BY_HAND:
        result = race(block_matching(by_rows), clock)
        return {"pipe": result["pipe"], "Halide": min(result["peers"].values())}

    jobs, calls, outs = WORKLOADS[name](), {}, {}
    for spelling, job in jobs.items():
        run = job.compile()
        outs[spelling] = np.zeros_like(job.call(run))
        calls[spelling] = partial(job.call, run, outs[spelling])
    ms = best_ms(calls, clock=clock)
    first, *others = jobs
    for spelling in others:
        jobs[spelling].tolerance.check(outs[spelling], outs[first], f"{spelling!r} and {first!r}")
    return ms
