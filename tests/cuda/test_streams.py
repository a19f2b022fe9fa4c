"""Order among streams. The simulator runs a stream only when it must, so there a missing wait shows."""

import gc
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pytest

import pipe
from pipe.backends.cuda.dlpack import view_of
from pipe.backends.cuda.driver import captures
from tests.cuda.pipelines import IMAGE, chain, chained, same, tripled


@pytest.fixture
def driver(device):
    from cuda.bindings import driver

    with device.calling("test"):
        yield driver


@contextmanager
def capturing(driver, stream):
    """Gives a graph, which has `replay` and `destroy` once the block ends."""
    graph = SimpleNamespace()
    assert not driver.cuStreamBeginCapture(stream.handle, driver.CUstreamCaptureMode(0))[0]
    try:
        yield graph
    finally:
        status, captured = driver.cuStreamEndCapture(stream.handle)
    assert not status
    executable = driver.cuGraphInstantiate(captured, 0)[1]
    driver.cuGraphDestroy(captured)
    graph.replay = lambda: driver.cuGraphLaunch(executable, stream.handle)
    graph.destroy = lambda: driver.cuGraphExecDestroy(executable)


def test_an_image_follows_its_work_from_stream_to_stream(on_stream):
    run, image, expected = chain(), pipe.to_device(IMAGE, "cuda"), IMAGE
    for name in "abab":
        with on_stream(name):
            image, expected = run(image), chained(expected)
    same(image, expected)


def test_streams_share_no_scratch_memory_and_do_not_wait_for_each_other(device, on_stream):
    run, images, results = chain(), [pipe.to_device(IMAGE + i, "cuda") for i in range(2)], []
    run(images[0]).wait()
    with on_stream("a") as stream:
        results.append(run(images[0]))
        done = device.marker(stream)
    with on_stream("b"):
        same(run(images[1]), chained(IMAGE + 1))
    assert device.name != "Simulator" or not done.has_happened()
    same(results[0], chained(IMAGE))


def test_memory_is_not_reused_while_another_stream_reads_it(on_stream):
    run, image = tripled(), pipe.to_device(IMAGE, "cuda")
    first = run(image)
    with on_stream("reader"):
        second = run(first)
    del first
    same(run(pipe.to_device(0 * IMAGE, "cuda")), 0 * IMAGE)
    same(second, IMAGE * 9)


def test_memory_is_not_reused_while_another_library_reads_it(device, driver, on_stream):
    run, addresses = tripled(), set()
    copies = [pipe.to_device(0 * IMAGE, "cuda") for _ in range(100)]
    with on_stream("theirs") as theirs:
        pass
    for i, copy in enumerate(copies):
        address = view_of(capsule := run(pipe.to_device(IMAGE + i, "cuda")).__dlpack__(stream=theirs.number))[
            0
        ]
        driver.cuMemcpyDtoDAsync(copy._buffer, address, IMAGE.nbytes, theirs.handle)
        addresses.add(address)
        del capsule
    theirs.drain()
    for i, copy in enumerate(copies):
        same(copy, (IMAGE + i) * 3)
    assert len(addresses) < 60


def test_a_call_keeps_in_step_with_the_stream_that_an_array_names(device, driver, on_stream):
    source, given, out, seen = (pipe.to_device(IMAGE * k, "cuda") for k in (1, 0, 0, 0))
    with on_stream("theirs") as theirs:
        named = [SimpleNamespace(__cuda_array_interface__=a.__cuda_array_interface__) for a in (given, out)]
    driver.cuMemcpyDtoDAsync(given._buffer, source._buffer, IMAGE.nbytes, theirs.handle)
    tripled()(named[0], out=named[1])
    driver.cuMemcpyDtoDAsync(seen._buffer, out._buffer, IMAGE.nbytes, theirs.handle)
    theirs.drain()
    same(seen, IMAGE * 3)


@pytest.mark.parametrize("is_warm", [False, True])
def test_a_captured_graph_outlives_its_executable_and_its_images(is_warm, driver, on_stream):
    run, image = chain(), pipe.to_device(IMAGE, "cuda")
    for _ in range(12 * is_warm):
        run(image).wait()
    with on_stream("captured") as stream:
        with capturing(driver, stream) as graph:
            result = run(run(image), gain=3)
        del run
        gc.collect()
        for i in range(3):
            others = [pipe.to_device(IMAGE, "cuda") for _ in range(8)]
            image._assign(IMAGE + i)
            graph.replay()
            same(result, chained(chained(IMAGE + i), 3))
            for other in others:
                same(other, IMAGE)
    number = max(captures._kept)
    graph.destroy()
    while number in captures._kept:  # The driver reports it from a thread of its own.
        captures.forget_ended_graphs()


def test_graphs_that_are_destroyed_give_their_memory_back(device, driver, on_stream):
    run, image, out = chain(), pipe.to_device(IMAGE, "cuda"), pipe.to_device(IMAGE, "cuda")
    with on_stream("captured") as stream:
        for _ in range(60):
            run(image, out=out)
            with capturing(driver, stream) as graph:
                run(image, out=out)
            graph.destroy()
            stream.drain()
    quarantine = device.quarantine
    assert len(quarantine._dropped) + sum(len(things) for _, things in quarantine._batches) < 50
    assert len(captures._kept) < 30


def test_what_cannot_be_captured_is_refused_and_the_capture_goes_on(driver, on_stream):
    run, image = tripled(), pipe.to_device(IMAGE, "cuda")
    with on_stream("captured") as stream:
        with capturing(driver, stream) as graph:
            for call in (lambda: run(IMAGE), image.wait, lambda: np.asarray(image)):
                with pytest.raises(pipe.InputError, match="a CUDA graph cannot capture"):
                    call()
            result = run(image)
        graph.replay()
        same(result, IMAGE * 3)


def test_a_recurring_call_still_waits_for_another_stream_to_write_its_input(on_stream):
    run, fill, image = chain(), tripled(), pipe.to_device(IMAGE, "cuda")
    source, out = pipe.to_device(IMAGE + 1, "cuda"), run(image)
    for _ in range(40):
        run(image, out=out).wait()
    with on_stream("writer"):
        fill(source, out=image)
    same(run(image, out=out), chained((IMAGE + 1) * 3))
