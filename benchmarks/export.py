"""Times exported code beside the JIT: `python -m benchmarks.export [--target T]... [NAME]...`.

Both go from an interleaved array in host memory to another that exists already, and both are called from
Python. The export's results must agree with the JIT's.
"""

import argparse
import ctypes
import json
import statistics
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

import pipe
from benchmarks import workloads
from benchmarks.export_types import buffer_like
from benchmarks.timing import best_ms
from tests.tolerances import EXAMPLES

TARGETS = {"cpu": "cpu", "opencl": "opencl", "opengl": pipe.Target("opengl", glsl="300 es")}
USUAL_NAMES = {
    "cpu": ["blur", "sharpen", "unsharp", "harris", "hist", "bilateral_grid"],
    "opencl": ["blur", "harris", "hist"],
    "opengl": ["blur", "sharpen", "harris"],
}


@contextmanager
def exported(
    func: pipe.Func, target: str, arrays: list[np.ndarray], cpu_threads: int = 0
) -> Iterator[Callable[[], str]]:
    """A call of an export on these inputs and output, which gives the name of the variant that ran."""
    with tempfile.TemporaryDirectory() as place:
        folder = Path(place)
        pipe.export(func, folder, TARGETS[target], name="job")
        sources = ["job.c", *folder.glob("*.o"), "-pthread", "-ldl", "-lm"]
        subprocess.run(["cc", "-O2", "-shared", "-fPIC", "-o", "job.so", *sources], cwd=folder, check=True)
        library = ctypes.CDLL(str(folder / "job.so"))
    library.job_error.restype = library.job_variant.restype = ctypes.c_char_p
    context, buffers = ctypes.c_void_p(), list(map(buffer_like, arrays))
    *inputs, output = map(ctypes.byref, buffers)

    def call() -> str:
        if library.job_run(context, *inputs, None, output):
            raise RuntimeError(library.job_error(context).decode())
        return library.job_variant(context).decode()

    options = ctypes.byref(ctypes.c_int(cpu_threads)) if cpu_threads else None  # their only member
    library.job_create(ctypes.byref(context), options)
    library.job_shape(context, *inputs, None, output)  # An output may not start at 0.
    for buffer, array in zip(buffers, arrays):
        buffer.host = array.ctypes.data
    try:
        yield call
    finally:
        library.job_destroy(context)


def measure(name: str, target: str, size: tuple[int, int]) -> dict[str, object]:
    images = workloads.inputs(name, size, planar=False)
    run = pipe.compile(workloads.load(name, pipe), TARGETS[target])
    theirs = run(*images)
    ours = np.zeros_like(theirs)
    with exported(workloads.load(name, pipe), target, [*images, ours]) as call:
        variant = call()
        EXAMPLES[name].check(ours, theirs, f"the export and the JIT of {name}")
        if target not in run.placement.values() or variant == "fallback":
            raise RuntimeError(f"{name} did not run on {target}")
        times = best_ms({"jit": lambda: run(*images, out=theirs), "export": call})
    return {
        "name": name,
        "target": target,
        "variant": variant,
        **times,
        "speed": times["jit"] / times["export"],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help="examples that take an image")
    parser.add_argument("--target", action="append", choices=TARGETS)
    parser.add_argument("--size", default="1920x1080", metavar="WxH")
    parser.add_argument("--json", type=Path, metavar="FILE", help="write the figures here too")
    arguments = parser.parse_args()
    width, height = map(int, arguments.size.split("x"))
    rows = []
    print("| Target | Pipeline | Variant | JIT (ms) | Export (ms) | Export's speed |\n" + "| --- " * 6 + "|")
    for target in arguments.target or TARGETS:
        for name in arguments.names or USUAL_NAMES[target]:
            rows.append(measure(name, target, (width, height)))
            line = "| {target} | {name} | {variant} | {jit:.2f} | {export:.2f} | {speed:.2f}x |"
            print(line.format(**rows[-1]), flush=True)
    for target in arguments.target or TARGETS:
        mean = statistics.geometric_mean(row["speed"] for row in rows if row["target"] == target)
        print(f"{target}: {mean:.2f}x as a geometric mean")
    if arguments.json:
        arguments.json.write_text(json.dumps(rows, indent=2))


if __name__ == "__main__":
    main()
