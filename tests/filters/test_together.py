"""What all filters share: bounds, chains, inputs of every sort, other targets, and errors."""

import inspect

import numpy as np
import pytest

import pipe
from pipe import filters
from tests.conftest import require
from tests.filters.harness import GREY, RGB, apply, close, compiled, f32, noise, real, u8, u16
from tests.tolerances import EXACT

x, y, c = pipe.vars("x y c")
SEPIA = [[0.393, 0.769, 0.189], [0.349, 0.686, 0.168], [0.272, 0.534, 0.131]]
EVERY = {
    "bilateral": filters.bilateral,
    "box": lambda src: filters.box(src, 9),
    "collapse_pyramid": lambda src: filters.collapse_pyramid([src, filters.pyramid_down(src)]),
    "canny": lambda src: filters.canny(src, 100, 600),
    "clahe": lambda src: filters.clahe(src, 3, 2),
    "distance_transform": lambda src: filters.distance_transform(filters.threshold(src, 1e9)),
    "flatten": filters.flatten,
    "closing": filters.closing,
    "opening": filters.opening,
    "warp_perspective": lambda src: filters.warp_perspective(src, [[1, 0.2, 0], [0, 1, 0.5], [0.01, 0, 1]]),
    "colour_matrix": lambda src: filters.colour_matrix(src, SEPIA),
    "composite": lambda src: filters.composite(src, src, 0.5),
    "convolve": lambda src: filters.convolve(src, np.ones((3, 3)) / 9),
    "convolve_separable": lambda src: filters.convolve_separable(src, [0.25, 0.5, 0.25]),
    "correlate": lambda src: filters.correlate(src, [[0.5, 0.5]]),
    "dilate": filters.dilate,
    "equalise": filters.equalise,
    "erode": filters.erode,
    "gamma": lambda src: filters.gamma(src, 2.2),
    "gaussian": filters.gaussian,
    "gaussian_pyramid": lambda src: filters.gaussian_pyramid(src, 3)[-1],
    "grey": filters.grey,
    "histogram": filters.histogram,
    "hsv_to_rgb": lambda src: filters.hsv_to_rgb(filters.colour_matrix(src, np.eye(3))),
    "integral": lambda src: filters.integral(src, type=np.uint32),
    "laplacian_pyramid": lambda src: filters.laplacian_pyramid(src, 2)[0],
    "linear_to_srgb": filters.linear_to_srgb,
    "lut": lambda src: filters.lut(src, range(255, -1, -1)),
    "lut3d": lambda src: filters.lut3d(src, noise(f32, (2, 2, 2, 3))),
    "median": filters.median,
    "pyramid_down": filters.pyramid_down,
    "pyramid_up": filters.pyramid_up,
    "remap": lambda src: filters.remap(src, noise(f32, (2, 3)), noise(f32, (2, 3), 1), mode="nearest"),
    "resize": lambda src: filters.resize(src, (7, 4), interpolation="cubic"),
    "rgb_to_hsv": filters.rgb_to_hsv,
    "rgb_to_ycbcr": filters.rgb_to_ycbcr,
    "rotate": lambda src: filters.rotate(src, 20),
    "sobel": filters.sobel,
    "srgb_to_linear": filters.srgb_to_linear,
    "threshold": filters.threshold,
    "unsharp": filters.unsharp,
    "warp_affine": lambda src: filters.warp_affine(src, [[1, 0.2, 0], [0, 1, 0.5]]),
    "ycbcr_to_rgb": lambda src: filters.ycbcr_to_rgb(filters.colour_matrix(src, np.eye(3))),
}
OF_VIDEO = ("i420_to_rgb", "nv12_to_rgb", "rgb_to_i420", "rgb_to_nv12")


def test_every_filter_is_listed_and_states_its_rules():
    assert {getattr(filters, name).__name__ for name in filters.__all__} == {*EVERY, *OF_VIDEO}
    for name in (*EVERY, *OF_VIDEO):
        text = getattr(filters, name).__doc__.lower()
        assert "alpha" in inspect.signature(getattr(filters, name)).parameters, name
        assert "edges" in text and "rounding:" in text, name


