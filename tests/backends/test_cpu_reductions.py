"""Reductions whose RVar is vectorized."""

import numpy as np
import pytest

import pipe

x, y, c = pipe.vars("x y c")
random = np.random.default_rng(0)
SHAPES = [(1, 1), (3, 15), (2, 64), (5, 333)]


def noise(shape, dtype):
    """Random values, with a run of each extreme so that narrow sums would overflow."""
    limits = np.iinfo(dtype)
    values = random.integers(limits.min, limits.max, shape, dtype, endpoint=True)
    values[-1, : shape[1] // 2], values[0, shape[1] // 2 :] = limits.min, limits.max
    return values


def pair(dtype):
    a, b = (pipe.ImageParam(dtype, 2, name) for name in "ab")
    return a, b, pipe.RDom(a)


SUMS = {
    "distance": ("u1", lambda a, b: pipe.u16(pipe.absd(a, b)), "psad"),
    "magnitude": ("u1", lambda a, b: pipe.u32(abs(pipe.i32(a) - b)), "psad"),
    "signed distance": ("i1", lambda a, b: pipe.u32(pipe.absd(a, b)), "psad"),
    "count": ("i2", lambda a, b: pipe.i64(a < b), "psad"),
    "hamming": ("u1", lambda a, b: pipe.u32(pipe.popcount(a ^ b)), "psad"),
    "squared error": ("u1", lambda a, b: pipe.u64(pipe.absd(a, b)) ** 2, "pmadd"),
    "squared difference": ("u1", lambda a, b: (pipe.i32(a) - b) ** 2, "pmadd"),
    "bytes": ("u1", lambda a, b: pipe.i32(a) * pipe.i8(b), "llvm.x86"),
    "signed words": ("i2", lambda a, b: pipe.i64(a) + b, "pmadd"),
    "products of words": ("i2", lambda a, b: pipe.i64(a) * b, ""),
    "wrapping product": ("u1", lambda a, b: pipe.u32(a * b) - 300, ""),
    "words": ("u2", lambda a, b: pipe.u64(a) + (a + b), ""),
}


@pytest.mark.parametrize("name", SUMS)
def test_a_sum_of_narrow_integers(feature, name):
    dtype, term, instruction = SUMS[name]
    (a, b, r), total = pair(dtype), pipe.Func("total")
    total[()] += term(a[r.x, r.y], b[r.x, r.y])
    total.update().atomic().vectorize(r.x, 128)
    run, reference = pipe.compile(total, "cpu"), pipe.compile(total, "reference")
    for shape in SHAPES:
        images = noise(shape, dtype), noise(shape, dtype)
        assert run(*images) == reference(*images)
    source = "".join(run.source.values())
    assert "atomicrmw" not in source and (feature == "plain" or instruction in source)


@pytest.mark.parametrize("lanes", [2, 5, 12, 64])
@pytest.mark.parametrize("is_parallel", [False, True])
def test_every_op_with_a_condition(lanes, is_parallel):
    (a, b, r), f = pair("i2"), pipe.Func("f")
    r.where(b[r.x, r.y] > 9000)
    v = a[r.x, r.y]
    f[()] = pipe.Tuple([*map(pipe.i16, (5, 1, 99, 0, -1, 0, 0)), pipe.cast(pipe.Bool(), 0)])
    old = f[()]
    bitwise = old[4] & (v | 0x3FFE), old[5] | (v & 0x4001), old[6] ^ v, old[7] | (v > 32000)
    f[()] = pipe.Tuple([old[0] - v, old[1] * (v | 1), pipe.min(old[2], v), pipe.max(old[3], v), *bitwise])
    update = f.update().atomic().vectorize(r.x, lanes)
    if is_parallel:
        update.parallel(r.y)
    run, reference = pipe.compile(f, "cpu"), pipe.compile(f, "reference")
    for shape in SHAPES:
        images = noise(shape, "i2"), noise(shape, "i2")
        np.testing.assert_array_equal(run(*images), reference(*images))


def test_a_maximum_skips_nans():
    (a, _, r), f = pair("f4"), pipe.Func("f")
    f[()] = pipe.f32(-1)
    f[()] = pipe.max(a[r.x, r.y], f[()])
    f.update().atomic().vectorize(r.x, 16)
    image = random.random((9, 70), "f4")
    image[image > 0.5] = image[-1] = np.nan
    assert pipe.compile(f, "cpu")(image) == np.nanmax(image)


@pytest.mark.parametrize("shape", [(1, 3_000_000), (60_000, 63), (300_000, 3), (1500, 2001)])
@pytest.mark.parametrize("points", ["outside", "between", "unrolled"])
def test_a_long_float_sum_stays_accurate(shape, points):
    (a, _, r), f = pair("f4"), pipe.Func("f")
    f[x] += a[r.x, r.y] * (x + 1)
    update = f.update().atomic()
    if points != "outside":
        update.reorder(r.x, x, r.y)
    if points == "unrolled":
        update.split(x, "tile", x, 2).reorder(x, r.y, "tile").unroll(x)
    update.vectorize(r.x, 64)
    image = np.full(shape, 0.1, "f4")
    sums = pipe.compile(f, "cpu")(image, size=[3])
    np.testing.assert_allclose(sums, image.sum(dtype="f8") * np.arange(1, 4), rtol=1e-5)


def test_a_tile_of_dot_products_writes_only_its_own_points():
    (a, b, _), f = pair("i2"), pipe.Func("f")
    k = pipe.RDom([(0, a.width())]).x
    f[x, y] += pipe.i32(a[k, y]) * b[k, x]
    f.update().atomic().tile(x, y, "xi", "yi", 4, 3).reorder(k, "xi", "yi").vectorize(k, 16)
    f.update().unroll("xi").unroll("yi").parallel(y)
    run = pipe.compile(f, "cpu")
    for rows, columns, depth in [(1, 1, 1), (6, 8, 32), (7, 10, 53)]:
        p, q = noise((rows, depth), "i2"), noise((columns, depth), "i2")
        np.testing.assert_array_equal(run(p, q, size=[columns, rows]), p.astype("i4") @ q.T.astype("i4"))


@pytest.mark.parametrize("search", [pipe.argmin, pipe.argmax])
@pytest.mark.parametrize("dtype", ["u1", "i4", "f4"])
def test_the_first_of_equal_values_wins_a_search(search, dtype):
    (a, _, r), f = pair(dtype), pipe.Func("f")
    f[()] = search(pipe.BoundaryConditions.repeat_edge(a)[r.x - 2, r.y])
    (update,) = (each.update() for each in pipe.stages(f).values() if each.num_update_definitions())
    update.atomic().vectorize(r.x, 32)
    with pytest.raises(pipe.ScheduleError, match="first of equal values"):
        update.parallel(r.y)
    run, reference = pipe.compile(f, "cpu"), pipe.compile(f, "reference")
    for shape in SHAPES:
        for image in (random.integers(0, 99, shape), np.indices(shape).sum(0) // 3, np.zeros(shape)):
            assert run(image.astype(dtype)) == reference(image.astype(dtype))
    assert "reduce.and" in "".join(run.source.values())


@pytest.mark.parametrize("is_unrolled", [False, True])
@pytest.mark.parametrize("has_boundary", [False, True])
def test_a_register_tile_at_every_edge(is_unrolled, has_boundary):
    (a, b, _), f = pair("f4"), pipe.Func("f")
    k = pipe.RDom([(0, a.width())]).x
    operand = pipe.BoundaryConditions.repeat_edge(b)[x + k - 3, k] if has_boundary else b[x, k]
    f[x, y] += a[k, y] * operand
    f.update().tile(x, y, "xi", "yi", 32, 4).reorder("xi", "yi", k).vectorize("xi", 16).unroll("yi")
    if is_unrolled:
        f.update().unroll("xi")
    run, reference = pipe.compile(f, "cpu"), pipe.compile(f, "reference")
    for rows, columns, depth in [(1, 1, 1), (8, 64, 5), (7, 87, 200), (5, 301, 150)]:
        p, q = (random.integers(0, 9, shape).astype("f4") for shape in [(rows, depth), (depth, columns)])
        np.testing.assert_array_equal(run(p, q, size=[columns, rows]), reference(p, q, size=[columns, rows]))
    assert "alloca [128 x float]" in "".join(run.source.values())


def test_partial_results_in_lanes_stay_in_registers():
    (a, _, r), f = pair("i4"), pipe.Func("f")
    f[()] = pipe.Tuple([0, 0])
    f[()] = pipe.Tuple([f[()][0] + a[r.x, r.y], pipe.max(f[()][1], a[r.x, r.y])])
    partial = f.update().split(r.x, "vector", "lane", 16).rfactor("lane", c)
    partial.compute_root().update().vectorize(c)
    run, reference = pipe.compile(f, "cpu"), pipe.compile(f, "reference")
    for image in (noise(shape, "i4") for shape in SHAPES):
        assert run(image) == reference(image)
    assert "alloca [16 x i32]" in "".join(run.source.values())
