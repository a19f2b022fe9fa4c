"""Neither a crash in LLVM nor a symbol that the system lacks ends the user's process."""

import numpy as np
import pytest

import pipe
from pipe import filters
from pipe.backends.cpu.driver import jit, workers
from pipe.backends.cpu.machine import host

x = pipe.Var("x")


@pytest.mark.parametrize(("shape", "size"), [((23, 31, 3), (1, 77)), ((23, 31, 4), (2, 3))])
def test_a_tiny_lanczos_resize(shape, size):
    """LLVM 22.1 fails an assertion on these for Zen 3."""
    image = np.full(shape, 200, np.uint8)
    resized = filters.resize(image, size, interpolation="lanczos").realize(target="cpu")
    assert resized.shape == (*size[::-1], shape[2]) and (resized == 200).all()


def kill_workers(monkeypatch, times):
    """The next so many builds lose their process. Gives the list of the requests."""
    build, requests = workers._Worker.build, []

    def crashing(worker, request):
        requests.append(request)
        if len(requests) <= times:
            build(worker, request)
            worker.process.kill()
            worker.process.wait()
        return build(worker, request)

    monkeypatch.setattr(workers._Worker, "build", crashing)
    return requests


def times(factor):
    f = pipe.Func("f")
    f[x] = x * factor
    return f


def test_a_build_that_crashes_is_tried_in_another_way(monkeypatch):
    times(2).realize([3], "cpu")
    requests = kill_workers(monkeypatch, 1)
    assert times(81_001).realize([3], "cpu").tolist() == [0, 81_001, 162_002]
    assert len(requests) == 2 and requests[0] != requests[1]


def test_a_build_that_always_crashes_is_an_error_and_the_next_one_works(monkeypatch):
    run = pipe.compile(times(81_002), "cpu")
    with monkeypatch.context() as patch:
        kill_workers(patch, 99)
        with pytest.raises(pipe.DeviceError, match="LLVM could not compile this pipeline"):
            run(size=[2])
    assert run(size=[2]).tolist() == [0, 81_002]


def test_a_build_that_never_ends_is_given_up(monkeypatch):
    chain = "".join(f"%v{i + 1} = udiv <64 x i8> %v{i}, %v0\n" for i in range(400))
    source = f"define <64 x i8> @f(<64 x i8> %v0) {{\n{chain}ret <64 x i8> %v400\n}}"
    monkeypatch.setattr(workers, "_PATIENCE", 0.01)
    with pytest.raises(workers.Crashed, match="never finished"):
        workers.generate(sources=[source], **jit._machine(host()))


@pytest.mark.parametrize("lanes", [2, 4, 8])
def test_two_tables_in_a_short_vector(lanes, monkeypatch):
    """LLVM 22.1 loops for ever on their permutes, with under 8 lanes."""
    first, second = pipe.Buffer(np.arange(256).astype(np.int8)), pipe.Buffer(np.arange(256).astype(np.uint8))
    src, f = pipe.ImageParam(np.int8, 1), pipe.Func("f")
    f[x] = second[pipe.i32(first[pipe.clamp(x + pipe.i32(pipe.max(src[x], 0) % 3), 0, 63) + 128]) + 128]
    requests = kill_workers(monkeypatch, 0)
    run = pipe.compile(f.bound(x, 0, 64).vectorize(x, lanes), "cpu")
    assert run(np.zeros(64, np.int8)).tolist() == list(range(64))
    assert not any(each["features"].endswith(",-avx2") and "avx2" in host().features for each in requests)


def test_a_missing_symbol_is_an_error():
    source = """
        declare i32 @pipe_no_such_function()
        define i32 @f(ptr %a, ptr %b) {
          %result = call i32 @pipe_no_such_function()
          ret i32 %result
        }"""
    with pytest.raises(pipe.DeviceError, match="calls pipe_no_such_function, which"):
        jit.load_function([source], "f")
