"""Blurs, resizes and warps weigh colours by alpha, and tone changes pass it by."""

import numpy as np
import pytest
from scipy import ndimage

import pipe
from pipe import filters
from tests.conftest import require
from tests.filters.harness import GREY, apply, as_type, close, compiled, f32, noise, real, u8, u16, white
from tests.tolerances import EXACT

RGBA = (*GREY, 4)
NINTHS = np.ones((3, 3), f32) / 9
BLENDS = {
    "box": filters.box,
    "gaussian": filters.gaussian,
    "gaussian_of_a_param": lambda src, **o: filters.gaussian(src, real("sigma", 1), **o),
    "convolve": lambda src, **o: filters.convolve(src, NINTHS, mode="constant", **o),
    "kernel_image": lambda src, **o: filters.correlate(src, pipe.Buffer(NINTHS), **o),
    "kernel_of_params": lambda src, **o: filters.convolve_separable(src, [real("half", 0.5), 0.5], **o),
    "pyramid_down": filters.pyramid_down,
    "pyramid_up": filters.pyramid_up,
    "gaussian_pyramid": lambda src, **o: filters.gaussian_pyramid(src, 3, **o)[-1],
    "resize": lambda src, **o: filters.resize(src, (30, 10), **o),
    "lanczos": lambda src, **o: filters.resize(src, scale=1.5, interpolation="lanczos", **o),
    "halve": lambda src, **o: filters.resize(src, scale=0.5, interpolation="area", **o),
    "third": lambda src, **o: filters.resize(src, scale=1 / 3, interpolation="area", **o),
    "rotate": lambda src, **o: filters.rotate(src, 20, **o),
    "warp_affine": lambda src, **o: filters.warp_affine(src, [[1, 0.2, 0], [0, 1, 0.5]], None, "cubic", **o),
    "remap": lambda src, **o: filters.remap(src, 70 * noise(f32, GREY), 23 * noise(f32, GREY, 1), **o),
}
TONES = {
    "gamma": lambda src, **o: filters.gamma(src, 0.5, **o),
    "linear_to_srgb": filters.linear_to_srgb,
    "threshold": filters.threshold,
    "lut": lambda src, **o: filters.lut(src, range(255, -1, -1), **o),
    "equalise": filters.equalise,
}
SPARING = {
    "sobel": filters.sobel,
    "derivative": lambda src, **o: filters.convolve(src, [[-1, 1]], **o),
    "derivative_image": lambda src, **o: filters.convolve(src, pipe.Buffer(f32([[-1, 1]])), **o),
    "palette": lambda src, **o: filters.lut(src, noise(u8, (256, 3)), **o),
}


def disc(dtype, colour):
    """One colour, on clear pixels of every other."""
    image, (rows, columns) = noise(dtype, (*GREY, len(colour) + 1)), np.indices(GREY)
    image[..., -1] = 0
    image[np.hypot(rows - 11, columns - 9) < 10] = [*colour, white(dtype)]
    return image


def check_no_bleeding(build, image, target="cpu"):
    result = apply(build, image, target=target)
    shown = result[result[..., -1] > white(image.dtype) / 1e5][:, :-1]
    assert len(np.unique(result[..., -1])) > 2
    (close if image.dtype == f32 else EXACT.check)(shown, np.broadcast_to(image[11, 9, :-1], shown.shape))
    return result


@pytest.mark.parametrize("name", BLENDS)
def test_a_clear_colour_does_not_bleed(name):
    image = disc(u8, [255, 0, 90])
    result = check_no_bleeding(BLENDS[name], image)
    close(result[..., 3], apply(BLENDS[name], image[..., 3], target="reference"))


@pytest.mark.parametrize("device", ["opencl", "opengl"])
@pytest.mark.parametrize("name", ["gaussian", "resize", "rotate", "pyramid_up"])
def test_devices_weigh_by_alpha(name, device):
    require(device)
    check_no_bleeding(BLENDS[name], disc(u8, [255, 0, 90]), device)


@pytest.mark.parametrize("name", ["gaussian", "resize", "rotate"])
def test_other_types_have_alpha_only_when_told(name):
    floats = disc(f32, [1, 0, 0.5])
    floats[0, 20:23, 0] = [np.nan, np.inf, -3e38]
    for image in (disc(u16, [40000]), floats):
        check_no_bleeding(lambda src: BLENDS[name](src, alpha=True), image)
    for image, alpha in ((noise(u16, RGBA), None), (noise(u8, RGBA), False), (noise(u8, (*GREY, 3)), True)):
        planes = [BLENDS[name](plane).realize(target="reference") for plane in np.moveaxis(image, 2, 0)]
        EXACT.check(BLENDS[name](image, alpha=alpha).realize(target="reference"), np.dstack(planes))


