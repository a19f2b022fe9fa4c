import gc
import importlib
import os
import shutil

import numpy as np
import pytest

import pipe

os.environ.setdefault("PIPE_VERIFY", "1")  # Child processes inherit it.
CUDA = ["cuda"] * bool(shutil.which("nvidia-smi"))
"""Without an NVIDIA GPU, only tests/cuda covers that target."""


def require(target):
    """Skips a test whose driver is missing, except in CI, where that is a failure."""
    if not pipe.available(target):
        reason = f"no driver for the {target} target; run scripts/setup"
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


def pytest_collection_finish():
    gc.freeze()  # Each full collection would walk all of the tests, and all that they import.


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PIPE_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def numpys_state():
    """Some of the fuzzer's cases change it on purpose."""
    with np.errstate(), np.printoptions():
        yield


@pytest.fixture(params=["cpu", "opencl", *CUDA])
def target(request):
    """Each target that compiles."""
    require(request.param)
    return request.param


@pytest.fixture(params=["reference", "cpu", "opencl", "opengl", *CUDA])
def any_target(request):
    require(request.param)
    return request.param


@pytest.fixture
def opencl():
    require("opencl")
    return "opencl"


@pytest.fixture
def opengl():
    require("opengl")
    return "opengl"


@pytest.fixture
def torch():
    """PyTorch, without which a test is skipped, except in CI."""
    return (
        importlib.import_module("torch") if os.environ.get("CI") == "true" else pytest.importorskip("torch")
    )
