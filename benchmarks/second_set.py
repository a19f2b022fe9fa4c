"""Examples of other shapes than the classics, each with a size and inputs of its own."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from .images import Size, bayer, photo, unit


@dataclass(frozen=True)
class Workload:
    """`size` is that of the largest input. A layer has none, since its example fixes its sizes."""

    inputs: Callable[[Size], list[np.ndarray]]
    size: Size | None = None
    axes: str = "image"


def _stereo_pair(size: Size) -> list[np.ndarray]:
    """Three bands of the photo, at depths 4, 13 and 26."""
    left = photo(size)
    bands = np.array_split(left, 3)
    return [left, np.vstack([np.roll(band, 2 * depth, 1) for band, depth in zip(bands, (4, 13, 26))])]


def _small_edit(size: Size) -> list[np.ndarray]:
    """A copy an eighth as wide, the same with more contrast and a vignette, and the photo."""
    before = unit(photo((-(-size[0] // 8), -(-size[1] // 8))))
    y, x = np.meshgrid(
        *(np.linspace(-1, 1, side, dtype=np.float32) for side in before.shape[:2]), indexing="ij"
    )
    after = before**2 * (3 - 2 * before) * (1 - 0.3 * (x * x + y * y))[..., None]
    return [before, after, unit(photo(size))]


def _signed(*shapes: tuple[int, ...]) -> list[np.ndarray]:
    random = np.random.default_rng(0)
    return [random.random(shape, np.float32) - 0.5 for shape in shapes]


SECOND_SET = {
    "raw_camera": Workload(lambda size: [bayer(photo(size))], (2592, 1968)),
    "lens_blur": Workload(_stereo_pair, (768, 1280)),
    "guided_upsampling": Workload(_small_edit, (1536, 2560)),
    "shrink": Workload(lambda size: [photo(size)], (1536, 2560)),
    "enlarge": Workload(lambda size: [photo(size)], (384, 640)),
    "conv_layer": Workload(lambda _: _signed((5, 82, 102, 128), (128, 3, 3, 128), (128,)), axes="reversed"),
    "separable_layer": Workload(
        lambda _: _signed((4, 112, 112, 32), (3, 3, 32), (32, 16), (16,)), axes="reversed"
    ),
    "matmul": Workload(lambda size: _signed(size[::-1], (size[0], size[0])), (1024, 1024)),
}
