"""Loops and state at run time: memory, Ctrl-C, command buffers, dask and `map`."""

import signal
import tracemalloc

import dask.array as da
import numpy as np
import pytest

import pipe
from tests.lang.table import noise, same
from tests.loops import programs
from tests.loops.programs import func, x, y


def test_memory_does_not_grow_with_the_count(any_target):
    run, image, peaks = pipe.compile(programs.counted()[0], any_target), noise((30, 30)), []
    run(image)
    for n in (300, 1500):
        tracemalloc.start()
        run(image, n=n)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < peaks[0] + 20_000


def test_the_state_stays_on_the_device(opencl, capsys):
    pipe.compile(programs.counted()[0], "opencl-debug")(noise((30, 30)), n=20)
    assert capsys.readouterr().err.count("pipe: copy") == 2


@pytest.mark.parametrize("until", [None, "stable"])
def test_ctrl_c_ends_an_endless_loop(until, any_target):
    src, n = programs.inputs()
    run = pipe.compile(pipe.iterate(lambda s, _: func("new", s[x, y] + 1), src, n, until=until), any_target)
    image = noise((30, 30))
    run(image)
    before = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.2)
            run(image, n=2**31 - 1)
    finally:
        signal.signal(signal.SIGALRM, before)
    same(run(image, n=3), image + 3)


@pytest.mark.parametrize("program", [programs.numbered, programs.flood])
def test_in_a_command_buffer(program, opencl):
    (output, expected), image = program(), noise((20, 30))
    run, on_device = pipe.compile(output, opencl), pipe.to_device(image, opencl)
    with pipe.opencl.CommandBuffer() as commands:
        result = run(on_device, n=3)
    for _ in range(2):
        commands.replay()
        same(np.asarray(result), expected(image, 3))


def test_a_profile_adds_up_the_steps(target):
    timings = pipe.compile(programs.numbered()[0], target).profile(noise((20, 30)))
    assert [each.name for each in timings].count("mixed") == 1


@pytest.mark.parametrize("program", [programs.counted, programs.numbered, programs.nested])
def test_on_dask_each_chunk_runs_the_loop_on_its_own_window(program, any_target):
    (output, expected), image = program(), noise((70, 90))
    run = pipe.compile(output, any_target)
    for n in (0, 3):
        result = run(da.from_array(image, chunks=(35, 30)), n=n)
        assert result.numblocks == (2, 3)
        same(result.compute(scheduler="synchronous"), expected(image, n))


def test_a_chunk_reads_only_what_is_near_it():
    (output, expected), image, seen = programs.counted(), noise((60, 60)), set()

    def noted(block, block_id):
        seen.add(block_id)
        return block

    lazy = da.from_array(image, chunks=10).map_blocks(noted, dtype=np.uint8, meta=image[:0, :0])
    same(pipe.compile(output, "cpu")(lazy, n=10).blocks[0, 0].compute(), expected(image, 10)[:10, :10])
    assert seen == {(0, 0), (0, 1), (1, 0), (1, 1)}


def test_on_dask_a_loop_may_stand_between_reductions():
    (src, n), image = programs.inputs(), noise((40, 50))
    r = pipe.RDom(src)
    darkest = pipe.minimum(src[r.x, r.y] | 16)
    loop = pipe.iterate(lambda s, i: func("new", programs.smooth(s, i)[x, y] + darkest), src, n)
    run = pipe.compile(func("output", loop[x, y] - pipe.maximum(loop[r.x, r.y])), "cpu")
    same(run(da.from_array(image, chunks=20)).compute(), run(image))


def looping(step):
    src, n = programs.inputs()
    return lambda: [pipe.iterate(lambda state, _: func("new", step(state, src)), src, n)]


