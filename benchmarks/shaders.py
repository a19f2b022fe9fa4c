"""python -m benchmarks.shaders: the opengl target against a hand-written moderngl script, array to array."""

import argparse
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np

import pipe
from tests.tolerances import EXACT, ONE_STEP

from . import workloads
from .moderngl_script import Script, Step

ROUNDS = 10


def filters() -> dict[str, pipe.Func]:
    x, y, c = pipe.vars("x y c")
    edge = pipe.BoundaryConditions.repeat_edge(pipe.ImageParam(pipe.UInt(8), 3, "src"))
    wide, rows, blur, sobel, sharpen = pipe.funcs("wide rows blur sobel sharpen")
    wide[x, y, c] = pipe.i16(edge[x, y, c])

    rows[x, y, c] = wide[x - 1, y, c] + wide[x, y, c] + wide[x + 1, y, c]
    blur[x, y, c] = pipe.u8((rows[x, y - 1, c] + rows[x, y, c] + rows[x, y + 1, c] + 4) // 9)

    weights = {-1: 1, 0: 2, 1: 1}
    dx = pipe.f32(sum(w * (wide[x + 1, y + i, c] - wide[x - 1, y + i, c]) for i, w in weights.items()))
    dy = pipe.f32(sum(w * (wide[x + i, y + 1, c] - wide[x + i, y - 1, c]) for i, w in weights.items()))
    sobel[x, y, c] = pipe.u8_sat(pipe.sqrt(dx * dx + dy * dy) + 0.5)

    around = wide[x - 1, y, c] + wide[x + 1, y, c] + wide[x, y - 1, c] + wide[x, y + 1, c]
    sharpen[x, y, c] = pipe.u8_sat(5 * wide[x, y, c] - around)
    return {"box blur": blur, "Sobel": sobel, "sharpen": sharpen}


def _best_ms(contenders: Mapping[str, Step], clock: Callable[[], float], rounds: int) -> dict[str, float]:
    """They take turns, so that a slow spell of the machine falls on all."""
    best = dict.fromkeys(contenders, float("inf"))
    for _ in range(rounds):
        for name, call in contenders.items():
            start = clock()
            call()
            best[name] = min(best[name], (clock() - start) * 1000)
    return best


def _in_turn(*steps: Step) -> None:
    for step in steps:
        step()


def _tuned(steps: Sequence[Mapping[str, Step]], clock: Callable[[], float]) -> tuple[list[str], Step]:
    """The best way for each step, timed within whole calls, since a driver may put work off."""
    chosen = [next(iter(ways)) for ways in steps]

    def call(names: Sequence[str]) -> Step:
        return partial(_in_turn, *(ways[name] for ways, name in zip(steps, names)))

    for i, ways in enumerate(steps):
        ms = _best_ms({way: call([*chosen[:i], way, *chosen[i + 1 :]]) for way in ways}, clock, 5)
        chosen[i] = min(ms, key=ms.__getitem__)
    return chosen, call(chosen)


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.shaders", description=__doc__)
    parser.add_argument("--size", default="4000x3000", metavar="WxH")
    parser.add_argument("--glsl", choices=["100", "300 es", "330"], default="330", help="pipe's dialect")
    parser.add_argument("--cpu-time", action="store_true", help="for a software driver on a busy machine")
    options = parser.parse_args(arguments)
    clock = time.process_time if options.cpu_time else time.perf_counter
    width, height = map(int, options.size.split("x"))
    (image,) = workloads.inputs("sharpen", (width, height), planar=False)
    ours, theirs = np.zeros_like(image), np.zeros_like(image)

    # Both work in pipe's headless context, so they are sure to have the same device.
    target = pipe.Target("opengl", glsl=options.glsl)
    context = target._open().context
    print(f"{context.name}, {options.size} RGB, GLSL {options.glsl}; best of {ROUNDS}, in ms\n")
    print("| filter | pipe | moderngl | moderngl / pipe | its upload, fetch and download |")
    print("| --- | --- | --- | --- | --- |")
    with context.entered():
        script = Script(context.ctx, image, theirs)
        for name, output in filters().items():
            run = pipe.compile(output, target)
            run(image, out=ours)
            if "cpu" in run.placement.values():
                raise AssertionError(f"a stage of {name} ran on the CPU: {run.placement}")
            ways, by_hand = _tuned([script.uploads(), script.draws(name), script.downloads()], clock)
            ours[:] = theirs[:] = 0
            calls = {"pipe": partial(run, image, out=ours), "script": by_hand}
            ms, expected = _best_ms(calls, clock, ROUNDS), pipe.compile(output, "cpu")(image)
            (ONE_STEP if name == "Sobel" else EXACT).check(ours, expected, f"{name} on opengl and on cpu")
            ONE_STEP.check(theirs, expected, f"{name} by the script and on cpu")
            print(
                f"| {name} | {ms['pipe']:.1f} | {ms['script']:.1f} | {ms['script'] / ms['pipe']:.2f} "
                f"| {'; '.join(ways)} |"
            )
    return 0


if __name__ == "__main__":
    sys.exit(main())
