"""Fit the costs of the CPU's scheduler to the times of generated pipelines, on one thread.

Each pipeline is scheduled a few times, with its costs scaled at random so that the schedules differ. An
estimate is linear in the costs, so its slopes tell how much of each kind of work a schedule does.
"""

import argparse
import json
import random
import time
from collections.abc import Iterator
from dataclasses import fields, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest import mock

import numpy as np
from scipy.optimize import least_squares

from pipe.autoschedule import automatic
from pipe.autoschedule.cpu import schedule
from pipe.autoschedule.cpu.search.estimates import Estimates
from pipe.autoschedule.cpu.search.placement import PlacementSearch
from pipe.schedule.machine import Cpu

from ..timing import best_ms
from . import FIRST_UNSEEN, generated

COSTS = [each.name for each in fields(Cpu) if each.name.endswith("_cycles")]
_NUDGE = 1e-5


def _work(candidate: schedule.Candidate) -> list[float]:
    """Gives how often a schedule pays each cost."""

    def cycles(cpu: Cpu) -> float:
        search = PlacementSearch(Estimates(candidate.estimates.draft, cpu, candidate.estimates.rvars))
        return sum(
            group.cycles - group.penalty for group in search.grouped(candidate.placement.choices).groups
        )

    cpu = candidate.estimates.cpu
    base, steps = cycles(cpu), {name: _NUDGE * getattr(cpu, name) for name in COSTS}
    work = [(cycles(replace(cpu, **{name: getattr(cpu, name) + d})) - base) / d for name, d in steps.items()]
    return [*work, base - sum(amount * getattr(cpu, name) for name, amount in zip(COSTS, work))]


def samples(seed: int, count: int) -> Iterator[dict[str, Any]]:
    rng, seen = random.Random(seed), set()
    for number in range(count):
        job, work = generated(seed, is_estimated=True), []

        def scaled(
            draft: Any, cpu: Cpu, strict: bool, _: int, spread: float = 1.5 * (number > 0), work: Any = work
        ) -> Any:
            cpu = replace(cpu, **{name: getattr(cpu, name) * rng.lognormvariate(0, spread) for name in COSTS})
            best = schedule.candidates(draft, cpu, strict)[0]
            work[:] = _work(best)
            return best.written()

        with (
            TemporaryDirectory() as folder,
            mock.patch.object(automatic, "schedule_for_cpu", scaled),
            mock.patch.dict("os.environ", PIPE_CACHE_DIR=folder),
        ):
            run = job.compile()
            out = job.call(run)
        if (text := run.loop_nest()) not in seen:
            seen.add(text)
            ms = best_ms(
                {"": lambda job=job, run=run, out=out: job.call(run, out)}, 1, 0.04, clock=time.process_time
            )
            yield {"seed": seed, "number": number, "ms": ms[""], "work": work}


def fitted(rows: list[dict[str, Any]], hertz: float) -> None:
    """Only the ratios between one pipeline's schedules decide anything, so those weigh most."""
    work, cycles = (
        np.array([row["work"] for row in rows]),
        np.array([row["ms"] * hertz / 1e3 for row in rows]),
    )
    seeds = np.unique([row["seed"] for row in rows], return_inverse=True)[1]
    now = np.log([getattr(Cpu, name) for name in COSTS])

    def errors(logs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        error = np.log(np.maximum(work @ [*np.exp(logs), 1], 1) / cycles)
        return error, error - (np.bincount(seeds, error) / np.bincount(seeds))[seeds]

    def residuals(logs: np.ndarray) -> np.ndarray:
        whole, within = errors(logs)
        return np.concatenate([whole, 3 * within, 0.3 * (logs - now)])

    best = least_squares(residuals, now, loss="soft_l1", f_scale=0.2).x
    for name, old, new in zip(COSTS, np.exp(now), np.exp(best)):
        print(f"{name:20} {old:8.3g} {new:8.3g}")
    for label, logs in (("now", now), ("fitted", best)):
        whole, within = (np.exp(np.abs(each).mean()) for each in errors(logs))
        print(
            f"{label}: off by {whole:.2f}x on average, and by {within:.2f}x between one pipeline's schedules"
        )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.generated.fit", description=__doc__)
    parser.add_argument("file", type=Path, help="the samples, which each run adds to")
    parser.add_argument("--seeds", type=int, nargs=2, default=(0, 200), metavar=("FIRST", "END"))
    parser.add_argument("--schedules", type=int, default=4, help="for each pipeline")
    parser.add_argument("--hertz", type=float, default=4e9, help="the processor's clock")
    options = parser.parse_args()
    for seed in range(options.seeds[0], min(options.seeds[1], FIRST_UNSEEN)):
        lines = [json.dumps(row) + "\n" for row in samples(seed, options.schedules)]
        with options.file.open("a") as file:
            file.writelines(lines)
    fitted([*map(json.loads, options.file.read_text().splitlines())], options.hertz)


if __name__ == "__main__":
    main()
