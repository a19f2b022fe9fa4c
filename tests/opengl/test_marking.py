"""Marking stages, falling back, and what a user sees of either."""

import pickle
import warnings
from functools import reduce

import numpy as np
import pytest

import pipe
from benchmarks import workloads
from pipe.backends.opengl import capabilities
from pipe.lower.loops import body
from tests.opengl.harness import (
    agrees,
    c,
    each_dialect,
    each_writer,
    func,
    noise,
    on_cpu,
    shaded,
    shaders,
    x,
    y,
)

IMAGE = noise((9, 11, 3))


def two_stages():
    src = pipe.ImageParam(pipe.UInt(8), 3, "src")
    first = func(lambda x, y, c: src[x, y, c] * 3, "first")
    return first, func(lambda x, y, c: first[x, y, c] + first[x, y, 0], "second")


def test_glsl_without_a_bound_shows_the_line_to_add():
    f = two_stages()[1]
    with pytest.raises(pipe.ScheduleError, match=r"second\.bound\(c, 0, 3\)"):
        f.glsl(x, y, c)
    with pytest.raises(pipe.ScheduleError, match="1 to 4 channels"):
        f.bound(c, 0, 5).glsl(x, y, c)


@each_writer
@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_channels_are_computed_together(dialect, channels):
    f = two_stages()[1].bound(c, 0, channels).glsl(x, y, c)
    assert list(shaders(agrees(f, [noise((9, 11, channels))], dialect))) == ["second"]


def test_by_hand_unmarked_stages_stay_on_the_cpu():
    first, second = two_stages()
    first.compute_root()
    agrees(second.bound(c, 0, 3).glsl(x, y, c), [IMAGE], "330", cpu={"first"})
    first, second = two_stages()
    first.bound(c, 0, 3).compute_root().glsl(x, y, c)
    agrees(second, [IMAGE], "330", cpu={"second"})


def test_the_scheduler_fuses_stages():
    assert shaded(two_stages()[1]).placement == {"first": "inline", "second": "opengl"}
    assert len(shaders(shaded(workloads.load("harris", pipe)))) <= 5


@each_writer
@pytest.mark.parametrize("size", [[], [70], [5, 4], [5, 4, 7], [5, 4, 3, 2], [2, 3, 5, 2, 3]], ids=len)
def test_glsl_without_vars_marks_any_rank(dialect, size):
    point, f = pipe.vars("a b c d e")[: len(size)], pipe.Func("f")
    f[tuple(point)] = pipe.i16(sum(v * 7**i for i, v in enumerate(point)) - 9)
    agrees(f.glsl(), [], dialect, size=size)


@each_writer
@pytest.mark.parametrize(
    "dtype", ["uint8", "int8", "uint16", "int16", "uint32", "int32", "float16", "float32"]
)
def test_inputs_intermediates_and_outputs_keep_their_full_depth(dialect, dtype):
    src = pipe.ImageParam(np.dtype(dtype), 3, "src")
    stored = func(lambda x, y, c: src[x, y, 2 - c], "stored").compute_root().glsl()
    run = agrees(func(lambda x, y, c: stored[y, x, c]).glsl(), [noise((9, 9, 3), dtype)], dialect)
    assert not any("#extension" in text for text in shaders(run).values())


def falling_back(kind):
    src = pipe.ImageParam(pipe.UInt(8), 2, "src")
    r, f = pipe.RDom(src), func(lambda x, y: pipe.i32(src[x, y]))
    if kind == "scatter":
        f[pipe.i32(src[r.x, r.y] % 4), 0] += 1
    elif kind == "scan":
        f[r.x, r.y] += f[pipe.max(r.x - 1, 0), r.y]
    elif kind == "more than 4096 points":
        f[x, y] += pipe.i32(src[r.x, r.y])
    elif kind == "may not fit in 32 bits":
        f = func(lambda x, y: pipe.i32(pipe.i64(src[x, y]) * 0x123456789 >> 20))
    elif kind == "Float.64.":
        f = func(lambda x, y: pipe.i32(pipe.f64(src[x, y]) / 4))
    return f


@pytest.mark.parametrize(
    "reason", ["scatter", "scan", "more than 4096 points", "may not fit in 32 bits", "Float.64."]
)
def test_a_fallback_is_explained_and_warns_only_if_marked_by_hand(reason):
    f = falling_back(reason)
    output = func(lambda x, y: f[x, y] + 1, "output")
    with warnings.catch_warnings(action="error"):
        agrees(output, [IMAGE[..., 0]], "330", cpu={"f"})
    f.compute_root().glsl(x, y)
    with pytest.warns(UserWarning, match=f"'f' is marked for the GPU, but .*{reason}") as caught:
        run = agrees(output.glsl(x, y), [IMAGE[..., 0]], "330", cpu={"f"})
    assert caught[0].filename == __file__
    assert str(caught[0].message).partition(", but ")[2] in run.explain()


