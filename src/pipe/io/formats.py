"""The table of file formats: how each is recognised, and what it can hold."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import BinaryIO, NoReturn

from pipe.errors import InputError
from pipe.io import hdr, npy, pillow, png, pnm, tiff, zarrs
from pipe.io.picture import Picture


@dataclass(frozen=True)
class Format:
    name: str
    suffixes: tuple[str, ...]
    magic: bytes
    read: Callable[[BinaryIO, int | None], Picture]
    write: Callable[[BinaryIO, Picture], None]
    dtypes: tuple[str, ...] = ()  # shallowest first; empty means any
    channels: tuple[int, ...] = ()  # empty means any
    holds_profile: bool = False


def _by_pillow(
    name: str, suffixes: tuple[str, ...], magic: bytes, channels: tuple[int, ...], holds_profile: bool = False
) -> Format:
    read, write = partial(pillow.read, name), partial(pillow.write, name)
    return Format(name, suffixes, magic, read, write, ("uint8",), channels, holds_profile)


def _is_a_folder(*_: object) -> NoReturn:
    raise TypeError("zarr is no one file: `zarrs` reads and writes it by its path")


_UP_TO_16_BITS = ("bool", "uint8", "uint16")
_FLOATS = ("float16", "float32", "float64")

NPY = Format("NumPy", (".npy",), rb"\x93NUMPY", npy.read, npy.write)
TIFF = Format("TIFF", (".tif", ".tiff"), rb"II[*+]\0|MM\0[*+]", tiff.read, tiff.write, holds_profile=True)
GIF = _by_pillow("GIF", (".gif",), rb"GIF8[79]a", (1, 2, 3, 4))
ZARR = Format("zarr", (".zarr",), rb"(?!)", _is_a_folder, _is_a_folder)
FORMATS = (
    Format("PNG", (".png",), rb"\x89PNG", png.read, png.write, _UP_TO_16_BITS, (1, 2, 3, 4), True),
    _by_pillow("JPEG", (".jpg", ".jpeg", ".jpe", ".jfif"), rb"\xff\xd8\xff", (1, 3), True),
    TIFF,
    _by_pillow("WebP", (".webp",), rb"RIFF....WEBP", (1, 2, 3, 4), True),
    _by_pillow("BMP", (".bmp",), rb"BM.{13}\0\0\0", (1, 3)),
    GIF,
    Format(
        "PNM",
        (".pnm", ".pbm", ".pgm", ".ppm"),
        pnm.MAGIC,
        pnm.read,
        pnm.write,
        _UP_TO_16_BITS,
        (1, 3),
    ),
    Format("Radiance HDR", (".hdr",), rb"#\?(RADIANCE|RGBE)", hdr.read, hdr.write, _FLOATS, (3,)),
    NPY,
    ZARR,
)
BY_SUFFIX = {suffix: format for format in FORMATS for suffix in format.suffixes}
WITH_QUALITY = (BY_SUFFIX[".jpg"], BY_SUFFIX[".webp"])
UNREAD_SUFFIXES = (".heic", ".heif", ".avif", ".jxl", ".jp2", ".psd", ".exr", ".cr3", ".raf", ".orf", ".rw2")
"""Images that turn up among photos, and that no format here reads."""


def format_of_content(path: Path) -> Format:
    if zarrs.is_zarr(path):
        return ZARR
    try:
        with path.open("rb") as file:
            start = file.read(64)
    except (OSError, ValueError) as error:
        cause = "it is a folder" if path.is_dir() else getattr(error, "strerror", error)
        raise InputError(f"cannot read {path}: {cause}") from None
    for format in FORMATS:
        if re.match(format.magic, start, re.DOTALL):
            return format
    if not start:
        raise InputError(f"cannot read {path}: the file is empty")
    if path.suffix.lower() in UNREAD_SUFFIXES:
        kind = path.suffix[1:].upper()
        raise InputError(
            f"cannot read {path}: {kind} is not supported; convert it to JPEG, PNG or TIFF first"
        )
    names = ", ".join(format.name for format in FORMATS)
    raise InputError(f"cannot read {path}: it is not an image in a known format ({names})")


def format_of_name(path: Path) -> Format:
    if path.suffix.lower() not in BY_SUFFIX:
        raise InputError(
            f"cannot write {path}: its extension names no format; use one of {' '.join(BY_SUFFIX)}"
        )
    return BY_SUFFIX[path.suffix.lower()]
