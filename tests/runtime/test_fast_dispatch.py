"""Once a call has been repeated, like calls take a shortcut. No other call may."""

import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import pipe
from pipe.backends.buffers import backlog
from pipe.runtime.calls import fast_dispatch
from pipe.runtime.calls.dispatch import Dispatcher

x, y = pipe.vars("x y")
IMAGE = np.arange(16 * 16, dtype=np.uint16).reshape(16, 16)


@pytest.fixture(autouse=True)
def long_ways(monkeypatch):
    """Lists the calls that go the long way. A busy machine must not decide which do."""
    monkeypatch.setattr(fast_dispatch, "_MOST_SECONDS", float("inf"))
    monkeypatch.setattr(backlog, "QUICK_SECONDS", float("inf"))
    calls, prepare = [], Dispatcher.prepare
    monkeypatch.setattr(Dispatcher, "prepare", lambda *arguments: calls.append(1) or prepare(*arguments))
    return calls


def sheared(*images, target="cpu", **arguments):
    """An Executable that has made this call often enough."""
    src, out = pipe.ImageParam(pipe.UInt(16), 2, "src"), pipe.Func("out")
    shift, gain = pipe.Param(pipe.Int(32), "shift", 1), pipe.Param(pipe.UInt(16), "gain", 2)
    r = pipe.RDom([(0, shift)])
    out[x, y] = pipe.sum(src[pipe.max(x - r - 1, 0), y]) * gain
    run = pipe.compile(out, target)
    for _ in range(10):
        np.asarray(run(*images, **arguments))
    return run


def expected(image, shift=1, gain=2):
    return sum(image[:, np.maximum(np.arange(image.shape[1]) - r - 1, 0)] for r in range(shift)) * gain


def test_like_calls_take_it_with_their_own_arrays_and_params(long_ways):
    run, into = sheared(IMAGE), sheared(IMAGE, out=np.empty_like(IMAGE))
    long_ways.clear()
    gc.collect()
    other, out = IMAGE[::-1].copy(), np.empty_like(IMAGE)
    first, second = run(other, gain=3), run(src=IMAGE)
    assert_array_equal(first, expected(other, gain=3))
    assert_array_equal(second, expected(IMAGE))
    assert into(other, out=out) is out and into(other, out=[out]) is out
    assert_array_equal(out, expected(other))
    assert not long_ways


def unaligned(image):
    moved = np.ndarray(image.shape, image.dtype, np.empty(image.nbytes + 1, np.uint8), 1)
    moved[...] = image
    return moved


@pytest.mark.parametrize(
    "image",
    [IMAGE.T, IMAGE[:9], IMAGE[:, :9], IMAGE[::-1], unaligned(IMAGE), np.ma.array(IMAGE), memoryview(IMAGE)],
    ids=["transposed", "shorter", "narrower", "flipped", "unaligned", "subclass", "no array"],
)
def test_another_input(image, long_ways):
    run = sheared(IMAGE)
    long_ways.clear()
    if isinstance(image, memoryview):
        image = type("Wrapped", (), {"__array__": lambda *_, **__: IMAGE})()
    assert_array_equal(run(image), expected(np.asarray(image)))
    assert long_ways


def test_another_size_origin_or_shaping_param():
    assert_array_equal(sheared(IMAGE)(IMAGE, shift=3), expected(IMAGE, 3))
    assert_array_equal(sheared(IMAGE)(IMAGE, size=[4, 4]), expected(IMAGE)[:4, :4])
    assert_array_equal(sheared(IMAGE, size=[4, 4])(IMAGE), expected(IMAGE))
    assert_array_equal(
        sheared(IMAGE, size=[4, 4])(IMAGE, size=[4, 4], origin=[1, 2]), expected(IMAGE)[2:6, 1:5]
    )
    assert_array_equal(sheared(IMAGE, out=np.empty((4, 4), np.uint16))(IMAGE), expected(IMAGE))
    assert_array_equal(
        sheared(pipe.Window(IMAGE, [0, 0], [99, 99]), size=[16, 16])(IMAGE, size=[16, 16]), expected(IMAGE)
    )


