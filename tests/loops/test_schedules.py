"""Where the stages of a loop are computed, and how often code is built."""

import pickle

import numpy as np
import pytest

import pipe
from pipe.runtime.builds import compilation
from tests.lang.table import noise, same
from tests.loops import programs
from tests.loops.programs import func, x, y


def loop_of(run):
    """The lines of the loop nest that are inside the host's loop."""
    lines = run.loop_nest().splitlines()
    first = next(i for i, line in enumerate(lines) if ".step" in line)
    end = next(i for i in range(first + 1, len(lines)) if not lines[i].startswith(" "))
    return "\n".join(lines[first:end])


@pytest.mark.parametrize("schedule", ["auto", "manual"])
def test_what_no_step_changes_is_computed_once(schedule, target):
    run = pipe.compile(programs.numbered()[0], target, schedule=schedule)
    assert run.placement["outside"] != "inline"
    assert "mixed" in loop_of(run) and "outside" not in loop_of(run)
    assert "stored before the loop that reads it" in run.explain()


def test_what_would_grow_with_the_count_is_not_stored():
    src, n = programs.inputs()
    waves = func("waves", pipe.u8(100 + 100 * pipe.sin(x + y * programs.c * 0.3)), x, y, programs.c)
    output = pipe.iterate(lambda state, i: func("new", state[x, y] + waves[x, y, i]), src, 100 * n)
    assert pipe.compile(output, "cpu", schedule="manual").placement["waves"] == "inline"


def test_a_step_keeps_its_hand_schedule():
    src, n = programs.inputs()
    output = pipe.iterate(lambda *args: programs.smooth(*args).vectorize(x, 16).parallel(y), src, n)
    run, image = pipe.compile(output, "cpu"), noise((20, 50))
    same(run(image), programs.repeated(programs.smoothed, image, 5))
    assert "parallel smoothed.y" in loop_of(run) and loop_of(run).count("produce") == 1


@pytest.mark.parametrize("program", [programs.counted, programs.numbered, programs.updated_in_place])
def test_unrolled_steps_serve_every_count(program, any_target):
    output, expected = program()
    output.unroll_steps(3)
    run, image = pipe.compile(output, any_target, schedule="auto"), noise((21, 35))
    for n in range(-1, 8):
        same(run(image, n=n), expected(image, n))


def test_the_scheduler_fuses_steps_and_its_schedule_can_be_pasted():
    (output, expected), image = programs.counted(), noise((1500, 2100))
    run = pipe.compile(output, "cpu")
    same(run(image, n=6), expected(image, 6))
    assert "unroll_steps" in run.explain()
    exec(run.explain(), {"pipe": pipe, "smooth_result": output})
    pasted = pipe.compile(output, "cpu")
    same(pasted(image, n=6), expected(image, 6))
    assert pasted.loop_nest() == run.loop_nest()


@pytest.mark.parametrize("schedule", ["auto", "manual"])
def test_a_limit_on_a_maximum_is_tested_within_the_step(schedule, target):
    (output, expected), image = programs.converging(), noise((300, 401))
    run = pipe.compile(output, target, schedule=schedule)
    same(run(image, n=50), expected(image, 50))
    assert [line.split()[1] for line in loop_of(run).splitlines() if "produce" in line][-1] == "smoothed:"


