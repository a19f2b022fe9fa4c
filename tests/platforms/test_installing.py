"""What is installed by default on Linux on ARM, where moderngl has no wheels."""

import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

PROJECT = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text(encoding="utf-8"))["project"]
WITHOUT_MODERNGL = """
import sys
sys.modules["moderngl"] = sys.modules["glcontext"] = None
import numpy as np, pytest, pipe

x, f = pipe.Var("x"), pipe.Func("f")
f[x] = x * x
for target in ("cpu", "auto"):
    assert pipe.compile(f, target)(size=(4,)).tolist() == [0, 1, 4, 9]
assert not pipe.available("opengl") and "opengl" not in {device.kind for device in pipe.devices()}
for ask in (lambda: pipe.compile(f, "opengl"), lambda: pipe.to_device(np.zeros(4, "u1"), "opengl")):
    with pytest.raises(pipe.DeviceError, match=r"pip install moderngl.*ARM.*g\\+\\+"):
        ask()
"""


@pytest.mark.parametrize(
    ("system", "machine", "has_wheels"),
    [
        ("linux", "aarch64", False),
        ("linux", "x86_64", True),
        ("darwin", "arm64", True),
        ("win32", "AMD64", True),
    ],
)
def test_moderngl_is_required_only_where_it_needs_no_compiler(system, machine, has_wheels):
    place = {"sys_platform": system, "platform_machine": machine}
    required = map(Requirement, PROJECT["dependencies"])
    names = {each.name for each in required if not each.marker or each.marker.evaluate(place)}
    assert ("moderngl" in names) == ("glcontext" in names) == has_wheels


def test_without_moderngl_the_cpu_works_and_opengl_names_the_way_out():
    subprocess.run([sys.executable, "-c", WITHOUT_MODERNGL], check=True)
