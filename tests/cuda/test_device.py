"""Kernels, memory and errors on a CUDA device."""

import gc
import os
import signal

import numpy as np
import pytest

import pipe
from tests.cuda.pipelines import IMAGE, chain, chained, same, tripled, x, y
from tests.fuzz.checking import check
from tests.fuzz.families import any_case
from tests.robustness import children
from tests.robustness.samples import churn
from tests.robustness.test_exit import leaving_in_the_midst_of_calls

pytestmark = pytest.mark.usefixtures("device")
xo, yo, xi, yi = pipe.vars("xo yo xi yi")


@pytest.mark.parametrize("target", ["cuda", "host-cuda", pipe.Target("cuda", device=0)])
def test_host_arrays_go_there_and_back(target):
    run = chain(target)
    same(run(IMAGE, gain=7), chained(IMAGE, 7))
    assert set(run.placement.values()) == {"cuda"} and "__global__" in run.source["f"]
    assert {timing.device for timing in run.profile(IMAGE)} == {"cuda", "cpu"}


def test_large_arrays_and_streams_of_frames_go_through_pinned_memory():
    frames, run = [np.full((1024, 1100), i, np.int32) for i in range(4)], tripled()
    same(run(frames[1]), frames[1] * 3)
    for frame, result in zip(frames, run.map(frames), strict=True):
        same(result, frame * 3)


def test_it_is_listed_and_auto_prefers_it(device):
    assert device.name in [each.name for each in pipe.devices() if each.kind == "cuda"]
    assert pipe.Target("auto")._open() is device
    run = chain("auto")
    same(run(IMAGE), chained(IMAGE))
    assert run.placement["f"] == "cuda"


def test_images_choose_their_own_backend_under_auto(opencl):
    run = tripled("auto")
    for target in ("cuda", "opencl"):
        same(run(pipe.to_device(IMAGE, target)), IMAGE * 3)
        assert run.placement["f"] == target


def test_an_image_of_another_target_is_refused():
    with pytest.raises(pipe.InputError, match='a device image of "cuda" was passed'):
        tripled("cpu")(pipe.to_device(IMAGE, "cuda"))
    with pytest.raises(pipe.DeviceError, match="no CUDA device matches 99; the devices here are 0: "):
        tripled(pipe.Target("cuda", device=99))


def test_a_call_runs_on_the_device_of_its_images():
    if sum(each.kind == "cuda" for each in pipe.devices()) < 2:
        pytest.skip("there is only one GPU")
    first, second = (pipe.to_device(IMAGE, pipe.Target("cuda", device=i)) for i in (0, 1))
    same(result := tripled()(second), IMAGE * 3)
    assert result.__dlpack_device__() == (2, 1)
    for run, out in ((tripled(), first), (tripled(pipe.Target("cuda", device=0)), None)):
        with pytest.raises(pipe.InputError, match="must all be on the target's device"):
            run(second, out=out)
        same(run(first), IMAGE * 3)


def test_a_grid_may_be_longer_than_one_launch_allows():
    first, f = pipe.funcs("first f")
    first[x, y] = x + 2 * y
    f[x, y] = first[x, y] + 1
    for stage in (first, f):
        stage.compute_root().gpu_tile(x, y, xo, yo, xi, yi, 2, 1)
    run, expected = pipe.compile(f, "cuda"), np.arange(280_000, dtype=np.int32).reshape(-1, 2) + 1
    for _ in range(6):  # The last few are graphs.
        same(run(out=pipe.to_device(0 * expected, "cuda")), expected)


def test_a_work_group_may_have_more_than_48_kib_of_local_memory():
    src, (near, far, f) = pipe.ImageParam(np.int32, 2, "src"), pipe.funcs("near far f")
    near[x, y] = pipe.BoundaryConditions.constant_exterior(src, 0)[x, y] * 2
    far[x, y] = pipe.u8(x + y)
    f[x, y] = near[x, y] + near[x + 100, y + 100] + pipe.i32(far[x, y] ^ far[x + 1, y])
    f.gpu_tile(x, y, xo, yo, xi, yi, 16, 16)
    for stage in (near, far):
        stage.compute_at(f, xo).gpu_threads(x, y)
    run = pipe.compile(f, "cuda")
    same(run(IMAGE, size=[48, 37]), pipe.compile(f, "reference")(IMAGE, size=[48, 37]))
    assert "extern __shared__" in run.source["f"]


