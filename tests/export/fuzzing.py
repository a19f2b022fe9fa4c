"""Runs the fuzzer's random pipelines through export: `python -m tests.export.fuzzing KIND FIRST COUNT`."""

import sys
import tempfile
import traceback
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import numpy as np

import pipe
from tests.export.running import Given, Job, own_context
from tests.fuzz.checking import define
from tests.fuzz.schedules import random_case

KINDS = {"cpu": ("cpu", "cpu"), "opencl": ("opencl", "opencl"), "portable": ("cpu", "opencl")}
"""The target that a case is made for, and the one that it is exported for."""
KINDS |= {glsl: ("opengl", pipe.Target("opengl", glsl=glsl)) for glsl in ("100", "300 es", "330")}


def check(seed, kind, folder):
    """Gives the devices that the stages ran on, which are none if the schedule was refused."""
    made_for, target = KINDS[kind]
    case = random_case(seed, made_for)
    names, devices = define(case), set()
    exec(case.expectation(), names)

    def compile(outputs, _, strict, schedule=None):
        schedule = "manual" if kind == "portable" else schedule
        options = {"strict": strict, "schedule": schedule}
        if made_for == "opengl":
            options |= own_context(kind) | {"options": f".max_texture_size={[0, 8, 20][seed % 3]}"}
        job = stack.enter_context(Job(outputs, folder, target, **options))
        inputs = [names[spec["name"]]._source.default for spec in job.manifest["inputs"]]
        taken = {spec["name"] for spec in job.manifest["params"]}

        def run(size, origin, out=None, **params):
            like = pipe.compile(outputs, "reference")(size=size, origin=origin, **params)
            origins = [start for func, start in zip(outputs, origin) for _ in func.types()]
            out = out or [np.ones_like(array) for array in like]
            values = {name: value for name, value in params.items() if name in taken}
            job(*inputs, out=[Given(*pair) for pair in zip(out, origins)], **values)
            served = (each for each in job.manifest["variants"] if each["name"] == job.variant)
            devices.update(*(each["placement"].values() for each in served))
            return out

        return run

    with ExitStack() as stack:
        names["pipe"] = SimpleNamespace(**vars(pipe) | {"compile": compile, "opencl": pipe.opencl})
        try:
            exec(case.trial(), names)
        except pipe.ScheduleError:
            if not case.directives:
                raise
    return devices


if __name__ == "__main__":
    kind, first, count = sys.argv[1], *map(int, sys.argv[2:])
    failures, used = 0, Counter()
    for seed in range(first, first + count):
        with tempfile.TemporaryDirectory() as folder:
            try:
                used.update(check(seed, kind, Path(folder)))
            except Exception:
                failures += 1
                print(f"seed {seed}:", traceback.format_exc(limit=-2)[:1500], flush=True)
    print(f"cases with a stage on each device: {dict(used)}")
    sys.exit(f"{failures} of {count} failed" if failures else 0)
