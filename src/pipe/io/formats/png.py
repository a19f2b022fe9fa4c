"""PNG and APNG. Pillow decodes the pixels, or libpng where Pillow would lose depth or transparency.

The chunks that describe them are handled here, since Pillow skips some and refuses any of over 1 MB.
"""

import io
import logging
import re
import struct
import zlib
from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction
from typing import BinaryIO

import numpy as np

from pipe.errors import LimitError
from pipe.io import pillow
from pipe.io.colour import SRGB, ColourSpace, profile_of
from pipe.io.options import Reading, Writing
from pipe.io.picture import Document, Loss, Part, Picture
from pipe.io.samples import Array, size_of, unstretch
from pipe.io.tags import embedding, exif, photoshop
from pipe.io.tags.metadata import Metadata

Chunk = tuple[bytes, bytes]

_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_PIXELS = (b"IHDR", b"PLTE", b"tRNS", b"IDAT", b"acTL", b"fcTL", b"fdAT", b"IEND")
_TEXTS = (b"tEXt", b"zTXt", b"iTXt")
_HDR_LEVELS = (b"mDCV", b"cLLI")
_MEANING = (b"iCCP", b"sRGB", b"gAMA", b"cHRM", b"cICP", b"pHYs", b"eXIf", *_TEXTS, *_HDR_LEVELS)
_HINTS = (b"bKGD", b"hIST", b"sBIT", b"sPLT", b"tIME", b"iDOT")
_XMP = "XML:com.adobe.xmp"
_BEYOND_LATIN_1 = re.compile("[^\0-\xff\udc80-\udcff]")
_GREY = 0
_MOST_INFLATED = 1 << 28


def read(file: BinaryIO, reading: Reading) -> Document:
    stream, chunks = [_SIGNATURE], []
    for name, whole in _split(file.read()):
        if name in _PIXELS:
            stream.append(whole)
        elif name in _MEANING:
            chunks.append((name, whole[8:-4]))
        elif name not in _HINTS:
            reading.notes.append(Loss(f"its {name.decode('latin-1')!r} chunk is not kept"))
    document = _decode(b"".join(stream), reading)
    pictures = document.pictures
    model, orientation = _described(pictures[0], chunks, reading.notes)
    frames = [replace(model, pixels=each.pixels, duration=each.duration) for each in pictures]
    return replace(document, pictures=[frame.upright(orientation) for frame in frames])


def _split(data: bytes) -> Iterator[Chunk]:
    """Each chunk's name, and the whole chunk."""
    start, name = len(_SIGNATURE), b""
    while start < len(data) and name != b"IEND":
        length, name = struct.unpack_from(">I4s", data, start)
        yield name, data[start : (start := start + length + 12)]
        if start > len(data) and name != b"IEND":
            raise EOFError("a chunk is cut short")


def _decode(data: bytes, reading: Reading) -> Document:
    image = pillow.open_image("Png", io.BytesIO(data), reading)
    bits, colour_type = data[24:26]
    skips_first = image.default_image and reading.most != 1
    if skips_first:
        reading.notes.append(Loss("the still image that stands in for the animation is not kept"))
    if image.is_animated or not (bits == 16 or (bits in (2, 4) and colour_type == _GREY)):
        document = pillow.frames_of(image, reading, image.info.get("loop", 0), int(skips_first))
        if bits < 16:
            return document
        frames = _by_libpng(data, "apng")[int(skips_first) :]
        pictures = [Picture.of(deep, duration=each.duration) for deep, each in zip(frames, document.pictures)]
        return replace(document, pictures=pictures)
    pixels = _by_libpng(data, "png")
    if reading.raw and "transparency" in image.info:
        pixels = pixels[..., 0] if colour_type == _GREY else pixels[..., :3]
    return Document([Picture.of(unstretch(pixels, 2**bits - 1) if reading.raw else pixels)])


def _by_libpng(data: bytes, codec: str) -> Array:
    import imagecodecs

    def worth_showing(record: logging.LogRecord) -> bool:
        return "PNG warning" not in record.getMessage()  # every interlaced file gets one

    logger = logging.getLogger("imagecodecs")
    logger.addFilter(worth_showing)
    try:
        return imagecodecs.png_decode(data) if codec == "png" else imagecodecs.apng_decode(data)
    finally:
        logger.removeFilter(worth_showing)


