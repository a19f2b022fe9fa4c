"""Time calls on PyTorch's CUDA tensors against PyTorch, torch.compile and CuPy. Results are checked."""

import argparse
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.nn import functional

import pipe
from pipe import filters
from tests.tolerances import EXACT, LONG_SUM, ONE_STEP

from . import gpu_peers, report
from .everyday_filters import FILTERS
from .gpu_filters import check_peer
from .plain import JOBS
from .timing import best_ms

Call = Callable[[], Any]
Row = dict[str, str]

_CALLS = 300
_PLAIN: dict[str, Callable[..., Any]] = {
    "maximum_u8": torch.amax,
    "maximum_f32": torch.amax,
    "argmax_u8": torch.argmax,
    "argmax_f32": torch.argmax,
    "sum_f32": torch.sum,
    "channel_sums": lambda a: a.sum((0, 1), dtype=torch.int32),
    "squared_error": lambda a, b: (a.int() - b).square().sum(),
    "stack_maximum": lambda a: a.amax(2),
    "product": torch.matmul,
    "product_transposed": lambda a, b: a @ b.T,
    "layer_64x56x56": partial(functional.conv2d, padding=1),
    "layer_256x14x14": partial(functional.conv2d, padding=1),
    "drop_alpha": lambda a: a[..., :3].contiguous(),
    "swap_channels": lambda a: a.flip(2),
    "turn_grey": lambda a: a.rot90(-1).contiguous(),
    "turn_rgb": lambda a: a.rot90(-1).contiguous(),
}
"""The plain jobs that PyTorch has a spelling for."""


def _noise(*shape: int) -> np.ndarray:
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


def _on_gpu(
    output: pipe.Func, arrays: list[np.ndarray], **options: Any
) -> tuple[partial[Any], list[Any], Any]:
    """Gives a call into preallocated tensors, its inputs, and what the CPU computes."""
    axes = options.pop("axes", None)
    expected, run = (
        pipe.compile(output, "cpu", axes=axes)(*arrays, **options),
        pipe.compile(output, axes=axes),
    )
    tensors = [torch.from_numpy(array).cuda() for array in arrays]
    parts = expected if isinstance(expected, tuple) else [expected]
    call = partial(run, *tensors, out=[torch.from_numpy(np.zeros_like(a)).cuda() for a in parts], **options)
    call()
    assert set(run.placement.values()) <= {"cuda", "inline"}, run.placement
    return call, tensors, expected


def _race(name: str, contenders: dict[str, Call]) -> Row:
    """Times a call and the wait for it. The first contender is pipe."""
    ms = best_ms({k: lambda f=f: (f(), torch.cuda.synchronize()) for k, f in contenders.items()}, 3, 0.03)
    ours, peer = ms.pop("pipe"), min(ms, key=ms.__getitem__)
    times = {"pipe ms": report.figure(ours), "quickest peer": peer, "its ms": report.figure(ms[peer])}
    return {"job": name, **times, "speed": f"{ms[peer] / ours:.2f}x"}


def calls(_: bool) -> Iterator[Row]:
    """The host's time for a warm call on a small image."""
    tensor = torch.from_numpy(array := _noise(64, 64, 3)).cuda()
    run, image = pipe.compile(filters.box(pipe.ImageParam(np.uint8, 3))), pipe.to_device(array, "cuda")
    ways = {
        "device images, into out": partial(run, image, out=run(image)),
        "tensors, into out": partial(run, tensor, out=torch.empty_like(tensor)),
        "device images, a new result": partial(run, image),
        "tensors, a new result": partial(run, tensor),
        "tensors, a new result as a tensor": lambda: torch.from_dlpack(run(tensor)),
        "PyTorch's own bitwise_not": tensor.bitwise_not,
    }
    for name, call in ways.items():
        times = []
        for _round in range(30):
            torch.cuda.synchronize()
            start = time.perf_counter()
            for _call in range(_CALLS):
                call()
            times.append((time.perf_counter() - start) / _CALLS)
        yield {"call": name, "microseconds": report.figure(min(times) * 1e6)}


