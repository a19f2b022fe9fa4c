"""One step of an update reads its condition, its coordinates and all of its values before it stores."""

import numpy as np
import pytest

import pipe

x, y = pipe.vars("x y")


@pytest.mark.parametrize("lanes", [None, 1, 16])
def test_a_condition_that_reads_the_tuple_being_updated(lanes, any_target):
    src, best, d = pipe.ImageParam(pipe.UInt(8), 2, "src"), pipe.Func("best"), pipe.RDom([(0, 16)])
    best[x, y] = (pipe.u8(255), 0)
    cost = pipe.absd(src[x, y], src[x + d + 1, y])
    d.where(cost < best[x, y][0])
    best[x, y] = (cost, d)
    if lanes and any_target == "cpu":
        best.update().vectorize(x, lanes)
    image = np.random.default_rng(0).integers(0, 256, (40, 120), np.uint8)
    costs = np.stack([abs(image[:, :100].astype(int) - image[:, i + 1 : i + 101]) for i in range(16)])
    least, where = pipe.compile(best, any_target)(image, size=[100, 40])
    assert np.array_equal(least, costs.min(0)) and np.array_equal(where, costs.argmin(0))


def test_values_that_read_each_other(any_target):
    pair, r = pipe.Func("pair"), pipe.RDom([(0, 10)])
    pair[x] = (x, 1)
    pair[x] = (pair[x][1], pair[x][0] + pair[x][1] + 0 * r)
    first, second = pair.realize([40], any_target)
    assert np.array_equal(first, 34 * np.arange(40) + 55) and np.array_equal(second, 55 * np.arange(40) + 89)


def test_a_coordinate_that_reads_the_tuple_being_updated(target):
    f, r = pipe.Func("f"), pipe.RDom([(0, 3)])
    f[x] = (0, 0)
    f[pipe.clamp(f[0][0], 0, 3)] = (f[0][0] + 1, r + 10)
    assert [a.tolist() for a in f.realize([4], target)] == [[1, 2, 0, 0], [10, 12, 0, 0]]


def test_a_run_of_a_fused_loop_computes_only_what_it_reads():
    g, f, (xy, outer, inner) = pipe.Func("g"), pipe.Func("f"), pipe.vars("xy outer inner")
    g[x, y] = x * y
    f[x, y] = g[x, y] + 1
    f.fuse(x, y, xy).split(xy, outer, inner, 2)
    g.compute_at(f, outer)
    # Were whole rows computed for each pair of points, this would take hours.
    result = f.realize([3_000_001, 3], "cpu")
    assert np.array_equal(result, np.arange(3)[:, None] * np.arange(3_000_001) + 1)
