import sys

import pytest

from tests.conftest import require

# These tests use forks, signals, resource limits and /proc.
collect_ignore_glob = [] if sys.platform == "linux" else ["test_*.py"]


@pytest.fixture(params=["reference", "cpu", "opencl", "opengl"])
def every_target(request):
    require(request.param)
    return request.param


@pytest.fixture(params=["cpu", "opencl", "opengl"])
def compiled_target(request):
    require(request.param)
    return request.param


@pytest.fixture(params=["opencl", "opengl"])
def gpu_target(request):
    require(request.param)
    return request.param
