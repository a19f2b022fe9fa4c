"""Between a file's order of axes and ours, which is `(H, W)`, `(H, W, C)` or a stack `(..., H, W, C)`.

Axes are letters: Y and X; S for a pixel's samples and C for channels stored as planes; Z, T, or Q for others.
"""

import numpy as np

from pipe.io.samples import Array, channels


def channel_axis(axes: str) -> str | None:
    """If a file has both samples and planes of channels, the planes are a stack."""
    return next((axis for axis in "SC" if axis in axes), None)


def from_stored(stored: Array, axes: str) -> Array:
    """Pixels in our order, from an array with these axes."""
    if (channel := channel_axis(axes)) is None:
        stored, axes, channel = stored[..., np.newaxis], axes + "S", "S"
    pixels = np.moveaxis(stored, [axes.index(axis) for axis in "YX" + channel], (-3, -2, -1))
    return pixels[..., 0] if pixels.shape[2:] == (1,) else pixels


def to_stored(pixels: Array, axes: str) -> tuple[Array, str]:
    """Undo `from_stored`. The axes come back too, since a filter may have added or removed samples."""
    if channels(pixels) == 1 and (channel_axis(axes) == "S"):
        return _placed(pixels, axes.replace("S", "") + "S", "S")[..., 0], axes.replace("S", "")
    if channel := channel_axis(axes):
        return _placed(pixels, axes, channel), axes
    stored = _placed(pixels, axes + "S", "S")
    return (stored[..., 0], axes) if channels(pixels) == 1 else (stored, axes + "S")


def _placed(pixels: Array, axes: str, channel: str) -> Array:
    pixels = pixels[..., np.newaxis] if pixels.ndim == 2 else pixels
    return np.moveaxis(pixels, (-3, -2, -1), [axes.index(axis) for axis in "YX" + channel])


def is_ambiguous(shape: tuple[int, ...]) -> bool:
    """Whether a bare array of this shape might as well be planes, `(Z, Y, X)`, as channels, `(H, W, C)`."""
    return len(shape) == 3 and shape[2] > 4 and not (shape[2] <= 32 and shape[2] < min(shape[:2]))
