import cv2
import numpy as np
import pytest
from PIL import Image
from scipy.interpolate import RegularGridInterpolator
from skimage import color, exposure, transform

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
each_rgb = pytest.mark.parametrize("image", [noise(t, RGB) for t in (u8, u16, f32)], ids=["u8", "u16", "f32"])
RGBA = (*GREY, 4)


def unit(image):
    return image.astype(float) / white(image.dtype)


def like(image, values):
    return as_type(values * white(image.dtype), image.dtype)


@each_rgb
def test_grey(image):
    check = close if image.dtype == f32 else EXACT.check
    check(apply(filters.grey, image), cv2.cvtColor(image, cv2.COLOR_RGB2GRAY))


def test_grey_takes_any_channels():
    image = noise(u8, RGBA)
    run = compiled(filters.gray, image, target="reference")
    EXACT.check(run(image), cv2.cvtColor(image, cv2.COLOR_RGBA2GRAY))
    for grey in (image[..., 0], image[..., :2]):
        EXACT.check(run(grey), image[..., 0])


@each_rgb
def test_ycbcr(image):
    forth, back = apply(lambda src: [filters.rgb_to_ycbcr(src), filters.ycbcr_to_rgb(src)], image)
    neutral = np.array([0, 1, 1]) * (0.5 if image.dtype == f32 else (1 + 1 / white(image.dtype)) / 2)
    close(forth, like(image, color.rgb2ypbpr(unit(image)) + neutral))
    close(back, like(image, color.ypbpr2rgb(unit(image) - neutral)))
    if image.dtype == u8:  # OpenCV's weights have only three decimals.
        close(forth, cv2.cvtColor(image, cv2.COLOR_RGB2YCrCb)[..., [0, 2, 1]])


@each_rgb
def test_hsv(image):
    image = np.concatenate([image, image[:1, :, :1].repeat(3, 2)])  # with greys
    forth, back = apply(lambda src: [filters.rgb_to_hsv(src), filters.hsv_to_rgb(src)], image)
    turn = 1 if image.dtype == f32 else white(image.dtype) + 1
    ranges = np.array([turn, white(image.dtype), white(image.dtype)])
    expected = color.rgb2hsv(unit(image)) * ranges
    expected[..., 0] -= turn * (expected[..., 0] > forth[..., 0] + turn / 2)
    close(forth, as_type(expected, image.dtype))
    close(back, like(image, color.hsv2rgb(image / ranges)))


@each_rgb
@pytest.mark.parametrize("with_param", [False, True])
def test_colour_matrix(image, with_param):
    matrix, offset = np.array([[1.31, -0.22, -0.1], [0.393, 0.769, 0.189]]), 0.1 * white(image.dtype)
    offsets = [real("lift", offset) if with_param else offset, -offset]
    expected = cv2.transform(image.astype(float), np.column_stack([matrix, [offset, -offset]]))
    close(
        apply(lambda src: filters.colour_matrix(src, matrix, offsets), image), as_type(expected, image.dtype)
    )


@each_rgb
def test_srgb(image):
    linear = color.rgb2xyz(unit(image)) @ np.linalg.inv(color.colorconv.xyz_from_rgb).T
    close(apply(filters.srgb_to_linear, image), linear.astype(f32))
    close(apply(lambda src: filters.linear_to_srgb(src, type=image.dtype), linear.astype(f32)), image)


@each_kind
def test_gamma(image):
    actual = apply(lambda src: filters.gamma(src, real("power", 1)), image, power=0.45)
    close(actual, like(image, exposure.adjust_gamma(unit(image), 0.45)))


def test_curves_spare_alpha():
    image = noise(u8, RGBA)
    linear, even = apply(lambda src: [filters.srgb_to_linear(src), filters.equalise(src)], image)
    close(linear[..., 3], unit(image)[..., 3].astype(f32))
    EXACT.check(even[..., 3], image[..., 3])


@each_kind
def test_threshold(image):
    level, top = 0.3 * white(image.dtype), white(image.dtype)
    above, below = apply(
        lambda src: [
            filters.threshold(src, level),
            filters.threshold(src, real("level", level), invert=True),
        ],
        image,
    )
    EXACT.check(above, cv2.threshold(image, level, top, cv2.THRESH_BINARY)[1])
    EXACT.check(below, cv2.threshold(image, level, top, cv2.THRESH_BINARY_INV)[1])


def test_lut():
    image, table, palette = noise(u8, RGB), noise(u8, 256, 1), noise(u8, (256, 3), 2)
    EXACT.check(apply(lambda src: filters.lut(src, table.tolist()), image), cv2.LUT(image, table))
    EXACT.check(apply(filters.lut, image, palette), cv2.LUT(image, palette[None]))
    EXACT.check(apply(lambda src: filters.lut(src, palette), image[..., 0]), palette[image[..., 0]])
    deep, short = noise(u16, GREY), noise(f32, 40_000)
    EXACT.check(apply(filters.lut, deep, short), short[deep.clip(max=len(short) - 1)])


def test_lut_interpolates_floats():
    image, table = noise(f32, GREY) * 1.2 - 0.1, [0, 0.7, 0.2, 1]
    expected = np.interp(image, np.linspace(0, 1, 4), table).astype(f32)
    close(apply(lambda src: filters.lut(src, table), image), expected)


@each_rgb
def test_lut3d(image):
    cube = noise(u8 if image.dtype == u16 else f32, (3, 4, 5, 3), 1)
    expected = RegularGridInterpolator([np.linspace(0, 1, n) for n in (3, 4, 5)], unit(cube))(unit(image))
    close(apply(lambda src: filters.lut3d(src, cube), image), like(image, expected))


