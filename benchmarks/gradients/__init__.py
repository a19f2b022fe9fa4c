"""Five layers, each written for pipe and for PyTorch, on `(N, C, H, W)` tensors of Float(32)."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.nn import functional

import pipe
from pipe import filters

x, y, c, n = pipe.vars("x y c n")


class Layer(NamedTuple):
    output: pipe.Func
    in_torch: Callable[..., Any]
    inputs: list[torch.Tensor]
    """Those that require a gradient get one."""


def _images(names: str) -> list[pipe.ImageParam]:
    return [pipe.ImageParam(np.float32, 4, name, axes="reversed") for name in names.split()]


def _noise(*shape: int, learned: bool = True) -> torch.Tensor:
    return torch.rand(shape).requires_grad_(learned)


def _like(image: pipe.ImageParam, name: str, value: pipe.Expr) -> pipe.Func:
    func = pipe.Func(name)
    func[x, y, c, n] = value
    for d, var in enumerate((x, y, c, n)):
        func.bound(var, 0, image.dim(d).extent())
    return func


def _mean(term: Callable[..., pipe.Expr], extents: list[Any]) -> pipe.Expr:
    r = pipe.RDom([(0, extent) for extent in extents])
    return pipe.sum(term(*r)) / np.prod([pipe.f32(extent) for extent in extents])


def _extents(image: pipe.ImageParam) -> list[Any]:
    return [image.dim(d).extent() for d in range(4)]


def _between(place: pipe.Expr, read: Callable[[pipe.Expr], pipe.Expr]) -> pipe.Expr:
    below = pipe.floor(place)
    return pipe.lerp(read(pipe.i32(below)), read(pipe.i32(below) + 1), place - below)


def _separable(
    image: torch.Tensor, taps: torch.Tensor, convolve: Any = functional.conv2d, step: int = 1
) -> Any:
    count, taps = image.shape[1], taps.to(image)
    rows = convolve(image, taps.repeat(count, 1, 1, 1), stride=(1, step), groups=count)
    return convolve(rows, taps[:, None].repeat(count, 1, 1, 1), stride=(step, 1), groups=count)


def slicing(batch: int, side: int) -> Layer:
    """HDRNet's slicing: a 16x16x8 grid of colour matrices, read at each pixel's place and guide."""
    grid = pipe.ImageParam(np.float32, 5, "grid", axes="reversed")
    guide, image = _images("guide image")
    edge, matrix = pipe.BoundaryConditions.repeat_edge(grid), pipe.Func("matrix")
    u, v = ((at + 0.5) * (16.0 / extent) - 0.5 for at, extent in zip((x, y), _extents(image)))
    w = guide[x, y, 0, n] * 8 - 0.5
    matrix[x, y, c, n] = _between(
        w, lambda k: _between(v, lambda j: _between(u, lambda i: edge[i, j, k, c, n]))
    )
    value = sum(matrix[x, y, 4 * c + k, n] * image[x, y, k, n] for k in range(3)) + matrix[x, y, 4 * c + 3, n]

    def in_torch(grid: Any, guide: Any, image: Any) -> Any:
        steps = (torch.arange(side, device=image.device) + 0.5) * (2 / side) - 1
        places = torch.stack(torch.broadcast_tensors(steps, steps[:, None], guide * 2 - 1), -1)
        matrix = functional.grid_sample(grid, places, padding_mode="border", align_corners=False)
        matrix = matrix.view(batch, 3, 4, side, side)
        return (matrix[:, :, :3] * image[:, None]).sum(2) + matrix[:, :, 3]

    inputs = [
        _noise(batch, 12, 8, 16, 16),
        _noise(batch, 1, side, side),
        _noise(batch, 3, side, side, learned=False),
    ]
    return Layer(_like(image, "sliced", value), in_torch, inputs)


def warp(batch: int, side: int) -> Layer:
    """A bilinear warp by a flow of up to four pixels."""
    image, flow = _images("image flow")
    edge, u, v = pipe.BoundaryConditions.repeat_edge(image), x + flow[x, y, 0, n], y + flow[x, y, 1, n]

    def in_torch(image: Any, flow: Any) -> Any:
        steps = torch.arange(side, device=image.device) + 0.5
        places = torch.stack([steps + flow[:, 0], steps[:, None] + flow[:, 1]], -1) * (2 / side) - 1
        return functional.grid_sample(image, places, padding_mode="border", align_corners=False)

    smooth = functional.interpolate(torch.rand(batch, 2, 9, 9) * 8 - 4, (side, side), mode="bilinear")
    value = _between(v, lambda j: _between(u, lambda i: edge[i, j, c, n]))
    return Layer(
        _like(image, "warped", value), in_torch, [_noise(batch, 3, side, side), smooth.requires_grad_()]
    )


def ssim(batch: int, side: int) -> Layer:
    """The mean structural similarity, in an 11x11 Gaussian window that stays within the images."""
    (a, b), loss = _images("a b"), pipe.Func("ssim")
    bell = np.exp(-(np.arange(-5, 6) ** 2) / 4.5)
    taps = torch.tensor(bell / bell.sum(), dtype=torch.float32)

    def similarity(blur: Callable[[Any], Any], a: Any, b: Any) -> Any:
        ma, mb, aa, bb, ab = map(blur, (a, b, a * a, b * b, a * b))
        above = (2 * ma * mb + 1e-4) * (2 * (ab - ma * mb) + 9e-4)
        return above / ((ma * ma + mb * mb + 1e-4) * (aa - ma * ma + bb - mb * mb + 9e-4))

    def blur(value: pipe.Expr) -> pipe.Expr:
        plain, rows, both = pipe.funcs("plain rows blur")
        plain[x, y, c, n] = value
        rows[x, y, c, n] = sum(tap * plain[x + k, y, c, n] for k, tap in enumerate(taps.tolist()))
        both[x, y, c, n] = sum(tap * rows[x, y + k, c, n] for k, tap in enumerate(taps.tolist()))
        return both[x, y, c, n]

    each = pipe.Func("similarity")
    each[x, y, c, n] = similarity(blur, a[x, y, c, n], b[x, y, c, n])
    loss[()] = _mean(lambda *at: each[at], [a.width() - 10, a.height() - 10, *_extents(a)[2:]])
    on = {device: taps.to(device) for device in ["cpu", *["cuda"] * torch.cuda.is_available()]}
    return Layer(
        loss,
        lambda a, b: similarity(lambda image: _separable(image, on[image.device.type]), a, b).mean(),
        [_noise(batch, 3, side, side), _noise(batch, 3, side, side, learned=False)],
    )


def guided(batch: int, side: int) -> Layer:
    """He's guided filter, with a 9x9 box."""
    guide, image = _images("guide image")

    def smoothed(box: Callable[[Any], Any], guide: Any, image: Any) -> Any:
        mean_guide, mean_image = box(guide), box(image)
        gain = (box(guide * image) - mean_guide * mean_image) / (box(guide * guide) - mean_guide**2 + 0.01)
        return box(gain) * guide + box(mean_image - gain * mean_guide)

    def ours(value: pipe.Expr) -> pipe.Expr:
        return filters.box(_like(guide, "plain", value), 9)[x, y, c, n]

    def theirs(image: Any) -> Any:
        rows = functional.avg_pool2d(functional.pad(image, (4, 4, 4, 4), "replicate"), (1, 9), 1)
        return functional.avg_pool2d(rows, (9, 1), 1)

    output = _like(guide, "guided", smoothed(ours, guide[x, y, c, n], image[x, y, c, n]))
    return Layer(output, lambda *both: smoothed(theirs, *both), [_noise(batch, 3, side, side) for _ in "ab"])


