"""Check one example's result, and time it beside its peers."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np

import pipe
from tests.tolerances import EXAMPLES, UNSEEN

from . import halide_times, workloads
from .timing import best_ms

Size = tuple[int, int]

_TOLERANCES = EXAMPLES | UNSEEN
REFERENCE_SIZE = (67, 45)  # the reference is too slow for the timed size


@dataclass
class Result:
    """`ms` may hold "pipe", "allocating", "tuned", "halide", "mullapudi", "copy", "cuda" and "opencl"."""

    name: str
    ms: dict[str, float] = field(default_factory=dict)
    checked_against: str = ""
    stages_on_cpu: list[str] = field(default_factory=list)
    error: str = ""


def on_cpu(name: str, size: Size, *, yardstick: bool) -> Result:
    images, run = workloads.inputs(name, size), _compile(name, "cpu")
    out = np.zeros_like(run(*images))
    contenders = {"pipe": partial(run, *images, out=out), "allocating": partial(run, *images)}
    if not find_spec("halide"):
        small = workloads.inputs(name, REFERENCE_SIZE)
        _TOLERANCES[name].check(run(*small), _compile(name, "reference")(*small), "pipe and its reference")
        return Result(name, best_ms(contenders), "reference")

    peers, expected = _halide(name, images, size, yardstick)
    _TOLERANCES[name].check(run(*images), expected, "pipe and Halide")
    ms = best_ms(contenders | peers)
    _TOLERANCES[name].check(out, expected, "pipe's timed calls and Halide")
    return Result(name, ms, "halide")


def on_opencl(name: str, size: Size, *, tune: bool = False, timed: bool = True) -> Result:
    """If it is not `timed`, it only fills the caches, with the code and with the winner of any tuning."""
    target, images = pipe.Target("opencl"), workloads.inputs(name, size)
    resident = [pipe.to_device(image, target) for image in images]
    expected = _compile(name, "cpu")(*images)
    runs = {"pipe": _compile(name, target)} | ({"tuned": _compile(name, target, "tune")} if tune else {})
    outs = {label: pipe.to_device(np.zeros_like(expected), target) for label in runs}
    contenders = {label: partial(_call_and_wait, run, resident, outs[label]) for label, run in runs.items()}
    if resident:  # with no input, a call that allocates returns a host array
        contenders["allocating"] = partial(_call_and_wait, runs["pipe"], resident, None)

    for call in contenders.values():
        call()
    ms = best_ms(contenders) if timed else {}
    for label, run in runs.items():
        if "opencl" not in run.placement.values():
            raise AssertionError(f"no stage ran on OpenCL: {run.placement}")
        _TOLERANCES[name].check(np.asarray(outs[label]), expected, f"opencl ({label}) and cpu")
    on_cpu = [stage for stage, device in runs["pipe"].placement.items() if device == "cpu"]
    if size == workloads.SIZE:
        ms |= halide_times.on_card(name, target.device_name)
    return Result(name, ms, "cpu", on_cpu)


def _call_and_wait(run: Any, images: list[Any], out: Any) -> None:
    run(*images, out=out).wait()


def _compile(name: str, target: Any, schedule: str | None = None) -> Any:
    return pipe.compile(
        workloads.load(name, pipe), target, schedule=schedule, strict=_TOLERANCES[name].strict
    )


def _halide(
    name: str, images: list[np.ndarray], size: Size, yardstick: bool
) -> tuple[dict[str, Callable[[], object]], np.ndarray]:
    """The calls to time beside pipe's, and Halide's result."""
    from . import halide_adapter
    from .halide_schedules import SCHEDULES

    if name not in SCHEDULES:
        output = workloads.load(name, halide_adapter)
        return {}, halide_adapter.compile(output, strict=True, compute_root=True)(*images)

    def unscheduled() -> halide_adapter.Executable:
        # Halide's checks are what refuse an image smaller than a tile, so other sizes keep them.
        with halide_adapter.halide_arithmetic():
            return halide_adapter.compile(workloads.load(name, halide_adapter), checks=size != workloads.SIZE)

    by_hand = unscheduled()
    by_hand.schedule(SCHEDULES[name])
    call, expected = by_hand.prepare(*images)
    call()
    peers = {"halide": call}
    if yardstick and halide_times.yardstick(name)[0] == "copy":
        peers["copy"] = partial(np.copyto, np.empty_like(images[0]), images[0])
    elif yardstick:
        automatic = unscheduled()
        automatic.autoschedule(*images)
        peers["mullapudi"], result = automatic.prepare(*images)
        peers["mullapudi"]()
        _TOLERANCES[name].check(result, expected, "Halide's two schedules")
    return peers, expected
