"""The cases on a volume of 16 bits, beside SciPy."""

from functools import cache

import numpy as np
from scipy import ndimage
from skimage import morphology

from pipe import filters
from tests.tolerances import FILTER_BENCHMARK, ONE_STEP

from ..images import Size, photo
from . import Case

EDGE = {"mode": "nearest"}


def _steepness(volume: np.ndarray, out) -> np.ndarray:
    return ndimage.generic_gradient_magnitude(
        volume, ndimage.sobel, np.float32 if out is None else out, **EDGE
    )


def volumes(size: Size, depth: int) -> dict[str, Case]:
    @cache
    def volume() -> np.ndarray:
        plane = np.uint16(photo(size)[..., 1]) * 16
        return np.stack([np.roll(plane, (z, 2 * z), (0, 1)) for z in range(depth)])

    kernel, ball = np.random.default_rng(0).random((3, 3, 3)) / 14, morphology.ball(2)
    turn = np.array([[0.95, 0.2, 0.05, -20], [-0.2, 0.95, 0.1, 30], [0.02, -0.1, 1, 10]])
    # SciPy rounds down after each pass of a separable filter, so these are compared as floats.
    floats = FILTER_BENCHMARK["counts"]
    return {
        "gaussian": Case(
            volume,
            lambda s: filters.gaussian(s, (2, 2, 1), type=np.float32),
            lambda a, out: ndimage.gaussian_filter(
                a, (1, 2, 2), output=np.float32 if out is None else out, **EDGE
            ),
            floats,
        ),
        "box": Case(
            volume,
            lambda s: filters.box(s, (9, 9, 9), type=np.float32),
            lambda a, out: ndimage.uniform_filter(a, 9, np.float32 if out is None else out, **EDGE),
            floats,
        ),
        "convolve": Case(
            volume,
            lambda s: filters.convolve(s, kernel),
            lambda a, out: ndimage.convolve(a, kernel, out, **EDGE),
            ONE_STEP,
        ),
        "sobel": Case(
            volume, lambda s: filters.sobel(s, scale=(1, 1, 1), type=np.float32), _steepness, floats
        ),
        "median": Case(
            volume,
            lambda s: filters.median(s, (3, 3, 3)),
            lambda a, out: ndimage.median_filter(a, 3, output=out, **EDGE),
        ),
        "erode": Case(
            volume,
            lambda s: filters.erode(s, (9, 9, 9)),
            lambda a, out: ndimage.minimum_filter(a, 9, output=out, **EDGE),
        ),
        "dilate by a ball": Case(
            volume,
            lambda s: filters.dilate(s, ball),
            lambda a, out: ndimage.maximum_filter(a, footprint=ball, output=out, **EDGE),
        ),
        "opening": Case(
            volume,
            lambda s: filters.opening(s, (5, 5, 5)),
            lambda a, out: ndimage.grey_opening(a, 5, output=out, **EDGE),
        ),
        "resize": Case(
            volume,
            lambda s: filters.resize(s, scale=(0.75, 0.75, 1.5), antialias=False),
            lambda a, out: ndimage.zoom(a, (1.5, 0.75, 0.75), out, 1, grid_mode=True, **EDGE),
            ONE_STEP,
        ),
        "warp_affine": Case(
            volume,
            lambda s: filters.warp_affine(s, turn, inverse=True),
            lambda a, out: ndimage.affine_transform(
                a, turn[::-1, 2::-1], turn[::-1, 3], None, out, 1, "grid-constant"
            ),
            ONE_STEP,
        ),
    }
