"""Colour spaces, and conversion between them by Little CMS."""

import io
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from pipe.errors import InputError
from pipe.io.chunks import blockwise
from pipe.io.samples import Array, rounded, white

_D65 = (0.3127, 0.3290)
_SRGB_CHROMATICITIES = (*_D65, 0.64, 0.33, 0.30, 0.60, 0.15, 0.06)
_PRIMARIES = {  # by their numbers in ITU-T H.273
    5: (*_D65, 0.64, 0.33, 0.29, 0.60, 0.15, 0.06),
    6: (*_D65, 0.63, 0.34, 0.31, 0.595, 0.155, 0.07),
    9: (*_D65, 0.708, 0.292, 0.170, 0.797, 0.131, 0.046),
    11: (0.314, 0.351, 0.68, 0.32, 0.265, 0.69, 0.15, 0.06),
    12: (*_D65, 0.68, 0.32, 0.265, 0.69, 0.15, 0.06),
}
_PQ, _HLG = 16, 18
_WHITE_NITS = 203  # HDR's reference white, by ITU-R BT.2408
_LEVELS = np.linspace(0, 1, 1024)
_MOST_SMALL_SAMPLES = 1 << 20
"""Up to this size, imagecodecs spends longer on setting up a conversion than it saves over Pillow."""
_LUMINANCE = (0.2126, 0.7152, 0.0722)


def _from_srgb(signal: Array) -> Array:
    return np.where(signal <= 0.04045, signal / 12.92, ((signal + 0.055) / 1.055) ** 2.4)


def _from_pq(signal: Array) -> Array:
    root = signal ** (1 / 78.84375)
    light = (np.maximum(root - 0.8359375, 0) / (18.8515625 - 18.6875 * root)) ** (1 / 0.1593017578125)
    return np.asarray(light * 10000 / _WHITE_NITS)


def _from_hlg(signal: Array) -> Array:
    bright = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
    return np.where(signal <= 0.5, signal**2 / 3, bright) ** 1.2 * 1000 / _WHITE_NITS


_TRANSFERS: dict[int, Callable[[Array], Array]] = {
    4: lambda signal: signal**2.2,
    5: lambda signal: signal**2.8,
    8: lambda signal: signal,
    _PQ: _from_pq,
    17: lambda signal: signal**2.6,
    _HLG: _from_hlg,
}
"""From signal to light. Viewers show the other curves of H.273 as sRGB."""


@dataclass(frozen=True)
class ColourSpace:
    """A colour space, in each of the ways that its file states it. With no field set, it is sRGB."""

    profile: bytes | None = None
    code_points: tuple[int, int, int] | None = None
    """The primaries, the transfer curve, and 1 for full range, as in ITU-T H.273."""
    gamma: float | None = None
    """As in PNG: a sample is light to this power."""
    chromaticities: tuple[float, ...] | None = None
    """The x and y of white, red, green and blue."""
    is_implied: bool = False
    """It is the custom of the format, and the file does not state it."""

    @property
    def is_hdr(self) -> bool:
        return self.code_points is not None and self.code_points[1] in (_PQ, _HLG)


SRGB = ColourSpace()
LINEAR = ColourSpace(gamma=1.0)


@lru_cache(32)
def profile_of(space: ColourSpace, is_grey: bool) -> bytes:
    """An ICC profile for grey or RGB pixels. What is brighter than HDR's reference white is clipped."""
    import imagecodecs

    if space.profile and (space.profile[16:20] == b"GRAY") == is_grey:
        return space.profile
    points = space.chromaticities or _SRGB_CHROMATICITIES
    if space.profile:  # It is for the other kind of pixels, so only its curve carries over.
        ramp = _LEVELS.astype(np.float32)[np.newaxis, :, np.newaxis].repeat(3 if is_grey else 1, axis=-1)
        light = _transform(ramp, space.profile, profile_of(LINEAR, False))[0] @ _LUMINANCE
    elif space.code_points:
        primaries, transfer, is_full = space.code_points
        signal = _LEVELS if is_full else ((_LEVELS * 255 - 16) / 219).clip(0, 1)
        points, light = _PRIMARIES.get(primaries, points), _TRANSFERS.get(transfer, _from_srgb)(signal)
    elif space == SRGB and not is_grey:
        return imagecodecs.cms_profile("srgb")
    else:
        light = None if space.gamma else _from_srgb(_LEVELS)
    return imagecodecs.cms_profile(
        "gray" if is_grey else "rgb",
        whitepoint=points[:2],
        primaries=None if is_grey else points[2:],
        gamma=1 / space.gamma if light is None and space.gamma else None,
        transferfunction=None if light is None else rounded(light * 65535, np.dtype(np.uint16)),
    )


