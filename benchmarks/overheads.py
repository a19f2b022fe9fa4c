"""What is paid beside the kernels, on the CPU: the first result, a call on a tiny image, and memory.

Every result is checked. The peer is Halide, and the memory figures need Linux.
"""

import argparse
import multiprocessing
import os
import re
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from unittest import mock

import numpy as np

import pipe
from tests.tolerances import EXAMPLES

from . import halide_times, workloads
from .report import markdown
from .timing import best_ms

Row = dict[str, str]

_STENCILS = ("blur", "sharpen", "stencil_chain")
_SIZES = {12: (4000, 3000), 120: (12_000, 10_000)}


def _new_process(way: str, name: str, folder: Path) -> tuple[np.ndarray, np.ndarray]:
    """The result, and the seconds to it from just before the import and from the start of the process."""
    # An installed package has its bytecode, which a checkout may not.
    own = {"PIPE_CACHE_DIR": str(folder / name), "PYTHONPYCACHEPREFIX": str(folder / "bytecode")}
    environment = os.environ | own | {"PYTHONDONTWRITEBYTECODE": ""}
    command, launched = [sys.executable, "-m", "benchmarks.first_result", way, name, folder], time.time()
    start, end = map(float, subprocess.check_output(command, env=environment).split()[-2:])
    return np.load(folder / "out.npy"), np.array([end - start, end - launched])


def _first_seconds(name: str, folder: Path) -> dict[str, np.ndarray]:
    (image,) = workloads.inputs(name)
    np.save(folder / "in.npy", np.moveaxis(image, -1, 0) if image.ndim == 3 else image)
    ways = {"by_hand": "by_hand", "mullapudi": "mullapudi", "cold": "pipe", "warm": "pipe"}
    runs = {key: _new_process(way, name, folder) for key, way in ways.items()}
    for key, (result, _) in runs.items():
        EXAMPLES[name].check(result, runs["by_hand"][0], f"{key} and Halide by hand")
    return {key: seconds for key, (_, seconds) in runs.items()}


def _ratio(ratio: float) -> str:
    return f"{ratio:.2f}x" + (" (loss)" if ratio < 1 else "")


def first_results(names: list[str]) -> Iterator[Row]:
    """Seconds in a new process, from before the import to the first result, at 1536x2560."""
    with tempfile.TemporaryDirectory() as text:
        folder = Path(text)
        _first_seconds("blur", folder)  # Writes the bytecode, and brings the libraries into memory.
        (folder / "blur").rename(folder / "unused")
        times = [_first_seconds(name, folder) for name in names]
    for name, each in zip(names, times):
        cold, mullapudi, warm, by_hand = (each[key][0] for key in ("cold", "mullapudi", "warm", "by_hand"))
        yield {
            "example": name,
            "cold cache": f"{cold:.2f}",
            "Halide, Mullapudi2016": f"{mullapudi:.2f}",
            "cold speed": _ratio(mullapudi / cold),
            "warm cache": f"{warm:.2f}",
            "Halide, by hand": f"{by_hand:.2f}",
            "warm speed": _ratio(by_hand / warm),
        }
    for i, title in enumerate(["geometric mean", "with the start of Python and NumPy"]):
        cold = geometric_mean(each["mullapudi"][i] / each["cold"][i] for each in times)
        warm = geometric_mean(each["by_hand"][i] / each["warm"][i] for each in times)
        yield {"example": title, "cold speed": _ratio(cold), "warm speed": _ratio(warm)}


