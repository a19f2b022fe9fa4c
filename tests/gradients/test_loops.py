"""The adjoints of `pipe.iterate`."""

import numpy as np
import pytest

import pipe
from tests.gradients.differences import assert_right_gradients, image

x, y = pipe.vars("x y")
repeat_edge = pipe.BoundaryConditions.repeat_edge


def plane(value):
    made = pipe.Func("new")
    made[x, y] = value
    return made


def diffusion(rate):
    def step(heat, i):
        e = repeat_edge(heat)
        return plane(e[x, y] + rate * (e[x - 1, y] + e[x + 1, y] + e[x, y - 1] + e[x, y + 1] - 4 * e[x, y]))

    return step


@pytest.mark.parametrize("times", [0, 1, 3, 11, "param"])
def test_a_nonlinear_step_that_reads_inputs_params_and_the_count(times, host):
    src, bias, rates = image("src", 4, 6), image("bias", 4, 6), image("rates", 11)
    gain, half = pipe.Param(np.float64, "gain", 0.9), plane(bias[x, y] ** 2 / 2)

    def step(state, i):
        return plane(pipe.sin(repeat_edge(state)[x + i % 2, y - 1] * gain) + half[x, y] * rates[i])

    out = pipe.iterate(step, src, pipe.Param(np.int32, "steps", 7) if times == "param" else times)
    assert_right_gradients(out, [src, bias, rates, gain], host)


def test_a_linear_loop_keeps_no_history_for_the_gradient_of_its_start(host):
    src, rate = image("src", 4, 6), pipe.Param(np.float64, "rate", 0.2)
    out = pipe.iterate(diffusion(rate), src, 20)
    run = assert_right_gradients(out, [src], host)
    assert not any("history" in name for name in run.placement)
    assert any("history" in name for name in assert_right_gradients(out, [rate]).placement)


def test_several_states_and_a_loop_within_a_loop():
    a, b, rate = image("a", 4, 5), image("b", 2, 3), pipe.Param(np.float64, "rate", 0.2)

    def step(u, v, count, i):
        smooth = pipe.iterate(lambda s, j: plane(s[x, y] * pipe.cos(u[x, y] + j * i * rate)), a, 2)
        return (
            plane(smooth[x, y] + repeat_edge(v)[x, y]),
            plane(u[x, y] * v[x, y] / count[x, y]),
            plane(count[x, y] + 1),
        )

    ones = plane(1).bound(x, 0, b.width()).bound(y, 0, b.height())
    u, v, _ = pipe.iterate(step, (a, b, ones), 9)
    assert_right_gradients(plane(u[x, y] * v[x, y]), [a, b, rate], size=[3, 2])
    assert_right_gradients(u, [b])


def test_a_step_that_warps_something_fixed():
    src, field = image("src", 4, 6), image("field", 4, 6)
    edge = repeat_edge(field)

    def step(place, i):
        return plane(place[x, y] * 0.9 + edge[x + pipe.i32(place[x, y] * 3), y])

    out = pipe.iterate(step, src, 3)
    assert_right_gradients(out, [src, field])
    with pytest.raises(pipe.DefinitionError, match="'repeat_edge' has no gradient of its own"):
        pipe.propagate_adjoints(out, src)[edge]


def test_second_derivatives():
    src, rate = image("src", 3, 4), pipe.Param(np.float64, "rate", 0.2)
    out = pipe.iterate(lambda state, i: plane(pipe.tanh(diffusion(rate)(state, i)[x, y])), src, 3)
    assert_right_gradients(pipe.propagate_adjoints(out, image("weights", 3, 4))[src], [src, rate])


def test_what_a_loop_has_no_gradient_for():
    src, made = image("src", 4, 6), []

    def halve(state, i):
        made.append(plane(state[x, y] / 2))
        return made[-1]

    with pytest.raises(pipe.DefinitionError, match=r"test_loops.py:\d+: the loop 'halve' cannot be .*until"):
        pipe.propagate_adjoints(pipe.iterate(halve, src, 9, until="stable"), src)[src]
    d = pipe.propagate_adjoints(pipe.iterate(halve, src, 2), src)
    with pytest.raises(pipe.DefinitionError, match="'new' has no one gradient"):
        d[made[-1]]
