"""Check one example's result, and time it beside its peers."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np

import pipe
from tests.tolerances import EXAMPLES, UNSEEN

from . import published, workloads
from .timing import best_ms

Size = tuple[int, int]

_TOLERANCES = EXAMPLES | UNSEEN
REFERENCE_SIZE = (67, 45)  # the reference is too slow for the timed size


@dataclass
class Result:
    """`ms` may hold "pipe", "allocating", "halide", "mullapudi", "copy", "cuda" and "opencl"."""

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


def on_opencl(name: str, size: Size) -> Result:
    target = pipe.Target("opencl")
    images, run = workloads.inputs(name, size), _compile(name, target)
    expected = _compile(name, "cpu")(*images)
    resident = [pipe.to_device(image, target) for image in images]
    out = pipe.to_device(np.zeros_like(expected), target)

    run(*resident, out=out).wait()
    if "opencl" not in run.placement.values():
        raise AssertionError(f"no stage ran on OpenCL: {run.placement}")
    on_cpu = [stage for stage, device in run.placement.items() if device == "cpu"]

    contenders = {"pipe": lambda: run(*resident, out=out).wait()}
    if resident:  # with no input, a call that allocates returns a host array
        contenders["allocating"] = lambda: run(*resident).wait()
    ms = best_ms(contenders)
    _TOLERANCES[name].check(np.asarray(out), expected, "opencl and cpu")
    if size == workloads.SIZE:
        ms |= published.on_card(name, target.device_name)
    return Result(name, ms, "cpu", on_cpu)


def _compile(name: str, target: Any) -> Any:
    return pipe.compile(workloads.load(name, pipe), target, strict=_TOLERANCES[name].strict)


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
    if yardstick and published.yardstick(name)[0] == "copy":
        peers["copy"] = partial(np.copyto, np.empty_like(images[0]), images[0])
    elif yardstick:
        automatic = unscheduled()
        automatic.autoschedule(*images)
        peers["mullapudi"], result = automatic.prepare(*images)
        peers["mullapudi"]()
        _TOLERANCES[name].check(result, expected, "Halide's two schedules")
    return peers, expected