def test_composite_is_pillows():
    top, bottom = noise(u8, RGBA), noise(u8, RGBA, 1)
    run = compiled(filters.composite, top, bottom)
    for under in (bottom, bottom[..., :3].copy()):
        expected = Image.alpha_composite(Image.fromarray(under).convert("RGBA"), Image.fromarray(top))
        close(run(top, under), np.asarray(expected)[..., : under.shape[2]])


@each_kind
def test_composite_by_a_mask_at_a_position(image):
    top, mask, expected = noise(image.dtype, (9, 12, *image.shape[2:]), 1), noise(f32, (9, 12)), image.copy()
    blend = cv2.blendLinear(
        top.astype(f32), image[5:14, 60:].take(range(12), 1, mode="clip").astype(f32), mask, 1 - mask
    )
    expected[5:14, 60:] = as_type(blend[:, :10], image.dtype)
    actual = apply(lambda *all: filters.composite(*all, position=(whole("left", 60), 5)), top, image, mask)
    close(actual, expected, "places")


def test_composite_premultiplied():
    top, bottom = noise(f32, RGBA), noise(f32, RGBA, 1)
    actual = apply(lambda *both: filters.composite(*both, 0.5, premultiplied=True), top, bottom)
    close(actual, top / 2 + bottom * (1 - top[..., 3:] / 2))


@each_kind
def test_histogram(image):
    top = 1 if image.dtype == f32 else white(image.dtype) + 1
    part = (top / 4, top / 2)
    results = apply(
        lambda src: [filters.histogram(src), filters.histogram(src, whole("bins", 16), part)], image
    )
    for actual, bins, limits in zip(results, (256, 16), ((0, top), part)):
        planes = np.moveaxis(np.atleast_3d(image), 2, 0)
        expected = np.array([np.histogram(plane, bins, limits)[0] for plane in planes], np.uint32)
        EXACT.check(actual, expected.squeeze())
    if image.dtype == u8:
        EXACT.check(
            results[0][1], cv2.calcHist([image], [1], None, [256], [0, 256]).ravel().astype(np.uint32)
        )


@pytest.mark.parametrize("top", [16383, 60000, 65535])
def test_each_deep_level_has_its_own_bin(top):
    levels = np.arange(top, dtype=u16)[None]
    EXACT.check(apply(lambda src: filters.histogram(src, top, (0, top)), levels), np.ones(top, np.uint32))


@pytest.mark.parametrize("dtype", ["u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f2", "f4", "f8"])
def test_histogram_has_numpys_counts_at_the_edges_of_bins(dtype):
    bins, low, high = 49, 3.25, 101.25 if np.dtype(dtype).kind != "f" else 10.5
    near = np.linspace(low, high, bins + 1).astype(dtype)
    if near.dtype.kind == "f":
        near = [near, np.nextafter(near, np.inf), np.nextafter(near, -np.inf), [np.nan, np.inf, -np.inf]]
    else:
        near = [np.arange(127), np.array([np.iinfo(dtype).min, np.iinfo(dtype).max], dtype)]
    image = np.concatenate([np.asarray(part).astype(dtype) for part in near])[None]

    def build(src):
        params = whole("bins", bins), (real("low", low), real("high", high))
        return [
            filters.histogram(src, bins, (low, high)),
            filters.histogram(src, *params),
            filters.histogram(src, 49, (0, 49)),
        ]

    for actual, limits in zip(apply(build, image), [(low, high), (low, high), (0, 49)], strict=True):
        EXACT.check(actual, np.histogram(image, bins, limits)[0].astype(np.uint32))


@pytest.mark.parametrize(
    ("dtype", "low", "step"),
    [(f32, 1200, 0.25), (f32, -3e38, 1e36), ("f8", 0, 1e-9), ("i2", -90, 3), ("i4", 10**9, 7)],
)
def test_equalise_spans_the_images_own_range(dtype, low, step):
    levels = noise(u8, RGB)
    image, ranks = (low + step * levels.astype(float)).astype(dtype), np.cumsum(np.bincount(levels.ravel()))
    shares = (ranks[levels] - ranks[0]) / (ranks[-1] - ranks[0])
    run = compiled(filters.equalise, image)
    if image.dtype.kind == "f":
        close(run(image).astype(f32), shares.astype(f32))
    else:
        EXACT.check(np.abs(run(image) / white(dtype) - shares) <= 1 / 32767, np.ones(RGB, bool))
    flat = np.full_like(image, image[0, 0, 0])
    EXACT.check(run(flat), flat)


def test_equalise_is_opencvs():
    image = (unit(noise(u8, RGB)) ** 2 * 100 + 20).astype(u8)
    image[..., 2] = 77
    joint, apart = apply(lambda src: [filters.equalise(src), filters.equalise(src, per_channel=True)], image)
    close(joint, cv2.equalizeHist(image.reshape(len(image), -1)).reshape(image.shape))
    close(apart, each_channel(cv2.equalizeHist, image))


@pytest.mark.parametrize("dtype", [u16, f32])
def test_equalise_deep_images(dtype):
    levels = noise(u16, GREY) // 3 + 900
    image, shares = like(np.empty(0, dtype), unit(levels)), exposure.equalize_hist(levels)
    close(apply(filters.equalize, image), like(image, (shares - shares.min()) / (1 - shares.min())))


@each_kind
def test_integral(image):
    expected = each_channel(lambda plane: transform.integral_image(plane), image)
    (close if image.dtype == f32 else EXACT.check)(apply(filters.integral, image), expected)
