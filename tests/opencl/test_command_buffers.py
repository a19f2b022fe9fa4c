"""Each test that takes `new` runs emulated, and again on the driver's own command buffers if it has them."""

import ctypes
import gc
import runpy
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import pipe
from pipe.backends.opencl.driver import command_buffers, extensions
from pipe.opencl import CommandBuffer, Image, Kernel, LocalMemory, copy, fill
from tests.opencl.pipelines import blur, blurred, equal, frames, half_on_the_cpu

SOURCE = """
kernel void add(global int *total, int step) { total[get_global_id(0)] += step; }
kernel void group_size(global int *out, local int *unused) { out[get_global_id(0)] = get_local_size(0); }
"""
add, group_size = Kernel(SOURCE, "add"), Kernel(SOURCE, "group_size")


@pytest.fixture(params=["native", "emulated"])
def new(request):
    emulate = request.param == "emulated"
    if not emulate and not CommandBuffer().native:
        device = pipe.opencl.queue().device
        assert extensions.version(device, "cl_khr_command_buffer") not in [(0, 9, 0), (0, 9, 6), (1, 0, 0)]
        pytest.skip("the driver has no version of cl_khr_command_buffer that is known")
    assert CommandBuffer(emulate=emulate).native is not emulate
    return partial(CommandBuffer, emulate=emulate)


@pytest.fixture(scope="module")
def run():
    return pipe.compile(blur(), "opencl") if pipe.available("opencl") else None


def zeros(count=8):
    return pipe.to_device(np.zeros(count, np.int32))


def listed(image):
    return np.asarray(image).tolist()


@pytest.mark.parametrize("place", [pipe.to_device, np.array], ids=["device", "numpy"])
def test_a_pipeline_is_recorded_replayed_and_updated(new, run, place):
    first, second = frames(2)
    frame, result = place(first), place(np.zeros_like(first))
    with new() as commands:
        assert run(frame, gain=1, out=result) is result
    assert not np.asarray(result).any()
    commands.replay().wait()
    equal(result, blurred(first))
    commands.update(gain=2, src=place(second))
    commands.replay().wait()
    equal(result, blurred(second, 2))
    assert run.placement["rows"] == run.placement["blur"] == "opencl"


def test_values_are_captured_and_pixels_are_read_at_each_replay(new, run):
    first, second = frames(2)
    gain, total = np.array(2), zeros()
    with new() as commands:
        result = run(run(first, gain=gain))
        for step in (1, gain, 100):
            add(8, total=total, step=step)
    gain[...], first[...] = 5, second
    add(8, total=zeros(), step=1000)
    commands.update(total=total)
    commands.replay().wait()
    equal(result, blurred(blurred(second, 2)))
    assert listed(total) == [103] * 8


def test_every_kind_of_command_keeps_its_order(new):
    a, b, host = zeros(), zeros(), np.zeros(8, np.int32)
    image, pixels = Image.empty((2, 4), np.uint32), pipe.to_device(np.zeros((2, 4), np.uint32))
    with new() as commands:
        fill(a, 5)
        add(4, total=a, step=1)
        copy(b, a)
        fill(image, 9)
        copy(pixels, image)
        doubled = pipe.compile(half_on_the_cpu(), "opencl")(b, step=10)
        add(8, total=doubled, step=1)
        copy(host, doubled)
    assert len(commands) == 8
    for value in (5, 6):
        commands[0].update(value=value)
        commands.replay().wait()
        assert host.tolist() == [2 * value + 23] * 4 + [2 * value + 21] * 4
    assert listed(pixels) == [[9] * 4] * 2


