"""NumPy's error handling and print options belong to the user's process, and change no filter."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from pipe import filters
from tests.filters.harness import apply, f32, noise, real, u8
from tests.filters.test_together import EVERY

TINY, HUGE = 1e-310, 1e308
EXTREME = {
    "narrow_gaussian": lambda src: filters.gaussian(src, 0.01, 5),
    "gaussian_with_faint_ends": lambda src: filters.gaussian(src, (1, 0.7), (77, 3)),
    "narrow_unsharp": lambda src: filters.unsharp(src, 0.01, TINY, size=5),
    "narrow_bilateral": lambda src: filters.bilateral(src, TINY, TINY),
    "faint_kernel": lambda src: filters.convolve(src, np.pad(np.full((8, 8), TINY), 1) + np.eye(10) / 10),
    "faint_kernels": lambda src: filters.convolve_separable(src, [TINY, 1e-200]),
    "huge_kernel": lambda src: filters.convolve(src, np.full((8, 8), HUGE)),
    "huge_matrix": lambda src: filters.colour_matrix(src, [[HUGE, TINY, 0]], TINY),
    "faint_table": lambda src: filters.lut(src, [TINY, 0.5, HUGE]),
    "narrow_histogram": lambda src: filters.histogram(src, 7, (0, TINY)),
    "wide_histogram": lambda src: filters.histogram(src, 7, (0, HUGE)),
    "faint_shear": lambda src: filters.warp_affine(src, [[real("a", 1), f32(1e-30), 0], [f32(1e-30), 1, 0]]),
    "slight_turn": lambda src: filters.rotate(src, TINY, cval=TINY),
    "faint_level": lambda src: filters.threshold(src, TINY),
}
ODD_PRINTING = {"legacy": "1.13", "precision": 1, "threshold": 2, "formatter": {"all": lambda _: "?"}}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", EVERY | EXTREME)
def test_every_filter_defines_and_runs_alike(name):
    for dtype in [u8] if name == "equalise" else [u8, f32]:  # The reference is slow over 65536 levels.
        build, image = (EVERY | EXTREME)[name], noise(dtype, (5, 6, 3))
        with np.errstate(all="raise"), np.printoptions(**ODD_PRINTING):
            actual = build(image).realize(target="reference")
        assert_array_equal(actual, build(image).realize(target="reference"))


@pytest.mark.parametrize("name", ["gaussian_with_faint_ends", "equalise", "resize"])
def test_compiled_code_gives_the_same(name):
    build, image = (EVERY | EXTREME)[name], noise(f32, (5, 6, 3))
    with np.errstate(all="raise"), np.printoptions(**ODD_PRINTING):
        actual = apply(build, image)
    assert_array_equal(actual, apply(build, image))
