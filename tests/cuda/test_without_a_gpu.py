"""NVRTC compiles the kernels, and the other tests in this folder run on the simulator."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import pipe
from benchmarks import workloads
from pipe.backends.cuda import CUDA, nvrtc
from pipe.backends.cuda.capabilities import ANY_GPU, CudaRenderer
from tests.cuda import simulator
from tests.export import pipelines
from tests.export.running import make, need
from tests.fuzz.checking import define
from tests.fuzz.families import any_case

HERE = Path(__file__).parent


class _Described:
    """A device that can only be compiled for."""

    name, backend = "described", CUDA

    def renderer(self, _):
        return CudaRenderer(ANY_GPU)


@pytest.fixture
def described(monkeypatch):
    monkeypatch.setattr(CUDA, "open", lambda _: _Described())


def compiled_kernels(run):
    sources = [text for text in run.source.values() if "__global__" in text]
    assert all(b".entry" in nvrtc.compiled(text, "compute_90", False) for text in sources)
    return len(sources)


@pytest.mark.parametrize("name", ["blur", "harris", "hist", "bilateral_grid", "iir_blur", "camera", "matmul"])
def test_the_examples_compile(name, described):
    assert compiled_kernels(pipe.compile(workloads.load(name, pipe), "cuda", axes=workloads.axes(name)))


def test_random_pipelines_compile(described):
    count = 0
    for seed in range(100, 130):
        case = any_case(seed, "cuda", "language")
        count += compiled_kernels(pipe.compile(define(case)["outputs"], "cuda", strict=case.strict))
    assert count >= 30


@pytest.mark.parametrize("exact", [False, True])
def test_floats_are_not_fused_or_flushed(exact):
    source = 'extern "C" __global__ void k(float *a) { a[0] = (a[1] * a[2] + a[3]) / a[4]; }'
    ptx = nvrtc.compiled(source, "compute_90", exact).decode()
    assert not re.search(r"fma|ftz", ptx) and "mul.rn" in ptx and ("div.rn" in ptx) == exact


def test_a_failed_build_has_its_log():
    with pytest.raises(pipe.DeviceError, match="could not build") as error:
        nvrtc.compiled("no such thing", "sm_90", False)
    assert "kernel.cu(1)" in error.value.log


def test_an_export_builds_with_no_toolkit(tmp_path):
    pipe.export(pipelines.blur(), tmp_path, "cuda")
    make(tmp_path, "-O0")
    assert all("__global__" in path.read_text() for path in tmp_path.glob("*.cu"))
    assert ".version 9.0" in (tmp_path / "blur.c").read_text()


@pytest.mark.parametrize(
    ("setup", "advice"),
    [("sys.modules['cuda'] = None", '"pipe-dsl[cuda]"'), ("", "an NVIDIA GPU and its driver")],
)
def test_a_missing_extra_or_driver_is_an_error_and_auto_goes_on(setup, advice):
    code = (
        f"import pipe, sys; x, f = pipe.Var(), pipe.Func('f'); f[x] = x; {setup}\n"
        "try: pipe.compile(f, 'cuda')\n"
        "except pipe.DeviceError as error: print(error)\n"
        "print(pipe.available('cuda'), f.realize([3], 'auto'))"
    )
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    first, second = subprocess.check_output(
        [sys.executable, "-c", code], env=environment, text=True
    ).splitlines()
    assert advice in first and second == "False [0 1 2]"


def test_on_the_simulator(tmp_path):
    need("g++")
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", HERE, "--ignore", __file__]
    done = subprocess.run(command, env=simulator.environment(tmp_path), capture_output=True, text=True)
    assert done.returncode == 0 and "no NVIDIA GPU" not in done.stdout, done.stdout + done.stderr


def test_no_index_in_a_loop_is_a_plain_minimum_of_three(described):
    """NVVM makes it a maximum of negations, and ptxas then drops one, so that the loop reads astray."""
    x, src, f = pipe.Var("x"), pipe.ImageParam(pipe.Int(32), 1), pipe.Func("f")
    r = pipe.RDom([(0, 9)])
    f[x] = pipe.sum(src[pipe.min(x + r, 2 * r + 3, src.width() - 1)])
    (text,) = pipe.compile(f.gpu_tile(x, "group", "thread", 32), "cuda").source.values()
    assert re.search(r"min\(.*min\(.*\) \^ ZERO", " ".join(text.split()))