@pytest.mark.parametrize("profile", [False, True])
def test_replays_and_updates_need_no_waiting_between(new, profile):
    total, other = zeros(1 << 16), zeros(1 << 16)
    with new(profile=profile) as commands:
        add(1 << 16, total=total, step=1)
        copy(other, total)
    for step in range(60):
        if step % 3 == 0:
            commands.update(step=step)
        commands.replay()
        add(1 << 16, total=total, step=1)
    del commands
    gc.collect()
    expected = sum(step // 3 * 3 + 1 for step in range(60))
    assert set(listed(total)) == {expected} and set(listed(other)) == {expected - 1}


def test_a_driver_that_refuses_a_pending_command_buffer(new, monkeypatch):
    if driver := command_buffers.driver_for(pipe.opencl.queue()):
        monkeypatch.setattr(driver, "is_simultaneous", False)
    total = zeros(1 << 16)
    with new() as commands:
        add(1 << 16, total=total, step=1)
    for _ in range(30):
        commands.replay()
    assert set(listed(total)) == {30}


def test_work_sizes_and_offsets_change_for_each_command(new):
    total, sizes = zeros(), zeros()
    with new() as commands:
        first = add(2, 1, total=total, step=1)
        add(2, total=total, step=10)
        third = group_size(8, 2, out=sizes, unused=LocalMemory(4))
    commands.replay()
    first.resize(3, offset=4)
    commands[1].resize(global_size=1)
    commands.replay()
    assert listed(total) == [21, 11, 0, 0, 1, 1, 1, 0] and listed(sizes) == [2] * 8
    third.resize(local_size=4)
    first.resize(offset=0)
    commands.replay()
    assert listed(total) == [32, 12, 1, 0, 1, 1, 1, 0] and listed(sizes) == [4] * 8
    first.resize(0)
    commands.replay()
    assert listed(total)[:2] == [42, 12]


def test_a_pipeline_takes_a_new_size(new, run):
    (small,), (large,) = frames(1), frames(1, (50, 60, 3))
    result = pipe.to_device(np.zeros((10, 20, 3), np.uint8))
    with new() as commands:
        run(pipe.to_device(small))
    commands.update(src=pipe.to_device(large), out=result, origin=[5, 7])
    commands.replay()
    equal(result, blurred(large)[7:17, 5:25])


def test_a_pipeline_may_write_over_its_input(new, run):
    (pixels,) = frames(1)
    image, array = pipe.to_device(pixels), pixels.copy()
    with new() as commands:
        run(image, out=image)
        run(array, out=array)
    commands.replay()
    commands.replay().wait()
    equal(image, blurred(blurred(pixels)))
    equal(array, blurred(blurred(pixels)))


def test_it_keeps_the_memory_that_it_needs(new, run):
    (pixels,) = frames(1)
    with new() as commands:
        result = run(run(pipe.to_device(pixels)))
    gc.collect()
    others = [run(pipe.to_device(~pixels)) for _ in range(4)]
    commands.replay()
    equal(result, blurred(blurred(pixels)))
    for other in others:
        equal(other, blurred(~pixels))


def test_open_arguments_and_the_states(new, run):
    total, commands, (pixels,) = zeros(), new(), frames(1)
    with pytest.raises(pipe.InputError, match="still recording, so it cannot be replayed"):
        commands.replay()
    with commands:
        command = add(8, total=total)
        assert run(gain=2) is None and commands.state == "recording"
        for call in (commands.replay, partial(commands.update, step=1), partial(command.resize, 4)):
            with pytest.raises(pipe.InputError, match="still recording"):
                call()
        with pytest.raises(pipe.InputError, match="recording another"), new():
            pass
        with pytest.raises(pipe.InputError, match="cannot record map"):
            run.map([pixels])
    commands.update(src=pixels)
    assert commands.state == "finalized"
    with pytest.raises(
        pipe.InputError, match="open: 'step' of the kernel 'add', 'out' of the pipeline 'blur'"
    ):
        commands.replay()
    result = np.zeros_like(pixels)
    commands.update(step=3, out=result)
    assert commands.state == "executable"
    commands.replay().wait()
    equal(result, blurred(pixels, 2))
    assert listed(total) == [3] * 8
    with pytest.raises(pipe.InputError, match="is finalized"), commands:
        pass


def test_a_failed_block_records_nothing(new):
    total, commands = zeros(), new()
    with pytest.raises(pipe.InputError, match="'step' is a str"), commands:
        add(8, total=total, step=1)
        add(8, step="1")
    assert (len(commands), commands.state) == (0, "recording")
    with commands:
        pass
    commands.replay().wait()
    assert listed(total) == [0] * 8


def test_a_failed_update_changes_nothing(new, run):
    total, (pixels,) = zeros(), frames(1)
    with new() as commands:
        command = add(8, total=total, step=1)
        result = run(run(pipe.to_device(pixels)))
    for change, message in [
        ({"gain": -1}, "takes 0 to 65535"),
        ({"total": pixels}, "must be int32"),
        ({"stride": 1}, "the names are: total, step, src, gain"),
        ({"src": pixels}, r"different images as 'src'; update one of them, as in commands\[1\]"),
        ({"size": [1, 1]}, "out has the shape"),
    ]:
        with pytest.raises(pipe.InputError, match=message):
            commands.update(step=2, **change)
    with pytest.raises(pipe.DeviceError, match="does not divide"):
        command.resize(local_size=3)
    with pytest.raises(pipe.InputError, match="only a Kernel has work sizes"):
        commands[1].resize(4)
    commands.replay()
    assert listed(total) == [1] * 8
    equal(result, blurred(blurred(pixels)))


@pytest.mark.parametrize("check", [True, False])
@pytest.mark.parametrize(
    ("sizes", "local", "name"),
    [
        ((8, 3), 4, "CL_INVALID_WORK_GROUP_SIZE"),
        ((1 << 20, 1 << 20), 4, "CL_INVALID_WORK_GROUP_SIZE"),
        ((8, 2), 1 << 30, "CL_OUT_OF_RESOURCES"),
    ],
)
def test_check_reports_a_bad_launch_at_its_line_and_not_at_the_end(new, check, sizes, local, name):
    went_on = False
    with pytest.raises(pipe.DeviceError, match="group_size") as error, new(check=check):
        group_size(*sizes, out=zeros(), unused=LocalMemory(local))
        went_on = True
    assert error.value.name == name and went_on is not check


def test_profile_times_a_replay(new):
    def seconds(count, profile=True):
        total = zeros(1 << 20)
        with new(profile=profile) as commands:
            for _ in range(count):
                add(1 << 20, total=total, step=1)
        return min(commands.replay().seconds for _ in range(3))

    assert 0 < seconds(1) < seconds(64) < 10
    with pytest.raises(pipe.InputError, match="profile=True"):
        seconds(1, profile=False)


def test_threads(new):
    total, other = zeros(), zeros()
    with ThreadPoolExecutor(4) as threads:
        with new() as commands:
            fill(other, 1)
            add(8, total=other, step=1)
            add(8, total=total, step=1)
            threads.submit(add, 8, total=total, step=1000).result()
        assert len(commands) == 3 and listed(total) == [1000] * 8

        def work(step):
            commands[1].update(step=step)
            commands.replay()

        list(threads.map(work, range(100)))
    assert listed(total) == [1100] * 8 and 1 <= listed(other)[0] <= 100


def test_images_of_another_queue_are_refused(new, run, own_target):
    image = pipe.to_device(frames(1)[0], own_target)
    for call in (partial(run, image), partial(fill, image, 0)):
        with pytest.raises(pipe.InputError, match="one device and queue"), new():
            call()
    with new(own_target) as commands:
        result = run(image)
    commands.replay()
    equal(result, blurred(frames(1)[0]))


def test_an_unset_local_size_takes_the_drivers_suggestion(new, monkeypatch):
    def suggest(queue, kernel, dimensions, offset, grid, group):
        group[0] = grid[0] // 4
        return 0

    sizes = ctypes.POINTER(ctypes.c_size_t)
    kind = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_uint, *[sizes] * 3)
    monkeypatch.setattr(extensions, "_suggester", lambda _: kind(suggest))
    out = zeros(12)
    with new() as commands:
        command = group_size(8, out=out, unused=LocalMemory(4))
    commands.replay()
    assert listed(out) == [2] * 8 + [0] * 4
    command.resize(12)
    commands.replay()
    assert listed(out) == [3] * 12


def test_the_example_gives_what_plain_calls_do():
    examples = Path(__file__).parents[2] / "examples"
    example = runpy.run_path(str(examples / "opencl" / "replay.py"))
    images = list(example["pan"](pipe.load(examples / "photo.jpg")))[::32]
    for number, (image, result) in enumerate(zip(images, example["filtered"](images), strict=True)):
        expected = example["sharpen"](image, amount=4 * number / example["FRAMES"] - 1)
        example["vignette"](image.shape[:2], image=expected, strength=1.6)
        equal(result, expected)
        assert result[0, 0].sum() < image[0, 0].sum() / 2
