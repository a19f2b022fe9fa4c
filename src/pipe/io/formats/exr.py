"""OpenEXR, through the format's own library. Each part of a file is a picture."""

from dataclasses import replace
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import OpenEXR

from pipe.io.colour import ColourSpace
from pipe.io.options import Reading, Unsupported, Writing
from pipe.io.picture import Document, Loss, Part, Picture, pixel_size
from pipe.io.samples import Array, channels, size_of
from pipe.io.tags.metadata import Metadata

_STORAGE = ("channels", "compression", "chunkCount", "lineOrder", "tiles", "type", "version")
_GEOMETRY = ("dataWindow", "displayWindow", "pixelAspectRatio", "screenWindowCenter", "screenWindowWidth")
_USUAL_NAMES = {1: "Y", 2: "YA", 3: "RGB", 4: "RGBA"}


class Windows(NamedTuple):
    """A part's channels by name and type, and the attributes that place its pixels."""

    types: dict[str, np.dtype[Any]]
    geometry: dict[str, Any]

    def __bool__(self) -> bool:
        """Whether there is anything here that another format would not say."""
        data, display = self.geometry["dataWindow"], self.geometry["displayWindow"]
        is_usual = "".join(self.types) in _USUAL_NAMES.values() and np.array_equal(data, display)
        return not (is_usual and self.geometry["pixelAspectRatio"] == 1)


def read(file: BinaryIO, reading: Reading) -> Document:
    outline = OpenEXR.File(file, header_only=True)
    headers = [part.header for part in outline.parts]
    if any("deep" in str(header.get("type")) for header in headers):
        raise Unsupported("deep OpenEXR", "flatten it first")
    if any((each.xSampling, each.ySampling) != (1, 1) for header in headers for each in header["channels"]):
        raise Unsupported("OpenEXR with subsampled channels", "save it as RGB")
    corners = (np.array(header["dataWindow"], object) for header in headers)
    reading.check(sum(np.prod(last - first + 1) for first, last in corners))
    file.seek(0)
    whole = OpenEXR.File(file, separate_channels=True)
    if len(whole.parts) != len(headers):  # The library only warns.
        raise EOFError("pixels are missing")
    return Document([_picture(part, reading.notes) for part in whole.parts], "views")


def _picture(part: Any, notes: list[str]) -> Picture:
    header, planes = part.header, {name: channel.pixels for name, channel in part.channels.items()}
    colours = [*"RGB"] if {*"RGB"} <= set(planes) else [name for name in planes if name == "Y"]
    names = colours + sorted(set(planes) - {*colours}, key=lambda name: (name == "A", name))
    pixels = np.dstack([planes[name] for name in names]) if len(names) > 1 else planes[names[0]]
    if "tiles" in header and header["tiles"].mode != OpenEXR.ONE_LEVEL:
        notes.append(Loss("only its full resolution is kept, without the smaller levels"))
    has_alpha = len(names) > 1 and names[-1] == "A"
    points = header.get("chromaticities")
    colour = ColourSpace(gamma=1.0, chromaticities=points and (*points[6:], *points[:6]), is_implied=True)
    described = {key: value for key, value in header.items() if key not in (*_STORAGE, *_GEOMETRY)}
    described.pop("chromaticities", None)
    windows = Windows({name: planes[name].dtype for name in names}, {key: header[key] for key in _GEOMETRY})
    picture = Picture.of(pixels, colours=len(colours) or int(len(names) == 1), has_alpha=has_alpha)
    return replace(
        picture,
        premultiplied=has_alpha,
        colour=colour if colours else None,
        metadata=Metadata(attributes=described),
        native={Part.WINDOWS: windows},
    )


def write(file: BinaryIO, document: Document, writing: Writing) -> None:
    parts = []
    for index, picture in enumerate(document.pictures):
        header = {**picture.metadata.attributes, **_geometry(picture)}
        header |= {"compression": OpenEXR.ZIP_COMPRESSION, "type": OpenEXR.scanlineimage}
        if points := picture.colour and picture.colour.chromaticities:
            header["chromaticities"] = (*points[2:], *points[:2])
        if len(document.pictures) > 1:
            header.setdefault("name", f"part {index}")
        parts.append(OpenEXR.Part(header, _planes(picture), header.get("name", "")))
    OpenEXR.File(parts).write(file)


def _planes(picture: Picture) -> dict[str, Array]:
    layers, count = np.moveaxis(np.atleast_3d(picture.pixels), -1, 0), channels(picture.pixels)
    windows: Windows | None = picture.native.get(Part.WINDOWS)
    if windows is not None and len(windows.types) == count:
        # Channels of several types were widened to one. If a filter chose another type, that holds.
        is_widened = np.result_type(*windows.types.values()) == layers.dtype
        types = windows.types if is_widened else dict.fromkeys(windows.types, layers.dtype)
    else:
        names = [*{3: "RGB", 1: "Y", 0: ""}[picture.colours]]
        names += [f"C{n:03}" for n in range(len(names), count - picture.is_transparent)]
        types = dict.fromkeys([*names, "A"][:count], layers.dtype)
    return {
        name: np.ascontiguousarray(layer, np.float32 if dtype == np.float64 else dtype)
        for (name, dtype), layer in zip(types.items(), layers)
    }


def _geometry(picture: Picture) -> dict[str, Any]:
    """The windows around the new pixels, which lie on the display as the old ones did."""
    if Part.WINDOWS not in picture.native:
        return {}
    geometry = dict(picture.native[Part.WINDOWS].geometry)
    (origin, _), (first, last) = geometry["dataWindow"], geometry["displayWindow"]
    corners = (
        np.array([[*(first - origin), 1], [*(last + 1 - origin), 1]]) @ np.linalg.inv(picture.transform).T
    )
    low, high = np.sort(np.rint(corners[:, :2]).astype(np.int32), axis=0)
    start = np.rint(first / np.array(pixel_size(picture.transform, 1, 1))).astype(np.int32) - low
    width, height = pixel_size(picture.transform, geometry["pixelAspectRatio"], 1)
    return geometry | {
        "dataWindow": (start, start + np.array(size_of(picture.pixels), np.int32) - 1),
        "displayWindow": (start + low, start + np.maximum(high - 1, low)),
        "pixelAspectRatio": width / height,
    }
