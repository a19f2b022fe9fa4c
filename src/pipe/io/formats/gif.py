"""GIF, through Pillow."""

from typing import Any, BinaryIO

import numpy as np
from PIL import GifImagePlugin, Image

from pipe.errors import InputError
from pipe.io import pillow
from pipe.io.options import Reading, Writing
from pipe.io.picture import Document
from pipe.io.samples import Array

_KEEP, _CLEAR = 1, 2
"""What becomes of a frame before the next one is drawn."""


def read(file: BinaryIO, reading: Reading) -> Document:
    if reading.raw and reading.most != 1:
        raise InputError("only a GIF's first frame has indices of its own; leave out raw=True")
    image = pillow.open_image("Gif", file, reading)
    repeats = image.info.get("loop")
    return pillow.frames_of(image, reading, 1 if repeats is None else repeats and repeats + 1)


def write(file: BinaryIO, document: Document, writing: Writing) -> None:
    """Frame by frame, since Pillow's own loop merges frames that are alike and moves their colours."""
    frames = [np.asarray(pillow.image_of(picture).convert("RGBA")) for picture in document.pictures]
    if any((frame[..., 3] % 255).any() for frame in frames):
        raise InputError("GIF cannot hold alpha between clear and opaque; use .png or .tif")
    has_holes = not all(frame[..., 3].all() for frame in frames)
    shown = np.zeros_like(frames[0])
    for index, (picture, frame) in enumerate(zip(document.pictures, frames)):
        # Drawing only what has changed leaves the whole palette for that.
        is_drawn = (frame[..., 3] > 0) & (frame != shown).any(axis=-1)
        if _colour_count(frame, is_drawn) == 256 == _colour_count(frame, frame[..., 3] > 0):
            is_drawn = frame[..., 3] > 0
        image, options = _indexed(frame, is_drawn, has_holes, writing.notes)
        following = frames[(index + 1) % len(frames)]
        disposal = _CLEAR if (following[..., 3] < frame[..., 3]).any() else _KEEP
        shown = frame if disposal == _KEEP else np.zeros_like(frame)
        if index == 0:
            file.writelines(_header(image, options, document))
        duration = round((picture.duration or 0) / 10) * 10
        options |= {"duration": duration, "disposal": disposal, "include_color_table": index > 0}
        file.writelines(GifImagePlugin.getdata(image, **options))
    file.write(b";")


def _header(image: Image.Image, options: dict[str, Any], document: Document) -> list[bytes]:
    info = options | {"comment": document.pictures[0].metadata.comment, "optimize": False}
    if len(document.pictures) > 1 and document.plays != 1:
        info["loop"] = max(document.plays - 1, 0)
    image.info["version"] = b"89a"
    return GifImagePlugin.getheader(image, info=info)[0]


def _packed(frame: Array) -> Array:
    """Each pixel as one number."""
    return frame.view("<u4")[..., 0]


def _colour_count(frame: Array, where: Array) -> int:
    return len(np.unique(_packed(frame)[where]))


def _indexed(
    frame: Array, is_drawn: Array, has_holes: bool, notes: list[str]
) -> tuple[Image.Image, dict[str, Any]]:
    """A palette image in which all but the drawn pixels are transparent, and the option that says so."""
    colours, drawn = np.unique(_packed(frame)[is_drawn], return_inverse=True)
    needs_clear = not is_drawn.all() or (has_holes and len(colours) != 256)
    palette = colours.view(np.uint8).reshape(-1, 4)[:, :3].tobytes()
    if len(colours) > 256 - needs_clear:
        notes.append("colours reduced: a GIF's frame holds 256")
        reduced = Image.fromarray(frame[is_drawn][np.newaxis, :, :3]).quantize(256 - needs_clear)
        palette, drawn = bytes(reduced.getpalette() or ()), np.asarray(reduced)[0]
    clear = len(palette) // 3
    indices = np.full(is_drawn.shape, clear * needs_clear, np.uint8)
    indices[is_drawn] = drawn
    image = Image.fromarray(indices)
    image.putpalette(palette + bytes(3 * needs_clear))
    return image, {"transparency": clear} if needs_clear else {}
