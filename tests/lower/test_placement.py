import numpy as np
import pytest

import pipe
from tests.lang.table import noise, same
from tests.lower.pipelines import blur, brightest, check_results, equalise, scheduled

x, y = pipe.vars("x y")
ON_GPU = "{}.compute_root().gpu_tile(x, y, xi, yi, 8, 8)\n"
ON_CPU = "{}.compute_root()\n"


def steps(run, *images, **options):
    return [(timing.name, timing.device) for timing in run.profile(*images, **options)]


def copies(run, *images, **options):
    return [name for name, _ in steps(run, *images, **options) if name.startswith("copy")]


@pytest.mark.parametrize(
    ("rows", "output", "copied"),
    [
        ("opencl", "opencl", ["src", "output"]),
        ("opencl", "cpu", ["src", "rows"]),
        ("cpu", "opencl", ["rows", "output"]),
        ("cpu", "cpu", []),
    ],
)
def test_mixed_stages_copy_only_what_crosses(rows, output, copied, opencl):
    devices = {"rows": rows, "output": output}
    schedule = "".join((ON_CPU if device == "cpu" else ON_GPU).format(f) for f, device in devices.items())
    run = pipe.compile(scheduled(blur, schedule), opencl)
    check_results(blur, run)
    assert run.placement == {"repeat_edge": "inline"} | devices
    assert [name.split()[1] for name in copies(run, noise((9, 9, 3)))] == copied


def test_gpu_directives_run_on_the_cpu_target_and_say_so():
    run = pipe.compile(scheduled(blur, ON_GPU.format("output")), "cpu")
    check_results(blur, run)
    assert run.placement["output"] == "cpu" and "the target has none" in run.explain()


def test_a_histogram_runs_on_the_device(opencl):
    run = pipe.compile(equalise()["output"], opencl)
    assert run.placement["counts"] == run.placement["output"] == "opencl"
    check_results(equalise, run)


def test_an_argmax_runs_on_the_device(opencl):
    run = pipe.compile(brightest()["output"], opencl)
    assert run.placement["best"] == "opencl"
    check_results(brightest, run)


def test_a_reduction_is_on_the_device_if_it_is_associative_or_has_pure_vars(opencl):
    src = pipe.ImageParam(pipe.UInt(32), 2)
    r, row = pipe.RDom(src), pipe.RDom([(0, src.width())])
    total, row_hash, whole_hash = pipe.funcs("total row_hash whole_hash")
    total[()] += src[r.x, r.y]
    row_hash[y] = pipe.u32(0)
    row_hash[y] = row_hash[y] * 31 + src[row, y]
    whole_hash[()] = pipe.u32(0)
    whole_hash[()] = whole_hash[()] * 31 + src[r.x, r.y]
    outputs = [total, row_hash.bound(y, 0, src.height()), whole_hash]
    run, image = pipe.compile(outputs, opencl), noise((300, 400), np.uint32)
    powers = np.cumprod([1] + [31] * (image.size - 1), dtype=np.uint32)[::-1]
    for result, expected in zip(run(image), [image.sum(), image @ powers[-400:], image.ravel() @ powers]):
        same(result, expected, np.uint32)
    assert [run.placement[f.name()] for f in outputs] == ["opencl", "opencl", "cpu"]
    assert any("whole_hash" in line and "associative" in line for line in run.explain().splitlines())


def test_device_images_stay_on_the_device(opencl):
    run, image = pipe.compile(blur()["output"], opencl), noise((21, 37, 3))
    resident = pipe.to_device(image, opencl)
    result = run(resident)
    assert isinstance(result, pipe.DeviceImage) and result.wait() is result
    assert (result.shape, result.dtype) == (image.shape, np.uint16)
    same(np.asarray(result), pipe.compile(blur()["output"], "reference")(image))
    assert copies(run, resident) == [] and run.placement["output"] == "opencl"
    assert run(pipe.to_device(image // 2, opencl), out=result) is result
    same(np.asarray(result), run(image // 2))
    same(run(resident, out=np.empty(image.shape, np.uint16)), run(image))
    same(np.asarray(run(image, out=result)), run(image))


def test_device_images_reach_cpu_stages(opencl):
    run, image = pipe.compile(scheduled(blur, ON_CPU.format("output")), opencl), noise((5, 7, 3))
    result = run(pipe.to_device(image, opencl))
    assert isinstance(result, pipe.DeviceImage) and run.placement["output"] == "cpu"
    same(np.asarray(result), run(image))


def test_any_array_goes_to_the_device_and_back(opencl):
    image = noise((6, 7, 3), np.float32)
    for array in (image, image.transpose(2, 0, 1), image[::-1, ::2], image[:0], image[0, 0, 0], image > 9):
        same(np.asarray(pipe.to_device(array, opencl)), np.asarray(array))


def test_a_device_image_may_be_its_own_out(opencl):
    src, f = pipe.ImageParam(pipe.UInt(8), 2), pipe.Func()
    f[x, y] = src[src.width() - 1 - x, src.height() - 1 - y]
    resident = pipe.to_device(noise((50, 70)), opencl)
    pipe.compile(f, opencl)(resident, out=resident)
    same(np.asarray(resident), noise((50, 70))[::-1, ::-1])


def test_pyopencl_arrays_on_the_callers_queue(opencl):
    import pyopencl
    import pyopencl.array

    queue = pyopencl.CommandQueue(pyopencl.Context(pyopencl.get_platforms()[0].get_devices()[:1]))
    run, image = pipe.compile(blur()["output"], pipe.Target(opencl, context=queue)), noise((9, 11, 3))
    given, out = pyopencl.array.to_device(queue, image), pyopencl.array.empty(queue, (9, 11, 3), np.uint16)
    assert run(given, out=out) is out
    same(out.get(), run(image))
    same(np.asarray(run(given[2:, 1:8])), run(image[2:, 1:8]))


def test_a_device_image_is_refused_on_the_cpu_target(opencl):
    with pytest.raises(pipe.InputError, match=r"np.asarray\(image\)"):
        pipe.compile(blur()["output"], "cpu")(pipe.to_device(noise((2, 2, 3)), opencl))
    with pytest.raises(pipe.InputError, match='to_device is for "opencl"'):
        pipe.to_device(noise(2), "cpu")
