"""AVIF. Pillow has its metadata and 8-bit pixels, and imagecodecs has those of 10 and 12 bits."""

import io
import struct
from dataclasses import replace
from typing import Any, BinaryIO

import imagecodecs
import numpy as np

from pipe.io import pillow
from pipe.io.colour import ColourSpace, convert
from pipe.io.options import Reading, Writing
from pipe.io.picture import Document, Loss, Picture
from pipe.io.samples import Array, size_of, stretch, unstretch
from pipe.io.tags import avif_boxes, embedding, exif
from pipe.io.tags.boxes import boxes, find
from pipe.io.tags.metadata import Metadata

_IS_DEEP, _IS_TWELVE_BITS = 0x40, 0x20
_UNSTATED = (2, 2, 1)
"""The code points that leave the colours to a profile."""


def read(file: BinaryIO, reading: Reading) -> Document:
    data = file.read()
    image = pillow.open_image("Avif", io.BytesIO(data), reading)
    # To put the file's own orientation in `info`, Pillow rewrites the EXIF there and spoils its text.
    *_, profile, block, orientation, xmp = image._decoder.get_info()
    image.info.clear()
    metadata = Metadata(embedding.parse_exif(block, reading.notes), xmp or None)
    items = find(data, b"meta")[4:]
    properties = list(boxes(find(items, b"iprp", b"ipco")))
    flags = next((content[2] for name, content in properties if name == b"av1C"), 0)
    pictures, deep = [], _deep_frames(data, image, reading) if flags & _IS_DEEP else None
    with pillow.allowing(2 * image.width * image.height):  # Its AVIF decoder stops at half of the limit.
        frames = pillow.frames_of(image, reading).pictures
    for index, picture in enumerate(frames):
        if deep is not None:
            largest = 4095 if flags & _IS_TWELVE_BITS else 1023
            pixels = deep[index] if reading.raw else stretch(deep[index], largest)
            picture = Picture.of(pixels, largest=largest, duration=picture.duration)
        picture = replace(_cropped(picture, dict(properties).get(b"clap")), colour=_colour(properties))
        pictures.append(embedding.described(picture, metadata, profile).upright(orientation))
    losses = {
        "HDR gain map is": b"tmap" in find(items, b"iinf"),
        "depth map is": any(name == b"auxC" and b"alpha" not in content for name, content in properties),
        "HDR light levels are": any(name in (b"clli", b"mdcv") for name, _ in properties),
        "pixels' shape is": any(name == b"pasp" and each[:4] != each[4:] for name, each in properties),
    }
    reading.notes.extend(Loss(f"its {what} not kept") for what, is_lost in losses.items() if is_lost)
    return Document(pictures, "frames", avif_boxes.plays(data))


def _deep_frames(data: bytes, image: Any, reading: Reading) -> Array:
    """All at once: asked for one frame of several, imagecodecs writes past the end of its array."""
    reading.check(image.n_frames * image.width * image.height)
    counts = imagecodecs.avif_decode(data)
    return counts if image.n_frames > 1 else counts[np.newaxis]


def _colour(properties: list[tuple[bytes, bytes]]) -> ColourSpace | None:
    stated = [content for name, content in properties if name == b"colr" and content.startswith(b"nclx")]
    primaries, transfer = struct.unpack_from(">HH", stated[0], 4) if stated else (1, 1)
    is_srgb = primaries <= 2 and transfer in (1, 2, 13)
    return None if is_srgb else ColourSpace(code_points=(primaries, transfer, 1))


def _cropped(picture: Picture, aperture: bytes | None) -> Picture:
    """The part that is shown. An aperture is four fractions: its size, and its centre from the image's."""
    if aperture is None:
        return picture
    fractions = np.frombuffer(aperture, ">i4").reshape(2, 2, 2)
    size, centre = fractions[..., 0] / fractions[..., 1]
    corner = centre + (size_of(picture.pixels) - size) / 2
    (left, top), (right, bottom) = np.rint([corner, corner + size]).astype(int).clip(0)
    return replace(picture, pixels=picture.pixels[top:bottom, left:right])


def write(file: BinaryIO, document: Document, writing: Writing) -> None:
    first, *others = document.pictures
    if first.pixels.dtype == np.uint8:
        options = {"quality": writing.quality or 100, "subsampling": "4:4:4"}
        options |= {"subsampling": "4:0:0"} if first.pixels.ndim == 2 else {}
        pillow.save_frames(coded := io.BytesIO(), "AVIF", document, writing.notes, **options)
        data = coded.getvalue()
    else:
        data = _deep(document, writing)
    file.write(avif_boxes.with_plays(data, document.plays) if others and document.plays else data)


def _deep(document: Document, writing: Writing) -> bytes:
    first, *others = document.pictures
    bits = 10 if first.largest == 1023 else 12
    if first.largest != 2**bits - 1:
        writing.notes.append(Loss("16 bits rounded to 12: AVIF holds no more"))
    frames = np.stack([np.atleast_3d(each.pixels) for each in document.pictures])
    points = first.colour and first.colour.code_points
    profile = None if points else embedding.profile_block(first)
    if others and profile:
        frames, profile = convert(frames, first.colours, first.colour, None), None
    frames = unstretch(frames, 2**bits - 1)
    primaries, transfer, _ = points or (_UNSTATED if profile else (1, 13, 1))
    data = imagecodecs.avif_encode(
        frames, writing.quality or 100, bitspersample=bits, primaries=primaries, transfer=transfer
    )
    if others:
        writing.notes.append(Loss("an AVIF animation of over 8 bits is in sRGB, without times or metadata"))
        return bytes(data)
    block = embedding.exif_block(first, writing.notes).removeprefix(exif.PREFIX)
    return avif_boxes.with_metadata(bytes(data), profile, block, first.metadata.xmp)
