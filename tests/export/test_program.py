"""`pipe export`, `make`, and the program that they give."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import pipe
from pipe.cli import main
from tests.export import pipelines
from tests.export.pipelines import c, image, reference, x, y
from tests.export.running import HERE, make, manifest_of, shell
from tests.tolerances import ONE_STEP


def command(*words, status=0):
    with pytest.raises(SystemExit) as exit:
        main(list(map(str, words)))
    assert exit.value.code == status


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("blur")
    pipe.export(pipelines.blur(), folder, "cpu")
    make(folder)
    return folder


def test_the_command_exports_a_file_that_make_builds(tmp_path):
    example = HERE.parents[1] / "examples" / "sharpen.py"
    command("export", example, "-o", tmp_path, "--target", "cpu")
    assert "warning" not in shell("make", folder=tmp_path)
    pipe.save(tmp_path / "in.ppm", image((20, 30, 3)))
    shell("./sharpen", "in.ppm", "out.ppm", "amount=0.5", folder=tmp_path)
    command("run", example, tmp_path / "in.ppm", "-o", tmp_path / "jit.ppm", "--set", "amount=0.5")
    ONE_STEP.check(pipe.load(tmp_path / "out.ppm"), pipe.load(tmp_path / "jit.ppm"))
    shell("make", "clean", folder=tmp_path)
    assert all((tmp_path / name).exists() for name in manifest_of(tmp_path)["files"])


def test_the_command_exports_a_built_in_and_reports_errors(tmp_path, capsys):
    command(
        "export", "threshold", "-o", tmp_path, "--target", "arm-64-osx", "--set", "level=9", "--name", "cut"
    )
    assert manifest_of(tmp_path)["name"] == "cut"
    command("export", "threshold", "-o", tmp_path, "--target", "vulkan", "--set", "level=9", status=1)
    assert "cannot export for the target 'vulkan'" in capsys.readouterr().err
    command("export", "gaussian", "-o", tmp_path, "--target", "webgl", "--glsl", "330", status=1)
    assert "--glsl is for --target opengl" in capsys.readouterr().err
    command(
        "export", "threshold", "-o", tmp_path, "--target", "host-opengl", "--glsl", "100", "--set", "level=9"
    )
    assert manifest_of(tmp_path)["glsl"] == "100"


@pytest.mark.parametrize(("suffix", "shape"), [("ppm", (9, 11, 3)), ("pgm", (9, 11))])
def test_colour_and_grey_files(folder, suffix, shape):
    pipe.save(folder / f"in.{suffix}", image(shape))
    shell("./blur", f"in.{suffix}", f"out.{suffix}", "gain=7", folder=folder)
    assert_array_equal(pipe.load(folder / f"out.{suffix}"), reference(pipelines.blur(), image(shape), gain=7))


@pytest.mark.parametrize("data", [b"P2 # plain\n2 1\n#\n15\n0 15", b"P5\r\n2#width\n1 255\n\0\xff"])
def test_comments_plain_files_and_other_whites(folder, data):
    (folder / "odd.pgm").write_bytes(data)
    shell("./blur", "odd.pgm", "out.pgm", folder=folder)
    assert_array_equal(
        pipe.load(folder / "out.pgm"), reference(pipelines.blur(), np.array([[0, 255]], np.uint8))
    )


@pytest.mark.parametrize(
    ("data", "settings", "status", "message"),
    [
        (b"\x89PNG", [], 1, "is not a PPM or PGM file"),
        (b"P5 2 2 255\nabc", [], 1, "cut short"),
        (b"P5 99999999999999999999 2 255\n", [], 1, "damaged header"),
        (b"P5 1 1 65535\nab", [], 1, "has 16 bits, but 'src' takes 8"),
        (b"P5 1 1 255\na", ["gain=99"], 1, "outside its range of 0 to 16"),
        (b"P5 1 1 255\na", ["gain=1.5"], 2, "not a value of the Param's type"),
        (b"P5 1 1 255\na", ["gain=4294967297"], 2, "not a value of the Param's type"),
        (b"P5 1 1 255\na", ["gian=1"], 2, "no such Param"),
        (b"P5 1 1 255\na", ["size=3"], 2, "write it as WxH"),
    ],
)
def test_bad_input_is_explained_and_writes_nothing(folder, data, settings, status, message):
    (folder / "bad.pgm").write_bytes(data)
    assert message in shell("./blur", "bad.pgm", "never.pgm", *settings, folder=folder, status=status)
    assert not (folder / "never.pgm").exists()


def test_a_pipeline_of_two_dimensions_runs_on_each_channel(tmp_path, opencl):
    pipe.export(pipelines.equalise(pipelines.counted_on_the_cpu), tmp_path, opencl)
    make(tmp_path)
    pixels = image((9, 11, 3))
    pipe.save(tmp_path / "in.ppm", pixels)
    shell("./equalise", "in.ppm", "out.ppm", folder=tmp_path)
    expected = np.dstack([reference(pipelines.equalise(), pixels[..., channel]) for channel in range(3)])
    assert_array_equal(pipe.load(tmp_path / "out.ppm"), expected)
    assert "libOpenCL" not in shell("readelf", "--dynamic", tmp_path / "equalise")


def test_a_pipeline_with_no_input_takes_a_size(tmp_path):
    out, is_dark = pipe.Func("ramp"), pipe.Param(pipe.Bool(), "dark")
    out[x, y, c] = pipe.u16(pipe.select(is_dark, 1, 1000) * (x + y + c))
    pipe.export(out, tmp_path, "cpu")
    make(tmp_path)
    assert "'dark' has no default" in shell("./ramp", "out.ppm", folder=tmp_path, status=2)
    assert "choose its size" in shell("./ramp", "out.ppm", "dark=0", folder=tmp_path, status=1)
    shell("./ramp", "out.ppm", "dark=false", "size=5x4", folder=tmp_path)
    assert_array_equal(pipe.load(tmp_path / "out.ppm"), reference(out, size=[5, 4, 3], dark=False))
