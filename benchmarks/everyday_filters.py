"""The ten everyday filters, each as pipe and OpenCV spell it. OpenCV's intermediates are preallocated too."""

from collections.abc import Callable
from dataclasses import dataclass

import cv2
import numpy as np

import pipe
from pipe import filters
from tests.tolerances import EXACT, ONE_STEP, Tolerance

REPEAT = cv2.BORDER_REPLICATE
ANGLE = 17
SHARPEN = np.array([[0, -1, 0], [-1, 5, -1], [0, -1, 0]], np.float32)
SATURATE = np.array([[1.28, -0.23, -0.05], [-0.12, 1.17, -0.05], [-0.12, -0.23, 1.35]], np.float32)
GAMMA = 1 / 2.2
GAMMA_TABLE = np.rint(255 * np.linspace(0, 1, 256) ** GAMMA).astype(np.uint8)

Call = Callable[[], object]


@dataclass(frozen=True)
class Everyday:
    ours: Callable[[pipe.ImageParam], pipe.Func]
    theirs: Callable[[np.ndarray, np.ndarray], Call]
    """Of the image and the result's array."""
    tolerance: Tolerance = EXACT
    races_a_copy: bool = False


def _one_call(function: Callable[..., object], *args: object, **options: object):
    return lambda image, out: lambda: function(image, *args, dst=out, **options)


def _halve(image, out):
    return lambda: cv2.resize(image, None, out, 0.5, 0.5, cv2.INTER_AREA)


def _rotate(image, out):
    height, width = image.shape[:2]
    matrix = cv2.getRotationMatrix2D(((width - 1) / 2, (height - 1) / 2), ANGLE, 1)
    return lambda: cv2.warpAffine(image, matrix, (width, height), out)


def _sobel(image, out):
    across, down = (np.empty(image.shape, np.float32) for _ in range(2))

    def call():
        cv2.Sobel(image, cv2.CV_32F, 1, 0, across, borderType=REPEAT)
        cv2.Sobel(image, cv2.CV_32F, 0, 1, down, borderType=REPEAT)
        cv2.convertScaleAbs(cv2.magnitude(across, down, across), out)

    return call


def graded(src):
    """The chain before its gamma."""
    return filters.colour_matrix(filters.convolve(filters.gaussian(src, size=5), SHARPEN), SATURATE)


def opencv_graded(image, out, spare):
    cv2.GaussianBlur(image, (5, 5), 0, out, borderType=REPEAT)
    cv2.filter2D(out, -1, SHARPEN, spare, borderType=REPEAT)
    return cv2.transform(spare, SATURATE, out)


def _chain(image, out):
    spare = np.empty_like(image)
    return lambda: cv2.LUT(opencv_graded(image, out, spare), GAMMA_TABLE, out)


FILTERS = {
    "box": Everyday(filters.box, _one_call(cv2.blur, (3, 3), borderType=REPEAT), races_a_copy=True),
    "gaussian": Everyday(
        lambda src: filters.gaussian(src, size=5), _one_call(cv2.GaussianBlur, (5, 5), 0, borderType=REPEAT)
    ),
    "median": Everyday(filters.median, _one_call(cv2.medianBlur, 3)),
    "dilate": Everyday(lambda src: filters.dilate(src, 5), _one_call(cv2.dilate, np.ones((5, 5), np.uint8))),
    "grey": Everyday(filters.grey, _one_call(cv2.cvtColor, cv2.COLOR_RGB2GRAY), races_a_copy=True),
    "halve": Everyday(lambda src: filters.resize(src, scale=0.5, interpolation="area"), _halve),
    "rotate": Everyday(lambda src: filters.rotate(src, ANGLE), _rotate, ONE_STEP),
    "sobel": Everyday(filters.sobel, _sobel, ONE_STEP),
    "table": Everyday(
        lambda src: filters.lut(src, GAMMA_TABLE), _one_call(cv2.LUT, GAMMA_TABLE), races_a_copy=True
    ),
    "chain": Everyday(lambda src: filters.gamma(graded(src), GAMMA), _chain),
}
