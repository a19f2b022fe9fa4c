"""The record that is carried from reading a file to writing one: pixels, and what they mean."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import Any, Literal, NamedTuple

import numpy as np

from pipe.io.axes import channel_axis
from pipe.io.colour import ColourSpace
from pipe.io.samples import Array, channels, size_of, unpremultiply
from pipe.io.tags.metadata import Metadata


class Loss(str):
    """A note that something in a file did not reach the result. Such a result never replaces its input."""


class Part(Enum):
    """What a format may or may not hold, by its name in notes."""

    PROFILE = "colour profile"
    CODE_POINTS = "colour code points"
    GAMMA = "gamma of 1"
    LINEAR_LIGHT = "linear light"
    PREMULTIPLIED = "premultiplied alpha"
    RESOLUTION = "resolution"
    EXIF = "EXIF data"
    XMP = "XMP data"
    IPTC = "IPTC data"
    RIGHTS = "Photoshop's copyright flag and link"
    SEGMENTS = "the maker's JPEG segments"
    COMMENT = "comment"
    TEXT = "text"
    ATTRIBUTES = "OpenEXR attributes"
    MAP = "map position"
    NO_DATA = "no-data value"
    IMAGEJ = "ImageJ calibration"
    OME = "OME calibration"
    DESCRIPTION = "tifffile metadata"
    ZARR = "zarr attributes"
    WINDOWS = "OpenEXR windows and channel names"
    RADIANCE = "Radiance header"
    HDR_LEVELS = "HDR light levels"
    SAMPLE_KINDS = "kinds of extra channel"
    BANDS = "GDAL metadata"


class Resolution(NamedTuple):
    """Pixels in a unit of length, across and down."""

    x: float
    y: float
    unit: int = 2
    """As in TIFF: 1 for none, 2 for the inch and 3 for the centimetre."""

    @property
    def dpi(self) -> tuple[float, float] | None:
        return {2: (self.x, self.y), 3: (self.x * 2.54, self.y * 2.54)}.get(self.unit)


def affine(a: float, b: float, across: float, c: float, d: float, down: float) -> Array:
    """The matrix that takes `(x, y, 1)` to `(a x + b y + across, c x + d y + down, 1)`."""
    return np.array([[a, b, across], [c, d, down], [0, 0, 1]], float)


def pixel_size(transform: Array, width: float, height: float) -> tuple[float, float]:
    """The size of a new pixel, from the size of an old one and the `Picture.transform` between them."""
    (a, b, _), (c, d, _), _ = transform.tolist()
    return math.hypot(a * width, c * height), math.hypot(b * width, d * height)


@dataclass(frozen=True, eq=False)
class Picture:
    """One image, or one stack of images that share their meaning."""

    pixels: Array
    """Upright, as `(H, W)`, `(H, W, C)` or a stack `(..., H, W, C)`. It may be a dask array."""
    axes: str = ""
    """The file's order of axes (see `axes.py`). A bare array has none, and its pixels are as they came."""
    colours: int = 0
    """3 if the first channels are red, green and blue; 1 if the first is grey; 0 if all are measurements."""
    has_alpha: bool | None = None
    """Whether the last channel is alpha. None if the file cannot say."""
    premultiplied: bool = False
    largest: int | None = None
    """The file's count for white, if its samples were stretched to fill their type."""
    palette: Array | None = None
    """The colours that the file stored indices into, as `(N, channels)`."""
    white_is_zero: bool = False
    """The file stores grey inverted, as a fax does."""
    colour: ColourSpace | None = None
    """None for sRGB, which is what a file means if it names none."""
    resolution: Resolution | None = None
    duration: float | None = None
    """Of an animation's frame, in milliseconds."""
    metadata: Metadata = field(default_factory=Metadata)
    native: Mapping[Part, Any] = field(default_factory=dict)
    """What only one family of formats understands. It describes the pixels as the file stored them."""
    transform: Array = field(default_factory=lambda: np.eye(3))
    """From a place in `pixels` to that place as the file stored it. The top left corner is (0, 0)."""

    @staticmethod
    def of(pixels: Array, **meaning: Any) -> "Picture":
        """An image whose channels are grey, grey and alpha, RGB or RGBA."""
        count = channels(pixels)
        usual = Picture(pixels, "YX" + "S" * (count > 1), 3 if count > 2 else 1, count in (2, 4))
        return replace(usual, **meaning)

    @staticmethod
    def bare(pixels: Array, axes: str = "") -> "Picture":
        """An array that does not say what its channels are."""
        return Picture(pixels, axes, {1: 1, 2: 1, 3: 3, 4: 3}.get(channels(pixels), 0))

    @staticmethod
    def planes(pixels: Array) -> "Picture":
        """An array whose last two axes are y and x, as a stack of grey images."""
        if pixels.ndim < 3:
            return Picture.bare(pixels)
        return Picture(pixels[..., np.newaxis], "Q" * (pixels.ndim - 3) + "ZYX", 1, False)

    @property
    def is_transparent(self) -> bool:
        """Whether a file must mark the last channel as alpha, as for a bare array of 2 or 4 channels."""
        return channels(self.pixels) in (2, 4) if self.has_alpha is None else self.has_alpha

    @property
    def has_bands(self) -> bool:
        """Whether any channel is neither a colour nor alpha."""
        return channels(self.pixels) > self.colours + self.is_transparent

    @property
    def is_moved(self) -> bool:
        return not np.array_equal(self.transform, np.eye(3))

    def moved(self, transform: Array) -> "Picture":
        """The record for pixels that were resized or turned. `transform` leads from the new to the old."""
        resolution = self.resolution
        if resolution:
            width, height = pixel_size(transform, 1 / resolution.x, 1 / resolution.y)
            resolution = Resolution(1 / width, 1 / height, resolution.unit)
        return replace(self, resolution=resolution, transform=self.transform @ transform)

    def upright(self, orientation: object) -> "Picture":
        """Undo an EXIF or TIFF orientation. Values outside 2..8 mean none."""
        if orientation not in range(2, 9):
            return self
        pixels, (width, height), transform = self.pixels, size_of(self.pixels), np.eye(3)
        y, x = (0, 1) if pixels.ndim == 2 else (-3, -2)
        if orientation in (2, 3, 7, 8):
            pixels, transform = np.flip(pixels, x), transform @ affine(-1, 0, width, 0, 1, 0)
        if orientation in (3, 4, 6, 7):
            pixels, transform = np.flip(pixels, y), transform @ affine(1, 0, 0, 0, -1, height)
        if orientation in (5, 6, 7, 8):
            pixels, transform = pixels.swapaxes(y, x), transform @ affine(0, 1, 0, 1, 0, 0)
        return replace(self, pixels=pixels).moved(transform)

    def indices(self) -> Array | None:
        """The pixels as indices into the file's palette. None unless it still holds all of their colours."""
        pixels, palette = self.pixels, self.palette
        if palette is None or not isinstance(pixels, np.ndarray) or pixels.dtype != palette.dtype:
            return None
        if pixels.ndim < 3 or pixels.shape[-1] != palette.shape[-1]:
            return None
        keys, wanted = _packed(palette), _packed(pixels)
        order = np.argsort(keys, kind="stable").astype(np.min_scalar_type(len(keys) - 1))
        found = order[np.searchsorted(keys[order], wanted).clip(max=len(keys) - 1)]
        return found[..., np.newaxis] if np.array_equal(keys[found], wanted) else None

    def images(self) -> list["Picture"]:
        """Each image of a stack, in order. One that is no stack gives itself."""
        if self.pixels.ndim <= 3:
            return [self]
        planes = (self.pixels[place] for place in np.ndindex(self.pixels.shape[:-3]))
        axes = "YX" + (channel_axis(self.axes) or "")
        return [
            replace(self, pixels=each[..., 0] if channels(each) == 1 else each, axes=axes) for each in planes
        ]

    def straight(self) -> "Picture":
        """With colours that are not multiplied by alpha."""
        if not self.premultiplied:
            return self
        return replace(self, pixels=unpremultiply(self.pixels), premultiplied=False)


def _packed(colours: Array) -> Array:
    """Each colour, of up to four 16-bit channels, as one number."""
    layers = enumerate(np.moveaxis(colours, -1, 0))
    return np.asarray(sum(layer.astype(np.uint64) << np.uint64(16 * n) for n, layer in layers))


Kind = Literal["frames", "pages", "views"]


@dataclass(frozen=True)
class Document:
    """All that a file holds."""

    pictures: list[Picture]
    kind: Kind = "pages"
    """What several pictures are: an animation's frames, pages, or views such as those of a stereo pair."""
    plays: int = 0
    """How often an animation is played; 0 for without end."""

    def stacked(self) -> Picture | None:
        """The pictures as one, or None if they differ in shape or type."""
        first, *others = self.pictures
        if not others:
            return first
        if len({(picture.pixels.shape, picture.pixels.dtype) for picture in self.pictures}) > 1:
            return None
        pixels = np.stack([np.atleast_3d(picture.straight().pixels) for picture in self.pictures])
        return replace(first, pixels=pixels, axes=first.axes and "Q" + first.axes, premultiplied=False)
