"""Shuffles of channels, transposes and resampling, on images that lie against unreadable pages."""

import mmap
import sys

import numpy as np
import pytest

import pipe
from tests.backends.test_cpu_accesses import fenced

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="it needs mprotect")
x, y, c, xi, yi = pipe.vars("x y c xi yi")
random = np.random.default_rng(0)


def at_both_fences(shape, dtype):
    memory, size = fenced(16 * mmap.PAGESIZE).view(dtype), np.prod(shape)
    memory[:] = random.integers(0, 256, len(memory))
    return memory[:size].reshape(shape), memory[-size:].reshape(shape)


def has_gathers(run):
    return any(sign in run.source["f"] for sign in ("masked.gather", "poison, i8 %", "poison, i16 %"))


MOVES = {
    "drop alpha": ("u1", 4, 3, lambda src: src[x, y, c]),
    "swap": ("u2", 3, 3, lambda src: src[x, y, 2 - c]),
    "add alpha": ("u1", 3, 4, lambda src: pipe.select(c < 3, src[x, y, pipe.min(c, 2)], 255)),
    "mirror": ("u1", 3, 3, lambda src: src[src.width() - 1 - x, y, c]),
    "replicate": ("f4", 2, 3, lambda src: src[x, y, 1]),
    "double": ("u1", 3, 3, lambda src: src[x // 2, y, c]),
    "weigh": ("u1", 4, 1, lambda src: src[x, y, 0] + 2 * src[x, y, 1] + 3 * src[x, y, 2]),
}


@pytest.mark.parametrize("is_fused", [False, True])
@pytest.mark.parametrize("name", MOVES)
def test_a_pattern_of_channels_is_a_shuffle(feature, name, is_fused):
    dtype, given, wanted, value = MOVES[name]
    src, f = pipe.ImageParam(dtype, 3, "src"), pipe.Func("f")
    f[x, y, c] = value(src)
    f.bound(c, 0, wanted).reorder(c, x, y)
    (f.fuse(c, x, x) if is_fused else f.unroll(c)).vectorize(x, 32)
    run, reference = pipe.compile(f, "cpu"), pipe.compile(f, "reference")
    for width in (3, 64, 107):
        for image in at_both_fences((2, width, given), dtype):
            size = [width, 2, wanted]
            np.testing.assert_array_equal(run(image, size=size), reference(image, size=size))
    assert not has_gathers(run)


@pytest.mark.parametrize(("dtype", "channels"), [("u1", 2), ("u1", 3), ("u1", 4), ("u2", 4), ("f4", 2)])
@pytest.mark.parametrize("side", [8, 16])
def test_whole_pixels_are_turned_and_their_channels_swapped(feature, dtype, channels, side):
    src, f = pipe.ImageParam(dtype, 3, "src"), pipe.Func("f")
    f[x, y, c] = src[src.width() - 1 - y, x, channels - 1 - c]
    f.bound(c, 0, channels).tile(x, y, xi, yi, side, side).reorder(c, yi, xi, x, y)
    run = pipe.compile(f.unroll(c).unroll(yi).vectorize(xi), "cpu")
    for image in at_both_fences((37, 50, channels), dtype):
        np.testing.assert_array_equal(run(image, size=[37, 50, channels]), np.rot90(image)[..., ::-1])


@pytest.mark.parametrize(
    ("dtype", "channels", "side"), [("u1", 1, 16), ("u2", 1, 8), ("f4", 1, 8), ("f8", 1, 4), ("u1", 3, 8)]
)
def test_a_quarter_turn_is_transposed_in_registers(dtype, channels, side):
    src, f = pipe.ImageParam(dtype, 3, "src"), pipe.Func("f")
    f[x, y, c] = src[y, src.height() - 1 - x, c]
    f.bound(c, 0, channels).tile(x, y, xi, yi, side, side).reorder(c, xi, yi, x, y)
    run = pipe.compile(f.unroll(c).vectorize(xi).vectorize(yi), "cpu")
    for height, width in [(32, 32), (37, 50)]:
        for image in at_both_fences((height, width, channels), dtype):
            np.testing.assert_array_equal(run(image, size=[height, width, channels]), np.rot90(image, -1))
    lengths = {min(side, 16 // image.itemsize), side, side * channels}
    assert sum(run.source["f"].count(f"load <{length} x") for length in lengths) >= side


@pytest.mark.parametrize(("dtype", "channels"), [("u1", 1), ("u1", 3), ("i2", 1), ("u2", 4), ("f4", 3)])
def test_resampling_by_a_table_of_places(feature, dtype, channels):
    src, places = pipe.ImageParam(dtype, 3, "src"), pipe.ImageParam(pipe.Int(32), 1, "places")
    edge, f = pipe.BoundaryConditions.repeat_edge(src), pipe.Func("f")
    f[x, y, c] = edge[places[x] - 1, y, c] + 2 * edge[places[x], y, c] + 3 * edge[places[x] + 1, y, c]
    f.bound(c, 0, channels).reorder(c, x, y).unroll(c).vectorize(x, 32)
    run, reference = pipe.compile(f, "cpu"), pipe.compile(f, "reference")
    tables = [np.arange(-5, 305, step) for step in (0.4, 1, 1.9, 2.6)]
    tables += [tables[0][::-1], random.choice([-(2**31), 2**31 - 1, 5, 6], 99)]
    for image in at_both_fences((2, 300, channels), dtype):
        for table in tables:
            call = {"src": image, "places": table.astype("i4"), "size": [len(table), 2, channels]}
            np.testing.assert_array_equal(run(**call), reference(**call))
    assert feature == "plain" or "llvm.x86" in run.source["f"]


@pytest.mark.parametrize(("dtype", "type"), [("u1", pipe.f32), ("u1", pipe.u16), ("u2", pipe.i32)])
@pytest.mark.parametrize("channels", [2, 3, 4])
def test_channels_are_widened_as_they_are_separated(feature, dtype, type, channels):
    src, f = pipe.ImageParam(dtype, 3, "src"), pipe.Func("f")
    places = (x, 0), (x, channels - 1), (x // 2, 1), (src.width() - 1 - x, 1)
    f[x, y] = [type(src[place, y, channel]) for place, channel in places]
    run, reference = pipe.compile(f.vectorize(x, 64), "cpu"), pipe.compile(f, "reference")
    for image in at_both_fences((2, 131, channels), dtype):
        image *= np.iinfo(dtype).max // 255
        np.testing.assert_array_equal(run(image), reference(image))
