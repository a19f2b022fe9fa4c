import pytest

import pipe
from tests.conftest import require


@pytest.fixture(autouse=True)
def driver():
    require("opencl")


@pytest.fixture
def own_target():
    """The default device on a queue of its own, so that a test may change what `pipe` believes of it."""
    import pyopencl as cl

    return pipe.Target("opencl", context=cl.CommandQueue(pipe.opencl.queue().context))


@pytest.fixture
def own_device(own_target):
    return own_target._open()


@pytest.fixture(params=["shared", "discrete"])
def memory_target(request, own_target, own_device, monkeypatch):
    """A device that is taken to share the host's memory, or to have its own. Small copies are staged too."""
    from pipe.backends.buffers import copiers, transfers

    own_device.shares_memory = request.param == "shared"
    monkeypatch.setattr(transfers, "SMALLEST_STAGED", 1000)
    monkeypatch.setattr(transfers, "MOST_STAGED", 5000)
    monkeypatch.setattr(copiers, "SMALLEST_PIECE", 700)
    monkeypatch.setattr(copiers, "THREADS", 3)
    return own_target
