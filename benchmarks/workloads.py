"""The examples as workloads: how to load each, and its input at any size."""

import builtins
import runpy
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
from PIL import Image

EXAMPLES = Path(__file__).resolve().parent.parent / "examples"
_UNSEEN = Path(__file__).resolve().parent / "unseen"
SIZE = (1536, 2560)  # width and height, as in halide_times.py

_LUMA = np.array([0.299, 0.587, 0.114])


def load(name: str, language: ModuleType) -> Any:
    """Run an example with `language` as its `pipe`, and return its `output`."""

    def find(module: str, *arguments: Any) -> ModuleType:
        return language if module == "pipe" else builtins.__import__(module, *arguments)

    scope = {"__builtins__": vars(builtins) | {"__import__": find}}
    return runpy.run_path(str((_UNSEEN if name in UNSEEN else EXAMPLES) / f"{name}.py"), scope)["output"]


def inputs(name: str, size: tuple[int, int] = SIZE, *, planar: bool = True) -> list[np.ndarray]:
    """An example's input images. Colour ones are (H, W, C), over planar or interleaved memory."""
    if name == "mandelbrot":
        return []
    image = np.ascontiguousarray((_INPUTS | UNSEEN)[name](_photo(size)))
    if planar and image.ndim == 3:
        image = np.moveaxis(np.ascontiguousarray(np.moveaxis(image, -1, 0)), 0, -1)
    return [image]


def _photo(size: tuple[int, int]) -> np.ndarray:
    """The shipped photo as 8-bit RGB, with sensor-like noise so that enlarging it leaves some detail."""
    with Image.open(EXAMPLES / "photo.jpg") as photo:
        smooth = np.asarray(photo.resize(size, Image.Resampling.BICUBIC))
    noise = np.random.default_rng(0).integers(-4, 5, smooth.shape, np.int16)
    return np.clip(smooth + noise, 4, 251).astype(np.uint8)


def _unit(image: np.ndarray) -> np.ndarray:
    return image.astype(np.float32) / 255


def _off_the_steps(rgb: np.ndarray, steps_per_unit: float) -> np.ndarray:
    """Nudge the pixels whose luma is within rounding of a table step: they could fall on either side."""
    rgb = rgb.copy()
    while True:
        steps = rgb @ _LUMA * steps_per_unit
        on_a_step = np.abs(steps - np.round(steps)) < 0.002
        if not on_a_step.any():
            return rgb
        rgb[on_a_step, 1] += 1


def _with_holes(photo: np.ndarray) -> np.ndarray:
    """RGBA in which a third of the 16x16 blocks are transparent."""
    y, x = np.indices(photo.shape[:2]) // 16
    return np.dstack([_unit(photo), ((x * x + y) % 3 != 1).astype(np.float32)])


def _bayer(photo: np.ndarray) -> np.ndarray:
    """What a 10-bit sensor with a few hot pixels would have seen."""
    y, x = np.indices(photo.shape[:2])
    channel = np.array([[1, 0], [2, 1]])[y % 2, x % 2]
    light = _unit(photo) ** 2.2
    raw = 25 + 998 * (0.6 * light[y, x, channel] + 0.4 * light.mean(axis=2))  # its filters overlap
    return np.where((x % 31 == 7) & (y % 29 == 5), 1023, raw).astype(np.uint16)


_INPUTS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "blur": lambda photo: photo[..., 1].astype(np.uint16) * 64,
    "unsharp": _unit,
    "harris": _unit,
    "bilateral_grid": lambda photo: _unit(photo[..., 1]),
    "local_laplacian": lambda photo: _off_the_steps(photo.astype(np.uint16) * 257, 7 * 256 / 65535),
    "nl_means": _unit,
    "hist": lambda photo: _off_the_steps(photo, 1),
    "iir_blur": _unit,
    "max_filter": _unit,
    "stencil_chain": lambda photo: photo[..., 1].astype(np.uint16) * 257,
    "interpolate": _with_holes,
    "sharpen": lambda photo: photo,
    "camera": _bayer,
}

NAMES = (*_INPUTS, "mandelbrot")

UNSEEN: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "integral": lambda photo: photo[..., 1],
    "chroma": lambda photo: photo,
    "zoom": _unit,
    "top_hat": lambda photo: photo[..., 1],
    "kuwahara": lambda photo: photo[..., 1],
}
"""Pipelines that the scheduler was not tuned on, with their inputs. One that it is tuned on must leave."""
