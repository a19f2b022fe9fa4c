import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from pipe.io import load, save


def test_as_a_program(shell, photo):
    command = "-m pipe run invert.py in.png -o new/out.png --target reference"
    subprocess.run([sys.executable, *command.split()], check=True)
    assert_array_equal(load("new/out.png"), 255 - photo)


def test_a_named_func_with_two_inputs_and_params(shell, write_filter, photo):
    Path("beside.py").write_text("ONE = 1")
    write_filter(
        "mix",
        """
        from beside import ONE
        a, b = (pipe.ImageParam(pipe.UInt(8), 3, name) for name in "ab")
        n, on = pipe.Param(pipe.UInt(8), "n"), pipe.Param(pipe.Bool(), "on", False)
        other = pipe.Func("other")
        other[x, y, c] = pipe.select(on, a[x, y, c] - b[x, y, c] + n + ONE, 0)
        assert __name__ != "__main__"
        """,
    )
    save("b.png", photo // 2)
    assert "--set n=VALUE" in shell("run mix.py:other in.png b.png -o out.png", 1).err
    shell("run mix.py:other in.png b.png -o out.png --set n=3 --set on=true")
    assert_array_equal(load("out.png"), photo - photo // 2 + 4)


def test_no_input(shell):
    assert "--size" in shell("run ramp.py -o out.png", 1).err
    shell("run ramp.py -o out.png --size 3x2")
    assert load("out.png").tolist() == [[0, 1, 2], [10, 11, 12]]


def test_two_outputs(shell, write_filter):
    write_filter("pair", "output[x, y] = (pipe.u8(x), pipe.u8(y))")
    shell("run pair.py -o x.png -o y.png --size 2x2")
    assert_array_equal([load("y.png"), load("x.png")], np.indices((2, 2)))


def test_a_bad_file_does_not_stop_a_batch(shell, photo):
    Path("photos").mkdir()
    Path("photos/[a].png").write_bytes(Path("in.png").read_bytes()[:60])
    Path("photos/notes.txt").write_text("holiday")
    Path("photos/camera.CR3").write_bytes(b"\0\0\0\x18ftypcrx ")
    Path("photos/scan").write_bytes(Path("in.png").read_bytes())
    save("photos/z.TIF", photo)
    err = shell("run invert.py photos in.png -o out", 1).err
    assert "[a].png: the PNG file is truncated" in err
    assert "camera.CR3: a camera's raw file is unsupported" in err
    assert "not an image file: notes.txt" in err
    assert "3 of 5 files done, 2 failed" in err
    assert sorted(path.name for path in Path("out").iterdir()) == ["in.png", "scan.png", "z.TIF"]
    assert all(np.array_equal(load(path), 255 - photo) for path in Path("out").iterdir())


def test_a_misnamed_file_keeps_its_format(shell, photo):
    Path("in.png").rename("in.jpg")
    assert "it is PNG in spite of its name" in shell("run invert.py in.jpg -o out/").err
    assert Path("out/in.jpg").read_bytes().startswith(b"\x89PNG")
    shell("run invert.py in.jpg -o out.jpg")
    assert Path("out.jpg").read_bytes().startswith(b"\xff\xd8")


def test_format_of_files_in_a_folder(shell, photo):
    shell("run invert.py in.png -o out/ --format npy")
    assert_array_equal(np.load("out/in.npy"), 255 - photo)


@pytest.mark.parametrize("out", ["in.png", ".", "link.png"])
def test_an_input_is_replaced_only_when_told(shell, photo, out):
    Path("link.png").symlink_to("in.png")
    assert "--overwrite" in shell(f"run invert.py in.png -o {out}", 1).err
    assert_array_equal(load("in.png"), photo)
    shell(f"run invert.py in.png -o {out} --overwrite")
    assert_array_equal(load("in.png"), 255 - photo)


def test_quality(shell, photo):
    shell("run invert.py in.png -o out.jpg --quality 40")
    save("expected.jpg", 255 - photo, quality=40)
    assert Path("out.jpg").read_bytes() == Path("expected.jpg").read_bytes()
    assert "--quality ignored" in shell("run invert.py in.png -o out.png --quality 40").err


def test_the_version(shell):
    assert re.fullmatch(r"pipe \d+\.\S+\n", shell("--version", target=None).out)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("invert.py none.png -o out.png", "none.png: No such file"),
        ("none.py in.png -o out.png", "none.py.*no such file"),
        ("in.png invert.py -o out.png", "not a filter"),
        ("invert.py:blur in.png -o out.png", "no Func named `blur`.*output"),
        ("invert.py -o out.png", r"takes 1 image \(src\) and was given 0"),
        ("invert.py in.png -o out.doc", "extension"),
        ("invert.py in.png -o a.png -o b.png", "1 output"),
        ("invert.py in.png b.png -o out.png", "needs a folder"),
        ("invert.py in.png other/in.png -o out", "two results"),
        ("invert.py in.png -o out/ --format doc", "--format doc"),
        ("invert.py in.png -o out.png --max-pixels 47", "48 pixels.*--max-pixels"),
        ("invert.py in.png -o out.png --size 9x6", "in.png: .*src"),
        ("ramp.py -o out.png --size big", "WxH"),
        ("gain.py in.png -o out.png --set gain", "NAME=VALUE"),
        ("gain.py in.png -o out.png --set gian=1", "no such Param.*gain"),
        ("gain.py in.png -o out.png --set gain=much", "a number"),
        ("gain.py in.png -o out.png --set gain=5", "at most 4"),
    ],
)
def test_bad_input_gets_one_message_and_leaves_nothing(shell, line, cause):
    before = set(Path().iterdir())
    err = shell(f"run {line}", 1).err
    assert re.match(f"error: .*{cause}", err, re.DOTALL)
    assert err.count("error:") == 1
    assert set(Path().iterdir()) == before


def test_an_unknown_target(shell):
    assert "quantum" in shell("run invert.py in.png -o out.png", 1, target="quantum").err


@pytest.mark.parametrize(
    ("line", "kind"),
    [("output[x] = = 1", "SyntaxError"), ("output[x] = z", "NameError"), ("bool(x > 0)", "DefinitionError")],
)
def test_an_error_in_the_filter_is_shown_at_its_line(shell, write_filter, line, kind):
    write_filter("broken", line)
    err = shell("run broken.py in.png -o out.png", 1).err
    assert f"broken.py:4: {kind}" in err
    assert err.endswith(f"    {line}\n")
