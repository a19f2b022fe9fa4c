import numpy as np
import pytest

import pipe
from pipe.runtime.builds import compilation

x, y = pipe.vars("x y")
PIXELS = np.random.default_rng(0).random((200, 210), np.float32)


def gaussian(sigma):
    src = pipe.ImageParam(pipe.Float(32), 2, "src")
    radius = pipe.i32(pipe.ceil(3 * sigma))
    r = pipe.RDom([(-radius, 2 * radius + 1)])
    weight, f = pipe.funcs("weight f")
    weight[x] = pipe.exp(-pipe.f32(x * x) / (2 * sigma * sigma))
    edge = pipe.BoundaryConditions.repeat_edge(src)
    f[x, y] = pipe.sum(weight[r.x] * edge[x + r.x, y]) / pipe.sum(weight[r.x])
    return f


def box(n):
    src, r, f = pipe.ImageParam(pipe.Float(32), 2, "src"), pipe.RDom([(0, n)]), pipe.Func("f")
    f[x, y] = pipe.sum(pipe.BoundaryConditions.repeat_edge(src)[x + r.x, y]) / pipe.f32(n)
    return f


def dilated(n):
    src, f = pipe.ImageParam(pipe.Float(32), 2, "src"), pipe.Func("f")
    edge, taps = pipe.BoundaryConditions.repeat_edge(src), {-1: 0.3, 0: 0.5, 1: 0.2}
    f[x, y] = sum(taps[i] * taps[j] * edge[x * n + i * n, y // n + j] for i in taps for j in taps)
    return f


def posterise(n):
    src, f = pipe.ImageParam(pipe.Float(32), 2, "src"), pipe.Func("f")
    f[x, y] = pipe.i32(src[x, y] * 255) // n
    return f


@pytest.fixture
def builds(monkeypatch, tmp_path):
    """The variant of each build, in order."""
    monkeypatch.setenv("PIPE_CACHE_DIR", str(tmp_path))
    made, original = [], compilation.Compilation.__init__

    def counted(self, request, variant, *rest):
        made.append(variant)
        original(self, request, variant, *rest)

    monkeypatch.setattr(compilation.Compilation, "__init__", counted)
    return made


def constants(builds):
    return [list(variant.arguments.settings.values()) for variant in builds]


@pytest.mark.parametrize(
    ("make", "type", "first", "value"),
    [
        (gaussian, pipe.Float(32), 0.5, 1.3),
        (box, pipe.Int(32), 2, 7),
        (dilated, pipe.Int(32), 2, 3),
        (posterise, pipe.Int(32), 2, 7),
    ],
)
def test_specialised_and_general_code_give_the_same_bits(builds, make, type, first, value):
    f = make(pipe.Param(type, "p"))
    run = pipe.compile(f, "cpu")
    run(PIXELS, p=first, size=[210, 200])
    general, _, specialised = (run(PIXELS, p=value, size=[210, 200]) for _ in range(3))
    assert list(map(len, constants(builds))) == [1, 0, 1]
    np.testing.assert_array_equal(specialised, general)
    expected = pipe.compile(f, "reference")(PIXELS, p=value, size=[210, 200])
    np.testing.assert_allclose(specialised, expected, rtol=1e-5)


def test_one_build_serves_every_sigma_of_a_radius(builds):
    f = gaussian(pipe.Param(pipe.Float(32), "sigma", 3.0))
    run, reference = pipe.compile(f, "cpu"), pipe.compile(f, "reference")
    for sigma in (0.7, 0.8, 1.0):
        np.testing.assert_allclose(run(PIXELS, sigma=sigma), reference(PIXELS, sigma=sigma), rtol=1e-5)
    assert constants(builds) == [[3]]


def test_a_slider_causes_few_builds(builds):
    run = pipe.compile(posterise(pipe.Param(pipe.Int(32), "n", 30)), "cpu")
    for n in range(1, 31):
        np.testing.assert_array_equal(run(PIXELS, n=n), (PIXELS * 255).astype(np.int32) // n)
    assert constants(builds) == [[1], [], [30]]
    for n in np.repeat(range(1, 31), 4):
        run(PIXELS, n=n)
    assert constants(builds)[3:] == [[n] for n in range(2, 9)]


def test_small_images_and_offsets_are_not_specialised(builds):
    small = pipe.compile(box(pipe.Param(pipe.Int(32), "n", 3)), "cpu")
    src, f = pipe.ImageParam(pipe.Float(32), 2, "src"), pipe.Func("f")
    f[x, y] = pipe.BoundaryConditions.repeat_edge(src)[x + pipe.Param(pipe.Int(32), "n", 3), y]
    pan = pipe.compile(f, "cpu")
    for n in np.repeat([2, 3, 90], 4):
        small(PIXELS[:20], n=n)
        pan(PIXELS, n=n)
    assert constants(builds) == [[], []]


@pytest.mark.parametrize(("estimate", "seen"), [(None, 4096), (5, 5)])
def test_the_scheduler_sees_the_values_of_the_call(builds, monkeypatch, estimate, seen):
    n, typical, schedule = pipe.Param(pipe.Int(32), "n", 3), [], compilation.schedule
    if estimate:
        n.set_estimate(estimate)

    def watched(pipeline, *rest):
        typical.append(pipeline.parameters[0].typical)
        return schedule(pipeline, *rest)

    monkeypatch.setattr(compilation, "schedule", watched)
    pipe.compile(box(n), "cpu")(PIXELS[:4], n=4000)
    assert typical == [seen]