@lru_cache(32)
def is_srgb(space: ColourSpace, is_grey: bool) -> bool:
    """Whether converting to sRGB would move no 8-bit colour by more than a level."""
    if space.gamma and abs(space.gamma - 1 / 2.2) < 0.001:  # PNG's stand-in for the sRGB curve
        space = ColourSpace(space.profile, space.code_points, None, space.chromaticities)
    levels = np.arange(0, 256, 17, dtype=np.uint8)
    probe = np.stack(np.meshgrid(*[levels] * (1 if is_grey else 3)), axis=-1)
    probe = probe.reshape(len(levels), -1, probe.shape[-1])
    try:
        moved = _transform(probe, profile_of(space, is_grey), profile_of(SRGB, is_grey))
    except InputError:
        return False
    return bool(np.abs(moved.astype(int) - probe).max() <= 1)


def convert(pixels: Array, colours: int, source: ColourSpace | None, target: ColourSpace | None) -> Array:
    """The same look in another space. The first 1 or 3 channels are `colours`, and the others stay."""
    source, target, is_grey = source or SRGB, target or SRGB, colours == 1
    if source == target or pixels.dtype == bool or (is_srgb(source, is_grey) and is_srgb(target, is_grey)):
        return pixels
    layers = pixels[..., np.newaxis] if pixels.ndim == 2 else pixels
    profiles = profile_of(source, is_grey), profile_of(target, is_grey)
    moved: Array = blockwise(lambda block: _transform(block, *profiles), layers[..., :colours], pixels.dtype)
    if layers.shape[-1] > colours:
        moved = np.concatenate([moved, layers[..., colours:]], axis=-1)
    return moved[..., 0] if pixels.ndim == 2 else moved


def cmyk_to_rgb(inks: Array, profile: bytes | None) -> Array:
    """sRGB by the inks' profile; without one, by the usual product."""
    if profile and profile[16:20] == b"CMYK":
        return _transform(inks, profile, profile_of(SRGB, False))
    full = white(inks.dtype)
    light = full - inks.astype(np.float32)
    return rounded(light[..., :3] * light[..., 3:] / full, inks.dtype)


@lru_cache(32)
def _ready(source: bytes, target: bytes) -> Callable[[Array], Array] | None:
    """A conversion of 8-bit RGB that is set up once. None unless both profiles are sound, and for RGB."""
    from PIL import Image, ImageCms

    try:
        transform = ImageCms.buildTransform(io.BytesIO(source), io.BytesIO(target), "RGB", "RGB")
    except ImageCms.PyCMSError:
        return None
    return lambda rows: np.array(transform.apply(Image.fromarray(rows)))


def _transform(pixels: Array, source: bytes, target: bytes) -> Array:
    import imagecodecs

    if pixels.dtype.name not in ("uint8", "uint16", "float32"):
        unit = (pixels / white(pixels.dtype)).astype(np.float32)
        return rounded(_transform(unit, source, target).astype(float) * white(pixels.dtype), pixels.dtype)
    rows = np.ascontiguousarray(pixels).reshape(-1, *pixels.shape[-2:])
    count = rows.shape[-1]
    if (
        rows.dtype == np.uint8
        and count == 3
        and rows.size <= _MOST_SMALL_SAMPLES
        and (ready := _ready(source, target))
    ):
        return ready(rows).reshape(pixels.shape)
    try:
        moved = imagecodecs.cms_transform(
            rows[..., 0] if count == 1 else rows,
            source,
            target,
            colorspace={1: "gray", 3: "rgb", 4: "cmyk"}[count],
            outcolorspace="gray" if target[16:20] == b"GRAY" else "rgb",
        )
    except imagecodecs.CmsError as error:
        raise InputError(f"its colour profile is damaged, so its colours are unknown ({error})") from error
    return moved.reshape(*pixels.shape[:-1], -1)
