"""Each example, exported by the name of a processor, is made of that processor's vectors and is right."""

import os
import platform
import re

import pytest

import pipe
from benchmarks import workloads
from pipe.backends.cpu.machine import host
from pipe.export.choices import _Chooser
from tests.export.running import Job, shell
from tests.tolerances import EXAMPLES

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="its tools are for an x86 host")

SIZE = (301, 45)  # wide enough for the loops that are clear of the edges
FULL_WIDTH = {
    "x86-64-linux-avx2": r"%ymm",
    "x86-64-linux-avx512": r"%zmm",
    "arm-64-linux": r"\bv\d+\.(16b|8h|4s|2d)",
}
ARITHMETIC = re.compile(r"\tv?[pfsu]?(i?mul|add|sub|n?madd|ml[as]|min|max)")
SLOW_TO_BUILD = ("local_laplacian", "stencil_chain", "interpolate", "camera")
"""The host's own vectors are tested on these anyway, so only PIPE_TEST_EVERYTHING=1 exports them."""
CASES = [
    (name, target)
    for name in workloads.NAMES
    for target in FULL_WIDTH
    if name not in SLOW_TO_BUILD or os.environ.get("PIPE_TEST_EVERYTHING")
]


@pytest.fixture(autouse=True)
def only_the_variant_in_use(monkeypatch, name):
    """Building the others would take five times as long."""
    place = 1 if name == "interpolate" else 0  # It takes four channels.
    monkeypatch.setattr(_Chooser, "for_kernels", lambda self: self._add(*[*self._by_layout.items()][place]))


def tools_for(target):
    """None where nothing can run it: QEMU has no AVX-512."""
    if target.startswith("arm"):
        return "aarch64-linux-gnu-gcc", "qemu-aarch64"
    if target.endswith("avx512"):
        return ("cc",) if "avx512bw" in host().features else None
    return ("cc",) if "avx2" in host().features else ("cc", "qemu-x86_64", "-cpu", "max")


@pytest.mark.parametrize(("name", "target"), CASES)
def test_an_example_is_vectorized_and_right(name, target, tmp_path):
    output, tolerance = workloads.load(name, pipe), EXAMPLES[name]
    if tools := tools_for(target):
        images = workloads.inputs(name, SIZE, planar=False)
        params = {"width": SIZE[0], "height": SIZE[1]} if name == "mandelbrot" else {}
        with Job(output, tmp_path, target, tools=tools, strict=tolerance.strict) as job:
            tolerance.check(job(*images, **params), pipe.compile(output, "reference")(*images, **params))
    else:
        pipe.export(output, tmp_path, target, name="job", strict=tolerance.strict)

    objdump = "aarch64-linux-gnu-objdump" if target.startswith("arm") else "objdump"
    code = shell(objdump, "-d", "--no-show-raw-insn", tmp_path / "job_kernels.o").splitlines()
    arithmetic = [line for line in code if ARITHMETIC.search(line)]
    wide = [line for line in arithmetic if re.search(FULL_WIDTH[target], line)]
    assert wide
