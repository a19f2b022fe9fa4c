"""One example on Halide at its best: by hand and by two autoschedulers, with its Params as constants."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from hashlib import sha256
from pathlib import Path

import halide as hl
import numpy as np
from platformdirs import user_cache_path

from tests.tolerances import Tolerance

from . import halide_adapter, halide_times, workloads
from .halide_schedules import SCHEDULES

_SEARCHED = user_cache_path("pipe-benchmarks")


@dataclass
class Peers:
    """Halide's result, the calls to time, and the autoschedulers whose code failed or gave another result."""

    expected: np.ndarray
    calls: dict[str, Callable[[], object]] = field(default_factory=dict)
    wrong: list[str] = field(default_factory=list)


def peers(
    name: str, images: list[np.ndarray], tolerance: Tolerance, threads: int, beam: int, *, checks: bool
) -> Peers:
    """`beam` is the width of Adams2019's search; with 0, only the hand schedule runs.

    Halide's `checks` are what refuse an image smaller than a tile.
    """
    if name not in SCHEDULES:
        output = workloads.load(name, halide_adapter)
        return Peers(halide_adapter.compile(output, strict=True, compute_root=True)(*images))

    by_hand = unscheduled(name, checks=checks)
    by_hand.schedule(SCHEDULES[name])
    call, expected = by_hand.prepare(*images)
    call()
    found = Peers(expected, {"halide": call})
    if not beam:
        return found
    if halide_times.yardstick(name)[0] == "copy":
        found.calls["copy"] = partial(np.copyto, np.empty_like(images[0]), images[0])
    # Mullapudi2016 takes its count as the least number of tiles, so it keeps its default.
    for label, scheduler, settings in (
        ("mullapudi", "Mullapudi2016", {}),
        ("adams", "Adams2019", {"parallelism": threads, "beam_size": beam}),
    ):
        run = unscheduled(name, checks=True)  # A searched schedule may read outside its input.
        _autoschedule(run, name, images, scheduler, settings)
        call, result = run.prepare(*images)
        try:
            call()
            tolerance.check(result, expected)
            found.calls[label] = call
        except (AssertionError, hl.HalideError):
            found.wrong.append(label)
    return found


def _autoschedule(
    run: halide_adapter.Executable,
    name: str,
    images: list[np.ndarray],
    scheduler: str,
    settings: dict[str, int],
) -> None:
    """Adams2019 searches for minutes, so each schedule is kept on disk."""
    sources = [workloads.source(name), *sorted(Path(halide_adapter.__file__).parent.glob("*.py"))]
    facts = [run.fingerprint(), [image.shape for image in images], settings, *map(Path.read_bytes, sources)]
    file = _SEARCHED / f"{name}-{scheduler}-{sha256(repr(facts).encode()).hexdigest()[:16]}.hlpipe"
    if file.exists():
        run.restore(file.read_bytes())
        return
    run.autoschedule(*images, scheduler=scheduler, **settings)
    _SEARCHED.mkdir(parents=True, exist_ok=True)
    unfinished = file.with_suffix(f".{os.getpid()}")
    unfinished.write_bytes(run.saved())
    unfinished.replace(file)


def unscheduled(name: str, *, checks: bool = False) -> halide_adapter.Executable:
    with halide_adapter.halide_arithmetic(), halide_adapter.constant_params():
        output = workloads.load(name, halide_adapter)
    return halide_adapter.compile(output, checks=checks, axes=workloads.axes(name))
