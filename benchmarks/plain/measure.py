"""Check one plain job's result, and time it beside its peers."""

from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np

from ..timing import Clock, best_ms
from . import JOBS
from .job import Job


def measure(name: str, clock: Clock) -> dict[str, Any]:
    return race(JOBS[name](), clock)


def race(job: Job, clock: Clock) -> dict[str, Any]:
    """The milliseconds of pipe and of each peer, and the seconds of pipe's first call."""
    start, run = clock(), job.compile()
    first = job.call(run)
    first_call = clock() - start
    out = tuple(map(np.zeros_like, first)) if isinstance(first, tuple) else np.zeros_like(first)
    with ExitStack() as stack:
        ours = partial(run, *job.images, out=out, **job.keywords)
        if job.exported:
            ours = stack.enter_context(job.exported(out))
        ms = best_ms({"pipe": ours} | job.peers, clock=clock)
    for peer in job.peers:
        job.check(out, peer)
    return {"pipe": ms.pop("pipe"), "peers": ms, "first_call": first_call}
