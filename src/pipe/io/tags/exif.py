"""EXIF's directories of tags, through Pillow. Each tag keeps its type, and text keeps its bytes."""

import io
import struct
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, BinaryIO, NamedTuple

ASCII, SHORT, LONG, RATIONAL, UNDEFINED = 2, 3, 4, 5, 7
CAMERA, GPS, INTEROPERABILITY, MAKER_NOTE = 0x8769, 0x8825, 0xA005, 0x927C
DESCRIPTION, ORIENTATION, X_RESOLUTION, Y_RESOLUTION, RESOLUTION_UNIT = 270, 274, 282, 283, 296
_UTF_8 = 129
PREFIX = b"Exif\0\0"

_WITHIN = {None: (CAMERA, GPS), CAMERA: (INTEROPERABILITY,)}
_LITTLE_ENDIAN = b"II*\0\x08\0\0\0"
_STORAGE = {
    *(254, 255, 256, 257, 258, 259, 262, 263, 266, 273, 277, 278, 279, 280, 281, 284, 292, 293, 297),
    *(317, 320, 322, 323, 324, 325, 326, 327, 328, 330, 332, 338, 339, 340, 341, 347, 400),
    *range(512, 533),
    *(32995, 32996, 32997, 32998),
}
"""Tags that tell how a file's pixels were stored, and so are not true of a new one."""


class Tag(NamedTuple):
    type: int
    value: Any
    """For a tag that leads to another directory, that directory's tags."""


Tags = Mapping[int, Tag]


@dataclass(frozen=True)
class Exif:
    tags: Tags = field(default_factory=dict)
    header: bytes = _LITTLE_ENDIAN
    """It gives the byte order, which a maker's note and a user's comment follow."""
    note_offset: int = 0
    """Where the maker's note lay. Many hold offsets that are right only there."""
    has_preview: bool = False
    is_partial: bool = False
    """Some of the file's tags could not be read."""

    def __bool__(self) -> bool:
        return bool(self.tags)

    def value(self, *path: int) -> Any:
        """The value of the last of these tags, each in the directory of the one before. None if absent."""
        value: Any = self.tags
        for code in path:
            value = value[code].value if isinstance(value, Mapping) and code in value else None
        return value

    def edited(self, edit: Callable[[int, Tag], Tag | None]) -> "Exif":
        """With each tag of each directory passed through `edit`, which gives None to remove one."""

        def directory(tags: Tags) -> Tags:
            kept = {}
            for code, tag in tags.items():
                if (new := edit(code, tag)) and isinstance(new.value, Mapping) and code != GPS:
                    new = Tag(LONG, directory(new.value))
                if new and new.value != {}:
                    kept[code] = new
            return kept

        return replace(self, tags=directory(self.tags))

    def without(self, *codes: int) -> "Exif":
        return self.edited(lambda code, tag: None if code in codes else tag)


def parse(data: bytes) -> Exif:
    """The EXIF block of a JPEG, or of another format that holds one whole."""
    data = data.removeprefix(PREFIX).removeprefix(PREFIX)
    exif = read(io.BytesIO(data))
    note = exif.value(CAMERA, MAKER_NOTE)
    return replace(exif, note_offset=max(data.find(note), 0) if isinstance(note, bytes) else 0)


