"""Pillow images, and the formats that Pillow holds without loss of depth: JPEG, WebP, BMP and GIF."""

import importlib
import sys
from typing import TYPE_CHECKING, Any, BinaryIO

import numpy as np

from pipe.errors import InputError, LimitError
from pipe.io.picture import FIRST_ONLY, Array, Picture, channels, check_size, cmyk_to_rgb, upright, white

if TYPE_CHECKING:
    from PIL.Image import Image

_ORIENTATION = 0x0112
_CLEAR = 255
_PLAIN_MODE = {
    "P": "RGB",
    "PA": "RGBA",
    "La": "LA",
    "RGBa": "RGBA",
    "RGBX": "RGB",
    "YCbCr": "RGB",
    "HSV": "RGB",
    "LAB": "RGB",
}
_OPTIONS: dict[str, dict[str, Any]] = {
    "JPEG": {"quality": 95, "subsampling": "4:4:4"},
    "WebP": {"lossless": True, "exact": True},
}


def as_array(value: Any) -> Array:
    """`np.asarray`, except that a Pillow image gives its colours and never a palette's indices."""
    module = sys.modules.get("PIL.Image")
    return pixels(value) if module and isinstance(value, module.Image) else np.asarray(value)


def pixels(image: "Image") -> Array:
    """A Pillow image's colours as grey, grey and alpha, RGB or RGBA."""
    if image.mode == "CMYK":
        return cmyk_to_rgb(np.asarray(image), image.info.get("icc_profile"))
    if image.mode in ("1", "L", "P", "RGB") and image.has_transparency_data:
        image = image.convert("LA" if image.mode in ("1", "L") else "RGBA")
    elif image.mode in _PLAIN_MODE:
        image = image.convert(_PLAIN_MODE[image.mode])
    array = np.asarray(image)
    if image.mode == "1":  # Pillow's true is the byte 255
        return array.view(np.uint8).astype(bool)
    if image.mode == "I;16" and "transparency" in image.info:
        opaque = array != image.info["transparency"]
        return np.dstack([array, opaque * np.uint16(white(array.dtype))])
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def open_image(name: str, file: BinaryIO, max_pixels: int | None) -> "Image":
    """Read a header. This skips `Image.open`, whose limit on pixels is one for the whole process."""
    from PIL.Image import DecompressionBombError

    plugin = "WebP" if name == "WebP" else name.capitalize()
    module = importlib.import_module(f"PIL.{plugin}ImagePlugin")
    try:
        image: Image = getattr(module, f"{plugin}ImageFile")(file)
    except DecompressionBombError as error:  # the WebP reader applies that limit itself
        raise LimitError("it has more pixels than Pillow allows; raise PIL.Image.MAX_IMAGE_PIXELS") from error
    check_size(image.width * image.height, max_pixels)
    return image


def picture_of(image: "Image", colours: Array) -> Picture:
    """Join decoded colours to what the image's header says of them."""
    profile, notes = image.info.get("icc_profile"), []
    if image.mode == "CMYK":
        profile = None
        notes.append("CMYK converted to RGB")
    if getattr(image, "is_animated", False):
        notes.append(FIRST_ONLY)
    try:
        orientation = image.getexif().get(_ORIENTATION)
    except Exception:  # Pillow raises many kinds, and the pixels are sound
        orientation = None
        notes.append("damaged EXIF data ignored")
    return Picture(upright(colours, orientation), profile, tuple(notes), channels(colours) in (2, 4))


def read(name: str, file: BinaryIO, max_pixels: int | None) -> Picture:
    image = open_image(name, file, max_pixels)
    return picture_of(image, pixels(image))


def write(name: str, file: BinaryIO, picture: Picture) -> None:
    from PIL import Image

    image = Image.fromarray(picture.pixels)
    if name == "GIF" and image.mode in ("LA", "RGBA"):
        image = _with_clear_colour(image)
    options = _OPTIONS.get(name, {})
    if picture.quality is not None:
        options = options | {"quality": picture.quality, "lossless": False}
    image.save(file, name, icc_profile=picture.profile, **options)


def _with_clear_colour(image: "Image") -> "Image":
    """A palette image, whose last entry is for the transparent pixels."""
    alpha = image.getchannel("A")
    if any(alpha.histogram()[1:-1]):
        raise InputError("GIF cannot hold alpha between clear and opaque; use .png or .tif")
    indexed = image.convert("RGB").quantize(_CLEAR)
    palette = indexed.getpalette() or []
    indexed.putpalette(palette + [0] * (3 * (_CLEAR + 1) - len(palette)))
    indexed.paste(_CLEAR, mask=alpha.point(lambda level: 255 - level))
    indexed.info["transparency"] = _CLEAR
    return indexed