@pytest.mark.parametrize(
    ("program", "message"),
    [
        (programs.flood, "programs.py:.*the loop 'grow' .* its until"),
        (programs.converging_in_sum, "the loop 'smooth' .* many chunks"),
        (programs.with_a_scan, "the loop 'step' .* 'running' depends on many chunks"),
        (programs.several_states, "the loop 'step' cannot"),
        (looping(lambda s, src: s[src.width() - 1 - x, y]), "the loop 'iterate' .* 49 points away in x"),
        (looping(lambda s, _: pipe.BoundaryConditions.repeat_image(s)[x, y + 1]), "39 points away in y"),
    ],
)
def test_on_dask_any_other_loop_is_named_unless_it_has_one_chunk(program, message):
    run, image = pipe.compile(program()[0], "cpu"), noise((40, 50))
    with pytest.raises(pipe.LimitError, match=message):
        run(da.from_array(image, chunks=10))
    same(run(da.from_array(image, chunks=-1)).compute(), run(image))


def running_total():
    before, frame = pipe.ImageParam(pipe.Int(32), 2, "before"), pipe.ImageParam(pipe.UInt(8), 2, "frame")
    total = func("total", before[x, y] + frame[x, y])
    return [func("low", pipe.u8(total[x, y])), total]


def test_feedback_carries_a_result_from_frame_to_frame(any_target):
    run, frames = pipe.compile(running_total(), any_target), noise((7, 9, 11))
    first, expected = np.ones((9, 11), np.int32), 1 + np.cumsum(frames, 0, np.int32)
    results = run.map(frames, feedback={"before": 1}, before=first)
    for (low, total), wanted in zip(results, expected, strict=True):
        same(low, wanted.astype(np.uint8))
        same(total, wanted)
        total[...] = 0  # What the caller does with a result is no part of the next.
    assert (first == 1).all()


@pytest.mark.parametrize("device", ["opencl", "opengl"])
def test_feedback_stays_on_the_device(device, request, monkeypatch):
    run, frames = pipe.compile(running_total(), request.getfixturevalue(device)), noise((5, 9, 11))
    first, call, given = np.zeros((9, 11), np.int32), run._dispatcher.call, []
    monkeypatch.setattr(
        run._dispatcher, "call", lambda images, *a: given.append(images[0]) or call(images, *a)
    )
    assert len(list(run.map(frames, feedback={"before": 1}, before=first))) == 5
    assert all(isinstance(state, pipe.DeviceImage) for state in given)
    *_, (_, last) = run.map([pipe.to_device(f, device) for f in frames], feedback={"before": 1}, before=first)
    assert isinstance(last, pipe.DeviceImage)
    same(np.asarray(last), frames.sum(0, np.int32))


def test_a_frame_may_start_the_feedback_again(target):
    one, zero = np.ones((2, 2), np.uint8), np.zeros((2, 2), np.int32)
    frames = [{"frame": one, "before": zero}, one, one] * 2
    results = pipe.compile(running_total(), target).map(frames, feedback={"before": 1})
    assert [total[0, 0] for _, total in results] == [1, 2, 3, 1, 2, 3]


@pytest.mark.parametrize(
    ("feedback", "message"),
    [
        ({"after": 0}, "the inputs are: before, frame"),
        ({"before": 2}, "those run from 0 to 1"),
        ({"before": 0}, r"UInt\(8\) in 2 dimensions, but it takes Int\(32\)"),
        ("before", "maps inputs to results"),
        ({"before": 1}, "input 'before' is missing"),
    ],
)
def test_bad_feedback(feedback, message):
    with pytest.raises(pipe.InputError, match=message):
        list(pipe.compile(running_total(), "cpu").map(noise((2, 3, 4)), feedback=feedback))


def test_a_param_may_still_be_named_feedback():
    src, amount = pipe.ImageParam(pipe.UInt(8), 1), pipe.Param(pipe.UInt(8), "feedback")
    (result,) = pipe.compile(func("f", src[x] + amount, x), "cpu").map([np.ones(1, np.uint8)], feedback=2)
    assert result == [3]
