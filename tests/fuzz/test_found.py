"""Faults that random testing found, each with its right value."""

import itertools
import operator

import numpy as np
import pytest

import pipe
from tests.robustness import children

x, y, c = pipe.vars("x y c")


@pytest.mark.parametrize(
    ("index", "expected"),
    [
        (lambda zero: pipe.f32(x) / zero, [0, 9, 9]),
        (lambda zero: pipe.sqrt(x - 1 + zero) + 5, [0, 5, 6]),
        (lambda zero: pipe.sin(x / zero) + 5, [0, 0, 0]),
        (lambda zero: pipe.min(-x / zero, 7), [7, 0, 0]),
    ],
)
def test_the_region_of_a_float_index_covers_where_nan_lands(index, expected, any_target):
    table, f = pipe.funcs("table f")
    table[x] = x
    f[x] = table[pipe.clamp(pipe.i32(index(pipe.Param(pipe.Float(32), "zero", 0.0))), 0, 9)]
    table.compute_root()
    assert f.realize([3], any_target, strict=True).tolist() == expected


def test_a_64_bit_pixel_may_feed_a_float_index(any_target):
    table, f = pipe.funcs("table f")
    table[x] = x
    pixels = pipe.Buffer(np.array([3, 2**64 - 1], np.uint64))
    f[x] = table[pipe.i32(pipe.min(pipe.f32(pixels[x]), 9))]
    assert f.realize([2], any_target).tolist() == [3, 9]


def test_lerp_narrows_a_wide_weight_as_halide_does(any_target):
    f = pipe.Func("f")
    f[()] = pipe.lerp(pipe.u8(161), pipe.u8(53), pipe.Param(pipe.UInt(16), "weight", 9506))
    assert f.realize([], any_target) == 146


