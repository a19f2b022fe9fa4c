"""The `auto` target's choice of a device. The OpenCL device here stands in for a GPU, with a fake clock."""

import numpy as np
import pytest

import pipe
from pipe.backends.base import BACKENDS
from pipe.runtime.builds import auto
from tests.lang.table import noise, same

x, y = pipe.vars("x y")
IMAGE = noise((400, 500), np.int32)


@pytest.fixture
def clock(opencl, monkeypatch, tmp_path):
    """Holds the seconds to report, the CPU's first. Each trial is still run."""
    seconds = []
    monkeypatch.setenv("PIPE_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(pipe.Target("opencl")._open(), "is_gpu", True)
    monkeypatch.setattr(BACKENDS["cuda"], "is_general", False)
    monkeypatch.setattr(auto, "_seconds", lambda call: (call(), seconds.pop(0))[1])
    return seconds


def tripled():
    src, f = pipe.ImageParam(pipe.Int(32), 2, "src"), pipe.Func("f")
    f[x, y] = src[x, y] * 3
    return pipe.compile(f)


@pytest.mark.parametrize(
    ("seconds", "winner"),
    [([2, 1], "opencl"), ([1, 2], "cpu"), ([1e-6], "cpu"), ([5, 4, 3, 4, 5, 4, 5, 4], "cpu")],
    ids=["gpu", "cpu", "quicker than any copy", "close, with a slow spell"],
)
def test_the_quicker_is_chosen_and_remembered(seconds, winner, clock):
    clock += seconds
    for run in (tripled(), tripled()):
        for image in (IMAGE, IMAGE[:-1]):
            same(run(image), image * 3)
            assert run.placement["f"] == winner and clock == []


def test_another_size_is_timed_anew_and_the_callers_out_is_written_once(clock):
    run, large = tripled(), np.tile(IMAGE, (2, 2))
    clock += [1, 2, 2, 1]
    run(IMAGE)
    expected = large * 3
    same(run(large, out=large), expected)
    assert run.placement["f"] == "opencl" and clock == []


def test_tiny_calls_and_arrays_with_gaps_stay_on_the_cpu_untimed(clock):
    run = tripled()
    for image in (IMAGE[:20, :20].copy(), IMAGE[:, ::2]):
        same(run(image), image * 3)
        assert run.placement["f"] == "cpu"


def test_heavy_work_goes_to_the_gpu_untimed(clock):
    src, f, r = pipe.ImageParam(pipe.Int(32), 2), pipe.Func("f"), pipe.RDom([(0, 2000)]).x
    f[x, y] = pipe.maximum(src[x, y] * r ^ r)
    run = pipe.compile(f, pipe.Target("auto", threads=1))
    same(run(IMAGE), pipe.compile(f, "cpu")(IMAGE))
    assert run.placement["f"] == "opencl"


def test_a_cpu_driver_is_never_chosen(clock, monkeypatch):
    monkeypatch.setattr(pipe.Target("opencl")._open(), "is_gpu", False)
    clock += [9]
    for run, image in ((tripled(), IMAGE), (tripled(), np.tile(IMAGE, (2, 2)))):
        same(run(image), image * 3)
        assert run.placement["f"] == "cpu" and clock == []


def test_a_gpu_that_was_missing_is_looked_for_again_the_next_day(clock, monkeypatch):
    device = pipe.Target("opencl")._open()
    monkeypatch.setattr(device, "is_gpu", False)
    clock += [9, 9, 1]
    tripled()(IMAGE)
    device.is_gpu = True
    monkeypatch.setattr(auto.time, "strftime", lambda _: "tomorrow")
    run = tripled()
    run(IMAGE)
    assert run.placement["f"] == "opencl" and clock == []
