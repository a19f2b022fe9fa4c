"""Float arithmetic on whole numbers is done in integers, with the same bits."""

import numpy as np
import pytest

import pipe
from pipe import f32
from tests.lower.test_cpu_techniques import as_if_large
from tests.tolerances import LONG_SUM

x, y = pipe.vars("x y")


def patchy(dtype, shape=(40, 300)):
    """It has flat areas, whose differences are zeros of some sign."""
    limits = np.iinfo(dtype)
    values = np.array([limits.min, limits.max, 0, 3, 100], dtype)
    image = np.random.default_rng(0).choice(values, shape)
    image[:9, :99], image[9:19, :99] = 0, 7
    return image


def sobel(p):
    return p(1, -1) + 2 * p(1, 0) + p(1, 1) - p(-1, -1) - 2 * p(-1, 0) - p(-1, 1)


def box(p):
    r = pipe.RDom([(-1, 3), (-1, 3)])
    return pipe.sum(p(r.x, r.y))


FILTERS = {
    "sobel": (sobel, True),
    "edges": (lambda p: pipe.u8_sat(abs(sobel(p)) + abs(sobel(lambda i, j: p(j, i)))), True),
    "sharpen": (lambda p: pipe.u8(5 * p(0, 0) - p(1, 0) - p(-1, 0) - p(0, 1) - p(0, -1)), True),
    "box": (box, True),
    "test": (lambda p: pipe.select(p(0, 0) + p(1, 0) > p(0, 1) + 9, p(0, 0), p(1, 1) - p(2, 2)), True),
    "negative zero": (lambda p: (p(0, 0) - p(1, 0) - p(0, 1)) * -2, False),
    "zero times a negative": (lambda p: pipe.min(p(0, 0), 9.0) * (p(1, 0) - p(0, 1) - p(1, 1)), False),
    "minimum of zeros": (lambda p: pipe.select(p(0, 0) > 9, p(0, 1) - p(1, 1) - p(1, 0), -0.0), False),
}


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.uint16])
@pytest.mark.parametrize("name", FILTERS)
def test_a_float_stencil_on_integers(name, dtype):
    src, f = pipe.ImageParam(dtype, 2, "src"), pipe.Func("f")
    edge, (stencil, is_whole) = pipe.BoundaryConditions.repeat_edge(src), FILTERS[name]
    f[x, y] = stencil(lambda i, j: f32(edge[x + i, y + j]))
    run, image = pipe.compile(as_if_large(f, src), "cpu"), patchy(dtype)
    assert run(image).tobytes() == pipe.compile(f, "reference")(image).tobytes()
    if is_whole and dtype is np.uint8:
        assert not any("fadd <" in text or "fma.v" in text for text in run.source.values())


def test_a_flat_area_has_no_direction(target):
    src, angle = pipe.ImageParam(np.float32, 2, "src"), pipe.Func("angle")
    edge = pipe.BoundaryConditions.repeat_edge(src)
    across, down = sobel(lambda i, j: edge[x + i, y + j]), sobel(lambda i, j: edge[x + j, y + i])
    angle[x, y] = pipe.atan2(down, across)
    assert not pipe.compile(angle, target)(np.full((20, 70), 0.5, np.float32)).any()


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.int16])
@pytest.mark.parametrize("type", [pipe.f32, pipe.f64])
def test_a_long_float_sum_of_integers(dtype, type):
    src, sums = pipe.ImageParam(dtype, 2, "src"), pipe.Func("sums")
    r = pipe.RDom(src)
    value = type(src[r.x, r.y])
    sums[()] = pipe.sum(abs(value)), pipe.sum(value * value)
    image = patchy(dtype, (700, 1001))
    exact = abs(image.astype(float)).sum(), (image.astype(float) ** 2).sum()
    np.testing.assert_allclose(pipe.compile(sums, "cpu")(image), exact, rtol=LONG_SUM)


@pytest.mark.parametrize("most", [(1 << 21) - 1, 1 << 22, (1 << 32) - 1])
def test_a_divisor_that_all_lanes_share(most):
    divisors, f = pipe.ImageParam(np.uint32, 1, "divisors"), pipe.Func("f")
    src = pipe.ImageParam(np.uint32, 2, "src")
    dividend = pipe.min(src[x, y], most)
    f[x, y] = dividend // divisors[y], dividend % divisors[y]
    each = np.array([*range(1, 300), 4099, 65535, most // 3, most, (1 << 32) - 1], np.int64)
    multiples = (most // each[:, None] - np.arange(32)) * each[:, None]
    values = np.clip(np.hstack([multiples, multiples - 1]), 0, most)
    run = pipe.compile(f.vectorize(x, 16), "cpu")
    results = run(src=values.astype(np.uint32), divisors=each.astype(np.uint32), size=values.shape[::-1])
    np.testing.assert_array_equal(results, np.divmod(values, each[:, None]))


def test_an_unrolled_search_beside_a_sum_that_is_narrowed():
    src, f = pipe.ImageParam(np.uint8, 2, "src"), pipe.Func("f")
    r = pipe.RDom([(0, 6)])
    f[x, y] = pipe.argmin(src[x, y + r])[0] + pipe.sum(pipe.i32(src[x, y + r]))
    image = patchy(np.uint8)
    windows = np.lib.stride_tricks.sliding_window_view(image, 6, 0)
    result = pipe.compile(as_if_large(f, src), "cpu")(image, size=[300, 35])
    np.testing.assert_array_equal(result, windows.argmin(-1) + windows.sum(-1))
