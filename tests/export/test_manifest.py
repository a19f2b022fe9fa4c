"""The manifest says enough to run an export, and its format stays as it is."""

import pytest
from numpy.testing import assert_array_equal

import pipe
from tests.export import pipelines
from tests.export.manifest_host import NativeHost, OpenCLHost, ShaderHost
from tests.export.pipelines import image, reference, x
from tests.export.running import HERE, manifest_of, shell

STORED = HERE / "stored"
"""An export of `shift` for opencl, in version 1 of the format. Never export over it."""


def test_another_host_runs_an_opencl_export(tmp_path, opencl):
    pipe.export(pipelines.blur(pipelines.on_device), tmp_path, opencl)
    for shape, variant in (((9, 16, 3), "interleaved3"), ((9, 11, 2), "general")):
        pixels, out = image(shape), image(shape, seed=1)
        assert OpenCLHost(tmp_path)([pixels], [out], gain=3) == variant
        assert_array_equal(out, reference(pipelines.blur(), pixels, gain=3))


def test_another_host_runs_a_cpu_export(tmp_path):
    pipe.export(pipelines.equalise(), tmp_path, "cpu")
    shell("gcc", "-shared", "equalise_kernels.o", "-pthread", "-lm", "-o", "kernels.so", folder=tmp_path)
    pixels, out = image((300, 400)) // 2, image((300, 400), seed=1)
    NativeHost(tmp_path)([pixels], [out])
    assert_array_equal(out, reference(pipelines.equalise(), pixels))


def test_another_host_draws_an_opengl_export(tmp_path, opengl):
    pipe.export(pipelines.blur(pipelines.in_shaders), tmp_path, pipe.Target(opengl, glsl="330"))
    pixels, out = image((9, 16, 3)), image((9, 16, 3), seed=1)
    assert ShaderHost(tmp_path)([pixels], [out], gain=3) == "channels3"
    assert_array_equal(out, reference(pipelines.blur(), pixels, gain=3))


def test_the_same_host_runs_the_stored_export(opencl):
    pixels, out = image((5, 11), "u2"), image((5, 8), "u2")
    OpenCLHost(STORED)([pixels], [out], step=3)
    assert_array_equal(out, pixels[:, 3:] - pixels[:, :8])
    with pytest.raises(ValueError, match="bounds: input 'src' is read at x from 0 to 11"):
        OpenCLHost(STORED)([pixels], [out], step=4)


def _fields(data, path=""):
    """The path and the kind of every member, but for those that are named by the user or are formulas."""
    if isinstance(data, dict) and not path.endswith(("files", "placement")):
        inner = [_fields(value, f"{path}.{key}") | {f"{path}.{key}"} for key, value in data.items()]
        return set().union(*inner)
    return set().union(*(_fields(item, path) for item in data)) if isinstance(data, list) else set()


def test_todays_manifest_has_every_field_of_the_stored_one(tmp_path):
    pipe.export(
        pipelines.shift().gpu_tile(x, pipelines.y, *pipe.vars("xo yo xi yi"), 8, 4), tmp_path, "opencl"
    )
    stored, today = manifest_of(STORED), manifest_of(tmp_path)
    assert _fields(stored) <= _fields(today)
    for part in ("format", "version", "name", "target", "inputs", "params", "outputs"):
        assert today[part] == stored[part]


def test_the_manual_names_every_field(tmp_path):
    pipe.export(pipelines.equalise(), tmp_path / "cpu", "cpu")
    pipe.export(pipelines.blur(pipelines.on_device), tmp_path / "opencl", "opencl")
    pipe.export(pipelines.blur(pipelines.in_shaders), tmp_path / "opengl", "opengl")
    manual = (HERE.parents[1] / "docs" / "manifest.md").read_text()
    fields = _fields([manifest_of(folder) for folder in tmp_path.iterdir()])
    assert [field for field in fields if f"`{field.rpartition('.')[2]}`" not in manual] == []


def test_numbers_that_json_cannot_hold_are_text(tmp_path):
    seed, far = pipe.Param(pipe.UInt(64), "seed", 2**64 - 1), pipe.Param(pipe.Float(32), "far", float("inf"))
    out = pipe.Func("out")
    out[x] = pipe.min(far, seed + pipe.u64(x))
    pipe.export(out, tmp_path, "cpu")
    defaults = {param["name"]: param["default"] for param in manifest_of(tmp_path)["params"]}
    assert defaults == {"seed": "18446744073709551615", "far": "inf"}
