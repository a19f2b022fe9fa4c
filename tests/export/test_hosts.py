"""The C host against the reference, under the sanitizers."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import pipe
from tests.export import pipelines
from tests.export.pipelines import c, i, image, planar, reference, x, y
from tests.export.running import BOUNDS, INPUT, LIMIT, Given, Job, Refused

TARGETS = ["cpu", "opencl"]


@pytest.fixture(scope="module", params=TARGETS)
def blur(request, tmp_path_factory):
    with Job(pipelines.blur(), tmp_path_factory.mktemp("blur"), request.param) as job:
        assert job.placement["blur"] == request.param
        yield job


@pytest.fixture(scope="module")
def shift(tmp_path_factory):
    with Job(pipelines.shift(), tmp_path_factory.mktemp("shift"), "cpu") as job:
        yield job


LAYOUTS = {
    "interleaved": (lambda: image((23, 37, 3)), "interleaved3"),
    "with alpha": (lambda: image((23, 37, 4)), "interleaved4"),
    "planar": (lambda: planar(image((23, 37, 3))), "planar3"),
    "grey": (lambda: image((23, 37, 1)), "grey"),
    "one pixel": (lambda: image((1, 1, 3)), "interleaved3"),
    "cropped": (lambda: image((30, 50, 3))[2:25, 5:42], "interleaved3"),
    "upside down": (lambda: image((23, 37, 3))[::-1], "interleaved3"),
    "five channels": (lambda: image((9, 11, 5)), "general"),
    "transposed": (lambda: image((37, 23, 3)).transpose(1, 0, 2), "general"),
    "mirrored and sparse": (lambda: image((23, 74, 3))[:, ::-2, ::-1], None),
    "broadcast": (lambda: np.broadcast_to(image((1, 37, 1)), (23, 37, 3)), None),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_reference(blur, layout):
    make, variant = LAYOUTS[layout]
    assert_array_equal(blur(make(), gain=5), reference(pipelines.blur(), make(), gain=5))
    assert variant in (None, blur.variant)


def test_no_params_means_the_defaults(blur):
    pixels = image((5, 7, 3))
    assert_array_equal(blur(pixels, params=False), reference(pipelines.blur(), pixels))


def test_two_dimensions_count_as_one_channel(blur):
    pixels = image((5, 7))
    assert_array_equal(blur(pixels, out=np.zeros_like(pixels)), reference(pipelines.blur(), pixels))


def test_an_output_with_gaps_keeps_what_is_between(blur):
    pixels, canvas = image((9, 13, 3)), image((12, 16, 3), seed=1)
    expected = canvas.copy()
    expected[1:10, :13] = reference(pipelines.blur(), pixels)
    blur(pixels, out=canvas[1:10, :13])
    assert_array_equal(canvas, expected)


def test_an_output_may_be_its_input(blur):
    pixels = image((40, 50, 3))
    expected = reference(pipelines.blur(), pixels)
    assert_array_equal(blur(pixels, out=pixels), expected)


def test_a_strip_of_a_larger_image_joins_up(blur):
    pixels = image((30, 20, 3))
    strip = Given(pixels[9:21].copy(), origin=(0, 9), whole=(0, 30))
    result = blur(strip, out=Given(np.zeros((10, 20, 3), np.uint8), origin=(0, 10)))
    assert_array_equal(result, reference(pipelines.blur(), pixels)[10:20])
    assert blur.variant == "interleaved3_part"


def test_a_window_of_the_default_size_has_code_of_its_own(tmp_path):
    pixels = image((30, 20, 1))
    strip = Given(pixels[10:].copy(), origin=(0, 10), whole=(0, 30))
    with Job(pipelines.widest(), tmp_path, "cpu") as job:
        for values, ending in (({}, "_defaults"), ({"reach": 1.1}, "_defaults"), ({"reach": 2.5}, "")):
            expected = reference(pipelines.widest(), pixels, **values)
            assert_array_equal(job(pixels, **values), expected)
            assert job.variant == f"grey{ending}"
            part = job(strip, out=Given(np.zeros((5, 20, 1), np.uint8), origin=(0, 10)), **values)
            assert_array_equal(part, expected[10:15])
            assert job.variant == f"grey_part{ending}"


def test_an_empty_output_needs_no_memory(blur):
    empty = Given(np.zeros((0, 4, 3), np.uint8), change=lambda _: "no memory")
    blur(empty, out=empty)
    assert blur.variant == ""


def _set(d, **members):
    return lambda buffer: [setattr(buffer if d is None else buffer.dim[d], *each) for each in members.items()]


@pytest.mark.parametrize(
    ("source", "result", "status", "message"),
    [
        (_set(None, type=0x304), None, INPUT, "input 'src' must be PIPE_U8 but is PIPE_F32"),
        (None, _set(None, type=0), INPUT, "output 'blur' must be PIPE_U8 but is of no known type"),
        (_set(None, dimensions=99), None, INPUT, "must have 3 dimensions but has 99"),
        (_set(0, extent=-1), None, INPUT, "negative extent"),
        (_set(1, min=2), None, INPUT, "runs from 2 to 6 in dimension 1, outside its whole extent, 5"),
        (_set(1, stride=-(2**63)), None, INPUT, "stride beyond"),
        (_set(1, stride=2**48), None, INPUT, "reach beyond"),
        (lambda _: "no memory", None, INPUT, "just one of host, mem and texture"),
        (None, _set(1, stride=0), INPUT, "its elements share memory"),
        (None, _set(0, min=2**31 - 2), BOUNDS, "leaves Int"),
        (None, _set(0, min=-(2**31)), BOUNDS, "leaves Int"),
    ],
)
def test_a_bad_buffer_is_refused_and_nothing_is_written(blur, source, result, status, message):
    out = np.full((5, 7, 3), 99, np.uint8)
    with pytest.raises(Refused, match=message) as refusal:
        blur(Given(image((5, 7, 3)), change=source), out=Given(out, change=result))
    assert refusal.value.status == status
    assert (out == 99).all()


def test_a_param_outside_its_range_is_refused(blur):
    with pytest.raises(Refused, match="Param 'gain' is 17, outside its range of 0 to 16"):
        blur(image((5, 7, 3)), gain=17)


@pytest.mark.parametrize("target", TARGETS)
def test_a_requirement_is_checked(target, tmp_path):
    pixels = image((5, 7))
    with Job(pipelines.guarded(), tmp_path, target) as job:
        for gain in (4, 1.5):
            assert_array_equal(job(pixels, gain=gain), reference(pipelines.guarded(), pixels, gain=gain))
        with pytest.raises(
            Refused, match=r'pipelines.py:\d+: .* gain > 0.0 100% "wrong" %s \*/\\ -2.5 '
        ) as refusal:
            job(pixels, gain=-2.5)
        assert refusal.value.status == INPUT


@pytest.mark.parametrize("step", [1, -1, 2**31 - 1, -(2**31)])
def test_bounds_errors_are_those_of_the_jit(shift, step):
    pixels = image((5, 7), np.uint16)
    with pytest.raises(pipe.BoundsError) as expected:
        reference(pipelines.shift(), pixels, step=step)
    with pytest.raises(Refused) as refusal:
        shift(pixels, step=step)
    assert (refusal.value.status, str(refusal.value)) == (BOUNDS, str(expected.value))


def test_a_param_may_move_the_bounds(shift):
    pixels = image((5, 7), np.uint16)
    assert_array_equal(shift(pixels, step=3, out=np.zeros((5, 4), np.uint16)), pixels[:, 3:] - pixels[:, :4])


@pytest.mark.parametrize("target", TARGETS)
def test_a_histogram_and_a_table(target, tmp_path):
    with Job(pipelines.equalise(), tmp_path, target) as job:
        assert job.placement["histogram"] == target
        for pixels in (image((300, 211)) // 3, image((1, 1)), image((20, 30)).T):
            assert_array_equal(job(pixels), reference(pipelines.equalise(), pixels))


def test_several_outputs_a_tuple_and_an_output_that_is_computed_beyond_its_array(tmp_path):
    src = pipe.ImageParam(pipe.UInt(8), 2, "src")
    src.dim(0).set_bounds(10, src.dim(0).extent())
    pair, counts, mean = pipe.funcs("pair counts mean")
    pair[x, y] = (src[x, y] > 100, pipe.f64(src[x, y]) / 4)
    pair.bound(x, 10, src.width())
    pixel = pipe.RDom(src)
    counts[i] = 0
    counts[src[pixel.x, pixel.y]] += 1
    mean[()] = pipe.sum(pipe.i64(src[pixel.x, pixel.y])) // (src.width() * src.height())
    pixels, outputs = image((9, 11)), [pair, counts, mean]
    expected = reference(outputs, pixels, size=[[None, None], [100], []])
    outs = [np.zeros_like(each) for each in expected]
    placed = [Given(outs[0], (10, 0)), Given(outs[1], (10, 0)), *outs[2:]]
    with Job(outputs, tmp_path, "cpu") as job:
        for actual, wanted in zip(job(pixels, out=placed), expected):
            assert_array_equal(actual, wanted)
        with pytest.raises(Refused, match=r"'pair\.1' must have the same min and extent as 'pair\.0'"):
            job(pixels, out=[placed[0], *outs[1:]])
        assert_array_equal(job(pixels)[2], np.bincount(pixels.ravel(), minlength=256))


def test_an_output_with_no_usual_extent_needs_a_size(tmp_path):
    ramp = pipe.Func("ramp")
    ramp[x] = x
    with Job(ramp, tmp_path, "cpu") as job, pytest.raises(Refused, match="'ramp' has no usual extent"):
        job()


def test_sizes_beyond_64_bits_are_refused(tmp_path):
    reach = pipe.Param(pipe.Int(32), "reach")
    far, out = pipe.funcs("far out")
    far[x, y, c] = x + y + c
    out[x] = far[x * reach, x * reach, x * reach]
    far.compute_root()
    with Job(out, tmp_path, "cpu") as job:
        assert job(out=np.zeros(3, np.int32), reach=2).tolist() == [0, 6, 12]
        with pytest.raises(Refused, match="too many to store") as refusal:
            job(out=np.zeros(3, np.int32), reach=10**9)
        assert refusal.value.status == LIMIT
        with pytest.raises(Refused, match="'reach' has no default"):
            job(out=np.zeros(3, np.int32), params=False)
