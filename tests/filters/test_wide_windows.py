"""The algorithms for wide windows give what the plain sums do."""

import cv2
import dask.array as da
import numpy as np
import pytest
from scipy import ndimage, signal
from skimage import morphology

import pipe
from pipe import filters
from tests.filters.harness import apply, as_type, close, compiled, f32, noise, u8, u16, whole
from tests.tolerances import EXACT, LARGE_KERNEL, ONE_STEP, WIDE_GAUSSIAN

SHAPE = (150, 170)
EDGE = {"mode": "nearest"}
KERNEL = np.random.default_rng(0).normal(1, 1, (33, 40)) / 1320


def stages_of(build, dtype):
    return " ".join(pipe.stages(build(pipe.ImageParam(dtype, 2))))


def steps(dtype):
    """Noise averages out under a wide window, and would hide an error in the weights."""
    image = noise(dtype, SHAPE)
    image[:70, :90], image[70:, 60:] = image.min(), image.max()
    return image


def correlated(image, kernel):
    ends = [(side // 2, (side - 1) // 2) for side in kernel.shape]
    return signal.correlate(np.pad(image.astype(float), ends, "edge"), kernel, "valid")


@pytest.mark.parametrize("side", [8, 17, 63, 64, 129, 201])
def test_runs_of_any_length(side):
    image = steps(u8)[:9]
    for size in (side, whole("side", side)):
        mean, least = (
            each(image, (size, 1)).realize(target="reference") for each in (filters.box, filters.erode)
        )
        EXACT.check(mean, as_type(ndimage.correlate1d(image.astype(float), np.ones(side), **EDGE) / side, u8))
        EXACT.check(least, ndimage.minimum_filter1d(image, side, **EDGE))


def test_a_param_takes_any_window_with_one_build(any_target):
    image = steps(u8)
    run = compiled(lambda src: filters.dilate(src, (whole("side", 3), 2)), image, target=any_target)
    for side in (1, 15, 16, 77, 150):
        EXACT.check(run(image, side=side), ndimage.maximum_filter(image, (2, side), **EDGE))


def test_a_large_footprint(any_target):
    image, footprint = steps(u16), morphology.disk(30)
    footprint[5:9, 20:33] = 0
    assert "erode_of_32" in stages_of(lambda src: filters.erode(src, footprint), u16)
    actual = apply(lambda src: filters.erode(src, footprint), image, target=any_target)
    EXACT.check(actual, cv2.erode(image, footprint, borderType=cv2.BORDER_REPLICATE))


def test_a_wide_median_of_bytes(any_target):
    image = pipe.load("examples/photo.jpg")[100:150, 100:230, 1].copy()
    assert "median_levels" in stages_of(lambda src: filters.median(src, 17), u8)
    EXACT.check(
        apply(lambda src: filters.median(src, 17), image, target=any_target), cv2.medianBlur(image, 17)
    )


@pytest.mark.parametrize(
    ("dtype", "shape", "size"),
    [(np.int8, (20, 30), (3, 101)), (u8, (9, 40), (301, 1)), (u8, (5, 9, 9), (7, 7, 7))],
)
def test_other_wide_medians(dtype, shape, size):
    image = noise(dtype, shape)
    actual = filters.median(pipe.Buffer(image, axes="reversed"), size, mode="wrap").realize(
        target="reference"
    )
    EXACT.check(actual, ndimage.median_filter(image, size[::-1], mode="wrap"))


def test_a_wide_gaussian(any_target):
    image = steps(f32)
    assert "gaussian_y_level_2" in stages_of(lambda src: filters.gaussian(src, (3, 30)), f32)
    actual = apply(lambda src: filters.gaussian(src, (3, 30)), image, target=any_target)
    WIDE_GAUSSIAN.check(actual, ndimage.gaussian_filter(image, (30, 3), **EDGE))


@pytest.mark.parametrize(("sigma", "size"), [(25, None), (41.5, None), (300, None), (60, 201), (1e8, 301)])
@pytest.mark.parametrize("dtype", [u8, u16, f32])
def test_wide_gaussians_are_within_their_error(dtype, sigma, size):
    image = steps(dtype)[68:72]
    radius = size // 2 if size else round(sigma * (6 if dtype == u8 else 8) + 1) // 2
    expected = ndimage.gaussian_filter1d(image.astype(float), sigma, radius=radius, **EDGE)
    actual = filters.gaussian(image, (sigma, 0), (size, 1)).realize(target="reference")
    (WIDE_GAUSSIAN if dtype == f32 else ONE_STEP).check(actual, as_type(expected, dtype))


def test_a_large_kernel(any_target):
    image = steps(f32)
    assert "correlate_weighed" in stages_of(lambda src: filters.correlate(src, KERNEL), f32)
    actual = apply(lambda src: filters.correlate(src, KERNEL), image, target=any_target)
    LARGE_KERNEL.check(actual, f32(correlated(image, KERNEL)))


@pytest.mark.parametrize("dtype", [u8, u16])
def test_a_large_kernel_is_mirrored_to_convolve_each_channel(dtype):
    image, kernel = noise(dtype, (40, 50, 2)), KERNEL.T
    expected = ndimage.convolve(image.astype(float), kernel[..., None], mode="constant", cval=9)
    close(
        filters.convolve(image, kernel, mode="constant", cval=9).realize(target="reference"),
        as_type(expected, dtype),
    )


def test_a_large_kernel_that_is_a_product_takes_two_passes_and_stays_exact():
    image, kernel = steps(u8), np.outer([1, 2, 3, 0, 5, 6, 7, 4], [3, 0, 1, 2, 2, 2, 2, 2, 2]) / 448
    assert "correlate_rows" in stages_of(lambda src: filters.correlate(src, kernel), u8)
    expected = ndimage.correlate(image.astype(float), np.rint(kernel * 448), **EDGE) / 448
    EXACT.check(filters.correlate(image, kernel).realize(target="reference"), as_type(expected, u8))


WINDOWS = {
    "box": (lambda src: filters.box(src, (45, 31)), (31, 45)),
    "gaussian": (lambda src: filters.gaussian(src, (25, 1), (161, 9)), (9, 161)),
    "correlate": (lambda src: filters.correlate(src, KERNEL), KERNEL.shape),
}


@pytest.mark.parametrize("name", WINDOWS)
def test_a_nan_or_a_bright_pixel_leaves_no_trace_outside_its_window(name, target):
    (build, window), image = WINDOWS[name], noise(f32, (150, 400))
    run = compiled(build, image, target=target)
    clean, is_odd = run(image), np.zeros(image.shape, bool)
    is_odd[60, 110] = is_odd[149, 399] = True
    is_near = ndimage.maximum_filter(is_odd, window, **EDGE)
    for value in (np.nan, -np.inf, 1e5, 3e38):
        result = run(np.where(is_odd, f32(value), image))
        LARGE_KERNEL.check(result[~is_near], clean[~is_near])
        assert np.isfinite(result[is_near]).any() == np.isfinite(value)


def test_a_large_kernel_keeps_black_black_beside_light():
    image = noise(f32, SHAPE)
    image[40:, :] = 0
    result = apply(lambda src: filters.correlate(src, KERNEL), image)
    assert not result[56:].any()
    LARGE_KERNEL.check(result, f32(correlated(image, KERNEL)))


@pytest.mark.parametrize(
    ("name", "stored"), [("gaussian", "gaussian_x_level_1"), ("correlate", "correlate_even")]
)
def test_chunks_and_hand_schedules_give_the_same(name, stored):
    image, func = noise(f32, (150, 200)), WINDOWS[name][0](pipe.ImageParam(f32, 2))
    plain = pipe.compile(func, "reference")
    EXACT.check(plain(da.from_array(image, (50, 100))).compute(), plain(image))
    by_hand = pipe.compile(func.parallel(pipe.Var("y")), "cpu")
    LARGE_KERNEL.check(by_hand(image), plain(image))
    assert by_hand.placement[stored] == "cpu"
