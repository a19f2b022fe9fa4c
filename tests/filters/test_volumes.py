"""Filters in three dimensions, and results of another type, against SciPy."""

import dask.array as da
import numpy as np
import pytest
from scipy import ndimage
from skimage import morphology, transform

import pipe
from pipe import filters
from tests.filters.harness import GREY, as_type, close, f32, noise, real, u8, u16, whole
from tests.tolerances import EXACT

SHAPE = (7, 11, 37)
KERNEL = np.random.default_rng(0).normal(0, 0.1, (2, 3, 4))
TURN = np.array([[0.9, 0.2, -0.1, 1.5], [-0.2, 1.0, 0.1, 2.0], [0.1, 0.0, 0.8, 0.25]])
LINES = [0.25, 0.5, 0.25], [0.5, 0.5], [0.125, 0.125, 0.75]
EDGE = {"mode": "nearest"}


def turned(volume):
    return ndimage.affine_transform(volume, TURN[::-1, 2::-1], TURN[::-1, 3], order=1, mode="grid-constant")


def steepness(volume):
    return np.sqrt(
        sum((k * ndimage.sobel(volume, axis, **EDGE)) ** 2 for axis, k in enumerate((0.02, 0.04, 0.04)))
    )


# Each has our filter, which takes `type=`, and SciPy's on doubles.
CASES = {
    "gaussian": (
        lambda v, **t: filters.gaussian(v, (1.5, 1, 0.5), **t),
        lambda v: ndimage.gaussian_filter(v, (0.5, 1, 1.5), **EDGE),
    ),
    "box": (
        lambda v, **t: filters.box(v, (9, 2, 3), mode="constant", cval=1, **t),
        lambda v: ndimage.uniform_filter(v, (3, 2, 9), mode="constant", cval=1),
    ),
    "convolve": (
        lambda v, **t: filters.convolve(v, KERNEL, mode="mirror", **t),
        lambda v: ndimage.convolve(v, KERNEL, mode="mirror"),
    ),
    "convolve_separable": (
        lambda v, **t: filters.convolve_separable(v, *LINES, **t),
        lambda v: ndimage.convolve(v, np.einsum("x,y,z->zyx", *LINES), **EDGE),
    ),
    "sobel": (lambda v, **t: filters.sobel(v, scale=(0.04, 0.04, 0.02), **t), steepness),
    "median": (
        lambda v, **t: filters.median(v, (3, 1, 5), mode="reflect", **t),
        lambda v: ndimage.median_filter(v, (5, 1, 3)),
    ),
    "erode": (
        lambda v, **t: filters.erode(v, (9, 2, 3), **t),
        lambda v: ndimage.minimum_filter(v, (3, 2, 9), **EDGE),
    ),
    "dilate": (
        lambda v, **t: filters.dilate(v, morphology.ball(2), **t),
        lambda v: ndimage.maximum_filter(v, footprint=morphology.ball(2), **EDGE),
    ),
    "opening": (
        lambda v, **t: filters.opening(v, (2, 3, 4), **t),
        lambda v: ndimage.grey_opening(v, (4, 3, 2), **EDGE),
    ),
    "closing": (
        lambda v, **t: filters.closing(v, KERNEL > 0, **t),
        lambda v: ndimage.grey_closing(v, footprint=KERNEL > 0, **EDGE),
    ),
    "resize": (
        lambda v, **t: filters.resize(v, (50, 8, 12), antialias=False, **t),
        lambda v: transform.resize(v, (12, 8, 50), order=1, mode="edge", anti_aliasing=False),
    ),
    "warp_affine": (lambda v, **t: filters.warp_affine(v, TURN, inverse=True, **t), turned),
}


def planes(volume):
    return pipe.Buffer(volume, axes="reversed")


def check(name, actual, expected):
    close(actual, as_type(expected, actual.dtype), "places" if name == "warp_affine" else "rounding")


@pytest.mark.parametrize("name", CASES)
def test_a_volume_is_filtered_as_by_scipy(name, any_target):
    (ours, theirs), volume = CASES[name], noise(f32, SHAPE)
    run = pipe.compile(ours(pipe.ImageParam(f32, 3, axes="reversed")), any_target)
    check(name, run(volume), theirs(volume.astype(float)))
    if any_target != "reference":
        assert set(run.placement.values()) - {"inline"} == {any_target}


@pytest.mark.parametrize("name", CASES)
def test_integers_stay_integers_unless_a_type_asks_for_floats(name):
    (ours, theirs), volume = CASES[name], noise(u16, SHAPE)
    expected = theirs(volume.astype(float))
    same, floats = (ours(planes(volume), type=type).realize(target="reference") for type in (None, f32))
    assert (same.dtype, floats.dtype) == (u16, f32)
    check(name, same, expected)
    check(name, floats / f32(65535), expected / 65535)


