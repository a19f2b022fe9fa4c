"""PyTorch, CuPy and JAX. Each test is skipped unless its library is installed and there is a GPU."""

import gc
import os
import threading
from contextlib import contextmanager

import numpy as np
import pytest

import pipe
from tests.cuda.pipelines import IMAGE, chain, chained, same, tripled, x, y

BUSY_CYCLES = 400_000_000


def library(name, device):
    if device.name == "Simulator":
        pytest.skip("it needs a real GPU")
    return pytest.importorskip(name)


@pytest.fixture
def torch(device):
    return library("torch", device)


@pytest.fixture
def cupy(device):
    return library("cupy", device)


@pytest.fixture
def jax(device):
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    return library("jax", device)


@contextmanager
def busy(torch, stream=None):
    """Makes a stream current, and keeps it busy for longer than the block may take."""
    with torch.cuda.stream(stream := stream or torch.cuda.Stream()):
        torch.cuda._sleep(BUSY_CYCLES)
        yield stream
        assert not stream.query(), "the host waited for the device"


def test_tensors_are_used_in_place(torch):
    run, tensor = tripled("auto"), torch.from_numpy(IMAGE).cuda()
    for cut in (lambda a: a, lambda a: a[1:, 3::2], lambda a: a.T, lambda a: a[:0]):
        result, canvas, expected = run(cut(tensor)), torch.zeros_like(tensor), 0 * IMAGE
        same(torch.from_dlpack(result).cpu(), cut(IMAGE) * 3)
        run(cut(tensor), out=cut(canvas))
        cut(expected)[...] = cut(IMAGE) * 3
        same(canvas.cpu(), expected)
    result = run(tensor[:1].expand(5, -1))
    assert torch.from_dlpack(result).data_ptr() == torch.as_tensor(result, device="cuda").data_ptr()
    same(result, np.tile(IMAGE[0] * 3, (5, 1)))
    assert run(tensor, out=tensor) is tensor and run.placement["f"] == "cuda"
    same(tensor.cpu(), IMAGE * 3)


@pytest.mark.parametrize(
    "name", ["bool", "uint8", "int16", "uint16", "int64", "float16", "float32", "float64"]
)
def test_torch_types(torch, name):
    src, f = pipe.ImageParam(getattr(torch, name), 2), pipe.Func("f")
    f[x, y] = src[x, y]
    pixels = (IMAGE % 3).astype(name)
    same(torch.from_dlpack(pipe.compile(f)(torch.from_numpy(pixels).cuda())).cpu(), pixels)


def test_host_tensors_as_out_and_as_params(torch):
    out = torch.zeros(IMAGE.shape, dtype=torch.int32)
    for gain in (torch.tensor(5), torch.tensor(6, device="cuda")):
        assert chain()(torch.from_numpy(IMAGE), gain=gain, out=out) is out
        same(out, chained(IMAGE, int(gain)))


def test_tensors_that_cannot_be_used(torch):
    run, tensor = tripled("auto", np.float32), torch.ones(4, 4, device="cuda", requires_grad=True)
    for given, message in [
        (tensor, "tensor.detach"),
        (tensor.detach().bfloat16(), "bfloat16"),
        (tensor.detach().to_sparse(), "cannot be used"),
        ((tensor.detach() * 1j).conj().imag, "resolve_neg"),
    ]:
        with pytest.raises(pipe.InputError, match=message):
            run(given)
    with torch.no_grad():
        same(run(tensor), np.full((4, 4), 3, np.float32))


def test_a_call_on_a_busy_stream_is_in_order_and_does_not_wait(torch):
    run, tensor, stream = chain(), torch.from_numpy(IMAGE).cuda(), torch.cuda.Stream()

    def work():
        results = [torch.from_dlpack(run(run(tensor + i))) + 1 for i in range(30)]
        return results, run(part := tensor.clone()[1:, 4:], out=part)

    with torch.cuda.stream(stream):
        work()  # This loads the code.
    torch.cuda.synchronize()
    with busy(torch, stream):
        results, part = work()
    stream.synchronize()
    for i, result in enumerate(results):
        same(result.cpu(), chained(chained(IMAGE + i)) + 1)
    same(part.cpu(), chained(IMAGE[1:, 4:]))


def test_a_result_is_not_reused_while_any_torch_stream_reads_it(torch):
    run, tensor = tripled(), torch.from_numpy(IMAGE).cuda()
    result = torch.from_dlpack(run(tensor))
    result.clone(), torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(BUSY_CYCLES)
        copy = result.clone()
    del result
    for _ in range(80):
        torch.from_dlpack(run(tensor * 0))
    torch.cuda.synchronize()
    same(copy.cpu(), IMAGE * 3)


