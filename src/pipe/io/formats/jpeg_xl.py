"""JPEG XL, through imagecodecs, which turns the pixels upright. It writes only sRGB or linear light."""

import io
import math
from dataclasses import dataclass, replace
from itertools import repeat
from typing import BinaryIO

import imagecodecs
import numpy as np

from pipe.io.colour import LINEAR, ColourSpace, convert
from pipe.io.formats import jpeg, libjxl
from pipe.io.options import Reading, Writing
from pipe.io.picture import Document, Loss, Picture
from pipe.io.samples import Array, stretch, unstretch
from pipe.io.tags import embedding, exif
from pipe.io.tags.boxes import box, boxes, find
from pipe.io.tags.metadata import Metadata

_CODESTREAM = b"\xff\x0a"
_FRAME_MILLISECONDS = 100  # what imagecodecs writes
_BOXES = (b"JXL ", b"ftyp", b"jxll", b"jxli", b"jxlc", b"jxlp", b"jbrd", b"Exif", b"xml ", b"free")
_RATIOS = (None, (1, 1), (12, 10), (4, 3), (3, 2), (16, 9), (5, 4), (2, 1))
_ENUM = ((0, 0), (1, 0), (2, 4), (18, 6))
_ALPHA, _DISPLAY_P3 = 0, 12
_TWELVE_BITS = 2
_LINEAR_CURVE, _SRGB_CURVE = 8, 13


