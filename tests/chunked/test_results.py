"""A call on dask arrays gives what the same call on NumPy arrays does."""

import runpy
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import pytest

import pipe
from pipe import BoundaryConditions as edges
from tests.lang.table import noise, same
from tests.tolerances import EXAMPLES

x, y, z, c, i = pipe.vars("x y z c i")


def example(name):
    return runpy.run_path(str(Path(__file__).parents[2] / "examples" / f"{name}.py"))["output"]


def grey():
    return pipe.ImageParam(pipe.UInt(8), 2, "src"), pipe.Func("f")


def agree(outputs, image, chunks, target="reference", **options):
    """Gives the lazy result."""
    run = pipe.compile(outputs, target)
    lazy, expected = run(da.from_array(image, chunks), **options), run(image, **options)
    pairs = zip(lazy, expected, strict=True) if isinstance(expected, tuple) else [(lazy, expected)]
    for array, values in pairs:
        assert isinstance(array, da.Array) and (array.shape, array.dtype) == (values.shape, values.dtype)
        same(np.asarray(array.compute()), values)
    return lazy


def test_a_stencil_keeps_its_inputs_chunks(any_target):
    chunks = ((20, 1, 29), (32, 32, 6), (3,))
    assert agree(example("sharpen"), noise((50, 70, 3)), chunks, any_target, amount=2).chunks == chunks


@pytest.mark.parametrize("rule", edges.__all__)
@pytest.mark.parametrize("reach", [2, 40])
def test_edge_rules_apply_at_the_edge_of_the_whole(rule, reach):
    src, f = grey()
    edge = getattr(edges, rule)(src, *[7] * (rule == "constant_exterior"))
    f[x, y] = edge[x - reach, y + 1] + edge[x + 1, y - reach] + pipe.u8(src.width())
    agree(f, noise((23, 31)), (6, 7))
    agree(f, noise((23, 31)), (9, 11), origin=[-35, -2], size=[80, 30])


@pytest.mark.parametrize("ratio", [0.3, 1.1, 2, 9])
def test_resampling(ratio):
    src, f = grey()
    edge, step = edges.repeat_edge(src), pipe.Param(pipe.Float(32), "step")
    left, top = (pipe.i32(pipe.floor((v + 0.5) * step - 0.5)) for v in (x, y))
    f[x, y] = edge[left, top] // 2 + edge[left + 1, top + 1] // 2
    result = agree(f, noise((90, 120)), (30, 40), step=ratio, size=[int(120 / ratio), int(90 / ratio)])
    assert 6 <= result.npartitions <= 16


def test_transposing_and_flipping():
    src, f = grey()
    f[x, y] = src[src.width() - 1 - y, x]
    assert agree(f, noise((20, 36)), (5, 12), size=[20, 36]).chunksize == (12, 5)


@pytest.mark.parametrize("shape, chunks", [((20, 30), 8), ((20, 30, 1), 8), ((20, 30, 4), (8, 8, 1))])
def test_channels(shape, chunks):
    agree(example("sharpen"), noise(shape), chunks)


def test_volumes_and_batches():
    src, f = pipe.ImageParam(pipe.UInt(8), 3, "src", axes="reversed"), pipe.Func()
    f[x, y, z] = src[x, y, z] - edges.mirror_image(src)[x - 1, y + 1, z - 2]
    run, volume = pipe.compile(f, "reference", axes="reversed"), noise((9, 10, 11))
    result = run(da.from_array(volume, (3, 5, 4)))
    assert result.chunksize == (3, 5, 4)
    same(result.compute(), run(volume))

    src, f = pipe.ImageParam(pipe.UInt(8), 4, "src"), pipe.Func()
    f[x, y, c, i] = edges.repeat_edge(src)[x + 1, y, 2 - c, i - 1]
    assert agree(f, noise((4, 10, 12, 3)), (1, 5, 6, 3)).chunksize == (1, 5, 6, 3)


def test_inputs_of_any_kind_and_chunks_mix():
    a, b = (pipe.ImageParam(pipe.UInt(8), 2, name) for name in "ab")
    table, f = pipe.ImageParam(pipe.UInt(8), 1, "table"), pipe.Func()
    b.dim(0).set_min(-1)
    f[x, y] = table[a[x, y]] ^ b[x - 1, y] ^ pipe.Buffer(noise(256))[a[x, y]] ^ pipe.u8(pipe.random_uint())
    run, first, second, values = (
        pipe.compile(f, "reference"),
        noise((20, 30)),
        noise((20, 30))[::-1],
        noise(256),
    )
    expected = run(first, second, values)
    same(run(da.from_array(first, 7), da.from_array(second, (20, 4)), values).compute(), expected)
    same(run(first, table=values, b=da.from_array(second, 9)).compute(), expected)
    a.set(da.from_array(first, 7))
    b.set(second)
    table.set(values)
    same(f.realize(target="reference").compute(), expected)


def test_calls_that_differ_do_not_share_tasks():
    run, image = pipe.compile(example("sharpen"), "reference"), noise((12, 12, 3))
    calls = [{"amount": 1}, {"amount": 3}, {"amount": 3, "origin": [1, 1], "size": [5, 5]}]
    results = dask.compute(*(run(da.from_array(image, 6), **options) for options in calls))
    for result, options in zip(results, calls):
        same(result, run(image, **options))


