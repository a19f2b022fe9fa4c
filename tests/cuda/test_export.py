"""The C host of a CUDA export, on the caller's pointers and stream."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.export import pipelines
from tests.export.pipelines import image, reference
from tests.export.running import INPUT, NO_DEVICE, Given, Job, Refused


@pytest.fixture
def job(device, tmp_path):
    with open("/proc/self/maps") as maps:
        library = next(line.split()[-1] for line in maps if "/libcuda.so" in line)
    flags = ["-DOWN_STREAM", library]
    return lambda outputs, **options: Job(outputs, tmp_path, "cuda", flags=flags, **options)


def test_arrays_may_be_on_either_side_with_any_layout(job, tmp_path):
    pixels = image((12, 16, 3))
    with job(pipelines.blur()) as run:
        assert run.placement["blur"] == "cuda" and list(tmp_path.glob("*.cu"))
        for source, result in ((True, True), (True, False), (False, True), (False, False)):
            out = Given(np.zeros_like(pixels), on_device=result)
            assert_array_equal(
                run(Given(pixels, on_device=source), out=out), reference(pipelines.blur(), pixels)
            )
            assert run.variant == "interleaved3"

        part, canvas = pixels[:1:-1, 3:], image((12, 16, 3), seed=1)
        expected = canvas.copy()
        expected[1:11, 2:15] = reference(pipelines.blur(), part)
        run(Given(part, on_device=True), out=Given(canvas[1:11, 2:15], on_device=True))
        assert_array_equal(canvas, expected)

        with pytest.raises(Refused, match="shares its memory") as refusal:
            run(Given(pixels[:6], on_device=True), out=Given(pixels[4:10], on_device=True))
        assert refusal.value.status == INPUT


def test_stages_may_be_on_either_side(job):
    outputs, pixels = pipelines.equalise(pipelines.counted_on_the_cpu), image((20, 24))
    with job(outputs) as run:
        assert [run.placement["histogram"], run.placement["equalise"]] == ["cpu", "cuda"]
        assert_array_equal(run(Given(pixels, on_device=True)), reference(outputs, pixels))


def test_a_missing_device_is_reported(job):
    with job(pipelines.shift(), options=".device=99") as run, pytest.raises(Refused) as refusal:
        run(image((4, 4)))
    assert refusal.value.status == NO_DEVICE and "no CUDA device number 99" in str(refusal.value)
