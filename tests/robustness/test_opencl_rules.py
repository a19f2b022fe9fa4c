"""What the OpenCL specification leaves undefined, or lets a device lack, though PoCL and NVIDIA do not."""

from dataclasses import replace

import numpy as np
import pytest

import pipe
from tests.export.running import need
from tests.robustness import children
from tests.robustness.samples import blur, blurred, check_blur, noise, x, y
from tests.robustness.test_memory_safety import PYOPENCLS_PROBE

cl = pytest.importorskip("pyopencl")
cl_array = pytest.importorskip("pyopencl.array")


@pytest.fixture
def lesser_device(opencl):
    target = pipe.Target(opencl, context=cl.CommandQueue(pipe.opencl.queue().context))
    device = target._open()

    def with_properties(**properties):
        device.gpu = replace(device.gpu, **properties)
        return target

    return with_properties


@pytest.mark.parametrize("by_axis", [(1, 1, 1), (128, 1, 1), (8, 64, 64)])
def test_the_scheduler_keeps_to_a_small_work_group(lesser_device, by_axis):
    target = lesser_device(most_threads=max(by_axis), most_threads_by_axis=by_axis)
    check_blur(pipe.compile(blur(), target), "opencl")


def test_strict_halves_need_exact_division_too(lesser_device):
    src, f = pipe.ImageParam(pipe.Float(16), 2, "src"), pipe.Func("f")
    f[x, y] = src[x, y] / src[0, 0]
    run = pipe.compile(f, lesser_device(has_exact_floats=False), strict=True)
    image = noise(4, 5).astype(np.float16) + 3
    np.testing.assert_array_equal(run(image), image / image[0, 0])
    assert run.placement["f"] == "cpu"


def test_an_out_that_overlaps_the_input_through_a_sub_buffer(opencl):
    queue = pipe.opencl.queue()
    row = queue.device.mem_base_addr_align // 8
    pixels, run = noise(41, row), pipe.compile(blur(), opencl)
    for _ in range(4):
        whole = cl_array.to_device(queue, pixels)
        image, out = (
            cl_array.Array(queue, (40, row), np.uint8, data=whole.data.get_sub_region(start, 40 * row))
            for start in (0, row)
        )
        run(image, out=out)
        np.testing.assert_array_equal(out.get(), blurred(pixels[:40]))


def test_a_buffer_on_host_memory_must_be_aligned_for_vectors(opencl):
    queue, memory = pipe.opencl.queue(), np.zeros(64 * 64 + 16, np.uint8)
    start, run = -memory.ctypes.data % 16, pipe.compile(blur(), opencl)

    def wrapped(start):
        pixels = memory[start : start + 64 * 63]
        pixels[:] = noise(63, 64).flat
        buffer = cl.Buffer(queue.context, cl.mem_flags.USE_HOST_PTR, hostbuf=pixels)
        return cl_array.Array(queue, (63, 64), np.uint8, data=buffer)

    np.testing.assert_array_equal(run(wrapped(start)), blurred(noise(63, 64)))
    with pytest.raises(pipe.InputError, match="multiple of 16 bytes"):
        run(wrapped(start + 1))


def reading_up_to_the_end():
    """Each work-item wants seven neighbours, and the last one's eighth does not exist."""
    target = pipe.Target("opencl", device="Oclgrind")
    pixels = np.arange(8 * 32 - 1, dtype=np.uint8)
    exact = cl_array.to_device(pipe.opencl.queue(target), pixels)
    for is_staged in (False, True):
        src, (staged, f) = pipe.ImageParam(pipe.UInt(8), 1, "src"), pipe.funcs("staged f")
        staged[x] = src[x]
        f[x] = sum(staged[8 * x + i] for i in range(7))
        f.gpu_tile(x, "block", "thread", 32)
        if is_staged:
            staged.compute_at(f, "block").gpu_threads(x)
        run = pipe.compile(f, target)
        expected = np.append(pixels, 0).reshape(32, 8)[:, :7].sum(1).astype(np.uint8)
        np.testing.assert_array_equal(run(exact, size=[32]), expected)
        assert run.placement["f"] == "opencl" and "uchar4" in run.source["f"].replace("uchar8", "uchar4")


def test_a_wide_load_stays_within_a_pyopencl_array_and_local_memory(tmp_path):
    need("oclgrind")
    log = tmp_path / "log"
    child = children.start(reading_up_to_the_end, under=["oclgrind", "--check-api", "--log", log])
    children.finish(child, harmless=PYOPENCLS_PROBE)
    assert log.read_text() == ""