def test_bad_arguments_are_still_refused():
    out, read_only = np.empty_like(IMAGE), np.empty_like(IMAGE)
    read_only.flags.writeable = False
    for image, into in [
        (IMAGE.view(np.int16), out),
        (IMAGE.view(">u2"), out),
        (IMAGE[..., None, None], out),
        (None, out),
        (IMAGE, read_only),
        (IMAGE, [out, out]),
        (IMAGE, [7]),
        (IMAGE, 7),
    ]:
        with pytest.raises(pipe.InputError):
            sheared(IMAGE, out=out)(image, out=into)


@pytest.mark.parametrize("start", [-256, -255, -1, 0, 1, 255, 256])
def test_an_out_that_overlaps_the_input(start, long_ways):
    run, memory = sheared(IMAGE, out=np.empty_like(IMAGE)), np.tile(IMAGE.ravel(), 3)
    image, out = (memory[256 + at :][:256].reshape(16, 16) for at in (0, start))
    long_ways.clear()
    assert_array_equal(run(image, out=out), expected(IMAGE))
    assert bool(long_ways) == (abs(start) < 256)


def test_several_results_a_table_and_an_input_that_is_not_read(long_ways):
    unread, src = (pipe.ImageParam(pipe.UInt(16), 2, name) for name in ("unread", "src"))
    table, (pair, total), r = (
        pipe.Buffer(np.arange(4.0, dtype=np.float32)),
        pipe.funcs("pair total"),
        pipe.RDom(src),
    )
    pair[x, y] = pipe.Tuple(src[x, y] + pipe.u16(unread.width()), table[src[x, y] % 4])
    total[()] = pipe.sum(pipe.i32(src[r.x, r.y]))
    run = pipe.compile([pair, total], "cpu")
    for step in range(12):
        results = run(IMAGE, IMAGE + step)
        for result, wanted in zip(
            results, [IMAGE + step + 16, (IMAGE + step) % 4, (IMAGE + step).sum()], strict=True
        ):
            assert_array_equal(result, wanted)
    assert len(long_ways) == 8 and isinstance(results, tuple)


def test_a_profile_goes_the_long_way():
    assert len(sheared(IMAGE).profile(IMAGE)) == 1


def test_threads_with_two_shapes():
    run = sheared(IMAGE)

    def is_right(step):
        image = IMAGE[: 8 + step // 20 % 2] + step
        return np.array_equal(run(image, gain=step), expected(image, gain=step))

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(is_right, range(2000)))


def test_like_calls_on_device_images_take_one(long_ways, opencl):
    image, other, out = (pipe.to_device(each) for each in (IMAGE, IMAGE[::-1].copy(), 0 * IMAGE))
    run, into = sheared(image, target=opencl), sheared(image, target=opencl, out=pipe.to_device(IMAGE))
    long_ways.clear()
    first, second = run(other, gain=3), run(src=image)
    assert into(other, out=out) is out and not long_ways
    assert_array_equal(first, expected(IMAGE[::-1], gain=3))
    assert_array_equal(second, expected(IMAGE))
    assert_array_equal(out, expected(IMAGE[::-1]))
    assert run.placement["out"] == "opencl"


@pytest.mark.parametrize(
    ("call", "wanted"),
    [
        (lambda run, image, out: run(image, out=image), expected(IMAGE)),
        (lambda run, image, out: run(image), expected(IMAGE)),
        (lambda run, image, out: run(IMAGE, out=out), expected(IMAGE)),
        (lambda run, image, out: run(image, out=0 * IMAGE), expected(IMAGE)),
        (lambda run, image, out: run(image, out=out, shift=3), expected(IMAGE, 3)),
        (lambda run, image, out: run(pipe.to_device(IMAGE.T), out=out), expected(IMAGE.T)),
        (lambda run, image, out: run(image, out=pipe.to_device(IMAGE[:5])), expected(IMAGE)[:5]),
    ],
)
def test_unlike_calls_on_device_images_go_the_long_way(call, wanted, long_ways, opencl):
    image, out = pipe.to_device(IMAGE), pipe.to_device(0 * IMAGE)
    run = sheared(image, target=opencl, out=out)
    long_ways.clear()
    assert_array_equal(call(run, image, out), wanted)
    assert long_ways


def test_a_kernel_follows_images_whose_memory_is_freed_and_made_again(opencl, monkeypatch):
    run = sheared(pipe.to_device(IMAGE), target=opencl)
    monkeypatch.setattr(pipe.Target(opencl)._open().pool, "most_bytes", 0)
    for i in range(20):
        assert_array_equal(run(pipe.to_device(IMAGE + i)), expected(IMAGE + i))
