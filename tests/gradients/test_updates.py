"""The adjoint of each kind of update."""

import numpy as np
import pytest

import pipe
from pipe import select
from tests.gradients.differences import assert_right_gradients, image

x, y = pipe.vars("x y")
UPDATES = {}


def case(update):
    UPDATES[update.__name__] = update
    return update


def along(src, first=0):
    return pipe.RDom([(first, src.width() - first)])


def level(value):
    return pipe.clamp(pipe.i32(value * 4), 0, 3)


@case
def pointwise(f, src, gain):
    f[x, y] = pipe.sin(f[x, y]) * gain
    f[x, y] *= f[x, y] + src[x, y]


@case
def slices(f, src, gain):
    f[0, y] = f[1, y] * f[0, y]
    f[x, src.height() - 1] = gain * src[x, 0]
    f[2, 1] += f[2, 2] * gain


@case
def sums(f, src, gain):
    r = along(src)
    f[x, y] -= src[r, y] * src[x, 0] * gain
    f[x, y] = f[x, y] * f[x, y]


@case
def scattered_sums(f, src, gain):
    r = pipe.RDom(src)
    r.where(src[r.x, r.y] > 0.3)
    f[level(src[r.x, r.y]), r.y / 2] += pipe.exp(src[r.x, r.y] * gain)


@case
def extremes(f, src, gain):
    r = along(src)
    f[x, y] = pipe.max(f[x, y], src[r, y] * gain + 0.01 * x)
    f[level(src[r, y]), y] = pipe.min(src[r, 0], f[level(src[r, y]), y])


@case
def product(f, src, gain):
    r = pipe.RDom([(0, 3), (1, 2)])
    f[x, y] *= src[r.x, r.y] + gain


@case
def horner(f, src, gain):
    r = pipe.RDom([(0, 3), (1, 2), (0, 2)])
    r.where((r.x != r.y) & (f[x, y] < 1.5))
    f[x, y] = f[x, y] * gain + pipe.cos(f[x, y] * src[r.x + r.z, r.y])


@case
def no_steps(f, src, gain):
    r = pipe.RDom([(0, src.width() - 6), (0, 2)])
    f[x, y] *= src[r.x, r.y] * gain


@case
def rows_in_place(f, src, gain):
    r = pipe.RDom([(0, 3), (1, 3)])
    f[r.y, y] = pipe.tanh(f[r.y, y] + src[r.x, y]) * gain


@case
def running_sum(f, src, gain):
    r, s = along(src, 1), pipe.RDom([(1, src.height() - 1)])
    f[r, y] += f[r - 1, y]
    f[x, s] += f[x, s - 1] * gain


@case
def recursive_filter(f, src, gain):
    r = along(src, 2)
    f[r, y] = gain * f[r - 1, y] - 0.3 * f[r - 2, y] + f[r, y]
    back = src.width() - 1 - r
    f[back, y] = pipe.lerp(f[back + 1, y], f[back, y], src[back, y])


@case
def nonlinear_scan(f, src, gain):
    r = along(src)
    f[r, y] = pipe.sin(f[r - 1, y] * f[r + 1, y]) + pipe.max(f[r / 2, y], gain * src[r, y])


@case
def wavefront(f, src, gain):
    r = pipe.RDom([(1, 4), (1, 3)])
    f[r.x, r.y] += pipe.min(f[r.x - 1, r.y], f[r.x + 1, r.y - 1], f[r.x - 1, r.y + 1] * gain)


@case
def scan_along_links(f, src, gain):
    r = along(src)
    r.where(r != 2)
    f[r, y] += f[level(src[r, y]), y] * gain


@case
def lifting(f, src, gain):
    r = pipe.RDom([(0, 2)])
    f[2 * r + 1, y] -= gain * (f[2 * r, y] * f[2 * r + 2, y])


@case
def overwriting_scatter(f, src, gain):
    r = pipe.RDom(src)
    f[level(src[r.x, r.y]), r.y / 2] = src[r.x, r.y] ** 2 * gain


@case
def conditional_overwrite(f, src, gain):
    r = along(src)
    r.where(src[r, y] > f[level(src[r, 0]), y])
    f[level(src[r, 0]), y] = src[r, y] * gain


@pytest.mark.parametrize("name", UPDATES)
def test_updates(name, host):
    src, gain, f = image("src", 5, 6), pipe.Param(np.float64, "gain", 0.8), pipe.Func("f")
    f[x, y] = pipe.BoundaryConditions.repeat_edge(src)[x, y] ** 2
    UPDATES[name](f, src, gain)
    f.bound(x, 0, src.width()).bound(y, 0, src.height())
    assert_right_gradients(f, [src, gain], host)


@pytest.mark.parametrize("name", UPDATES)
def test_updates_of_which_a_part_is_read(name):
    src, gain, (f, out) = image("src", 5, 6), pipe.Param(np.float64, "gain", 0.8), pipe.funcs("f out")
    f[x, y] = pipe.BoundaryConditions.repeat_edge(src)[x, y] ** 2
    UPDATES[name](f, src, gain)
    out[x, y] = f[x + 2, y + 1] ** 2
    assert_right_gradients(out, [src, gain], size=[2, 3])


def test_tuples(host):
    src, (pair, softmax, out) = image("src", 5, 6), pipe.funcs("pair softmax out")
    r, s = along(src), along(src, 1)
    pair[x, y] = src[x, y], x, pipe.sin(src[x, y])
    (a, _, b), (before_a, n, before_b) = pair[s, y], pair[s - 1, y]
    pair[s, y] = a * before_b, n + 1, b - before_a * n
    softmax[y] = pipe.f64(-9), pipe.f64(0)
    most, total = softmax[y]
    new = pipe.max(most, pair[r, y][0])
    softmax[y] = new, total * pipe.exp(most - new) + pipe.exp(pair[r, y][0] - new)
    out[x, y] = softmax[y][1] * pair[x, y][2], pipe.argmin(src[r, y] * src[x, 0])[1]
    assert_right_gradients(out, [src], host, size=[6, 5])


def gradient(loss, src, values):
    total = pipe.Func("loss")
    total[()] = loss
    return pipe.compile(pipe.propagate_adjoints(total)[src], "cpu")(np.array(values, np.float32)).tolist()


def test_ties_and_zeros():
    src = pipe.ImageParam(np.float32, 1, "src")
    r = pipe.RDom(src)
    assert gradient(pipe.maximum(src[r]), src, [3, 1, 3, 3, 3]) == [0.25, 0, 0.25, 0.25, 0.25]
    assert gradient(pipe.minimum(src[r] * 4 + 0.1), src, [3, 0.7, 0.7]) == [0, 2, 2]
    assert gradient(pipe.argmax(src[r])[1], src, [1, 3, 3]) == [0, 1, 0]
    assert gradient(pipe.product(src[r]), src, [2, 0, 3]) == [0, 6, 0]
    assert gradient(pipe.product(src[r]), src, [0, 0, 3]) == [0, 0, 0]


def test_an_update_that_loses_its_values_is_refused():
    src, gain, (f, loss) = image("src", 6), pipe.Param(np.float64, "gain", 2.0), pipe.funcs("ema loss")
    r = pipe.RDom(src)
    f[x] = pipe.f64(0)
    f[level(src[r])] = select(r > 0, pipe.sin(f[level(src[r])]), 0) + src[r]
    loss[()] = f[1] * gain
    d = pipe.propagate_adjoints(loss)
    with pytest.raises(pipe.DefinitionError, match=r"test_updates.py:\d+: 'ema' cannot be .* many times"):
        d[src]
    assert d[gain].realize() == f.realize([2])[1]