@pytest.mark.parametrize("name", EVERY)
def test_one_pixel_of_any_type_and_rank(name):
    for dtype in (u8, u16, f32):
        if name in ("equalise", "clahe") and dtype is not u8:
            continue  # The reference takes too long over a scan of 65536 levels.
        pixel = noise(dtype, (1, 1), 3)
        flat, deep = (apply(EVERY[name], image, target="reference") for image in (pixel, pixel[..., None]))
        assert flat.size and np.isfinite(flat).all()
        close(deep.ravel(), flat.ravel())


@pytest.mark.parametrize(
    "name", ["gaussian", "median", "resize", "rotate", "grey", "equalise", "pyramid_up", "canny", "clahe"]
)
def test_a_batch_is_each_image_in_turn(name):
    batch = noise(u8, (2, 5, 6, 3))
    expected = np.stack([np.atleast_3d(apply(EVERY[name], image, target="reference")) for image in batch])
    EXACT.check(apply(EVERY[name], batch, target="reference"), expected)


@pytest.mark.parametrize(
    "name",
    ["box", "resize", "rotate", "integral", "pyramid_down", "laplacian_pyramid", "grey", "canny", "clahe"],
)
def test_bounds_need_not_start_at_zero(name):
    image, crop = noise(u8, (9, 12, 4)), pipe.Func("crop")
    crop[x, y, c] = pipe.Buffer(image)[x, y, c]
    crop.bound(x, 3, 7).bound(y, 2, 5).bound(c, 1, 3)
    expected = EVERY[name](image[2:7, 3:10, 1:]).realize(target="reference")
    close(EVERY[name](crop).realize(target="reference"), expected)


KEEP_PLANES = [
    *("canny", "clahe", "opening", "warp_perspective"),
    *("bilateral", "box", "convolve", "dilate", "equalise", "gamma", "gaussian", "integral", "lut", "median"),
    *("laplacian_pyramid", "collapse_pyramid", "remap", "resize", "rotate", "sobel", "threshold", "unsharp"),
]


@pytest.mark.parametrize("name", KEEP_PLANES)
def test_a_stack_is_filtered_plane_by_plane(name):
    stack = noise(u8, (4, 6, 9)) // np.uint8([1, 2, 3, 4])[:, None, None]  # The fourth plane is no alpha.
    expected = np.stack([EVERY[name](plane).realize(target="reference") for plane in stack])
    EXACT.check(EVERY[name](pipe.Buffer(stack, axes="reversed")).realize(target="reference"), expected)


def test_a_chain_keeps_its_axes_unless_compile_is_told_others(target):
    stack, src = noise(u8, (4, 6, 40)), pipe.ImageParam(u8, 3, "src", axes="reversed")

    def build(image):
        return filters.median(filters.box(image))

    expected = np.stack([build(plane).realize(target="reference") for plane in stack])
    EXACT.check(pipe.compile(build(src), target)(stack), expected)
    EXACT.check(pipe.compile(build(src), target, axes="image")(stack), np.moveaxis(expected, 0, 2))
    EXACT.check(pipe.compile(build(pipe.ImageParam(u8, 3)), target, axes="reversed")(stack), expected)


def test_a_colour_cube_has_its_own_axes():
    image, run = (
        noise(u8, RGB),
        pipe.compile(EVERY["lut3d"](pipe.ImageParam(u8, 3)), "reference", axes="reversed"),
    )
    EXACT.check(
        run(np.moveaxis(image, 2, 0)), np.moveaxis(apply(EVERY["lut3d"], image, target="reference"), 2, 0)
    )


def test_outputs_must_agree_on_their_axes():
    outputs = [filters.box(pipe.ImageParam(u8, 3, axes=axes)) for axes in ("reversed", None)]
    with pytest.raises(pipe.DefinitionError, match="give compile the axes="):
        pipe.compile(outputs)


def test_a_bare_array_must_show_where_its_channels_are():
    for shape in ((1, 1, 4), (6, 6, 5), (33, 40, 32)):
        assert filters.box(noise(u8, shape)).realize(target="reference").shape == shape
    for shape in ((3, 64, 80), (5, 9, 5), (40, 40, 33)):
        with pytest.raises(pipe.DefinitionError, match='axes="reversed"'):
            filters.box(noise(u8, shape))
        assert (
            filters.box(pipe.Buffer(noise(u8, shape), axes="image")).realize(target="reference").shape
            == shape
        )


