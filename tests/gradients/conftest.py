import pytest

from tests.conftest import require


@pytest.fixture(params=["reference", "cpu", "opencl"])
def any_general_target(request):
    """Each target that has doubles."""
    require(request.param)
    return request.param
