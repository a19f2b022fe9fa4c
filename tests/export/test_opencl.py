"""What is the OpenCL host's own: queues, cl_mems, stages on the CPU, and missing or lesser drivers."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import pipe
from tests.export import pipelines
from tests.export.pipelines import c, image, reference, x, y
from tests.export.running import DEVICE, HERE, INPUT, LIMIT, NO_DEVICE, Given, Job, Refused, shell

OWN_QUEUE = ["-DOWN_QUEUE=0", "-lOpenCL"]
tile = pipe.vars("xo yo xi yi")


@pytest.fixture(scope="module")
def watched(tmp_path_factory):
    library = tmp_path_factory.mktemp("watched") / "watched.so"
    sources = [HERE / "watched_opencl.c", "-Wl,--no-as-needed", "-lOpenCL", "-ldl"]
    shell("gcc", "-shared", "-fPIC", *sources, "-o", library)
    return f'.library="{library}"'


def rows_on_the_device(rows, _):
    rows.compute_root().gpu_tile(x, y, *tile, 8, 4)


def blur_on_the_device(rows, out):
    rows.compute_root()
    out.gpu_tile(x, y, *tile, 8, 4)


@pytest.mark.parametrize(
    ("schedule", "placement"),
    [(rows_on_the_device, ["opencl", "cpu"]), (blur_on_the_device, ["cpu", "opencl"])],
)
def test_arrays_may_be_on_either_side_of_stages_on_either_side(schedule, placement, tmp_path):
    pixels = image((12, 16, 3))
    with Job(pipelines.blur(schedule), tmp_path, "opencl", flags=OWN_QUEUE) as job:
        assert [job.placement["rows"], job.placement["blur"]] == placement
        for source, result in ((True, True), (True, False), (False, True)):
            out = Given(np.zeros_like(pixels), on_device=result)
            assert_array_equal(
                job(Given(pixels, on_device=source), out=out), reference(pipelines.blur(), pixels)
            )
            assert job.variant == "interleaved3"

        part, canvas = pixels[:1:-1, 3:], image((12, 16, 3), seed=1)
        expected = canvas.copy()
        expected[1:11, 2:15] = reference(pipelines.blur(), part)
        job(Given(part, on_device=True), out=Given(canvas[1:11, 2:15], on_device=True))
        assert_array_equal(canvas, expected)

        resident = Given(pixels, on_device=True)
        with pytest.raises(Refused, match="shares its memory on the device"):
            job(resident, out=resident)
        with pytest.raises(Refused, match="spans the bytes from 1 to 576, but its cl_mem has 576"):
            job(resident._replace(change=lambda buffer: setattr(buffer, "offset", 1)), out=canvas)


def test_a_histogram_on_the_cpu_feeds_the_device_and_each_kernel_is_built_once(tmp_path, watched):
    with Job(pipelines.equalise(pipelines.counted_on_the_cpu), tmp_path, "opencl", options=watched) as job:
        assert [job.placement["histogram"], job.placement["equalise"]] == ["cpu", "opencl"]
        for pixels in (image((30, 21)) // 3, image((1, 1)), image((50, 64))):
            assert_array_equal(job(pixels), reference(pipelines.equalise(), pixels))
    assert (tmp_path / "driver.log").read_text() == "building\n"


def test_doubles_go_to_the_cpu_only_on_a_device_that_lacks_them(tmp_path, watched):
    src, out = pipe.ImageParam(pipe.Float(64), 1, "src"), pipe.Func("out")
    out[x] = src[x] + 1
    values = image(40, np.float64)
    for options, variant, device in (("0", "dense", "opencl"), (watched, "fallback", "cpu")):
        with Job(out, tmp_path / variant, "opencl", options=options) as job:
            assert_array_equal(job(values), values + 1)
            placement = next(
                each["placement"] for each in job.manifest["variants"] if each["name"] == variant
            )
            assert (job.variant, placement["out"]) == (variant, device)


def test_a_schedule_that_needs_constant_channels_serves_the_usual_counts(tmp_path):
    def shared(rows, out):
        out.gpu_tile(x, y, *tile, 8, 4).reorder(c, *tile[2:], *tile[:2])
        rows.compute_at(out, tile[0]).gpu_threads(x, y)

    with Job(pipelines.blur(shared), tmp_path, "opencl") as job:
        pixels = np.asfortranarray(image((9, 11, 4)))
        assert_array_equal(job(pixels), reference(pipelines.blur(), pixels))
        with pytest.raises(Refused, match="not exported for this number of channels"):
            job(image((9, 11, 5)))


@pytest.mark.parametrize(
    ("options", "flags", "variables", "status", "message"),
    [
        ('.library="libNoSuchOpenCL.so"', [], {}, NO_DEVICE, "there is no OpenCL here: libNoSuchOpenCL.so"),
        ('.library="libm.so.6"', [], {}, NO_DEVICE, "lacks clGetPlatformIDs"),
        ("0", [], {"OCL_ICD_VENDORS": "EMPTY"}, NO_DEVICE, "no OpenCL device here; install"),
        ('.device="abacus"', [], {}, NO_DEVICE, "no OpenCL device matches 'abacus'"),
        ("0", ["-DOWN_QUEUE=1", "-lOpenCL"], {}, INPUT, "runs out of order"),
        ("WATCHED", [], {"SPOIL_SOURCE": "1"}, DEVICE, r"(?s)CL_BUILD_PROGRAM_FAILURE \(-11\).*unknown type"),
    ],
)
def test_a_driver_that_is_missing_or_fails_is_reported(
    options, flags, variables, status, message, tmp_path, watched, monkeypatch, opencl
):
    (tmp_path / "EMPTY").mkdir()
    for name, value in variables.items():
        monkeypatch.setenv(name, value.replace("EMPTY", str(tmp_path / "EMPTY")))
    out = pipelines.shift().gpu_tile(x, y, *tile, 8, 4)
    with (
        Job(out, tmp_path, opencl, options=options.replace("WATCHED", watched), flags=flags) as job,
        pytest.raises(Refused, match=message) as refusal,
    ):
        job(image((4, 4), np.uint16), step=0)
    assert refusal.value.status == status


@pytest.mark.parametrize(
    ("width", "message"),
    [(32, "needs 512 work-items .* has 256"), (16, "needs 256 work-items .* allows it 128")],
)
def test_a_group_beyond_the_devices_or_the_kernels_limit_is_reported(width, message, tmp_path, watched):
    with (
        Job(pipelines.shift().gpu_tile(x, y, *tile, width, 16), tmp_path, "opencl", options=watched) as job,
        pytest.raises(Refused, match=message) as refusal,
    ):
        job(image((4, 4), np.uint16), step=0)
    assert refusal.value.status == LIMIT
