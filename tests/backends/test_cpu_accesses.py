"""Tables in registers and gathers of words, with each set of instructions that this processor has."""

import ctypes
import mmap
import re
import sys

import numpy as np
import pytest

import pipe
from tests.robustness import children

x, y, c = pipe.vars("x y c")
random = np.random.default_rng(0)


@pytest.mark.parametrize(
    ("first", "last", "lanes"), [(0, 255, 128), (0, 255, 8), (40, 209, 32), (70, 79, 64)]
)
def test_a_table_of_bytes(feature, first, last, lanes):
    table, src = random.integers(0, 256, last + 1, np.uint8), pipe.ImageParam(pipe.UInt(8), 1, "src")
    f = pipe.Func("f")
    f[x] = pipe.Buffer(table)[pipe.clamp(src[x], first, last)]
    run, keys = pipe.compile(f.vectorize(x, lanes), "cpu"), random.permutation(512).astype(np.uint8)
    np.testing.assert_array_equal(run(keys), table[keys.clip(first, last)])
    instruction = {"avx512vbmi": "vpermi2var", "plain": "insertelement"}.get(feature, "pshuf")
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
    loads = re.findall(r"= load i(?:8|16|32|64), ptr %v\d+, align|call .*masked.gather", run.source["f"])
    assert channels == 1 or len(loads) <= 16 + 2 * channels + 1  # A vector's pixels, and the scalar tail's.


@pytest.mark.skipif(sys.platform == "win32", reason="it needs mprotect")
@pytest.mark.parametrize(("dtype", "channels"), [("u1", 1), ("u1", 3), ("u2", 3), ("f4", 1)])
def test_a_warp_takes_its_shortcut_only_where_every_tap_is_inside(feature, dtype, channels):
    src, places = pipe.ImageParam(dtype, 3, "src"), pipe.ImageParam(pipe.Int(16), 3, "places")
    edge, f = pipe.BoundaryConditions.constant_exterior(src, 7, [(0, 32), (0, src.height())]), pipe.Func("f")
    u, v = pipe.i32(places[x, y, 0]), pipe.i32(places[x, y, 1])
    f[x, y, c] = edge[u, v, c] + edge[u + 1, v, c] * 2 + edge[u, v + 1, c] * 3 + edge[u + 1, v + 1, c] * 5
    f.bound(c, 0, channels).reorder(c, x, y).unroll(c).vectorize(x, 8)
    page = fenced(mmap.PAGESIZE).view(dtype)
    page[:] = random.integers(0, 256, len(page))
    # In each row, one lane is at or near a corner, and the others are well inside.
    corners = [(a, b) for a in (-2, -1, 0, 30, 31, 32, 32767) for b in (-32768, -1, 0, 3, 4, 5)]
    wanted = random.integers(0, 4, (len(corners), 19, 2)).astype(np.int16)
    wanted[:, 5] = corners
    run, reference = pipe.compile(f, "cpu"), pipe.compile(f, "reference")
    for pixels in (page[: 160 * channels], page[-160 * channels :]):
        call = {
            "src": pixels.reshape(5, 32, channels),
            "places": wanted,
            "size": [19, len(corners), channels],
        }
        np.testing.assert_array_equal(run(**call), reference(**call))
    assert "reduce.and" in run.source["f"]


def reading_places_only_where_they_are(use):
    """The places are read by a sum of no steps, so the array that holds them need not cover those reads."""
    src, places = pipe.ImageParam(np.int32, 2, "src"), pipe.ImageParam(np.int16, 2, "places")
    edge, f = pipe.BoundaryConditions.repeat_edge(src), pipe.Func("f")
    r = pipe.RDom([(0, pipe.Param(np.int32, "steps", 0))])
    u = pipe.i32(places[x if use == "warp" else 0, y + 2])
    f[x, y] = pipe.sum(r.x + (edge[u, y] + edge[u + 1, y] if use == "warp" else edge[(x + u) // 8, y]))
    last_rows = fenced(mmap.PAGESIZE).view(np.int16)[-64:].reshape(2, 32)
    result = pipe.compile(f.vectorize(x, 8), "cpu")(np.ones((2, 32), np.int32), last_rows)
    assert result.tolist() == [[0] * 32] * 2


@pytest.mark.skipif(sys.platform == "win32", reason="it needs mprotect")
@pytest.mark.parametrize("use", ["warp", "blocks"])
def test_no_read_is_moved_out_of_a_loop_that_does_not_run(use):
    children.run(reading_places_only_where_they_are, use)


@pytest.mark.parametrize("lanes", [8, 16, 24, 48, 64])
def test_floats_saturate_as_they_are_converted(feature, lanes):
    src, f = pipe.ImageParam(np.float32, 1, "src"), pipe.Func("f")
    values = src[x], pipe.clamp(src[x], -7e4, 7e4), pipe.clamp(src[x], -3e9, 3e9)
    f[x] = [type(value) for value in values for type in (pipe.u8, pipe.u16, pipe.i32)]
    ends = [0, 0.9, 255.5, 256, 32768, 65535.5, 65536, 2.0**31 - 128, 2.0**31, 1e30, np.inf, np.nan]
    floats = np.array(
        [*ends, *np.negative(ends), *np.arange(0, 300, 2.3), *np.arange(0, 7e4, 999)], np.float32
    )
    actual = pipe.compile(f.vectorize(x, lanes), "cpu", strict=True)(floats)
    np.testing.assert_array_equal(actual, pipe.compile(f, "reference")(floats))


@pytest.mark.parametrize("lanes", [8, 24, 64])
def test_integers_saturate_only_where_they_are_clamped(feature, lanes):
    src, f = pipe.ImageParam(np.int32, 1, "src"), pipe.Func("f")
    v = src[x]
    values = pipe.clamp(v, 0, 255), pipe.min(v, 255), pipe.max(v, 0), pipe.clamp(v, 0, 65535), v >> 24 & 255
    f[x] = [type(value) for value in (*values, pipe.u8_sat(pipe.u32(v))) for type in (pipe.u8, pipe.u16)]
    numbers = np.array(
        [sign * (1 << bit) + k for bit in range(31) for sign in (1, -1) for k in (-1, 0)], np.int32
    )
    actual = pipe.compile(f.vectorize(x, lanes), "cpu")(numbers)
    np.testing.assert_array_equal(actual, pipe.compile(f, "reference")(numbers))