def box(_: bool) -> Iterator[Row]:
    """A 3x3 box on 8K RGB."""
    call, (tensor,), expected = _on_gpu(filters.box(pipe.ImageParam(np.uint8, 3)), [_noise(4320, 7680, 3)])
    EXACT.check(call().cpu().numpy(), expected, "cuda and cpu")
    yield _race("box", {"pipe": call, "a copy": partial(torch.empty_like(tensor).copy_, tensor)})


def scatter(_: bool) -> Iterator[Row]:
    """Sums 1080p of floats into bins that are chosen at random."""
    rng, x = np.random.default_rng(0), pipe.Var("x")
    for bins in (256, 65536, 1080 * 1920):
        places, values = pipe.ImageParam(np.int32, 2), pipe.ImageParam(np.float32, 2)
        r, sums = pipe.RDom(values), pipe.Func("sums")
        sums[x] = 0.0
        sums[pipe.clamp(places[r.x, r.y], 0, bins - 1)] += values[r.x, r.y]
        arrays = [rng.integers(0, bins, (1080, 1920), np.int32), rng.random((1080, 1920), np.float32)]
        call, tensors, expected = _on_gpu(sums.bound(x, 0, bins), arrays)
        np.testing.assert_allclose(call().cpu().numpy(), expected, LONG_SUM)
        out, flat = torch.zeros(bins, device="cuda"), [tensor.view(-1) for tensor in tensors]
        yield _race(
            f"{bins} bins", {"pipe": call, "index_add_": lambda o=out, f=flat: o.zero_().index_add_(0, *f)}
        )


def everyday(compiles: bool) -> Iterator[Row]:
    """The everyday filters on 4000x3000 RGB."""
    libraries = gpu_peers.libraries(image := _noise(3000, 4000, 3))
    for name, case in FILTERS.items():
        call, _, expected = _on_gpu(case.ours(pipe.ImageParam(np.uint8, 3)), [image])
        # The chain's gamma stretches a difference of one step to twenty.
        (check_peer if name == "chain" else lambda label, *pair: ONE_STEP.check(*pair, label))(
            name, call().cpu().numpy(), expected
        )
        contenders = {"pipe": call}
        for library, (spellings, _, fetch) in libraries.items():
            ways = {f"{library} {i}": way for i, way in enumerate(spellings.get(name, ()))}
            if compiles and library == "PyTorch" and ways:
                ways["torch.compile"] = torch.compile(spellings[name][-1])
            for label, way in ways.items():
                check_peer(f"{name} on {label}", fetch(way()), expected)
            contenders |= ways
        yield _race(name, contenders)


def plain(compiles: bool) -> Iterator[Row]:
    """The plain jobs, in Float(32) with no tensor cores."""
    torch.backends.cudnn.allow_tf32, torch.backends.cudnn.benchmark = False, True
    for name, spelling in _PLAIN.items():
        job = JOBS[name]()
        call, tensors, _ = _on_gpu(job.output, job.images, axes=job.axes, **job.keywords)
        job.check(tuple(result.cpu().numpy() for result in call.keywords["out"]), next(iter(job.peers)))
        contenders = {"pipe": call, "PyTorch": partial(spelling, *tensors)}
        if compiles:
            contenders["torch.compile"] = partial(torch.compile(spelling, dynamic=False), *tensors)
        for each in contenders.values():
            each()
        yield _race(name, contenders)


TABLES = {table.__name__: table for table in (calls, box, scatter, everyday, plain)}


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.tensors", description=__doc__)
    parser.add_argument("--only", choices=TABLES, nargs="+", default=list(TABLES))
    parser.add_argument("--quick", action="store_true", help="leave out torch.compile")
    options = parser.parse_args(argv)
    print(f"On {pipe.Target('cuda').device_name}; best times, with the data there.")
    for table in map(TABLES.__getitem__, options.only):
        print(f"\n{table.__doc__}\n\n{report.markdown(list(table(not options.quick)))}", flush=True)
    return 0


if __name__ == "__main__":
    sys.exit(main())
