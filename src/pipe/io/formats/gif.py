"""GIF, through Pillow."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, BinaryIO

import numpy as np
from PIL import GifImagePlugin, Image

from pipe.errors import InputError
from pipe.io import pillow
from pipe.io.colour import ColourSpace
from pipe.io.options import Reading, Writing
from pipe.io.picture import Document, Loss, Picture
from pipe.io.samples import Array
from pipe.io.tags import embedding

_KEEP, _CLEAR = 1, 2
"""What becomes of a frame before the next one is drawn."""
_APPLICATION = b"\x21\xff\x0b"
_PROFILE, _GAMMA, _XMP = b"ICCRGBG1012", b"ImageMagick", b"XMP DataXMP"
_LOOPS = (b"NETSCAPE2.0", b"ANIMEXTS1.0")
_XMP_END = bytes([1, *range(255, -1, -1), 0])
"""XMP is stored whole, and this leads a reader that takes it for blocks to their end."""


def read(file: BinaryIO, reading: Reading) -> Document:
    if reading.raw and reading.most != 1:
        raise InputError("only a GIF's first frame has indices of its own; leave out raw=True")
    image = pillow.open_image("Gif", file, reading)
    repeats = image.info.get("loop")
    document = pillow.frames_of(image, reading, 1 if repeats is None else repeats and repeats + 1)
    file.seek(0)
    data = file.read()
    found = dict(_applications(data))
    for name in found.keys() - {_PROFILE, _GAMMA, _XMP, *_LOOPS}:
        reading.notes.append(Loss(f"its {name.decode('latin-1')!r} extension is not kept"))
    stated = re.match(rb"gamma=(\d+\.?\d*)", found.get(_GAMMA, b""))
    gamma = float(stated[1]) if stated else 0
    colour = ColourSpace(gamma=gamma) if gamma > 0 and abs(gamma - 1 / 2.2) > 0.001 else None
    meaning: dict[str, Any] = {
        "colour": ColourSpace(found[_PROFILE]) if found.get(_PROFILE) else colour,
        "resolution": embedding.resolution_of(1, (data[12] + 15) / 64 if data[12] else 1, 1),
        "metadata": replace(document.pictures[0].metadata, xmp=found.get(_XMP)),
    }
    return replace(document, pictures=[replace(each, **meaning) for each in document.pictures])


def _applications(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    """The name and content of each application's extension. Pillow gives only the start of the last."""

    def after_palette(flags: int, start: int) -> int:
        return start + (6 << (flags & 7) if flags & 0x80 else 0)

    start = after_palette(data[10], 13)
    while start + 10 < len(data) and data[start] in b"!,":
        end = start + 2 if data[start] == ord("!") else after_palette(data[start + 9], start + 10) + 1
        blocks = []
        while end < len(data) and data[end]:
            blocks.append(slice(end + 1, end := end + 1 + data[end]))
        if data.startswith(_APPLICATION, start):
            name, *parts = (data[block] for block in blocks)
            yield name, data[start + 14 : end + 1].removesuffix(_XMP_END) if name == _XMP else b"".join(parts)
        start = end + 1


def _extensions(picture: Picture) -> Iterator[bytes]:
    if colour := picture.colour:
        content = colour.profile or b"gamma=%g" % (colour.gamma or 1 / 2.2)
        blocks = (content[start : start + 255] for start in range(0, len(content), 255))
        yield _APPLICATION + (_PROFILE if colour.profile else _GAMMA)
        yield b"".join(bytes([len(block)]) + block for block in blocks) + b"\0"
    if xmp := picture.metadata.xmp:
        yield _APPLICATION + _XMP + xmp.replace(b"\0", b"") + _XMP_END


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
            file.writelines([*_header(image, options, document), *_extensions(picture)])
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
