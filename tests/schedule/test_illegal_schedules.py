import re

import pytest

import pipe
from tests.lower.pipelines import blur, brightest, equalise, scheduled

AT_THE_DIRECTIVE = [
    (blur, "output.vectorize(xi)", "output has no loop 'xi'; its loops, innermost first, are: x, y, c"),
    (blur, "output.split(x, xo, xi, 4).unroll(x)", "are: xi, xo, y, c"),
    (blur, "output.split(x, y, xi, 4)", "two loops named 'y'"),
    (blur, "output.split(x, xo, xi, 0)", "must be 1 or more"),
    (blur, "output.split(x, xo, xi, y)", "no Var and no pixel"),
    (blur, "output.split(x + 1, xo, xi, 2)", "takes a Var"),
    (blur, "output.reorder(x, x)", "names a loop twice"),
    (blur, "output.fuse(x, x, t)", "with itself"),
    (blur, "output.tile(x, y, 8, 8)", "tile(x, y, xo, yo, xi, yi, 8, 8)"),
    (blur, "output.update()", "has 0 updates"),
    (blur, "output.bound(t, 0, 1)", "its dimensions are: x, y, c"),
    (blur, "output.split(x, xo, xi, 2).gpu_blocks(xi, xo, y, c)", "more than three"),
    (blur, "rows.compute_at(rows, x)", "takes a Func that reads rows"),
    (blur, "rows.store_in('Stack')", "pipe.MemoryType.Stack"),
    (blur, "rows.fold_storage(y, 0)", "1 or more"),
    (blur, "rows.glsl(x, y, c)", "rows.bound(c, 0, 3)"),
    (blur, "output.glsl(y, x, c)", "in order: x, y, c"),
    (blur, "pipe.Func('new').parallel(x)", "define it, then schedule it"),
    (equalise, "counts.update().parallel(r.y)", "would be a race"),
    (equalise, "counts.update().vectorize(r.x, 4)", "call atomic() first, or use rfactor"),
    (equalise, "counts.update().gpu_tile(r.x, ro, ri, 4)", "would be a race"),
    (equalise, "below.update().atomic()", "cannot be atomic"),
    (equalise, "below.update().rfactor(s, u)", "to be associative"),
    (equalise, "below.update().split(s, ro, ri, 4).reorder(ro, ri)", "innermost first: ri, ro"),
    (equalise, "counts.update().rfactor(r.x, r.y)", "give rfactor a new Var"),
    (brightest, "best.update().rfactor(r.x, u)", "keep its outermost RVar, 'r.z'"),
]
AT_COMPILE = [
    ("rows.compute_at(output, t)", "compute_root(), compute_at(output, c), compute_at(output, y), compute_"),
    ("rows.compute_at(edge, '_0')", "the legal choices are: compute_root(), compute_at(output, c)"),
    ("output.compute_at(rows, x)", "its one legal level is compute_root()"),
    ("rows.compute_root().store_at(output, y)", "drop store_at"),
    ("rows.compute_at(output, y).store_at(output, x)", "store_at(output, c), store_at(output, y)"),
    ("output.parallel(y); rows.store_root().compute_at(output, x)", "would be a race; the legal choices"),
    ("rows.compute_inline().vectorize(x, 8)", "has no loops to schedule"),
    ("rows.store_root().compute_at(output, y).fold_storage(y, 2)", "its consumers need 3 at a time"),
    ("output.unroll(x)", "give unroll a factor, split the loop first, or promise its extent"),
]
TOO_MUCH_FOR_A_DEVICE = [
    ("output.gpu_tile(x, y, xi, yi, 1024, 1024)", "is 1024 x 1024 x 1, but the device allows"),
    (
        "output.tile(x, y, xi, yi, 8000, 8000).gpu_blocks(x, y); rows.compute_at(output, x)",
        "use a smaller tile, or compute_root()",
    ),
    (
        "output.tile(x, y, xi, yi, 8000, 8000).split(xi, t, xi, 8).gpu_blocks(x, y).gpu_threads(xi)\n"
        "rows.compute_at(output, x)",
        "bytes of local memory",
    ),
    ("output.gpu_tile(x, y, xi, yi, 8, 8); rows.compute_at(output, x).gpu_blocks(x)", "gpu_threads alone"),
]


@pytest.mark.parametrize(("pipeline", "schedule", "message"), AT_THE_DIRECTIVE)
def test_a_directive_fails_at_its_line(pipeline, schedule, message):
    with pytest.raises(pipe.ScheduleError, match=re.escape(message)):
        scheduled(pipeline, schedule)


@pytest.mark.parametrize(("schedule", "message"), AT_COMPILE)
def test_directives_that_disagree_fail_at_compile(schedule, message):
    output = scheduled(blur, schedule)
    with pytest.raises(pipe.ScheduleError, match=re.escape(message)):
        pipe.compile(output, "cpu")


@pytest.mark.parametrize(("schedule", "message"), TOO_MUCH_FOR_A_DEVICE)
def test_what_a_device_cannot_do_fails_at_compile(schedule, message, opencl):
    output = scheduled(blur, schedule)
    with pytest.raises(pipe.ScheduleError, match=re.escape(message)):
        pipe.compile(output, opencl)


def test_a_late_error_names_the_directives_line():
    with pytest.raises(pipe.ScheduleError, match=r"^<string>:2: "):
        pipe.compile(scheduled(blur, "output.parallel(y)\nrows.compute_at(output, t)"), "cpu")


def test_a_refused_directive_changes_nothing():
    names = blur()
    before = pipe.compile(names["output"], "cpu").loop_nest()
    with pytest.raises(pipe.ScheduleError):
        exec("output.tile(x, t, xo, yo, xi, yi, 4, 4)", names)
    assert pipe.compile(names["output"], "cpu").loop_nest() == before
