"""What a file holds, and the steps that several codecs share."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pipe.errors import InputError, LimitError

Array = NDArray[Any]

FIRST_ONLY = "only the first of its images was read"


@dataclass(frozen=True)
class Picture:
    """Upright pixels, their ICC profile, and what a user should know of how they were read."""

    pixels: Array
    profile: bytes | None = None
    notes: tuple[str, ...] = ()
    has_alpha: bool | None = None
    """Whether the last of two or four channels is alpha. None if the file does not say."""
    quality: int | None = None
    """For writing JPEG or WebP: 1 to 100, or None for the format's usual."""


@contextmanager
def decoding(path: Path, format: str) -> Iterator[None]:
    """Makes every failure name the file and the cause."""
    try:
        yield
    except (InputError, LimitError) as error:
        raise type(error)(f"cannot read {path}: {error}") from None
    except MemoryError:
        raise LimitError(f"cannot read {path}: its pixels do not fit in memory") from None
    except ImportError:
        raise
    except Exception as error:  # decoders raise every kind
        raise InputError(
            f"cannot read {path}: the {format} file is truncated or damaged ({error})"
        ) from error


def channels(pixels: Array) -> int:
    return int(pixels.shape[-1]) if pixels.ndim > 2 else 1


def pixel_count(pixels: Array) -> int:
    """A long last axis, such as a volume's, counts as four channels of many pixels."""
    return int(pixels.size) // min(max(channels(pixels), 1), 4)


def white(dtype: np.dtype[Any]) -> int:
    """The value of full intensity."""
    return int(np.iinfo(dtype).max) if dtype.kind in "iu" else 1


def check_size(count: int, max_pixels: int | None) -> None:
    """Refuse from the header alone: a small file can ask for more memory than there is."""
    if max_pixels is not None and count > max_pixels:
        raise LimitError(
            f"it has {count:,} pixels and the limit is {max_pixels:,}; "
            f"raise it with max_pixels={count} (--max-pixels in the shell)"
        )


def stretch(pixels: Array, largest: int) -> Array:
    """Scale samples that run from 0 to `largest` to the whole range of their type."""
    full = white(pixels.dtype)
    if largest == full:
        return pixels
    scaled: Array = np.rint(np.minimum(pixels, largest) * (full / largest))
    return scaled.astype(pixels.dtype)


def upright(pixels: Array, orientation: object) -> Array:
    """Undo an EXIF or TIFF orientation. Values outside 2..8 mean none."""
    y, x = (0, 1) if pixels.ndim == 2 else (-3, -2)
    if orientation in (2, 3, 7, 8):
        pixels = np.flip(pixels, x)
    if orientation in (3, 4, 6, 7):
        pixels = np.flip(pixels, y)
    if orientation in (5, 6, 7, 8):
        pixels = pixels.swapaxes(y, x)
    return pixels


def cmyk_to_rgb(inks: Array, profile: bytes | None) -> Array:
    """sRGB by the inks' profile; without one, by the usual product."""
    if profile and profile[16:20] == b"CMYK":
        import imagecodecs

        rows = np.ascontiguousarray(inks).reshape(-1, *inks.shape[-2:])
        srgb = imagecodecs.cms_profile("srgb")
        rgb = imagecodecs.cms_transform(rows, profile, srgb, colorspace="cmyk", outcolorspace="rgb")
        return rgb.reshape(*inks.shape[:-1], 3)
    full = white(inks.dtype)
    light = full - inks.astype(np.float32)
    rgb = light[..., :3] * light[..., 3:] / full
    return (rgb if inks.dtype.kind == "f" else np.rint(rgb)).astype(inks.dtype)
