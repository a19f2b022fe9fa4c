"""The second set of examples: each does what it says, and gives the same result everywhere."""

from functools import cache

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image

import pipe
from benchmarks import workloads
from tests.tolerances import ONE_STEP, SECOND_SET

SIZES = {"raw_camera": (101, 93), "lens_blur": (37, 29), "guided_upsampling": (139, 45)}
# A corner of each layer, and few depths, keep the reference quick.
KEYWORDS = {
    "conv_layer": {"size": [128, 7, 3, 1]},
    "separable_layer": {"size": [16, 19, 5, 2]},
    "lens_blur": {"depths": 6, "focus": 1, "aperture": 1.0},
}


def inputs(name):
    return workloads.inputs(name, SIZES.get(name, (67, 45)))


def compiled(name, target):
    return pipe.compile(workloads.load(name, pipe), target, axes=workloads.axes(name))


@cache
def reference(name):
    return compiled(name, "reference")(*inputs(name), **KEYWORDS.get(name, {}))


@pytest.mark.parametrize("name", SECOND_SET)
def test_target_agrees_with_reference(name, target):
    run = compiled(name, target)
    SECOND_SET[name].check(run(*inputs(name), **KEYWORDS.get(name, {})), reference(name))
    assert target in run.placement.values() and reference(name).min() < reference(name).max()


def test_raw_camera_keeps_a_flat_colour_and_drops_a_hot_pixel():
    raw = np.tile(np.array([[300, 400], [200, 300]], np.uint16), (28, 20))
    raw[27, 19] = 1023
    linear = np.array([[410, -118, -36], [-62, 382, -64], [-10, -128, 394]]) @ [400, 300, 200] / 256
    expected = np.uint8(255 * ((linear - 25) / 998) ** (1 / 2.2) + 0.5)
    ONE_STEP.check(compiled("raw_camera", "reference")(raw), np.tile(expected, (8, 8, 1)))


def test_lens_blur_blurs_only_what_is_out_of_focus():
    left = np.random.default_rng(0).integers(0, 256, (24, 48, 3), np.uint8)
    run, right = compiled("lens_blur", "reference"), np.roll(left, 2, 1)
    sharp, blurred = (run(left, right, depths=6, focus=focus, aperture=1.0) for focus in (1, 5))
    SECOND_SET["lens_blur"].check(sharp, left / np.float32(255))
    assert blurred.std() < sharp.std() / 2


def test_guided_upsampling_learns_an_affine_edit():
    before, src = (np.random.default_rng(0).random((side, side, 3), np.float32) for side in (32, 64))
    after, expected = (0.7 * image[..., ::-1] + 0.1 for image in (before, src))
    assert np.abs(compiled("guided_upsampling", "reference")(before, after, src) - expected).mean() < 0.01


@pytest.mark.parametrize(("name", "side"), [("shrink", 16), ("enlarge", 256)])
def test_resizing_is_pillows_away_from_the_edges(name, side):
    image = np.random.default_rng(0).integers(0, 256, (64, 64, 1), np.uint8)
    floats = Image.fromarray(np.float32(image[..., 0])).resize((side, side), Image.Resampling.BICUBIC)
    expected, inner = np.uint8(np.clip(floats, 0, 255) + 0.5), slice(side // 8, -side // 8)
    ONE_STEP.check(compiled(name, "reference")(image)[inner, inner, 0], expected[inner, inner])


def test_the_products_are_numpys():
    SECOND_SET["matmul"].check(reference("matmul"), np.matmul(*inputs("matmul")))

    src, weights, bias = inputs("conv_layer")
    windows = sliding_window_view(src[:1, :5, :9], (3, 3), (1, 2))
    expected = np.einsum("nyxcji,cjio->nyxo", windows, weights) + bias
    SECOND_SET["conv_layer"].check(reference("conv_layer"), expected.clip(0))

    src, spatial, mixing, bias = inputs("separable_layer")
    windows = sliding_window_view(np.pad(src, [(0, 0), (1, 1), (1, 1), (0, 0)]), (3, 3), (1, 2))[:2, :5, :19]
    expected = np.einsum("nyxcji,jic->nyxc", windows, spatial) @ mixing + bias
    SECOND_SET["separable_layer"].check(reference("separable_layer"), expected.clip(0))
