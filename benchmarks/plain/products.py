"""Jobs that sum products: matrices, and a layer of a neural network."""

from functools import partial
from importlib.util import find_spec

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import pipe
from tests.tolerances import LONG_SUM, Tolerance

from .job import Job, image_like, noise

x, y, c, n = pipe.vars("x y c n")


def _sum_of(terms: int) -> Tolerance:
    """Products of two numbers in [0, 1) have a mean of a quarter."""
    return Tolerance(LONG_SUM * terms / 4)


def product(*, transposed: bool) -> Job:
    left, right, out = noise(3, 512, 512, dtype=np.float32)
    a, b, output = image_like(left, "a"), image_like(right, "b"), pipe.Func("output")
    k = pipe.RDom([(0, a.width())])
    output[x, y] = pipe.sum(a[k, y] * (b[k, x] if transposed else b[x, k]))
    peers = {"BLAS": partial(np.matmul, left, right.T if transposed else right, out=out)}
    return Job(output, [left, right], peers, _sum_of(512))


def layer(channels: int, side: int) -> Job:
    """A 3x3 convolution of 8 images, each a stack of planes, with zeros outside."""
    planes = noise(8, channels, side, side, dtype=np.float32)
    filters = noise(channels, channels, 3, 3, dtype=np.float32, seed=1)
    src, weights, output = image_like(planes), image_like(filters, "weights"), pipe.Func("output")
    edge = pipe.BoundaryConditions.constant_exterior(src, 0.0)
    r = pipe.RDom([(0, 3), (0, 3), (0, src.channels())])
    output[x, y, c, n] = pipe.sum(weights[r.x, r.y, r.z, c] * edge[x + r.x - 1, y + r.y - 1, r.z, n])
    output.bound(c, 0, weights.dim(3).extent())

    def by_blas() -> np.ndarray:
        padded = np.pad(planes, [(0, 0), (0, 0), (1, 1), (1, 1)])
        taps = sliding_window_view(padded, (side, side), (2, 3)).reshape(8, 9 * channels, side * side)
        return (filters.reshape(channels, -1) @ taps).reshape(planes.shape)

    peers = {"BLAS": by_blas}
    if find_spec("torch"):  # too large to ask of everyone who runs the tests
        import torch

        peers["PyTorch"] = partial(torch.conv2d, *map(torch.from_numpy, (planes, filters)), padding=1)
    return Job(output, [planes, filters], peers, _sum_of(9 * channels), axes="reversed")


JOBS = {
    "product": partial(product, transposed=False),
    "product_transposed": partial(product, transposed=True),
    "layer_64x56x56": partial(layer, 64, 56),
    "layer_256x14x14": partial(layer, 256, 14),
}
