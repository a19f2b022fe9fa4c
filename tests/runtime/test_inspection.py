"""The tools that find a wrong pixel: `inspect`, `print`, `require`, and errors that point at a line."""

import inspect
import pickle
import subprocess
import sys
import traceback
from pathlib import Path

import numpy as np
import pytest

import pipe
from pipe import filters
from tests.lang.table import noise, same

x, y, c = pipe.vars("x y c")
src = pipe.ImageParam(pipe.UInt(8), 2, "src")
IMAGE = np.array([[1, 2, 3], [4, 200, 6]], np.uint8)


def line_above():
    return f"{__file__}:{inspect.currentframe().f_back.f_lineno - 1}"


def warnings_of(value, image=IMAGE):
    f = pipe.Func("f")
    f[x, y] = value
    return pipe.compile(f).inspect(image, size=image.shape[::-1]).warnings


def test_the_mean_of_three_bytes_is_explained(any_target):
    rgb, mean = pipe.ImageParam(pipe.UInt(8), 3, "rgb"), pipe.Func("mean")
    mean[x, y] = (rgb[x, y, 0] + rgb[x, y, 1] + rgb[x, y, 2]) / 3
    line, image = line_above(), np.ones((4, 5, 3), np.uint8)
    image[2:, 3:] = 200
    run = pipe.compile(mean, any_target)
    seen = run.inspect(image)
    same(seen["mean"], run(image))
    assert seen.warnings == [
        f"{line}: in 'mean' at x=3, y=2, rgb[x, y, 0] + rgb[x, y, 1] wrapped around in UInt(8): 200 + 200 "
        "gave 144; widen an operand first, as in pipe.u16(...)"
    ]


def test_each_stage_is_an_array_over_the_region_that_was_needed():
    rgb, gain = pipe.ImageParam(pipe.UInt(8), 3, "rgb"), pipe.Param(pipe.Int(32), "gain")
    pair, out, peak = pipe.funcs("pair out peak")
    pair[x, y, c] = (pipe.BoundaryConditions.repeat_edge(rgb)[x, y, c] * gain, x > 0)
    peak[()] = 9
    out[x, y, c] = pair[x - 1, y, c][0] + pair[x + 1, y, c][0] + peak[()]
    out[20, y, c] = 0
    run, image = pickle.loads(pickle.dumps(pipe.compile(out, "cpu"))), noise((4, 5, 3))
    seen = run.inspect(rgb=image, gain=2, size=[3, 2], origin=[1, 1])
    assert list(seen) == ["repeat_edge", "pair", "peak", "out"] and not seen.warnings
    same(seen["out"], run(image, gain=2, size=[3, 2], origin=[1, 1]))
    same(seen["pair"][0][:, :5], image[1:3] * np.int32(2))
    assert seen.origins["pair"] == (0, 1, 0) and seen["peak"][()] == 9
    assert run.inspect(image[..., 0], gain=1)["out"].shape == (4, 5)
    with pytest.raises(pipe.InputError, match="must be uint8"):
        run.inspect(image / 2, gain=1)


@pytest.mark.parametrize(
    ("value", "found"),
    [
        (
            "src[x, y] - 2",
            "at x=0, y=0, src[x, y] - 2 wrapped around in UInt(8): 1 - 2 gave 255; use a signed",
        ),
        (
            "pipe.u8(pipe.i32(src[x, y]) * 2)",
            "at x=1, y=1, u8(i32(src[x, y]) * 2) wrapped around in UInt(8): u8(400)",
        ),
        ("pipe.u16(src[x, y] << 1)", "200 << 1 gave 144"),
        ("pipe.i64(src[x, y]) * 2**56", "at x=1, y=1"),
        (
            "pipe.sqrt(3.0 - src[x, y]) + 1",
            "at x=0, y=1, sqrt(3.0 - f32(src[x, y])) made a NaN: it was sqrt(-1.0)",
        ),
        ("pipe.f32(x) / (src[x, y] - 1)", "it was 0.0 / 0.0"),
        ("pipe.sum(src[pipe.RDom([(0, 2)]) * 0 + x, y])", "in 'sum' at x=1, y=1, r.x=1, sum[x, y] + src["),
        ("pipe.product(src[x, pipe.RDom([(0, 2)])])", "2 * 200 gave 144"),
        ("pipe.sum((pipe.RDom([(0, 4)]) - 1.5) * float('inf') * src[x, y])", "r.x=2, "),
    ],
)
def test_the_first_fault_is_reported(value, found):
    (warning,) = warnings_of(eval(value))
    assert found in warning


