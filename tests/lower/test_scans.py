"""`block_scan` and `peel`, which give a scan work to do in parallel."""

import numpy as np
import pytest

import pipe
from tests.lang.table import noise, same

x, y, k = pipe.vars("x y k")
STEPS = {
    "sum": lambda before, new: before + new,
    "difference": lambda before, new: new - before,
    "gain": lambda before, new: before * pipe.Param(pipe.Int(32), "gain", 5) + new * 3,
    "twice": lambda before, new: before + (new - before) * 7,
    "product": lambda before, new: before * (new | 1),
    "minimum": lambda before, new: pipe.min(new, before),
    "xor": lambda before, new: before ^ new,
}


def scan(step, backward=False, type=np.int32):
    src, f = pipe.ImageParam(type, 2, "src"), pipe.Func("f")
    first, count = pipe.Param(pipe.Int(32), "first", 1), pipe.Param(pipe.Int(32), "count")
    r = pipe.RDom([(first, count)]).x
    here = src.width() - 1 - r if backward else r
    f[x, y] = src[x, y]
    f[here, y] = step(f[here + (1 if backward else -1), y], f[here, y])
    return f


@pytest.mark.parametrize("backward", [False, True])
@pytest.mark.parametrize("step", STEPS)
def test_blocks_give_the_same_integers_over_any_range(step, backward, target):
    f, image = scan(STEPS[step], backward), noise((3, 23), np.int32)
    reference = pipe.compile(f, "reference")
    assert [each.name() for each in f.update().block_scan(4)] == [
        "f_before",
        "f_terms",
        "f_blocks",
        "f_carries",
    ]
    run = pipe.compile(f, target, schedule="auto")
    for first, count in [(1, 22), (1, 1), (6, 9), (4, 4), (3, 0), (900, 0), (-70, -3)]:
        same(run(image, first=first, count=count), reference(image, first=first, count=count))
    assert run.placement["f_blocks"] == target
    window = {"size": [5, 2], "origin": [9, 1], "count": 22}
    same(run(image, **window), reference(image, **window))


def test_a_recursive_float_filter_in_blocks_is_within_rounding(target):
    f = scan(lambda before, new: pipe.lerp(before, new, 0.1), type=np.float32)
    image = np.random.default_rng(0).random((4, 3000), np.float32)
    expected = pipe.compile(f, "reference")(image, count=2999)
    f.update().block_scan(32)
    np.testing.assert_allclose(
        pipe.compile(f, target, schedule="auto")(image, count=2999), expected, rtol=2e-6
    )


@pytest.mark.parametrize(
    "step",
    [
        lambda before, new: before * new + 1,
        lambda before, new: before // 2 + new,
        lambda before, new: before * before + new,
        lambda before, new: pipe.max(before + 1, new),
        lambda before, new: new,
    ],
)
def test_a_scan_that_cannot_be_regrouped_is_refused_and_left_as_it_was(step):
    f = scan(step)
    with pytest.raises(pipe.ScheduleError, match=r"block_scan needs f\.update"):
        f.update().block_scan(8)
    assert f.num_update_definitions() == 1


def test_a_bad_size_or_an_update_that_has_moved_is_named():
    update = scan(STEPS["sum"]).update()
    with pytest.raises(pipe.ScheduleError, match="whole number from 2"):
        update.block_scan(1)
    update.block_scan(8)
    with pytest.raises(pipe.ScheduleError, match="has moved to another Func"):
        update.parallel(y)


@pytest.mark.parametrize("strict", [False, True])
def test_a_running_float_sum_stays_on_the_device_unless_its_order_is_kept(strict, opencl):
    src, f = pipe.ImageParam(pipe.Float(32), 1), pipe.Func("f")
    r = pipe.RDom([(1, src.width() - 1)]).x
    f[x] = src[x]
    f[r] += f[r - 1]
    run, values = pipe.compile(f, opencl, strict=strict), np.arange(1000, dtype=np.float32)
    same(run(values), np.cumsum(values))
    assert run.placement["f"] == ("cpu" if strict else "opencl")


def levels(reach):
    src, table = pipe.ImageParam(pipe.Int(32), 1), pipe.Func("table")
    r = pipe.RDom([(0, 20), (1, 3)], "r")
    table[x, k] = pipe.BoundaryConditions.repeat_edge(src)[x]
    table[r.x, r.y] = table[r.x, r.y - 1] - 3 * table[r.x + r.y, r.y - reach]
    output = pipe.Func("output")
    output[x] = table[x, 3]
    return table, r, output


def test_peeled_steps_may_run_in_parallel(target):
    (table, r, output), values = levels(1), noise(20, np.int32)
    expected = pipe.compile(output, "reference")(values)
    with pytest.raises(pipe.ScheduleError, match="race"):
        table.update().parallel(r.x)
    assert table.update().peel(r.y).num_update_definitions() == 3
    for number in range(3):
        table.update(number).gpu_tile(r.x, "thread", 8)
    run = pipe.compile(output, target)
    same(run(values), expected)
    assert run.placement["table"] == target


@pytest.mark.parametrize("directive", ["peel", "block_scan"])
def test_a_param_and_an_input_that_make_no_difference_are_still_taken(directive):
    src, idle = pipe.ImageParam(pipe.Int(32), 1, "src"), pipe.Param(pipe.Int(32), "idle", 0)
    f, r = pipe.Func("f"), pipe.RDom([(1, 3)]).x
    f[x] = 1
    f[r] += f[r - 1] + (pipe.i32(pipe.u8(src[r] + idle)) >> 8)
    getattr(f.update(), directive)(r if directive == "peel" else 2)
    assert pipe.compile(f, "cpu")(np.arange(4, dtype=np.int32), idle=7).tolist() == [1, 2, 3, 4]


def test_a_peeled_step_that_reads_its_own_plane_still_may_not():
    table, r, _ = levels(0)
    with pytest.raises(pipe.ScheduleError, match="outermost RVar"):
        table.update().peel(r.x)
    with pytest.raises(pipe.ScheduleError, match="race"):
        table.update().peel(r.y).update(1).parallel(r.x)


def test_a_step_that_ignores_the_one_before_is_no_scan(target):
    src, f, r = pipe.ImageParam(np.uint8, 2), pipe.Func("f"), pipe.RDom([(0, 9)])
    f[x, y] = src[x, y]
    f[r.x, y] = pipe.max(f[r.x - 1, y], pipe.u8(255))
    with pytest.raises(pipe.ScheduleError, match="block_scan needs"):
        f.update().block_scan(4)
    assert pipe.compile(f, target)(np.zeros((1, 11), np.uint8)).tolist() == [[255] * 9 + [0, 0]]
