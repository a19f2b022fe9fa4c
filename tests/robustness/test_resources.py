"""Nothing piles up, and running out of memory is an exception. LONG_RUN=1 gives the full counts."""

import ctypes
import gc
import os
import sys

import numpy as np
import pytest

import pipe
from tests.robustness import children
from tests.robustness.samples import blur, blurred, check_blur, compile_and_check, noise, x, y
from tests.tolerances import HEAP_DRIFT, HEAP_PER_COMPILE

WARM, SHAPES, REPEATS, COMPILES = (2048, 10_240, 10, 1000) if os.environ.get("LONG_RUN") else (768, 256, 2, 8)
"""An Executable forgets its shapes of call once there are 256, so counts of them are multiples of that."""


class Heap(ctypes.Structure):
    """glibc's `mallinfo2`."""

    _fields_ = [
        (name, ctypes.c_size_t) for name in ("a", "b", "c", "d", "mapped", "e", "f", "used", "g", "h")
    ]


def usage(target):
    """The drivers here run on the CPU, so their buffers, programs and textures are on the heap too."""
    gc.collect()
    libc = ctypes.CDLL(None)
    libc.mallinfo2.restype = Heap
    heap, counts = libc.mallinfo2(), {"threads": children.status("Threads")}
    counts["files"] = len(os.listdir("/proc/self/fd"))
    if target == "opengl":
        context = pipe.Target(target)._open().context
        with context.entered():
            is_texture = ctypes.CDLL("libGL.so.1").glIsTexture
            counts["textures"] = sum(is_texture(name) & 1 for name in range(1, 4 * REPEATS * (SHAPES + WARM)))
    with open("/proc/self/maps") as maps:
        spans = [line.split()[0].split("-") for line in maps if " r-x" in line and len(line.split()) == 5]
    counts["code"] = sum(int(end, 16) - int(start, 16) for start, end in spans) >> 16
    return heap.mapped + heap.used, counts


def fill_bounded_caches():
    """NumPy keeps a few freed blocks of each small size, and Python's table of names doubles once in use."""
    for size in range(1024):
        _ = [np.empty(size, np.uint8) for _ in range(8)]
    for number in range(200_000):
        sys.intern(f"name{number}")


def stays_flat(target, step, warm, count, per_step=0):
    for i in range(warm):
        step(i)
    fill_bounded_caches()
    heap, counts = usage(target)
    for i in range(warm, warm + count):
        step(i)
    later_heap, later_counts = usage(target)
    print(f"{target}: {(later_heap - heap) / count:.1f} bytes a step over {count}; {counts}, {later_counts}")
    assert later_heap - heap <= HEAP_DRIFT + per_step * count
    # The thread of the last call may still be ending, and code is counted in steps of 64 KiB.
    assert all(later_counts[name] <= counts[name] + (name in ("threads", "code")) for name in counts)


def calling(target):
    run, pixels = pipe.compile(blur(), target), noise(200, 200)

    def step(i):
        # Each shape comes once, in mixed order, so that the warm-up fills the pools for every class of size.
        rows, columns = divmod(i // REPEATS * 6487 % (WARM + SHAPES), 128)
        image = pixels[: 8 + rows, : 8 + columns].copy()
        result = run(pipe.to_device(image, target) if i % 2 and target != "cpu" else image)
        assert np.array_equal(result, blurred(image))

    stays_flat(target, step, WARM * REPEATS, SHAPES * REPEATS)


def compiling(target):
    def step(i):
        compile_and_check(target, 2 + i)
        gc.collect()

    gc.freeze()  # Collections are then quick.
    stays_flat(target, step, 20 if target == "opengl" else 2, COMPILES, HEAP_PER_COMPILE[target])


@pytest.mark.parametrize("work", [calling, compiling])
def test_memory_textures_and_threads_stay_flat(work, compiled_target, tmp_path):
    """The caches start empty, or the warm-up might not load the compilers."""
    caches = {"MESA_SHADER_CACHE_DISABLE": "true", "POCL_CACHE_DIR": tmp_path, "PIPE_CACHE_DIR": tmp_path}
    child = children.start(work, compiled_target, PYTHONMALLOC="malloc", **caches)
    print(children.finish(child, 120 + 4 * COMPILES))


def out_of_host_memory():
    first, second = pipe.funcs("first second")
    far = pipe.Param(pipe.Int(32), "far", 1)
    first[x, y] = x + y
    second[x, y] = first[x, y] + first[x + far, y + far]
    first.compute_at(second.parallel(y), y)
    run = pipe.compile(second, pipe.Target("cpu", threads=3))
    assert run(size=[2000, 2000])[-1, -1] == 7998
    children.cap_memory(1 << 28)
    for too_much in ({"size": [20_000, 20_000]}, {"size": [2000, 2000], "far": 20_000}) * 2:
        with pytest.raises(pipe.LimitError, match="no memory"):
            run(**too_much)
        assert run(size=[2000, 2000])[-1, -1] == 7998


def test_running_out_of_host_memory():
    children.run(out_of_host_memory)


def out_of_device_memory(target):
    run, kept = pipe.compile(blur(), target), []
    image = noise(2000, 2000)
    check_blur(run, target, *image.shape)
    resident = pipe.to_device(image, target)
    run(resident).wait()
    children.cap_memory(1 << 26)
    with pytest.raises((pipe.DeviceError, pipe.LimitError)):
        while True:
            kept.append(run(resident).wait())
    assert kept
    kept.clear()
    children.cap_memory(None)
    check_blur(run, target, *image.shape)


def test_running_out_of_device_memory(gpu_target):
    children.run(out_of_device_memory, gpu_target)


def with_no_linker():
    with pytest.raises(pipe.DeviceError, match="binutils"):
        pipe.compile(blur(), pipe.Target("opencl", device="Portable"))(noise(4, 4))
    check_blur(pipe.compile(blur(), "auto"), "cpu")


def test_pocl_with_no_linker(opencl):
    children.run(with_no_linker, PATH="")