@pytest.mark.parametrize(
    "value",
    [
        "pipe.select(src[x, y] >= 2, src[x, y] - 2, 0)",
        "pipe.select(x > 0, pipe.f32(x) / (src[x, y] - 1), 0)",
        "src[x, y] - 5 + 6",
        "pipe.i8(src[x, y] / 2 - 9)",
        "pipe.absd(pipe.i8(src[x, y] / 2), -128)",
        "pipe.lerp(pipe.i8(src[x, y] / 2), -100, 0.3)",
        "pipe.random_int() / 2 + src[x, y] + pipe.random_float(x - 5)",
        "pipe.count_trailing_zeros(src[x, y] / 2)",
        "pipe.u8_sat(src[x, y] * 1e9) + float('nan')",
        "pipe.sum(pipe.RDom([(0, 3)]).where(src[x, y] < 9) * 0 + src[x, y] * 20)",
        "filters.resize(filters.sobel(filters.median(filters.gaussian(src, 1))), (3, 2))[x, y]",
    ],
)
def test_what_does_no_harm_is_not_reported(value):
    assert warnings_of(eval(value)) == []


def test_scans_histograms_and_stages_that_are_never_stored_are_watched():
    counts, total, doubled, out = pipe.funcs("counts total doubled out")
    everywhere, along = pipe.RDom(src), pipe.RDom([(1, src.width() - 1)])
    counts[src[everywhere.x, everywhere.y]] += pipe.u8(1)
    total[x, y] = src[x, y]
    total[along, y] += total[along - 1, y]
    doubled[x] = pipe.u8(x % 200) * 2
    out[x, y] = counts[x] | total[x, y]
    image = np.full((200, 300), 1, np.uint8)
    image[150, 7] = 3
    warnings = {each.split("'")[1]: each for each in pipe.compile(out).inspect(image).warnings}
    assert "at r.x=255, r.y=0" in warnings["counts"] and "at y=150, r.x=253" in warnings["total"]
    assert warnings.keys() == {"counts", "total"}
    image[0, 1] = 5
    out[x, y] = doubled[pipe.i32(pipe.exp(pipe.f32(src[x, y])) * pipe.Param(np.float32, "p", 1) ** 0.5)]
    assert any("'doubled' at x=148" in each for each in pipe.compile(out).inspect(image).warnings)


def test_print_gives_its_value_and_a_line_for_each_point(any_target, capsys):
    f, note = pipe.Func("f"), pipe.Buffer(np.array([0.5, 1e20]))
    f[x, y] = pipe.print(src[x, y], "at", x, y > 0, pipe.f32(x) / 4, note[y]) + 1
    same(pipe.compile(f, any_target)(IMAGE, size=[2, 2]), IMAGE[:, :2] + 1)
    assert capsys.readouterr().out.splitlines() == [
        "1 at 0 false 0.000000 5.000000e-01",
        "2 at 1 false 0.250000 5.000000e-01",
        "4 at 0 true 0.000000 1.000000e+20",
        "200 at 1 true 0.250000 1.000000e+20",
    ]


def test_printing_leaves_the_placement_alone(opencl, capsys):
    f = pipe.Func("f")
    f[x, y] = pipe.print_when(src[x, y] > 100, src[x, y], "is bright")
    run = pickle.loads(pickle.dumps(pipe.compile(f, opencl)))
    for _ in range(20):  # Enough to reach the fast dispatch.
        same(np.asarray(run(pipe.to_device(IMAGE, opencl))), IMAGE)
    assert len(list(run.map([IMAGE, IMAGE]))) == 2 and run.profile(IMAGE)
    assert run.placement == {"f": opencl} and capsys.readouterr().out == "200 is bright\n" * 23


