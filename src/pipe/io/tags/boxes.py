"""The boxes in which AVIF, JPEG XL and JPEG 2000 keep the metadata that their decoders do not give."""

import struct
from collections.abc import Iterator


def boxes(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    """The name and content of each box."""
    start = 0
    while start + 8 <= len(data):
        (length, name), header = struct.unpack_from(">I4s", data, start), 8
        if length == 1:
            (length,), header = struct.unpack_from(">Q", data, start + 8), 16
        end = start + max(length, header) if length else len(data)
        yield name, data[start + header : end]
        start = end


def find(data: bytes, *path: bytes) -> bytes:
    """The content of the last of these boxes, each within the one before. It is empty if there is none."""
    for wanted in path:
        data = next((content for name, content in boxes(data) if name == wanted), b"")
    return data


def box(name: bytes, content: bytes) -> bytes:
    return struct.pack(">I4s", len(content) + 8, name) + content
