"""The examples as workloads: how to load each, and its input at any size."""

import builtins
import runpy
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from .images import EXAMPLES, Size, bayer, off_the_steps, photo, unit, with_holes
from .second_set import SECOND_SET

_UNSEEN = Path(__file__).resolve().parent / "unseen"
SIZE = (1536, 2560)  # width and height, as in halide_times.py


def source(name: str) -> Path:
    return (_UNSEEN if name in UNSEEN else EXAMPLES) / f"{name}.py"


def load(name: str, language: ModuleType) -> Any:
    """Run an example with `language` as its `pipe`, and return its `output`."""

    def find(module: str, *arguments: Any) -> ModuleType:
        return language if module == "pipe" else builtins.__import__(module, *arguments)

    scope = {"__builtins__": vars(builtins) | {"__import__": find}}
    return runpy.run_path(str(source(name)), scope)["output"]


def inputs(name: str, size: Size | None = None, *, planar: bool = True) -> list[np.ndarray]:
    """An example's inputs, by default at its usual size. Colour is (H, W, C), planar or interleaved."""
    if name == "mandelbrot":
        return []
    if name in SECOND_SET:
        images = SECOND_SET[name].inputs(size or SECOND_SET[name].size)
    else:
        images = [np.ascontiguousarray((_INPUTS | UNSEEN)[name](photo(size or SIZE)))]
    return list(map(_planar, images)) if planar and axes(name) == "image" else images


def axes(name: str) -> str:
    """What to compile an example with."""
    return SECOND_SET[name].axes if name in SECOND_SET else "image"


def _planar(image: np.ndarray) -> np.ndarray:
    return np.moveaxis(np.ascontiguousarray(np.moveaxis(image, -1, 0)), 0, -1) if image.ndim == 3 else image


_INPUTS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "blur": lambda rgb: rgb[..., 1].astype(np.uint16) * 64,
    "unsharp": unit,
    "harris": unit,
    "bilateral_grid": lambda rgb: unit(rgb[..., 1]),
    "local_laplacian": lambda rgb: off_the_steps(rgb.astype(np.uint16) * 257, 7 * 256 / 65535),
    "nl_means": unit,
    "hist": lambda rgb: off_the_steps(rgb, 1),
    "iir_blur": unit,
    "max_filter": unit,
    "stencil_chain": lambda rgb: rgb[..., 1].astype(np.uint16) * 257,
    "interpolate": with_holes,
    "sharpen": lambda rgb: rgb,
    "camera": bayer,
}

NAMES = (*_INPUTS, "mandelbrot")

UNSEEN: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "edges": lambda rgb: rgb[..., 1],
    "stereo": lambda rgb: rgb[..., 1],
    "guided": lambda rgb: unit(rgb[..., 1]),
    "dct": lambda rgb: unit(rgb[..., 1]),
    "lens": unit,
    "integral": lambda rgb: rgb[..., 1],
    "chroma": lambda rgb: rgb,
    "zoom": unit,
    "top_hat": lambda rgb: rgb[..., 1],
    "kuwahara": lambda rgb: rgb[..., 1],
}
"""Pipelines that were written with no thought of the scheduler, with their inputs."""
