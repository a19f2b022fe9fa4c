"""With no `size=`, a dimension takes the extent that its Var runs over, or the call is refused."""

import numpy as np
import pytest

import pipe

x, y, z = pipe.vars("x y z")
repeat_edge = pipe.BoundaryConditions.repeat_edge
WIDE, TALL = np.arange(24, dtype=np.float32).reshape(3, 8), np.arange(40, dtype=np.float32).reshape(8, 5)


def images(names, rank=2, type=np.float32):
    return [pipe.ImageParam(type, rank, name) for name in names.split()]


def result(value, *arrays, args=(x, y), **options):
    f = pipe.Func("f")
    f[args] = value
    return pipe.compile(f, "cpu", **options)(*arrays)


def test_a_transpose():
    (a,) = images("a")
    assert np.array_equal(result(a[y, x], WIDE), WIDE.T)
    assert np.array_equal(result(repeat_edge(a)[y, x], WIDE), WIDE.T)


def test_a_quarter_turn():
    (a,) = images("a")
    assert np.array_equal(result(a[a.width() - 1 - y, x], WIDE), np.rot90(WIDE))


def test_a_projection():
    (volume,), stack = images("volume", 3), np.random.default_rng(0).random((10, 6, 4), np.float32)
    side = pipe.maximum(volume[pipe.RDom([(0, volume.width())]).x, y, z])
    assert np.array_equal(result(side, stack, args=(y, z), axes="reversed"), stack.max(2))


def test_a_product():
    a, b = images("a b")
    k, right = pipe.RDom([(0, a.width())]).x, np.ones((8, 20), np.float32)
    assert np.array_equal(result(pipe.sum(a[k, y] * b[x, k]), WIDE, right), WIDE @ right)


def test_an_outer_product():
    a, b = images("a b", 1)
    assert np.array_equal(result(a[x] * b[y], WIDE[0], TALL[0]), np.outer(TALL[0], WIDE[0]))


def test_a_kernel_that_is_the_first_input():
    kernel, a = images("kernel a")
    r = pipe.RDom(kernel)
    summed = pipe.sum(kernel[r.x, r.y] * repeat_edge(a)[x + r.x, y + r.y])
    assert result(summed, np.ones((2, 2), np.float32), TALL).shape == TALL.shape


def test_a_remap_takes_the_size_of_its_map():
    (a,), (places,) = images("a"), images("places", type=np.int32)
    remapped = result(repeat_edge(a)[places[x, y], 0], WIDE, np.ones((7, 20), np.int32))
    assert np.array_equal(remapped, np.ones((7, 20)))


def test_a_histogram_has_all_of_its_bins():
    (a,), counts = images("a", 1, np.uint8), pipe.Func("counts")
    r = pipe.RDom(a)
    counts[x] = 0
    counts[a[r.x]] += 1
    values = np.array([3, 200, 200], np.uint8)
    assert np.array_equal(pipe.compile(counts, "cpu")(values), np.bincount(values, minlength=256))


def test_images_side_by_side_are_refused():
    a, b = images("a b")
    both = pipe.select(x < a.width(), repeat_edge(a)[x, y], repeat_edge(b)[x - a.width(), y])
    with pytest.raises(pipe.InputError, match="the size of 'f' in x is not known"):
        result(both, WIDE, WIDE)


@pytest.mark.parametrize(
    "read", [lambda e: e[x - 1, y] + e[x, y + 1], lambda e: e[x // 2 + y // 3, y], lambda e: e[x + y, y - x]]
)
def test_stencils_and_warps_keep_the_size_of_the_input(read):
    assert result(read(repeat_edge(*images("a"))), WIDE).shape == WIDE.shape
