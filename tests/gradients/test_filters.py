"""`torch.autograd.gradcheck` on the float forms of the filters, through their images and their settings."""

import numpy as np
import pytest

import pipe
from pipe import filters

RGB, GREY = (6, 8, 3), (6, 8)
CASES = {
    "bilateral": (lambda a, p: filters.bilateral(a, p, 1 + p, 3), RGB),
    "box": (lambda a, p: filters.box(a, (9, 2), mode="constant", cval=p), GREY),
    "closing": (lambda a, p: filters.closing(a, 2), GREY),
    "collapse_pyramid": (lambda a, b, p: filters.collapse_pyramid([a, b]), GREY, (3, 4)),
    "colour_matrix": (lambda a, p: filters.colour_matrix(a, [[p, 1, 0], [0, 2, p], [1, 1, 1]], p), RGB),
    "composite": (lambda a, b, p: filters.composite(a, b, p, alpha=True), (6, 8, 4), (6, 8, 4)),
    "convolve": (lambda a, k, p: filters.convolve(a, k, mode="reflect"), GREY, (3, 2)),
    "convolve_separable": (lambda a, p: filters.convolve_separable(a, [1, p, 3], mode="wrap"), GREY),
    "correlate": (lambda a, p: filters.correlate(a, np.arange(64.0).reshape(8, 8)), GREY),
    "dilate": (lambda a, p: filters.dilate(a, footprint=[[0, 1, 1], [1, 1, 0]]), GREY),
    "erode": (lambda a, p: filters.erode(a, 5), GREY),
    "flatten": (lambda a, p: filters.flatten(a, p, alpha=True), (6, 8, 4)),
    "gamma": (lambda a, p: filters.gamma(a, p), RGB),
    "gaussian": (lambda a, p: filters.gaussian(a, p, alpha=True), (6, 8, 4)),
    "gaussian_pyramid": (lambda a, p: filters.gaussian_pyramid(a, 3, mode="mirror"), (7, 9)),
    "grey": (lambda a, p: filters.grey(a), RGB),
    "hsv_to_rgb": (lambda a, p: filters.hsv_to_rgb(a), RGB),
    "integral": (lambda a, p: filters.integral(a), RGB),
    "laplacian_pyramid": (lambda a, p: filters.laplacian_pyramid(a, 3), (7, 9)),
    "linear_to_srgb": (lambda a, p: filters.linear_to_srgb(a), RGB),
    "lut": (lambda a, table, p: filters.lut(a, table), RGB, (5,)),
    "lut3d": (lambda a, table, p: filters.lut3d(a, table), RGB, (2, 2, 2, 3)),
    "median": (lambda a, p: filters.median(a, 3), GREY),
    "median, wide": (lambda a, p: filters.median(a, 11), GREY),
    "opening": (lambda a, p: filters.opening(a, 2), GREY),
    "pyramid_down": (lambda a, p: filters.pyramid_down(a), GREY),
    "pyramid_up": (lambda a, p: filters.pyramid_up(a), GREY),
    "remap": (lambda a, u, v, p: filters.remap(a, u, v, "cubic", mode="nearest"), RGB, (3, 4), (3, 4)),
    "resize": (lambda a, p: filters.resize(a, (5, 11)), GREY),
    "resize, by area": (lambda a, p: filters.resize(a, (3, 4), interpolation="area"), GREY),
    "resize, cubic": (lambda a, p: filters.resize(a, scale=1.7, interpolation="cubic"), GREY),
    "resize, nearest": (lambda a, p: filters.resize(a, (13, 4), interpolation="nearest"), GREY),
    "rgb_to_hsv": (lambda a, p: filters.rgb_to_hsv(a), RGB),
    "rgb_to_ycbcr": (lambda a, p: filters.rgb_to_ycbcr(a), RGB),
    "rotate": (lambda a, p: filters.rotate(a, 40 * p), GREY),
    "sobel": (lambda a, p: filters.sobel(a, scale=p), GREY),
    "srgb_to_linear": (lambda a, p: filters.srgb_to_linear(a), RGB),
    "threshold": (lambda a, p: filters.threshold(a, p), GREY),
    "unsharp": (lambda a, p: filters.unsharp(a, 1, p), GREY),
    "warp_affine": (lambda a, m, p: filters.warp_affine(a, m, inverse=True), GREY, (2, 3)),
    "warp_perspective": (
        lambda a, p: filters.warp_perspective(a, [[p, 0.1, 0.3], [0, 1, p], [0.02, 0, 1]]),
        GREY,
    ),
    "ycbcr_to_rgb": (lambda a, p: filters.ycbcr_to_rgb(a), RGB),
}
STEPS = {"canny", "clahe", "distance_transform", "equalise", "histogram"}
"""These count or classify pixels, so their results have no slope."""
FOR_BYTES = {"i420_to_rgb", "nv12_to_rgb", "rgb_to_i420", "rgb_to_nv12"}
COMPILED = {"gaussian", "median", "remap", "resize", "rotate"}


@pytest.mark.parametrize("name", CASES)
def test_gradcheck(name, torch):
    (make, *shapes), setting = CASES[name], pipe.Param(np.float64, "setting")
    output = make(*(pipe.ImageParam(np.float64, len(shape)) for shape in shapes), setting)
    layer = pipe.torch.function(output, "cpu" if name in COMPILED else "reference")
    torch.manual_seed(0)
    inputs = [
        (0.2 + 0.6 * torch.rand(shape, dtype=torch.float64)).requires_grad_() for shape in [*shapes, ()]
    ]

    def call(*given):
        return layer(*given[:-1], **dict.fromkeys((name for name, _ in layer._params), given[-1]))

    assert torch.autograd.gradcheck(call, inputs, atol=1e-7, rtol=1e-5, fast_mode=True)


def test_every_filter_is_checked():
    assert {getattr(filters, name).__name__ for name in filters.__all__} == {
        *(name.partition(",")[0] for name in CASES),
        *STEPS,
        *FOR_BYTES,
    }


@pytest.mark.parametrize("options", [{"size": (5, 11)}, {"scale": 0.4, "interpolation": "lanczos"}])
def test_the_gradient_of_resize_is_a_gather(options):
    src, adjoint = pipe.ImageParam(np.float32, 3), pipe.ImageParam(np.float32, 3)
    gradient = pipe.propagate_adjoints(filters.resize(src, **options), adjoint)[src]
    assert {stage._stage.kind for stage in pipe.stages(gradient).values()} == {"map", "reduce"}
