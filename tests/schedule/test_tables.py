"""A costly function of one pixel is looked up in a table."""

import numpy as np
import pytest

import pipe
from tests.lang.table import same

x, y = pipe.vars("x y")


def pixels(dtype):
    limits = np.iinfo(dtype)
    return np.random.default_rng(0).integers(limits.min, limits.max, (1100, 1000), dtype, endpoint=True)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.uint16, np.int16])
def test_a_curve_through_several_stages_follows_its_param_and_can_be_pasted(dtype):
    src, gamma = pipe.ImageParam(dtype, 2, "src"), pipe.Param(np.float32, "gamma", 2.0)
    (unit, curved, f), image = pipe.funcs("unit curved f"), pixels(dtype)
    unit[x, y] = abs(pipe.f32(src[x, y])) / np.iinfo(dtype).max
    curved[x, y] = pipe.pow(unit[x, y], gamma)
    f[x, y] = pipe.i32(curved[x, y] * 1000) + x
    plain, run = (pipe.compile(f, "cpu", schedule=way, strict=True) for way in ("manual", "auto"))
    for value in (2.2, 0.4):
        same(run(image, gamma=value), plain(image, gamma=value))
    assert "a lookup table for" in run.explain()
    exec(run.explain(), {"pipe": pipe, "f": f})
    same(pipe.compile(f, "cpu", strict=True)(image), plain(image))


def test_two_pixels_make_no_table_but_their_distance_does():
    src, (both, apart) = pipe.ImageParam(np.uint8, 2, "src"), pipe.funcs("both apart")
    a, b, image = src[x, y], src[0, y], pixels(np.uint8)
    both[x, y] = pipe.pow(a + 1.0, b / 255.0)
    apart[x, y] = pipe.pow(pipe.absd(a, b) + 1.0, 0.3)
    for f in (both, apart):
        run = pipe.compile(f, "cpu")
        np.testing.assert_allclose(run(image), pipe.compile(f, "reference")(image), 1e-5)
        assert ("tabulate" in run.explain()) == (f is apart)


def test_a_place_and_its_fraction_are_left_alone():
    src, (place, f) = pipe.ImageParam(np.uint8, 2, "src"), pipe.funcs("place f")
    place[x, y] = pipe.pow(src[x, y] / 255.0, 0.7) * 9
    f[x, y] = src[pipe.clamp(pipe.i32(place[x, y]), 0, 9), y] + pipe.fract(place[x, y])
    run = pipe.compile(f, "cpu")
    run(pixels(np.uint8))
    assert "tabulate" not in run.explain()


def test_what_has_no_table():
    f = pipe.Func("f")
    f[x, y] = pipe.sin(pipe.ImageParam(np.float32, 2)[x, y])
    with pytest.raises(pipe.ScheduleError, match="one pixel of at most 16 bits"):
        f.tabulate()


def test_a_table_keeps_what_is_known_of_its_values():
    src, (small, curve, f) = pipe.ImageParam(np.float32, 1), pipe.funcs("small curve f")
    small[x] = pipe.clamp(src[x], 0, 16)
    curve[x] = pipe.u8(small[x]) // 11 * 3
    f[x] = curve[x] // 4
    curve.tabulate()
    assert not pipe.compile(f)(np.zeros(1, np.float32), size=[9]).any()


def test_a_step_of_a_loop_may_have_a_table():
    def step(state, _):
        f = pipe.Func("f")
        f[x] = state[x] * state[x] // 3
        f.tabulate()
        return f

    loop = pipe.iterate(step, pipe.ImageParam(np.uint8, 1), 2)
    assert pipe.compile(loop)(np.uint8([3, 6])).tolist() == [3, 48]