def chain(src):
    small = filters.resize(filters.gaussian(src, size=5), scale=0.5, interpolation="area")
    mine = pipe.Func("mine")
    mine[x, y, c] = 255 - small[x, y, c]
    mine.bound(x, 0, src.width() // 2).bound(y, 0, src.height() // 2)
    return filters.grey(filters.median(mine))


def test_a_chain_is_its_steps_and_knows_its_size(target):
    image = noise(u8, (24, 140, 3))
    small = filters.resize(
        filters.gaussian(image, size=5).realize(target="reference"), (70, 12), None, "area"
    )
    expected = filters.grey(filters.median(255 - small.realize(target="reference"))).realize(
        target="reference"
    )
    EXACT.check(apply(chain, image, target=target), expected)


ON_DEVICES = [
    *("box", "gaussian", "median", "dilate", "sobel", "resize", "rotate", "lut", "gamma", "colour_matrix"),
    *("rgb_to_hsv", "composite", "pyramid_up"),
]


@pytest.mark.parametrize("name", [*ON_DEVICES, "histogram", "equalise", "integral"])
def test_opencl_agrees_with_the_reference(name, opencl):
    image = noise(u8, RGB)
    close(apply(EVERY[name], image, target=opencl), apply(EVERY[name], image, target="reference"))


@pytest.mark.parametrize("name", ON_DEVICES)
def test_shaders_agree_with_the_reference(name):
    require("opengl")
    for image in (noise(u8, RGB), noise(u16, GREY)):
        close(apply(EVERY[name], image, target="opengl"), apply(EVERY[name], image, target="reference"))


def unbounded():
    func = pipe.Func("ramp")
    func[x, y] = pipe.u8(x)
    return func


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda _: filters.gaussian(unbounded()), r"ramp\.bound\(x, 0, "),
        (lambda _: filters.gaussian("photo.jpg"), "pipe.load"),
        (lambda _: filters.box(np.zeros(4)), "at least 2 dimensions"),
        (lambda src: filters.gaussian(src, -1), "sigma must be at least 0"),
        (lambda src: filters.gaussian(src, float("nan")), "finite"),
        (lambda src: filters.median(src, 4), "must be odd"),
        (lambda src: filters.box(src, 0), "1 or more"),
        (lambda src: filters.box(src, real("side", 3)), "whole number"),
        (lambda src: filters.box(src, mode="edge"), "'nearest', 'reflect'"),
        (lambda src: filters.convolve(src, [1, 2, 1]), "list of rows"),
        (lambda src: filters.erode(src, footprint=[[0]]), "not all of them zero"),
        (lambda src: filters.resize(src), "either a size"),
        (lambda src: filters.resize(src, (4, 4), fit=(4, 4)), "either a size"),
        (lambda src: filters.box(src, alpha="last"), "True, False or None"),
        (lambda src: filters.resize(src, 0.5), "width, height"),
        (lambda src: filters.resize(src, (4, 4), interpolation="best"), "'lanczos'"),
        (lambda src: filters.warp_affine(src, [[1, 2, 0], [2, 4, 0]]), "cannot be inverted"),
        (lambda src: filters.colour_matrix(src, SEPIA, [1, 2]), "3 rows"),
        (lambda src: filters.lut3d(src, np.zeros((4, 4, 4))), r"\(N, N, N, 3\)"),
        (lambda src: filters.histogram(src, 4, (9, 1)), "low below high"),
        (lambda src: filters.histogram(src, 4, (-1e308, 1e308)), "finite amount"),
    ],
)
def test_a_bad_setting_is_named(call, message):
    with pytest.raises(pipe.DefinitionError, match=message):
        call(pipe.ImageParam(u8, 3, "src"))


@pytest.mark.parametrize("mode", ["nearest", "mirror", "constant"])
def test_a_large_chain_runs_in_dense_vectors(mode):
    def build(src):
        sharp = filters.unsharp(filters.box(filters.dilate(src, 5, mode=mode), mode=mode), size=3, mode=mode)
        return filters.colour_matrix(filters.median(sharp, mode=mode), SEPIA)

    image = noise(u8, (301, 283, 3))
    run = compiled(build, image)
    EXACT.check(run(image), apply(build, image, target="reference"))
    assert not any("gather" in text or "scatter" in text for text in run.source.values())