@pytest.mark.parametrize(
    ("until", "steps"),
    [
        (lambda old, new, r: pipe.maximum(pipe.absd(old[r.x, r.y], new[r.x, r.y])) < 1, 7),
        (lambda old, new, r: pipe.maximum(new[r.x, r.y]) <= 1, 6),
        (lambda old, new, r: pipe.minimum(-new[r.x, r.y]) > -1, 7),
        (lambda old, new, r: pipe.maximum(new[r.x, r.y]) > 1, 1),
        (lambda old, new, r: pipe.minimum(new[r.x, r.y]) < 1, 1),
        (lambda old, new, r: pipe.maximum(new[r.x / 2, r.y]) < 1, 1),
        (lambda old, new, r: pipe.maximum(new[r.x, r.y]) < float("nan"), 20),
        (lambda old, new, r: pipe.sum(pipe.max(new[r.x, r.y], 0)) < 1, 7),
    ],
)
def test_the_last_pixel_keeps_a_loop_going_and_a_nan_does_not(until, steps, any_target):
    image, src = np.zeros((37, 71), np.float32), pipe.ImageParam(pipe.Float(32), 2)
    image[-1, -1], image[3, 3], r = 64, np.nan, pipe.RDom(src)
    output = pipe.iterate(lambda s, _: func("half", s[x, y] / 2), src, 20, until=lambda *s: until(*s, r))
    same(pipe.compile(output, any_target)(image), image / 2**steps)


def test_a_stage_placed_within_a_loops_test_stays_there():
    image, src = np.full((37, 71), 64, np.float32), pipe.ImageParam(pipe.Float(32), 2)
    r, weight, weighed = pipe.RDom(src), func("weight", src[x, y] / 32), pipe.Func("weighed")

    def until(_, new):
        weighed[x, y] = new[x, y] * weight[x, y]
        return pipe.maximum(weighed[r.x, r.y]) < 1

    output = pipe.iterate(lambda s, _: func("half", s[x, y] / 2), src, 20, until=until)
    weighed.compute_root()
    weight.compute_at(weighed, y)
    same(pipe.compile(output)(image), image / 2**8)


@pytest.mark.parametrize("by_hand", [False, True])
def test_a_cycle_within_a_round_of_steps_is_not_stable(by_hand, any_target):
    src, n = programs.inputs()
    output = pipe.iterate(lambda state, _: func("inverse", 255 - state[x, y]), src, n, until="stable")
    if by_hand:
        output.unroll_steps(2)
    is_fused = any_target == "cpu" and not by_hand
    run, image = (
        pipe.compile(output, any_target, schedule="auto"),
        noise((3000, 4000) if is_fused else (9, 9)),
    )
    for n in (8, 9, 10):
        same(run(image, n=n), 255 - image if n % 2 else image)
    assert not is_fused or "unroll_steps" in run.explain()


def test_no_count_builds_code_again_nor_does_a_copy(target, monkeypatch):
    (output, expected), image = programs.nested(), noise((20, 30))
    run = pipe.compile(output, target)
    run(image, n=2)
    monkeypatch.setattr(compilation, "Compilation", None)
    for each in (run, pickle.loads(pickle.dumps(run)), pipe.compile(programs.nested()[0], target)):
        same(each(image, n=40), expected(image, 40))


def test_the_cache_tells_loops_apart(target):
    def result(*args, **options):
        step = lambda state, _: func("new", pipe.min(state[x] + 1, 9), x)  # noqa: E731
        return pipe.iterate(step, np.zeros(1, np.int32), *args, **options).realize(target=target).item()

    assert [result(2), result(3), result(until="stable"), result(until=lambda a, b: b[0] > 4)] == [2, 3, 9, 5]


def test_a_tuned_loop():
    (output, expected), image = programs.numbered(), noise((40, 50))
    same(pipe.compile(output, "cpu", schedule="tune", tune_seconds=1)(image), expected(image, 5))


def test_windows_slide_past_a_constant_edge():
    src, image = programs.inputs()[0], noise((20, 30))
    inner = func("inner", src[x, y] + 1).bound(x, 0, src.width()).bound(y, 0, src.height())
    edged = pipe.BoundaryConditions.constant_exterior(inner, 7)
    output = func("output", edged[x - 1, y - 1] + edged[x + 1, y + 1])
    expected = pipe.compile(output, "reference")(image)
    inner.store_root().compute_at(output, y)
    run = pipe.compile(output, "cpu")
    same(run(image), expected)
    assert "ring of" in run.loop_nest()
