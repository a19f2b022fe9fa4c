from itertools import cycle, islice

import numpy as np
import pytest

import pipe
from pipe.backends.buffers import overlap
from tests.opencl.pipelines import blur, blurred, equal, frames, half_on_the_cpu, x


def all_equal(results, expected):
    for result, wanted in zip(results, expected, strict=True):
        equal(result, wanted)


@pytest.mark.parametrize("pinned", [False, True], ids=["pageable", "pinned"])
def test_frames_come_in_order_even_from_one_array_that_is_filled_again(memory_target, own_device, pinned):
    run = pipe.compile(blur(), memory_target)
    array = pipe.empty(frames(1)[0].shape, np.uint8, memory_target if pinned else "cpu")

    def camera(images):
        for image in images:
            array[...] = image
            yield array

    for count in (0, 1, 2, 3, 12):
        results = list(run.map(camera(frames(count)), gain=2))
        all_equal(results, [blurred(image, 2) for image in frames(count)])
        assert all(own_device.pinned.holds(result) == pinned for result in results)
    assert run.placement["blur"] == "opencl"


def test_copies_have_queues_of_their_own_and_are_under_way_together(own_target, own_device, monkeypatch):
    log, write, read = [], own_device.write, own_device.read
    names = dict(zip(own_device.transfer_queues, ("up", "down")))
    monkeypatch.setattr(own_device, "write", lambda q, *rest: log.append(names[q]) or write(q, *rest))
    monkeypatch.setattr(own_device, "read", lambda q, *rest: log.append(names[q]) or read(q, *rest))
    for _ in pipe.compile(blur(), own_target).map(frames(4)):
        log.append("result")
    assert " ".join(log) == "up up down up down result up down result down result result"


def test_results_stop_being_pinned_at_a_limit(memory_target, own_device, monkeypatch):
    monkeypatch.setattr(overlap, "MOST_PINNED", 30_000)
    frame = pipe.empty(frames(1)[0].shape, np.uint8, memory_target)
    frame[...] = frames(1)[0]
    results = list(pipe.compile(blur(), memory_target).map([frame] * 9))
    all_equal(results, [blurred(frame)] * 9)
    assert own_device.pinned.holds(results[0]) and not own_device.pinned.holds(results[-1])


def test_frames_may_differ_in_size_layout_and_place(memory_target):
    a, b, c = frames(3)
    images = [a, b[:20], c[::-1, ::2], np.asfortranarray(a), pipe.to_device(b, memory_target), c[:0], c, a, b]
    results = list(pipe.compile(blur(), memory_target).map(images))
    all_equal(results, [blurred(np.asarray(image)) if image.shape[0] else image for image in images])
    assert [isinstance(result, pipe.DeviceImage) for result in results] == [i == 4 for i in range(9)]


def test_several_inputs_and_outputs_and_params_for_each_frame(any_target):
    a, b = pipe.ImageParam(pipe.Int(32), 1, "a"), pipe.ImageParam(pipe.Int(32), 1, "b")
    step, f = pipe.Param(pipe.Int(32), "step", 0), pipe.Func("f")
    f[x] = a[x] + b[x] + step, pipe.Buffer(np.arange(4, dtype=np.uint8))[x]
    run, ramp = pipe.compile(f, any_target), np.arange(4, dtype=np.int32)
    given = [(ramp, ramp), {"a": ramp, "b": -ramp, "step": 5}, (ramp, pipe.Window(ramp[1:], [1], [4]))]
    results = [[each.tolist() for each in pair] for pair in run.map(given, origin=[1], size=[2], step=10)]
    assert results == [[[12, 14], [1, 2]], [[5, 5], [1, 2]], [[12, 14], [1, 2]]]
    assert [pair[0].tolist() for pair in run.map([ramp, -ramp], b=ramp)] == [[0, 2, 4, 6], [0] * 4]


def test_a_pipeline_with_a_stage_on_the_cpu():
    images = [np.full(9, i, np.int32) for i in range(4)]
    all_equal(pipe.compile(half_on_the_cpu(), "opencl").map(images), [2 * (image + 1) for image in images])


def test_the_frames_before_a_bad_one_give_their_results():
    run, images, results = pipe.compile(blur(), "opencl"), frames(4), []
    with pytest.raises(pipe.InputError, match="must be uint8"):
        for result in run.map([*images, images[0] / 2]):
            results.append(result)
    all_equal(results, map(blurred, images))
    with pytest.raises(pipe.InputError, match="an iterable of frames"):
        run.map(3)
    with pytest.raises(pipe.InputError, match="takes no out"):
        run.map(images, out=images[0])


def test_endless_streams_mix_with_calls_and_may_be_dropped(memory_target):
    run, images = pipe.compile(blur(), memory_target), frames(3)
    twice = run.map(run.map(cycle(images)))
    for result, image in islice(zip(twice, cycle(images)), 10):
        equal(run(result), blurred(blurred(blurred(image))))
    twice.close()
    equal(run(images[0]), blurred(images[0]))
