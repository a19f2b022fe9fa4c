"""A small PNG of an array, for a notebook."""

import io
import math

import numpy as np

from pipe.io.samples import Array

_LONGEST_SIDE = 2048


def preview(pixels: Array, axes: str) -> bytes | None:
    """A stack shows its middle plane. Values with no black and white of their own span the greys."""
    from PIL import Image

    if not pixels.size:
        return None
    while pixels.ndim > (2 if axes == "reversed" else 3):
        pixels = pixels[len(pixels) // 2]
    step = math.ceil(max(pixels.shape[:2]) / _LONGEST_SIDE)
    layers = np.atleast_3d(pixels[::step, ::step])
    has_alpha = layers.dtype == np.uint8 and layers.shape[2] == 4
    shown = _as_bytes(
        layers if has_alpha else layers[..., :3] if layers.shape[2] in (3, 4) else layers[..., 0]
    )
    file = io.BytesIO()
    Image.fromarray(shown).save(file, "PNG", compress_level=1)
    return file.getvalue()


@np.errstate(all="ignore")
def _as_bytes(pixels: Array) -> Array:
    if pixels.dtype == np.uint8:
        return pixels
    values = pixels.astype(np.float64)
    finite = values[np.isfinite(values)]
    low, high = finite.min(initial=0), finite.max(initial=1)
    return np.asarray(np.rint(np.nan_to_num((values - low) / (high - low)).clip(0, 1) * 255), np.uint8)
