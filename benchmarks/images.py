"""Input images for the benchmarks, made from the shipped photo at any size."""

from pathlib import Path

import numpy as np
from PIL import Image

Size = tuple[int, int]  # width and height

EXAMPLES = Path(__file__).resolve().parent.parent / "examples"
_LUMA = np.array([0.299, 0.587, 0.114])


def photo(size: Size) -> np.ndarray:
    """The shipped photo as 8-bit RGB, with sensor-like noise so that enlarging it leaves some detail."""
    with Image.open(EXAMPLES / "photo.jpg") as file:
        smooth = np.asarray(file.resize(size, Image.Resampling.BICUBIC))
    noise = np.random.default_rng(0).integers(-4, 5, smooth.shape, np.int16)
    return np.clip(smooth + noise, 4, 251).astype(np.uint8)


def unit(image: np.ndarray) -> np.ndarray:
    return image.astype(np.float32) / 255


def off_the_steps(rgb: np.ndarray, steps_per_unit: float) -> np.ndarray:
    """Nudge the pixels whose luma is within rounding of a table step: they could fall on either side."""
    rgb = rgb.copy()
    while True:
        steps = rgb @ _LUMA * steps_per_unit
        on_a_step = np.abs(steps - np.round(steps)) < 0.002
        if not on_a_step.any():
            return rgb
        rgb[on_a_step, 1] += 1


def with_holes(rgb: np.ndarray) -> np.ndarray:
    """RGBA in which a third of the 16x16 blocks are transparent."""
    y, x = np.indices(rgb.shape[:2]) // 16
    return np.dstack([unit(rgb), ((x * x + y) % 3 != 1).astype(np.float32)])


def bayer(rgb: np.ndarray) -> np.ndarray:
    """What a 10-bit sensor with a few hot pixels would have seen."""
    y, x = np.indices(rgb.shape[:2])
    channel = np.array([[1, 0], [2, 1]])[y % 2, x % 2]
    light = unit(rgb) ** 2.2
    raw = 25 + 998 * (0.6 * light[y, x, channel] + 0.4 * light.mean(axis=2))  # its filters overlap
    return np.where((x % 31 == 7) & (y % 29 == 5), 1023, raw).astype(np.uint16)
