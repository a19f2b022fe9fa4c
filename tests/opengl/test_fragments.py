"""What makes shaders fast: wide texels, and one loop for all channels."""

import numpy as np
import pytest

import pipe
from pipe.backends.opengl import drawer
from tests.opengl.harness import agrees, c, each_dialect, each_writer, func, noise, shaded, shaders, x, y


@pytest.fixture
def always_wide(monkeypatch):
    monkeypatch.setattr(drawer, "_FEWEST_WIDE_PIXELS", 0)


def difference(dtype):
    edge = pipe.BoundaryConditions.repeat_edge(pipe.ImageParam(np.dtype(dtype), 3, "src"))
    return func(lambda x, y, c: pipe.max(edge[x - 1, y, c], edge[x, y, c]) - edge[x + 1, y, c])


def fetches(run):
    return sum(text.count("= read_") for text in shaders(run).values())


@pytest.mark.parametrize(
    ("dtype", "channels"),
    [*(("uint8", n) for n in (1, 2, 3, 4)), ("int8", 3), ("int16", 2), ("float16", 1), ("float32", 1)],
)
def test_wide_texels_hold_rows_of_any_length_and_layout(always_wide, dtype, channels):
    f = difference(dtype)
    run, expected = agrees(f, [noise((3, 48, channels), dtype)], "300 es"), pipe.compile(f, "reference")
    assert fetches(run) == (8 if channels == 3 else 6)
    for width in range(1, 20):
        image = noise((3, width, channels), dtype)
        np.testing.assert_array_equal(run(image), expected(image))
    planar = np.zeros((channels, 3, width), dtype).transpose(1, 2, 0)
    np.testing.assert_array_equal(run(image, out=planar), expected(image))


def test_wide_texels_in_tiles_of_a_window(always_wide):
    run = agrees(difference("uint8"), [noise((40, 90, 3))], "330", 32, origin=[-7, 3], size=[101, 35])
    assert fetches(run) == 8


def test_only_large_images_get_wide_texels():
    assert fetches(agrees(difference("uint8"), [noise((512, 513, 3))], "330")) == 8
    assert fetches(agrees(difference("uint8"), [noise((50, 50, 3))], "330")) == 3


@each_writer
def test_a_small_fixed_window_is_written_out(dialect):
    edge = pipe.BoundaryConditions.repeat_edge(pipe.ImageParam(pipe.UInt(8), 3, "src"))
    r = pipe.RDom([(-1, 3), (-1, 3)])
    f = func(lambda x, y, c: pipe.u8(pipe.sum(pipe.u16(edge[x + r.x, y + r.y, c])) // 9))
    assert fetches(agrees(f, [noise((9, 11, 3))], dialect)) == 9


@each_writer
def test_channels_share_a_loop(dialect):
    edge = pipe.BoundaryConditions.repeat_edge(pipe.ImageParam(pipe.UInt(8), 3, "src"))
    radius = pipe.Param(pipe.Int(32), "radius", 2)
    radius.set_range(0, 10)
    r = pipe.RDom([(-radius, 2 * radius + 1)] * 2)
    r.where(r.x * r.x + r.y * r.y <= radius * radius)
    f = func(lambda x, y, c: pipe.maximum(edge[x + r.x, y + r.y, c]))
    for value in 0, 3:
        run = agrees(f, [noise((9, 11, 3))], dialect, radius=value)
    assert fetches(run) == 1


@each_writer
def test_a_loop_that_needs_anothers_result_stays_after_it(dialect):
    edge = pipe.BoundaryConditions.repeat_edge(pipe.ImageParam(pipe.UInt(8), 3, "src"))
    r, s = pipe.RDom([(0, 60)]), pipe.RDom([(0, 60)])
    top, count = pipe.funcs("top count")
    top[x, y, c] = pipe.maximum(edge[x + r.x, y, c])
    count[x, y, c] = top[x, y, c]
    count[x, y, c] += pipe.u8(edge[x + s.x, y, c] > count[x, y, c] // 2)
    count.bound(c, 0, 3).glsl(x, y, c)
    assert fetches(agrees(count, [noise((5, 70, 3))], dialect)) == 2


def test_floats_do_not_depend_on_the_kind_of_texel(monkeypatch):
    src = pipe.ImageParam(pipe.Float(32), 2, "src")
    f, image = func(lambda x, y: src[x, y] * 0.3 + src[x + 1, y] * 0.6 + src[x + 2, y]), noise((4, 50), "f4")
    plain = shaded(f)(image, size=[48, 4])
    monkeypatch.setattr(drawer, "_FEWEST_WIDE_PIXELS", 0)
    np.testing.assert_array_equal(shaded(f)(image, size=[48, 4]), plain)


@each_dialect
@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_the_remainder_of_floats(dialect, dtype):
    src, values = pipe.ImageParam(dtype, 2, "src"), np.arange(-32, 32).reshape(8, 8).astype(dtype) / 4
    agrees(func(lambda x, y: src[x, y] % 2 + src[x, y] % -4), [values], dialect)
