"""What the CPU's scheduler does for large images is right at awkward sizes too."""

import re

import numpy as np
import pytest

import pipe
from benchmarks import workloads
from pipe.backends.cpu.driver.codegen import generate
from pipe.backends.cpu.machine import host
from tests.tolerances import EXAMPLES

x, y, c, k = pipe.vars("x y c k")
SIZES = [(1, 1), (15, 17), (130, 67), (259, 131)]


def as_if_large(output, *images):
    for thing in (output, *images):
        thing.set_estimates([(0, 2048), (0, 2048), (0, 3)][: thing.dimensions()])
    return output


def noise(shape, dtype, planar=False):
    pixels = np.random.default_rng(0).integers(0, 256, shape).astype(dtype)
    return np.moveaxis(np.ascontiguousarray(np.moveaxis(pixels, -1, 0)), 0, -1) if planar else pixels


def agreeing(output, images):
    """The Executable, after it has given the reference's result on each of some lists of images."""
    run, reference = pipe.compile(output, "cpu", schedule="auto"), pipe.compile(output, "reference")
    for inputs in images:
        np.testing.assert_array_equal(run(*inputs), reference(*inputs), strict=True)
    return run


def running_sum(dtype, along_x, backwards=False):
    src, total = pipe.ImageParam(dtype, 3, "src"), pipe.Func("total")
    length = src.width() if along_x else src.height()
    step = pipe.RDom([(1, length - 1)]).x
    here, before = (length - 1 - step, length - step) if backwards else (step, step - 1)
    at = (lambda i: (i, y, c)) if along_x else (lambda i: (x, i, c))
    total[x, y, c] = src[x, y, c] * 3
    total[at(here)] = total[at(before)] + src[at(here)] + total[at(here)]
    return as_if_large(total, src)


@pytest.mark.parametrize("planar", [True, False])
@pytest.mark.parametrize(
    ("dtype", "along_x", "backwards"),
    [(np.uint32, True, False), (np.uint8, True, True), (np.int64, True, False), (np.uint16, False, True)],
)
def test_a_scan_runs_in_strips(dtype, along_x, backwards, planar):
    images = [[noise((h, w, 3), dtype, planar)] for w, h in SIZES]
    run = agreeing(running_sum(dtype, along_x, backwards), images)
    assert ("total_staged" in run.placement) == ("reorder_storage('y', 'x'" in run.explain()) == along_x


@pytest.mark.parametrize(
    ("steps", "skips"), [((0, -1), True), ((2, -1), True), ((-1, 0), True), ((1, 0), False), ((0, 1), False)]
)
@pytest.mark.parametrize("direction", [1, -1])
def test_a_pure_definition_skips_only_what_is_overwritten_before_it_is_read(steps, skips, direction):
    src, rows, f = pipe.ImageParam(np.uint32, 2, "src"), pipe.Param(np.int32, "rows", 4), pipe.Func("f")
    r = pipe.RDom([(1, rows), (2, 3)])
    f[x, y, k] = pipe.popcount(pipe.BoundaryConditions.repeat_edge(src)[x, y]) + pipe.u32(k), pipe.u8(y)
    here, other = f[x, r.x, direction * r.y], f[x, r.x + steps[0], direction * (r.y + steps[1])]
    f[x, r.x, direction * r.y] = here[0] * 3 + other[0] + here[1], other[1] + 1
    f.vectorize(x, 8).update().reorder(x, r.x, r.y).vectorize(x, 16)
    run, reference = (pipe.compile(f, target) for target in ("cpu", "reference"))
    for count in (4, 0, 9):
        call = {"src": noise((7, 39), np.uint32), "rows": count, "origin": [0, -1, -6], "size": [39, 9, 13]}
        for got, expected in zip(run(**call), reference(**call), strict=True):
            np.testing.assert_array_equal(got, expected)
    (source,) = run.source.values()
    assert ("ctpop.v16i32" in source) == skips  # The update has taken over the pure definition's work.


