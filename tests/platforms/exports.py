"""Exports that are built with another C toolchain, which `PIPE_TEST_PLATFORM` names."""

import os
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pipe
from tests.export import pipelines
from tests.export.pipelines import image, reference
from tests.export.running import WARNINGS, Job, shell
from tests.platforms.pipelines import deep_stack, functions, library_calls

TARGET, TOOLS = {
    "musl": ("x86-64-linux", ("musl-gcc",)),
    "mingw": ("x86-64-windows", ("x86_64-w64-mingw32-gcc", "wine")),
}[os.environ["PIPE_TEST_PLATFORM"]]
ON_A_THREAD = [Path(__file__).with_name("on_a_thread.c"), "-Wl,--wrap=main"]
PROGRAM = "deep.exe" if "wine" in TOOLS else "deep"


@pytest.mark.parametrize("level", ["", "-avx2"])
@pytest.mark.parametrize(
    ("build", "shape"), [(pipelines.blur, (400, 500, 3)), (pipelines.equalise, (90, 70))]
)
def test_scheduled_pipelines_give_the_reference(build, shape, level, tmp_path):
    with Job(build(), tmp_path, TARGET + level, tools=TOOLS) as job:
        assert_array_equal(job(image(shape)), reference(build(), image(shape)))


@pytest.mark.parametrize("flags", [[], ON_A_THREAD], ids=["main thread", "other thread"])
def test_nested_parallel_loops_have_enough_stack(flags, tmp_path):
    pixels = image((1024, 512, 3))
    with Job(deep_stack(), tmp_path, TARGET, tools=TOOLS, options=".threads=4", flags=flags) as job:
        assert_array_equal(job(pixels), reference(deep_stack(), pixels))


def test_the_object_calls_only_what_the_toolchain_has(tmp_path):
    pixels = image((20, 37), np.float32)
    with Job(library_calls(), tmp_path / "exact", TARGET, tools=TOOLS, strict=True) as job:
        for got, expected in zip(job(pixels), reference(library_calls(), pixels), strict=True):
            assert_array_equal(got, expected)
    with Job(functions(), tmp_path / "functions", TARGET, tools=TOOLS) as job:
        assert_allclose(job(pixels.astype(float)), reference(functions(), pixels.astype(float)), rtol=1e-12)


def test_make_builds_the_program_and_two_exports_link_into_it(tmp_path):
    pixels, header = image((100, 150, 3)), b"P6\n150 100\n255\n"
    (tmp_path / "in.ppm").write_bytes(header + pixels.tobytes())
    pipe.export(deep_stack(), tmp_path, TARGET)
    pipe.export(deep_stack(), tmp_path / "other", TARGET, name="other")
    other = " ".join(map(str, ["other/other.c", *tmp_path.glob("other/other_kernels.o*")]))
    shell("make", f"CC={TOOLS[0]}", f"CFLAGS=-O2 {' '.join(WARNINGS)}", f"LDLIBS={other}", folder=tmp_path)
    shell(*TOOLS[1:], tmp_path / PROGRAM, "in.ppm", "out.ppm", folder=tmp_path)
    assert (tmp_path / "out.ppm").read_bytes() == header + reference(deep_stack(), pixels).tobytes()
