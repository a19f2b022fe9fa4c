"""The object file: its threads, and other processors."""

import platform

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import pipe
from tests.export import pipelines
from tests.export.pipelines import image, planar, reference
from tests.export.running import HERE, SANITIZERS, WARNINGS, Job, Refused, make, need, shell

on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="it runs x86 code")


@pytest.mark.parametrize("pipeline", [pipelines.blur, pipelines.equalise])
def test_the_arm_object_runs_under_qemu(pipeline, tmp_path):
    tools = ("aarch64-linux-gnu-gcc", "qemu-aarch64")
    pixels = image((400, 500, 3))
    cases = (
        [pixels, planar(pixels), pixels[:20, ::-1]] if pipeline is pipelines.blur else [pixels[..., 0].copy()]
    )
    with Job(pipeline(), tmp_path, "arm-64-linux", tools=tools, options=".threads=3") as job:
        for case in cases:
            assert_array_equal(job(case), reference(pipeline(), case))


@on_x86
@pytest.mark.parametrize(("target", "runs"), [("x86-64-linux", True), ("x86-64-linux-avx2", False)])
def test_an_old_processor_runs_its_own_code_and_refuses_newer(target, runs, tmp_path):
    pixels = image((20, 30))
    with Job(pipelines.equalise(), tmp_path, target, tools=("cc", "qemu-x86_64", "-cpu", "core2duo")) as job:
        if runs:
            assert_array_equal(job(pixels), reference(pipelines.equalise(), pixels))
        else:
            with pytest.raises(Refused, match="this processor lacks avx2"):
                job(pixels)


@pytest.mark.parametrize(
    ("target", "file", "start", "machine"),
    [
        ("arm-64-android", "shifted_kernels.o", b"\x7fELF", (18, b"\xb7\0")),
        ("x86-64-linux-avx512", "shifted_kernels.o", b"\x7fELF", (18, b"\x3e\0")),
        ("arm-64-osx", "shifted_kernels.o", b"\xcf\xfa\xed\xfe", (4, b"\x0c\0\0\1")),
        ("x86-64-windows-avx2", "shifted_kernels.obj", b"", (0, b"\x64\x86")),
    ],
)
def test_each_system_gets_its_own_kind_of_object(target, file, start, machine, tmp_path):
    pipe.export(pipelines.shift(), tmp_path, target)
    data = (tmp_path / file).read_bytes()
    assert data.startswith(start)
    assert data[machine[0] :].startswith(machine[1])


def test_the_object_shows_only_symbols_of_its_own_name(tmp_path):
    pipe.export(pipelines.blur(), tmp_path, "cpu")
    lines = shell("nm", "--defined-only", "--extern-only", tmp_path / "blur_kernels.o").splitlines()
    assert lines
    assert [line for line in lines if " blur_" not in line] == []


def test_three_exports_link_into_one_cpp_program_whose_threads_all_end(tmp_path, opencl):
    need("g++")
    for name, target in (("first", "cpu"), ("second", "cpu"), ("third", opencl)):
        pipe.export(pipelines.shift(), tmp_path / name, target, name=name)
        make(tmp_path / name)
    objects = [path for path in tmp_path.glob("*/*.o") if path.name != "main.o"]
    flags = [*WARNINGS, *SANITIZERS, "-std=c++11", f"-I{tmp_path}"]
    shell("g++", *flags, HERE / "together.cpp", *objects, "-pthread", "-ldl", "-o", tmp_path / "together")
    assert shell(tmp_path / "together") == "all is well\n"


def test_floats_match_on_the_host(tmp_path):
    from benchmarks import workloads
    from tests.tolerances import EXAMPLES

    output, images = workloads.load("harris", pipe), workloads.inputs("harris", (67, 45))
    with Job(output, tmp_path, "host") as job:
        result = job(*images)
    EXAMPLES["harris"].check(result, reference(output, *images))
    assert np.ptp(result) > 0