def test_running_out_of_memory_is_an_error_and_the_next_call_works(device):
    run, most = tripled(), device.largest_buffer
    with pytest.raises(pipe.DeviceError, match="the GPU's memory is"):
        device.new_image((most + 1,), (1,), np.dtype("u1"))
    with pytest.raises(pipe.DeviceError, match=r"CUDA_ERROR_OUT_OF_MEMORY.*torch.cuda.empty_cache"):
        device.new_image((most,), (1,), np.dtype("u1"))
    same(run(IMAGE), IMAGE * 3)


def test_spare_memory_is_freed_before_memory_runs_out(device):
    if device.name != "Simulator":
        pytest.skip("it would fill a GPU that others may be using")
    device.new_image((device.largest_buffer // 5,), (1,), np.dtype("u1"))
    device.new_image((device.largest_buffer // 6,), (1,), np.dtype("u1")).__dlpack__()
    gc.collect()
    assert device.new_image((device.largest_buffer // 7 * 6,), (1,), np.dtype("u1")).ndim == 1


def test_an_image_that_dies_in_a_cycle_gives_back_memory_that_still_works():
    cycle = [pipe.to_device(np.zeros(3_000_001, np.uint8), "cuda")]
    cycle.append(cycle)
    del cycle
    gc.collect()
    same(pipe.to_device(ones := np.ones(3_000_001, np.uint8), "cuda"), ones)


def test_recurring_calls_replay_a_graph_and_follow_their_arguments(monkeypatch):
    from pipe.backends.cuda.driver.launches import Graph

    replays, replay = [], Graph.run
    monkeypatch.setattr(Graph, "run", lambda *given: (replays.append(1), replay(*given)))
    run, images = chain(), [pipe.to_device(IMAGE + i, "cuda") for i in range(2)]
    for call in range(40):
        i, gain = call % 2, 2 + call // 20
        same(run(images[i], gain=gain), chained(IMAGE + i, gain))
    assert len(replays) >= 24


def test_a_graph_holds_every_step_of_a_loop():
    src = pipe.ImageParam(np.int32, 2)

    def step(state, i):
        f = pipe.Func("f")
        f[x, y] = state[src.width() - 1 - x, y] + i
        return f

    run = pipe.compile(pipe.iterate(step, src, pipe.Param(np.int32, "n", 1)), "cuda")
    out = run(image := pipe.to_device(IMAGE, "cuda"))
    for n in [7] * 6 + [4] * 6:
        same(run(image, n=n, out=out), IMAGE[:, :: (-1) ** n] + sum(range(n)))


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_is_refused_and_auto_uses_the_cpu():
    run, image = tripled(), pipe.to_device(IMAGE, "cuda")
    run(image)
    if not (child := os.fork()):
        try:
            with pytest.raises(pipe.DeviceError, match="CUDA does not work in a process forked"):
                run(image)
            same(chain("auto")(IMAGE), chained(IMAGE))
            os._exit(0)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
    same(run(image), IMAGE * 3)


def interrupted():
    run, out = pipe.compile(churn(), "cuda"), pipe.to_device(np.zeros((8, 16), np.uint32), "cuda")
    run(out=out, steps=1 << 24, rounds=0).wait()
    run(out=out, steps=1 << 24, rounds=64)  # It takes a few seconds.
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, 0.1)
    with pytest.raises(KeyboardInterrupt):
        out.wait()
    assert not out._device.marker(out._device.queue).has_happened()


def test_ctrl_c_ends_a_wait_and_the_process_can_leave(device):
    if device.name == "Simulator":
        pytest.skip("it runs kernels on the thread that waits")
    children.run(interrupted)


def test_a_process_may_end_in_the_midst_of_calls():
    children.run(leaving_in_the_midst_of_calls, "cuda")


def test_random_pipelines_agree_with_the_reference(device, monkeypatch):
    monkeypatch.setattr(device, "gpu", device.gpu)  # The cases change it.
    outcomes = [check(any_case(seed, "cuda", "language")) for seed in range(12)]
    assert [outcome for outcome in outcomes if outcome.failed] == []
    assert sum("cuda" in outcome.devices for outcome in outcomes) >= 6
