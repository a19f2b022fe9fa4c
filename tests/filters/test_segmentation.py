"""The filters that prepare an image to be cut into objects."""

import cv2
import numpy as np
import pytest
from PIL import Image
from scipy import ndimage
from skimage.filters import threshold_otsu

import pipe
from pipe import filters
from tests.filters.harness import (
    GREY,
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
)
from tests.tolerances import EXACT

PHOTO = pipe.load("examples/photo.jpg")[::4, ::3]
GREEN = np.ascontiguousarray(PHOTO[..., 1])


def run_on(target, build, image):
    """A shader must leave counts and scans to the CPU, but not the result."""
    run = compiled(build, image, target=target)
    result = run(image)
    assert target == "reference" or run.placement[run.outputs[0].name] == target
    on_the_cpu = {name for name, place in run.placement.items() if place == "cpu"}
    assert target != "opencl" or on_the_cpu <= {"otsu_counts", "otsu_up_to"}  # A scan of one Tuple is serial.
    return result


def test_otsu_is_opencvs(any_target):
    expected = cv2.threshold(GREEN, 0, 255, cv2.THRESH_OTSU)[1]
    EXACT.check(run_on(any_target, lambda src: filters.threshold(src, "otsu"), GREEN), expected)


@pytest.mark.parametrize(
    "image", [u16(GREEN) * 41, np.int16(GREEN) - 200, f32(GREEN) ** 0.7 - 5, PHOTO], ids=range(4)
)
def test_otsu_is_scikit_images(image):
    actual = apply(lambda src: filters.threshold(src, "otsu", invert=True), image)
    EXACT.check(actual == 0, image > threshold_otsu(image.ravel()))


def test_otsu_leaves_out_alpha_and_missing_pixels():
    rgba, holed = np.dstack([PHOTO, noise(u8, GREEN.shape)]), f32(GREEN) ** 0.7
    result = filters.threshold(rgba, "otsu").realize(target="reference")
    EXACT.check(result, np.dstack([u8(threshold_otsu(PHOTO.ravel()) < PHOTO) * 255, rgba[..., 3]]))
    holed[:9], holed[9] = np.nan, np.inf
    EXACT.check(
        filters.threshold(holed, "otsu").realize(target="reference"), f32(holed > threshold_otsu(holed[10:]))
    )


def test_otsu_takes_each_plane_or_the_whole_volume():
    stack = np.stack([GREEN // 4, GREEN])
    each, whole = (
        filters.threshold(pipe.Buffer(stack, axes="reversed"), "otsu", volume=volume).realize(
            target="reference"
        )
        for volume in (False, True)
    )
    EXACT.check(each > 0, np.stack([plane > threshold_otsu(plane) for plane in stack]))
    EXACT.check(whole > 0, stack > threshold_otsu(stack))


def test_clahe_is_opencvs(any_target):
    actual = run_on(any_target, lambda src: filters.clahe(src, 3, (5, 4)), GREEN)
    close(actual, cv2.createCLAHE(3, (5, 4)).apply(GREEN))


@pytest.mark.parametrize(
    ("image", "limit", "tiles"),
    [(PHOTO[:64, :96], 40, 8), (GREEN[:64, :99], 0, 8), (u16(GREEN) * 250, 900, 2), (GREEN[:9, :9], 2.5, 1)],
    ids=["colour", "unlimited", "deep", "one tile"],
)
def test_clahe_at_other_settings(image, limit, tiles):
    expected = each_channel(cv2.createCLAHE(limit, (tiles, tiles)).apply, image)
    close(apply(lambda src: filters.clahe(src, real("limit", limit), tiles), image), expected)


def test_clahe_counts_floats_in_256_levels():
    image = f32(GREEN / 255)
    close(
        as_type(255 * filters.clahe(image, 3).realize(target="reference"), u8),
        cv2.createCLAHE(3).apply(GREEN),
    )
    image[3, 4] = np.nan
    EXACT.check(np.isnan(filters.clahe(image).realize(target="reference")), np.isnan(image))


def specks(shape, count):
    mask = np.ones(shape, u8)
    mask.flat[np.random.default_rng(count).choice(mask.size, count)] = 0
    return mask


def test_distances_are_exact(any_target):
    mask = specks((40, 300), 9)
    actual = run_on(any_target, filters.distance_transform, mask)
    close(actual / 256, f32(ndimage.distance_transform_edt(mask) / 256))


def test_distances_from_any_shapes():
    run = compiled(lambda src: filters.distance_transform(src, type=np.float64), specks(GREY, 1))
    rows, columns = np.indices((150, 400))
    shapes = [rows != columns, rows < 149, columns > 0, np.hypot(rows - 70, columns - 200) < 190, GREEN > 60]
    for mask in [*map(u8, shapes), *(specks((70, 333), n) for n in (1, 3, 30, 3000)), specks((1, 1), 1)]:
        close(run(mask), ndimage.distance_transform_edt(mask))
    assert np.isposinf(run(np.ones((3, 40), u8))).all()


def test_distances_in_a_volume_with_a_spacing():
    mask = specks((9, 70, 80), 12) > 0
    actual = filters.distance_transform(pipe.Buffer(mask, axes="reversed"), (0.5, 0.7, 3), type=np.float64)
    close(actual.realize(target="cpu"), ndimage.distance_transform_edt(mask, (3, 0.7, 0.5)))


def test_flatten_is_pillows(any_target):
    image = noise(u8, (*GREY, 4))
    behind = Image.new("RGBA", GREY[::-1], (10, 200, 90, 255))
    expected = np.asarray(Image.alpha_composite(behind, Image.fromarray(image)))[..., :3]
    close(apply(lambda src: filters.flatten(src, (10, 200, 90)), image, target=any_target), expected)


def test_flatten_other_channels():
    def flat(image, *colour):
        return filters.flatten(image, *colour).realize(target="reference")

    assert flat(u16([[[100, 0], [100, 65535]]])).tolist() == [[[65535], [100]]]
    assert flat(f32([[[1, 0.5], [np.nan, 0]]]), (0, 0.5, 1)).tolist() == [[[0.5, 0.75, 1], [0, 0.5, 1]]]
    for shape in (GREY, RGB):
        EXACT.check(flat(noise(u8, shape), (1, 2, 3)), noise(u8, shape))


def test_canny_is_opencvs(any_target):
    expected = cv2.Canny(GREEN, 40, 300)
    assert expected.sum() > cv2.Canny(GREEN, 300, 300).sum() > 0
    EXACT.check(apply(lambda src: filters.canny(src, 40, 300), GREEN, target=any_target), expected)


@pytest.mark.parametrize("euclidean", [False, True])
@pytest.mark.parametrize(
    "image", [PHOTO, noise(u8, (64, 40)), noise(u8, (1, 9))], ids=["colour", "noise", "row"]
)
def test_canny_at_other_settings(image, euclidean):
    expected = cv2.Canny(image, 500.5, 90, L2gradient=euclidean)
    for pixels in (image, f32(image), u16(image)):
        actual = filters.canny(pixels, 500.5, real("low", 90), euclidean=euclidean).realize(
            target="reference"
        )
        EXACT.check(actual > 0, expected > 0)


def test_canny_follows_a_long_faint_edge_and_leaves_out_alpha():
    image = np.zeros((100, 90), u8)
    image[10:90, 10:80], image[10:13, 10:13] = 20, 200
    expected = cv2.Canny(image, 50, 400)
    assert expected[89, 40] and expected[50, 79]
    EXACT.check(
        apply(lambda src: filters.canny(src, 50, 400), np.dstack([image] * 3 + [noise(u8, image.shape)])),
        expected,
    )
