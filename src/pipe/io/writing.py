"""From a `Document` to a file. What the format cannot hold is refused, or dropped with a note."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from pipe.errors import InputError
from pipe.io.atomic import replacing
from pipe.io.chunks import is_lazy
from pipe.io.colour import is_srgb
from pipe.io.formats import BMP, NPY, TIFF, ZARR, Format
from pipe.io.options import Writing
from pipe.io.picture import Document, Loss, Part, Picture
from pipe.io.samples import Array, channels, native, premultiply

_WORDS = {
    Part.EXIF: "exif",
    Part.XMP: "xmp",
    Part.IPTC: "iptc",
    Part.RIGHTS: "rights",
    Part.SEGMENTS: "segments",
    Part.COMMENT: "comment",
    Part.TEXT: "text",
    Part.ATTRIBUTES: "attributes",
}
"""The fields of `Metadata`."""


def can_stream(pixels: Array, format: Format) -> bool:
    """Whether `write` takes these pixels a chunk at a time."""
    return is_lazy(pixels) and format in (ZARR, TIFF)


def write(
    path: Path, document: Document, format: Format, writing: Writing, make_folder: bool = False
) -> None:
    """The colours must already be in a space that the format holds, and at one of its depths."""
    writing = replace(writing, suffix=path.suffix.lower())
    try:
        document = _held_together(document, format, writing.notes)
        pictures = [_held(_storable(each, format), format, writing.notes) for each in document.pictures]
        document = replace(document, pictures=pictures)
        writing.check()
        if make_folder:
            path.parent.mkdir(parents=True, exist_ok=True)
        if format is ZARR:
            format.codec.write(path, document, writing)
            return
        with replacing(path) as file:
            format.codec.write(file, document, writing)
            writing.check()
    except FileNotFoundError:
        raise InputError(f"cannot write {path}: the folder {path.parent} does not exist") from None
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}") from error
    except ImportError:
        raise
    except Exception as error:  # an encoder's own limits, such as WebP's on size, come as every kind
        raise InputError(f"cannot write {path}: {error}") from error


def _held_together(document: Document, format: Format, notes: list[str]) -> Document:
    """Several pictures in the form that the format has for them."""
    first, *others = pictures = document.pictures
    if not others:
        return document
    if document.kind in format.several:
        is_uniform = len({(each.pixels.shape, each.pixels.dtype) for each in pictures}) == 1
        if document.kind == "frames" and not is_uniform:
            raise InputError("an animation's frames must have one size and type; use .tif")
        return document
    if format in (TIFF, NPY, ZARR):
        if document.kind == "frames":
            notes.append(Loss(f"the frames' times dropped: {format.name} holds none"))
        if format is TIFF:
            return Document(pictures)
        if stack := document.stacked():
            return Document([stack])
    elif document.kind != "pages":
        notes.append(
            Loss(f"only the first of its {len(pictures)} images is kept: {format.name} holds no more")
        )
        return Document([first])
    raise InputError(f"{format.name} cannot hold these {len(pictures)} pages; use .tif")


def _held(picture: Picture, format: Format, notes: list[str]) -> Picture:
    """The picture without the parts that the format has no place for."""
    parts, metadata, colour = format.parts(picture.pixels.dtype), picture.metadata, picture.colour
    if Part.EXIF in parts and Part.TEXT not in parts:
        metadata = metadata.with_text_in_exif(comment_too=Part.COMMENT not in parts)
    present = {part: getattr(metadata, name) for part, name in _WORDS.items()}
    present |= {Part.RESOLUTION: picture.resolution, **picture.native}
    if colour and not colour.is_implied and format in (NPY, ZARR):  # For the rest, it has been converted.
        present[Part.PROFILE] = not is_srgb(colour, picture.colours == 1)
    if lost := [part.value for part, value in present.items() if value and part not in parts]:
        notes.append(Loss(f"{', '.join(lost)} dropped: {format.name} holds none"))
    if Part.PREMULTIPLIED not in parts:
        picture = picture.straight()
    elif format is not TIFF and picture.is_transparent and not picture.premultiplied:
        picture = replace(picture, pixels=premultiply(picture.pixels), premultiplied=True)
    pixels = picture.pixels if is_lazy(picture.pixels) else native(picture.pixels, "C")
    return replace(picture, pixels=pixels, metadata=metadata)


def _storable(picture: Picture, format: Format) -> Picture:
    """The same image as the format's encoder takes it, or an error that says what would be lost."""
    pixels = picture.pixels
    if pixels.dtype.kind not in "biuf":
        raise InputError(f"an image holds real numbers, not {pixels.dtype}")
    if is_lazy(pixels) and not can_stream(pixels, format):
        pixels = np.asarray(pixels)
    if format in (NPY, ZARR):
        return replace(picture, pixels=pixels)
    if pixels.ndim < 2 or (pixels.ndim > 3 and format is not TIFF) or pixels.size == 0:
        others = ".tif or .npy" if pixels.ndim > 3 and pixels.size else ".npy"
        raise InputError(f"{format.name} cannot hold an array of shape {pixels.shape}; use {others}")
    if pixels.ndim == 3 and channels(pixels) == 1:
        pixels = pixels[..., 0]
    count = channels(pixels)
    if pixels.dtype == bool and format.dtypes and (count > 1 or "bool" not in format.dtypes):
        pixels = np.where(pixels, np.uint8(255), np.uint8(0))
    if format.dtypes and pixels.dtype.name not in format.dtypes:
        raise InputError(
            f"{format.name} cannot hold {pixels.dtype.name}; {_way_to_keep_depth(pixels, format)}"
        )
    if count == 1 and format.channels == (3,):
        return replace(picture, pixels=np.dstack([pixels] * 3), colours=3)
    if count == 2 and picture.has_alpha and format is BMP:
        return replace(picture, pixels=pixels[..., [0, 0, 0, 1]], colours=3)
    if format.channels and count in (2, 4) and picture.has_alpha is False:
        raise InputError(
            f"{format.name} cannot hold {count} channels of which none is alpha; use .tif or .npy"
        )
    if format.channels and count not in format.channels:
        if count in (2, 4):
            raise InputError(f"{format.name} cannot hold this image's alpha channel; use .png or .tif")
        raise InputError(
            f"{format.name} cannot hold the {count} channels of shape {pixels.shape}; use .tif or .npy"
        )
    return replace(picture, pixels=pixels)


def _way_to_keep_depth(pixels: Array, format: Format) -> str:
    if "uint8" not in format.dtypes:
        conversion = "array.astype('float32')"
    elif pixels.dtype.kind == "f":
        conversion = "(array.clip(0, 1) * 255).round().astype('uint8')"
    elif pixels.dtype.name == "uint16":
        conversion = "(array / 257).round().astype('uint8')"
    else:
        conversion = "array.clip(0, 255).astype('uint8')"
    return f"use .tif or .npy to keep every bit, or convert first: {conversion}"
