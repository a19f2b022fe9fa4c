import cv2
import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

import pipe
from pipe import filters
from tests.conftest import require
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
    resize, flag = any_size(interpolation, noise(*kind), antialias=False), FLAGS[interpolation]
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
    close(apply(lambda src: filters.resize(src, scale=scale, antialias=False), image), expected, "places")


def test_one_side_keeps_the_shape():
    assert filters.resize(noise(u8, (30, 70, 3)), (21, None)).realize(target="reference").shape == (9, 21, 3)


def test_a_shrink_is_pillows_up_to_the_edges():
    image = noise(f32, GREY)
    resize = any_size("bilinear", image)
    for size in ((19, 7), (1, 1), (2, 40), (69, 22), (101, 3)):
        close(resize(image, size), np.asarray(Image.fromarray(image).resize(size, Image.Resampling.BILINEAR)))


@pytest.mark.parametrize("interpolation", list(FLAGS))
def test_antialias_changes_no_enlargement(interpolation):
    for image in (noise(f32, GREY), noise(f32, (2, 3))):
        expected = cv2.resize(image, (101, 40), interpolation=FLAGS[interpolation])
        close(any_size(interpolation, image)(image, (101, 40)), expected, "places")


@pytest.mark.parametrize("interpolation", ["area", *FLAGS])
def test_a_shrink_keeps_thin_lines_and_does_not_widen_a_border(interpolation):
    lines, framed = np.full((16, 256), 255, u8), np.pad(np.full((998, 998), 255, u8), 1)
    lines[:, ::8] = 0
    resize = any_size(interpolation, lines)
    assert (resize(lines, (32, 2))[:, 4:-4] == 223).all()
    small = resize(framed, (20, 20))
    assert 245 <= small[0, 0] <= 250 and 250 <= small[0, 10] <= 253
    EXACT.check(small, small[::-1, ::-1])
    by_scale = apply(lambda src: filters.resize(src, scale=0.02, interpolation=interpolation), framed)
    close(by_scale, small)


@pytest.mark.parametrize("dtype", [u8, f32])
@pytest.mark.parametrize("step", [2, 4, 8])
def test_a_block_that_overhangs_is_the_mean_of_what_it_holds(dtype, step):
    image = noise(dtype, (4 * step - 1, 16 * step - 1))
    blocks = np.pad(image.astype(float), (0, 1), constant_values=np.nan).reshape(4, step, 16, step)
    actual = apply(lambda src: filters.resize(src, scale=1 / step, interpolation="area"), image)
    close(actual, as_type(np.nanmean(blocks, axis=(1, 3)), dtype))


def test_a_window_has_a_limit_only_on_a_longer_side():
    line = noise(f32, (1, 8193))
    resize = any_size("lanczos", line)
    close(resize(np.full_like(line[:, 1:], 0.5), (1, 1)), np.full((1, 1), 0.5, f32))
    with pytest.raises(pipe.LimitError, match="two steps"):
        resize(line, (1, 1))


def test_fit_keeps_the_shape_and_never_enlarges():
    run = compiled(lambda src: filters.resize(src, fit=(40, 30)), noise(u8, GREY))
    for shape, fitted in {
        (60, 200): (12, 40),
        (90, 50): (30, 17),
        (1, 999): (1, 40),
        (60, 80): (30, 40),
    }.items():
        image = noise(u8, shape)
        close(run(image), np.asarray(Image.fromarray(image).resize(fitted[::-1], Image.Resampling.BILINEAR)))
    EXACT.check(run(noise(u8, (9, 11))), noise(u8, (9, 11)))
    assert filters.resize(noise(u8, (90, 50)), fit=(None, 9)).realize(target="reference").shape == (9, 5)


@pytest.mark.parametrize("interpolation", ["nearest", "bilinear", "cubic"])
def test_an_expanded_quarter_turn_loses_nothing(interpolation):
    image = noise(u8, (7, 20, 4))
    run = compiled(lambda src: filters.rotate(src, real("angle", 0), interpolation, expand=True), image)
    for turns in (0, 1, 2, -1, 41):
        EXACT.check(run(image, angle=90 * turns), np.rot90(image, turns))
        turned = filters.rotate(image, 90 * turns, interpolation, expand=True)
        EXACT.check(turned.realize(target="reference"), np.rot90(image, turns))


def test_expand_holds_the_whole_image():
    image, matrix = noise(u8, GREY), cv2.getRotationMatrix2D((34.5, 11), 115, 1)
    matrix[:, 2] += (25 - 34.5, 36.5 - 11)
    expected = cv2.warpAffine(image, matrix, (51, 74))
    for angle in (115, real("angle", 115)):
        close(apply(lambda src: filters.rotate(src, angle, expand=True), image), expected, "places")  # noqa: B023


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


def test_a_shader_shrinks_as_pillow_does():
    require("opengl")
    framed = np.pad(np.full((998, 998), 255, u8), 1)
    small = apply(lambda src: filters.resize(src, fit=(20, 20)), framed, target="opengl")
    close(small, np.asarray(Image.fromarray(framed).resize((20, 20), Image.Resampling.BILINEAR)))


HOMOGRAPHY = np.array([[0.9, 0.15, 2.5], [-0.05, 1.1, 1], [0.002, -0.004, 1]])


@pytest.mark.parametrize("inverse", [False, True])
def test_warp_perspective(inverse, any_target):
    image, flags = noise(f32, RGB), cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP * inverse
    actual = apply(
        lambda src: filters.warp_perspective(src, HOMOGRAPHY, (60, 30), inverse=inverse),
        image,
        target=any_target,
    )
    close(actual, cv2.warpPerspective(image, HOMOGRAPHY, (60, 30), flags=flags), "places")


def test_the_horizon_of_a_perspective_is_outside():
    result = apply(
        lambda src: filters.warp_perspective(src, [[1, 0, -4], [0, 1, 0], [1, 0, -4]], inverse=True, cval=7),
        np.ones((3, 9), f32),
    )
    assert (result[:, 4] == 7).all() and (result[0, :4] == 1).all()


@pytest.mark.parametrize(
    ("build", "matrix"),
    [
        (filters.warp_affine, HOMOGRAPHY[:2]),
        (filters.warp_perspective, HOMOGRAPHY),
        (filters.colour_matrix, HOMOGRAPHY / 4),
    ],
    ids=["affine", "perspective", "colour"],
)
def test_a_matrix_may_be_an_input(build, matrix, any_target):
    image = noise(f32, RGB)
    expected = build(image, matrix).realize(target="reference")
    close(apply(build, image, f32(matrix), target=any_target), expected, "places")
    with pytest.raises(pipe.InputError, match="must have the shape"):
        apply(build, image, np.eye(4, dtype=f32), target="reference")
