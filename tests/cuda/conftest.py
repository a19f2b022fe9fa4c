import sys
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

import pipe


@pytest.fixture
def device():
    if not pipe.available("cuda"):
        pytest.skip("no NVIDIA GPU; test_without_a_gpu.py runs this on the simulator")
    return pipe.Target("cuda")._open()


@pytest.fixture
def on_stream(device, monkeypatch):
    """Gives `with on_stream(name)`, which makes a stream of that name current in the way that CuPy does."""
    streams, current = {}, [None]
    monkeypatch.setitem(sys.modules, "cupy.cuda", SimpleNamespace(get_current_stream=lambda _: current[-1]))

    @contextmanager
    def on_stream(name):
        with device.calling("make a stream"):
            stream = streams[name] = streams.get(name) or device.new_queue()
        current.append(SimpleNamespace(ptr=stream.number))
        try:
            yield stream
        finally:
            current.pop()

    return on_stream