@pytest.mark.parametrize(("other", "stores"), [(None, 2), (0, 7), ("data", 7)])
def test_an_unrolled_sum_is_stored_once_unless_another_read_may_see_it(other, stores):
    src, f, r = pipe.ImageParam(np.int32, 2, "src"), pipe.Func("f"), pipe.RDom([(0, 6)])
    row = pipe.Param(np.int32, "row", 0)
    f[x, y] = x
    extra = 0 if other is None else f[x, pipe.clamp(row, 0, 1) if other == 0 else src[x, r.x] % 2]
    f[x, 0] = f[x, 0] * 3 + src[x, r.x] + extra
    f.vectorize(x, 8).update().reorder(r.x, x).unroll(r.x).vectorize(x, 8)
    run, image = pipe.compile(f, "cpu"), noise((6, 21), np.int32)
    np.testing.assert_array_equal(run(image), pipe.compile(f, "reference")(image))
    assert sum(text.count("store <8 x i32>") for text in run.source.values()) == stores


@pytest.mark.parametrize("planar", [True, False])
def test_planar_channels_go_through_root_stages_one_at_a_time(planar):
    src, turned, out = pipe.ImageParam(np.uint32, 3, "src"), *pipe.funcs("turned out")
    r = pipe.RDom([(1, src.height() - 1)]).x
    turned[x, y, c] = src[x, y, c]
    turned[x, r, c] += turned[x, r - 1, c]
    out[x, y, c] = turned[x, y, c] + turned[src.width() - 1 - x, y, c]
    run = agreeing(as_if_large(out, src), [[noise((h, w, 3), np.uint32, planar)] for w, h in SIZES])
    assert ("compute_at(stages['out'], 'c')" in run.explain()) == planar


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32, np.float64])
def test_a_transpose_with_unrolled_rows_needs_no_gather(dtype):
    src, turned = pipe.ImageParam(dtype, 2, "src"), pipe.Func("turned")
    turned[x, y] = src[y, x]
    turned.bound(x, 0, src.height()).bound(y, 0, src.width())
    turned.split(y, y, k, 8).reorder(k, x, y).unroll(k).vectorize(x, 16)
    run = agreeing(turned, [[noise((h, w), dtype)] for w, h in SIZES])
    assert run.source["turned"].count("call <16 x") <= 1  # for the rows that are left over


