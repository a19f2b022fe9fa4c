"""The table of file formats: how each is named, what it can hold, and the module that reads and writes it.

A module has `read(file, Reading) -> Document` and `write(file, Document, Writing)`, and leaves all decoding
to a library. It is imported when a file first needs it.
"""

import importlib
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from pipe.errors import InputError
from pipe.io.picture import Kind, Part

SIGNATURE_BYTES = 64


@dataclass(frozen=True, eq=False)
class Format:
    name: str
    module: str
    suffixes: tuple[str, ...]
    signature: bytes | None
    """A pattern for the file's first bytes. None if only its name tells the format."""
    dtypes: tuple[str, ...] = ()
    """Shallowest first. Empty means any."""
    channels: tuple[int, ...] = ()
    """Empty means any."""
    holds: tuple[Part, ...] = ()
    several: tuple[Kind, ...] = ()
    """The kinds of document with several pictures that it can hold."""
    takes_quality: bool = False
    holds_by_type: Mapping[str, tuple[Part, ...]] = field(default_factory=dict)
    """In place of `holds`, for types that another library writes, or that mean something else."""
    keeps_own_colours: bool = False
    """It has a place for a profile, which few viewers read. So only a file that came with one gets one."""

    def parts(self, dtype: np.dtype[Any]) -> tuple[Part, ...]:
        return self.holds_by_type.get(dtype.name, self.holds)

    @property
    def is_written(self) -> bool:
        return self not in (PSD, OTHER)

    @property
    def codec(self) -> ModuleType:
        return importlib.import_module(f"{__name__}.{self.module}")


_BYTES, _WORDS, _FLOATS = ("uint8",), ("uint8", "uint16"), ("float16", "float32", "float64")
_ANY_COLOUR = (1, 2, 3, 4)
_BOXES = (Part.RESOLUTION, Part.EXIF, Part.XMP)
_TAGS = (Part.PROFILE, *_BOXES)
_PHOTOSHOP = (Part.IPTC, Part.RIGHTS)

