"""Photoshop's resource blocks, in which JPEG and PNG files keep their IPTC captions and credits."""

import struct

IPTC = 0x0404


def resource(code: int, data: bytes) -> bytes:
    return struct.pack(">4sHHI", b"8BIM", code, 0, len(data)) + data + bytes(len(data) % 2)


def iptc_in(data: bytes) -> bytes:
    """IPTC records, from themselves or from a resource block that starts with them."""
    return data[12 : 12 + int.from_bytes(data[8:12])] if data.startswith(resource(IPTC, b"")[:8]) else data
