"""Between a picture's meaning and a page's tags."""

import re
from collections.abc import Mapping
from dataclasses import replace
from fractions import Fraction
from typing import Any, BinaryIO

import numpy as np
from tifffile import PHOTOMETRIC, TiffPage, TiffPageSeries

from pipe.io.formats.tiff import geo, microscopy
from pipe.io.picture import Loss, Part, Picture
from pipe.io.tags import embedding, exif, photoshop
from pipe.io.tags.exif import ASCII, DESCRIPTION, Exif, Tag
from pipe.io.tags.metadata import Metadata

ExtraTag = tuple[int, int, int, Any, bool]
"""As tifffile takes one: its code, type, count and value, and whether only the first page gets it."""

_SOFTWARE, _XMP, _IPTC, _PROFILE, _PHOTOSHOP, _LAYERS = 305, 700, 33723, 34675, 34377, 37724
_BANDS, _NO_DATA, _IMAGEJ = 42112, 42113, (50838, 50839)
_NOT_EXIF = (DESCRIPTION, _XMP, _IPTC, _PROFILE, _PHOTOSHOP, _LAYERS, _BANDS, _NO_DATA, *_IMAGEJ, *geo.TAGS)
_RATIONALS, _DIRECTORIES = (5, 10), (13, 18)
_STATISTICS = re.compile(r'\s*<Item name="STATISTICS_[^>]*>[^<]*</Item>')


def described(
    picture: Picture,
    file: BinaryIO,
    page: TiffPage,
    series: TiffPageSeries | None,
    number: int,
    notes: list[str],
) -> Picture:
    """The picture with what its page's tags say, and its file's description of stack `number`."""
    tags, native = page.tags, dict(picture.native)
    if series is not None:
        native |= microscopy.read(page.parent, series, number)
    if place := geo.read(page):
        native[Part.MAP] = place
    native |= {
        part: tags.valueof(code)
        for part, code in ((Part.BANDS, _BANDS), (Part.NO_DATA, _NO_DATA))
        if code in tags
    }
    if _LAYERS in tags:
        notes.append(Loss("its Photoshop layers are not kept"))
    is_converted = page.photometric in (PHOTOMETRIC.SEPARATED, PHOTOMETRIC.CIELAB)
    metadata = Metadata(_exif(file, page, notes), _bytes(file, page, _XMP), _bytes(file, page, _IPTC))
    metadata = photoshop.added(metadata, photoshop.resources(_bytes(file, page, _PHOTOSHOP) or b""), notes)
    picture = replace(picture, native=native)
    return embedding.described(picture, metadata, None if is_converted else page.iccprofile)


def _bytes(file: BinaryIO, page: TiffPage, code: int) -> bytes | None:
    """A tag's value as it is stored, whatever type it claims."""
    if (tag := page.tags.get(code)) is None:
        return None
    file.seek(tag.valueoffset)
    return file.read(tag.valuebytecount)


def _exif(file: BinaryIO, page: TiffPage, notes: list[str]) -> Exif:
    found = embedding.sound_exif(lambda: exif.read(file, page.offset), notes)
    kept = {
        code: tag
        for code, tag in found.tags.items()
        if code not in _NOT_EXIF and tag.type not in _DIRECTORIES
    }
    if found.value(_SOFTWARE) == b"tifffile.py":  # It signs every file.
        del kept[_SOFTWARE]
    structured = (page.shaped_description, page.imagej_description, page.is_ome and page.description)
    if text := next(
        (each for each in (page.description, page.description1) if each and each not in structured), ""
    ):
        kept[DESCRIPTION] = Tag(ASCII, text.encode())
    return replace(found, tags=kept)


def extra_tags(picture: Picture, tags: exif.Tags) -> list[ExtraTag]:
    """What tifffile has no keyword for. `tags` is the picture's EXIF, without its inner directories."""
    blocks = {_XMP: (1, picture.metadata.xmp), _IPTC: (exif.UNDEFINED, picture.metadata.iptc)}
    blocks[_PHOTOSHOP] = 1, photoshop.block(replace(picture.metadata, iptc=None))
    texts = {
        _NO_DATA: picture.native.get(Part.NO_DATA),
        _BANDS: _STATISTICS.sub("", picture.native.get(Part.BANDS, "")),
    }
    found: dict[int, tuple[int, Any]] = {
        **tags,
        **{code: block for code, block in blocks.items() if block[1]},
    }
    found |= {code: (ASCII, str(text).encode()) for code, text in texts.items() if text}
    if Part.MAP in picture.native:
        found |= geo.moved(picture.native[Part.MAP], picture.transform)
    return [_extra_tag(code, *tag) for code, tag in found.items() if not isinstance(tag[1], Mapping)]


def _extra_tag(code: int, type: int, value: Any) -> ExtraTag:
    if isinstance(value, bytes | str):
        return code, type, len(value), value.encode() if isinstance(value, str) else value, True
    values = list(value) if isinstance(value, tuple | list | np.ndarray) else [value]
    if type in _RATIONALS:
        return code, type, len(values), [part for each in values for part in ratio(each)], True
    return code, type, len(values), values, True


def ratio(value: Any) -> tuple[int, int]:
    """A number as TIFF's fraction of two 31-bit integers."""
    if hasattr(value, "denominator"):
        return int(value.numerator), int(value.denominator)
    return Fraction(value).limit_denominator(max(int((2**31 - 1) / max(abs(value), 1)), 1)).as_integer_ratio()
