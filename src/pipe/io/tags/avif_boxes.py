"""Edits to the boxes of an AVIF file as libavif lays it out, for what its bindings have no keyword."""

import struct

from pipe.io.tags.boxes import box, boxes, find

_LOCATION = struct.Struct(">HHHII")
"""An item's number, its file, its count of pieces, and the offset and length of its one piece."""
_MAIN_ITEM = 1


def with_metadata(data: bytes, profile: bytes | None, exif: bytes, xmp: bytes | None) -> bytes:
    """A still image's file with these blocks added."""
    top = dict(boxes(data))
    meta = dict(boxes(top[b"meta"][4:]))
    items = list(_LOCATION.iter_unpack(meta[b"iloc"][8:]))
    content_start = len(data) - len(top[b"mdat"])
    blocks = {b"Exif\0": exif and bytes(4) + exif, b"mime\0application/rdf+xml\0": xmp}
    for kind, block in blocks.items():
        if block:
            number = len(items) + 1
            items.append((number, 0, 1, content_start + len(top[b"mdat"]), len(block)))
            top[b"mdat"] += block
            entry = box(b"infe", struct.pack(">B3xH2x", 2, number) + kind)
            meta[b"iinf"] = struct.pack(">4xH", number) + meta[b"iinf"][6:] + entry
            describes = box(b"cdsc", struct.pack(">3H", number, 1, _MAIN_ITEM))
            meta[b"iref"] = meta.get(b"iref", bytes(4)) + describes
    if profile:
        meta[b"iprp"] = _with_property(meta[b"iprp"], box(b"colr", b"prof" + profile))

    def whole(shift: int) -> bytes:
        places = (_LOCATION.pack(*item[:3], item[3] + shift, item[4]) for item in items)
        located = meta | {b"iloc": meta[b"iloc"][:6] + len(items).to_bytes(2) + b"".join(places)}
        return _joined(top | {b"meta": bytes(4) + _joined(located)})

    return whole(len(whole(0)) - len(top[b"mdat"]) - content_start)


def _with_property(properties: bytes, added: bytes) -> bytes:
    """The main item's entry is the first in the table that gives each item its properties."""
    listed, table = find(properties, b"ipco") + added, find(properties, b"ipma")
    count, number = table[10], len(list(boxes(listed)))
    entry = bytes([count + 1, *table[11 : 11 + count], number])
    return _joined({b"ipco": listed, b"ipma": table[:10] + entry + table[11 + count :]})


def _joined(contents: dict[bytes, bytes]) -> bytes:
    return b"".join(box(name, content) for name, content in contents.items())


def plays(data: bytes) -> int:
    """How often an animation is played, or 0 for without end. Its track lasts for all of those times."""
    header, edits = find(data, b"moov", b"trak", b"tkhd"), find(data, b"moov", b"trak", b"edts", b"elst")
    if not edits:
        return 0
    whole, once = header[28:36] if header[0] else header[20:24], edits[8:16] if edits[0] else edits[8:12]
    if not edits[3] & 1:
        return 1
    is_endless = not whole.strip(b"\xff") or whole.startswith(b"\x7f\xff") or not any(once)
    return 0 if is_endless else -(-int.from_bytes(whole) // int.from_bytes(once))


def with_plays(data: bytes, count: int) -> bytes:
    """An endless animation's file, to be played this many times."""
    movie, edits = find(data, b"moov", b"mvhd"), find(data, b"moov", b"trak", b"edts", b"elst")
    whole = (int.from_bytes(edits[8:16]) * count).to_bytes(8)
    for track in (find(each, b"tkhd") for name, each in boxes(find(data, b"moov")) if name == b"trak"):
        data = data.replace(track, track[:28] + whole + track[36:], 1)
    data = data.replace(movie, movie[:24] + whole + movie[32:], 1)
    return data.replace(b"elst" + edits, b"elst" + edits[:3] + bytes([count > 1]) + edits[4:])
