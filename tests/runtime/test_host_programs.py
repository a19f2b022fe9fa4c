"""Host programs that repeat a kernel on its own result: run by the executor, captured, and printed as C."""

import numpy as np
import pytest

import pipe
from pipe.backends import base
from pipe.export import variants
from pipe.ir.node import const
from pipe.lower.host import program as host
from tests.export.running import Job
from tests.lang.table import same

x = pipe.Var("x")


def step():
    """Counts up in element 1, and sets element 0 once that has reached 5."""
    src, f = pipe.ImageParam(pipe.UInt(8), 1, "src"), pipe.Func("f")
    f[x] = pipe.select(x == 0, pipe.u8(src[1] >= 5), src[x] + 1)
    return f


@pytest.fixture
def repeating(monkeypatch):
    """Has each call swap its input with its result after every step, so an odd count ends in the result."""

    def patch(count, converges=False):
        def write(program, *_):
            (kernel,), source = program.kernels, program.externals[0]
            swap = host.Swap(*(host.Place(buffer, kernel.device != "cpu") for buffer in program.externals))
            return (host.Repeat(const(count), (host.Launch(kernel), swap), source if converges else None),)

        for module in (base, variants):
            monkeypatch.setattr(module, "kernel_host_program", write)

    return patch


@pytest.mark.parametrize(("count", "converges", "expected"), [(7, False, [1, 10]), (99, True, [1, 6])])
def test_on_the_cpu_and_in_c(repeating, count, converges, expected, tmp_path):
    repeating(count, converges)
    run = pipe.compile(step(), "cpu")
    for _ in range(10):
        assert run(np.array([0, 3], np.uint8)).tolist() == expected
    with Job(step(), tmp_path, "cpu") as job:
        assert job(np.array([0, 3], np.uint8)).tolist() == expected


def test_on_a_device_and_in_a_command_buffer(repeating, opencl):
    repeating(7)
    run, start, expected = (
        pipe.compile(step(), opencl),
        np.array([0, 3], np.uint8),
        np.array([1, 10], np.uint8),
    )
    for _ in range(10):
        same(np.asarray(run(pipe.to_device(start, opencl))), expected)
    assert run.placement["f"] == "opencl"
    with pipe.opencl.CommandBuffer() as commands:
        result = run(pipe.to_device(start, opencl))
    commands.replay()
    same(np.asarray(result), expected)
