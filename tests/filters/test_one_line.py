"""A bounded Func is an image, and a filter of an array reuses the code of the one before."""

import io

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image
from scipy import ndimage

import pipe
from pipe import filters
from pipe.lang import recipes
from pipe.runtime.builds.build import Build
from tests.filters.harness import GREY, RGB, close, f32, noise, real, u8, u16
from tests.tolerances import EXACT

x, y, c = pipe.vars("x y c")


@pytest.fixture
def made(monkeypatch):
    """The Builds and the stages that have been made."""
    found = {Build: [], pipe.Func: []}
    for kind, instances in found.items():

        def init(self, *args, original=kind.__init__, instances=instances, **named):
            instances.append(self)
            original(self, *args, **named)

        monkeypatch.setattr(kind, "__init__", init)
    return found


def least(image, size=3):
    return ndimage.minimum_filter(image, (size, size, 1)[: image.ndim], mode="nearest")


def test_an_array_of_any_size_reuses_the_code_and_defines_nothing(any_target, made):
    def edges(image):
        return (image - filters.erode(image, 5)).realize(target=any_target)

    edges(noise(u8, RGB))
    assert made[pipe.Func] and len(made[Build]) == (any_target != "reference")
    for each in made.values():
        each.clear()
    for shape in [(1, 1, 3), (8, 300, 3), (400, 500, 3)]:
        image = noise(u8, shape, 1)
        EXACT.check(edges(image), image - least(image, 5))
    assert not any(made.values())


def test_a_func_of_your_own_on_filtered_arrays_finds_its_code_on_disk(tmp_path, monkeypatch):
    monkeypatch.setenv("PIPE_CACHE_DIR", str(tmp_path))
    entries = []
    for image in (noise(u8, GREY), noise(u8, (300, 200), 1)):
        mine = pipe.Func("mine")
        mine[x, y] = 255 - filters.erode(image)[x, y]
        EXACT.check(mine.realize(target="cpu"), 255 - least(image))
        entries.append(sorted(tmp_path.rglob("*")))
    assert entries[0] and entries[0] == entries[1]


def test_other_settings_types_and_channels_get_their_own_code():
    for dtype, shape, size in [
        (u8, GREY, 3),
        (u8, GREY, 5),
        (u16, GREY, 3),
        (u8, RGB, 3),
        (u8, (9, 9, 2), 3),
    ]:
        image = noise(dtype, shape)
        EXACT.check(filters.erode(image, size).realize(target="reference"), least(image, size))
    image = noise(u8, GREY)
    assert [(pipe.Buffer(image) * one).realize(target="reference").dtype for one in (1, 1.0)] == [u8, f32]


def test_later_changes_to_the_array_or_a_setting_do_not_reach_the_result():
    image, kernel = noise(f32, GREY), np.ones((3, 3))
    expected, result = ndimage.correlate(image, kernel, mode="nearest"), filters.correlate(image, kernel)
    image[:], kernel[:] = 0, 2
    close(result.realize(target="reference"), expected)
    close(pipe.compile(result, "reference")(), expected)
    assert (filters.correlate(image + 1, kernel).realize(target="reference") == 18).all()


def test_a_func_that_was_changed_is_computed_as_it_now_is():
    image = noise(u8, GREY)
    first = filters.erode(image)
    second = filters.erode(first)
    first[x, 0] = pipe.u8(0)
    expected = least(image)
    expected[0] = 0
    EXACT.check(second.realize(target="reference"), least(expected))
    EXACT.check(filters.erode(filters.erode(image)).realize(target="reference"), least(image, 5))


def test_one_func_used_twice_differs_from_two():
    one, other = (filters.erode(noise(u8, GREY, seed)) for seed in (0, 1))
    assert not (one - one).realize(target="reference").any()
    EXACT.check((one - other).realize(target="reference"), np.asarray(one) - np.asarray(other))


def test_an_array_is_no_argument_of_what_compile_gives():
    logo, photo = noise(u8, (4, 5, 3)), noise(u8, RGB, 1)
    run = pipe.compile(filters.composite(logo, pipe.ImageParam(u8, 3, "photo")), "reference")
    assert [each.name for each in run.inputs] == ["photo"]
    EXACT.check(run(photo)[:4, :5], logo)


def test_a_param_keeps_its_latest_value():
    image, gain = noise(f32, GREY), real("gain", 2)
    result = gain * filters.erode(image)
    gain.set(3)
    EXACT.check(result.realize(target="reference"), 3 * least(image))


def test_a_long_chain_needs_no_recursion():
    result = pipe.Buffer(np.zeros((2, 2), np.int32))
    for _ in range(1100):
        result = result + 1
    assert isinstance(result, recipes.Deferred) and result.width() == 2


def test_a_2d_array_keeps_a_channel_that_a_filter_gives_it():
    assert filters.colour_matrix(noise(u8, GREY), [[1, 0, 0]]).realize(target="reference").shape == (*GREY, 1)


def test_numpy_and_save_take_a_func(tmp_path):
    image, stack = noise(u8, RGB), noise(u16, (5, 6, 7))
    EXACT.check(np.asarray(filters.erode(image)), least(image))
    EXACT.check(np.asarray(filters.erode(image), f32), f32(least(image)))
    assert np.max(filters.erode(image)) == least(image).max()
    pipe.save(tmp_path / "a.png", filters.erode(image))
    EXACT.check(pipe.load(tmp_path / "a.png"), least(image))
    pipe.save(tmp_path / "stack.tif", filters.erode(pipe.Buffer(stack, axes="reversed"), 1))
    EXACT.check(pipe.load(tmp_path / "stack.tif")[..., 0], stack)


