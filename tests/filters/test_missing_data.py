"""A tap of weight 0 adds nothing, even if its pixel is NaN or infinite."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import pipe
from pipe import filters
from tests.conftest import require
from tests.filters.harness import apply, f32, noise, real

SIDE = 21
ROWS, COLUMNS = np.indices((SIDE, SIDE), f32)


def holed(*channels):
    image = noise(f32, (SIDE, SIDE, *channels))
    image[5, 6], image[12, 3], image[0, 20] = np.nan, np.inf, -np.inf
    return image


def resized(interpolation, **options):
    return lambda src: filters.resize(src, interpolation=interpolation, **options)


IDENTITIES = {
    **{name: resized(name, size=(SIDE, SIDE)) for name in ("area", "bilinear", "cubic", "lanczos")},
    "scale": resized("lanczos", scale=1, antialias=False),
    "warp": lambda src: filters.warp_affine(src, np.eye(3)),
    "cubic_warp": lambda src: filters.warp_affine(src, np.eye(3), None, "cubic"),
    "remap": lambda src: filters.remap(src, COLUMNS, ROWS, mode="mirror"),
    "turns": lambda src: filters.rotate(filters.rotate(src, 90), real("angle", 270), "cubic"),
    "kernel_image": lambda src: filters.convolve(src, pipe.Buffer(np.pad(f32([[1]]), 1))),
    "kernel_of_params": lambda src: filters.convolve_separable(src, [real("side", 0), 1, 0]),
    "gaussian": lambda src: filters.gaussian(src, 0.05, 5),
    "gaussian_of_a_param": lambda src: filters.gaussian(src, real("sigma", 0), 5),
    "unsharp": lambda src: filters.unsharp(src, 1, real("amount", 0)),
    "hidden_foreground": lambda src: filters.composite(np.full((9, 9), np.nan, f32), src, 0),
    "hidden_background": lambda src: filters.composite(src, np.full((SIDE, SIDE), np.nan, f32)),
}


@pytest.mark.parametrize("name", IDENTITIES)
def test_an_identity_changes_nothing(name):
    assert_array_equal(apply(IDENTITIES[name], holed()), holed())


@pytest.mark.parametrize("device", ["opencl", "opengl"])
@pytest.mark.parametrize("name", ["bilinear", "warp", "turns"])
def test_an_identity_changes_nothing_on_a_device(name, device):
    require(device)
    assert_array_equal(apply(IDENTITIES[name], holed(), target=device), holed())


def test_an_infinity_between_pixels_stays_infinite():
    shifted = apply(lambda src: filters.warp_affine(src, [[1, 0, 0.5], [0, 1, 0]]), holed())
    assert_array_equal(np.argwhere(np.isnan(shifted)), [[5, 6], [5, 7]])
    assert_array_equal(np.argwhere(shifted == np.inf), [[12, 3], [12, 4]])


def test_the_zeros_of_a_large_kernel_add_nothing():
    image, kernel = np.zeros((SIDE, SIDE), f32), np.tri(11)
    image[10, 10] = np.nan
    assert_array_equal(np.isnan(apply(lambda src: filters.convolve(src, kernel), image)), np.pad(kernel, 5))


def test_a_colour_matrix_of_params_keeps_channels_apart():
    image = np.dstack([holed(), ROWS, COLUMNS])
    assert_array_equal(
        apply(lambda src: filters.colour_matrix(src, [[real("red", 0), 1, 0]]), image)[..., 0], ROWS
    )


def test_bilateral_keeps_missing_pixels_to_themselves():
    image = holed(3)
    result, is_missing = apply(filters.bilateral, image), ~np.isfinite(image)
    assert_array_equal(result[is_missing], image[is_missing])
    assert np.isfinite(result[~is_missing]).all()


@pytest.mark.parametrize(
    "build",
    [
        lambda src: filters.gamma(src, 2.2),
        lambda src: filters.lut(src, [0, 1]),
        lambda src: filters.lut3d(src, noise(f32, (2, 2, 2, 3))),
        filters.equalise,
    ],
)
def test_a_tone_change_keeps_nan(build):
    assert_array_equal(np.isnan(apply(build, holed(3))), np.isnan(holed(3)))


def test_equalise_counts_only_finite_values():
    image = f32([[np.nan, -np.inf, 10, 20, 90, np.inf]])
    assert_array_equal(apply(filters.equalise, image), [[np.nan, 0, 0, 0.5, 1, 1]])


def test_an_infinite_entry_of_a_table_spares_its_neighbour():
    assert_array_equal(
        apply(lambda src: filters.lut(src, f32([0, 2, np.inf])), f32([[0, 0.5, 1]])), [[0, 2, np.inf]]
    )