def test_a_stage_whose_shader_would_be_too_long_runs_on_the_cpu(monkeypatch):
    """A shader computes all channels together, so it passes the limit where a CPU's loop does not."""
    monkeypatch.setattr(body, "INLINED_OPERATIONS", body.INLINED_OPERATIONS._replace(most=100))
    src, f = pipe.ImageParam(pipe.UInt(8), 3, "src"), pipe.Func("f")
    f[x, y, c] = reduce(lambda value, i: value * src[x, y, c] + i, range(25), src[x, y, c])
    assert "its shader would be too long" in agrees(f, [IMAGE], "330", cpu={"f"}).explain()


def test_a_device_with_a_short_highp_gets_no_glsl_100(monkeypatch):
    context = pipe.Target("opengl")._open().context
    monkeypatch.setattr(context, "limits", context.limits._replace(highp_bits=16))
    run = shaded(two_stages()[1], "100")
    np.testing.assert_array_equal(run(IMAGE), IMAGE * 3 + IMAGE[..., :1] * 3)
    assert "opengl" not in run.placement.values() and "highp" in run.explain()


def test_a_shader_reads_no_more_textures_than_the_device_has(monkeypatch):
    context = pipe.Target("opengl")._open().context
    monkeypatch.setattr(context, "limits", context.limits._replace(samplers=2))
    images = [pipe.ImageParam(pipe.UInt(8), 2, f"image{i}") for i in range(4)]
    total = images[0]
    for image in images[1:]:
        total = func(lambda x, y: total[x, y] + image[x, y])  # noqa: B023
    run = agrees(total, [noise((4, 5), seed=i) for i in range(4)], "330")
    assert [text.count("sampler2D") for text in shaders(run).values()] == [2, 2, 2]


@pytest.mark.parametrize("name", ["host-opengl", "x86-opengl-gpu_debug"])
def test_halides_spellings(name, capsys):
    run = pipe.compile(two_stages()[1], name)
    np.testing.assert_array_equal(run(IMAGE), IMAGE * 3 + IMAGE[..., :1] * 3)
    log = capsys.readouterr().err
    assert run.placement["second"] == "opengl"
    for line in (
        "copy src (opengl)",
        "allocate second (opengl)",
        "launch second (opengl)",
        "copy second (cpu)",
    ):
        assert (line in log) == name.endswith("debug")


def test_a_shader_that_fails_to_build_is_a_device_error_with_the_log(monkeypatch):
    emit = capabilities.emit
    with monkeypatch.context() as patch:
        patch.setattr(capabilities, "emit", lambda *a: [s._replace(text=s.text + "oops") for s in emit(*a)])
        with pytest.raises(pipe.DeviceError, match="could not build the shader 'second'") as caught:
            shaded(two_stages()[1])(IMAGE)
    assert "syntax error" in caught.value.log
    agrees(two_stages()[1], [IMAGE], "330")


HOSTILE = [
    "gl_FragColor",
    "main",
    "a__b",
    "*/ #x\n",
    "é",
    "pipe_round",
    "_webgl_",
    "texture",
    "9",
    "x" * 2000,
]


@each_dialect
def test_any_name_is_safe(dialect):
    f = pipe.ImageParam(pipe.UInt(8), 2, "pixel")
    for name in HOSTILE:
        v, param, g = pipe.Var(name), pipe.Param(pipe.UInt(8), name, 3), pipe.Func(name)
        r = pipe.RDom([(0, 50)], name)
        g[v, y] = f[v, y]
        g[v, y] += param + pipe.u8(r.x)
        f = g.compute_root().glsl(v, y)
    assert len(shaders(agrees(f, [IMAGE[..., 0]], dialect))) == len(HOSTILE)


@pytest.mark.parametrize("name", ["harris", "hist", "bilateral_grid"])
def test_the_explained_schedule_gives_the_same_shaders(name):
    automatic, output = shaded(workloads.load(name, pipe)), workloads.load(name, pipe)
    exec(automatic.explain(), {"pipe": pipe, "output": output})
    pasted = shaded(output, schedule="manual")
    assert pasted.placement == automatic.placement and shaders(pasted) == shaders(automatic)


def test_pickle_profile_and_map():
    run = pickle.loads(pickle.dumps(shaded(two_stages()[1], "100", 8)))
    steps = {(step.name, step.device) for step in run.profile(IMAGE)}
    assert steps == {("copy src to opengl", "opengl"), ("second", "opengl"), ("copy second to cpu", "cpu")}
    assert shaders(run)["second"].startswith("#version 100") and not on_cpu(run)
    frames = [IMAGE, IMAGE[::-1], IMAGE[:4]]
    for frame, result in zip(frames, run.map(frames), strict=True):
        np.testing.assert_array_equal(result, frame * 3 + frame[..., :1] * 3)
