"""Tables in registers and gathers of words, with each set of instructions that this processor has."""

import ctypes
import mmap
import sys
from dataclasses import replace

import numpy as np
import pytest

import pipe
from pipe.backends.cpu.machine import Processor, host

x, y, c = pipe.vars("x y c")
random = np.random.default_rng(0)


@pytest.fixture(params=["avx512vbmi", "avx512bw", "avx2", "plain"])
def feature(request, monkeypatch, tmp_path):
    """The newest that the emitter may use."""
    if request.param != "plain" and request.param not in host().features:
        pytest.skip(f"this processor has no {request.param}")
    newer = {"avx512vbmi": "none", "avx512bw": "avx512vbmi", "avx2": "avx512", "plain": "avx"}[request.param]
    kept, described = tuple(f for f in host().features if not f.startswith(newer)), Processor.described
    monkeypatch.setattr(Processor, "described", lambda *args: replace(described(*args), features=kept))
    monkeypatch.setenv("PIPE_CACHE_DIR", str(tmp_path))
    return request.param


@pytest.mark.parametrize(
    ("first", "last", "lanes"), [(0, 255, 128), (0, 255, 8), (40, 209, 32), (70, 79, 64)]
)
def test_a_table_of_bytes(feature, first, last, lanes):
    table, src = random.integers(0, 256, last + 1, np.uint8), pipe.ImageParam(pipe.UInt(8), 1, "src")
    f = pipe.Func("f")
    f[x] = pipe.Buffer(table)[pipe.clamp(src[x], first, last)]
    run, keys = pipe.compile(f.vectorize(x, lanes), "cpu"), random.permutation(512).astype(np.uint8)
    np.testing.assert_array_equal(run(keys), table[keys.clip(first, last)])
    instruction = {"avx512vbmi": "vpermi2var", "plain": "gather"}.get(feature, "pshuf")
    assert instruction in run.source["f"]


def fenced(size):
    """Bytes with a page on either side that it is fatal to read."""
    memory = np.frombuffer(mmap.mmap(-1, size + 2 * mmap.PAGESIZE), np.uint8)
    for start in (0, mmap.PAGESIZE + size):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + start), mmap.PAGESIZE, 0) == 0
    return memory[mmap.PAGESIZE : -mmap.PAGESIZE]


@pytest.mark.skipif(sys.platform == "win32", reason="it needs mprotect")
@pytest.mark.parametrize(("dtype", "channels"), [("u1", 1), ("u1", 2), ("u1", 3), ("i1", 4), ("i2", 3)])
def test_gathered_pixels_stay_within_their_pages(feature, dtype, channels):
    src, places = pipe.ImageParam(dtype, 3, "src"), pipe.ImageParam(pipe.Int(32), 2, "places")
    f = pipe.Func("f")
    f[x, y, c] = src[pipe.clamp(places[x, y], 0, src.width() - 1), 0, c]
    run = pipe.compile(f.bound(c, 0, channels).reorder(c, x, y).unroll(c).vectorize(x, 16), "cpu")
    page, width = fenced(mmap.PAGESIZE).view(dtype), 37
    page[:] = random.integers(-32768, 32768, len(page)).astype(dtype)
    wanted = random.permutation(width).astype(np.int32)[None]
    for start in (0, 1, 2, 3, len(page) - width * channels):
        image = page[start : start + width * channels].reshape(1, width, channels)
        for order in (wanted, wanted[:, ::-1].copy()):
            np.testing.assert_array_equal(run(image, order), image[0][order])
    assert channels == 1 or "gather.v16i32" in run.source["f"]
