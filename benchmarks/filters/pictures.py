"""The cases on one picture, beside OpenCV, or SciPy where OpenCV has no such filter."""

from functools import cache

import cv2
import numpy as np
from scipy import ndimage
from skimage import morphology

from pipe import filters
from tests.tolerances import EXACT, FILTER_BENCHMARK, ONE_STEP

from ..everyday_filters import GAMMA, GAMMA_TABLE, SATURATE
from ..images import Size, photo, unit
from . import Case

EDGE = {"borderType": cv2.BORDER_REPLICATE}
FLOATS, PLACES = FILTER_BENCHMARK["floats"], FILTER_BENCHMARK["places"]


class Pictures:
    """The inputs, each made when it is first needed."""

    def __init__(self, size: Size) -> None:
        self.rgb = cache(lambda: photo(size))
        self.grey = cache(lambda: cv2.cvtColor(self.rgb(), cv2.COLOR_RGB2GRAY))
        self.float = cache(lambda: unit(self.grey()))
        self.rgba = cache(lambda: np.dstack([self.rgb(), self.grey()[::-1]]))
        self.mask = cache(lambda: np.uint8(cv2.blur(self.grey(), (9, 9)) > 60))
        self.yuv = cache(lambda: cv2.cvtColor(self.rgb(), cv2.COLOR_RGB2YUV_I420))
        self.blocks = cache(lambda: self.rgb()[::2, ::2].repeat(2, 0).repeat(2, 1))


def _window_cases(kind: str, image) -> dict[str, Case]:
    near, cases = FLOATS if kind == "float" else ONE_STEP, {}
    for n in (3, 9, 31, 101, 201):
        square = np.ones((n, n), np.uint8)
        cases[f"box {n}"] = Case(
            image,
            lambda s, n=n: filters.box(s, n),
            lambda a, out, n=n: cv2.blur(a, (n, n), out, **EDGE),
            near,
        )
        for name, peer in (("erode", cv2.erode), ("dilate", cv2.dilate)):
            cases[f"{name} {n}"] = Case(
                image,
                lambda s, n=n, name=name: getattr(filters, name)(s, n),
                lambda a, out, peer=peer, square=square: peer(a, square, out),
            )
    for n in (3, 5) if kind == "float" else (3, 5, 9, 11, 21, 31, 51):  # OpenCV takes no more for floats.
        cases[f"median {n}"] = Case(
            image, lambda s, n=n: filters.median(s, n), lambda a, out, n=n: cv2.medianBlur(a, n, out)
        )
    for n in (3, 7, 15, 31, 63):
        kernel = np.random.default_rng(n).random((n, n), np.float32)
        kernel /= kernel.sum()
        cases[f"correlate {n}"] = Case(
            image,
            lambda s, kernel=kernel: filters.correlate(s, kernel),
            lambda a, out, kernel=kernel: cv2.filter2D(a, -1, kernel, out, **EDGE),
            near,
        )
    for sigma in (1, 3, 8, 20, 50):
        side = 6 * sigma + 1

        def in_floats(a, sigma=sigma, side=side):  # Past 49 taps, weights in 256ths are too coarse.
            return np.uint8(cv2.GaussianBlur(np.float32(a), (side, side), sigma, **EDGE) + 0.5)

        cases[f"gaussian {sigma}"] = Case(
            image,
            lambda s, sigma=sigma: filters.gaussian(s, sigma),
            lambda a, out, sigma=sigma: cv2.GaussianBlur(a, (0, 0), sigma, out, **EDGE),
            near,
            in_floats if kind != "float" and side > 49 else None,
        )
    return {f"{name} {kind}": case for name, case in cases.items()}


def windows(size: Size) -> dict[str, Case]:
    pictures = Pictures(size)
    cases = {}
    for kind in ("grey", "rgb", "float"):
        cases |= _window_cases(kind, getattr(pictures, kind))
    return dict(sorted(cases.items(), key=lambda item: item[0].split()[0]))


def _colours(code: int):
    return lambda a, out: cv2.cvtColor(a, code, out)