def read(file: BinaryIO, offset: int | None = None) -> Exif:
    """The directory at `offset` of a TIFF, by default its first, and those that it leads to."""
    from PIL.TiffImagePlugin import ImageFileDirectory_v2

    file.seek(0)
    header, skipped = file.read(16), set()
    is_big = b"+" in header[2:4]
    first = ImageFileDirectory_v2(header if is_big else header[:8])

    def load(offset: int, group: int | None) -> tuple[Tags, int]:
        found = ImageFileDirectory_v2(header if is_big else header[:8], group=group)
        # Pillow would skip EXIF 3's type for UTF-8, which is read and written here as any other text.
        found._load_dispatch = found._load_dispatch | {_UTF_8: found._load_dispatch[ASCII]}
        file.seek(offset)
        found.load(file)
        tags = {}
        damaged = {code for code in _codes(file, offset, header) if not _has_value(found, code)}
        skipped.update(damaged - _STORAGE)
        for code in sorted(set(found) - damaged - (set() if group else _STORAGE)):
            type, value = found.tagtype[code], found[code]
            if code in _WITHIN.get(group, ()):
                type, value = LONG, load(value[0] if isinstance(value, tuple) else value, code)[0]
            elif type in (
                ASCII,
                _UTF_8,
            ):  # Pillow reads any bytes as Latin-1, but writes only ASCII from a str.
                type, value = ASCII, "".join(value).encode("latin-1")
            tags[code] = Tag(type, value)
        return tags, found.next or 0

    with warnings.catch_warnings(action="ignore"):  # of tags with more values than Pillow expects
        tags, following = load(offset or first.next or 0, None)
    small_header = _LITTLE_ENDIAN if header.startswith(b"II") else b"MM\0*\0\0\0\x08"
    return Exif(tags, small_header, has_preview=offset is None and following > 0, is_partial=bool(skipped))


def _codes(file: BinaryIO, offset: int, header: bytes) -> set[int]:
    """The tags that a directory lists with a value. Pillow silently drops or empties damaged ones."""
    order = "<" if header.startswith(b"II") else ">"
    count, entry = (
        struct.Struct(order + each) for each in (("Q", "HHQ8x") if b"+" in header[2:4] else ("H", "HHL4x"))
    )
    file.seek(offset)
    listed = file.read(
        min(count.unpack(file.read(count.size).ljust(count.size, b"\0"))[0], 0xFFFF) * entry.size
    )
    entries = entry.iter_unpack(listed[: len(listed) // entry.size * entry.size])
    return {code for code, type, size in entries if size > (type in (ASCII, _UTF_8))}  # Text ends in a zero.


def _has_value(directory: Mapping[int, Any], code: int) -> bool:
    try:
        return directory[code] not in ("", b"", ())
    except LookupError:
        return False


def pack_directory(tags: Tags, header: bytes, offset: int, group: int | None = None) -> tuple[bytes, int]:
    """A directory and those within it, as bytes to put at `offset`; and where the directory itself starts."""
    from PIL.TiffImagePlugin import ImageFileDirectory_v2

    directory, data = ImageFileDirectory_v2(header, group=group), b""
    for code, (type, value) in tags.items():
        if isinstance(value, Mapping):
            inner, value = pack_directory(value, header, offset + len(data), code)
            data += inner
        directory.tagtype[code] = type
        directory[code] = value
    start = offset + len(data)
    return data + directory.tobytes(start), start


def pack(exif: Exif, preview: bytes | None = None) -> bytes:
    """An EXIF block, without JPEG's prefix. `preview` is a small JPEG."""
    order = "<" if exif.header.startswith(b"II") else ">"
    note = exif.value(CAMERA, MAKER_NOTE) if exif.note_offset else None
    body = bytes(exif.note_offset - 8) + note + bytes(len(note) % 2 ^ exif.note_offset % 2) if note else b""
    if note:
        exif = exif.edited(lambda code, tag: Tag(UNDEFINED, b"note") if code == MAKER_NOTE else tag)
    directories, start = pack_directory(exif.tags, exif.header, 8 + len(body))
    if note:  # Its entry points to where it always lay.
        entry = struct.pack(order + "HH", MAKER_NOTE, UNDEFINED)
        old, new = (
            struct.pack(order + "L4s", 4, b"note"),
            struct.pack(order + "LL", len(note), exif.note_offset),
        )
        directories = directories.replace(entry + old, entry + new, 1)
    data = bytearray(exif.header[:4] + struct.pack(order + "L", start) + body + directories)
    if preview:
        tags = {259: Tag(SHORT, 6), 513: Tag(LONG, len(data)), 514: Tag(LONG, len(preview))}
        data += preview + bytes(len(preview) % 2)
        struct.pack_into(order + "L", data, start + 2 + 12 * len(exif.tags), len(data))
        data += pack_directory(tags, exif.header, len(data))[0]
    return bytes(data)
