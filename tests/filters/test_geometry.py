import cv2
import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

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
    whole,
)
from tests.tolerances import EXACT

each_kind = pytest.mark.parametrize("image", [noise(*kind) for kind in KINDS], ids=KIND_NAMES)
FLAGS = {"bilinear": cv2.INTER_LINEAR, "cubic": cv2.INTER_CUBIC, "lanczos": cv2.INTER_LANCZOS4}
SHEAR = np.array([[0.9, 0.3, -4.2], [-0.2, 1.1, 6.6]])


def any_size(interpolation, image, **options):
    size = whole("width", 1), whole("height", 1)
    run = compiled(lambda src: filters.resize(src, size, interpolation=interpolation, **options), image)
    return lambda image, size: run(image, width=size[0], height=size[1])


def in_floats(function, image):
    """OpenCV's own 8-bit resampling has few bits in its weights."""
    return as_type(function(image.astype(f32)), image.dtype)


@pytest.mark.parametrize(("interpolation", "kind"), list(zip(FLAGS, KINDS)))
def test_resize_is_opencvs_at_any_size(interpolation, kind):
    resize, flag = any_size(interpolation, noise(*kind)), FLAGS[interpolation]
    for image in (noise(*kind), noise(*kind)[:1, :1].copy()):
        for size in ((101, 40), (33, 9), (70, 23), (1, 1)):
            expected = in_floats(lambda floats: cv2.resize(floats, size, interpolation=flag), image)  # noqa: B023
            close(resize(image, size), expected, "places")


@each_kind
def test_resize_by_area(image):
    resize = any_size("area", image)
    for size in ((33, 9), (35, 23), (1, 1), (140, 46)):
        close(resize(image, size), cv2.resize(image, size, interpolation=cv2.INTER_AREA), "places")


def test_halving_by_area_has_opencvs_bits():
    run = compiled(lambda src: filters.resize(src, scale=0.5, interpolation="area"), noise(u8, RGB))
    image = noise(u8, (24, 140, 3))
    EXACT.check(run(image), cv2.resize(image, (70, 12), interpolation=cv2.INTER_AREA))
    assert [run(noise(u8, (n, n, 3))).shape[0] for n in (1, 3, 5, 7)] == [1, 2, 2, 4]


def test_nearest_is_exact_where_the_products_leave_32_bits():
    resize = any_size("nearest", noise(np.int32, GREY))
    for old, new in ((70, 33), (6, 9), (100_003, 77_777), (300_000, 50_000)):
        expected = (2 * np.arange(new) + 1) * old // (2 * new)
        EXACT.check(resize(np.arange(old, dtype=np.int32)[None], (new, 1))[0], expected.astype(np.int32))


@pytest.mark.parametrize("scale", [0.3, real("scale", 0.3), real("scale", 1.7)])
def test_resize_by_a_scale(scale):
    image, plain = noise(f32, (20, 70)), scale if isinstance(scale, float) else scale.get()
    expected = cv2.resize(image, None, fx=plain, fy=plain)
    close(apply(lambda src: filters.resize(src, scale=scale), image), expected, "places")


def test_one_side_keeps_the_shape():
    assert filters.resize(noise(u8, (30, 70, 3)), (21, None)).realize(target="reference").shape == (9, 21, 3)


def test_antialias_is_pillows_away_from_the_edges():
    image = noise(f32, GREY)
    expected = np.asarray(Image.fromarray(image).resize((19, 7), Image.Resampling.BILINEAR))
    close(any_size("bilinear", image, antialias=True)(image, (19, 7))[1:-1, 1:-1], expected[1:-1, 1:-1])


def sampled(image, rows, columns, order=1, mode="grid-constant", cval=0):
    def plane(values):
        return ndimage.map_coordinates(
            values.astype(float), [rows, columns], order=order, mode=mode, cval=cval
        )

    return as_type(each_channel(plane, image), image.dtype)


