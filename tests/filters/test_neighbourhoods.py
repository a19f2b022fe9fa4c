import cv2
import numpy as np
import pytest
from scipy import ndimage
from skimage import morphology

import pipe
from pipe import filters
from tests.filters.harness import (
    GREY,
    KIND_NAMES,
    KINDS,
    RGB,
    apply,
    as_type,
    close,
    compiled,
    each_channel,
    f32,
    noise,
    real,
    u8,
    u16,
    white,
    whole,
)
from tests.tolerances import EXACT

each_kind = pytest.mark.parametrize("image", [noise(*kind) for kind in KINDS], ids=KIND_NAMES)
REPEAT = cv2.BORDER_REPLICATE
LOPSIDED = np.array([[1, -2, 0, 3], [4, 5, -1, 2]])


def scipy_of(function, image, *args, **options):
    return each_channel(lambda plane: function(plane.astype(float), *args, **options), image)


@pytest.mark.parametrize("mode", ["nearest", "reflect", "mirror", "wrap", "constant"])
def test_each_edge_rule_is_scipys_down_to_one_pixel(mode):
    kernel = LOPSIDED / 16
    run = compiled(lambda src: filters.convolve(src, kernel, mode=mode, cval=7), noise(u8, GREY))
    for image in (noise(u8, shape) for shape in (GREY, (1, 1), (2, 3))):
        EXACT.check(run(image), as_type(scipy_of(ndimage.convolve, image, kernel, mode=mode, cval=7), u8))


@each_kind
def test_correlate_is_filter2d(image):
    kernel = np.random.default_rng(1).normal(0.1, 0.1, (3, 4))
    expected = cv2.filter2D(image, -1, kernel, borderType=REPEAT)
    close(apply(lambda src: filters.correlate(src, kernel), image), expected)


@pytest.mark.parametrize("dtype", [u8, u16, np.int16])
def test_whole_weights_are_exact_in_a_wider_type(dtype):
    image, kernel = noise(dtype, GREY), np.arange(-30, 34).reshape(8, 8)
    expected = as_type(scipy_of(ndimage.convolve, image, kernel, mode="nearest"), np.int32)
    EXACT.check(apply(lambda src: filters.convolve(src, kernel, type=np.int32), image), expected)


def test_a_kernel_may_be_an_input_or_hold_params():
    image, kernel = noise(f32, GREY), (LOPSIDED / 12).astype(f32)
    expected = ndimage.convolve(image, kernel, mode="nearest")
    close(apply(filters.convolve, image, kernel), expected)
    with_param = [[real("corner", 0), *kernel[0, 1:]], list(kernel[1])]
    close(apply(lambda src: filters.convolve(src, with_param), image, corner=1 / 12), expected)


@each_kind
def test_convolve_separable(image):
    across, down = np.array([-1, 7, 3]) / 8, np.array([1, 2, 4, 9]) / 16
    expected = as_type(scipy_of(ndimage.convolve, image, np.outer(down, across), mode="nearest"), image.dtype)
    actual = apply(lambda src: filters.convolve_separable(src, across, down), image)
    (close if image.dtype == f32 else EXACT.check)(actual, expected)


@pytest.mark.parametrize(
    ("dtype", "size"), [(u8, (3, 3)), (u8, (15, 17)), (u8, (38, 9)), (u16, (4, 1)), (np.int8, (11, 11))]
)
def test_box_is_the_exact_mean(dtype, size):
    image = noise(dtype, RGB)
    image[:, 30:] = white(dtype)
    sums = scipy_of(ndimage.correlate, image, np.ones(size[::-1]), mode="nearest")
    EXACT.check(apply(lambda src: filters.box(src, size), image), as_type(sums / np.prod(size), dtype))


@each_kind
def test_box_of_a_param_is_blur(image):
    actual = apply(lambda src: filters.box(src, whole("side", 3)), image, side=6)
    close(actual, cv2.blur(image, (6, 6), borderType=REPEAT))


@pytest.mark.parametrize(
    ("sigma", "size"), [(None, 3), (None, 5), (None, 7), (None, 9), (None, 11), (2, None), (0.8, 7)]
)
def test_gaussian_has_opencvs_bits(sigma, size):
    image = noise(u8, RGB)
    expected = cv2.GaussianBlur(image, (size or 0,) * 2, sigma or 0, borderType=REPEAT)
    EXACT.check(apply(lambda src: filters.gaussian(src, sigma, size), image), expected)


@pytest.mark.parametrize(("dtype", "sigma"), [(u16, (1, 0)), (f32, (1.5, 0.5)), (f32, (7, 8))])
def test_gaussian_is_scipys(dtype, sigma):
    image = noise(dtype, GREY)
    expected = as_type(scipy_of(ndimage.gaussian_filter, image, sigma[::-1], mode="nearest"), dtype)
    close(apply(lambda src: filters.gaussian(src, sigma), image), expected)


