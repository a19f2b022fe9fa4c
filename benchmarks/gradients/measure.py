"""Checks, times and weighs one layer."""

import ctypes
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch

import pipe.torch
from benchmarks import report
from benchmarks.gradients import LAYERS
from benchmarks.timing import best_ms

Step = Callable[[], list[Any]]


def _step(layer: Any, inputs: list[Any], adjoint: Any) -> list[Any]:
    result = layer(*inputs)
    gradients = torch.autograd.grad(result, [each for each in inputs if each.requires_grad], adjoint)
    if result.is_cuda:
        torch.cuda.synchronize()
    return [result.detach(), *gradients]


def _resident(field: str) -> int:
    return int(re.findall(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())[0]) << 10


def _peak_bytes(step: Step, device: str) -> int:
    """The most memory that a step adds, which includes what pipe keeps for the next."""
    if device == "cpu":
        ctypes.CDLL(None).malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")  # Starts the peak again from here.
        before = _resident("VmRSS")
        step()
        return _resident("VmHWM") - before
    pool = pipe.Target("cuda")._open().pool
    for _ in range(2):  # The first only releases what calls have parked.
        pool.trim(0)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    step()
    return torch.cuda.max_memory_allocated() - before + pool.idle_bytes


def check(name: str, found: list[Any], expected: list[Any]) -> None:
    """A place that rounds into the next pixel has quite another slope, so a few values may be far off."""
    for ours, theirs in zip(found, expected, strict=True):
        wrong = ~((ours - theirs).abs() <= 1e-3 * theirs.abs().max())
        assert wrong.float().mean() <= 1e-3, f"{name}: {wrong.sum()} of {wrong.numel()} values differ"


def contenders(name: str, device: str, batch: int, side: int, compiles: bool) -> dict[str, Step]:
    torch.manual_seed(0)
    output, in_torch, inputs = LAYERS[name](batch, side)
    inputs = [each.detach().to(device).requires_grad_(each.requires_grad) for each in inputs]
    layers = {"pipe": pipe.torch.function(output, device, axes="reversed"), "eager": in_torch}
    # With its own choice of layouts, PyTorch fails an assertion in the gradient of the pyramid's padding.
    options = {"layout_optimization": False} if name == "pyramid" else None
    layers |= {"compiled": torch.compile(in_torch, dynamic=False, options=options)} if compiles else {}
    adjoint = torch.rand((batch, 3, side, side) if output.dimensions() else (), device=device)
    return {label: partial(_step, layer, inputs, adjoint) for label, layer in layers.items()}


def fill_cache(name: str, device: str, batch: int, side: int) -> None:
    """Builds pipe's code, so that the compiler's memory does not count in another process's peak."""
    contenders(name, device, batch, side, False)["pipe"]()


def measure(name: str, device: str, batch: int, side: int, compiles: bool) -> tuple[dict[str, str], float]:
    torch.backends.cudnn.allow_tf32, torch.backends.cudnn.benchmark = False, True
    if (
        device == "cpu"
    ):  # pipe keeps its scratch memory, so its first full step is measured, after a tiny one.
        contenders("warp", device, 1, 32, False)["pipe"]()
    steps = contenders(name, device, batch, side, compiles)
    peaks = {"pipe": _peak_bytes(steps["pipe"], device)}
    for label in list(steps)[1:]:
        check(f"{name} beside {label} PyTorch", steps["pipe"](), steps[label]())
        peaks[label] = _peak_bytes(steps[label], device)
    ms = best_ms(steps, 3, 0.05)
    peer = min(list(steps)[1:], key=ms.__getitem__)
    row = {"layer": name} | {label: report.figure(time) for label, time in ms.items()}
    row |= {"speed": report.ratio(ms[peer] / ms["pipe"]), "pipe MiB": f"{peaks['pipe'] / 2**20:.0f}"}
    return row | {"its MiB": f"{peaks[peer] / 2**20:.0f}"}, ms[peer] / ms["pipe"]