def test_a_lazy_array_stays_lazy(tmp_path):
    image = noise(u8, RGB)
    result = filters.erode(da.from_array(image, (10, 30, 3))) + 1
    assert isinstance(result.realize(), da.Array) and result._repr_png_() is None
    pipe.save(tmp_path / "a.zarr", result)
    EXACT.check(pipe.load(tmp_path / "a.zarr"), least(image) + 1)


def test_a_missing_input_is_named():
    result = filters.erode(pipe.ImageParam(u8, 2, "src"))
    assert result._repr_png_() is None
    with pytest.raises(pipe.InputError, match="'src' is missing"):
        np.asarray(result)


def test_a_func_knows_its_size():
    small = filters.resize(noise(u8, RGB), scale=0.5)
    assert (small.width(), small.height(), small.channels()) == (35, 12, 3) and type(small.width()) is int
    src = pipe.ImageParam(u8, 2)
    half, area = filters.pyramid_down(src), pipe.Func()
    area[()] = half.width() * half.height()
    assert pipe.compile(area, "reference")(noise(u8, GREY)) == 35 * 12
    with pytest.raises(pipe.DefinitionError, match="no dimension 2"):
        half.channels()
    with pytest.raises(pipe.DefinitionError, match=r"\.bound\(x, 0, n\)"):
        pipe.lambda_func(x, y, x).width()


@pytest.mark.parametrize(
    ("image", "shown"),
    [
        (noise(u8, (5, 6, 4)), noise(u8, (5, 6, 4))),
        (f32([[0, 0.2, np.nan, 1]]), u8([[0, 51, 0, 255]])),
        (np.int16([[-100, -60, 100]]), u8([[0, 51, 255]])),
        (pipe.Buffer(noise(u8, (5, 6, 7)), axes="reversed"), noise(u8, (5, 6, 7))[2]),
    ],
    ids=["rgba", "float", "signed", "stack"],
)
def test_a_notebook_shows_the_picture(image, shown):
    EXACT.check(np.asarray(Image.open(io.BytesIO(filters.erode(image, 1)._repr_png_()))), shown)


FORMULAS = {
    "sums": (lambda a, b: 2 * a - b / 4 + 1, None),
    "powers": (lambda a, b: -(a**2) + abs(a - b) % 0.25, None),
    "masks": (lambda a, b: ~(a < b) & (a >= 0.5) | (b == 0) ^ (a != 1), None),
    "select": (lambda a, b: pipe.select(a > b, a, 0), lambda a, b: np.where(a > b, a, 0)),
    "casts": (lambda a, b: pipe.u8_sat(300 * a * b) >> 1, lambda a, b: u8((300 * a * b).clip(0, 255)) >> 1),
    "functions": (lambda a, b: pipe.sqrt(pipe.max(a, b)), lambda a, b: np.sqrt(np.maximum(a, b))),
}


@pytest.mark.parametrize("name", FORMULAS)
def test_arithmetic_is_point_by_point(name):
    ours, theirs = FORMULAS[name]
    a, b = noise(f32, RGB), noise(f32, RGB, 1)
    inputs = [pipe.ImageParam(f32, 3), pipe.ImageParam(f32, 3)]
    expected = (theirs or ours)(least(a), b)
    EXACT.check(ours(filters.erode(a), b).realize(target="reference"), expected)
    EXACT.check(pipe.compile(ours(filters.erode(inputs[0]), inputs[1]), "reference")(a, b), expected)


def test_a_difference_of_gaussians_is_an_image_for_the_next_filter(any_target):
    image = noise(f32, GREY)
    blurs = [ndimage.gaussian_filter(image, sigma, mode="nearest") for sigma in (1, 2)]
    result = filters.erode(filters.gaussian(image, 1) - filters.gaussian(image, 2))
    close(result.realize(target=any_target), least(blurs[0] - blurs[1]))


def test_a_2d_image_is_repeated_and_an_array_follows_a_stacks_axes():
    image, stack, mask = noise(f32, RGB), noise(f32, (3, *GREY)), noise(f32, GREY, 1)
    assert_array_equal(filters.erode(image, 1) * mask, image * mask[..., None])
    assert_array_equal(
        stack + filters.erode(pipe.Buffer(stack, axes="reversed"), 1) * mask, stack + stack * mask
    )


def test_operands_that_do_not_fit_are_refused():
    image = filters.erode(noise(f32, RGB))
    with pytest.raises(pipe.InputError, match="different sizes or origins in x"):
        filters.erode(image - noise(f32, (23, 71, 3))).realize()
    with pytest.raises(pipe.DefinitionError, match="1 and 3 dimensions"):
        image * np.ones(3)
    with pytest.raises(pipe.DefinitionError, match=r"index it, as in erode\[x, y\]"):
        x * image
    with pytest.raises(pipe.DefinitionError, match=r"use pipe\.select"):
        bool(image > 0)


def test_funcs_are_still_found_in_lists_and_an_array_is_changed_in_place():
    image = noise(f32, GREY)
    one, other, undefined = filters.erode(image), filters.erode(image), pipe.Func()
    assert [None, undefined, other, one].index(one) == 3 and one != other and {one: 1}[one] == 1
    total = view = np.zeros_like(image)
    total += one
    EXACT.check(view, least(image))