def test_gaussian_of_a_param():
    image = noise(u8, RGB)
    run = compiled(lambda src: filters.gaussian(src, real("sigma", 1)), image)
    for sigma in (0, 1, 3):
        expected = scipy_of(ndimage.gaussian_filter, image, sigma, mode="nearest", truncate=3)
        close(run(image, sigma=sigma), as_type(expected, u8))


@pytest.mark.parametrize(("dtype", "amount"), [(u8, 0.5), (u8, real("amount", 0.5)), (f32, 0.5)])
def test_unsharp(dtype, amount):
    image, least = noise(dtype, RGB), 0.1 * white(dtype)
    blur = cv2.GaussianBlur(image, (0, 0), 1, borderType=REPEAT)
    sharp = cv2.addWeighted(image, 1.5, blur, -0.5, 0)
    expected = np.where(cv2.absdiff(image, blur) < least, image, sharp)
    close(apply(lambda src: filters.unsharp(src, 1, amount, least), image), expected)


@each_kind
def test_sobel(image):
    across, down = (cv2.Sobel(image, cv2.CV_64F, *order, borderType=REPEAT) for order in ((1, 0), (0, 1)))
    dx, dy, length = apply(
        lambda src: [filters.sobel(src, "x"), filters.sobel(src, "y"), filters.sobel(src, scale=0.25)], image
    )
    signed = {"uint8": np.int16, "uint16": np.int32, "float32": f32}[image.dtype.name]
    for actual, expected in ((dx, across), (dy, down)):
        (close if image.dtype == f32 else EXACT.check)(actual, expected.astype(signed))
    close(length, as_type(np.hypot(across, down) / 4, image.dtype))


@pytest.mark.parametrize(
    ("dtype", "size"),
    [
        (u8, (3, 3)),
        (f32, (3, 3)),
        (u16, (5, 5)),
        (u8, (1, 7)),
        (u8, (7, 3)),
        (u8, (11, 13)),
        (np.int8, (11, 9)),
    ],
)
def test_median(dtype, size):
    image = noise(dtype, GREY)
    expected = ndimage.median_filter(image, size[::-1], mode="nearest")
    EXACT.check(apply(lambda src: filters.median(src, size), image), expected)


def test_median_of_a_param_orders_negative_floats():
    image = noise(f32, (7, 9, 2)) - 0.5
    actual = apply(lambda src: filters.median(src, whole("side", 3)), image, side=5, target="reference")
    EXACT.check(actual, ndimage.median_filter(image, (5, 5, 1), mode="nearest"))


@pytest.mark.parametrize(
    ("dtype", "size", "window"),
    [
        (u8, 5, np.ones((5, 5), u8)),
        (u16, (35, 2), np.ones((2, 35), u8)),
        (f32, whole("side", 4), np.ones((4, 4), u8)),
        (u8, None, morphology.disk(4)),
        (u8, None, (LOPSIDED > 0).astype(u8)),
    ],
)
def test_erode_and_dilate(dtype, size, window):
    image, options = noise(dtype, GREY), {"footprint": window} if size is None else {"size": size}
    low, high = apply(lambda src: [filters.erode(src, **options), filters.dilate(src, **options)], image)
    EXACT.check(low, cv2.erode(image, window, borderType=REPEAT))
    EXACT.check(high, cv2.dilate(image, window, borderType=REPEAT))


@pytest.mark.parametrize(
    "footprint", [np.ones((4, 5)), LOPSIDED > 0, morphology.disk(3)], ids=["even", "lopsided", "disc"]
)
def test_opening_and_closing(footprint, any_target):
    image = noise(u8, GREY)
    opened, closed = apply(
        lambda src: [filters.opening(src, footprint), filters.closing(src, footprint)],
        image,
        target=any_target,
    )
    EXACT.check(opened, ndimage.grey_opening(image, footprint=footprint, mode="nearest"))
    EXACT.check(closed, ndimage.grey_closing(image, footprint=footprint, mode="nearest"))


def test_masks_stay_masks():
    mask = noise(u8, GREY) > 128
    grown, middle = apply(lambda src: [filters.dilate(src, morphology.disk(1)), filters.median(src)], mask)
    EXACT.check(grown, ndimage.binary_dilation(mask))
    EXACT.check(middle, ndimage.median_filter(mask, 3, mode="nearest"))


@pytest.mark.parametrize(
    ("dtype", "shape", "sigma_space"), [(u8, RGB, 1), (u8, GREY, 3), (f32, RGB, real("space", 1.4))]
)
def test_bilateral(dtype, shape, sigma_space):
    image, sigma_color = noise(dtype, shape), 0.4 * white(dtype)
    plain = sigma_space.get() if isinstance(sigma_space, pipe.Param) else sigma_space
    expected = cv2.bilateralFilter(image, 0, sigma_color, plain, borderType=REPEAT)
    close(apply(lambda src: filters.bilateral(src, sigma_color, sigma_space), image), expected, "places")
