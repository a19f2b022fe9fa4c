"""Other libraries' arrays, through the two protocols alone."""

import gc
import weakref
from types import SimpleNamespace

import numpy as np
import pytest

import pipe
from tests.cuda.pipelines import IMAGE, same, tripled, x, y
from tests.fuzz.calling import borrowed

pytestmark = pytest.mark.usefixtures("device")
CUTS = {
    "whole": lambda a: a,
    "crop": lambda a: a[3:-2, 1:-4],
    "reversed": lambda a: a[::-1, ::-2],
    "transposed": lambda a: a.T,
    "empty": lambda a: a[:0],
}


class OnlyDLPack:
    def __init__(self, image):
        self.__dlpack__, self.__dlpack_device__ = image.__dlpack__, image.__dlpack_device__


class OldDLPack(OnlyDLPack):
    def __init__(self, image):
        super().__init__(image)
        self.__dlpack__ = lambda stream: image.__dlpack__(stream=stream)


@pytest.mark.parametrize("cut", CUTS.values(), ids=CUTS)
def test_views_are_read_and_written_in_place(cut):
    run, out, expected = tripled("auto"), borrowed(np.zeros_like(IMAGE), cut), np.zeros_like(IMAGE)
    same(run(borrowed(IMAGE, cut)), cut(IMAGE) * 3)
    assert run(borrowed(IMAGE, cut), out=out) is out
    cut(expected)[...] = cut(IMAGE) * 3
    same(out.whole, expected)


def test_an_out_may_overlap_an_input():
    whole = borrowed(IMAGE, CUTS["whole"])
    interface, expected = whole.__cuda_array_interface__, IMAGE.copy()
    source, out = (
        SimpleNamespace(
            __cuda_array_interface__=interface
            | {"data": (interface["data"][0] + 4 * start, False), "shape": (37, 40), "strides": IMAGE.strides}
        )
        for start in (0, 5)
    )
    tripled()(source, out=out)
    expected[:, 5:45] = IMAGE[:, :40] * 3
    same(whole.whole, expected)


def test_a_call_that_recurs_still_checks_its_arrays():
    run, cut = tripled(), CUTS["crop"]
    given, out = borrowed(IMAGE, cut), borrowed(0 * IMAGE, cut)
    for _ in range(20):
        assert run(given, out=out) is out
    same(cut(np.asarray(out.whole)), cut(IMAGE) * 3)
    interface = out.__cuda_array_interface__
    lower = interface | {"data": (interface["data"][0] + IMAGE.strides[0], False)}
    run(out, out=SimpleNamespace(__cuda_array_interface__=lower))
    same(cut(np.roll(out.whole, -1, 0)), cut(IMAGE) * 9)
    for _ in range(20):
        run(given, out=out)
    with pytest.raises(pipe.InputError, match="out is read-only"):
        run(
            given,
            out=SimpleNamespace(__cuda_array_interface__=interface | {"data": (interface["data"][0], True)}),
        )


def test_a_stage_on_the_cpu_leaves_the_gaps_of_an_out_alone():
    src, f = pipe.ImageParam(np.int32, 2), pipe.Func("f")
    f[x, y] = src[x, y] + 1
    run, cut, expected = pipe.compile(f, "cuda", schedule="manual"), CUTS["reversed"], IMAGE.copy()
    run(borrowed(IMAGE, cut), out=(out := borrowed(IMAGE, cut)))
    cut(expected)[...] += 1
    same(out.whole, expected)
    assert run.placement["f"] == "cpu"


def test_tuning_keeps_to_the_layout_of_an_out(monkeypatch, tmp_path):
    monkeypatch.setenv("PIPE_CACHE_DIR", str(tmp_path))
    src, f, cut = pipe.ImageParam(np.int32, 2), pipe.Func("f"), CUTS["reversed"]
    f[x, y] = src[x, y] + 1
    run, expected = pipe.compile(f, schedule="tune", tune_seconds=1), IMAGE.copy()
    run(borrowed(IMAGE, cut), out=(out := borrowed(IMAGE, cut)))
    cut(expected)[...] += 1
    same(out.whole, expected)
    assert run.placement["f"] == "cuda"


def test_elements_need_not_be_aligned():
    def cut(array):
        return np.ndarray((5, 6), np.int32, array, 1, (41, 5))

    run, data = tripled(), np.arange(256, dtype=np.uint8)
    run(borrowed(data, cut), out=(out := borrowed(0 * data, cut)))
    same(cut(np.asarray(out.whole)), cut(data) * 3)


@pytest.mark.parametrize("holder", [OnlyDLPack, OldDLPack])
@pytest.mark.parametrize("type", [np.uint8, np.float16, np.int64])
def test_dlpack_both_ways(holder, type):
    pixels = (IMAGE % 50).astype(type).T
    image, out = pipe.to_device(pixels, "cuda"), pipe.to_device(0 * pixels, "cuda")
    tripled("auto", type)(holder(image), out=holder(out))
    same(out, pixels * 3)


def test_dlpack_copies_only_if_asked():
    from pipe.backends.cuda.dlpack import view_of

    image = pipe.to_device(IMAGE, "cuda")
    own, copy = image.__dlpack__(), image.__dlpack__(copy=True)
    assert view_of(own).address == image.__cuda_array_interface__["data"][0] != view_of(copy).address
    same(np.from_dlpack(image, device="cpu"), IMAGE)
    with pytest.raises(BufferError, match="is on CUDA device"):
        image.__dlpack__(dl_device=(1, 0), copy=False)


def test_an_input_is_kept_until_the_work_is_over_and_no_longer():
    given = OnlyDLPack(pipe.to_device(IMAGE, "cuda"))
    result, alive = tripled()(given), weakref.ref(given)
    del given
    same(result, IMAGE * 3)
    gc.collect()
    assert alive() is None


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda i: {"data": (i["data"][0], True)}, "out is read-only"),
        (lambda i: {"mask": object()}, "it has a mask"),
        (lambda i: {"typestr": "<f4"}, "must be int32 but is float32"),
        (lambda i: {"strides": (0, 4)}, "is a broadcast array"),
    ],
)
def test_a_bad_array_is_refused(change, message):
    out = borrowed(IMAGE, CUTS["whole"])
    out.__cuda_array_interface__ |= change(out.__cuda_array_interface__)
    with pytest.raises(pipe.InputError, match=message):
        tripled()(IMAGE, out=out)
    same(out.whole, IMAGE)