def test_a_print_is_made_only_where_its_value_is_used(capsys):
    f, r = pipe.Func("f"), pipe.RDom([(1, 2)])
    f[x, y] = pipe.select(
        x > 1, pipe.print(src[x, y], "after", src[x - 2, y]), src[pipe.print_when(y > 0, x), y]
    )
    f[r, y] += pipe.print(f[r - 1, y], "carried to", r, y)
    same(pipe.compile(f, "cpu")(IMAGE), IMAGE.cumsum(1, np.uint8))
    assert capsys.readouterr().out.splitlines() == [
        *("3 after 1", "0", "1", "6 after 4"),
        *("1 carried to 1 0", "3 carried to 2 0", "4 carried to 1 1", "204 carried to 2 1"),
    ]


def test_trace_stores(capsys):
    f = pipe.Func("f")
    f[x] = (x, 0.5)
    f[1] = (f[1][0] + 5, 0.25)
    f.trace_stores().realize([2], "cpu")
    assert (
        capsys.readouterr().out
        == "Store f(0) = 0, 0.500000\nStore f(1) = 1, 0.500000\nStore f(1) = 6, 0.250000\n"
    )


def test_require_of_pixels_stops_a_call_before_it_writes(any_target):
    f, out = pipe.Func("f"), np.zeros_like(IMAGE)
    f[x, y] = pipe.require(src[x, y] < 100, src[x, y] * 2, "found", src[x, y])
    line, run = line_above(), pipe.compile(f, any_target)
    with pytest.raises(pipe.InputError) as caught:
        run(IMAGE, out=out)
    assert str(caught.value) == f"{line}: requirement failed: src[x, y] < 100 found 200 (in 'f' at x=1, y=1)"
    assert not out.any()
    same(run(IMAGE, size=[3, 1]), IMAGE[:1] * 2)


def needs_a_positive_gain():
    f, gain = pipe.Func("f"), pipe.Param(pipe.Float(32), "gain", 1)
    f[x, y] = pipe.select(gain == -1, 0, pipe.require(gain > 0, src[x, y] * gain, "gain is", gain))
    return f


def test_require_of_params_is_an_entry_check(any_target):
    run = pipe.compile(needs_a_positive_gain(), any_target)
    assert type(run) is pipe.Executable and run(IMAGE, gain=2)[1, 1] == 400 and not run(IMAGE, gain=-1).any()
    with pytest.raises(
        pipe.InputError, match=r"test_inspection.py:\d+: requirement failed: gain > 0.0 gain is -0.1$"
    ):
        run(IMAGE, gain=-0.1)


def test_what_cannot_print_says_so(tmp_path, opencl):
    import dask.array as da

    f, g = pipe.funcs("f g")
    f[x, y] = pipe.print(src[x, y])
    g[x, y] = pipe.require(src[x, y] > 0, 1)
    for func, does in ((f, "'f' prints"), (g, "'g' requires something")):
        with pytest.raises(pipe.InputError, match=f"{does}.* an export cannot"):
            pipe.export(func, tmp_path, "cpu")
        with pytest.raises(pipe.InputError, match=f"{does}.* a dask array cannot"):
            pipe.compile(func)(da.from_array(IMAGE))
        run, image = pipe.compile(func, opencl), pipe.to_device(IMAGE, opencl)
        with (
            pytest.raises(pipe.InputError, match=f"{does}.* a command buffer cannot"),
            pipe.opencl.CommandBuffer(),
        ):
            run(image)
    with pytest.raises(pipe.InputError, match="gain is 0"):
        pipe.compile(needs_a_positive_gain())(da.from_array(IMAGE), gain=0)


def test_a_read_beyond_a_bounded_func_names_its_reader():
    blurred, (inside, beyond) = filters.gaussian(src, 1), pipe.funcs("inside beyond")
    inside[x, y] = blurred[x, y]
    beyond[x, y] = blurred[x + 1, y] - inside[x, y]
    line = Path(line_above()).name
    with pytest.raises(pipe.BoundsError) as caught:
        pipe.compile(beyond)(IMAGE, size=[3, 2])
    assert str(caught.value).startswith(
        f"'gaussian' is bound to x from 0 to 2, but 'beyond' ({line}) reads it at x from 1 to 3; read it "
        "through an edge rule such as pipe.BoundaryConditions.repeat_edge(gaussian)"
    )


