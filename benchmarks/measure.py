"""Check one example's result, and time it beside its peers."""

from dataclasses import dataclass, field
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np

import pipe
from tests.tolerances import EXAMPLES, SECOND_SET, UNSEEN

from . import halide_times, workloads
from .images import Size
from .timing import Clock, best_ms

TOLERANCES = EXAMPLES | SECOND_SET | UNSEEN
REFERENCE_SIZE = (67, 45)  # the reference is too slow for the timed size


@dataclass
class Result:
    """`ms` has pipe's times ("pipe", "allocating", "tuned"), those of `report.PEERS`, and maybe "copy"."""

    name: str
    ms: dict[str, float] = field(default_factory=dict)
    checked_against: str = ""
    stages_on_cpu: list[str] = field(default_factory=list)
    first_call: float | None = None  # seconds
    wrong_peers: list[str] = field(default_factory=list)  # whose result is wrong, and so not timed
    error: str = ""


def on_cpu(name: str, size: Size | None, *, threads: int, clock: Clock, beam: int) -> Result:
    """`beam` is the width of Adams2019's search; with 0, Halide runs only its hand schedule."""
    images, run = workloads.inputs(name, size), _compile(name, pipe.Target("cpu", threads=threads))
    start, out = clock(), np.zeros_like(run(*images))
    first_call = clock() - start
    contenders = {"pipe": partial(run, *images, out=out), "allocating": partial(run, *images)}
    if name == "matmul":
        expected, against, wrong = np.matmul(*images), "blas", []
        contenders["blas"] = partial(np.matmul, *images, out=np.empty_like(out))
    elif find_spec("halide"):
        from .halide_peers import peers

        halide = peers(name, images, TOLERANCES[name], threads, beam, checks=size is not None)
        expected, against, wrong = halide.expected, "halide", halide.wrong
        contenders |= halide.calls
    else:
        small = workloads.inputs(name, REFERENCE_SIZE)
        TOLERANCES[name].check(run(*small), _compile(name, "reference")(*small), "pipe and its reference")
        return Result(name, best_ms(contenders, clock=clock), "reference", first_call=first_call)

    ms = best_ms(contenders, clock=clock)
    TOLERANCES[name].check(out, expected, f"pipe's timed calls and {against}")
    return Result(name, ms, against, first_call=first_call, wrong_peers=wrong)


def on_gpu(name: str, kind: str, size: Size | None, *, tune: bool = False, timed: bool = True) -> Result:
    """If it is not `timed`, it only fills the caches, with the code and with the winner of any tuning."""
    target, images = pipe.Target(kind), workloads.inputs(name, size)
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
        if kind not in run.placement.values():
            raise AssertionError(f"no stage ran on {kind}: {run.placement}")
        TOLERANCES[name].check(np.asarray(outs[label]), expected, f"{kind} ({label}) and cpu")
    on_cpu = [stage for stage, device in runs["pipe"].placement.items() if device == "cpu"]
    if size is None:
        ms |= halide_times.on_card(name, target.device_name)
    return Result(name, ms, "cpu", on_cpu)


def _call_and_wait(run: Any, images: list[Any], out: Any) -> None:
    run(*images, out=out).wait()


def _compile(name: str, target: Any, schedule: str | None = None) -> Any:
    output, strict = workloads.load(name, pipe), TOLERANCES[name].strict
    return pipe.compile(output, target, schedule=schedule, strict=strict, axes=workloads.axes(name))
