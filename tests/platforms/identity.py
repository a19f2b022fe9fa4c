"""Checks that the platform which `scripts/platforms` set up is the one in use."""

import importlib.util
import platform
import sys
from importlib.metadata import version
from itertools import chain

import pytest
from packaging.requirements import Requirement
from packaging.version import Version

import pipe
from tests.export.running import shell
from tests.platforms.test_installing import PROJECT


def opencl_drivers():
    return [device.platform.name for device in pipe.devices() if device.kind == "opencl"]


def cpu_features():
    return set(pipe.devices()[0].extensions)


def macros(compiler):
    return shell(compiler, "-E", "-dM", "-include", "stdio.h", "-x", "c", "/dev/null").split()


def test_intel():
    assert opencl_drivers() == ["Intel(R) OpenCL"]
    assert pipe.opencl.CommandBuffer().native


def test_rusticl():
    assert opencl_drivers() == ["rusticl"]
    assert pipe.available("opencl")


def test_wine():
    assert sys.platform == "win32"
    assert pipe.available("opengl")


def test_aarch64():
    assert platform.machine() == "aarch64"
    assert importlib.util.find_spec("moderngl") is None
    with pytest.raises(pipe.DeviceError, match="pip install moderngl"):
        pipe.to_device([1.0], "opengl")


def test_nehalem():
    assert cpu_features() & {"sse4.2", "avx", "f16c", "fma"} == {"sse4.2"}


def test_musl():
    assert {"__linux__", "__GLIBC__"}.intersection(macros("musl-gcc")) == {"__linux__"}


def test_mingw():
    assert "__MINGW64__" in macros("x86_64-w64-mingw32-gcc")
    assert "Windows" in shell("wine", "cmd", "/c", "ver")


def test_lowest():
    extras = [each for name, each in PROJECT["optional-dependencies"].items() if name not in ("dev", "pocl")]
    required = [*map(Requirement, chain(PROJECT["dependencies"], *extras))]
    bounds = {
        each.name: Version(s.version) for each in required for s in each.specifier if s.operator == ">="
    }
    assert {each.name: Version(version(each.name)) for each in required} == bounds