def tiny_calls() -> Iterator[Row]:
    """Microseconds for a warm call of blur on 16x16 pixels. Halide's is vectorized, on one thread."""
    import halide as hl

    from . import halide_adapter

    images = workloads.inputs("blur", (16, 16))
    with halide_adapter.halide_arithmetic():
        peer = halide_adapter.compile(workloads.load("blur", halide_adapter), checks=False)

    def vectorize(stages: dict[str, hl.Func]) -> None:
        stages["output"].vectorize(hl.Var("x"), 8)

    peer.schedule(vectorize)
    on_buffers, expected = peer.prepare(*images)
    run, out = pipe.compile(workloads.load("blur", pipe), "cpu"), np.zeros_like(expected)
    calls = {
        "Halide's Callable, on arrays": partial(on_buffers.func, *images, expected),
        "Halide's Callable, on ready Buffers": on_buffers,
        "pipe, with out=": partial(run, *images, out=out),
        "pipe, allocating its result": partial(run, *images),
    }
    thousands = best_ms({title: partial(timeit.timeit, call, number=1000) for title, call in calls.items()})
    for result in (out, run(*images)):
        EXAMPLES["blur"].check(result, expected, "pipe and Halide")
    for title, microseconds in thousands.items():
        ratio = microseconds / min(list(thousands.values())[:2])
        yield {"call": title, "us": f"{microseconds:.2f}", "times Halide's best": f"{ratio:.1f}x"}


def _resident(field: str) -> int:
    return int(re.findall(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())[0]) << 10


def _at_size(name: str, size: tuple[int, int]) -> tuple[float, int, int]:
    """The best ms, the bytes held before the image is made, and the peak beyond those and the arrays."""
    (width, height), (part,) = size, workloads.inputs(name, (2000, 1000), planar=False)
    run = pipe.compile(workloads.load(name, pipe), "cpu")
    run(part, out=np.empty_like(run(part)))
    before = _resident("VmRSS")
    Path("/proc/self/clear_refs").write_text("5")  # Starts the peak again from here.
    image = np.empty((height, width, *part.shape[2:]), part.dtype)
    image.reshape(height // 1000, 1000, width // 2000, 2000, -1)[...] = part.reshape(1000, 1, 2000, -1)
    out = run(image)
    ms = best_ms({"pipe": partial(run, image, out=out)})["pipe"]
    beyond = _resident("VmHWM") - before - image.nbytes - out.nbytes
    reference = pipe.compile(workloads.load(name, pipe), "reference")
    for x, y in [(0, 0), (width // 2 - 32, height // 2 - 32), (out.shape[1] - 64, out.shape[0] - 64)]:
        expected = reference(image, size=[64, 64], origin=[x, y])
        EXAMPLES[name].check(out[y : y + 64, x : x + 64], expected, "pipe and its reference")
    return ms, before, beyond


def memory() -> Iterator[Row]:
    """Stencils at 120 megapixels: the process's peak beyond its input and output, and the time against 12."""
    for name in _STENCILS:
        spawning, sizes = multiprocessing.get_context("spawn"), [_SIZES[12], _SIZES[120], _SIZES[120]]
        with (
            tempfile.TemporaryDirectory() as cache,
            mock.patch.dict(os.environ, PIPE_CACHE_DIR=cache),
            ProcessPoolExecutor(1, spawning, max_tasks_per_child=1) as process,
        ):
            (small, *_), (*_, cold), (large, before, beyond) = process.map(partial(_at_size, name), sizes)
        yield {
            "example": name,
            "MB for the call": f"{beyond / 1e6:.0f}",
            "if it has to compile": f"{cold / 1e6:.0f}",
            "MB held before it": f"{before / 1e6:.0f}",
            "ms at 12": f"{small:.1f}",
            "ms at 120": f"{large:.1f}",
            "time": f"{large / small:.1f}x",
        }


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.overheads", description=__doc__)
    parser.add_argument("--only", choices=["first", "tiny", "memory"])
    parser.add_argument("--example", choices=list(halide_times.HALIDE_MS), action="append", help="for first")
    options = parser.parse_args(argv)
    parts = {
        "first": (first_results, [options.example or list(halide_times.HALIDE_MS)]),
        "tiny": (tiny_calls, []),
        "memory": (memory, []),
    }
    for key, (rows, arguments) in parts.items():
        if options.only in (None, key):
            print(f"{rows.__doc__}\n\n{markdown(list(rows(*arguments)))}\n", flush=True)


if __name__ == "__main__":
    main()
