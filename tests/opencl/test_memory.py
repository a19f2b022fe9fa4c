import gc

import numpy as np
import pyopencl as cl
import pytest

import pipe
from benchmarks import runtime
from pipe.backends.buffers import copiers
from pipe.backends.pool import Pool
from tests.opencl.pipelines import blur, blurred, equal, frames, x


def planar(image):
    return np.ascontiguousarray(image.transpose(2, 0, 1)).transpose(1, 2, 0)


@pytest.fixture
def host_copies(monkeypatch):
    """The sizes of the pieces that the copying threads are given."""
    sizes, start = [], copiers.start_copy
    monkeypatch.setattr(copiers, "start_copy", lambda to, source: sizes.append(to.size) or start(to, source))
    return sizes


@pytest.mark.parametrize("size", [0, 1, 999, 1000, 1401, 5000, 5001, 17777])
@pytest.mark.parametrize("dtype", [np.uint8, np.float64])
def test_copies_of_every_size_go_both_ways(memory_target, own_device, host_copies, size, dtype):
    array = np.random.default_rng(size).integers(0, 256, size).astype(dtype)
    equal(pipe.to_device(array, memory_target), array)
    is_staged = not own_device.shares_memory and array.nbytes >= 1000
    assert sum(host_copies) == 2 * array.nbytes * is_staged


@pytest.mark.parametrize(
    "layout", [np.array, planar, lambda image: image[::-1, 1::2]], ids=["dense", "planar", "gaps"]
)
def test_a_call_on_arrays(memory_target, layout):
    image, run = layout(frames(1)[0]), pipe.compile(blur(), memory_target)
    equal(run(image), blurred(image))
    out = layout(np.zeros_like(frames(1)[0]))
    equal(run(image, out=out), blurred(image))
    assert run.placement["blur"] == "opencl"


def test_pinned_arrays_are_copied_as_they_lie(memory_target, host_copies):
    (image,) = frames(1)
    pinned, out = (pipe.empty((2, *image.shape), pipe.UInt(8), memory_target)[1] for _ in range(2))
    pinned[...] = image
    equal(pipe.compile(blur(), memory_target)(pinned, out=out), blurred(image))
    assert type(pinned) is np.ndarray and host_copies == []


@pytest.mark.usefixtures("own_device")  # The pool lasts only as long as something holds the device.
def test_pinned_memory_is_reused_only_once_every_view_has_gone(own_target):
    view = pipe.empty(4096, np.uint8, own_target)[8:].view(np.int32)
    address, view[...] = view.ctypes.data - 8, 7
    other = pipe.empty(4096, np.uint8, own_target)
    other[...] = 0
    assert (view == 7).all()
    del view
    assert pipe.empty(4096, np.uint8, own_target).ctypes.data == address


@pytest.mark.parametrize("target", ["opencl", "cpu", "reference", "auto"])
def test_empty_on_every_target(target):
    for shape in [(), (0, 3), 5, (2, 3)]:
        array = pipe.empty(shape, np.float32, target)
        assert (array.shape, array.dtype, array.flags.writeable) == (np.empty(shape).shape, np.float32, True)
    for shape, dtype in [(-1, np.uint8), (3, "pixel"), (3, object), (1.5, np.uint8)]:
        with pytest.raises(pipe.InputError):
            pipe.empty(shape, dtype, target)