def test_the_lanes_of_an_atomic_histogram_all_count():
    src, counts = pipe.ImageParam(np.uint8, 2, "src"), pipe.Func("counts")
    r = pipe.RDom(src)
    r.where(src[r.x, r.y] != 7)
    counts[src[r.x, r.y] // 32] += 1
    counts.bound(counts.args()[0], 0, 8).update().atomic().vectorize(r.x, 16)
    run = agreeing(counts, [[noise((h, w), np.uint8)] for w, h in SIZES])
    assert "extractelement" in run.source["counts.update(0)"]


@pytest.mark.parametrize(
    ("name", "technique"),
    [
        ("max_filter", "stages['table'].compute_at"),
        ("bilateral_grid", "reorder_storage('c', 'z', 'x', 'y')"),
        ("nl_means", "compute_at(stages['total'], 'r.y').reorder('dx'"),
        ("iir_blur", "compute_at(stages['output'], 'c')"),
        ("hist", "atomic().vectorize"),
    ],
)
def test_an_example_scheduled_for_large_images_is_right_on_a_small_one(name, technique):
    output = workloads.load(name, pipe)
    images = workloads.inputs(name, (139, 45))
    large = pipe.compile(output, "cpu")
    large(*workloads.inputs(name, (1100, 1000)))
    assert technique in large.explain()
    exec(large.explain(), {"pipe": pipe, "output": output})
    expected = pipe.compile(workloads.load(name, pipe), "reference")(*images)
    EXAMPLES[name].check(pipe.compile(output, "cpu")(*images), expected)


def test_a_window_has_code_of_its_own_for_its_default_size_alone():
    src, size, total = pipe.ImageParam(np.uint16, 2, "src"), pipe.Param(np.int32, "n", 3), pipe.Func("total")
    r = pipe.RDom([(0, size)])
    total[x, y] = pipe.sum(pipe.BoundaryConditions.repeat_edge(src)[x + r.x, y])
    run, reference = (pipe.compile(total, target) for target in ("cpu", "reference"))
    image = noise((1030, 1030), np.uint16)
    for n in (3, 5, 0, 3):
        np.testing.assert_array_equal(run(image, n=n), reference(image, n=n))
        assert ("unroll('r.x')" in run.explain()) == (n == 3)


def test_staged_keeps_a_func_s_meaning(target):
    total = running_sum(np.uint32, along_x=True)
    expected = pipe.compile(total, "reference")(image := noise((9, 14, 3), np.uint32))
    staged = total.staged().compute_at(total, y)
    assert (total.num_update_definitions(), staged.num_update_definitions()) == (0, 1)
    np.testing.assert_array_equal(pipe.compile(total, target)(image), expected)


@pytest.mark.parametrize(("length", "lanes", "shift"), [(8, 16, 0), (8, 8, -3), (4, 32, 1), (6, 12, 2)])
def test_vectors_line_up_with_blocks_wherever_the_window_starts(length, lanes, shift):
    src, f = pipe.ImageParam(np.int32, 2, "src"), pipe.Func("f")
    edge, at = pipe.BoundaryConditions.repeat_edge(src), x + shift
    f[x, y] = edge[at // length * length, y] * (at % length) + edge[x, y]
    f[x, y] += edge[at % length, y + x // 2 % 2]
    f.vectorize(x, lanes).update().vectorize(x, lanes)
    run, reference = (pipe.compile(f, target) for target in ("cpu", "reference"))
    for left, width in [(0, 1), (0, 64), (-13, 100), (5, 2 * lanes + 2), (3, lanes)]:
        call = {"src": noise((3, 90), np.int32), "origin": [left, 0], "size": [width, 3]}
        np.testing.assert_array_equal(run(**call), reference(**call))


def test_the_rows_of_a_separable_stencil_are_summed_once():
    src, f = pipe.ImageParam(np.uint16, 2, "src"), pipe.Func("f")
    f[x, y] = sum(i * j * src[x + i - 1, y + j - 1] for j in range(1, 6) for i in range(1, 6))
    f.bound(x, 0, src.width() - 4).bound(y, 0, 4).reorder(y, x).unroll(y).vectorize(x, 16)
    run = agreeing(f, [[noise((8, 50), np.uint16)]])
    assert run.source["f"].count("add <16 x i16>") == 8 * 4 + 4 * 4


def test_a_stage_that_fans_out_over_a_default_count_is_written_out():
    src, count = pipe.ImageParam(np.uint8, 2, "src"), pipe.Param(np.int32, "count", 5)
    edge, (fan, out) = pipe.BoundaryConditions.repeat_edge(src), pipe.funcs("fan out")
    fan[x, y, k] = pipe.i32(edge[x, y]) // (k + 1) % (k + 7)
    level = pipe.clamp(pipe.i32(src[x, y]), 0, count - 1)
    out[x, y] = sum(fan[x + i, y + j, level] for i in range(-2, 3) for j in range(-2, 3))
    run, reference = (pipe.compile(out, target) for target in ("cpu", "reference"))
    image, corner = noise((1030, 1030), np.uint8) % 8, {"size": [70, 9]}
    for n in (5, 6):
        np.testing.assert_array_equal(run(image, count=n)[:9, :70], reference(image, count=n, **corner))
        assert ("unroll('k')" in run.explain()) == (n == 5)


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.uint16, np.int32, np.uint32])
def test_vectors_of_integers_are_divided_exactly_as_floats(dtype):
    (a, b), f, info = (pipe.ImageParam(dtype, 1, name) for name in "ab"), pipe.Func("f"), np.iinfo(dtype)
    f[x] = a[x] // b[x], a[x] % b[x]
    rng, edges = np.random.default_rng(0), [info.min, 0, 1, 2, 3, 7, info.max // 3, info.max - 1, info.max]
    divisors = rng.integers(info.min, info.max, 4096, dtype) >> rng.integers(0, info.bits, 4096).astype(dtype)
    # The hardest dividends are next to a multiple.
    dividends = info.max // np.where(divisors, divisors, 1) * divisors - rng.integers(0, 2, 4096).astype(
        dtype
    )
    pairs = [
        np.concatenate([each.ravel(), more])
        for each, more in zip(np.meshgrid(edges, edges), (dividends, divisors))
    ]
    images, run = [each.astype(dtype) for each in pairs], pipe.compile(f.vectorize(x, 16), "cpu")
    for got, expected in zip(run(*images), pipe.compile(f, "reference")(*images), strict=True):
        np.testing.assert_array_equal(got, expected)
    assert "fdiv <16 x" in run.source["f"] and "udiv <16 x" not in run.source["f"]


def test_a_warp_by_short_integers_keeps_narrow_indices_and_prefetches():
    src, flow = pipe.ImageParam(np.uint8, 3, "src"), pipe.ImageParam(np.int16, 3, "flow")
    output = pipe.Func("output")
    output[x, y, c] = pipe.BoundaryConditions.repeat_edge(src)[x + flow[x, y, 0], y + flow[x, y, 1], c]
    images = [[noise((h, w, 3), np.uint8), noise((h, w, 2), np.int16) - 128] for w, h in SIZES]
    images[-1][1][0, :2] = [[-32768], [32767]]
    (source,) = agreeing(as_if_large(output, src), images).source.values()
    assert not re.search(r"(add|mul) <\d+ x i64>", source)
    assert source.count("call void @llvm.prefetch") > 4


def test_a_fast_path_does_not_take_its_interleaved_bytes_apart():
    src, output = pipe.ImageParam(np.uint8, 3, "src"), pipe.Func("output")
    output[x, y, c] = src[pipe.i32(x * 0.7), y, c]
    run = agreeing(as_if_large(output, src), [[noise((h, w, 3), np.uint8)] for w, h in SIZES])
    cpu = host()
    features = ",".join(f"+{each}" for each in cpu.features)
    assert (
        generate(list(run.source.values()), cpu.triple, cpu.name, features, assembly=True).count(b"pextrb")
        < 16
    )


def test_a_long_list_of_points_is_vectorized_along_the_list():
    src, output, r = pipe.ImageParam(np.int32, 2, "src"), pipe.Func("output"), pipe.RDom([(0, 3)])
    output[c, x] = src[c, x] - pipe.maximum(src[r, x])
    assert "vectorize('x'" in agreeing(output, [[noise((20001, 3), np.int32)]]).explain()


def test_an_argmin_over_two_rvars_keeps_their_order():
    src, output, r = pipe.ImageParam(np.uint8, 3, "src"), pipe.Func("output"), pipe.RDom([(0, 130), (0, 4)])
    output[x] = pipe.argmin(src[r.x, r.y, x] // 64)[0]
    src.set_estimates([(0, 130), (0, 4), (0, 64)])
    image = noise((4, 130, 64), np.uint8, planar=True)
    ours, right = (pipe.compile(output, target)(image, size=[64]) for target in ("cpu", "reference"))
    np.testing.assert_array_equal(ours, right)


def test_a_float_scatter_finds_its_terms_in_vectors_and_stays_accurate():
    src, bins = pipe.ImageParam(np.float32, 2, "src"), pipe.Func("bins")
    r = pipe.RDom([(0, 2), (0, src.width()), (0, src.height())])
    level = pipe.sqrt(pipe.clamp(src[r.y, r.z], 0, 1)) * 2
    bins[x] = 0.0
    bins[pipe.clamp(pipe.i32(level), 0, 1) + r.x] += pipe.select(r.x == 0, 1.1, 0.3)
    run, image = pipe.compile(bins, pipe.Target("cpu", threads=1)), np.zeros((1001, 2003), np.float32)
    image[:, ::3] = 1
    dark, bright = (image == 0).sum(), (image == 1).sum()
    np.testing.assert_allclose(
        run(image, size=[3]), [1.1 * dark, 0.3 * dark + 1.1 * bright, 0.3 * bright], 1e-5
    )
    assert "vectorized bins.r.y" in run.loop_nest()


@pytest.mark.parametrize("channels", [5, 6, 7, 8])
def test_long_pixels_are_vectorized_along_the_row(channels):
    src, (rows, f) = pipe.ImageParam(np.uint8, 3, "src"), pipe.funcs("rows f")
    edge = pipe.BoundaryConditions.repeat_edge(src)
    rows[x, y, c] = edge[x - 1, y, c] + edge[x + 1, y, c] * 3
    f[x, y, c] = rows[x, y - 1, c] + rows[x, y + 1, c] + src[x, y, 4]
    image = np.random.default_rng(0).integers(0, 256, (200, 333, channels), np.uint8)
    run = pipe.compile(f, "cpu")
    assert np.array_equal(run(image), pipe.compile(f, "reference")(image))
    assert "vectorized f.x" in run.loop_nest()


def test_a_shift_by_a_param_is_right_however_far_it_goes():
    src, k, f = pipe.ImageParam(np.uint8, 3, "src"), pipe.Param(np.int32, "k"), pipe.Func("f")
    f[x, y, c] = pipe.BoundaryConditions.repeat_edge(src)[x + k, y, c]
    image = np.random.default_rng(0).integers(0, 256, (100, 700, 3), np.uint8)
    run = pipe.compile(f, "cpu")
    for shift in (0, 1, -1, 300, -300, 699, -5000, 5000):
        assert np.array_equal(run(image, k=shift), image[:, np.clip(np.arange(700) + shift, 0, 699)])


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.int16, np.uint16])
@pytest.mark.parametrize("wide", [pipe.i32, pipe.u32])
def test_paired_products_are_exact_at_the_ends_of_their_ranges(dtype, wide):
    src, f = pipe.ImageParam(dtype, 2, "src"), pipe.Func("f")
    weights = [-32768, -32768, 32767, 32768, -5, 300, 70000]
    terms = [wide(src[x + i, y]) * wide(pipe.i32(k)) for i, k in enumerate(weights)]
    f[x, y] = sum(terms[:5]) - terms[5] + terms[6], terms[0] - terms[1] - terms[2]
    ends = np.iinfo(dtype).min, np.iinfo(dtype).max, 1
    image = np.random.default_rng(0).choice(np.array(ends, dtype), (200, 306))
    run = pipe.compile(f, "cpu")
    assert np.array_equal(run(image, size=[300, 200]), pipe.compile(f, "reference")(image, size=[300, 200]))


