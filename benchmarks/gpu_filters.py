"""Time 8-bit filters on OpenCL against CuPy, PyTorch and a copy on the device. Results are checked."""

import argparse
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pyopencl as cl

import pipe
from pipe import filters
from tests.tolerances import EXACT, ONE_STEP

from . import gpu_peers, report
from .__main__ import _size
from .everyday_filters import FILTERS, GAMMA, GAMMA_TABLE, SATURATE, graded
from .timing import best_ms

_PROFILED_CALLS = 30
_BORDER = 4
_PEERS_MEAN_ERROR = 3
"""They truncate where `pipe` rounds, some of them twice, and they treat the edges in their own ways."""

Filter = Callable[[pipe.ImageParam], pipe.Func]


def _each_value(formula: Callable[[pipe.Expr], pipe.Expr]) -> Filter:
    def build(src: pipe.ImageParam) -> pipe.Func:
        x, y, c = pipe.vars("x y c")
        output = pipe.Func("output")
        output[x, y, c] = formula(src[x, y, c])
        return output

    return build


LIGHT: dict[str, Filter] = {
    "invert": _each_value(lambda value: 255 - value),
    "gain": _each_value(lambda value: pipe.u8_sat(value * pipe.Param(pipe.Float(32), "gain", 1.2))),
    "threshold": lambda src: filters.threshold(src, 100),
    "table": FILTERS["table"].ours,
    "gamma": lambda src: filters.gamma(src, GAMMA),
    "colour matrix": lambda src: filters.colour_matrix(src, SATURATE),
    "grey": filters.grey,
    "box": filters.box,
}


def _noise(size: tuple[int, int]) -> np.ndarray:
    return np.random.default_rng(0).integers(0, 256, (size[1], size[0], 3), np.uint8)


def _on_device(
    build: Filter, image: np.ndarray, target: pipe.Target, is_checked: bool = True
) -> tuple[Callable[[], Any], np.ndarray]:
    """A call into a preallocated result, and that result, which is checked against the CPU's."""
    output = build(pipe.ImageParam(pipe.UInt(8), 3, "src"))
    expected, run = pipe.compile(output, "cpu")(image), pipe.compile(output, target)
    call = partial(run, pipe.to_device(image, target), out=pipe.to_device(~expected, target))
    result = np.asarray(call())
    if is_checked:
        ONE_STEP.check(result, expected, "opencl and cpu")
    assert set(run.placement.values()) <= {"opencl", "inline"}, run.placement
    return call, result


def _copier(queue: cl.CommandQueue, count: int) -> Callable[[], cl.Event]:
    source, destination = (cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, count) for _ in range(2))
    cl.enqueue_copy(queue, source, np.random.default_rng(0).integers(0, 256, count, np.uint8))
    return partial(cl.enqueue_copy, queue, destination, source)


def _device_ms(queue: cl.CommandQueue, work: Callable[[], object], ballast: Callable[[], object]) -> float:
    """By the device's clock. The ballast keeps it busy while the work is queued, so Python does not count."""
    times = []
    for _ in range(_PROFILED_CALLS):
        before = [ballast() for _ in range(3)][-1]
        work()
        after = cl.enqueue_marker(queue)
        queue.finish()
        times.append((after.profile.end - before.profile.end) / 1e6)
    return min(times)


def light_filters(size: tuple[int, int]) -> str:
    context, image, rows = pipe.opencl.queue().context, _noise(size), []
    queue = cl.CommandQueue(context, properties=cl.command_queue_properties.PROFILING_ENABLE)
    ballast = _copier(queue, image.nbytes)
    for name, build in LIGHT.items():
        call, result = _on_device(build, image, pipe.Target("opencl", context=queue))
        ours, copy = (
            _device_ms(queue, work, ballast)
            for work in (call, _copier(queue, (image.nbytes + result.nbytes) // 2))
        )
        rows.append(
            {
                "filter": name,
                "pipe ms": report.figure(ours),
                "copy ms": report.figure(copy),
                "of a copy's rate": f"{copy / ours:.0%}",
            }
        )
    return f"{size[0]}x{size[1]}, by the device's clock\n\n{report.markdown(rows)}"


def check_peer(label: str, got: np.ndarray, expected: np.ndarray) -> None:
    inside = (slice(_BORDER, -_BORDER),) * 2
    error = np.abs(got[inside].astype(np.int16) - expected[inside]).mean()
    if error > _PEERS_MEAN_ERROR:
        raise AssertionError(f"{label} is out by {error:.1f} on average")


def everyday_filters(size: tuple[int, int]) -> str:
    image, target, queue, rows = _noise(size), pipe.Target("opencl"), pipe.opencl.queue(), []
    libraries = gpu_peers.libraries(image)

    def waiting(call: Callable[[], object], wait: Callable[[], object]) -> Callable[[], object]:
        return lambda: (call(), wait())

    for name, case in FILTERS.items():
        call, expected = _on_device(case.ours, image, target, is_checked=name != "chain")
        if name == "chain":
            # The gamma would stretch a difference of one step to twenty, so it is checked in two parts.
            EXACT.check(
                expected, GAMMA_TABLE[_on_device(graded, image, target)[1]], "the chain and its parts"
            )
        copy = _copier(queue, (image.nbytes + expected.nbytes) // 2)
        contenders = {"pipe": lambda call=call: call().wait(), "copy": waiting(copy, queue.finish)}
        for library, (spellings, wait, fetch) in libraries.items():
            calls = {f"{library} {i}": waiting(each, wait) for i, each in enumerate(spellings.get(name, ()))}
            for label, each in calls.items():
                check_peer(f"{name} on {label}", fetch(each()[0]), expected)
            if calls:
                first = best_ms(calls, rounds=1)
                contenders[library] = calls[min(first, key=first.__getitem__)]
        ms = best_ms(contenders, rounds=2)
        row = {"filter": name} | {f"{label} ms": report.figure(time) for label, time in ms.items()}
        if peers := [ms[library] for library in libraries if library in ms]:
            row["speed vs the quicker"] = f"{min(peers) / ms['pipe']:.2f}x"
        rows.append(row | {"of a copy's rate": f"{ms['copy'] / ms['pipe']:.0%}"})
    return f"{size[0]}x{size[1]}, a call and the wait for it\n\n{report.markdown(rows)}"


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu_filters", description=__doc__)
    parser.add_argument("--only", choices=["light", "everyday"], help="one of the two tables")
    parser.add_argument("--size", type=_size, metavar="WxH", help="default: 7680x4320, then 4000x3000")
    options = parser.parse_args(argv)
    print(f"Interleaved 8-bit RGB on {pipe.Target('opencl').device_name}; best times, with the images there.")
    if options.only != "everyday":
        print(f"\n{light_filters(options.size or (7680, 4320))}", flush=True)
    if options.only != "light":
        print(f"\n{everyday_filters(options.size or (4000, 3000))}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
