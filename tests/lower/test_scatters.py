"""Scatters with no pure Var, which a GPU runs with atomics."""

from dataclasses import replace

import numpy as np
import pytest

import pipe
from tests.tolerances import LONG_SUM

x, y = pipe.vars("x y")
rng = np.random.default_rng(0)


def scattered(combine, start, type=np.float32):
    places, values = pipe.ImageParam(np.int32, 2, "places"), pipe.ImageParam(type, 2, "values")
    r, bins = pipe.RDom(values), pipe.Param(np.int32, "bins", 1)
    f, place = pipe.Func("f"), pipe.clamp(places[r.x, r.y], 0, bins - 1)
    f[x] = pipe.cast(type, start)
    f[place] = combine(f[place], values[r.x, r.y])
    return f.bound(x, 0, bins)


def check_atomic(run, target):
    assert run.placement["f"] == target and (target == "cpu" or ".atomic()" in run.explain())


@pytest.mark.parametrize("bins", [3, 100_000])
def test_a_float_sum_stays_accurate_where_most_terms_meet(target, bins):
    places = rng.integers(0, bins, (500, 600), np.int32) * (rng.random((500, 600)) < 0.2)
    values, run = (
        np.full(places.shape, 0.9, np.float32),
        pipe.compile(scattered(lambda a, b: a + b, 2), target),
    )
    exact = 2 + np.bincount(places.ravel(), values.ravel(), bins)
    np.testing.assert_allclose(run(places, values, bins=bins), exact, rtol=LONG_SUM)
    check_atomic(run, target)


@pytest.mark.parametrize("strict", [False, True])
def test_a_depth_buffer(target, strict):
    places, values = rng.integers(0, 5000, (90, 100), np.int32), rng.normal(size=(90, 100)).astype(np.float32)
    run, expected = pipe.compile(scattered(pipe.min, 1), target, strict=strict), np.ones(5000, np.float32)
    np.minimum.at(expected, places, values)
    np.testing.assert_array_equal(run(places, values, bins=5000), expected)
    check_atomic(run, target)


def test_a_splat_onto_four_corners(target):
    src, f = pipe.ImageParam(np.float32, 2, "src"), pipe.Func("f")
    r = pipe.RDom([(0, 2), (0, 2), (0, src.width()), (0, src.height())])
    f[x, y] = 0.0
    f[r.z + pipe.clamp(pipe.i32(src[r.z, r.w]), 0, 3) + r.x, r.w + r.y] += src[r.z, r.w] / 4
    image, run = rng.integers(0, 16, (200, 210)).astype(np.float32) / 4, pipe.compile(f, target)
    expected = pipe.compile(f, "cpu", strict=True)(image, size=[214, 201])
    np.testing.assert_array_equal(run(image, size=[214, 201]), expected)
    check_atomic(run, target)


def test_sum_in_doubles_by_hand(target):
    f = scattered(lambda a, b: a - b, 0)
    doubles = f.update().sum_in_doubles()
    assert doubles.types() == [pipe.Float(64)] and f.types() == [pipe.Float(32)]
    places, values = np.zeros((1, 3), np.int32), np.float32([[2**30, 1, -(2**30)]])
    assert pipe.compile(f, target)(places, values).tolist() == [-1]


@pytest.mark.parametrize(
    "type, combine, exact",
    [
        (np.int32, lambda a, b: a + b, np.add),
        (np.uint32, lambda a, b: a ^ b, np.bitwise_xor),
        (np.int64, pipe.max, np.maximum),
        (np.float32, pipe.min, np.minimum),
        (np.float64, lambda a, b: a + b, np.add),
    ],
)
def test_runs_of_steps_that_share_a_place(type, combine, exact, target):
    """A warp merges such a run before its atomic update. The runs have every length from 1 to 80."""
    places = np.resize(np.repeat(rng.integers(0, 50_000, 4000), np.arange(4000) % 80 + 1), (300, 515))
    values, expected = rng.integers(0, 99, places.shape).astype(type), np.full(50_000, 50, type)
    exact.at(expected, places, values)
    run = pipe.compile(scattered(combine, 50, type), target)
    np.testing.assert_array_equal(run(places.astype(np.int32), values, bins=50_000), expected)
    assert run.placement["f"] == target


@pytest.mark.parametrize("is_bound", [False, True])
@pytest.mark.parametrize("is_staged", [False, True])
def test_a_histogram_may_be_asked_for_far_more_bins_than_it_reaches(is_bound, is_staged, target, monkeypatch):
    if target != "cpu":
        device = pipe.Target(target)._open()
        monkeypatch.setattr(device, "gpu", replace(device.gpu, has_local_memory=True))
    src, (level, counts) = pipe.ImageParam(np.uint8, 2), pipe.funcs("level counts")
    r, image = pipe.RDom(src), rng.integers(0, 256, (300, 515), np.uint8)
    level[x, y] = pipe.i32(src[x, y]) + 3
    counts[x] = 0
    counts[level[r.x, r.y] if is_staged else pipe.i32(src[r.x, r.y]) + 3] += 1
    run = pipe.compile(counts.bound(x, 0, 70_000) if is_bound else counts, target)
    np.testing.assert_array_equal(
        run(image, size=[70_000]), np.bincount(image.ravel() + np.int32(3), None, 70_000)
    )
    assert run.placement["counts"] == target