def _described(picture: Picture, chunks: list[Chunk], notes: list[str]) -> tuple[Picture, object]:
    """The picture with what these chunks say of it, and its orientation."""
    found, text = dict(chunks), {}
    try:
        text = _texts([chunk for chunk in chunks if chunk[0] in _TEXTS])
        picture = replace(picture, colour=_colour(found))
        if b"pHYs" in found:
            x, y, is_metres = struct.unpack(">IIB", found[b"pHYs"])
            resolution = (_dpi(x), _dpi(y), 2) if is_metres else (x, y, 1)
            picture = replace(picture, resolution=embedding.resolution_of(*resolution))
    except (ValueError, IndexError, struct.error, zlib.error):  # The pixels are sound.
        notes.append(Loss("damaged metadata ignored"))
    block = found.get(b"eXIf") or _raw_profile(text, "exif") or _raw_profile(text, "APP1")
    xmp = text.pop(_XMP, "").encode() or _raw_profile(text, "xmp")
    blocks = (_raw_profile(text, kind) or b"" for kind in ("8bim", "iptc"))
    resources = {code: data for each in blocks for code, data in photoshop.resources(each).items()}
    comment = text.pop("Comment", "").encode() or None
    metadata = Metadata(embedding.parse_exif(block, notes), xmp, comment=comment, text=text)
    metadata = photoshop.added(metadata, resources, notes)
    if levels := [chunk for chunk in chunks if chunk[0] in _HDR_LEVELS]:
        picture = replace(picture, native={Part.HDR_LEVELS: levels})
    return embedding.described(picture, metadata), embedding.orientation_of(metadata)


def _dpi(per_metre: int) -> float:
    """The whole number that the writer rounded, if there is one."""
    dpi = per_metre * 0.0254
    return round(dpi) if abs(round(dpi) - dpi) < 0.0254 else dpi


def _inflated(data: bytes, most: int = _MOST_INFLATED) -> bytes:
    inflater = zlib.decompressobj()
    plain = inflater.decompress(data, most + 1)
    if len(plain) > most:
        raise LimitError(f"its text or profile takes over {_MOST_INFLATED >> 20} MiB; remove that first")
    return plain


def _texts(chunks: list[Chunk]) -> dict[str, str]:
    text: dict[str, str] = {}
    room = _MOST_INFLATED
    for name, data in chunks:
        key, _, value = data.partition(b"\0")
        if name == b"iTXt":
            is_deflated, (language, translation, value) = value[0], value[2:].split(b"\0", 2)
            key += (
                b"\0%s\0%s" % (language, translation) if language and key.decode("latin-1") != _XMP else b""
            )
        else:
            is_deflated, value = (True, value[1:]) if name == b"zTXt" else (False, value)
        value = _inflated(value, room) if is_deflated else value
        room = max(room - len(value), 0)
        word, line = key.decode("latin-1"), value.decode("utf-8" if name == b"iTXt" else "latin-1", "replace")
        text[word] = f"{text[word]}\n{line}" if word in text else line
    return text


def _raw_profile(text: dict[str, str], kind: str) -> bytes | None:
    """Take out a block that ImageMagick stores as text: lines of name, length and hexadecimal."""
    try:
        return bytes.fromhex(text.pop(f"Raw profile type {kind}").lstrip().split("\n", 2)[2])
    except (KeyError, IndexError, ValueError):
        return None


def _colour(found: dict[bytes, bytes]) -> ColourSpace | None:
    profile = _inflated(found[b"iCCP"].partition(b"\0")[2][1:]) if b"iCCP" in found else None
    points = (found[b"cICP"][0], found[b"cICP"][1], found[b"cICP"][3]) if b"cICP" in found else None
    if profile or points or b"sRGB" in found:  # Each outranks gAMA and cHRM.
        return ColourSpace(profile, points)
    gamma = int.from_bytes(found.get(b"gAMA", b"")) / 1e5 or None
    places = tuple(n / 1e5 for n in struct.unpack(">8I", found[b"cHRM"])) if b"cHRM" in found else None
    return ColourSpace(gamma=gamma, chromaticities=places) if gamma or places else None