PNG = Format(
    "PNG",
    "png",
    (".png", ".apng"),
    rb"\x89PNG",
    ("bool", *_WORDS),
    _ANY_COLOUR,
    (*_TAGS, Part.CODE_POINTS, Part.GAMMA, Part.HDR_LEVELS, *_PHOTOSHOP, Part.COMMENT, Part.TEXT),
    several=("frames",),
)
JPEG = Format(
    "JPEG",
    "jpeg",
    (".jpg", ".jpeg", ".jpe", ".jfif", ".mpo"),
    rb"\xff\xd8\xff",
    _BYTES,
    (1, 3),
    (*_TAGS, *_PHOTOSHOP, Part.COMMENT, Part.SEGMENTS),
    several=("views",),
    takes_quality=True,
)
TIFF = Format(
    "TIFF",
    "tiff",
    (".tif", ".tiff"),
    rb"II[*+]\0|MM\0[*+]",
    holds=(
        *_TAGS,
        *(Part.PREMULTIPLIED, *_PHOTOSHOP, Part.MAP, Part.NO_DATA, Part.IMAGEJ, Part.OME, Part.DESCRIPTION),
        *(Part.SAMPLE_KINDS, Part.BANDS),
    ),
    several=("pages", "views"),
)
WEBP = Format("WebP", "webp", (".webp",), rb"RIFF....WEBP", _BYTES, _ANY_COLOUR, _TAGS, ("frames",), True)
AVIF = Format(
    "AVIF",
    "avif",
    (".avif",),
    rb"....ftyp(....){0,12}avi[fs]",
    _WORDS,
    _ANY_COLOUR,
    _TAGS,
    holds_by_type={"uint16": (*_TAGS, Part.CODE_POINTS)},
    several=("frames",),
    takes_quality=True,
)
HEIC = Format(
    "HEIC",
    "heic",
    (".heic", ".heif", ".hif"),
    rb"....ftyp(....){0,12}he[iv][cxms]",
    _WORDS,
    _ANY_COLOUR,
    (*_TAGS, Part.CODE_POINTS),
    several=("views",),
    takes_quality=True,
)
JPEG_XL = Format(
    "JPEG XL",
    "jpeg_xl",
    (".jxl",),
    rb"\xff\x0a|\0\0\0\x0cJXL ",
    (*_WORDS, "float16", "float32"),
    _ANY_COLOUR,
    _BOXES,
    holds_by_type={"uint16": (*_BOXES, Part.GAMMA)} | dict.fromkeys(_FLOATS, (*_BOXES, Part.LINEAR_LIGHT)),
    several=("frames",),
    takes_quality=True,
)
JPEG_2000 = Format(
    "JPEG 2000",
    "jpeg_2000",
    (".jp2", ".j2k", ".jpx", ".jpf"),
    rb"\xff\x4f\xff\x51|\0\0\0\x0cjP  ",
    (*_WORDS, "int8", "int16"),
    _ANY_COLOUR,
    _TAGS,
)
GIF = Format(
    "GIF",
    "gif",
    (".gif",),
    rb"GIF8[79]a",
    _BYTES,
    _ANY_COLOUR,
    (Part.COMMENT, Part.XMP),
    ("frames",),
    keeps_own_colours=True,
)
BMP = Format(
    "BMP",
    "bmp",
    (".bmp",),
    rb"BM.{13}\0\0\0",
    ("bool", *_BYTES),
    (1, 3, 4),
    (Part.RESOLUTION,),
    keeps_own_colours=True,
)
TGA = Format("TGA", "tga", (".tga",), None, _BYTES, _ANY_COLOUR, (Part.COMMENT,))
PNM = Format(
    "PNM",
    "pnm",
    (".pnm", ".pbm", ".pgm", ".ppm"),
    rb"(\xef\xbb\xbf)?P[1-6](\s*#|\s+\d)",
    ("bool", *_WORDS),
    (1, 3),
    (Part.COMMENT,),
)
PFM = Format("PFM", "pnm", (".pfm",), rb"P[fF]\s+\d", ("float32",), (1, 3))
RADIANCE = Format(
    "Radiance HDR",
    "hdr",
    (".hdr",),
    rb"#\?(RADIANCE|RGBE)",
    _FLOATS,
    (3,),
    (Part.LINEAR_LIGHT, Part.RADIANCE, Part.COMMENT),
)
EXR = Format(
    "OpenEXR",
    "exr",
    (".exr",),
    rb"v/1\x01",
    ("float16", "float32", "uint32"),
    holds=(Part.LINEAR_LIGHT, Part.PREMULTIPLIED, Part.ATTRIBUTES, Part.WINDOWS),
    several=("views",),
)
NPY = Format("NumPy", "npy", (".npy",), rb"\x93NUMPY")
ZARR = Format("zarr", "zarr", (".zarr",), None, holds=(Part.ZARR,))
"""It is a folder, so its module takes a path in place of a file."""
PSD = Format("PSD", "psd", (".psd", ".psb"), rb"8BPS")
OTHER = Format("image", "other", (".ico", ".pcx", ".qoi", ".sgi", ".dds", ".icns"), None)
"""Whatever else Pillow reads. Like PSD, it is never written."""

FORMATS = (PNG, JPEG, TIFF, WEBP, AVIF, HEIC, JPEG_XL, JPEG_2000, GIF, BMP, TGA, PNM, PFM, RADIANCE, EXR)
FORMATS_AND_ARRAYS = (*FORMATS, NPY, ZARR)
BY_SUFFIX = {suffix: format for format in FORMATS_AND_ARRAYS for suffix in format.suffixes}
CAMERA_RAW = (".arw", ".cr2", ".cr3", ".dng", ".nef", ".nrw", ".orf", ".pef", ".raf", ".rw2", ".srw")
UNREAD = (*CAMERA_RAW, ".svg", ".xcf", ".jxr", ".dcm", ".fits", ".czi", ".nd2", ".lif", ".pam", ".dpx")
"""Extensions of images that nothing here reads."""


def is_zarr(path: Path) -> bool:
    return any((path / name).is_file() for name in ("zarr.json", ".zarray", ".zgroup"))


def format_of_start(start: bytes, suffix: str) -> Format:
    """The format of a file with these first bytes and this extension."""
    for format in (*FORMATS_AND_ARRAYS, PSD):
        if format.signature and re.match(format.signature, start, re.DOTALL):
            return format
    return TGA if suffix.lower() in TGA.suffixes else OTHER


def format_of_content(path: Path) -> Format:
    if is_zarr(path):
        return ZARR
    try:
        with path.open("rb") as file:
            return format_of_start(file.read(SIGNATURE_BYTES), path.suffix)
    except (OSError, ValueError) as error:
        cause = "it is a folder" if path.is_dir() else getattr(error, "strerror", error)
        raise InputError(f"cannot read {path}: {cause}") from None


def format_of_name(path: Path) -> Format:
    if path.suffix.lower() not in BY_SUFFIX:
        raise InputError(
            f"cannot write {path}: its extension names no format; use one of {' '.join(BY_SUFFIX)}"
        )
    return BY_SUFFIX[path.suffix.lower()]