def test_stores_that_may_meet_keep_their_order(target):
    f, g = pipe.funcs("f g")
    r, first = pipe.RDom([(0, 3)]), pipe.Param(pipe.Int(32), "first", 0)
    f[x, y] = 0
    f[pipe.select(r == 1, pipe.clamp(first, 0, 1), r // 2), y] = r + 10
    f.update(0).unroll(r).vectorize(y, 4)
    g[x, y] = f[x, y]
    f.compute_root()
    assert g.bound(x, 0, 2).realize([2, 8], target).tolist() == [[11, 12]] * 8


@pytest.mark.parametrize("shape", [(1, 1, 3), (2, 3, 3), (21, 37, 3)])
def test_a_tile_in_local_memory_within_a_serial_loop(shape, opencl):
    edge = pipe.BoundaryConditions.repeat_edge(pipe.ImageParam(pipe.UInt(8), 3, "src"))
    rows, f = pipe.funcs("rows f")
    rows[x, y, c] = pipe.u16(edge[x - 1, y, c]) + edge[x + 1, y, c]
    f[x, y, c] = rows[x, y - 1, c] + rows[x, y + 1, c]
    f.bound(c, 0, 3).gpu_tile(x, y, "xi", "yi", 8, 4)
    rows.compute_at(f, x).gpu_threads(x, y)
    run = pipe.compile(f, opencl)
    assert (run(np.ones(shape, np.uint8)) == 4).all()
    assert run.placement["rows"] == "opencl"


@pytest.mark.parametrize("by_hand", [True, False])
@pytest.mark.parametrize("scatters", [True, False])
def test_rfactor_keeps_the_guards_on_an_rvar(by_hand, scatters, target):
    src, r = pipe.ImageParam(pipe.Int(32), 1, "src"), pipe.RDom([(0, 2_000_000)])
    doubled, f = pipe.funcs("doubled f")
    doubled[x] = src[x] * 2
    inside = (r >= 5) & (r < src.width() + 5)
    f[x] = 0
    if scatters:
        r.where(inside)
        f[doubled[r - 5] % 4] += doubled[r - 5]
    else:
        f[x] += pipe.select(inside, doubled[r - 5], 0)
    doubled.compute_root()
    if by_hand:
        f.update(0).split(r, "ro", "ri", 64).rfactor("ro", "u").compute_root()
    result = pipe.compile(f, target, schedule="auto")(np.arange(7, dtype=np.int32), size=[4])
    assert result.tolist() == ([24, 0, 18, 0] if scatters else [42] * 4)


def test_a_factored_argmax_is_an_index_with_the_same_bounds(target):
    far, src = 30_000_000, pipe.ImageParam(pipe.Int(32), 1, "src")
    doubled, f = pipe.funcs("doubled f")
    doubled[x] = src[x - far] * 2
    f[x] = doubled[pipe.argmax(doubled[pipe.RDom([(far, 100_000)])])[0]] + x
    doubled.compute_root()
    run = pipe.compile(f, target, schedule="auto")
    assert run(np.arange(100_000, dtype=np.int32) % 1000, size=[2]).tolist() == [1998, 1999]
    assert "argmax_intm" in run.placement


def test_a_sixteen_bit_max_that_is_then_compared(target):
    x, src, f = pipe.Var("x"), pipe.ImageParam(pipe.Int(16), 1), pipe.Func("f")
    f[x] = pipe.i32(32767) % pipe.u16_sat(pipe.select(x < 4, src[x], 32767))
    run = pipe.compile(f, target)
    assert run(np.array([-5, 0, 2, 1000, 1], np.int16)).tolist() == [0, 0, 1, 767, 0]
    assert run.placement["f"] == target


EXTREMES = {
    "min": lambda a, b: pipe.min(a, b),
    "max": lambda a, b: pipe.max(a, b),
    "min with 100": lambda a, b: pipe.min(a, 100),
    "max with 100": lambda a, b: pipe.max(a, 100),
    "clamp to 100": lambda a, b: pipe.clamp(a, 0, 100),
    "clamp": lambda a, b: pipe.clamp(a, 0, b),
    "max twice": lambda a, b: pipe.max(pipe.max(a, b), 0),
    "wider": lambda a, b: pipe.cast(a.type(), pipe.max(pipe.i32(a), pipe.i32(b))),
    "narrower": lambda a, b: pipe.cast(a.type(), pipe.u8_sat(pipe.min(a, 100))),
    "chosen": lambda a, b: pipe.select(a < b, a, b),
    "chosen twice": lambda a, b: (lambda m: pipe.select(m > 0, m, 0))(pipe.select(a < 100, a, 100)),
}


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32])
@pytest.mark.parametrize("compare", [operator.eq, operator.ge, operator.le])
def test_a_min_or_max_that_is_compared_with_its_operand(dtype, compare, opencl):
    """Each comparison has pixels of its own, and a bit of the result."""
    src, f, bits = pipe.ImageParam(dtype, 2, "src"), pipe.Func("f"), pipe.u64(0)
    for i, (extreme, j) in enumerate(itertools.product(EXTREMES.values(), range(4))):
        a, b = src[x, 2 * i], src[x, 2 * i + 1]
        bits |= pipe.u64(compare(extreme(a, b), (a, b, 100, 0)[j])) << i
    f[x] = bits
    f.bound(x, 0, 81)
    values = np.array([-300, -1, 0, 1, 99, 100, 101, 255, 40000]).astype(dtype)
    pixels = np.tile(np.reshape(np.meshgrid(values, values), (2, -1)), (4 * len(EXTREMES), 1))
    run = pipe.compile(f, opencl)
    wrong = np.bitwise_or.reduce(run(pixels) ^ pipe.compile(f, "reference")(pixels))
    assert not [name for i, name in enumerate(EXTREMES) if int(wrong) >> 4 * i & 15]
    assert run.placement["f"] == "opencl"


def test_an_unrolled_loop_that_is_never_full_within_a_vector():
    edge, f = pipe.BoundaryConditions.repeat_edge(pipe.ImageParam(pipe.Int(32), 1, "src")), pipe.Func("f")
    f[x] = edge[x + 1]
    f.vectorize(x, 16)
    edge.compute_at(f, "x.lane").split("_0", "o", "i", 8).split("o", "o", "m", 2).unroll("o", 2)
    assert pipe.compile(f, "cpu")(np.arange(40, dtype=np.int32)).tolist() == [*range(1, 40), 39]


def test_a_scatter_of_one_point_has_no_loop(any_target):
    src, f = pipe.ImageParam(pipe.UInt(8), 1, "src"), pipe.Func("f")
    f[x] = 0
    f[src[0] % 4] += 7
    assert pipe.compile(f, any_target)(np.array([6], np.uint8), size=[4]).tolist() == [0, 0, 7, 0]