def pyramid(batch: int, side: int) -> Layer:
    """The mean absolute difference at each of the five levels of a Laplacian pyramid."""
    (a, b), loss = _images("a b"), pipe.Func("pyramid_loss")
    levels = filters.laplacian_pyramid(_like(a, "difference", a[x, y, c, n] - b[x, y, c, n]), 5)
    loss[()] = sum(
        _mean(
            lambda *at, level=level: abs(level[at]),
            [*((e + 2**k - 1) // 2**k for e in _extents(a)[:2]), *_extents(a)[2:]],
        )
        for k, level in enumerate(levels)
    )
    taps = torch.tensor([1.0, 4, 6, 4, 1]) / 16
    on = {device: taps.to(device) for device in ["cpu", *["cuda"] * torch.cuda.is_available()]}

    def in_torch(a: Any, b: Any) -> Any:
        fine, total, taps = a - b, 0, on[a.device.type]
        for _ in range(4):
            coarse = _separable(functional.pad(fine, (2, 2, 2, 2), "replicate"), taps, step=2)
            padded = functional.pad(coarse, (1, 1, 1, 1), "replicate")
            larger = _separable(padded, 2 * taps, functional.conv_transpose2d, 2)
            total, fine = (
                total + (fine - larger[..., 4 : 4 + fine.shape[2], 4 : 4 + fine.shape[3]]).abs().mean(),
                coarse,
            )
        return total + fine.abs().mean()

    return Layer(loss, in_torch, [_noise(batch, 3, side, side), _noise(batch, 3, side, side, learned=False)])


LAYERS = {layer.__name__: layer for layer in (slicing, warp, ssim, guided, pyramid)}
