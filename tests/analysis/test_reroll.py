import operator
import pickle
import re
from functools import reduce

import numpy as np
import pytest

import pipe
from pipe.graph.pipeline import snapshot
from pipe.transforms.reroll import reroll

x, y = pipe.vars("x y")
N = 1250
TERMS = range(N)
edges = pipe.BoundaryConditions


def noise(shape, dtype=np.int32):
    return np.random.default_rng(1).uniform(0, 250, shape).astype(dtype)


def func(value, *coords):
    f = pipe.Func("f")
    f[coords or x] = value
    return f


def loops(f, strict=False):
    return sum("$sum" in stage.name for stage in reroll(snapshot([f._stage]), strict).stages)


def check(f, target, image, count=1, strict=False, **call):
    """`f` gets `count` loops, and has the reference's bits and regions."""
    run, reference = (pipe.compile(f, name, strict=strict) for name in (target, "reference"))
    expected = reference(image, **call)
    assert run(image, **call).tobytes() == expected.tobytes()
    assert sum(bool(re.search(r"\$sum[$\d]*$", name)) for name in run.placement) == count
    assert run.placement[f.name()] == target
    shapes = {"src": image.shape}
    assert run.required(shapes=shapes, **call) == reference.required(shapes=shapes, **call)
    return run


@pytest.fixture
def src():
    return pipe.ImageParam(pipe.Int(32), 1, "src")


def test_weights_and_pickle(target, src):
    run = check(func(sum((src[x] ^ i) * (i * 7919 + 1) for i in TERMS)), target, noise(37))
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(run))(noise(20)), run(noise(20)))


@pytest.mark.parametrize("rule", [edges.repeat_edge, edges.mirror_image])
def test_offsets(target, src, rule):
    padded = rule(src)
    check(func(sum(padded[x + (i - 600)] * (i % 7) for i in TERMS)), target, noise(1500))


def test_offsets_in_two_dimensions(target):
    padded = edges.constant_exterior(pipe.ImageParam(pipe.UInt(8), 2, "src"), 3)
    taps = [(i, j) for j in range(-18, 18) for i in range(-17, 19)]
    total = sum(pipe.i32(padded[x + i, y - j]) * (i * j % 11 + 1) for i, j in taps)
    check(func(total, x, y), target, noise((45, 70), np.uint8))


def test_weights_of_zero_ask_for_no_pixels(target, src):
    f = func(sum(src[x + i] * (i % 5 + 1 if 10 <= i < N - 10 else 0) for i in TERMS))
    check(f, target, noise(N), size=(21,), origin=(-10,))


def test_mixed_shapes_added_from_the_right(target, src):
    shapes = [lambda i: src[x] / (i + 2), lambda i: pipe.max(src[x], i) >> (i % 5 + 1), lambda i: x * i]
    terms = [shapes[i % 3](i) for i in TERMS] + [src[x] * src[x]]
    check(func(reduce(lambda total, term: term + total, terms)), target, noise(19), count=3)


def test_an_update_with_an_rdom_and_a_schedule(target, src):
    f, g, r = func(0), pipe.Func("g"), pipe.RDom([(0, 3)])
    g[x] = edges.repeat_edge(src)[x] * 3
    f[x] += sum(g[x + i] ^ r for i in TERMS)
    check(f, target, noise(40))
    if target == "cpu":
        g.compute_at(f, x)
        check(f, target, noise(40))


def test_a_sum_that_uses_no_var(target, src):
    g = pipe.Func("g")
    g[x] = src[x] * 3
    f = func(src[x] * sum(g[i] * (i + 1) for i in TERMS))
    check(f, target, noise(N))
    if target == "cpu":
        g.compute_at(f, x)
        check(f, target, noise(N), count=0)


def test_strict_floats_keep_their_order(target):
    src = pipe.ImageParam(pipe.Float(32), 1, "src")
    terms = [src[x] * 1.01 ** (i % 900) if i // 500 != 1 else src[x] / -(i + 0.1) for i in TERMS]
    check(func(sum(terms)), target, noise(33, np.float32), count=3, strict=True)


def test_only_loose_floats_are_regrouped(target):
    src = pipe.ImageParam(pipe.Float(32), 1, "src")
    f = func(sum(src[x] * (i % 9 + 1) if i % 2 else pipe.min(src[x], i) for i in TERMS))
    assert loops(f, strict=True) == 0
    check(f, target, noise(33).astype(np.float32), count=2)  # Whole numbers add up exactly in any order.


def test_the_range_of_a_sum_still_settles_a_select(target, src):
    count = pipe.Func("count")
    count[x] = sum(pipe.i32(src[x] > i) for i in TERMS)
    check(func(pipe.select(count[x] <= N, count[x], src[x + 99])), target, noise(9))


def test_a_sum_can_be_read_at_an_index_with_no_bound(src):
    table = pipe.Func("table")
    table[x] = sum(x ^ i for i in TERMS)
    check(func(table[src[x]]), "cpu", noise(9), count=0)


def test_params_keep_their_order(src):
    a, b = pipe.Param(pipe.Int(32), "a"), pipe.Param(pipe.Int(32), "b")
    f = func(sum([a * a, *(src[x] * b ^ i for i in TERMS)], start=src[x] + 1))
    assert pipe.compile(f, "cpu").params == pipe.compile(f, "reference").params


def test_a_31_by_31_convolution_is_untouched(src):
    pipeline = snapshot([func(sum(src[x] * i for i in range(31 * 31)))._stage])
    assert reroll(pipeline, False) is pipeline


@pytest.mark.parametrize(
    "term",
    [
        lambda src, i: pipe.select(x < i, src[x], 0),
        lambda src, i: src[x + i - (i + 1)],
        lambda src, i: src[x + i - i],
        lambda src, i: src[x * i],
        lambda src, i: src[(x + i) % 7],
    ],
    ids=["condition", "two offsets", "one offset twice", "scale", "remainder"],
)
def test_terms_with_looser_bounds_are_left_alone(src, term):
    assert loops(func(sum(term(src, i) for i in TERMS))) == 0


def test_sums_that_bounds_depend_on_are_left_alone(src):
    total = sum(pipe.i32(src[x] > i) for i in TERMS)
    assert loops(func(total)) == 1
    assert loops(func(pipe.select(x < 5, total, 0))) == 0
    assert loops(func(src[total])) == 0
    assert loops(func(src[func(func(total)[x] + 1)[x]])) == 0
    f, r = func(0), pipe.RDom([(0, 3)])
    f[x] += reduce(operator.add, (src[x + r] ^ i for i in TERMS), r.where(x < r).x)
    assert loops(f) == 0


def test_a_sum_that_reads_its_own_stage_is_left_alone(src):
    f = func(src[x])
    f[x] = sum(f[x] ^ i for i in TERMS)
    assert loops(f) == 0
