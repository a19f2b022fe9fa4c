import pytest


@pytest.fixture(params=["reference", "cpu"])
def host(request):
    """The fuzzer covers the GPUs, whose drivers take too long to compile all of these cases."""
    return request.param
