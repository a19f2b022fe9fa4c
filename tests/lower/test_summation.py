"""Long float sums stay within 1e-5 of the exact value, whatever their shape, target and threads."""

import numpy as np
import pytest

import pipe
from tests.conftest import CUDA, require
from tests.tolerances import LONG_SUM

x, y, c = pipe.vars("x y c")
TARGETS = {
    "one thread": pipe.Target("cpu", threads=1),
    "two threads": pipe.Target("cpu", threads=2),
    "16 threads": pipe.Target("cpu", threads=16),
    "opencl": pipe.Target("opencl"),
    "opengl": pipe.Target("opengl"),
    **{name: pipe.Target(name) for name in CUDA},
}


@pytest.fixture(params=TARGETS)
def where(request):
    require(TARGETS[request.param].name)
    return TARGETS[request.param]


def image(rank):
    return pipe.ImageParam(pipe.Float(32), rank, "src")


def alike(*shape):
    """Equal terms all round the same way, which is the worst case."""
    return np.full(shape, 0.9, np.float32)


def check(run, actual, exact, is_serial=False):
    np.testing.assert_allclose(actual, exact, rtol=LONG_SUM, atol=0)
    if run._options.target.name in ("cuda", "opencl"):
        assert ("cpu" in run.placement.values()) == is_serial


