"""The everyday filters as CuPy and PyTorch spell them, from 8-bit RGB on the device to the same.

Each library gets several spellings, and counts with its quickest. Kernels, grids and, where a function takes
one, the result are made in advance. Neither rounds as `pipe` does, and no time is spent to make them.
"""

from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

import cv2
import numpy as np

from .everyday_filters import ANGLE, GAMMA_TABLE, SATURATE, SHARPEN

Spellings = dict[str, list[Callable[[], Any]]]

_BINOMIAL = np.array([1, 4, 6, 4, 1], np.float32) / 16
_GAUSSIAN = np.outer(_BINOMIAL, _BINOMIAL)
_SOBEL = np.outer([1, 2, 1], [-1, 0, 1]).astype(np.float32)
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)


def _to_source(height: int, width: int) -> np.ndarray:
    """The matrix that takes a rotated pixel's x and y to the original's."""
    return cv2.invertAffineTransform(cv2.getRotationMatrix2D(((width - 1) / 2, (height - 1) / 2), ANGLE, 1))


def cupy_spellings(image: np.ndarray, cp: Any, ndimage: Any) -> Spellings:
    (height, width), src = image.shape[:2], cp.asarray(image)
    out, spare, first, second = cp.empty_like(src), cp.empty_like(src), *cp.empty((2, *src.shape), "f4")
    binomial, luma, table, matrix = map(cp.asarray, (_BINOMIAL, _LUMA, GAMMA_TABLE, SATURATE.T.copy()))
    box, gaussian, sharpen, across, down = (
        cp.asarray(kernel[..., None].copy())
        for kernel in (np.full((3, 3), 1 / 9, "f4"), _GAUSSIAN, SHARPEN, _SOBEL, _SOBEL.T)
    )
    (xx, xy, x0), (yx, yy, y0) = _to_source(height, width)
    turn = cp.asarray([[yy, yx, 0, y0], [xy, xx, 0, x0], [0, 0, 1, 0]])

    def correlate(source: Any, kernel: Any, result: Any) -> Any:
        return ndimage.correlate(source, kernel, result, "nearest")

    def separably() -> Any:
        ndimage.correlate1d(src, binomial, 1, spare, "nearest")
        return ndimage.correlate1d(spare, binomial, 0, out, "nearest")

    def to_bytes(values: Any) -> Any:
        return cp.clip(values, 0, 255, out=values).astype("u1")

    def chain() -> Any:
        sharp = correlate(correlate(src, gaussian, first), sharpen, second)
        return table.take(to_bytes(cp.clip(sharp, 0, 255, out=sharp).reshape(-1, 3) @ matrix)).reshape(
            src.shape
        )

    quads = [src[y : height // 2 * 2 : 2, x : width // 2 * 2 : 2] for y in (0, 1) for x in (0, 1)]
    return {
        "box": [
            lambda: ndimage.uniform_filter(src, (3, 3, 1), out, "nearest"),
            lambda: correlate(src, box, out),
        ],
        "gaussian": [lambda: correlate(src, gaussian, out), separably],
        "median": [lambda: ndimage.median_filter(src, (3, 3, 1), output=out, mode="nearest")],
        "dilate": [lambda: ndimage.maximum_filter(src, (5, 5, 1), output=out, mode="nearest")],
        "grey": [
            lambda: (src.reshape(-1, 3) @ luma).astype("u1").reshape(height, width),
            lambda: (src[..., 0] * _LUMA[0] + src[..., 1] * _LUMA[1] + src[..., 2] * _LUMA[2]).astype("u1"),
        ],
        "halve": [lambda: ((quads[0].astype("u2") + quads[1] + quads[2] + quads[3]) >> 2).astype("u1")],
        "rotate": [lambda: ndimage.affine_transform(src, turn, output=out, order=1, mode="grid-constant")],
        "sobel": [
            lambda: to_bytes(cp.hypot(correlate(src, across, first), correlate(src, down, second), first))
        ],
        "table": [lambda: table.take(src, out=out), lambda: table[src]],
        "chain": [chain],
    }


def torch_spellings(image: np.ndarray, torch: Any, device: str) -> Spellings:
    """In half and single precision, with the channels last as they come. PyTorch has no median filter."""
    fn, (height, width), src = torch.nn.functional, image.shape[:2], torch.from_numpy(image).to(device)
    table, batch = torch.from_numpy(GAMMA_TABLE).to(device), src.permute(2, 0, 1)[None]
    y, x = np.indices((height, width))
    places = np.stack([x, y, np.ones_like(x)], -1) @ _to_source(height, width).T
    grid = torch.tensor((2 * places + 1) / (width, height) - 1, dtype=torch.float32, device=device)[None]
    torch.backends.cudnn.benchmark = True

    def to_bytes(values: Any) -> Any:
        return values.to(torch.uint8)[0].permute(1, 2, 0)

    def look_up(indices: Any) -> Any:
        return table.index_select(0, indices.reshape(-1).int()).view(indices.shape)

    def in_type(type: Any) -> dict[str, Callable[[], Any]]:
        luma, matrix = (torch.tensor(each, dtype=type, device=device) for each in (_LUMA, SATURATE.T.copy()))
        gaussian, sharpen, across, down = (
            torch.tensor(kernel.copy(), dtype=type, device=device).repeat(3, 1, 1, 1)
            for kernel in (_GAUSSIAN, SHARPEN, _SOBEL, _SOBEL.T)
        )

        def correlate(source: Any, kernel: Any) -> Any:
            """The edges are zeros, which is quickest."""
            return fn.conv2d(source, kernel, padding=kernel.shape[-1] // 2, groups=3)

        def sobel(source: Any) -> Any:
            return to_bytes(torch.hypot(correlate(source, across), correlate(source, down)).clamp_(0, 255))

        def chain(source: Any) -> Any:
            sharp = correlate(correlate(source, gaussian), sharpen).clamp_(0, 255)[0].permute(1, 2, 0)
            return look_up((sharp @ matrix).clamp_(0, 255))

        return {
            "box": lambda: to_bytes(fn.avg_pool2d(batch.to(type), 3, 1, 1)),
            "gaussian": lambda: to_bytes(correlate(batch.to(type), gaussian)),
            "dilate": lambda: to_bytes(fn.max_pool2d(batch.to(type), 5, 1, 2)),
            "grey": lambda: (src.to(type) @ luma).to(torch.uint8),
            "halve": lambda: to_bytes(fn.avg_pool2d(batch.to(type), 2)),
            "sobel": lambda: sobel(batch.to(type)),
            "chain": lambda: chain(batch.to(type)),
        }

    halves, singles = in_type(torch.float16), in_type(torch.float32)
    return {name: [halves[name], singles[name]] for name in singles} | {
        "rotate": [lambda: to_bytes(fn.grid_sample(batch.float(), grid, align_corners=False))],
        "table": [lambda: look_up(src)],
    }


def libraries(
    image: np.ndarray,
) -> dict[str, tuple[Spellings, Callable[[], object], Callable[[Any], np.ndarray]]]:
    """Those that are installed, each with its ways to wait for the device and to fetch a result."""
    found = {}
    if find_spec("cupy"):
        import cupy
        from cupyx.scipy import ndimage

        found["CuPy"] = cupy_spellings(image, cupy, ndimage), cupy.cuda.Device().synchronize, cupy.asnumpy
    if find_spec("torch"):
        import torch

        if torch.cuda.is_available():
            found["PyTorch"] = (
                torch_spellings(image, torch, "cuda"),
                torch.cuda.synchronize,
                lambda t: t.cpu().numpy(),
            )
    return found
