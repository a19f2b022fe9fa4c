"""`pipe.iterate` beside a Python loop that calls the same step with `out=`. Results are checked."""

import argparse
import os
import tempfile
import time
from functools import partial
from unittest.mock import patch

import numpy as np

import pipe
from tests.tolerances import LOOPS

from . import images
from .__main__ import _size
from .report import markdown
from .timing import Clock, best_ms

x, y = pipe.vars("x y")
repeat_edge, NEAR = pipe.BoundaryConditions.repeat_edge, ((-1, 0), (1, 0), (0, -1), (0, 1))


def diffusion(state, src):
    """Smooths, while it pulls the image back towards the input."""
    e, new = repeat_edge(state[0]), pipe.Func("heat")
    new[x, y] = 0.2 * (sum(e[x + i, y + j] for i, j in NEAR) + src[x, y])
    return [new]


def perona_malik(state, src):
    e, new = repeat_edge(state[0]), pipe.Func("smoothed")
    changes = [e[x + i, y + j] - e[x, y] for i, j in NEAR]
    new[x, y] = e[x, y] + 0.2 * sum(d / (1 + 400 * d * d) for d in changes)
    return [new]


def total_variation(state, src):
    """The step of examples/loops/total_variation.py, on a grey image."""
    across, down = (pipe.BoundaryConditions.constant_exterior(part, 0) for part in state)
    image, news = pipe.Func("image"), pipe.funcs("across down")
    image[x, y] = src[x, y] + across[x - 1, y] - across[x, y] + down[x, y - 1] - down[x, y]
    e = repeat_edge(image, [(0, src.width()), (0, src.height())])
    dx, dy = e[x + 1, y] - e[x, y], e[x, y + 1] - e[x, y]
    shrink = 1 / (1 + 2.5 * pipe.sqrt(dx * dx + dy * dy))
    for new, old, slope in zip(news, state, (dx, dy)):
        new[x, y] = (old[x, y] - 0.25 * slope) * shrink
    return list(news)


STEPS = {step.__name__: (step, n) for step, n in ((diffusion, 1), (perona_malik, 1), (total_variation, 2))}


def _image(name: str) -> pipe.ImageParam:
    return pipe.ImageParam(pipe.Float(32), 2, name)


def looped(name: str, steps: int, target: pipe.Target) -> pipe.Executable:
    (step, states), src = STEPS[name], _image("src")
    return pipe.compile(pipe.iterate(lambda state, _: step(state, src), (src,) * states, steps), target)


def python_loop(name: str, steps: int, target: pipe.Target, image, buffers):
    """Gives a function that runs the steps. Several states are one Tuple, so that one pass computes them."""
    (step, states), src, together = STEPS[name], _image("src"), pipe.Func("together")
    olds = [_image(f"old{k}") for k in range(states)]
    together[x, y] = [new[x, y] for new in step(olds, src)]
    run = pipe.compile([together], target)
    fixed = [image] * (len(run.inputs) - states)

    def call():
        state = [image] * states
        for i in range(steps):
            state = run(*fixed, *state, out=buffers[i % 2])
        return state

    return call


def _first_result_seconds(name: str, steps: int, target: pipe.Target, image, wait) -> float:
    """The time to compile, with an empty cache: that of a first call, less that of a second."""
    with tempfile.TemporaryDirectory() as cache, patch.dict(os.environ, PIPE_CACHE_DIR=cache):
        start, run = time.perf_counter(), looped(name, steps, target)
        wait(run(image))
        middle = time.perf_counter()
        wait(run(image))
        return 2 * middle - start - time.perf_counter()


def measure(name: str, steps: int, target: pipe.Target, size: images.Size, clock: Clock) -> dict[str, str]:
    put = np.asarray if target.name == "cpu" else partial(pipe.to_device, target=target)
    grey = images.unit(images.photo(size)[..., 1])
    image, states = put(grey), STEPS[name][1]
    buffers = [tuple(put(np.empty_like(grey)) for _ in range(states)) for _ in range(3)]

    def wait(results):
        return target.name == "cpu" or results[0].wait()

    built = [_first_result_seconds(name, count, target, image, wait) for count in (2, steps)]
    run, python = looped(name, steps, target), python_loop(name, steps, target, image, buffers)
    for ours, theirs in zip(run(image), python()):
        LOOPS["benchmark"].check(np.asarray(ours), np.asarray(theirs), "iterate and the Python loop")
    assert set(run.placement.values()) <= {target.name, "inline"}
    calls = {"iterate": lambda: wait(run(image, out=buffers[2])), "python": lambda: wait(python())}
    ms = best_ms(calls, clock=clock)
    return {
        "step": name,
        "compile 2, s": f"{built[0]:.2f}",
        f"compile {steps}, s": f"{built[1]:.2f}",
        "Python loop, ms": f"{ms['python']:.2f}",
        "iterate, ms": f"{ms['iterate']:.2f}",
        "speed-up": f"{ms['python'] / ms['iterate']:.2f}x",
    }


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.loops", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(STEPS)} (default: all)")
    parser.add_argument("--target", choices=["cpu", "cuda", "opencl"], default="cpu")
    parser.add_argument("--size", type=_size, metavar="WxH", help="default: 1920x1080, or 512x512 on a GPU")
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument(
        "--cpu-time", action="store_true", help="on cpu, count one thread's time on a processor"
    )
    options = parser.parse_args(argv)
    target = pipe.Target(options.target, threads=1 if options.cpu_time else None)
    clock = time.process_time if options.cpu_time else time.perf_counter
    if options.target != "cpu":  # Drivers keep caches of their own.
        os.environ.update(CUDA_CACHE_DISABLE="1", POCL_KERNEL_CACHE="0")
    size = options.size or ((1920, 1080) if options.target == "cpu" else (512, 512))
    looped("diffusion", 3, target)(np.zeros((9, 9), np.float32))  # Loads the compiler.
    print(f"{options.steps} steps on {options.target}, at {size[0]}x{size[1]}\n")
    print(markdown([measure(name, options.steps, target, size, clock) for name in options.names or STEPS]))


if __name__ == "__main__":
    main()
