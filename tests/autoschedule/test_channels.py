"""The CPU's vectors run through interleaved pixels as one row, wherever the channels are treated alike."""

import numpy as np
import pytest

import pipe
from tests.lower.test_cpu_techniques import agreeing, noise

x, y, c = pipe.vars("x y c")
SHAPE = 300, 701


def total(src, r):
    return pipe.sum(pipe.u32(src[r.x, r.y, r.z]))


def roughness(src, r):
    edge = pipe.BoundaryConditions.repeat_edge(src)
    return pipe.sum(pipe.u32(pipe.absd(edge[r.x + 1, r.y, r.z], src[r.x, r.y, r.z])))


def weighted(src, r):
    return pipe.sum(src[r.x, r.y, r.z] * (r.z + 1))


def crossed(src, r):
    return pipe.maximum(pipe.i32(src[r.x, r.y, r.z]) - src[r.x, r.y, 0])


@pytest.mark.parametrize(
    ("reduction", "is_flat"), [(total, True), (roughness, True), (weighted, False), (crossed, False)]
)
def test_a_reduction_over_all_channels(reduction, is_flat):
    src, f = pipe.ImageParam(np.uint8, 3, "src"), pipe.Func("f")
    f[()] = reduction(src, pipe.RDom(src))
    run = agreeing(f, [[noise((*SHAPE, 3), np.uint8)]])
    assert (".xc" in run.loop_nest()) == is_flat


def test_a_histogram_of_all_channels():
    src, counts = pipe.ImageParam(np.uint8, 3, "src"), pipe.Func("counts")
    r = pipe.RDom(src)
    counts[x] = 0
    counts[pipe.i32(src[r.x, r.y, r.z])] += 1
    image = noise((*SHAPE, 3), np.uint8)
    run = pipe.compile(counts.bound(x, 0, 256), "cpu")
    np.testing.assert_array_equal(run(image), np.bincount(image.ravel()))


@pytest.mark.parametrize("mixes", [False, True])
def test_a_dozen_bands(mixes):
    src, f = pipe.ImageParam(np.uint8, 3, "src"), pipe.Func("f")
    edge = pipe.BoundaryConditions.repeat_edge(src)
    f[x, y, c] = pipe.max(edge[x - 1, y, c], edge[x + 1, y + 1, c + mixes])
    run = agreeing(f, [[noise((*SHAPE, 12), np.uint8)]])
    assert (".xc" in run.loop_nest()) != mixes


@pytest.mark.parametrize("width", [1, 9, 40])
def test_the_edges_of_a_layer_whose_vectors_are_its_channels(width):
    src, f = pipe.ImageParam(np.int32, 3, "src"), pipe.Func("f")
    padded = pipe.BoundaryConditions.constant_exterior(src, 5)
    f[x, y, c] = sum(padded[x + i, y + j, c] * (i + 3) for i in (-2, 0, 1) for j in (-1, 1))
    f.bound(c, 0, 32).reorder(c, x, y).vectorize(c, 16)
    image = noise((5, width, 32), np.int32)
    np.testing.assert_array_equal(pipe.compile(f, "cpu")(image), pipe.compile(f, "reference")(image))
