"""JPEG 2000, through imagecodecs, which keeps every depth. It is written without loss."""

import struct
from typing import BinaryIO

import imagecodecs

from pipe.io.colour import cmyk_to_rgb, convert
from pipe.io.options import Reading, Writing
from pipe.io.picture import Document, Loss, Picture, Resolution
from pipe.io.samples import channels, stretch, unstretch
from pipe.io.tags import embedding, exif
from pipe.io.tags.boxes import box, boxes, find
from pipe.io.tags.metadata import Metadata

_CODESTREAM = b"\xff\x4f\xff\x51"
_XMP, _EXIF = bytes.fromhex("be7acfcb97a942e89c71999491e3afac"), b"JpgTiffExif->JP2"
_CMYK = b"\1\0\0\0\0\0\x0c"


def read(file: BinaryIO, reading: Reading) -> Document:
    data = file.read()
    is_bare = data.startswith(_CODESTREAM)
    codestream, header = (data, b"") if is_bare else (find(data, b"jp2c"), find(data, b"jp2h"))
    right, bottom, left, top = struct.unpack_from(">4I", codestream, 8)
    reading.check((right - left) * (bottom - top))
    pixels = imagecodecs.jpeg2k_decode(codestream if reading.raw and find(header, b"pclr") else data)
    palette = find(header, b"pclr")
    largest = (
        2 ** ((palette[3] if palette else codestream[42]) % 128 + 1) - 1 if pixels.dtype.kind == "u" else None
    )
    if largest and not reading.raw:
        pixels = stretch(pixels, largest)
    colour = find(header, b"colr")
    profile = colour[3:] if colour[:1] in (b"\2", b"\3") else None
    if not reading.raw and (colour == _CMYK or (profile or b"")[16:20] == b"CMYK"):
        pixels, profile = cmyk_to_rgb(pixels[..., :4], profile), None
        reading.notes.append(Loss("CMYK converted to RGB"))
    others = (
        {} if is_bare else {content[:16]: content[16:] for name, content in boxes(data) if name == b"uuid"}
    )
    metadata = Metadata(embedding.parse_exif(others.pop(_EXIF, None), reading.notes), others.pop(_XMP, None))
    if others or (not is_bare and (find(data, b"xml ") or find(data, b"asoc"))):
        reading.notes.append(Loss("its map position or other boxes of metadata are not kept"))
    picture = Picture.of(pixels, largest=largest, resolution=_resolution(header))
    if channels(pixels) > 4:
        picture = Picture.of(pixels, largest=largest, colours=0)
    return Document([embedding.described(picture, metadata, profile)])


def _resolution(header: bytes) -> Resolution | None:
    if not (stated := find(header, b"res ", b"resc") or find(header, b"res ", b"resd")):
        return None
    down, down_by, across, across_by, down_power, across_power = struct.unpack(">4H2b", stated)
    per_metre = across / (across_by or 1) * 10**across_power, down / (down_by or 1) * 10**down_power
    return embedding.resolution_of(*(each * 0.0254 for each in per_metre))


def write(file: BinaryIO, document: Document, writing: Writing) -> None:
    (picture,) = document.pictures
    pixels, bits = picture.pixels, picture.largest and picture.largest.bit_length()
    if writing.suffix == ".j2k" and picture.colour:
        pixels = convert(pixels, picture.colours, picture.colour, None)
    data = imagecodecs.jpeg2k_encode(
        unstretch(pixels, 2**bits - 1) if bits else pixels,
        codecformat="j2k" if writing.suffix == ".j2k" else "jp2",
        bitspersample=bits,
        planar=False,
        reversible=True,
    )
    if writing.suffix == ".j2k":
        if picture.colour or picture.resolution or picture.metadata != Metadata():
            writing.notes.append(Loss("colour profile and metadata dropped: .j2k holds none; use .jp2"))
        file.write(data)
        return
    for name, content in boxes(bytes(data)):
        file.write(box(name, _header(content, picture) if name == b"jp2h" else content))
        if name == b"jp2h":
            block = embedding.exif_block(picture, writing.notes, holds_resolution=True).removeprefix(
                exif.PREFIX
            )
            blocks = {_EXIF: block, _XMP: picture.metadata.xmp}
            file.writelines(box(b"uuid", key + block) for key, block in blocks.items() if block)


def _header(plain: bytes, picture: Picture) -> bytes:
    """The encoder's header, with the picture's profile and resolution."""
    found = dict(boxes(plain))
    if profile := embedding.profile_block(picture):
        found[b"colr"] = b"\2\0\0" + profile
    if dpi := picture.resolution and picture.resolution.dpi:
        (across, across_power), (down, down_power) = (_scientific(each / 0.0254) for each in dpi)
        found[b"res "] = box(
            b"resc", struct.pack(">4H2b", down, 10_000, across, 10_000, down_power, across_power)
        )
    return b"".join(box(name, content) for name, content in found.items())


def _scientific(value: float) -> tuple[int, int]:
    """The numerator over 10,000 and the power of ten that give this value."""
    power = 0
    while (numerator := round(value * 10 ** (4 - power))) > 65535:
        power += 1
    return numerator, power
