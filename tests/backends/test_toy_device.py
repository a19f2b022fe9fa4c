"""A backend is one folder and one registration: a device that only the tests know runs real pipelines."""

import numpy as np
import pytest

import pipe
from pipe.backends import base
from tests.backends.toy import Toy
from tests.lang.table import noise, same

x, y, c = pipe.vars("x y c")
IMAGE = noise((9, 12, 3), np.uint8)


@pytest.fixture(autouse=True)
def device(monkeypatch):
    monkeypatch.setitem(base.BACKENDS, "toy", None)
    base.register(backend := Toy())
    return backend.device


def source():
    return pipe.ImageParam(pipe.UInt(8), 3, "src")


def sharpened(tiled=False):
    edge, gain = pipe.BoundaryConditions.repeat_edge(source()), pipe.Param(pipe.UInt(8), "gain", 2)
    rows, f = pipe.Func("rows"), pipe.Func("f")
    rows[x, y, c] = edge[x - 1, y, c] + edge[x + 1, y, c]
    f[x, y, c] = edge[x, y, c] * gain - rows[x, y - 1, c] - rows[x, y + 1, c]
    if tiled:
        xo, yo, xi, yi = pipe.vars("xo yo xi yi")
        f.gpu_tile(x, y, xo, yo, xi, yi, 4, 4)
        rows.compute_at(f, xo).gpu_threads(x, y)
    return f


def histogram():
    src, f = source(), pipe.Func("f")
    r = pipe.RDom([(0, src.width()), (0, src.height())])
    f[x] = pipe.u32(0)
    f[pipe.i32(src[r.x, r.y, 0] >> 4)] += 1
    return f.bound(x, 0, 16)


def through_a_table():
    table, f = pipe.Buffer(np.arange(256, dtype=np.uint8)[::-1].copy()), pipe.Func("f")
    f[x, y, c] = table[pipe.i32(source()[x, y, c])]
    return f


PIPELINES = {
    "a stencil": sharpened,
    "local memory": lambda: sharpened(tiled=True),
    "atomics": histogram,
    "a table": through_a_table,
    "a library filter": lambda: pipe.filters.median(source(), 1),
}


@pytest.mark.parametrize("name", PIPELINES)
def test_pipelines_run_on_it(name, device):
    run = pipe.compile(PIPELINES[name](), "toy")
    same(run(IMAGE), pipe.compile(PIPELINES[name](), "reference")(IMAGE))
    assert set(run.placement.values()) - {"inline"} == {"toy"} and device.launches
    assert all(text.startswith("def kernel") for text in run.source.values())


def test_it_is_listed_and_named():
    assert pipe.available("toy") and pipe.Target("toy").device_name == "a toy"
    assert pipe.devices()[-1].target == pipe.Target("toy", 0)


def test_its_images_stay_on_it_from_call_to_call():
    run, reference = (pipe.compile(sharpened(), target) for target in ("toy", "reference"))
    image, expected = pipe.to_device(IMAGE[:4, :4], "toy"), IMAGE[:4, :4]
    for gain in range(12):
        image, expected = run(image, gain=gain), reference(expected, gain=gain)
    assert isinstance(image, pipe.DeviceImage)
    same(np.asarray(run(image, out=image)), reference(expected))


def test_what_it_cannot_compute_goes_to_the_cpu():
    wide, f = pipe.Func("wide"), pipe.Func("f")
    wide[x, y, c] = pipe.u8(pipe.f64(source()[x, y, c]) / 3)
    f[x, y, c] = wide[x, y, c] + 1
    wide.compute_root()
    run = pipe.compile(f, "toy", schedule="auto")
    same(run(IMAGE), IMAGE // 3 + 1)
    assert run.placement == {"wide": "cpu", "f": "toy"}


def test_a_call_beyond_its_memory_is_tiled(device):
    device.largest_buffer = 200
    run = pipe.compile(sharpened(), "toy")
    same(run(IMAGE), pipe.compile(sharpened(), "reference")(IMAGE))
    assert run.placement["f"] == "toy" and device.launches > 1


def test_frames_stream_through_it():
    frames = [IMAGE[:4, :4] + np.uint8(i) for i in range(4)]
    run = pipe.compile(through_a_table(), "toy")
    same(np.array(list(run.map(frames))), 255 - np.array(frames))
    assert [step.name for step in run.profile(frames[0])] == ["copy src to toy", "f", "copy f to cpu"]
