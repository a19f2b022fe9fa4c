"""What an export does to its folder, and to names."""

import os
import re
import subprocess
import sys
from importlib.resources import files

import pytest
from numpy.testing import assert_array_equal

import pipe
from pipe.export.text import export_name
from tests.export import pipelines
from tests.export.pipelines import image, reference
from tests.export.running import HERE, Job, Refused, make, manifest_of, shell


def snapshot(folder):
    return {str(path.relative_to(folder)): path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_it_gives_the_same_bytes_in_any_process_and_loads_no_driver(tmp_path):
    program = """if True:
        import sys
        sys.modules["pyopencl"] = sys.modules["moderngl"] = None
        import pipe
        from tests.export import pipelines
        for target in ("cpu", "opencl"):
            pipe.export(pipelines.equalise(), f"{sys.argv[1]}/{target}", target)"""
    variables = os.environ | {"PYTHONHASHSEED": "1"}
    subprocess.run(
        [sys.executable, "-c", program, tmp_path / "a"], cwd=HERE.parents[1], env=variables, check=True
    )
    for target in ("cpu", "opencl"):
        pipe.export(pipelines.equalise(), tmp_path / "b" / target, target)
    assert snapshot(tmp_path / "a") == snapshot(tmp_path / "b")


def test_it_replaces_an_earlier_export_and_keeps_other_files(tmp_path):
    pipe.export(pipelines.shift(), tmp_path, "opencl", name="old")
    (tmp_path / "notes.txt").write_text("mine")
    (tmp_path / "old.h").write_text("edited")
    (tmp_path / "main.c").write_bytes((tmp_path / "main.c").read_bytes().replace(b"\n", b"\r\n"))
    pipe.export(pipelines.shift(), tmp_path, "cpu", name="new")
    assert set(snapshot(tmp_path)) == {*manifest_of(tmp_path)["files"], "manifest.json", "notes.txt", "old.h"}
    assert (tmp_path / "old.h").read_text() == "edited"


@pytest.mark.parametrize("name", ["main.c", "Makefile", "manifest.json", "shifted.h"])
def test_it_refuses_to_overwrite_a_file_that_it_did_not_write(name, tmp_path):
    (tmp_path / name).write_text('{"files": {"main.c": ""}}')
    before = snapshot(tmp_path)
    with pytest.raises(pipe.InputError, match=f"{name} is not from an export"):
        pipe.export(pipelines.shift(), tmp_path, "cpu")
    assert snapshot(tmp_path) == before


def test_it_refuses_to_overwrite_an_edit(tmp_path):
    pipe.export(pipelines.shift(), tmp_path, "cpu")
    (tmp_path / "main.c").write_text("int main(void) {}")
    before = snapshot(tmp_path)
    with pytest.raises(pipe.InputError, match=r"main\.c was changed after it was exported"):
        pipe.export(pipelines.shift(), tmp_path, "cpu")
    assert snapshot(tmp_path) == before


def test_a_manifest_cannot_reach_outside_its_folder(tmp_path):
    pipe.export(pipelines.shift(), tmp_path / "a", "cpu")
    (tmp_path / "a" / "shifted.h").rename(tmp_path / "shifted.h")
    manifest = tmp_path / "a" / "manifest.json"
    manifest.write_text(manifest.read_text().replace('"shifted.h"', '"../shifted.h"'))
    pipe.export(pipelines.shift(), tmp_path / "a", "cpu")
    assert (tmp_path / "shifted.h").exists()


@pytest.mark.parametrize(("is_new", "failing"), [(False, 2), (False, 9), (True, 3)])
def test_a_failure_midway_leaves_the_folder_as_it_was(is_new, failing, tmp_path, monkeypatch):
    folder = tmp_path / "deep" / "down"
    if not is_new:
        pipe.export(pipelines.shift(), folder, "cpu", name="old")
    before, moves, replace = snapshot(tmp_path), iter(range(100)), os.replace

    def failing_replace(source, place):
        if next(moves) == failing:
            raise OSError(28, "No space left on device")
        replace(source, place)

    monkeypatch.setattr(os, "replace", failing_replace)
    with pytest.raises(pipe.InputError, match="No space left"):
        pipe.export(pipelines.shift(), folder, "opencl")
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize(
    "target", ["reference", "auto", "arm-32-linux", "arm-64", "arm-64-osx-avx2", "", None]
)
def test_an_unknown_target_lists_the_choices(target, tmp_path):
    with pytest.raises(pipe.InputError, match=r"use cpu, opencl.*x86-64-linux-avx2"):
        pipe.export(pipelines.shift(), tmp_path / "a", target)
    assert snapshot(tmp_path) == {}


def test_an_illegal_schedule_and_a_file_for_a_folder_are_refused(tmp_path):
    with pytest.raises(pipe.ScheduleError, match="work-group"):
        pipe.export(
            pipelines.shift().gpu_tile(*pipe.vars("x y xo yo xi yi"), 64, 64), tmp_path / "a", "opencl"
        )
    (tmp_path / "file").write_text("")
    with pytest.raises(pipe.InputError, match="cannot export to"):
        pipe.export(pipelines.shift(), tmp_path / "file", "cpu")
    assert set(snapshot(tmp_path)) == {"file"}


NAMES = [
    'a"b\\',
    "*/ x /*",
    "</script>",
    "../../up",
    "class",
    "größe 模糊",
    "%s%n??/",
    "a\nb\0",
    "@params@ NAME",
]
NAMES += ["errno", "EOF", "2x", "int32_t", "context", "Class", "$(x)"]


def awkward():
    x, y = pipe.vars("x y")
    value = pipe.Buffer(image((3, 2)), NAMES[1])[x % 2, y % 3]
    for number, name in enumerate(NAMES):
        param = pipe.Param(pipe.UInt(8), name, number)
        param.set_range(0, 100)
        stage, own = pipe.Func(name), pipe.Var(name)
        stage[own, y] = param * pipe.u8(own)
        value += stage.compute_root()[x, y]
    out = pipe.Func(NAMES[1])
    out[x, y] = value + pipe.ImageParam(pipe.UInt(8), 2, NAMES[6] + "'")[x, y]
    return out.gpu_tile(x, y, *pipe.vars("xo yo xi yi"), 8, 4)


def test_any_text_is_a_safe_name(target, tmp_path):
    pixels, values = image((5, 7)), dict.fromkeys(NAMES[::2], 50)
    with Job(awkward(), tmp_path / "job", target) as job:
        assert_array_equal(job(pixels, **values), reference(awkward(), pixels, **values))
        with pytest.raises(Refused, match=re.escape("Param '%s%n??/' is 101")):
            job(pixels, **{NAMES[6]: 101})
    assert [param["name"] for param in job.manifest["params"]] == NAMES
    assert [path.name for path in tmp_path.iterdir()] == ["job"]
    make(tmp_path / "job")
    assert "größe 模糊: UInt(8)" in shell(tmp_path / "job" / "job", "--help")
    shell(
        "g++",
        "-fsyntax-only",
        "-include",
        "cerrno",
        "-include",
        "cstdio",
        "-xc++",
        tmp_path / "job" / "job.h",
    )


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("../up", "up"),
        ("main", "main_pipeline"),
        ("Größe 2", "Grou00dfe_2"),
        ("3x3", "pipeline_3x3"),
        ("", "pipeline"),
    ],
)
def test_the_name_becomes_an_identifier(name, expected, tmp_path):
    pipe.export(pipelines.shift(), tmp_path / "a", "cpu", name=name)
    assert manifest_of(tmp_path / "a")["name"] == expected
    assert f"{expected}_run(" in (tmp_path / "a" / f"{expected}.h").read_text()
    assert [path.name for path in tmp_path.iterdir()] == ["a"]


def test_no_name_makes_a_public_function_clash_with_the_hosts_own():
    templates = files("pipe.export").joinpath("templates").iterdir()
    text = "".join(each.read_text() for each in templates if each.name.endswith((".c", ".h")))
    endings = set(re.findall(r"\bNAME(_[a-z_]+)", text))
    stems = {
        word.removesuffix(end) for word in re.findall(r"\w+", text) for end in endings if word.endswith(end)
    }
    assert {stem for stem in stems if export_name(stem) == stem and not stem.startswith("NAME")} == set()
