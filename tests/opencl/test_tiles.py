"""Calls that are larger than a device that is said to be tiny."""

import numpy as np
import pytest

import pipe
from tests.opencl.pipelines import blur, blurred, c, equal, frames, x, y


@pytest.fixture(params=["allocation", "memory"])
def tiny(request, own_target, own_device, monkeypatch):
    """A target that fails the test if it is asked for more than it has."""
    pool, make = own_device.pool, own_device.pool._make
    if request.param == "memory":
        own_device.job_bytes = 8000
    else:
        own_device.largest_buffer = 4000

    def strictly(size):
        assert size <= min(own_device.largest_buffer, own_device.job_bytes)
        return make(size)

    monkeypatch.setattr(pool, "_make", strictly)
    return own_target


def launches(run, *images, **options):
    return sum(
        step.device == "opencl" and "copy" not in step.name for step in run.profile(*images, **options)
    )


def test_a_stencil_is_tiled(tiny):
    run, (image,) = pipe.compile(blur(), tiny), frames(1)
    equal(run(image, gain=2), blurred(image, 2))
    assert run.placement["blur"] == "opencl" and 4 <= launches(run, image) <= 16
    all_of_it = image.copy()
    equal(run(all_of_it, out=all_of_it), blurred(image))
    for result in run.map([image] * 2):
        equal(result, blurred(image))
    with pipe.opencl.CommandBuffer(tiny) as commands:
        result = run(image)
    commands.replay().wait()
    equal(result, blurred(image))


def test_a_window_with_an_origin_is_tiled(tiny):
    run, (image,) = pipe.compile(blur(), tiny), frames(1, (60, 53, 3))
    result = run(pipe.Window(image[9:], [0, 9], [53, 60]), origin=[2, 10], size=[50, 50])
    equal(result, blurred(image)[10:, 2:52])
    assert run.placement["blur"] == "opencl"


def test_a_device_image_whose_stages_do_not_fit(own_target, own_device):
    own_device.largest_buffer = 8000
    run, (image,) = pipe.compile(blur(), own_target), frames(1)
    result = run(pipe.to_device(image, own_target))
    assert isinstance(result, pipe.DeviceImage) and launches(run, pipe.to_device(image, own_target)) > 2
    equal(result, blurred(image))


def test_a_scan_is_cut_across_and_outputs_of_different_shapes_together(tiny):
    src = pipe.ImageParam(pipe.UInt(8), 3, "src")
    down, ends, r = pipe.Func("down"), pipe.Func("ends"), pipe.RDom([(1, src.height() - 1)])
    down[x, y, c] = pipe.u16(src[x, y, c])
    down[x, r, c] += down[x, r - 1, c]
    ends[x] = down[x, src.height() - 1, 0], pipe.Buffer(np.arange(53) * 3)[x]
    image = frames(1, (100, 53, 1))[0][..., 0]
    run = pipe.compile([down, ends], tiny)
    sums, last, table = run(image, size=[[], [53]])
    equal(sums, np.cumsum(image, 0, np.uint16))
    equal(last, sums[-1])
    equal(table, np.arange(53) * 3)
    assert run.placement["down"] == "opencl"


def test_what_cannot_be_split_goes_to_the_cpu_and_says_so(tiny):
    src, counts = pipe.ImageParam(pipe.UInt(8), 2, "src"), pipe.Func("counts")
    r = pipe.RDom(src)
    counts[x] = 0
    counts[src[r.x, r.y]] += 1
    run, (image,) = pipe.compile(counts.bound(x, 0, 256), tiny), frames(1, (100, 100))
    for _ in range(2):
        equal(run(image), np.bincount(image.ravel(), minlength=256).astype(np.int32))
        assert run.placement["counts"] == "cpu" and "and tiles would not fit either" in run.explain()