def test_a_loop_around_barriers_is_not_written_out(opencl):
    edge, f = pipe.BoundaryConditions.mirror_image(pipe.ImageParam(pipe.Int(32), 2, "src")), pipe.Func("f")
    f[x, y] = edge[x // 3, y]
    f.gpu_tile(x, "block", "thread", 4).unroll(y, 16)
    edge.compute_at(f, "block")
    run, image = pipe.compile(f, opencl), np.arange(19 * 9, dtype=np.int32).reshape(19, 9)
    assert 0 < run.source["f"].count("barrier(CLK") <= 4
    assert np.array_equal(run(image), image[:, np.arange(9) // 3])
    assert run.placement["mirror_image"] == "opencl"


def test_the_interior_and_the_edges_share_a_loop_around_barriers(opencl):
    edge, f = pipe.BoundaryConditions.repeat_edge(pipe.ImageParam(pipe.Int(32), 2, "src")), pipe.Func("f")
    f[x, y] = edge[x - 3, y] + edge[x, y]
    f.tile(x, y, "xo", "yo", "xi", "yi", 16, 2).gpu_blocks("xo", "yo")
    edge.compute_at(f, "yi").split("_0", "outer", "inner", 4).gpu_threads("inner")
    run, image = pipe.compile(f, opencl), np.arange(26 * 60, dtype=np.int32).reshape(26, 60)
    assert np.array_equal(run(image), image[:, np.maximum(np.arange(60) - 3, 0)] + image)
    assert run.source["f"].count("barrier(CLK") == 2 and run.placement["repeat_edge"] == "opencl"


def test_a_carry_in_an_unrolled_tuple_update_comes_from_the_old_bytes(opengl):
    src, f, r = pipe.ImageParam(pipe.Int(32), 2, "src"), pipe.Func("f"), pipe.RDom([(0, 6)])
    f[x, y] = src[x, y], 0
    f[x, y] = f[x, y][0] + 1, f[x, y][1] + r.x
    run, image = pipe.compile(f, pipe.Target(opengl, glsl="100")), np.arange(-9, 3, dtype=np.int32)[None]
    assert run(image)[0].tolist() == [list(range(-3, 9))] and run.placement["f"] == "opengl"


@pytest.mark.parametrize("row", ["x.rest", "x.vector", "part0", "step0"])
def test_a_var_may_have_the_name_of_one_of_the_lowering_s(row):
    f, y, r = pipe.Func("f"), pipe.Var(row), pipe.RDom([(0, 2)])
    f[c, x, y] = c + 10 * x + 1000 * y
    f[c, x, y] += y + r.x
    f.bound(c, 0, 2).unroll(c).vectorize(x, 8).update().reorder(r.x, c, x).unroll(r.x).unroll(c).vectorize(
        x, 8
    )
    call = {"size": [2, 19, 3]}
    np.testing.assert_array_equal(pipe.compile(f, "cpu")(**call), pipe.compile(f, "reference")(**call))


@pytest.mark.parametrize("count", [0, pipe.Param(pipe.Int(32), "count", 0)])
def test_factoring_a_search_of_no_steps_needs_no_more_input(count):
    src, f, r = pipe.ImageParam(pipe.Int(32), 1, "src"), pipe.Func("f"), pipe.RDom([(1, count)])
    f[x] = src[x + pipe.argmin(r, r.x * x)[0] - 1]
    pipe.stages(f)["argmin"].update().split(r.x, "outer", "inner", 2).rfactor("outer", "part")
    assert pipe.compile(f, "cpu")(np.array([4, 5, 6], np.int32)).tolist() == [4, 5, 6]


def test_a_looked_up_index_stays_bounded_in_a_region_that_is_a_product_of_params(any_target):
    edge = pipe.BoundaryConditions.mirror_image(pipe.ImageParam(pipe.UInt(8), 1, "src"))
    count, step = pipe.Param(pipe.Int(64), "count", 1), pipe.Param(pipe.Int(32), "step", 1)
    (same, f), r = pipe.funcs("same f"), pipe.RDom([(1, pipe.i32(count))])
    same[x] = x
    f[x] = edge[same[x] + 1]
    f[r.x % 2 * step] += 10
    assert pipe.compile(f, any_target)(np.array([1, 2, 3], np.uint8)).tolist() == [2, 13, 3]


@pytest.mark.parametrize(
    "index",
    [
        lambda d, _: pipe.min(pipe.max(d, 0), 4) + 2,
        lambda d, _: pipe.max(pipe.min(d, 4), 0) - 2,
        lambda d, _: (d // 2 + 1) // 3,
        lambda d, _: (d // 2 - 1) // 3,
        lambda d, most: pipe.min(pipe.min(x, most) + 2, pipe.i32(pipe.u8(d))),
    ],
)
def test_no_offset_is_moved_onto_a_value_that_it_would_overflow(index, target):
    src, data = (pipe.ImageParam(pipe.Int(32), 1, name) for name in ("src", "data"))
    f, most = pipe.Func("f"), pipe.Param(pipe.Int(32), "most", 2**31 - 1)
    f[x] = pipe.BoundaryConditions.repeat_edge(src)[index(data[x], most)]
    arrays = np.arange(32, dtype=np.int32), np.array([2**31 - 1, -(2**31), 3, 9] * 8, np.int32)
    run = pipe.compile(f.vectorize(x, 8) if target == "cpu" else f, target)
    assert np.array_equal(run(*arrays), pipe.compile(f, "reference")(*arrays))
    assert run.placement["f"] == target


def test_a_region_in_a_loop_may_depend_on_a_value_of_64_bits():
    src, f = pipe.ImageParam(pipe.UInt(64), 2, "src"), pipe.Func("f")
    edge = pipe.BoundaryConditions.constant_exterior(src, 0)
    f[x, y] = edge[y + pipe.i32_sat(edge[0, y]) % 3, 0]
    edge.compute_at(f, y)
    image = np.array([[2, 20, 30, 40], [2, 0, 0, 0]], np.uint64)
    assert pipe.compile(f, "cpu")(image, size=[1, 2]).tolist() == [[30], [40]]


def test_a_clamp_that_a_range_makes_needless_still_bounds_its_read(any_target):
    src, (ratio, f) = pipe.ImageParam(pipe.UInt(16), 1, "src"), pipe.funcs("ratio f")
    ratio[x] = pipe.u16(9) / src[x]
    f[x] = pipe.Buffer(np.arange(10, dtype=np.uint8))[pipe.clamp(ratio[x], 0, 9)]
    assert pipe.compile(f, any_target)(np.array([0, 1, 4], np.uint16)).tolist() == [0, 9, 2]


def test_a_float_index_has_bounds_within_a_fused_loop():
    edge = pipe.BoundaryConditions.repeat_edge(pipe.Buffer(np.arange(6, dtype=np.int16).reshape(2, 3)))
    f, copy, g = pipe.funcs("f copy g")
    f[x, y] = edge[0, pipe.i32(pipe.floor(pipe.clamp(pipe.f32(y) * 0.75 + pipe.f32(x) * 0.25, -9, 99)))]
    copy[x, y] = f[x, y]
    g[x, y] = copy[y, y] + f[x, x]
    f.fuse(x, y, "xy").split("xy", "outer", "inner", 16)
    edge.compute_at(f, "outer")
    assert pipe.compile(g, "cpu")(size=[3, 2], origin=[-1, 1]).tolist() == [[3, 3, 6]] * 2


def computing_within_what_is_stored(how):
    """Bounds in an inner loop can be looser than those in an outer one, where they came to a single point."""
    f, g = pipe.funcs("f g")
    g[x, y] = x + 100 * y
    if how == "fused":
        f[x, y] = g[x, y]
        f.fuse(x, y, "xy").split("xy", "outer", "inner", 1).split("inner", "inner", "last", 16)
    else:
        f[x, y] = g[x // 8 * 77_777 % 99_999, y]
        f.bound(x, 0, 64).split(x, "outer", "x", 8).split("x", "middle", "x", 3).split(
            "x", "inner", "last", 2
        )
    g.store_at(f, "outer").compute_at(f, "inner")
    assert np.array_equal(*(pipe.compile(f, target)(size=[64, 3]) for target in ("cpu", "reference")))


@pytest.mark.parametrize("how", ["fused", "split"])
def test_a_stage_is_computed_within_what_is_stored(how):
    children.run(computing_within_what_is_stored, how)


def test_the_interior_is_not_set_apart_when_a_loop_around_the_groups_has_barriers(opencl):
    src, (f, g) = pipe.ImageParam(pipe.Int(32), 2, "src"), pipe.funcs("f g")
    g[x, y] = src[x, y] + 1
    f[x, y] = g[x, y] * 2
    f.gpu_tile(x, "block", "thread", 3)
    g.compute_at(f, "block")
    run, image = pipe.compile(f, opencl), np.arange(5 * 40, dtype=np.int32).reshape(5, 40)
    assert np.array_equal(run(image), 2 * image + 2) and run.placement["g"] == "opencl"
    assert "barrier(" in run.source["f"] and run.source["f"].count("src[") == 1


def test_the_magnitude_of_the_least_integer_is_negative_again_as_a_signed_one(target):
    src, f = pipe.ImageParam(pipe.Int(64), 1, "src"), pipe.Func("f")
    f[x] = pipe.i64(pipe.abs(src[x])) % 80
    values = np.array([-(2**63), -81, 81])
    assert pipe.compile(f, target)(values).tolist() == [-(2**63) % 80, 1, 1]


def test_a_tail_does_not_land_on_the_last_point_of_a_stage_whose_place_comes_of_a_float(opencl):
    src, (f, g) = pipe.ImageParam(pipe.Int(32), 1, "src"), pipe.funcs("f g")
    g[x] = pipe.BoundaryConditions.repeat_image(src)[x]
    place = pipe.i32(pipe.floor(pipe.clamp(pipe.f32(x) * 1.25, -9, 99)))
    f[x] = g[place] * 100 + g[place + 1]
    values = np.arange(24, dtype=np.int32)
    expected = pipe.compile(f, "reference")(values)
    f.gpu_tile(x, "block", "thread", 8)
    g.compute_at(f, "thread").unroll(x, 3)
    run = pipe.compile(f, opencl)
    assert np.array_equal(run(values), expected) and run.placement["g"] == "opencl"


def test_an_index_may_come_from_a_reinterpreted_param(target):
    bits, (value, out) = pipe.Param(np.uint16, "bits", 0x4500), pipe.funcs("value out")
    value[x] = pipe.reinterpret(np.float16, bits) + pipe.cast(np.float16, x)
    out[x] = value[pipe.i32(pipe.clamp(pipe.f32(value[x]), -3, 12))]
    assert out.realize([2], target).tolist() == [10, 11]
    assert out.realize([2], "reference").tolist() == [10, 11]


@pytest.mark.parametrize("type", [np.float16, np.float32])
def test_infinities_are_read_from_textures_of_bytes(type, opengl):
    src, f = pipe.ImageParam(type, 2, "src"), pipe.Func("f")
    f[x, y] = pipe.clamp(src[x, y], -16, 16)
    run = pipe.compile(f, pipe.Target(opengl, glsl="100"))
    assert run(np.array([[np.inf, -np.inf, -1]], type)).tolist() == [[16, -16, -1]]
    assert run.placement["f"] == "opengl"


def test_barriers_in_loops_around_the_work_groups(opencl):
    src, (best, f) = pipe.ImageParam(np.uint8, 3, "src"), pipe.funcs("best f")
    r = pipe.RDom([(-1, 3), (0, 1)])
    found = pipe.argmax(
        r, pipe.i32(pipe.BoundaryConditions.repeat_edge(src)[x + r.y, 2 * y + r.x, x % 2]), best
    )
    f[x, y, c] = found[2] + c
    f.bound(c, 0, 3).reorder(c, x, y).tile(x, y, "xo", "yo", "xi", "yi", 32, 3)
    f.tile(c, "xi", "co", "xm", "ci", "xii", 4, 7).gpu_tile("xm", "yi", "gx", "gy", "tx", "ty", 4, 1)
    best.compute_at(f, "gx")
    run, image = pipe.compile(f, "opencl", schedule="manual"), np.arange(6, dtype=np.uint8).reshape(1, 2, 3)
    assert run(image, size=[2, 1, 3]).tolist() == [[[0, 1, 2], [4, 5, 6]]]
    assert run.placement["f"] == "opencl"


@pytest.mark.parametrize("lanes", [3, 6, 24])
def test_a_warp_tests_every_lane_for_the_edge(lanes):
    src, f = pipe.ImageParam(np.float32, 2, "src"), pipe.Func("f")
    edge = pipe.BoundaryConditions.repeat_edge(src)
    u, v = (pipe.i32(pipe.floor(pipe.clamp(a, -9, 99))) for a in (x * 1.25 + 2, y * 1.25 - x * 0.25))
    f[x, y] = pipe.max(edge[u, v], edge[u + 1, v])
    f.vectorize(x, lanes)
    image = np.arange(64 * 64, dtype=np.float32).reshape(64, 64)[:5, :9]
    assert np.array_equal(*(pipe.compile(f, on)(image, size=[48, 5]) for on in ("cpu", "reference")))


def test_factoring_a_split_reads_no_more_of_an_input():
    src, count, f = pipe.ImageParam(np.int32, 1, "src"), pipe.Param(np.uint8, "count", 2), pipe.Func("f")
    count.set_range(0, 5)
    r = pipe.RDom([(0, pipe.i32(count))])
    f[()] = 0
    f[()] += src[r.x % 7]
    f.update(0).split(r.x, "outer", "inner", 2).rfactor("inner", x)
    assert pipe.compile(f, "cpu")(np.arange(3, 8, dtype=np.int32)) == 7


@pytest.mark.parametrize("positive", [lambda v: pipe.max(v, 0), lambda v: pipe.i32(pipe.u16(v)) * 300])
def test_a_clamped_index_times_a_param_has_bounds(positive):
    src, picks = pipe.ImageParam(np.int32, 1, "src"), pipe.ImageParam(np.int32, 1, "picks")
    step, last, f = pipe.Param(np.int32, "step", 2), pipe.Param(np.int32, "last", 2), pipe.Func("f")
    f[x] = src[pipe.min(positive(picks[x]), last) * step]
    found = pipe.compile(f, "cpu")(np.arange(5, dtype=np.int32), np.int32([9, 0, 2]), size=[3])
    assert found.tolist() == [4, 0, 4]


def test_a_traced_scatter_to_a_place_that_is_known(capsys):
    r, (two, f) = pipe.RDom([(0, 3)]), pipe.funcs("two f")
    two[x] = 2
    f[x] = 0
    f[two[r.x]] += 1
    assert f.trace_stores().realize([3], "cpu").tolist() == [0, 0, 3]
    assert capsys.readouterr().out.count("Store") == 6


def test_a_shader_reads_one_value_of_a_tuple_from_the_cpu(opengl):
    pair, f = pipe.funcs("pair f")
    pair[x, y] = pipe.f32(x), pipe.f32(y)
    f[x, y] = pair[x, y][1] + 1
    pair.compute_root()
    run = pipe.compile(f.glsl(x, y), opengl)
    assert run(size=[2, 2]).tolist() == [[1, 1], [2, 2]]
    assert (run.placement["pair"], run.placement["f"]) == ("cpu", "opengl")


@pytest.mark.parametrize("has_data", [False, True])
def test_a_stage_of_weights_takes_the_same_whole_part_as_the_index(has_data, target):
    src, (weight, f) = pipe.ImageParam(np.float32, 1), pipe.funcs("weight f")
    own = x if has_data else pipe.Var("u")
    place, again = ((src[at] if has_data else at) / 41.0 for at in (x, own))
    weight[own] = again - pipe.floor(again)
    first, edge = pipe.i32(pipe.floor(place)), pipe.BoundaryConditions.repeat_edge(src)
    f[x] = pipe.lerp(edge[first], edge[first + 1], weight[x])
    ramp = np.arange(3000, dtype=np.float32)
    np.testing.assert_allclose(pipe.compile(f, target)(ramp, size=[3000]), ramp / 41, 1e-6)


def test_an_empty_input_may_be_read_by_an_update_of_no_steps(target):
    src, steps, f = pipe.ImageParam(np.uint8, 3), pipe.Param(np.int32, "steps", 0), pipe.Func("f")
    f[x, y] = 7
    f[x, y] += src[x, y, pipe.RDom([(0, steps)])]
    assert (pipe.compile(f, target)(np.zeros((4, 5, 0), np.uint8), size=[5, 4]) == 7).all()


def test_an_update_whose_condition_never_holds_leaves_its_loops_empty(target):
    c, src, f = pipe.Var("c"), pipe.ImageParam(np.float32, 2), pipe.Func("f")
    f[x, c] = 1.0
    r = pipe.RDom([(0, src.height()), (0, 2)])
    r.where(c % 2 > 2)
    f[0, c] = pipe.min(f[0, c], src[r.y, c])
    assert pipe.compile(f, target)(np.zeros((3, 2), np.float32), size=[1, 3]).tolist() == [[1]] * 3


def test_a_table_keeps_the_guard_of_a_read_and_revives_none_that_folds_away():
    src, flags = pipe.ImageParam(np.uint8, 1), pipe.ImageParam(np.bool, 1)
    guarded, f, g = pipe.funcs("guarded f g")
    guarded[x] = pipe.sqrt(pipe.f32(pipe.select(x + 1 < src.width(), src[x + 1], 4)))
    f[x] = pipe.sin(pipe.f32(pipe.u8(guarded[2 * x])))
    f.tabulate()
    np.testing.assert_allclose(pipe.compile(f)(np.uint8([0, 9, 0]), size=[2]), np.sin([3, 2]), 1e-5)
    small = pipe.Func("small")
    small[x] = pipe.u8(flags[x + 1]), x
    g[x] = small[x][0] // 5
    f = pipe.Func("copy")
    f[x] = g[x]
    for stage in (f, g):
        with pytest.raises(pipe.ScheduleError, match="tabulate needs"):
            stage.tabulate()


def test_the_absolute_value_of_a_coordinate_with_a_wild_bound_is_bounded(target):
    src, step, (f, g) = pipe.ImageParam(np.int32, 1), pipe.Param(np.int32, "step", 1), pipe.funcs("f g")
    f[x] = src[pipe.i32(abs(x * 4 - 3))]
    g[x] = f[x * step]
    assert pipe.compile(g, target)(np.arange(6, dtype=np.int32), size=[3]).tolist() == [3, 1, 5]


def test_a_param_that_becomes_a_constant_hides_no_guard(target):
    src, rows, (row, f) = pipe.ImageParam(np.uint8, 2), pipe.Param(np.int32, "rows", 1), pipe.funcs("row f")
    row[x, y] = src[x, y]
    row.bound(x, 0, 1).bound(y, -2, rows)
    f[x, y] = pipe.BoundaryConditions.constant_exterior(row, 7)[x, y]
    assert (pipe.compile(f, target)(np.zeros((200, 200), np.uint8), size=[200, 200]) == 7).all()


def test_a_chain_of_inline_reductions_does_not_double_its_code_at_each_link(target):
    src, steps = pipe.ImageParam(np.int32, 1), pipe.Param(np.int32, "steps", 2)
    last, r = src, pipe.RDom([(0, steps)])
    for _ in range(24):
        f = pipe.Func()
        f[x] = last[x] + pipe.sum(last[x] ^ r.x) % 5
        last = f
    expected = pixels = np.arange(4, dtype=np.int32)
    for _ in range(24):
        expected = expected + (expected + (expected ^ 1)) % 5
    run = pipe.compile(last, target, schedule="manual")
    assert run(pixels).tolist() == expected.tolist() and run(pixels, steps=0).tolist() == pixels.tolist()


def test_a_reduction_within_one_of_no_steps_may_read_an_empty_input(target):
    src, steps, f = pipe.ImageParam(np.uint8, 2), pipe.Param(np.int32, "steps", 0), pipe.Func("f")
    inner = pipe.Func("inner")
    inner[x] = pipe.maximum(src[x, pipe.RDom([(0, 3)])])
    f[x] = pipe.sum(pipe.i32(inner[x]) + pipe.RDom([(0, steps)]).x)
    assert not pipe.compile(f, target, schedule="manual")(np.zeros((0, 0), np.uint8), size=[5]).any()


def test_an_update_that_is_associative_only_once_simplified_stays_in_order(target):
    src, f = pipe.ImageParam(np.uint8, 2), pipe.Func("f")
    f[x], r = pipe.u8(1), pipe.RDom(src)
    r.where(f[0] >= 0)
    f[0] += src[r.x, r.y]
    assert pipe.compile(f, target)(np.ones((301, 301), np.uint8), size=[1]).tolist() == [
        (301 * 301 + 1) % 256
    ]


def test_storage_that_is_declared_beside_serial_code_serves_the_whole_work_group(opencl):
    serial, shared, f = pipe.Func("serial"), pipe.Func("shared"), pipe.Func("f")
    serial[x, y] = x + y
    shared[x, y] = 2 * x - y
    f[x, y] = serial[x, y] + shared[pipe.i32(x * 1.25), y]
    f.gpu_tile(x, y, "xo", "yo", "xi", "yi", 2, 3)
    serial.compute_at(f, "xo")
    shared.compute_at(f, "xo").gpu_threads(x)
    with pytest.raises(pipe.ScheduleError, match=r"'shared' .* constant limit"):
        f.realize([5, 4], opencl)


def test_a_table_keeps_a_param_that_only_moves_a_flat_stage():
    src, shift = pipe.ImageParam(np.uint8, 1), pipe.Param(np.int32, "shift", 0)
    flat, f = pipe.Func("flat"), pipe.Func("f")
    flat[x] = pipe.sqrt(pipe.f32(src[0]))
    f[x] = flat[x + shift] * 2 + pipe.sqrt(pipe.f32(src[x]))
    f.tabulate().compute_root()
    assert pipe.compile(f)(np.array([9, 16], np.uint8), shift=1).tolist() == [9, 10]


def test_a_minimum_of_products_whose_factors_a_driver_folds_to_minus_one(target):
    src, f = pipe.ImageParam(np.uint8, 2), pipe.Func("f")
    edge, r = pipe.BoundaryConditions.mirror_image(src), pipe.RDom([(-5, 7), (-2, 8)])
    f[x, y] = pipe.minimum(pipe.select(y + r.y < 48, pipe.i32(edge[x + r.x, y + r.y]), 1) * (r.x ^ r.y))
    image = np.random.default_rng(0).integers(0, 256, (97, 317), np.uint8)
    np.testing.assert_array_equal(pipe.compile(f, target)(image), pipe.compile(f, "reference")(image))


def test_a_running_sum_inside_a_vectorized_loop():
    src, f = pipe.ImageParam(np.int32, 2), pipe.Func("f")
    r = pipe.RDom([(1, src.width() - 1)])
    f[x, y] = src[x, y]
    f[r, y] += f[r - 1, y]
    f.update().reorder(r.x, y).vectorize(y, 4)
    image = np.arange(9 * 300, dtype=np.int32).reshape(9, 300)
    np.testing.assert_array_equal(pipe.compile(f, "cpu")(image), image.cumsum(1))


def test_partial_results_that_inherit_a_split_are_not_inlined_in_a_shader(opengl):
    src, f = pipe.ImageParam(np.int32, 2), pipe.Func("f")
    r = pipe.RDom([(0, 14)], "r")
    f[x, y] = 0
    f[x, y] = pipe.max(f[x, y], src[x, y + r])
    staged = f.staged()
    staged.update().split("r.x", "outer", "inner", 7).split("outer", "most", "next", 2).rfactor("inner", "u")
    staged.compute_root().gpu_tile(x, y, "xo", "yo", "xi", "yi", 2, 2)
    image = np.arange(20 * 5, dtype=np.int32).reshape(20, 5)
    result = pipe.compile(f, opengl, schedule="auto")(image, size=[5, 7])
    np.testing.assert_array_equal(result, image[13:])


def test_the_cpu_and_a_gpu_see_the_same_last_bits_of_a_stage(opencl):
    src, wave, peak, count = pipe.ImageParam(np.float32, 2), *pipe.funcs("wave peak count")
    r, everywhere = pipe.RDom([(0, 2)]), pipe.RDom([(0, 300), (0, 300)])
    wave[x, y] = pipe.sin(src[x, y])
    peak[x, y] = pipe.maximum(wave[x, y + r])
    count[()] = pipe.sum(pipe.f32(peak[everywhere.x, everywhere.y] == wave[everywhere.x, everywhere.y]))
    run = pipe.compile([count, peak], opencl, strict=True)
    image = np.tile(np.linspace(0, 9, 300, dtype=np.float32), (301, 1))
    assert run(image, size=[[], [300, 300]])[0] == 300 * 300
    assert run.placement["wave"] == "opencl" and "cpu" in run.placement.values()


def test_a_scheduler_that_unrolls_too_much_gets_a_loop():
    image = np.random.default_rng(0).integers(0, 256, (2, 7, 16), np.uint8)
    sigmas = pipe.Param(np.float32, "sigma", 1.0), 0.5, 2.5
    blurred = pipe.filters.gaussian(pipe.Buffer(image, axes="reversed"), sigmas, mode="nearest", alpha=False)
    actual, expected = (
        pipe.compile(blurred, each)() for each in (pipe.Target("cpu", threads=3), "reference")
    )
    assert np.abs(actual.astype(int) - expected).max() <= 1