@pytest.mark.parametrize(
    "layout", [np.array, planar, lambda image: image[:0]], ids=["dense", "planar", "empty"]
)
def test_map_shows_the_pixels_and_takes_writes(memory_target, layout):
    pixels = layout(frames(1)[0])
    image = pipe.compile(blur(), memory_target)(pipe.to_device(pixels, memory_target))
    expected = blurred(pixels) if pixels.size else pixels
    with image.map() as array:
        equal(array, expected)
        array //= 2
    equal(image, expected // 2)
    assert not array.flags.writeable


def test_map_makes_no_copy_where_memory_is_shared():
    image = pipe.to_device(frames(1)[0])
    with image.map() as first, image.map() as second:
        assert np.shares_memory(first, second) == bool(image.queue.device.host_unified_memory)


def test_any_opencl_call_mixes_in():
    image = pipe.to_device(np.zeros((8, 8, 3), np.uint8))
    assert image.queue is pipe.opencl.queue()
    cl.enqueue_fill_buffer(image.queue, image.buffer, np.uint8(90), 0, 8 * 8 * 3)
    equal(pipe.compile(blur(), "opencl")(image, gain=2), np.full((8, 8, 3), 180, np.uint8))


def test_warm_calls_allocate_and_record_nothing(own_target, own_device, monkeypatch):
    table, src, f = np.arange(256, dtype=np.uint8)[::-1], pipe.ImageParam(pipe.UInt(8), 1), pipe.Func()
    f[x] = pipe.Buffer(table)[src[x]]
    run, look_up, (pixels,) = pipe.compile(blur(), own_target), pipe.compile(f, own_target), frames(1)
    image, row = pipe.to_device(pixels, own_target), pipe.to_device(table.copy(), own_target)
    for _ in range(3):
        run(image), run(pixels), look_up(row)
    monkeypatch.setattr(own_device.pool, "_make", None)
    monkeypatch.setattr(cl._cl, "Kernel", None)
    for gain in (1, 2, 3):
        equal(run(image, gain=gain), blurred(pixels, gain))
        equal(run(pixels, gain=gain), blurred(pixels, gain))
    assert [step.name for step in look_up.profile(row)] == ["f"]
    equal(look_up(row), table[::-1])


def test_a_param_that_only_changes_its_sign_is_passed():
    value, f = pipe.Param(pipe.Float(32), "value"), pipe.Func()
    f[x] = pipe.reinterpret(pipe.Int(32), value)
    run = pipe.compile(f, "opencl")
    assert [run(size=[1], value=each)[0] < 0 for each in (0.0, -0.0, 1.0, 1.0, -1.0)] == [0, 1, 0, 0, 1]


def test_pipelines_take_turns_with_the_same_scratch(own_target):
    runs, images = [pipe.compile(blur(), own_target) for _ in range(2)], frames(6)
    results = [runs[i % 2](pipe.to_device(image, own_target)) for i, image in enumerate(images)]
    for result, image in zip(results, images):
        equal(result, blurred(image))


def test_the_pool_stays_under_its_cap():
    class Memory:
        alive = 0

        def __init__(self, size):
            self.size = size
            Memory.alive += size

        def __del__(self):
            Memory.alive -= self.size

    pool = Pool(Memory, 100_000)
    leases = [pool.take(size) for size in range(1000, 200_000, 7000)]
    pool.park("owner", leases[:2], sum(lease.memory.size for lease in leases[:2]))
    del leases
    gc.collect()
    assert 0 < Memory.alive == pool.idle_bytes <= 100_000
    pool.park("large", [pool.take(150_000)], 150_000)
    assert Memory.alive == pool.idle_bytes <= 100_000 and pool.reclaim("large") is None


def test_a_size_is_not_rounded_up_past_the_largest_allocation(own_device):
    own_device.largest_buffer = 1 << 20
    assert own_device.take((1 << 20) - 1).memory._buffer.size == 1 << 20


def test_an_image_beyond_the_largest_allocation_says_so(own_target, own_device):
    own_device.largest_buffer = 1000
    with pytest.raises(pipe.DeviceError, match="largest allocation is 1000") as error:
        pipe.to_device(frames(1)[0], own_target)
    assert (error.value.code, error.value.name) == (-61, "CL_INVALID_BUFFER_SIZE")


def test_the_benchmark_checks_and_reports(capsys, monkeypatch):
    monkeypatch.setattr(runtime, "CALLS_PER_BATCH", 1)
    assert runtime.main(["--size", "64", "48"]) == 0
    report = capsys.readouterr().out
    assert all(target in report for target in ("at most 10", "at least 2.5x", "at least 80%"))
