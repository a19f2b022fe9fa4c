import numpy as np
import pytest

import pipe
from pipe import BoundaryConditions as edges
from tests.lang.table import noise, same

x, y, c = pipe.vars("x y c")
RULES = {
    "edge": edges.repeat_edge,
    "wrap": edges.repeat_image,
    "symmetric": edges.mirror_image,
    "reflect": edges.mirror_interior,
    "constant": lambda image, *bounds: edges.constant_exterior(image, 0, *bounds),
}


def test_each_rule_on_a_row(any_target):
    src, f = pipe.ImageParam(pipe.UInt(8), 1), pipe.Func()
    f[x] = [rule(src)[x] for rule in RULES.values()]
    results = pipe.compile(f, any_target)(np.array([1, 2, 3], np.uint8), origin=[-4], size=[11])
    digits = ["".join(map(str, result)) for result in results]
    assert digits == ["11111233333", "31231231231", "33211233211", "12321232123", "00001230000"]


def test_each_rule_pads_like_numpy(any_target):
    src, f = pipe.ImageParam(pipe.UInt(8), 3), pipe.Func()
    f[x, y, c] = [rule(src)[x - 9, y - 9, c] for rule in RULES.values()]
    run = pipe.compile(f, any_target)
    for height, width in [(1, 1), (2, 5), (23, 70)]:
        image = noise((height, width, 3))
        for mode, result in zip(RULES, run(image, size=[width + 18, height + 18])):
            same(result, np.pad(image, [(9, 9), (9, 9), (0, 0)], mode))


def test_rules_on_a_func(any_target):
    ramp, bounded, pair, f = pipe.funcs("ramp bounded pair f")
    ramp[x, y] = x + 10 * y
    bounded[x] = x
    bounded.bound(x, 1, 2)
    pair[x] = (x, pipe.f32(x))
    f[x] = (
        edges.mirror_image(ramp, [(1, 2)])[x, x],
        edges.repeat_edge(ramp, [(None, pipe.Expr()), (1, 2)])[x, x],
        edges.repeat_image(bounded)[x],
        *edges.constant_exterior(pair, (-1, 0.5), [(1, 2)])[x],
    )
    expected = [[1, 11, 22, 32], [10, 11, 22, 23], [2, 1, 2, 1], [-1, 1, 2, -1], [0.5, 1, 2, 0.5]]
    assert [result.tolist() for result in f.realize([4], any_target)] == expected


def test_guarded_reads(any_target):
    src, n, f = pipe.ImageParam(pipe.Int(32), 1), pipe.Param(pipe.Int(32), "n", 2), pipe.Func()
    last = src.width() - 1
    f[x] = (
        pipe.select(x > 0, src[x - 1], 0),
        pipe.select(x == 0, 0, src[x - 1]),
        pipe.select(x + 1 > last, 0, src[x + 1]),
        pipe.select((x >= 1) & (x < last), src[x - 1] + src[x + 1], 0),
        pipe.select((x < 1) | ~(x < last), 0, src[x - 1] + src[x + 1]),
        pipe.select(x < n, src[x], src[x - n]),
        src[pipe.select(x < last, x + 1, 0)],
        pipe.select(x < 1, -1, x < 2, src[x - 1], src[x - 2]),
    )
    run = pipe.compile(f, any_target)
    digits = ["".join(map(str, result)) for result in run(np.array([1, 2, 3, 4], np.int32))]
    assert digits == ["0123", "0123", "2340", "0460", "0460", "1212", "2341", "-1112"]
    assert [result.tolist() for result in run(np.array([5], np.int32))] == [[0]] * 5 + [[5], [5], [-1]]


def test_a_guard_joins_two_images(any_target):
    left, right, f = pipe.ImageParam(pipe.UInt(8), 2), pipe.ImageParam(pipe.UInt(8), 2), pipe.Func()
    f[x, y] = pipe.select(x < left.width(), left[x, y], right[x - left.width(), y])
    a, b = noise((5, 37)), noise((5, 50), seed=1)
    same(pipe.compile(f, any_target)(a, b, size=[87, 5]), np.hstack([a, b]))


def test_a_read_outside_names_both_regions_and_the_fix(any_target):
    src, f = pipe.ImageParam(pipe.UInt(8), 2, "src"), pipe.Func()
    f[x, y] = src[x - 1, y + 2]
    run, out = pipe.compile(f, any_target), np.full((3, 4), 9, np.uint8)
    message = (
        "input 'src' is read at x from -1 to 2, y from 2 to 4, but has x from 0 to 3, y from 0 to 2; "
        "give it an edge rule such as pipe.BoundaryConditions.repeat_edge"
    )
    with pytest.raises(pipe.BoundsError, match=message):
        run(noise((3, 4)), out=out)
    assert (out == 9).all()
    same(run(noise((3, 4)), origin=[1, 0], size=[4, 1]), noise((3, 4))[2:])


def test_reads_that_cannot_be_served(any_target):
    src, empty, table = pipe.ImageParam(pipe.UInt(8), 1), np.zeros(0, np.uint8), pipe.Buffer([1, 2], "table")
    for value, array, message in [
        (pipe.select(x > 0, src[x - 2], 0), noise(4), "x from -1 to 1"),
        (pipe.select(src[x] > 0, src[x - 1], 0), noise(4), "x from -1 to 3"),
        (table[src[x]], noise(4), "Buffer 'table' is read at x from 0 to 255"),
        (edges.repeat_edge(src)[x], empty, "has x from 0 to -1"),
    ]:
        f = pipe.Func()
        f[x] = value
        with pytest.raises(pipe.BoundsError, match=message):
            pipe.compile(f, any_target)(array, size=[4])


def test_an_index_with_no_bound_points_to_clamp_and_the_line(any_target):
    src, f = pipe.ImageParam(pipe.Float(32), 1, "src"), pipe.Func("f")
    f[x] = src[pipe.i32(src[x])]
    with pytest.raises(pipe.DefinitionError, match=r"test_edges.py:\d+: 'f' reads src.*pipe.clamp"):
        pipe.compile(f, any_target)


def test_coordinates_stay_in_int32(any_target):
    src, f = pipe.ImageParam(pipe.UInt(8), 1), pipe.Func()
    f[x] = edges.repeat_edge(src)[x + 10]
    run = pipe.compile(f, any_target)
    same(run(np.array([1, 2], np.uint8), origin=[2**31 - 12]), [2, 2])
    same(run(np.array([1, 2], np.uint8), origin=[-(2**31)]), [1, 1])
    for origin in (2**31 - 11, 2**31, -(2**31) - 1):
        with pytest.raises(pipe.BoundsError, match=r"leaves Int\(32\)"):
            run(noise(2), origin=[origin])


@pytest.mark.parametrize("constant", [False, True])
@pytest.mark.parametrize(
    "rule, before, after",
    [("repeat_image", 997, 0), ("mirror_image", 0, 997), ("mirror_interior", 1, 996)],
)
def test_what_lies_just_outside_needs_only_its_own_pixels(rule, before, after, constant):
    src, f, v = pipe.ImageParam(pipe.UInt(8), 1, "src"), pipe.Func(), pipe.Var("v")
    f[v] = getattr(pipe.BoundaryConditions, rule)(src, [(0, 1000)] if constant else None)[v]
    run = pipe.compile(f, "reference")
    for origin, first in [(-3, before), (1000, after)]:
        assert run.required([3], origin=[origin], shapes={"src": [1000]}) == {"src": ((first, 3),)}
