"""What `propagate_adjoints` takes, gives and refuses."""

import numpy as np
import pytest

import pipe
from pipe import filters, select
from tests.gradients.differences import assert_right_gradients, image, value_of

x, y, xi = pipe.vars("x y xi")


def summed(value, r=None):
    loss = pipe.Func("loss")
    loss[()] = pipe.sum(value) if r is None else pipe.sum(r, value)
    return loss


def blur_and_loss(src, gain):
    edge, r, (rows, blur) = pipe.BoundaryConditions.repeat_edge(src), pipe.RDom(src), pipe.funcs("rows blur")
    rows[x, y] = pipe.sin(edge[x - 1, y] + gain * edge[x + 1, y])
    blur[x, y] = rows[x, y - 1] * rows[x, y + 1]
    return rows, blur, summed(blur[r.x, r.y] ** 2)


def test_inputs_buffers_params_and_stages_on_every_target(any_target):
    src, table = image("src", 4, 6, dtype=np.float32), pipe.Buffer(np.float32([1, 2, 3]), "table")
    gain, r, scaled = pipe.Param(np.float32, "gain", 2.0), pipe.RDom([(1, 2), (0, 4)]), pipe.Func("scaled")
    scaled[x, y] = src[x, y] * table[x] * gain
    d, part = pipe.propagate_adjoints(summed(scaled[r.x, r.y] ** 2)), value_of(src)[:, 1:3]
    slope = 2 * part * [2, 3] * 2
    expected = {
        src: np.pad(slope * [2, 3] * 2, [(0, 0), (1, 3)]),
        table: [0, *(slope * part * 2).sum(0)],
        gain: (slope * part * [2, 3]).sum(),
        scaled: slope,
    }
    for variable, wanted in expected.items():
        np.testing.assert_allclose(d[variable].realize(target=any_target), wanted, 1e-5)
    assert d[src] is not d[gain] and d[src].name() == "d_src"


def test_a_stencils_gradient_runs_wholly_in_shaders(opengl):
    src, adjoint = image("src", 9, 12, dtype=np.float32), image("adjoint", 9, 12, dtype=np.float32)
    gradient = pipe.propagate_adjoints(filters.gaussian(src, size=3, mode="mirror"), adjoint)[src]
    run = pipe.compile(gradient, opengl)
    np.testing.assert_allclose(run(), gradient.realize(target="reference"), 1e-5)
    assert set(run.placement.values()) == {"inline", "opengl"}


def test_the_result_of_each_update():
    src, f = image("src", 3), pipe.Func("f")
    f[x] = src[x]
    f[x] *= 2
    f[x] *= 3
    d = pipe.propagate_adjoints(f, np.ones(3))
    assert [d[key].realize()[0] for key in (f, (f, 1), (f, 0), (f, -1), src)] == [1, 1, 3, 6, 6]


def test_a_gradient_takes_the_arguments_of_its_pipeline():
    src, other, bias = image("src", 3), image("other", 3), pipe.Param(np.float64, "bias")
    r = pipe.RDom(src)
    run = pipe.compile(pipe.propagate_adjoints(summed(2 * src[r] + other[r] + bias))[src])
    assert run(np.ones(2), np.ones(2), bias=1).tolist() == [2, 2]


def test_a_gradient_sees_the_pipelines_random_numbers():
    src, (unused, noise, out) = image("src", 5), pipe.funcs("unused noise out")
    unused[x], noise[x] = pipe.random_float(), pipe.random_float()
    out[x] = src[x] * noise[x] + unused[x]
    assert_right_gradients(out, [src])


def test_second_derivatives(host):
    src, gain = image("src", 4, 6), pipe.Param(np.float64, "gain", 0.7)
    d = pipe.propagate_adjoints(blur_and_loss(src, gain)[2])
    for gradient in (d[src], d[gain]):
        assert_right_gradients(gradient, [src, gain], host)


def test_second_derivatives_where_the_first_is_zero():
    src, root = image("src", 3), pipe.Func("root")
    src.set(np.full(3, 4.0))
    root[x] = pipe.sqrt(src[x])
    first = pipe.propagate_adjoints(summed((root[pipe.RDom(src)] - 2) ** 2))[src]
    assert first.realize().tolist() == [0] * 3
    assert pipe.propagate_adjoints(first, np.ones(3))[src].realize().tolist() == [0.125] * 3


def test_a_pipelines_own_schedule_does_not_bind_its_gradient():
    src, gain, results = image("src", 9, 20), pipe.Param(np.float64, "gain", 0.7), []
    for is_scheduled in (False, True):
        rows, blur, loss = blur_and_loss(src, gain)
        if is_scheduled:
            blur.compute_root().split(x, x, xi, 4).vectorize(xi)
            rows.compute_at(blur, y)
        first = pipe.propagate_adjoints(loss)[src]
        second = pipe.propagate_adjoints(first, np.ones((9, 20)))[rows]
        results.append(pipe.compile([first, second], "cpu")())
    for plain, scheduled in zip(*results):
        np.testing.assert_allclose(scheduled, plain, 1e-9)


