"""Arithmetic that many points share gets a stage of its own."""

import numpy as np
import pytest

import pipe
from tests.lang.table import noise, same

x, y = pipe.vars("x y")
IMAGE = noise((300, 400))


def costly(value):
    return 9999 / (pipe.i32(value) + 1) % (pipe.i32(value) + 7)


def inside(s, at):
    return pipe.clamp(at, 0, s.width() - 1)


SHARED = {
    "the same down a column": lambda s, e: s[x, y] * costly(s[x, 0]),
    "a weight for each step": lambda s, e: pipe.sum(costly(x ^ (r := pipe.RDom([(0, 5)]))) * e[x + r, y]),
    "each tap of a stencil": lambda s, e: costly(e[x - 1, y]) - costly(e[x, y + 1]) + costly(e[x, y]),
    "the rows of a resize": lambda s, e: costly(e[x, y // 3]) * y + costly(e[x, y // 3 + 1]),
    "guarded, but reads nothing": lambda s, e: pipe.select(y < 9, costly(x), s[x, y]),
}
NOT_SHARED = {
    "a guarded read": lambda s, e: pipe.select((x < 9) & (y > 3), costly(s[x + 390, 0]), s[x, y]),
    "guarded taps": lambda s, e: pipe.select(x < 9, costly(s[x + 389, y]) + costly(s[x + 390, y]), s[x, y]),
    "an index": lambda s, e: s[inside(s, costly(x)), y] + s[x, y],
    "taps far apart": lambda s, e: costly(e[4 * x, y]) + costly(e[4 * x + 1, y]) + s[x, y],
}


@pytest.mark.parametrize("name", SHARED | NOT_SHARED)
def test_only_what_is_shared_and_safe_to_move_is_hoisted(name):
    src, f = pipe.ImageParam(np.uint8, 2, "src"), pipe.Func("f")
    f[x, y] = (SHARED | NOT_SHARED)[name](src, pipe.BoundaryConditions.repeat_edge(src))
    run, size = pipe.compile(f, "cpu"), IMAGE.shape[::-1]
    expected = pipe.compile(f, "reference")(IMAGE, size=size)
    same(run(IMAGE, size=size), expected)
    assert (".hoist(" in run.explain()) == (name in SHARED)
    exec(run.explain(), {"pipe": pipe, "f": f})
    same(pipe.compile(f, "cpu")(IMAGE, size=size), expected)


def test_the_box_around_the_taps_reads_no_further_than_they_do():
    src, f = pipe.ImageParam(np.uint8, 2, "src"), pipe.Func("f")

    def tap(p, q):
        return costly(src[p, q]) + src[p + q, 0]

    f[x, y] = tap(x + 1, y) + tap(x, y + 1)
    size = [200, 200]
    same(pipe.compile(f, "cpu")(IMAGE, size=size), pipe.compile(f, "reference")(IMAGE, size=size))


def test_what_hoist_refuses():
    f, g = pipe.funcs("f g")
    f[x, y] = costly(x + y)
    g[x, y] = costly(x) + y
    for schedule, message in ((f, "some arithmetic"), (g.specialize(pipe.Param(bool)), "before specialize")):
        with pytest.raises(pipe.ScheduleError, match=message):
            schedule.hoist(y)
