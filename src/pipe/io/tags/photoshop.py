"""Photoshop's resource blocks, in which PSD, JPEG, TIFF and PNG files keep their captions and credits."""

import struct
from collections.abc import Mapping
from dataclasses import replace

from pipe.io.picture import Loss
from pipe.io.tags.metadata import Metadata

_IPTC, _COPYRIGHT_FLAG, _URL = 1028, 1034, 1035
_PATHS = range(2000, 2998)
_SIGNATURE = b"8BIM"


def resources(block: bytes) -> dict[int, bytes]:
    """Each resource by its number. A block of bare IPTC records is that one resource."""
    if block.startswith(b"\x1c"):
        return {_IPTC: block}
    found, start = {}, 0
    while block.startswith(_SIGNATURE, start) and start + 12 <= len(block):
        code, name_length = struct.unpack_from(">HB", block, start + 4)
        start += 12 + name_length // 2 * 2
        length = int.from_bytes(block[start - 4 : start])
        found[code] = block[start : start + length]
        start += length + length % 2
    return found


def added(metadata: Metadata, found: Mapping[int, bytes], notes: list[str]) -> Metadata:
    """The metadata with what these resources say of the image. The others are Photoshop's own settings."""
    if any(code in _PATHS for code in found):
        notes.append(Loss("its clipping paths are not kept"))
    rights = {code: found[code] for code in (_COPYRIGHT_FLAG, _URL) if any(found.get(code, b""))}
    return replace(metadata, iptc=metadata.iptc or found.get(_IPTC), rights=rights)


def block(metadata: Metadata) -> bytes:
    return b"".join(
        struct.pack(">4sHHI", _SIGNATURE, code, 0, len(data)) + data + bytes(len(data) % 2)
        for code, data in {_IPTC: metadata.iptc, **metadata.rights}.items()
        if data
    )
