"""Reductions of the same data take one pass."""

import numpy as np
import pytest

import pipe
from tests.tolerances import LONG_SUM

x, y = pipe.vars("x y")
IMAGE = np.random.default_rng(0).random((300, 701), np.float32)


def statistics():
    src, output = pipe.ImageParam(np.float32, 2, "src"), pipe.Func("output")
    r = pipe.RDom(src)
    value = src[r.x, r.y]
    mean = pipe.sum(value) / pipe.sum(r, 1.0)
    spread = pipe.sum((value - mean) ** 2)
    output[()] = pipe.minimum(value), pipe.maximum(value), pipe.sum(value * r.x) / pipe.sum(value), spread
    return output


def test_those_that_do_not_need_each_other_are_merged_and_the_schedule_can_be_pasted(target):
    output, a = statistics(), IMAGE.astype(float)
    run = pipe.compile(output, target)
    expected = a.min(), a.max(), (a * np.arange(701)).sum() / a.sum(), a.var() * a.size
    np.testing.assert_allclose(run(IMAGE), expected, 2 * LONG_SUM)
    (line,) = (line for line in run.explain().splitlines() if "reduce_with" in line)
    assert line.count("stages[") == 6 and "and_others.3" in run.loop_nest()
    assert "and_others.4" not in run.loop_nest()  # Two of the sums are the same.
    exec(run.explain(), {"pipe": pipe, "output": output})
    np.testing.assert_allclose(pipe.compile(output, target)(IMAGE), expected, 2 * LONG_SUM)


@pytest.mark.parametrize("shape", [(100_000, 3), (3, 100_000), (300, 700)])
def test_extremes_still_skip_a_nan(shape, target):
    src, output = pipe.ImageParam(np.float32, 2, "src"), pipe.Func("output")
    r = pipe.RDom([(0, src.height())])
    output[x] = pipe.maximum(src[x, r]) - pipe.minimum(src[x, r])
    image = np.random.default_rng(1).random(shape, np.float32)
    image[::2] = np.nan
    assert np.array_equal(pipe.compile(output, target)(image), np.nanmax(image, 0) - np.nanmin(image, 0))


def test_none_is_computed_where_it_is_not_needed(target):
    src, output = pipe.ImageParam(np.int32, 2, "src"), pipe.Func("output")
    r, (here, beside) = pipe.RDom([(0, src.height())]), pipe.funcs("here beside")
    here[x] += src[x, r]
    beside[x] += src[x - 1, r]
    output[x] = here[x] + 2 * beside[x + 1]
    image = np.arange(6000, dtype=np.int32).reshape(100, 60)
    assert np.array_equal(pipe.compile(output, target)(image, size=[60]), 3 * image.sum(0))


def test_what_cannot_share_a_pass():
    r, (a, b, after, plain) = pipe.RDom([(0, 9)]), pipe.funcs("a b after plain")
    a[x] += r.x
    b[x] += pipe.RDom([(0, 8)]).x
    after[x] += a[r.x]
    plain[x] = 1
    for other, message in (
        (b, "the RDom of"),
        (after, "must come after"),
        (plain, "one update"),
        (3, "Funcs"),
    ):
        with pytest.raises(pipe.ScheduleError, match=message):
            a.reduce_with(other)


@pytest.mark.parametrize("has_a_func_of_weights", [False, True])
def test_a_weighted_mean_finds_each_weight_once(has_a_func_of_weights, target):
    src, (i, j), (weights, f) = pipe.ImageParam(np.float32, 2), pipe.vars("i j"), pipe.funcs("weights f")
    edge, r = pipe.BoundaryConditions.repeat_edge(src), pipe.RDom([(-1, 3)] * 2)
    weights[x, y, i, j] = pipe.exp(-((edge[x + i, y + j] - src[x, y]) ** 2))
    tap = edge[x + r.x, y + r.y]
    weight = weights[x, y, r.x, r.y] if has_a_func_of_weights else pipe.exp(-((tap - src[x, y]) ** 2))
    f[x, y] = pipe.sum(weight * tap) / pipe.sum(weight)
    run = pipe.compile(f, target)
    np.testing.assert_allclose(run(IMAGE), pipe.compile(f, "reference")(IMAGE), 1e-5)
    assert "reduce_with" in run.explain()
