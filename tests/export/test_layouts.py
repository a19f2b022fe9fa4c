"""Variants for the layouts that inputs really have, and the note that only the general one serves."""

import pytest
from numpy.testing import assert_array_equal

import pipe
from tests.export.pipelines import c, image, planar, reference, x, y
from tests.export.running import Job


def test_the_chroma_of_nv12_has_two_channels(tmp_path):
    luma, chroma = pipe.ImageParam(pipe.UInt(8), 2, "luma"), pipe.ImageParam(pipe.UInt(8), 3, "chroma")
    u, v, f = chroma[x // 2, y // 2, 0], chroma[x // 2, y // 2, 1], pipe.Func("f")
    f[x, y, c] = pipe.mux(c, [luma[x, y] + v, luma[x, y] - u - v, luma[x, y] + u, 255])
    f.bound(c, 0, 4)
    images = image((20, 38)), image((10, 19, 2))
    with Job(f, tmp_path, "cpu") as job:
        assert_array_equal(job(*images), reference(f, *images))
        assert job.variant == "interleaved2"


def two_inputs():
    a, b, f = pipe.ImageParam(pipe.UInt(8), 3, "a"), pipe.ImageParam(pipe.UInt(8), 3, "b"), pipe.Func("f")
    f[x, y, c] = a[x, y, c] - b[x, y, c]
    return a, b, f


def test_an_array_that_was_set_gives_its_layout_at_every_size(tmp_path):
    a, b, f = two_inputs()

    def images(*size):
        return image((*size, 4))[..., 2::-1], planar(image((*size, 3)))

    for param, pixels in zip((a, b), images(2, 2)):
        param.set(pixels)
    with Job(f, tmp_path, "cpu") as job:
        first, second = images(23, 37)
        assert_array_equal(job(first, second), first - second)
        assert job.variant == "as_set"


def test_a_promised_stride_gives_one_input_its_own_layout(tmp_path):
    _, b, f = two_inputs()
    b.dim(0).set_stride(1)
    first, second = image((23, 37, 3)), planar(image((23, 37, 3))[::-1])
    with Job(f, tmp_path, "cpu") as job:
        assert_array_equal(job(first, second), first - second)
        assert job.variant == "interleaved3"


@pytest.mark.parametrize(("flags", "notes"), [((), 1), (("-DPIPE_QUIET",), 0)])
def test_a_large_call_with_no_quick_variant_says_so_once(tmp_path, flags, notes):
    small, large, log = image((9, 11, 3)), image((300, 300, 3)), tmp_path / "driver.log"
    with Job(two_inputs()[2], tmp_path, "cpu", flags=flags) as job:
        job(large, large)
        job(small, planar(small))
        assert job.variant == "general" and not log.read_text()
        for _ in range(2):
            assert not job(large, planar(large)).any()
    assert log.read_text().count('job: only the variant "general"') == notes
