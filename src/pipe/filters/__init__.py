"""Ready stages, written in the language, so they fuse with each other and with your Funcs on any target.

Each takes an ImageParam, a Buffer, an array or a Func with bounds, and gives a Func with bounds. `mode` says
what lies beyond the edges, by SciPy's names: "nearest", "reflect", "mirror", "wrap" or "constant" (`cval`).
"""

from pipe.filters.colour import colour_matrix, grey, hsv_to_rgb, rgb_to_hsv, rgb_to_ycbcr, ycbcr_to_rgb
from pipe.filters.compositing import composite, flatten
from pipe.filters.contours import canny
from pipe.filters.contrast import clahe
from pipe.filters.distances import distance_transform
from pipe.filters.linear import box, convolve, convolve_separable, correlate, sobel
from pipe.filters.medians import median
from pipe.filters.morphology import closing, dilate, erode, opening
from pipe.filters.pyramids import (
    collapse_pyramid,
    gaussian_pyramid,
    laplacian_pyramid,
    pyramid_down,
    pyramid_up,
)
from pipe.filters.resizing import resize
from pipe.filters.smoothing import bilateral, gaussian, unsharp
from pipe.filters.statistics import equalise, histogram, integral
from pipe.filters.tones import gamma, linear_to_srgb, lut, lut3d, srgb_to_linear, threshold
from pipe.filters.warps import remap, rotate, warp_affine, warp_perspective
from pipe.filters.yuv import i420_to_rgb, nv12_to_rgb, rgb_to_i420, rgb_to_nv12

color_matrix, equalize, gray = colour_matrix, equalise, grey

__all__ = [
    "bilateral",
    "box",
    "canny",
    "clahe",
    "closing",
    "collapse_pyramid",
    "color_matrix",
    "colour_matrix",
    "composite",
    "convolve",
    "convolve_separable",
    "correlate",
    "dilate",
    "distance_transform",
    "equalise",
    "equalize",
    "erode",
    "flatten",
    "gamma",
    "gaussian",
    "gaussian_pyramid",
    "gray",
    "grey",
    "histogram",
    "hsv_to_rgb",
    "i420_to_rgb",
    "integral",
    "laplacian_pyramid",
    "linear_to_srgb",
    "lut",
    "lut3d",
    "median",
    "nv12_to_rgb",
    "opening",
    "pyramid_down",
    "pyramid_up",
    "remap",
    "resize",
    "rgb_to_hsv",
    "rgb_to_i420",
    "rgb_to_nv12",
    "rgb_to_ycbcr",
    "rotate",
    "sobel",
    "srgb_to_linear",
    "threshold",
    "unsharp",
    "warp_affine",
    "warp_perspective",
    "ycbcr_to_rgb",
]
