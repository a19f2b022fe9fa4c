"""What the scheduler writes for a real GPU, run on whichever device there is."""

import numpy as np
import pytest

import pipe
from tests.lang.table import noise, same
from tests.opencl.techniques import TECHNIQUES, as_a_large_gpu, check, stencils

x, y, c = pipe.vars("x y c")
each_technique = pytest.mark.parametrize("build", TECHNIQUES, ids=lambda build: build.__name__)


@each_technique
def test_it_is_used_and_is_right_at_every_size(build):
    check(build)


@each_technique
def test_its_printed_schedule_gives_the_same_source(build):
    run, output = pipe.compile(build(), as_a_large_gpu()), build()
    exec(run.explain(), {"pipe": pipe, output.name(): output})
    assert pipe.compile(output, as_a_large_gpu(), schedule="manual").source == run.source


def test_stages_take_over_each_others_local_memory():
    output = stencils()
    stages = pipe.stages(output)
    output.gpu_tile(x, y, "xi", "yi", 16, 8)
    for n in range(5):
        stages[f"stage_{n}"].compute_at(output, x).gpu_threads(x, y)
    run, image = pipe.compile(output, "opencl"), noise((30, 41), np.uint16)
    same(run(image), pipe.compile(output, "reference")(image))
    assert run.placement["stage_0"] == "opencl" and run.source["stage_5"].count("    local ushort") == 2


@pytest.mark.parametrize("bytes", [0, 2048, 16384])
def test_a_device_with_little_local_memory_is_not_overfilled(bytes):
    run, image = pipe.compile(stencils(), as_a_large_gpu(local_bytes=bytes)), noise((30, 41), np.uint16)
    same(run(image), pipe.compile(stencils(), "reference")(image))
    assert "cpu" not in run.placement.values()


@pytest.mark.parametrize("build", TECHNIQUES, ids=lambda build: build.__name__)
def test_a_device_with_small_work_groups_is_not_asked_for_more(build):
    target = as_a_large_gpu(most_threads=16, most_threads_by_axis=(8, 4, 1))
    assert all("reqd_work_group_size" in text for text in pipe.compile(build(), target).source.values())
