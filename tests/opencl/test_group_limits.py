"""Drivers that allow a kernel smaller work-groups than the device's largest."""

import math
import pickle
import re

import numpy as np
import pyopencl as cl
import pytest

import pipe
from tests.lang.table import noise, same
from tests.opencl import techniques
from tests.opencl.pipelines import blur, blurred, equal, frames


@pytest.fixture
def limit_kernels(monkeypatch):
    """Has the driver report a limit for each kernel, which a function gives from the kernel's name."""
    real = cl.Kernel.get_work_group_info
    monkeypatch.setattr(cl.Platform, "name", "Any vendor")

    def limit(most):
        def info(kernel, what, device):
            is_limit = what == cl.kernel_work_group_info.WORK_GROUP_SIZE
            return most(kernel.function_name) if is_limit else real(kernel, what, device)

        monkeypatch.setattr(cl.Kernel, "get_work_group_info", info)

    return limit


def largest_group(run):
    groups = re.findall(r"reqd_work_group_size\((.*?)\)", "".join(run.source.values()))
    return max(math.prod(map(int, group.split(","))) for group in groups)


@pytest.mark.parametrize(
    ("build", "most"),
    [
        (techniques.stencils, 48),
        (techniques.histogram, 64),
        (techniques.total, 1),
        (techniques.transpose, 16),
    ],
)
def test_the_scheduler_starts_again_with_smaller_groups(build, most, limit_kernels):
    limit_kernels(lambda _: most)
    run = pipe.compile(build(), techniques.as_a_large_gpu())
    image = noise((300, 410), run.inputs[0].type.dtype)
    same(run(image), pipe.compile(build(), "reference")(image))
    assert largest_group(run) <= most and "cpu" not in run.placement.values()


def test_a_hand_schedule_is_refused_only_if_its_own_group_is_too_large(limit_kernels):
    (frame,) = frames(1)
    limit_kernels(lambda _: 64)
    equal(pipe.compile(blur(), "opencl")(frame), blurred(frame))
    limit_kernels(lambda name: 63 if name.startswith("rows") else 64)
    with pytest.raises(pipe.ScheduleError, match=r"'rows' is 8 x 8 x 1.* up to 63 .*smaller tile") as error:
        pipe.compile(blur(), "opencl")(frame)
    assert str(pickle.loads(pickle.dumps(error.value))) == str(error.value)


@pytest.mark.parametrize("driver", ["NVIDIA CUDA", "rusticl"])
def test_a_limit_that_is_known_to_be_understated_is_ignored(driver, limit_kernels, monkeypatch):
    limit_kernels(lambda _: 32)
    monkeypatch.setattr(cl.Platform, "name", driver)
    (frame,) = frames(1)
    equal(pipe.compile(blur(), "opencl")(frame), blurred(frame))


def test_a_checked_recording_names_the_limit_of_a_hand_written_kernel(limit_kernels):
    limit_kernels(lambda _: 4)
    kernel = pipe.opencl.Kernel("kernel void k(global int *a) { a[0] = 1; }", "k")
    with pytest.raises(pipe.DeviceError, match="more than the 4 "), pipe.opencl.CommandBuffer(check=True):
        kernel(8, 8, a=np.zeros(1, np.int32))
