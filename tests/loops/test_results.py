"""What loops give, on every target."""

import numpy as np
import pytest

import pipe
from tests.lang.table import noise, same
from tests.loops import programs
from tests.loops.programs import func, x, y
from tests.opengl.harness import shaded


def runs_on(run):
    return set(run.placement.values()) - {"inline"}


@pytest.mark.parametrize("program", programs.ALL)
def test_a_loop_gives_what_numpy_does(program, any_target):
    output, expected = program()
    run, image = pipe.compile(output, any_target), noise((37, 45))
    for n in (5, 0, 1, 2, 11):
        same(run(image, n=n), expected(image, n))
    if any_target != "reference" and (any_target != "opengl" or program in programs.IN_SHADERS):
        assert runs_on(run) == {any_target}


@pytest.mark.parametrize("program", programs.ALL)
@pytest.mark.parametrize(("dialect", "limit"), [("100", None), ("300 es", 32)])
def test_in_other_dialects_and_in_tiles(program, dialect, limit, opengl):
    output, expected = program()
    run, image = shaded(output, dialect, limit), noise((37, 45))
    for n in (3, 0):
        same(run(image, n=n), expected(image, n))
    assert "opengl" in runs_on(run)


def test_channels(any_target):
    output, expected = programs.counted(3)
    run, image = pipe.compile(output, any_target), noise((230, 200, 3))
    for n in (0, 7):
        same(run(image, n=n), expected(image, n))


def test_a_start_may_be_an_array_a_tuple_func_or_one_number(any_target):
    pair, one = pipe.funcs("pair one")
    pair[x], one[()] = (x, pipe.u8(1)), 0
    table = np.arange(5, dtype=np.int32)

    def step(values, pair, total, i):
        turned = func("turned", (pair[x][0] + values[x], pair[x][1] * 2), x)
        summed = pipe.Func("summed")
        summed[()] = total[()] + i
        return func("values", values[4 - x] + total[()], x), turned, summed

    results = pipe.compile(pipe.iterate(step, (table, pair.bound(x, 0, 4), one), 4), any_target)()
    assert [each.tolist() for each in results] == [[4, 5, 6, 7, 8], [9, 10, 11, 12], [16] * 4, 6]


def test_the_state_keeps_bounds_that_do_not_start_at_zero(any_target):
    start = func("start", x + 10 * y).bound(x, -3, 7).bound(y, 2, 40)
    spread = pipe.iterate(
        lambda state, _: func("moved", programs.repeat_edge(state)[x + 1, y + 1]), start, until="stable"
    )
    same(spread.realize(target=any_target), np.full((40, 7), 413, np.int32))
    same(spread.realize([2, 3], any_target, origin=[0, 5]), np.full((3, 2), 413, np.int32))


def test_the_range_of_the_start_is_not_taken_for_the_states(any_target):
    start = func("start", x % 2, x).bound(x, 0, 3)
    grown = pipe.iterate(lambda state, _: func("grown", state[x] * 10 + 1, x), start, 5)
    assert grown.realize(target=any_target).tolist() == [11111, 111111, 11111]


def test_no_steps_give_the_start_whatever_the_step(any_target):
    src, n = programs.inputs()
    run = pipe.compile(pipe.iterate(lambda *_: func("seven", pipe.u8(7)), src, n - 1), any_target)
    image = noise((4, 5))
    for n, expected in ((1, image), (-3, image), (2, np.full_like(image, 7))):
        same(run(image, n=n), expected)


def test_a_step_may_read_the_plane_of_its_number(any_target):
    stack, zero = pipe.ImageParam(pipe.UInt(8), 3, "stack", axes="reversed"), func("zero", 0)
    zero.bound(x, 0, stack.width()).bound(y, 0, stack.height())
    n = pipe.Param(pipe.Int(32), "n")
    run = pipe.compile(
        pipe.iterate(lambda t, i: func("total", t[x, y] + stack[x, y, i]), zero, n), any_target
    )
    planes = noise((7, 9, 11))
    for count in (7, 2):
        same(run(planes, n=count), planes[:count].sum(0, np.int32))
    with pytest.raises(pipe.BoundsError, match=r"'stack' is read at .* z from 0 to 7"):
        run(planes, n=8)


def test_nan_counts_as_stable(target):
    start = np.array([np.nan, 8, 0], np.float32)
    halved = pipe.iterate(lambda state, _: func("halved", pipe.floor(state[x] / 2), x), start, until="stable")
    same(halved.realize(target=target), np.array([np.nan, 0, 0], np.float32))


@pytest.mark.parametrize("times", [3, 8, 11])
def test_stable_ends_at_the_count_if_that_comes_first(times, any_target):
    flipping = pipe.iterate(
        lambda s, _: func("next", s[x] + 1, x), np.zeros(70, np.int32), times, until="stable"
    )
    same(flipping.realize(target=any_target), np.full(70, times, np.int32))


def test_a_step_that_reads_its_number_ends_at_the_first_that_changes_nothing(any_target):
    def step(state, i):
        return func("next", state[x] + pipe.select(i == 2, 0, 1), x)

    assert pipe.iterate(step, np.zeros(1, np.int32), 99, until="stable").realize(target=any_target) == [2]


def test_filters_work_on_the_state(target):
    src, image = pipe.ImageParam(pipe.UInt(8), 2), noise((30, 41))
    run = pipe.compile(pipe.iterate(lambda state, _: pipe.filters.dilate(state, 3), src, 3), target)
    same(run(image), pipe.filters.dilate(image, 7).realize(target="reference"))


def test_a_loop_that_no_result_needs_does_not_run(target):
    src, _ = programs.inputs()
    endless = pipe.iterate(lambda state, _: func("next", state[x, y] + 1), src, until="stable")
    run, image = pipe.compile([endless, func("copy", src[x, y])], target), noise((4, 5))
    same(run(image, size=[[0, 0], [5, 4]])[1], image)


def test_the_cpu_may_read_just_one_of_the_states_that_shaders_keep(opengl):
    src, n = programs.inputs()
    r, image = pipe.RDom(src), noise((9, 11))

    def step(a, b, _):
        return func("a", a[x, y] + pipe.sum(b[r.x, r.y])), func("b", b[x, y] + a[x, y])

    output = pipe.iterate(step, (src, src), n)[0]
    run = pipe.compile(output, opengl)
    same(run(image), pipe.compile(output, "reference")(image))
    assert [run.placement[name] for name in ("sum", "step_next")] == ["cpu", "opengl"]