def test_another_stream_waits_for_a_result(torch):
    run, tensor = tripled(), torch.from_numpy(IMAGE).cuda()
    run(tensor + 1).wait()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(BUSY_CYCLES)
        results = [run(tensor + 1) for _ in range(2)]
    same(torch.from_dlpack(results[0]).cpu(), (IMAGE + 1) * 3)
    same(torch.as_tensor(results[1], device="cuda").cpu(), (IMAGE + 1) * 3)


@pytest.mark.parametrize("is_warm", [False, True])
def test_torch_captures_calls(torch, is_warm):
    run, tensor, graph = chain(), torch.from_numpy(IMAGE).cuda(), torch.cuda.CUDAGraph()
    for _ in range(12 * is_warm):
        run(tensor)
    with torch.cuda.graph(graph):
        out = torch.from_dlpack(run(run(tensor + 1))) + 1
        run(out, out=out)
    del run
    gc.collect()
    for i in range(3):
        tensor.copy_(torch.from_numpy(IMAGE + i))
        chain()(tensor, gain=9)
        graph.replay()
        same(out.cpu(), chained(chained(chained(IMAGE + i + 1)) + 1))


def test_threads_have_their_own_streams(torch):
    run, results = chain(), {}

    def work(i):
        with torch.cuda.stream(torch.cuda.Stream()):
            tensor = torch.from_numpy(IMAGE + i).cuda()
            results[i] = [torch.from_dlpack(run(tensor)).cpu() for _ in range(50)]

    threads = [threading.Thread(target=work, args=(i,)) for i in range(4)]
    [thread.start() for thread in threads], [thread.join() for thread in threads]
    for i in range(4):
        for result in results[i]:
            same(result, chained(IMAGE + i))


def test_cupy_arrays_streams_and_graphs(cupy):
    run, array = chain("auto"), cupy.asarray(IMAGE)
    same(cupy.asarray(run(array[::-1, ::-1])).get(), chained(IMAGE[::-1, ::-1]))
    for stream in (cupy.cuda.Stream(), cupy.cuda.Stream(non_blocking=True), cupy.cuda.Stream.ptds):
        with stream:
            same(cupy.from_dlpack(run(array + 1)).get(), chained(IMAGE + 1))
    with cupy.cuda.Stream() as stream:
        out = cupy.zeros_like(array)
        stream.begin_capture()
        run(run(array), out=out)
        graph = stream.end_capture()
        array += 1
        graph.launch()
        same(out.get(), chained(chained(IMAGE + 1)))


def test_two_libraries_in_one_call(torch, cupy):
    run, tensor = tripled(), torch.from_numpy(IMAGE).cuda()
    with cupy.cuda.Stream(non_blocking=True) as theirs:
        out = cupy.zeros(IMAGE.shape, "i4")
        run(tensor + 1, out=out), out.copy(), theirs.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(BUSY_CYCLES)
            run(tensor + 2, out=out)
        same(out.get(), (IMAGE + 2) * 3)


def test_jax_arrays(jax):
    run, array = chain("auto"), jax.numpy.asarray(IMAGE)
    results = [jax.numpy.from_dlpack(run(array + i)) + 1 for i in range(20)]
    for i, result in enumerate(results):
        same(result, chained(IMAGE + i) + 1)
    assert run.placement["f"] == "cuda"
    with pytest.raises(pipe.InputError, match="out is read-only"):
        run(array, out=array + 1)


def test_a_recurring_call_notices_what_changes_at_the_same_address(torch):
    src, f = pipe.ImageParam(np.float32, 2), pipe.Func("f")
    f[x, y] = src[x, y] * 3
    run, tensor = pipe.compile(f, "cuda"), torch.arange(64.0, device="cuda").view(8, 8)
    out = torch.empty_like(tensor)

    def warm():
        for _ in range(40):
            run(tensor, out=out)
        return out.zero_()

    assert torch.equal(run(tensor.T, out=warm()), tensor.T * 3)
    with pytest.raises(pipe.InputError, match="int32"):
        run(tensor.view(torch.int32), out=warm())
    with pytest.raises(pipe.InputError, match="requires a gradient"):
        run(tensor.detach().requires_grad_(), out=warm())
    warm(), torch.cuda.synchronize()
    with busy(torch) as stream:
        tensor += 1
        for _ in range(8):
            run(tensor, out=out)
    stream.synchronize()
    same(out.cpu(), np.arange(1, 65, dtype=np.float32).reshape(8, 8) * 3)