def _as_nv12(frame: np.ndarray) -> np.ndarray:
    luma, chroma = np.split(frame, [len(frame) // 3 * 2])
    return np.vstack([luma, cv2.merge(chroma.reshape(2, len(chroma), -1)).reshape(chroma.shape)])


def _over(colours: np.ndarray, alpha: np.ndarray, behind: np.ndarray, out) -> np.ndarray:
    weight = cv2.multiply(alpha, 1 / 255, dtype=cv2.CV_32F)
    return cv2.blendLinear(colours, behind, weight, cv2.subtract(1.0, weight), out)


def _sobel(a, out):
    across, down = (cv2.Sobel(a, cv2.CV_32F, *order, **EDGE) for order in ((1, 0), (0, 1)))
    return cv2.convertScaleAbs(cv2.magnitude(across, down, across), out)


def _through_cube(cube: np.ndarray):
    def look_up(a, _):
        places = np.moveaxis(a, -1, 0) * np.float32((len(cube) - 1) / 255)
        return np.uint8(
            np.dstack(
                [ndimage.map_coordinates(cube[..., k], places, order=1, mode="nearest") for k in range(3)]
            )
            * 255
            + 0.5
        )

    return look_up


def others(size: Size) -> dict[str, Case]:
    p, (width, height) = Pictures(size), size
    disc, line = morphology.disk(15), np.float32([1, 2, 3, 4, 3, 2, 1]) / 16
    turn = cv2.getRotationMatrix2D(((width - 1) / 2, (height - 1) / 2), 17, 1)
    tilt = np.array([[0.9, 0.1, 20], [-0.05, 1.1, 5], [2e-5, 5e-5, 1]])
    rows, columns = np.indices((height, width), np.float32)
    maps = columns + 5 * np.sin(rows / 40), rows + 5 * np.cos(columns / 40)
    cube = np.random.default_rng(0).random((17, 17, 17, 3), np.float32)
    linear = np.float32(
        np.where((v := np.arange(256) / 255) <= 0.04045, v / 12.92, ((v + 0.055) / 1.055) ** 2.4)
    )
    white, clahe = np.full((height, width, 3), 255, np.uint8), cv2.createCLAHE(3)

    def resized(name: str, scale: float, code: int) -> Case:
        return Case(
            p.rgb,
            lambda s: filters.resize(s, scale=scale, interpolation=name, antialias=False),
            lambda a, out: cv2.resize(a, None, out, scale, scale, code),
            ONE_STEP,
        )

    return {
        "convolve_separable": Case(
            p.rgb,
            lambda s: filters.convolve_separable(s, line),
            lambda a, out: cv2.sepFilter2D(a, -1, line, line, out, **EDGE),
            ONE_STEP,
        ),
        "unsharp": Case(
            p.rgb,
            lambda s: filters.unsharp(s, 2),
            lambda a, out: cv2.addWeighted(a, 2, cv2.GaussianBlur(a, (0, 0), 2, out, **EDGE), -1, 0, out),
        ),
        "sobel": Case(p.grey, filters.sobel, _sobel, ONE_STEP),
        "bilateral": Case(
            p.rgb,
            lambda s: filters.bilateral(s, 25, 2),
            lambda a, out: cv2.bilateralFilter(a, 0, 25, 2, out, **EDGE),
            ONE_STEP,
        ),
        "erode by a disc": Case(
            p.grey, lambda s: filters.erode(s, disc), lambda a, out: cv2.erode(a, disc, out, **EDGE)
        ),
        "opening": Case(
            p.grey,
            lambda s: filters.opening(s, 5),
            lambda a, out: cv2.morphologyEx(a, cv2.MORPH_OPEN, np.ones((5, 5), np.uint8), out),
        ),
        "closing by a disc": Case(
            p.grey,
            lambda s: filters.closing(s, disc),
            lambda a, out: cv2.morphologyEx(a, cv2.MORPH_CLOSE, disc, out, **EDGE),
        ),
        "resize area": resized("area", 0.3, cv2.INTER_AREA),
        "resize bilinear": resized("bilinear", 0.7, cv2.INTER_LINEAR),
        "resize cubic": resized("cubic", 2, cv2.INTER_CUBIC),
        "resize lanczos": resized("lanczos", 1.5, cv2.INTER_LANCZOS4),
        "rotate": Case(
            p.rgb,
            lambda s: filters.rotate(s, 17),
            lambda a, out: cv2.warpAffine(a, turn, size, out),
            ONE_STEP,
        ),
        "warp_affine": Case(
            p.float,
            lambda s: filters.warp_affine(s, tilt[:2]),
            lambda a, out: cv2.warpAffine(a, tilt[:2], size, out),
            PLACES,
        ),
        "warp_perspective": Case(
            p.rgb,
            lambda s: filters.warp_perspective(s, tilt),
            lambda a, out: cv2.warpPerspective(a, tilt, size, out),
            ONE_STEP,
        ),
        "remap": Case(
            p.rgb,
            lambda s: filters.remap(s, *maps),
            lambda a, out: cv2.remap(a, *maps, cv2.INTER_LINEAR, out),
            ONE_STEP,
        ),
        "grey": Case(p.rgb, filters.grey, _colours(cv2.COLOR_RGB2GRAY)),
        "srgb_to_linear": Case(p.rgb, filters.srgb_to_linear, lambda a, out: cv2.LUT(a, linear, out), FLOATS),
        "gamma": Case(
            p.rgb, lambda s: filters.gamma(s, GAMMA), lambda a, out: cv2.LUT(a, GAMMA_TABLE, out), ONE_STEP
        ),
        "rgb_to_hsv": Case(
            p.rgb, filters.rgb_to_hsv, _colours(cv2.COLOR_RGB2HSV_FULL), FILTER_BENCHMARK["hues"]
        ),
        "hsv_to_rgb": Case(
            p.rgb,
            filters.hsv_to_rgb,
            _colours(cv2.COLOR_HSV2RGB_FULL),
            ONE_STEP,
            lambda a: np.uint8(
                255 * cv2.cvtColor(a * np.float32([360 / 256, 1 / 255, 1 / 255]), cv2.COLOR_HSV2RGB) + 0.5
            ),
        ),
        "rgb_to_ycbcr": Case(
            p.rgb,
            filters.rgb_to_ycbcr,
            _colours(cv2.COLOR_RGB2YCrCb),
            ONE_STEP,
            lambda a: cv2.cvtColor(a, cv2.COLOR_RGB2YCrCb)[..., [0, 2, 1]],
        ),
        "ycbcr_to_rgb": Case(
            p.rgb,
            filters.ycbcr_to_rgb,
            _colours(cv2.COLOR_YCrCb2RGB),
            ONE_STEP,
            lambda a: cv2.cvtColor(a[..., [0, 2, 1]], cv2.COLOR_YCrCb2RGB),
        ),
        "nv12_to_rgb": Case(
            lambda: _as_nv12(p.yuv()), filters.nv12_to_rgb, _colours(cv2.COLOR_YUV2RGB_NV12), ONE_STEP
        ),
        "i420_to_rgb": Case(p.yuv, filters.i420_to_rgb, _colours(cv2.COLOR_YUV2RGB_I420), ONE_STEP),
        "rgb_to_i420": Case(p.blocks, filters.rgb_to_i420, _colours(cv2.COLOR_RGB2YUV_I420), ONE_STEP),
        "rgb_to_nv12": Case(
            p.blocks,
            filters.rgb_to_nv12,
            lambda a, _: _as_nv12(cv2.cvtColor(a, cv2.COLOR_RGB2YUV_I420)),
            ONE_STEP,
        ),
        "colour_matrix": Case(
            p.rgb,
            lambda s: filters.colour_matrix(s, SATURATE),
            lambda a, out: cv2.transform(a, SATURATE, out),
            ONE_STEP,
        ),
        "lut": Case(
            p.rgb, lambda s: filters.lut(s, GAMMA_TABLE), lambda a, out: cv2.LUT(a, GAMMA_TABLE, out)
        ),
        "lut3d": Case(p.rgb, lambda s: filters.lut3d(s, cube), _through_cube(cube), ONE_STEP),
        "composite": Case(
            p.rgba,
            lambda s: filters.composite(s, p.blocks()),
            lambda a, out: _over(
                cv2.cvtColor(a, cv2.COLOR_RGBA2RGB), cv2.extractChannel(a, 3), p.blocks(), out
            ),
            ONE_STEP,
        ),
        "flatten": Case(
            p.rgba,
            filters.flatten,
            lambda a, out: _over(cv2.cvtColor(a, cv2.COLOR_RGBA2RGB), cv2.extractChannel(a, 3), white, out),
            ONE_STEP,
        ),
        "threshold": Case(
            p.grey,
            lambda s: filters.threshold(s, 100),
            lambda a, out: cv2.threshold(a, 100, 255, cv2.THRESH_BINARY, out)[1],
        ),
        "otsu": Case(
            p.grey,
            lambda s: filters.threshold(s, "otsu"),
            lambda a, out: cv2.threshold(a, 0, 255, cv2.THRESH_OTSU, out)[1],
        ),
        "histogram": Case(
            p.grey,
            filters.histogram,
            lambda a, _: np.uint32(cv2.calcHist([a], [0], None, [256], [0, 256])).ravel(),
        ),
        "equalise": Case(p.grey, filters.equalise, cv2.equalizeHist, ONE_STEP),
        "clahe": Case(p.grey, lambda s: filters.clahe(s, 3), clahe.apply, ONE_STEP),
        "integral": Case(
            p.grey,
            lambda s: filters.integral(s, type=np.int32),
            cv2.integral,
            EXACT,
            lambda a: cv2.integral(a)[1:, 1:],
        ),
        "pyramid_down": Case(p.rgb, lambda s: filters.pyramid_down(s, mode="mirror"), cv2.pyrDown),
        "pyramid_up": Case(
            p.rgb,
            filters.pyramid_up,
            cv2.pyrUp,
            EXACT,
            lambda a: cv2.pyrUp(np.pad(a, ((1, 1), (1, 1), (0, 0)), "edge"))[2:-2, 2:-2],
        ),
        "canny": Case(p.grey, lambda s: filters.canny(s, 30, 90), lambda a, out: cv2.Canny(a, 30, 90, out)),
        "distance_transform": Case(
            p.mask,
            filters.distance_transform,
            lambda a, out: cv2.distanceTransform(a, cv2.DIST_L2, cv2.DIST_MASK_PRECISE, out),
            FILTER_BENCHMARK["distances"],
        ),
    }
