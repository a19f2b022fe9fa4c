"""One generated pipeline, untuned and as tuning leaves it."""

import os
import tempfile
from functools import partial

import numpy as np

from ..timing import Clock, best_ms
from . import generated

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