@pytest.mark.parametrize("name", ["gaussian", "median", "opening", "resize", "warp_affine"])
def test_chunks_give_the_same_volume(name):
    volume = noise(f32, SHAPE)
    run = pipe.compile(CASES[name][0](pipe.ImageParam(f32, 3, axes="reversed")), "reference")
    EXACT.check(run(da.from_array(volume, (3, 6, 20))).compute(), run(volume))


@pytest.mark.parametrize("name", CASES)
def test_a_stack_with_channels_is_a_volume_for_each(name):
    stack = noise(f32, (*SHAPE, 2))
    expected = [CASES[name][0](planes(stack[..., k])).realize(target="reference") for k in (0, 1)]
    close(CASES[name][0](stack).realize(target="reference"), np.stack(expected, -1))


def test_colours_in_a_stack_are_weighed_by_alpha():
    stack = np.zeros((3, 1, 1, 4), u8)
    stack[1] = 255
    assert filters.box(stack, (1, 1, 3), type=f32).realize(target="reference")[0, 0, 0].tolist() == [
        255
    ] * 3 + [85]


def test_settings_of_a_volume_may_be_params_or_inputs():
    volume, kernel = noise(f32, SHAPE), pipe.ImageParam(f32, 3, axes="reversed")
    kernel.set(f32(KERNEL))
    for ours, expected in [
        (filters.gaussian(planes(volume), (1.5, 1, real("sigma", 0.5))), CASES["gaussian"][1](volume)),
        (
            filters.median(planes(volume), (3, 1, whole("side", 5)), mode="reflect"),
            CASES["median"][1](volume),
        ),
        (filters.convolve(planes(volume), kernel, mode="mirror"), CASES["convolve"][1](volume)),
    ]:
        close(ours.realize(target="reference"), expected)


def test_derivatives_blocks_and_labels():
    volume = noise(u8, (6, 10, 12))
    wide = volume.astype(np.int16)
    for ours, expected in [
        (filters.sobel(planes(volume), "z"), ndimage.sobel(wide, 0, **EDGE)),
        (filters.sobel(planes(volume), "x", scale=(1, 1, 1)), ndimage.sobel(wide, 2, **EDGE)),
        (
            filters.resize(planes(volume), scale=(0.5, 0.5, 1 / 3), interpolation="area"),
            as_type(transform.downscale_local_mean(volume, (3, 2, 2)), u8),
        ),
        (filters.resize(planes(volume), scale=(1, 1, 2), interpolation="nearest"), volume.repeat(2, 0)),
    ]:
        EXACT.check(ours.realize(target="reference"), expected)


def test_a_warp_of_a_volume_is_undone_by_its_matrix():
    volume, forward = noise(f32, SHAPE), np.linalg.inv([*TURN, [0, 0, 0, 1]])
    forward[3] = 0, 0, 0, 1
    close(filters.warp_affine(planes(volume), forward).realize(target="reference"), turned(volume), "places")


def test_a_kernel_has_its_images_order_of_axes():
    volume = noise(f32, (5, 6, 4))
    expected = ndimage.convolve(volume, KERNEL, **EDGE)
    close(filters.convolve(pipe.Buffer(volume, axes="image"), KERNEL).realize(target="reference"), expected)
    close(filters.convolve(volume, KERNEL).realize(target="reference", axes="reversed"), expected)
    with pytest.raises(pipe.InputError, match="order of this image's axes"):
        filters.convolve(volume, KERNEL).realize(target="reference")


@pytest.mark.parametrize(
    "build",
    [
        lambda image, **t: filters.gaussian(image, 2, **t),
        lambda image, **t: filters.box(image, 4, **t),
        lambda image, **t: filters.resize(image, scale=0.5, interpolation="area", **t),
        lambda image, **t: filters.rotate(image, 20, cval=-1.5, **t),
    ],
)
def test_floats_from_bytes_are_the_filter_of_the_floats(build):
    image = noise(u8, GREY)
    ours, expected = (
        (f / 255).realize(target="reference") for f in (build(image, type=f32), build(f32(image)))
    )
    close(ours, expected)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda _: filters.box(noise(u8, GREY), (3, 3, 3)), pipe.DefinitionError, "are for a volume"),
        (lambda v: filters.gaussian(v, (1, 1, 1), (3, 3)), pipe.DefinitionError, "or three with x first"),
        (lambda v: filters.box(v, (3, 3, 3, 3)), pipe.DefinitionError, "with x first"),
        (lambda v: filters.gaussian(v, (1, 1, 1e8)), pipe.LimitError, "at most 1000"),
        (lambda v: filters.median(v, (65, 65, 65)), pipe.LimitError, "area"),
        (lambda v: filters.box(v, (2000, 2000, 2000)), pipe.LimitError, "volume"),
    ],
)
def test_a_bad_setting_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call(planes(noise(u8, SHAPE)))