def test_the_weights_are_alpha_and_a_constant_edge_has_its_own():
    image = noise(u8, RGBA)
    padded = np.pad(image.astype(float), ((1, 1), (1, 1), (0, 0)), constant_values=100)
    padded[..., :3] *= padded[..., 3:]
    means = ndimage.uniform_filter(padded, (3, 3, 1))[1:-1, 1:-1]
    means[..., :3] /= means[..., 3:]
    close(apply(lambda src: filters.box(src, mode="constant", cval=100), image), as_type(means, u8))


def test_opaque_and_wholly_clear_images_keep_their_colours():
    image = noise(u8, RGBA)
    EXACT.check(apply(lambda src: filters.box(src, 1), image), image)
    run = compiled(filters.gaussian, image)
    image[..., 3] = 255
    EXACT.check(run(image)[..., :3], run(image[..., :3]))
    image[..., 3] = 0
    close(run(image)[..., :3], run(image[..., :3]))
    assert not run(image)[..., 3].any()


@pytest.mark.parametrize("build", [filters.unsharp, lambda src: filters.bilateral(src, 500)])
def test_edge_aware_filters_ignore_clear_colours_and_keep_alpha(build):
    image = disc(u8, [200, 30, 90])
    result, is_shown = apply(build, image), image[..., 3] > 0
    EXACT.check(result[is_shown], image[is_shown])
    EXACT.check(result[..., 3], image[..., 3])


@pytest.mark.parametrize("name", TONES | SPARING)
def test_alpha_is_passed_by(name):
    build, image = (TONES | SPARING)[name], noise(u8, RGBA)
    run = compiled(build, image, target="reference")
    EXACT.check(run(image), np.dstack([run(image[..., :3]), image[..., 3]]))
    pair = build(image[..., 2:], alpha=True).realize(target="reference")
    EXACT.check(pair, np.dstack([run(image[..., 2]), image[..., 3]]))


@pytest.mark.parametrize("name", TONES)
def test_a_tone_change_asks_about_four_channels_of_another_type(name):
    build, bands = TONES[name], noise(u16, GREY)[..., None].repeat(4, 2)
    with pytest.raises(pipe.DefinitionError, match="alpha=True"):
        build(bands)
    run = compiled(build, bands)
    with pytest.raises(pipe.InputError, match="alpha=True"):
        run(bands)
    data, rgba = apply(lambda src: [build(src, alpha=False), build(src, alpha=True)], bands)
    close(data, run(bands[..., 0])[..., None].repeat(4, 2))
    close(rgba, np.dstack([data[..., :3], bands[..., 3]]))


def test_a_table_may_have_a_column_for_alpha():
    image, table = noise(u16, RGBA) >> 8, noise(u8, (256, 4))
    for each in (image, image.astype(u8)):
        EXACT.check(
            apply(lambda src: filters.lut(src, table), each, target="reference"), table[image, range(4)]
        )


@pytest.mark.parametrize(
    "build",
    [
        filters.grey,
        filters.rgb_to_hsv,
        lambda src, **o: filters.colour_matrix(src, np.eye(3)[::-1], **o),
        lambda src, **o: filters.lut3d(src, noise(f32, (2, 2, 2, 3)), **o),
    ],
)
def test_filters_that_mix_colours_keep_alpha_when_asked(build):
    image = noise(u8, RGBA)
    colours, kept = apply(lambda src: [build(src), build(src, alpha=True)], image)
    close(kept, np.dstack([colours, image[..., 3]]))


def test_composite_can_take_a_fourth_band_as_data():
    top, bottom = noise(u8, RGBA), noise(u8, RGBA, 1)
    actual = apply(lambda *both: filters.composite(*both, 0.25, alpha=False), top, bottom)
    close(actual, as_type(0.25 * top + 0.75 * bottom, u8))


@pytest.mark.parametrize("count", [2, 4])
def test_composite_asks_whether_a_plane_is_alpha(count):
    images = noise(u8, (*GREY, count)), noise(u8, (*GREY, count), 1)
    stacks = [pipe.Buffer(np.moveaxis(image, 2, 0), axes="reversed") for image in images]
    with pytest.raises(pipe.InputError, match="alpha=False for a stack"):
        filters.composite(*stacks, 0.25).realize(target="reference")
    for alpha in (True, False):
        planes, pixels = (
            filters.composite(*both, 0.25, alpha=alpha).realize(target="reference")
            for both in (stacks, images)
        )
        EXACT.check(np.moveaxis(planes, 0, 2), pixels)


@pytest.mark.parametrize("interpolation", ["area", "bilinear", "cubic", "lanczos"])
def test_a_white_disc_on_clear_black_has_no_grey_rim(interpolation):
    image = np.zeros((64, 64, 4), u8)
    image[np.hypot(*np.indices((64, 64)) - 31.5) < 24] = 255
    result = filters.resize(image, (13, 13), interpolation=interpolation).realize(target="reference")
    assert (result[result[..., 3] > 0][:, :3] == 255).all()
    assert ((result[..., 3] > 50) & (result[..., 3] < 200)).any()