def write(file: BinaryIO, document: Document, writing: Writing) -> None:
    file.write(_SIGNATURE)
    for name, data in _chunks(document, writing.notes):
        file.write(
            struct.pack(">I4s", len(data), name) + data + zlib.crc32(data, zlib.crc32(name)).to_bytes(4)
        )


def _chunks(document: Document, notes: list[str]) -> Iterator[Chunk]:
    """Frames are joined here, since Pillow would merge those that are alike and has no 16-bit colour."""
    is_animated, sequence = len(document.pictures) > 1, 0
    for index, picture in enumerate(document.pictures):
        encoded = [(name, whole[8:-4]) for name, whole in _split(_encode(picture, is_animated))]
        if index == 0:
            yield encoded[0]
            yield from _colour_chunks(picture)
            yield from (chunk for chunk in encoded if chunk[0] in (b"PLTE", b"tRNS"))
            yield from _metadata_chunks(picture, notes)
            yield from [(b"acTL", struct.pack(">II", len(document.pictures), document.plays))] * is_animated
        if is_animated:
            seconds = Fraction(picture.duration or 0) / 1000
            delay = seconds.limit_denominator(max(int(65535 / max(float(seconds), 1)), 1)).as_integer_ratio()
            yield b"fcTL", struct.pack(">5I2H2B", sequence, *size_of(picture.pixels), 0, 0, *delay, 0, 0)
            sequence += 1
        for data in (data for name, data in encoded if name == b"IDAT"):
            yield (b"fdAT", sequence.to_bytes(4) + data) if index else (b"IDAT", data)
            sequence += index > 0
    yield b"IEND", b""


def _encode(picture: Picture, is_animated: bool) -> bytes:
    if picture.pixels.dtype == np.uint16:
        import imagecodecs

        return bytes(imagecodecs.png_encode(picture.pixels))
    image = pillow.image_of(picture) if is_animated else pillow.indexed_image_of(picture)
    image.save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def _colour_chunks(picture: Picture) -> Iterator[Chunk]:
    if (colour := picture.colour) is None:
        return
    if colour == SRGB:
        yield b"sRGB", b"\0"
    if colour.code_points:
        primaries, transfer, is_full = colour.code_points
        yield b"cICP", bytes([primaries, transfer, 0, is_full])
    if colour.profile:
        yield b"iCCP", b"ICC profile\0\0" + zlib.compress(profile_of(colour, picture.colours == 1))
    if colour.gamma:
        yield b"gAMA", round(colour.gamma * 1e5).to_bytes(4)
    if colour.chromaticities:
        yield b"cHRM", struct.pack(">8I", *(max(round(n * 1e5), 0) for n in colour.chromaticities))
    yield from picture.native.get(Part.HDR_LEVELS, ())


def _metadata_chunks(picture: Picture, notes: list[str]) -> Iterator[Chunk]:
    metadata, text = picture.metadata, dict(picture.metadata.text)
    if resolution := picture.resolution:
        x, y = (each / 0.0254 for each in resolution.dpi) if resolution.dpi else resolution[:2]
        scale = 1 if resolution.dpi or (x == round(x) and y == round(y)) else 10_000
        yield b"pHYs", struct.pack(">IIB", round(x * scale), round(y * scale), resolution.dpi is not None)
    if block := embedding.exif_block(picture, notes, holds_resolution=True):
        yield b"eXIf", block.removeprefix(exif.PREFIX)
    if metadata.xmp:
        yield b"iTXt", _XMP.encode() + b"\0\0\0\0\0" + metadata.xmp
    if metadata.comment:
        text["Comment"] = metadata.comment.decode(errors="surrogateescape")
    if block := photoshop.block(metadata):
        text["Raw profile type iptc"] = f"\niptc\n{len(block):8}\n{block.hex()}\n"
    for key, value in text.items():
        keyword, _, language = key.encode("latin-1").partition(b"\0")
        if language or _BEYOND_LATIN_1.search(value):
            yield (
                b"iTXt",
                b"%s\0\0\0%s\0%s" % (keyword, language or b"\0", value.encode(errors="surrogateescape")),
            )
        else:
            yield b"tEXt", keyword + b"\0" + value.encode("latin-1", "surrogateescape")