UNTAKEN = {
    "in_place": lambda v, roots, pair, gain: select(v > 0, pipe.sqrt(v * gain), 0),
    "twice": lambda v, roots, pair, gain: sum(select(v > k, pipe.sqrt(v * gain), 0) / 2 for k in (0, 0.5)),
    "a_stage": lambda v, roots, pair, gain: select(v > 0, roots[x], 0),
    "a_tuple": lambda v, roots, pair, gain: select(v > 0, pair[x][0], pair[x][1]),
}


@pytest.mark.parametrize("name", UNTAKEN)
def test_an_untaken_arm_gives_no_nan(name, host):
    src, gain, (roots, pair, out) = image("src", 4), pipe.Param(np.float64, "gain", 1), pipe.funcs("r p out")
    src.set(np.array([-1.0, 0, 4, np.nan]))
    roots[x] = pipe.sqrt(src[x] * gain)
    pair[x] = pipe.sqrt(src[x] * gain), src[x] * 0
    out[x] = UNTAKEN[name](src[x], roots, pair, gain)
    d = pipe.propagate_adjoints(out, np.ones(4))
    by_src, by_gain = pipe.compile([d[src], d[gain]], host)()
    assert (by_src.tolist(), by_gain) == ([0, 0, 0.25, 0], 1)


def test_halves_are_summed_in_singles():
    src, gain = image("src", 5000, dtype=np.float16), pipe.Param(np.float16, "gain", 1)
    out = pipe.Func("out")
    out[x] = src[x] + gain
    assert pipe.propagate_adjoints(out, np.ones(5000, np.float16))[gain].realize(target="reference") == 5000


def test_an_adjoint_that_is_a_func():
    src, (out, ones) = image("src", 5), pipe.funcs("out ones")
    out[x], ones[x] = 2 * src[x], 1.0
    with pytest.raises(pipe.DefinitionError, match="neither 'out' nor its adjoint has bounds in x"):
        pipe.propagate_adjoints(out, ones)
    assert pipe.propagate_adjoints(out, ones, [(1, 2)])[src].realize().tolist() == [0, 2, 2, 0, 0]
    assert pipe.propagate_adjoints(out, ones.bound(x, 3, 2))[src].realize().tolist() == [0, 0, 0, 2, 2]


def test_what_has_no_gradient():
    src, count = image("src", 5, dtype=np.float32), pipe.Param(np.int32, "count", 2)
    r, (levels, guess) = pipe.RDom(src), pipe.funcs("levels guess")
    levels[x] = pipe.u8(src[x] * 255)
    guess[x] = pipe.reinterpret(np.float32, 0x5F3759DF - (pipe.reinterpret(np.int32, src[x]) >> 1))
    refused = {
        "'levels' cannot be differentiated: it is UInt": lambda: pipe.propagate_adjoints(levels, src),
        "'guess' is not one number": lambda: pipe.propagate_adjoints(guess),
        "takes a Func, not": lambda: pipe.propagate_adjoints(src[0]),
        "must be floats in 1 dimensions": lambda: pipe.propagate_adjoints(guess, np.ones((2, 2))),
        "'count' has no gradient: it is Int": lambda: pipe.propagate_adjoints(summed(src[r] * count))[count],
        "'guess' has no .* does not use it": lambda: pipe.propagate_adjoints(summed(src[r]))[guess],
        "with respect to an ImageParam": lambda: pipe.propagate_adjoints(summed(src[r]))["src"],
        "only through the integers in 'levels'": lambda: pipe.propagate_adjoints(summed(levels[r] / 2.0))[
            src
        ],
        "'guess' works on the bits": lambda: pipe.propagate_adjoints(summed(guess[r] + src[r]))[src],
    }
    for message, call in refused.items():
        with pytest.raises(pipe.DefinitionError, match=message):
            call()


def test_steps_have_a_slope_of_zero():
    src, table = image("src", 5), image("table", 256)
    r = pipe.RDom(src)
    loss = summed(table[pipe.u8(src[r] * 255)] + select(src[r] > 0.5, 1, 0))
    assert not pipe.propagate_adjoints(loss)[src].realize().any()


def test_what_a_call_is_checked_for():
    src, adjoint = image("src", 4, 6), image("adjoint", 4, 7)
    gradient = pipe.propagate_adjoints(filters.box(src), adjoint)[src]
    with pytest.raises(pipe.InputError, match="'adjoint' must have the shape of 'box'"):
        gradient.realize()
    src.dim(0).set_min(2)
    adjoint.set(np.ones((4, 6)))
    with pytest.raises(pipe.DefinitionError, match="bounds of 'src' were changed after"):
        gradient.realize()