@dataclass
class _Header:
    """What the codestream's header says and imagecodecs does not tell, by ISO/IEC 18181-1."""

    bits: int
    """The part not read yet, lowest bit first."""
    taken: int = 0
    curve_at: int = 0
    """The bit at which the transfer curve's number starts."""
    depth_at: int = 0
    pixels: int = 0
    depth: int = 8
    is_animated: bool = False
    colour: ColourSpace | None = None
    gives_light: bool = False
    """It is lossy and has a profile, which libjxl does not apply: it gives sRGB's linear light instead."""
    is_understood: bool = True
    """False if it has a profile, a preview or extra channels of its own, past which this does not read."""

    def __post_init__(self) -> None:
        self.pixels = self._size()
        if self._take(1):
            return
        if self._take(1):
            self._take(3)  # the orientation
            if self._take(1):
                self._size()
            if self._take(1):
                self.is_understood = False
                return
            if self._take(1):
                self.is_animated = True
                self._choice((100, 0), (1000, 0), (1, 10), (1, 30))
                self._choice((1, 0), (1001, 0), (1, 8), (1, 10))
                self._choice((0, 0), (0, 3), (0, 16), (0, 32))
                self._take(1)
        self.depth_at, self.depth = self.taken, self._depth()
        self._take(1)
        extra = self._choice((0, 0), (1, 0), (2, 4), (1, 12))
        self.is_understood = (
            extra < 2 and all(self._is_plain_alpha() for _ in range(extra)) and self._colour()
        )

    def _take(self, count: int) -> int:
        self.bits, value = divmod(self.bits, 1 << count)
        self.taken += count
        return value

    def _choice(self, *ways: tuple[int, int]) -> int:
        offset, count = ways[self._take(2)]
        return offset + self._take(count)

    def _size(self) -> int:
        is_small = self._take(1)

        def side() -> int:
            return 8 * (self._take(5) + 1) if is_small else self._choice((1, 9), (1, 13), (1, 18), (1, 30))

        height, ratio = side(), _RATIOS[self._take(3)]
        return height * (height * ratio[0] // ratio[1] if ratio else side())

    def _depth(self) -> int:
        if not self._take(1):
            return self._choice((8, 0), (10, 0), (12, 0), (1, 6))
        depth = self._choice((32, 0), (16, 0), (24, 0), (1, 6))
        self._take(4)
        return depth

    def _is_plain_alpha(self) -> bool:
        if self._take(1):
            return True
        kind, _ = self._choice(*_ENUM), self._depth()
        self._choice((0, 0), (3, 0), (4, 0), (1, 3))
        self._take(8 * self._choice((0, 0), (0, 4), (16, 5), (48, 10)))  # its name
        return kind == _ALPHA and not self._take(1)

    def _colour(self) -> bool:
        """Whether the colour space is one that has code points."""
        stores_light = self._take(1)
        if self._take(1):
            return True
        has_profile, space = self._take(1), self._choice(*_ENUM)
        if has_profile and stores_light:
            self.gives_light = True
            return True
        if has_profile or space > 1 or self._choice(*_ENUM) != 1:  # Its white is not D65.
            return False
        primaries = 1 if space else self._choice(*_ENUM)
        if primaries == 2:
            return False
        if self._take(1):
            self.colour = ColourSpace(gamma=self._take(24) / 1e7)
            return primaries == 1
        self.curve_at = self.taken
        if (primaries, transfer := self._choice(*_ENUM)) == (1, _LINEAR_CURVE):
            self.colour = LINEAR
        elif (primaries, transfer) != (1, _SRGB_CURVE):
            self.colour = ColourSpace(
                code_points=(_DISPLAY_P3 if primaries == 11 else primaries, transfer, 1)
            )
        return True


def read(file: BinaryIO, reading: Reading) -> Document:
    data = file.read()
    found = {} if data.startswith(_CODESTREAM) else dict(reversed(list(boxes(data))))
    header = _header_of(data)
    reading.check(header.pixels)
    if b"jbrd" in found and not header.is_understood:  # It is a repacked JPEG, which tells its profile.
        return jpeg.read(io.BytesIO(imagecodecs.jpegxl_decode_jpeg(data, numthreads=1)), reading)
    facts = libjxl.facts_of(data) if header.is_animated or not header.is_understood else None
    if facts and not header.is_understood:
        header.depth, header.colour = facts.depth, ColourSpace(facts.profile)
        if facts.has_other_channels:
            reading.notes.append(Loss("its extra channels, such as inks or depth, lose their meaning"))
    elif not header.is_understood:
        reading.notes.append(Loss("its colour profile or extra channels cannot be read, and sRGB is assumed"))
    if header.gives_light:
        reading.notes.append(Loss("its colour profile cannot be read, so its colours are converted to sRGB"))
    if header.is_animated and reading.most != 1 and not facts:
        reading.notes.append(
            Loss(f"the frames' times cannot be read, and {_FRAME_MILLISECONDS} ms is assumed")
        )
    decoded = _decode(data, header, 0 if reading.most == 1 else None)
    is_several = decoded.ndim == 4 or (decoded.ndim == 3 and math.prod(decoded.shape[:2]) != header.pixels)
    is_several |= header.is_animated and decoded.ndim == 3 and decoded.shape[2] > 4
    for name, content in () if data.startswith(_CODESTREAM) else boxes(data):
        if name == b"brob" and content[:4] in (b"Exif", b"xml "):
            found[content[:4]] = bytes(imagecodecs.brotli_decode(content[4:]))
        elif (name := content[:4] if name == b"brob" else name) not in _BOXES:
            reading.notes.append(Loss(f"its {name.decode('latin-1')!r} box is not kept"))
    block = found.get(b"Exif", b"")
    tags = embedding.parse_exif(block[4 + int.from_bytes(block[:4]) :], reading.notes)
    largest = 2**header.depth - 1 if decoded.dtype.kind == "u" else None
    pictures = []
    durations = facts.durations if facts else repeat(_FRAME_MILLISECONDS)
    for frame, duration in zip(decoded if is_several else [decoded], durations):
        pixels = stretch(frame, largest) if largest and not reading.raw else frame
        picture = Picture.of(pixels, largest=largest, colour=header.colour, duration=duration)
        picture = replace(picture, premultiplied=bool(facts and facts.premultiplied))
        pictures.append(embedding.described(picture, Metadata(tags, found.get(b"xml "))))
    return Document(pictures, "frames", facts.plays if facts else 0)


def _decode(data: bytes, header: _Header, index: int | None) -> Array:
    """The counts, at the file's own depth."""
    if not header.gives_light:
        return imagecodecs.jpegxl_decode(data, index=index)
    is_shallow = header.depth == 8
    if is_shallow:  # Linear light would band. A lossy file's depth is only a hint, so this asks for more.
        data = _with_added(data, header.depth_at + 1, _TWELVE_BITS)
    light = imagecodecs.jpegxl_decode(data, index=index)
    if light.dtype.kind == "u":
        light = stretch(light, 4095 if is_shallow else 2**header.depth - 1)
    layers = light[..., np.newaxis] if light.ndim == 2 or light.shape[-1] > 4 else light
    shown = convert(layers, 3 if layers.shape[-1] > 2 else 1, LINEAR, None).reshape(light.shape)
    counts = unstretch(shown, 2**header.depth - 1) if light.dtype.kind == "u" else shown
    return counts.astype(np.uint8) if is_shallow else counts


def write(file: BinaryIO, document: Document, writing: Writing) -> None:
    first, *others = document.pictures
    if any(picture.duration != _FRAME_MILLISECONDS for picture in document.pictures) and others:
        writing.notes.append(Loss(f"the frames' times are not kept: each lasts {_FRAME_MILLISECONDS} ms"))
    if others and document.plays:
        writing.notes.append(Loss("its count of repeats is not kept: it plays without end"))
    pixels = np.stack([np.atleast_3d(each.pixels) for each in document.pictures]) if others else first.pixels
    bits = first.largest and first.largest.bit_length()
    block = embedding.exif_block(first, writing.notes).removeprefix(exif.PREFIX)
    blocks = {b"Exif": block and bytes(4) + block, b"xml ": first.metadata.xmp}
    is_mislabelled = pixels.dtype == np.uint16 and not (first.colour and first.colour.gamma == 1)
    if is_mislabelled and writing.quality:  # Lossy coding stores light, which the label turns back into sRGB.
        pixels, bits = convert(pixels, first.colours, None, LINEAR), None
    data = imagecodecs.jpegxl_encode(
        unstretch(pixels, 2**bits - 1) if bits else pixels,
        writing.quality and min(writing.quality, 99),
        lossless=writing.quality is None,
        bitspersample=bits,
        usecontainer=any(blocks.values()),
    )
    file.write(_labelled_srgb(bytes(data)) if is_mislabelled else data)
    file.writelines(box(name, content) for name, content in blocks.items() if content)


def _labelled_srgb(data: bytes) -> bytes:
    """imagecodecs calls all 16-bit samples linear. The number for sRGB's curve takes the same four bits."""
    return _with_added(data, _header_of(data).curve_at + 2, _SRGB_CURVE - _LINEAR_CURVE)


def _header_of(data: bytes) -> _Header:
    return _Header(int.from_bytes(_codestream(data)[2:2048], "little"))


def _with_added(data: bytes, bit: int, amount: int) -> bytes:
    """The file, with an amount added to the header's field that starts at this bit."""
    start = data.index(_codestream(data)[:8]) + 2
    header = int.from_bytes(data[start : start + 64], "little") + (amount << bit)
    return data[:start] + header.to_bytes(64, "little")[: len(data) - start] + data[start + 64 :]


def _codestream(data: bytes) -> bytes:
    if data.startswith(_CODESTREAM):
        return data
    return find(data, b"jxlc") or b"".join(part[4:] for name, part in boxes(data) if name == b"jxlp")
