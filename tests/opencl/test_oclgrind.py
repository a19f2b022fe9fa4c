"""Generated kernels under Oclgrind, which sees the races and stray reads that a CPU driver hides."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = """
import sys
import pipe
from benchmarks import workloads
from tests.tolerances import EXAMPLES

for name in sys.argv[1:]:
    output = workloads.load(name, pipe)
    run = pipe.compile(output, pipe.Target("opencl", device="Oclgrind"))
    reference = pipe.compile(output, "reference")
    calls = [(workloads.inputs(name, (21, 13), planar=False), None)]
    if name in ("sharpen", "blur", "unsharp", "harris"):
        # A corner of a large image runs the code for large images.
        calls.append((workloads.inputs(name, (1100, 1000), planar=False), [70, 19]))
    for images, size in calls:
        EXAMPLES[name].check(run(*images, size=size), reference(*images, size=size))
        assert "opencl" in run.placement.values(), name
"""
RACE = """
import numpy as np
import pipe
kernel = pipe.opencl.Kernel("kernel void k(global int *a) { a[0] = get_global_id(0); }", "k")
kernel(4, a=np.zeros(1, np.int32))
"""


def findings(tmp_path, code, *arguments):
    """Oclgrind exits with 0 whatever it finds, so its log is what counts."""
    if not shutil.which("oclgrind"):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("oclgrind is not installed")
    log = tmp_path / "log"
    command = [
        "oclgrind",
        "--data-races",
        "--check-api",
        "--log",
        log,
        sys.executable,
        "-c",
        code,
        *arguments,
    ]
    subprocess.run(command, check=True, cwd=Path(__file__).parents[2])
    return log.read_text()


def test_it_sees_a_race(tmp_path):
    assert "data race" in findings(tmp_path, RACE)


def test_the_examples_are_clean(tmp_path):
    names = ["sharpen", "blur", "unsharp", "harris", "hist", "iir_blur", "bilateral_grid"]
    assert findings(tmp_path, EXAMPLES, *names) == ""


def test_the_techniques_for_real_gpus_are_clean(tmp_path):
    code = "from tests.opencl.techniques import *\nfor each in TECHNIQUES: check(each, [(19, 37)])"
    assert findings(tmp_path, code) == ""
