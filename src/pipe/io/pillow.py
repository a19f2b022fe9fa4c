"""Between Pillow's images and our pictures."""

import importlib
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any, BinaryIO

import numpy as np

from pipe.errors import LimitError
from pipe.io.colour import cmyk_to_rgb
from pipe.io.options import Reading
from pipe.io.picture import Document, Loss, Picture
from pipe.io.samples import Array, white
from pipe.io.tags import embedding
from pipe.io.tags.metadata import Metadata
from pipe.locks import new_lock

if TYPE_CHECKING:
    from PIL.Image import Image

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
_LIMIT = new_lock()


def as_array(value: Any) -> Array:
    """`np.asarray`, except that a Pillow image gives its colours and never a palette's indices."""
    module = sys.modules.get("PIL.Image")
    return pixels(value) if module and isinstance(value, module.Image) else np.asarray(value)


def pixels(image: "Image", raw: bool = False) -> Array:
    """A Pillow image's colours as grey, grey and alpha, RGB or RGBA; or with `raw`, its samples."""
    if not raw:
        if image.mode == "CMYK":
            return cmyk_to_rgb(np.asarray(image), image.info.get("icc_profile"))
        if image.mode in ("1", "L", "P", "RGB") and image.has_transparency_data:
            image = image.convert("LA" if image.mode in ("1", "L") else "RGBA")
        elif image.mode in _PLAIN_MODE:
            image = image.convert(_PLAIN_MODE[image.mode])
    array = np.asarray(image)
    if image.mode == "1":  # Pillow's true is the byte 255
        return array.view(np.uint8).astype(bool)
    if image.mode == "I;16" and "transparency" in image.info and not raw:
        opaque = array != image.info["transparency"]
        return np.dstack([array, opaque * np.uint16(white(array.dtype))])
    return array.astype(array.dtype.newbyteorder("="), copy=False)


@contextmanager
def allowing(pixels: int) -> Iterator[None]:
    """Raises Pillow's own limit, if need be, for an image that has passed ours."""
    from PIL import Image

    with _LIMIT:
        usual = Image.MAX_IMAGE_PIXELS
        Image.MAX_IMAGE_PIXELS = usual and max(usual, pixels)
        try:
            yield
        finally:
            Image.MAX_IMAGE_PIXELS = usual


def open_image(plugin: str, file: BinaryIO, reading: Reading) -> Any:
    """Read a header. This skips `Image.open`, whose limit on pixels is one for the whole process."""
    from PIL.Image import DecompressionBombError

    module = importlib.import_module(f"PIL.{plugin}ImagePlugin")
    file.seek(0)
    try:
        image = module.jpeg_factory(file) if plugin == "Jpeg" else getattr(module, f"{plugin}ImageFile")(file)
    except DecompressionBombError as error:  # the WebP reader applies that limit itself
        raise LimitError("it has more pixels than Pillow allows; raise PIL.Image.MAX_IMAGE_PIXELS") from error
    reading.check(image.width * image.height)
    return image


def metadata_of(image: "Image", notes: list[str]) -> Metadata:
    info = image.info
    tags = embedding.parse_exif(info.get("exif"), notes)
    return Metadata(tags, info.get("xmp") or None, comment=info.get("comment") or None)


def picture_of(image: "Image", reading: Reading, decoded: Array | None = None) -> Picture:
    """The image's current frame, upright. `decoded` is its pixels, if another library decodes them."""
    samples = pixels(image, reading.raw) if decoded is None else decoded
    metadata, profile = metadata_of(image, reading.notes), image.info.get("icc_profile")
    if image.mode in ("CMYK", "LAB"):
        profile = None
        reading.notes.append(Loss(f"{image.mode} converted to RGB"))
    resolution = embedding.resolution_of(*image.info.get("dpi", (0, 0)))
    picture = Picture.of(samples, resolution=resolution, duration=image.info.get("duration"))
    if image.mode == "P" and not getattr(image, "is_animated", False):
        picture = replace(picture, palette=_palette(image))
    return embedding.described(picture, metadata, profile).upright(embedding.orientation_of(metadata))


def _palette(image: "Image") -> Array:
    swatch = image.crop((0, 0, len(image.getpalette() or ()) // 3, 1))
    swatch.putdata(range(swatch.width))
    return np.asarray(pixels(swatch)[0])


def frames_of(image: Any, reading: Reading, plays: int = 0, first: int = 0) -> Document:
    """An animation's frames as they are shown, each with what the first says of itself."""
    end = getattr(image, "n_frames", 1) if reading.most != 1 else first + 1
    indices = range(first, end)[: reading.most]
    reading.check(len(indices) * image.width * image.height)
    pictures = []
    for index in indices:
        image.seek(index)
        pictures.append(picture_of(image, reading))
    shared = pictures[0].metadata
    return Document([replace(picture, metadata=shared) for picture in pictures], "frames", plays)


def image_of(picture: Picture) -> "Image":
    from PIL import Image

    return Image.fromarray(picture.pixels)


def indexed_image_of(picture: Picture) -> "Image":
    """With the file's palette and indices, which may be labels, if that still has all of the colours."""
    palette, indices = picture.palette, picture.indices()
    if palette is None or indices is None or palette.dtype != np.uint8 or len(palette) > 256:
        return image_of(picture)
    image = image_of(Picture(indices[..., 0]))
    image.putpalette(palette.tobytes(), "RGBA"[: palette.shape[1]])
    return image


def save_frames(file: BinaryIO, name: str, document: Document, notes: list[str], **options: Any) -> None:
    """Write one image or an animation, with the first's profile, EXIF and XMP."""
    first, *others = document.pictures
    if others:
        durations = [round(picture.duration or 0) for picture in document.pictures]
        options |= {"save_all": True, "append_images": list(map(image_of, others)), "duration": durations}
    exif, profile = embedding.exif_block(first, notes), embedding.profile_block(first)
    image_of(first).save(file, name, icc_profile=profile, exif=exif, xmp=first.metadata.xmp or b"", **options)