@each_kind
def test_warp_affine(image):
    expected = cv2.warpAffine(image, SHEAR, (80, 30), borderValue=(1, 1, 1))
    close(apply(lambda src: filters.warp_affine(src, SHEAR, (80, 30), cval=1), image), expected, "places")


def test_warp_affine_of_params_with_another_edge():
    image, matrix = noise(u8, RGB), [[real("a", 0.9), *SHEAR[0, 1:]], list(SHEAR[1])]
    expected = cv2.warpAffine(image, SHEAR, GREY[::-1], borderMode=cv2.BORDER_REFLECT)
    close(apply(lambda src: filters.warp_affine(src, matrix, mode="reflect"), image), expected, "places")


def test_a_cubic_shift_is_opencvs():
    image, shift = noise(f32, GREY), np.array([[1, 0, 2.25], [0, 1, -0.5]])
    expected = cv2.warpAffine(image, shift, GREY[::-1], flags=cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP)
    close(apply(lambda src: filters.warp_affine(src, shift, None, "cubic", inverse=True), image), expected)


def test_rotate():
    image = noise(u8, (41, 41, 3))
    run = compiled(lambda src: filters.rotate(src, real("angle", 0)), image)
    EXACT.check(run(image, angle=90), np.rot90(image))
    expected = cv2.warpAffine(image, cv2.getRotationMatrix2D((20, 20), 25, 1), (41, 41))
    close(run(image, angle=25), expected, "places")
    EXACT.check(apply(lambda src: filters.rotate(src, -90, "nearest"), image), np.rot90(image, -1))


@pytest.mark.parametrize(
    ("dtype", "shape", "interpolation", "mode"),
    [(u8, RGB, "bilinear", "constant"), (u16, GREY, "nearest", "nearest"), (f32, GREY, "bilinear", "wrap")],
)
def test_remap(dtype, shape, interpolation, mode):
    image, random = noise(dtype, shape), np.random.default_rng(2)
    columns, rows = (random.uniform(-9, side + 9, (11, 90)).astype(f32) for side in GREY[::-1])
    order, scipys = int(interpolation == "bilinear"), mode if mode == "nearest" else f"grid-{mode}"
    run = compiled(lambda *images: filters.remap(*images, interpolation, mode=mode), image, columns, rows)
    close(run(image, columns, rows), sampled(image, rows, columns, order, scipys))
    if mode == "constant":
        columns[:3] = np.array([[np.nan], [np.inf], [-1e30]])
        assert not run(image, columns, rows)[:3].any()


@each_kind
def test_pyramid_steps_are_opencvs(image):
    down, up = apply(
        lambda src: [filters.pyramid_down(src, mode="mirror"), filters.pyramid_up(src, mode="mirror")], image
    )
    check = close if image.dtype == f32 else EXACT.check
    check(down, cv2.pyrDown(image))
    assert up.shape == cv2.pyrUp(image).shape
    check(up[:-2, :-2], cv2.pyrUp(image)[:-2, :-2])  # At these two edges OpenCV repeats the last pixel.


def test_pyramids():
    image = noise(u8, GREY)
    levels = apply(lambda src: filters.gaussian_pyramid(src, 3, mode="mirror"), image)
    for actual, expected in zip(
        levels, [image, cv2.pyrDown(image), cv2.pyrDown(cv2.pyrDown(image))], strict=True
    ):
        EXACT.check(actual, expected)
    detail, coarse = apply(lambda src: filters.laplacian_pyramid(src, 2, mode="mirror"), image)
    EXACT.check(detail[:-2, :-2], (image.astype(np.int16) - cv2.pyrUp(coarse)[:23])[:-2, :-2])
    run = compiled(lambda src: filters.collapse_pyramid(filters.laplacian_pyramid(src, 3)), image)
    for each in (image, noise(u8, (1, 1))):
        EXACT.check(run(each), each)
