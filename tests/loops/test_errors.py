"""Mistakes with `iterate`."""

import pytest

import pipe
from tests.lang.table import noise
from tests.loops.programs import func, inputs, smooth, x, y

src, n = inputs()
r = pipe.RDom(src)


def widened(state, _):
    new = pipe.Func("new")
    new[x, y] = state[x, y] * 0.5
    return new


MISTAKES = {
    r"test_errors.py:15: .* 'new' of the type Float\(32\) for a state of the type UInt\(8\)": (
        widened,
        src,
        3,
    ),
    "with 1 dimensions for a state with 2": (lambda s, _: func("row", s[x, 0], x), src, 3),
    "has 2 states, but its step gives 1": (lambda s, _: s[0], (src, src), 3),
    "not a Expr; define a Func": (lambda s, _: s[x, y], src, 3),
    "not a NoneType": (lambda s, _: None, src, 3),
    r"step\(state, i\)": (lambda s: s, src, 3),
    "give it times, until, or both": (smooth, src),
    "times is a whole number": (smooth, src, -1),
    "from 0 to 2147483647, not 2.5": (smooth, src, 2.5),
    "no Var and no pixel": (smooth, src, src[0, 0]),
    r"where its start 'f' ends in x; .* f.bound\(x": (smooth, func("f", src[x, y]), 3),
    "at least one image": (smooth, (), 3),
    "must be a Func, an ImageParam, a Buffer or an array, not a str": (smooth, "photo.png", 3),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_bad_loop_is_refused_where_it_is_written(message):
    with pytest.raises(pipe.DefinitionError, match=message):
        pipe.iterate(*MISTAKES[message])


@pytest.mark.parametrize(
    ("until", "message"),
    [
        ("settled", 'until is "stable"'),
        (lambda old, new: old[x, y] == new[x, y], "one Bool for the whole state"),
        (lambda old, new: old[r.x, r.y] == new[r.x, r.y], "one Bool for the whole state"),
        (lambda old, new: pipe.sum(new[r.x, r.y]), "one Bool for the whole state"),
        (lambda new: new[0, 0] > 3, "the old and new states"),
    ],
)
def test_a_bad_until(until, message):
    with pytest.raises(pipe.DefinitionError, match=message):
        pipe.iterate(smooth, src, until=until)


def test_a_read_beyond_the_state(any_target):
    def shift(state, _):
        new = pipe.Func("new")
        new[x, y] = state[x + 1, y]
        return new

    with pytest.raises(
        pipe.BoundsError, match=r"'shift_state' .* 'new' \(test_errors.py:\d+\) .*repeat_edge"
    ):
        pipe.compile(pipe.iterate(shift, src, 3), any_target)(noise((4, 5)))


def test_nothing_of_a_step_has_a_value_outside_it():
    kept = {}

    def step(state, i):
        kept.update(state=state, i=func("numbered", pipe.u8(i)), inner=func("inner", state[x, y] + 1))
        kept["new"] = func("new", kept["inner"][x, y] * 2)
        return kept["new"]

    result = pipe.iterate(step, src, 3)
    for leaked in kept.values():
        for output in (leaked, func("both", result[x, y] + leaked[x, y])):
            with pytest.raises(pipe.DefinitionError, match="changes from step to step"):
                pipe.compile(output)
    with pytest.raises(pipe.DefinitionError, match="takes no more updates"):
        kept["new"][0, 0] = pipe.u8(1)


def test_the_loops_own_stages_stay_where_they_are():
    result = pipe.iterate(smooth, src, n)
    pipe.stages(result)["smoothed"].compute_inline()
    with pytest.raises(pipe.ScheduleError, match="'smoothed' is kept by a loop"):
        pipe.compile(result, "cpu")


def test_what_cannot_be_unrolled():
    for output in (func("plain", src[x, y]), pipe.iterate(smooth, src, until=lambda a, b: b[0, 0] > 1)):
        with pytest.raises(pipe.ScheduleError, match="may have no until"):
            output.unroll_steps(2)
    with pytest.raises(pipe.ScheduleError, match="from 2 to 32"):
        pipe.iterate(smooth, src, n).unroll_steps(1)
