"""Reductions over windows are taken one axis at a time, and long runs in blocks."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import pipe
from tests.lang.table import noise, same

x, y, c = pipe.vars("x y c")
IMAGE = noise((230, 260))


def inputs():
    src, radius = pipe.ImageParam(np.uint8, 2, "src"), pipe.Param(np.int32, "radius", 4)
    return pipe.BoundaryConditions.repeat_edge(src), pipe.RDom([(-radius, 2 * radius + 1)] * 2)


def windows(image, radius):
    return sliding_window_view(np.pad(image, radius, "edge"), (2 * radius + 1,) * 2)


SEPARABLE = {
    "sum of squares": lambda e, r: pipe.sum(pipe.i32(e[x + r.x, y + r.y]) ** 2),
    "weights": lambda e, r: pipe.sum((r.x + 9) * pipe.i32(e[x - r.x, y - r.y]) * (r.y * r.y) * e[x, y]),
    "crossed": lambda e, r: pipe.maximum(e[x + r.y, y - r.x]),
    "two images": lambda e, r: pipe.minimum(e[x + r.x, y + r.y] ^ e[x + r.x - 3, y + r.y + 1]),
    "rows alone": lambda e, r: pipe.sum(pipe.u16(e[2 * x + r.x, y + r.y] > e[x, y + r.y])),
    "strided": lambda e, r: pipe.sum(pipe.u16(e[2 * x + r.x, 2 * y - r.y])),
    "resized": lambda e, r: pipe.sum((x % 3 + r.x) * e[pipe.i32(x * 0.7) + r.x, pipe.i32(y * 0.7) + r.y] * y),
    "in blocks": lambda e, r: pipe.sum((x % 8 ^ r.x) * (y % 8 ^ r.y) * e[x // 8 * 8 + r.x, y // 8 * 8 + r.y]),
    "a transform": lambda e, r: pipe.sum((x * r.x % 7) * (y * r.y % 5) * e[r.x + 4, r.y + 4]),
    "a test of the place": lambda e, r: pipe.sum(pipe.select(y + r.y < 99, e[x + r.x, y + r.y], 3)),
}
INSEPARABLE = {
    "the centre": lambda e, r: pipe.sum(pipe.u8(e[x + r.x, y + r.y] < e[x, y])),
    "a joint weight": lambda e, r: pipe.sum(pipe.abs(r.x + r.y) * e[x + r.x, y + r.y]),
    "a weight in a maximum": lambda e, r: pipe.maximum((r.x + r.y) * e[x + r.x, y + r.y]),
    "far apart": lambda e, r: pipe.sum(e[9 * x + r.x, 9 * y + r.y]),
    "sheared": lambda e, r: pipe.sum(e[x + y + r.x, y + x + r.y]),
    "dilated": lambda e, r: pipe.sum(e[x + 2 * r.x, y + 2 * r.y]),
}


@pytest.mark.parametrize("name", SEPARABLE | INSEPARABLE)
def test_a_window_is_separated_only_if_its_term_slides(name, target):
    f = pipe.Func("f")
    f[x, y] = (SEPARABLE | INSEPARABLE)[name](*inputs())
    run, size = pipe.compile(f, target), IMAGE.shape[::-1]
    same(run(IMAGE, size=size), pipe.compile(f, "reference")(IMAGE, size=size))
    assert ("separate" in run.explain()) == (name in SEPARABLE)


def test_a_long_window_goes_in_blocks_and_serves_every_radius(target):
    (edge, r), f = inputs(), pipe.Func("f")
    f[x, y] = pipe.sum(pipe.u32(edge[x + r.x, y - r.y]))
    run = pipe.compile(f, target)
    for radius in (15, 14, 2, 0):
        same(run(IMAGE, radius=radius), windows(IMAGE, radius).sum((2, 3), np.uint32))
    assert not run(IMAGE, radius=-3).any()
    run(IMAGE, radius=15)
    assert run.explain().count(".separate(") == 3
    exec(run.explain(), {"pipe": pipe, "f": f})
    same(pipe.compile(f, target)(IMAGE[:9, :7], radius=16), windows(IMAGE[:9, :7], 16).sum((2, 3), np.uint32))


def test_a_nan_stays_within_its_windows_and_strict_keeps_the_order():
    src, r, (f, g) = pipe.ImageParam(np.float32, 2), pipe.RDom([(-12, 25)] * 2), pipe.funcs("f g")
    value = pipe.BoundaryConditions.repeat_edge(src)[x + r.x, y + r.y]
    f[x, y], g[x, y] = pipe.sum(value), pipe.maximum(value)
    image = IMAGE / np.float32(7)
    image[100, 100] = np.nan
    sums, greatest = pipe.compile([f, g], "cpu")(image)
    np.testing.assert_allclose(sums, windows(image, 12).sum((2, 3), float), 1e-5)
    same(greatest, np.nanmax(windows(image, 12), (2, 3)))
    same(pipe.compile(f, "cpu", strict=True)(image), pipe.compile(f, "reference")(image))


def test_what_separate_refuses():
    (edge, r), (plain, centred) = inputs(), pipe.funcs("plain centred")
    plain[x, y] += edge[x + r.x, y + r.y]
    centred[x, y] += pipe.absd(edge[x + r.x, y + r.y], edge[x, y])
    for func, args, message in (
        (centred, [r.y], "only as an offset"),
        (plain, [x], "only as an offset"),
        (plain, [r.y, 4], "has one RVar"),
        (plain, [r.y, 1], "whole number"),
    ):
        with pytest.raises(pipe.ScheduleError, match=message):
            func.update().separate(*args)


@pytest.mark.parametrize("is_gaussian", [True, False])
def test_a_round_gaussian_is_a_weight_for_each_axis(is_gaussian):
    (edge, r), sigma = inputs(), pipe.Param(np.float32, "sigma", 2.0)
    bell, total, weights, f = pipe.funcs("bell total weights f")
    bell[x, y] = pipe.exp(-(x * x + (y * y if is_gaussian else x * y)) / (2 * sigma**2))
    total[()] = pipe.sum(bell[r.x, r.y])
    weights[x, y] = bell[x, y] / total[()]
    f[x, y] += weights[r.x, r.y] * edge[x + r.x, y + r.y]
    run = pipe.compile(f, "cpu")
    np.testing.assert_allclose(run(IMAGE), pipe.compile(f, "reference")(IMAGE), 1e-5)
    assert ("separate" in run.explain()) == is_gaussian


def test_a_product_of_three_matrices_takes_two_products():
    a, b, m = (pipe.ImageParam(np.int32, 2, name) for name in "abm")
    f, r = pipe.Func("f"), pipe.RDom([(0, a.width()), (0, b.width())])
    f[x, y] += a[r.x, y] * b[r.y, r.x] * m[x, r.y]
    arrays = [noise(shape).astype(np.int32) for shape in ((70, 90), (90, 110), (110, 130))]
    run = pipe.compile(f, "cpu")
    same(run(*arrays, size=[130, 70]), arrays[0] @ arrays[1] @ arrays[2])
    assert "separate" in run.explain()


def test_a_gaussian_ball_is_a_weight_for_each_of_three_axes():
    src, r, f = pipe.ImageParam(np.uint8, 3), pipe.RDom([(-2, 5)] * 3), pipe.Func("f")
    tap = pipe.BoundaryConditions.repeat_edge(src)[x + r.x, y + r.y, c + r.z]
    f[x, y, c] += pipe.exp(-(r.x * r.x + r.y * r.y + r.z * r.z) / 4.0) * tap
    run, volume = pipe.compile(f, "cpu", axes="reversed"), noise((40, 50, 60))
    np.testing.assert_allclose(run(volume), pipe.compile(f, "reference", axes="reversed")(volume), 1e-5)
    assert run.explain().count(".separate(") == 2