@pytest.mark.parametrize("channels", [1, 3, 4, 40])
def test_the_mean_of_each_channel(where, channels):
    src, mean = image(3), pipe.Func("mean")
    r = pipe.RDom([(0, src.width()), (0, src.height())])
    mean[c] = pipe.sum(src[r.x, r.y, c]) / pipe.f32(src.width() * src.height())
    run = pipe.compile(mean.bound(c, 0, src.channels()), where)
    check(run, run(alike(1100, 4000 // channels, channels)), np.float32(0.9))


@pytest.mark.parametrize("axis", [0, 1])
def test_rows_and_columns(where, axis):
    src, total = image(2), pipe.Func("total")
    r = pipe.RDom([(0, src.dim(1 - axis).extent())])
    total[x] += src[r, x] if axis else src[x, r]
    pixels, run = alike(*[70, 30_001][:: 1 if axis else -1]), pipe.compile(total, where)
    check(run, run(pixels), pixels.sum(axis, np.float64))


def test_a_product_with_a_long_inner_dimension(where):
    a, b, product = image(2), pipe.ImageParam(pipe.Float(32), 2, "b"), pipe.Func("product")
    k = pipe.RDom([(0, a.width())])
    product[x, y] = pipe.sum(a[k, y] * b[x, k])
    p, q, run = alike(37, 20_003), alike(20_003, 67), pipe.compile(product, where)
    check(run, run(p, q), p.astype(np.float64) @ q)


def test_a_length_that_only_a_param_tells(where):
    count, total = pipe.Param(pipe.Int(32), "count", 4), pipe.Func("total")
    r = pipe.RDom([(0, count), (0, 3)])
    total[x] = pipe.sum(r, pipe.f32(x + 1) * 0.3)
    run = pipe.compile(total, where)
    for n in (0, 4, 43, 64, 65, 100_000):
        check(run, run(size=[9], count=n), np.arange(1, 10, dtype=np.float32) * np.float32(0.3) * 3.0 * n)


@pytest.mark.parametrize("glsl", ["100", "300 es", "330"])
def test_a_window_in_a_shader(opengl, glsl):
    src, total = image(2), pipe.Func("total")
    r = pipe.RDom([(0, 61), (0, 61)])
    total[x, y] = pipe.sum(pipe.BoundaryConditions.repeat_edge(src)[x + r.x, y + r.y])
    run = pipe.compile(total, pipe.Target("opengl", glsl=glsl))
    check(run, run(alike(9, 9)), 61 * 61 * np.float64(np.float32(0.9)))
    assert run.placement["total"] == "opengl"
    assert "cpu" not in run.placement.values()


@pytest.mark.parametrize("bins", [4, 5000])
def test_a_scatter_into_bins(where, bins):
    src, keys, total = image(2), pipe.ImageParam(pipe.UInt(16), 2, "keys"), pipe.Func("total")
    r = pipe.RDom(src)
    total[x] = (0.0, 0)
    total[keys[r.x, r.y] % bins] += (src[r.x, r.y], 1)
    labels = np.random.default_rng(0).integers(0, 4, (1500, 1000)).astype(np.uint16)
    run = pipe.compile(total, where)
    sums, counts = run(alike(*labels.shape), labels, size=[bins])
    assert np.array_equal(counts, np.bincount(labels.ravel(), minlength=bins))
    check(run, sums, counts * np.float64(np.float32(0.9)))


@pytest.mark.parametrize("form", ["where", "select", "minus", "watched"])
def test_other_spellings(where, form):
    src, total = image(1), pipe.Func("total")
    r = pipe.RDom(src)
    total[()] = 0.0
    if form == "select":
        total[()] = pipe.select(r % 3 > 0, total[()] + src[r], total[()])
    else:
        r.where((r % 3 > 0) & (total[()] < 1e9) if form == "watched" else r % 3 > 0)
        total[()] = total[()] - -src[r] if form == "minus" else total[()] + src[r]
    run = pipe.compile(total, where)
    check(run, run(alike(300_000)), 200_000 * np.float64(np.float32(0.9)), form in ("select", "watched"))


@pytest.mark.parametrize("axis", [0, 1])
def test_a_prefix_sum(where, axis):
    src, total = image(2), pipe.Func("total")
    r = pipe.RDom([(1, src.dim(1 - axis).extent() - 1)])
    total[x, y] = src[x, y]
    if axis:
        total[r, y] += total[r - 1, y]
    else:
        total[x, r] += total[x, r - 1]
    pixels, run = alike(*[33, 20_000][:: 1 if axis else -1]), pipe.compile(total, where)
    check(run, run(pixels), pixels.cumsum(axis, np.float64))


def test_small_terms_after_a_large_one(where):
    src, total = image(1), pipe.Func("total")
    total[()] = pipe.sum(src[pipe.RDom(src)])
    terms, run = np.ones(20_000, np.float32), pipe.compile(total, where)
    terms[0] = 2**24
    check(run, run(terms), terms.sum(dtype=np.float64))


@pytest.mark.parametrize("is_scatter", [False, True])
def test_infinity_and_nan_pass_through(target, is_scatter):
    src, total = image(2), pipe.Func("total")
    r = pipe.RDom([(0, src.width())])
    total[x, y] = 0.0
    total[pipe.i32(src[r, y] < 0) if is_scatter else x, y] += src[r, y]
    rows = np.ones((4, 1000), np.float32)
    rows[0, 5], rows[1, 500], rows[2, :300] = np.inf, np.nan, 3e38
    np.testing.assert_array_equal(
        pipe.compile(total, target)(rows, size=[1, 4])[:, 0], [np.inf, np.nan, np.inf, 1000]
    )


def test_halves_do_not_stall(target):
    src, total = pipe.ImageParam(pipe.Float(16), 1, "src"), pipe.Func("total")
    total[()] = pipe.sum(src[pipe.RDom(src)])
    # Past 2048, adding one to a half changes nothing.
    assert round(float(pipe.compile(total, target)(np.ones(6000, np.float16))), -2) == 6000


def test_strict_keeps_the_written_order(target):
    src, total = image(1), pipe.Func("total")
    total[()] = pipe.sum(src[pipe.RDom(src)])
    terms = alike(100_000)
    assert pipe.compile(total, target, strict=True)(terms) == terms.cumsum()[-1] != np.float32(90_000)


def test_a_sum_whose_loop_is_fused_with_one_over_points(target):
    f, r, (outer, inner, both) = pipe.Func("f"), pipe.RDom([(0, 200)]), pipe.vars("outer inner both")
    f[x] = 0.0
    f[x] += pipe.f32(x + r % 2)
    f.update().split(x, outer, inner, 4).reorder(inner, outer, r).fuse(outer, r, both)
    assert f.realize([7], target).tolist() == [200 * i + 100 for i in range(7)]


@pytest.mark.parametrize("inner", [1, 9, 63, 65, 129, "unknown"])
@pytest.mark.parametrize("terms", [2048, 2200])
def test_sums_as_long_as_a_products(where, inner, terms):
    src, f = image(2), pipe.Func("f")
    width = 63 if inner == "unknown" else inner
    r = pipe.RDom([(0, src.width() - 19 if inner == "unknown" else inner), (0, src.height())])
    f[x] = pipe.sum(src[x + r.x, r.y])
    run, terms = pipe.compile(f, where), alike(terms // width, width + 19)
    np.testing.assert_allclose(run(terms, size=[20]), terms[:, :width].sum(dtype=float), rtol=LONG_SUM)
