"""Between a `Picture` and the EXIF, XMP and profile blocks that most formats embed in the same form."""

import io
import math
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from pipe.io.colour import ColourSpace, profile_of
from pipe.io.picture import Loss, Picture, Resolution, pixel_size
from pipe.io.samples import size_of
from pipe.io.tags import exif
from pipe.io.tags.exif import CAMERA, RESOLUTION_UNIT, X_RESOLUTION, Y_RESOLUTION, Exif, Tag
from pipe.io.tags.metadata import Metadata

_WIDTH, _HEIGHT, _COLOUR_SPACE, _FOCAL_PLANE_X, _FOCAL_PLANE_Y = 0xA002, 0xA003, 0xA001, 0xA20E, 0xA20F
_SUBJECT_PLACES = (0x9214, 0xA214)
_PREVIEW_SIZE = (160, 160)


def parse_exif(block: bytes | None, notes: list[str]) -> Exif:
    return sound_exif(partial(exif.parse, block), notes) if block else Exif()


def sound_exif(read: Callable[[], Exif], notes: list[str]) -> Exif:
    """The tags that can be read, with a note if there are others."""
    try:
        tags = read()
    except Exception:  # Pillow raises many kinds, and the pixels are sound
        tags = Exif(is_partial=True)
    if tags.is_partial:
        notes.append(Loss("damaged EXIF data ignored"))
    return tags


def orientation_of(metadata: Metadata) -> object:
    in_xmp = re.search(rb"tiff:Orientation(?:=[\"']|>)([0-9])", metadata.xmp or b"")
    return metadata.exif.value(exif.ORIENTATION) or (in_xmp and int(in_xmp[1]))


def resolution_of(x: Any, y: Any, unit: Any = 2) -> Resolution | None:
    """None for what writers put there when they know none."""
    with suppress(TypeError, ValueError):
        x, y = float(x), float(y)
        if 0 < x < math.inf and 0 < y < math.inf and unit in (1, 2, 3) and (x, y) != (1, 1):
            return Resolution(x, y, unit)
    return None


def described(picture: Picture, metadata: Metadata, profile: bytes | None = None) -> Picture:
    """The picture with this metadata. What EXIF says of its resolution and colours moves to their fields."""
    tags = metadata.exif
    resolution = resolution_of(
        tags.value(X_RESOLUTION), tags.value(Y_RESOLUTION), tags.value(RESOLUTION_UNIT) or 2
    )
    colour = ColourSpace(profile) if profile else picture.colour
    if colour is None and picture.colours == 3 and tags.value(CAMERA, exif.INTEROPERABILITY, 1) == b"R03":
        import imagecodecs

        colour = ColourSpace(imagecodecs.cms_profile("adobergb"))  # Cameras say so, and embed no profile.
    tags = tags.without(exif.ORIENTATION, X_RESOLUTION, Y_RESOLUTION, RESOLUTION_UNIT)
    return replace(
        picture,
        colour=colour,
        resolution=picture.resolution or resolution,
        metadata=replace(metadata, exif=tags),
    )


def current_exif(picture: Picture) -> Exif:
    """The picture's EXIF, with the tags that depend on its size or its colours brought up to date."""
    width, height = size_of(picture.pixels)
    steps = dict(zip((_FOCAL_PLANE_X, _FOCAL_PLANE_Y), pixel_size(picture.transform, 1, 1)))

    def edit(code: int, tag: Tag) -> Tag | None:
        if code in (_WIDTH, _HEIGHT):
            return Tag(exif.LONG, width if code == _WIDTH else height)
        if code in steps and picture.is_moved and tag.type == exif.RATIONAL:
            return Tag(exif.RATIONAL, float(tag.value) / steps[code])
        if picture.colour is None and code == _COLOUR_SPACE:
            return Tag(exif.SHORT, 1)
        is_adobe = code == exif.INTEROPERABILITY and tag.value.get(1) == (exif.ASCII, b"R03")
        is_untrue = (is_adobe and picture.colour is None) or (code in _SUBJECT_PLACES and picture.is_moved)
        return None if is_untrue else tag

    return picture.metadata.exif.edited(edit)


def exif_block(picture: Picture, notes: list[str], *, holds_resolution: bool = False) -> bytes:
    """The block to embed, with its prefix, or none. It has the resolution unless the format alone can."""
    tags = current_exif(picture)
    if picture.resolution and (tags or not holds_resolution):
        x, y, unit = picture.resolution
        values = Tag(exif.RATIONAL, x), Tag(exif.RATIONAL, y), Tag(exif.SHORT, unit)
        tags = replace(
            tags, tags={**tags.tags, **dict(zip((X_RESOLUTION, Y_RESOLUTION, RESOLUTION_UNIT), values))}
        )
    try:
        return exif.PREFIX + exif.pack(tags, _preview(picture) if tags.has_preview else None) if tags else b""
    except Exception:  # Pillow raises many kinds for a value that does not fit its tag
        notes.append(Loss("damaged EXIF data dropped"))
        return b""


def profile_block(picture: Picture) -> bytes | None:
    return profile_of(picture.colour, picture.colours == 1) if picture.colour else None


def _preview(picture: Picture) -> bytes | None:
    """A new one, since the old one would show what the filter has changed or hidden."""
    from PIL import Image

    if picture.pixels.dtype != np.uint8:
        return None
    image, file = Image.fromarray(picture.pixels).convert("RGB"), io.BytesIO()
    image.thumbnail(_PREVIEW_SIZE)
    image.save(file, "JPEG")
    return file.getvalue()
