"""Hand-written kernels inside pipelines."""

import pickle

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import pipe
from pipe.opencl import CommandBuffer, Kernel
from tests.opencl.pipelines import c, equal, frames, x, y

SOURCE = """
kernel void brightest(int add, global const uchar *src, int src_extent0, global short *dst, int times) {
    int x = get_global_id(0), y = get_global_id(1), c = get_global_id(2), channels = get_global_size(2);
    int best = 0;
    for (int j = 0; j < 3; j++)
        for (int i = 0; i < 3; i++)
            best = max(best, (int)src[((y + j) * src_extent0 + x + i) * channels + c]);
    dst[(y * get_global_size(0) + x) * channels + c] = best * times + add;
}
kernel __attribute__((reqd_work_group_size(8, 1, 1)))
void places(global int *dst, int dst_min0, int dst_extent0,
            global const int *a, int a_min0, constant int *b) {
    int x = get_global_id(0) + dst_min0;
    if (x - dst_min0 < dst_extent0) dst[x - dst_min0] = 1000 * x + a[x / 2 - a_min0] + b[1];
}
"""
brightest, places = Kernel(SOURCE, "brightest"), Kernel(SOURCE, "places")
AROUND = [(x - 1, x + 1), (y - 1, y + 1), c]


def pipeline():
    src, times = pipe.ImageParam(pipe.UInt(8), 3, "src"), pipe.Param(pipe.Int(32), "times", 1)
    add, (negative, output) = pipe.Param(pipe.Int(32), "add", 0), pipe.funcs("negative output")
    negative[x, y, c] = 255 - pipe.BoundaryConditions.repeat_edge(src)[x, y, c]
    stage = brightest.stage(
        pipe.Int(16), [x, y, c], src=(negative, AROUND), times=times, add=add * src.width()
    )
    output[x, y, c] = pipe.i32(stage[x + 1, y, c]) + stage[x, y, c]
    return output


def expected(image, times=1, add=0):
    padded = 255 - np.pad(image, [(1, 1), (1, 2), (0, 0)], "edge").astype(np.int32)
    stage = sliding_window_view(padded, (3, 3), (0, 1)).max((3, 4)) * times + add * image.shape[1]
    return stage[:, 1:] + stage[:, :-1]


@pytest.mark.parametrize(("target", "schedule"), [("opencl", None), ("opencl", "manual"), ("auto", None)])
def test_a_kernel_between_two_funcs(target, schedule):
    run, (image,) = pipe.compile(pipeline(), target, schedule=schedule), frames(1)
    for params in [{}, {"times": -3}, {"add": 2}]:
        equal(run(image, **params), expected(image, **params))
    equal(run(image[::-1, :1]), expected(image[::-1, :1]))
    equal(run(image, origin=[5, 6], size=[7, 8]), expected(image)[6:14, 5:12])
    assert run.placement["brightest.kernel"] == run.placement["brightest.src"] == "opencl"
    assert run.source["brightest.kernel"] == SOURCE
    assert "brightest.kernel" in run.explain() and "brightest.kernel" in run.loop_nest()


def test_it_is_pickled_recorded_and_tiled_like_any_pipeline(own_target, own_device):
    run, (image,) = pickle.loads(pickle.dumps(pipe.compile(pipeline(), "opencl"))), frames(1)
    with CommandBuffer() as commands:
        result = run(pipe.to_device(image))
    commands.update(times=2)
    commands.replay()
    equal(result, expected(image, 2))
    own_device.largest_buffer = 8000
    tiled = pipe.compile(pipeline(), own_target)
    equal(tiled(image), expected(image))
    assert [step.name for step in tiled.profile(image)].count("brightest.kernel") > 1
    own_device.largest_buffer = 4
    with pytest.raises(pipe.LimitError, match="tiles would not fit either"):
        tiled(image[1:])


def test_chunks_of_a_dask_array_run_it_too():
    chunked, (image,) = pytest.importorskip("dask.array"), frames(1)
    output, total = pipeline(), pipe.Func("total")
    r = pipe.RDom([(0, 53), (0, 37)])
    total[c] += output[r.x, r.y, c]
    lazy = pipe.compile(total, "opencl")(chunked.from_array(image, (20, 30, 3)), size=[3])
    equal(lazy.compute(scheduler="synchronous"), expected(image).sum((0, 1), np.int32))


def test_regions_a_required_local_size_and_the_stage_as_an_output():
    ramp, seven = pipe.funcs("ramp seven")
    ramp[x], seven[x] = x + 10, 7
    run = pipe.compile(places.stage(np.int32, [x], a=(ramp, [x // 2]), b=(seven, [(0, 1)])), "opencl")
    assert run(origin=[5], size=[11]).tolist() == [1000 * i + i // 2 + 17 for i in range(5, 16)]
    assert run(size=[0]).size == 0


def test_the_region_that_it_reads_is_checked():
    src = pipe.ImageParam(pipe.UInt(8), 3, "src")
    run = pipe.compile(brightest.stage(np.int16, [x, y, c], src=(src, AROUND), times=1, add=0), "opencl")
    with pytest.raises(pipe.BoundsError, match="read at x from -1 to 53"):
        run(frames(1)[0])


@pytest.mark.parametrize("target", ["cpu", "reference", "opengl"])
def test_other_targets_refuse_it(target):
    with pytest.raises(pipe.InputError, match=f"kernel 'brightest' .* the target '{target}' cannot run it"):
        pipe.compile(pipeline(), target)


@pytest.mark.parametrize("target", ["cpu", "opencl", "webgl2"])
def test_an_export_refuses_it(target, tmp_path):
    with pytest.raises(pipe.InputError, match=r"kernel 'brightest' .* an export cannot run it"):
        pipe.export(pipeline(), tmp_path / "out", target)
    assert list(tmp_path.iterdir()) == []


def test_its_own_stages_cannot_be_moved():
    for name in ("brightest.src", "brightest.kernel"):
        output = pipeline()
        pipe.stages(output)[name].compute_at(output, y)
        with pytest.raises(pipe.ScheduleError, match="laid out for a hand-written kernel"):
            pipe.compile(output, "opencl")


def test_a_wrong_stage_is_refused_at_its_line():
    src = pipe.ImageParam(pipe.UInt(8), 3, "src")
    for type, change, message in [
        (np.uint8, {}, "'dst' must be of int16"),
        (np.int16, {"src": src}, "with the region that is read"),
        (np.int16, {"src": (src, [x, y])}, "for each of its dimensions"),
        (np.int16, {"src": (src, [src[x, y, c], y, c])}, "depends only on the stage's Vars"),
        (np.int16, {"src": (pipe.ImageParam(pipe.Int(8), 3), AROUND)}, "'src' must be of uint8"),
        (np.int16, {"src": ...}, "every pointer but one"),
        (np.int16, {"add": ...}, "'add' is missing"),
        (np.int16, {"add": 0.5}, "'add' must be a whole number"),
        (np.int16, {"add": x}, "depends only on sizes and Params"),
        (np.int16, {"ad": 1}, "no argument named 'ad'"),
    ]:
        arguments = {"src": (src, AROUND), "times": 1, "add": 0} | change
        with pytest.raises(pipe.InputError, match=message):
            brightest.stage(type, [x, y, c], **{k: v for k, v in arguments.items() if v is not ...})