def frames_of(mistake):
    f = pipe.Func("f")
    f[x, y] = src[x + 1, y]
    run = pipe.compile(f, "cpu")
    with pytest.raises(pipe.PipeError) as caught:
        eval(compile(mistake, "<the user's line>", "exec"), globals() | {"f": f, "run": run})
    return [frame.filename for frame in traceback.extract_tb(caught.value.__traceback__)][1:]


@pytest.mark.parametrize(
    "mistake",
    [
        "src[x, y] + 300",
        "f[x] = 0",
        "f.split(c, x, y, 2)",
        "f.realize()",
        "run(IMAGE)",
        "list(run.map([IMAGE]))",
        "run.inspect(IMAGE)",
        "filters.gaussian(src, 1, mode='edge')",
        "pipe.BoundaryConditions.repeat_edge(f)",
        "pipe.Target('abacus')",
        "pipe.load('no such file.png')",
        "pipe.RDom([(0, 1)]).y",
        "pipe.Generator",
        "f.compile_to_c",
    ],
)
def test_a_traceback_ends_at_the_users_line(mistake, monkeypatch):
    monkeypatch.delenv("PIPE_TRACEBACK", raising=False)
    assert frames_of(mistake) == ["<the user's line>"]
    monkeypatch.setenv("PIPE_TRACEBACK", "1")
    assert Path(pipe.__file__).parent in Path(frames_of(mistake)[-1]).parents


def test_a_traceback_keeps_the_users_code_that_was_called_back(monkeypatch):
    monkeypatch.delenv("PIPE_TRACEBACK", raising=False)
    assert frames_of("list(run.map(x + 'a' for _ in [0]))") == ["<the user's line>"] * 2


def test_the_version_and_functions_are_as_usual():
    assert pipe.__version__.count(".") >= 2
    assert pickle.loads(pickle.dumps([pipe.sqrt, filters.gaussian])) == [pipe.sqrt, filters.gaussian]


def test_type_checkers_see_real_types(tmp_path):
    (program := tmp_path / "program.py").write_text(
        "import pipe\n"
        "x, y = pipe.vars('x y')\n"
        "f = pipe.Func('f')\n"
        "total = f[x, y]\n"
        "total = total + f[x, y][0]\n"
        "reveal_type(total)\n"
        "reveal_type(pipe.select(x > 0, f[x, y], 0))\n"
        "reveal_type(f.realize())\n"
        "reveal_type(pipe.compile(f)())\n"
        "pipe.filters.gaussian(f, 1, mode='reflct')\n"
        "pipe.compile(f, schedule='atuo')\n"
        "f.compile_to_c\n"
    )
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", "--no-error-summary", program]
    lines = subprocess.run(
        command, capture_output=True, text=True, cwd=Path(__file__).parents[2]
    ).stdout.splitlines()
    wanted = [
        'expr.Expr"',
        'expr.Expr"',
        "numpy.ndarray",
        "numpy.ndarray",
        '"mode"',
        '"schedule"',
        "compile_to_c",
    ]
    assert len(lines) == len(wanted) and all(map(str.__contains__, lines, wanted)), lines


def test_the_steps_of_a_loop_and_of_feedback_are_watched(target, capsys):
    def step(state, i):
        new = pipe.Func("new")
        new[x, y] = pipe.print_when((x == 1) & (y == 0), state[x, y] * 2, "in step", i)
        return new

    run = pipe.compile(pipe.iterate(step, src, 2), target)
    same(run(IMAGE), IMAGE * 4)
    assert capsys.readouterr().out == "4 in step 0\n8 in step 1\n"
    seen = run.inspect(IMAGE)
    same(seen["new"], IMAGE * 4)
    assert len(seen.warnings) == 1 and "200 * 2 gave 144" in seen.warnings[0]
    capsys.readouterr()
    list(run.map([(), ()], feedback={"src": 0}, src=IMAGE))
    assert capsys.readouterr().out.split()[::4] == ["4", "8", "16", "32"]