def test_a_schedule_is_obeyed_or_left_out_where_the_pipeline_is_cut():
    src, f = grey()
    r, twice, total = pipe.RDom(src), pipe.Func("twice"), pipe.Func("total")
    twice[x, y] = 2 * pipe.i32(src[x, y])
    total[()] += twice[r.x, r.y]
    total.update().rfactor(r.y, i).compute_root()
    f[x, y] = src[x, y] + total[()]
    twice.compute_root().vectorize(x, 4)
    agree(f.parallel(y), noise((20, 30)), 12, "cpu")


def test_empty_regions():
    agree(example("sharpen"), noise((0, 9, 3)), 4)
    agree(example("sharpen"), noise((9, 9, 3)), 4, size=[0, 3])
    src, f = grey()
    r = pipe.RDom(src)
    f[()] = 5 + pipe.sum(pipe.i32(src[r.x, r.y]))
    agree(f, noise((0, 9)), 4)
    agree(f, noise((6, 9)), ((3, 0, 3), (0, 9)))


def test_equalising_a_histogram(any_target):
    agree(example("hist"), noise((50, 70, 3)) // 2, (16, 32, 3), any_target)


@pytest.mark.parametrize("reduction", ["sum", "product", "minimum", "maximum", "argmin", "argmax"])
def test_whole_image_reductions(reduction):
    src, f = grey()
    r = pipe.RDom([(1, src.width() - 2), (0, src.height())])
    r.where(r.x + r.y > 6)
    f[()] = getattr(pipe, reduction)(pipe.i32(src[r.x, r.y]) | 1)
    agree(f, noise((23, 31)), (6, 7))


def test_the_first_of_equal_values_wins_across_chunks(any_target):
    src, f = grey()
    r = pipe.RDom(src)
    f[()] = pipe.argmax(src[r.x, r.y])
    image = np.zeros((16, 16), np.uint8)
    image[3, 1] = image[2, 13] = image[2, 14] = image[9, 0] = 9
    assert dask.compute(*agree(f, image, 8, any_target)) == (13, 2, 9)


def test_reductions_along_one_axis_and_outputs_of_several_shapes():
    src, f = grey()
    column, r, rows, counts = pipe.RDom([(0, src.width())]), pipe.RDom(src), *pipe.funcs("rows counts")
    rows[y] = pipe.maximum(src[column, y])
    counts[i] = i
    counts[pipe.i32(src[r.x, r.y]) - 100] += 1
    f[x, y] = (rows[y] - src[x, y], x)
    sizes, origins = [[31, 23], [23], [300]], [[0, 0], [0], [-120]]
    results = agree([f, rows, counts], noise((23, 31)), (6, 7), size=sizes, origin=origins)
    assert [result.chunksize for result in results] == [(6, 7), (6, 7), (6,), (300,)]


def test_one_reduction_feeds_another():
    src, f = grey()
    r, mean, spread = pipe.RDom(src), *pipe.funcs("mean spread")
    mean[()] = pipe.sum(pipe.i32(src[r.x, r.y])) // (src.width() * src.height())
    spread[()] = pipe.maximum(pipe.absd(edges.repeat_image(src)[r.x + 2, r.y], mean[()]))
    f[x, y] = (src[x, y] - mean[()]) * 100 // spread[()]
    agree(f, noise((23, 31)), (6, 7))


def test_the_place_of_the_maximum_still_bounds_an_index():
    src, f = grey()
    r = pipe.RDom(src)
    f[x, y] = src[x, y] - pipe.Buffer(noise(31))[pipe.argmax(src[r.x, r.y])[0]]
    agree(f, noise((23, 31)), (6, 7))


def test_a_scan_within_chunks():
    src, f = grey()
    r = pipe.RDom([(1, src.height() - 1)])
    f[x, y] = pipe.i32(src[x, y])
    f[x, r] += f[x, r - 1]
    assert agree(f, noise((23, 31)), (-1, 7)).chunksize == (23, 7)


@pytest.mark.parametrize(
    "name, channels", [("bilateral_grid", ()), ("interpolate", (4,)), ("nl_means", (3,))]
)
def test_examples(name, channels):
    run, image = pipe.compile(example(name), "reference"), noise((40, 48, *channels)) / np.float32(255)
    result = run(da.from_array(image, 24))
    assert result.chunksize[:2] == (24, 24)
    EXAMPLES[name].check(result.compute(), run(image))


def test_filters_take_dask_arrays():
    image = noise((30, 40, 3))
    result = pipe.filters.equalise(da.from_array(image, 16)).realize(target="reference")
    same(result.compute(), pipe.filters.equalise(image).realize(target="reference"))


def test_a_remap_that_stays_near():
    src, across, down = grey()[0], *pipe.funcs("across down")
    across[x, y] = x + pipe.clamp(pipe.f32(src[x, y]) - 128, -3, 3)
    down[x, y] = pipe.f32(y)
    for f in (across, down):
        f.bound(x, 0, src.width()).bound(y, 0, src.height())
    assert agree(pipe.filters.remap(src, across, down), noise((30, 40)), 10).chunksize == (10, 10)
