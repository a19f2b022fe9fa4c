"""A setting past its limit is refused before any work is done."""

import numpy as np
import pytest

import pipe
from pipe import filters
from tests.filters.harness import GREY, compiled, f32, noise, real, u8, whole
from tests.tolerances import EXACT

WHOLE = {
    "box": (lambda src, n: filters.box(src, (3, n)), 8191),
    "erode": (filters.erode, 8191),
    "dilate": (filters.dilate, 8191),
    "median": (filters.median, 511),
    "gaussian": (lambda src, n: filters.gaussian(src, size=n), 8191),
    "unsharp": (lambda src, n: filters.unsharp(src, 2, size=n), 8191),
    "bilateral": (lambda src, n: filters.bilateral(src, size=n), 511),
    "resize": (lambda src, n: filters.resize(src, (n, 2)), 1 << 22),
    "warp_affine": (lambda src, n: filters.warp_affine(src, np.eye(3), (2, n)), 1 << 22),
    "pyramid_up": (lambda src, n: filters.pyramid_up(src, (n, 2)), 1 << 22),
    "histogram": (filters.histogram, 1 << 24),
}
REAL = {
    "sigma": (filters.gaussian, 1000),
    "sigma_y": (lambda src, n: filters.unsharp(src, (1, n)), 1000),
    "sigma_space": (lambda src, n: filters.bilateral(src, 9, n), 170),
    "scale": (lambda src, n: filters.resize(src, scale=n), 10_000),
    "shrink": (lambda src, n: filters.resize(src, scale=1 / n), 10_000),
}


@pytest.mark.parametrize("name", WHOLE | REAL)
def test_a_number_is_refused_at_once_and_a_param_at_the_call(name):
    (build, most), image = (WHOLE | REAL)[name], noise(u8, GREY)
    assert build(image, most).defined()
    param = whole("n", 3) if name in WHOLE else real("n", 3)
    run = compiled(lambda src: build(src, param), image)
    for value in (most + 2, 10**8 + 1):
        with pytest.raises(pipe.LimitError, match="must be at most"):
            build(image, value)
        with pytest.raises(pipe.LimitError, match="must be at most"):
            run(image, n=value)


@pytest.mark.parametrize(
    "call",
    [
        lambda src: filters.gaussian(src, 1e300),
        lambda src: filters.convolve(src, np.broadcast_to(1.0, (10**5, 10**5))),
        lambda src: filters.convolve(src, pipe.Buffer(np.ones((513, 512), f32))).realize(),
        lambda src: filters.convolve_separable(src, [1] * 8192),
        lambda src: filters.erode(src, np.broadcast_to(True, (10**5, 10**5))),
        lambda src: filters.colour_matrix(src, np.ones((10**4, 3))),
        lambda src: filters.laplacian_pyramid(src, 10**6),
    ],
)
def test_tables_and_levels_have_limits(call):
    with pytest.raises(pipe.LimitError):
        call(noise(u8, GREY))


def test_a_size_allows_any_sigma():
    image = noise(u8, GREY)
    flat = filters.gaussian(image, 1e8, (1, 1)).realize(target="reference")
    EXACT.check(flat, image)
