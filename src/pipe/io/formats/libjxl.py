"""What libjxl tells of a JPEG XL file besides its pixels. imagecodecs links it, and has no call for these."""

import ctypes
import importlib
import struct
from typing import NamedTuple

_BASIC_INFO, _COLOUR, _FRAME = 0x40, 0x100, 0x400
_SUCCESS = 0
_OF_THE_PIXELS = 1
_INFO = struct.Struct("=12xI40xII4xI8x3I")
_ROOM = 1024
"""More than the library's records take."""


class Facts(NamedTuple):
    profile: bytes
    """Of the pixels that the decoder gives."""
    depth: int
    has_other_channels: bool
    premultiplied: bool
    durations: list[float]
    """Of each frame, in milliseconds."""
    plays: int


def facts_of(data: bytes) -> Facts | None:
    """None where imagecodecs hides the library's functions, as it does on Windows."""
    library = ctypes.CDLL(importlib.import_module("imagecodecs._jpegxl").__file__)
    if not hasattr(library, "JxlDecoderCreate"):
        return None
    library.JxlDecoderCreate.restype = ctypes.c_void_p
    decoder = ctypes.c_void_p(library.JxlDecoderCreate(None))
    info, frame = ctypes.create_string_buffer(_ROOM), ctypes.create_string_buffer(_ROOM)
    profile, ticks = b"", []
    try:
        library.JxlDecoderSubscribeEvents(decoder, _BASIC_INFO | _COLOUR | _FRAME)
        library.JxlDecoderSetInput(decoder, data, ctypes.c_size_t(len(data)))
        while (event := library.JxlDecoderProcessInput(decoder)) != _SUCCESS:
            if event == _BASIC_INFO:
                library.JxlDecoderGetBasicInfo(decoder, info)
            elif event == _COLOUR:
                library.JxlDecoderGetICCProfileSize(
                    decoder, _OF_THE_PIXELS, ctypes.byref(size := ctypes.c_size_t())
                )
                room = ctypes.create_string_buffer(size.value)
                library.JxlDecoderGetColorAsICCProfile(decoder, _OF_THE_PIXELS, room, size)
                profile = room.raw
            elif event == _FRAME:
                library.JxlDecoderGetFrameHeader(decoder, frame)
                ticks.append(struct.unpack_from("=I", frame)[0])
            else:
                raise EOFError("libjxl cannot read its headers")
    finally:
        library.JxlDecoderDestroy(decoder)
    depth, extra_channels, alpha_bits, premultiplied, rate, per, plays = _INFO.unpack_from(info)
    durations = [1000 * count * per / (rate or 1) for count in ticks]
    return Facts(profile, depth, extra_channels > (alpha_bits > 0), bool(premultiplied), durations, plays)