def test_a_row_reads_only_the_picture_that_it_is_in():
    (top, bottom), (dark, f) = (pipe.ImageParam(np.uint8, 2, n) for n in "ab"), pipe.funcs("dark f")
    dark[x, y] = bottom[x, y] / 2
    f[x, y] = pipe.select(y < top.height(), top[x, y], dark[x, y - top.height()])
    f.split(y, y, "row", 16).vectorize(x, 32)
    dark.compute_at(f, y).vectorize(x, 32)
    a, b = np.random.default_rng(0).integers(0, 256, (2, 37, 150), np.uint8)
    assert np.array_equal(pipe.compile(f, "cpu")(a, b, size=[150, 74]), np.vstack([a, b // 2]))


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.int32, np.uint64])
def test_a_running_sum_of_integers_along_rows(dtype):
    src, f = pipe.ImageParam(np.uint8, 2, "src"), pipe.Func("f")
    r = pipe.RDom([(1, src.width() - 1)])
    f[x, y] = pipe.cast(dtype, src[x, y])
    f[r, y] = f[r - 1, y] + (f[r, y] + pipe.cast(dtype, src[r / 2, y]))
    f.update().split(y, y, "row", 3).reorder("row", r).unroll("row")
    run = pipe.compile(f, "cpu")
    for width in (1, 2, 64, 65, 66, 777):
        image = np.random.default_rng(width).integers(0, 256, (7, width), np.uint8)
        terms = image.astype(dtype) + image[:, np.arange(width) // 2] * (np.arange(width) > 0)
        assert np.array_equal(run(image), terms.cumsum(1, dtype))
    assert "shufflevector" in "".join(run.source.values())


@pytest.mark.parametrize("is_clamped", [False, True])
def test_a_perspective_keeps_narrow_indices_and_stores_only_what_has_bounds(is_clamped):
    src, smooth, f = pipe.ImageParam(np.uint8, 2, "src"), pipe.Func("smooth"), pipe.Func("f")
    edge, r = pipe.BoundaryConditions.repeat_edge(src), pipe.RDom([(0, 9), (0, 9)])
    smooth[x, y] = pipe.maximum(edge[x + r.x, y + r.y])
    u, v = (pipe.i32(each / (1 + x / 1024 - y / 2048)) for each in (x, y))
    inside = pipe.clamp(u, 0, src.width() - 1), pipe.clamp(v, 0, src.height() - 1)
    f[x, y] = smooth[inside] if is_clamped else edge[u, v]
    run = agreeing(as_if_large(f, src), [[noise((67, 130), np.uint8)]])
    assert not re.search(r"(add|mul) <\d+ x i64>", run.source["f"])
    assert ("smooth" in run.placement) == is_clamped
