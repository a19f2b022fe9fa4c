"""The descriptions in which ImageJ, OME and tifffile itself give a stack's axes and calibration."""

import re
from typing import Any, NamedTuple
from xml.dom import minidom

import numpy as np
from tifffile import TiffFile, TiffPageSeries

from pipe.io.picture import Loss, Part, Picture, pixel_size
from pipe.io.samples import channels, size_of

_IMAGEJ_LAYOUT = ("ImageJ", "images", "channels", "slices", "frames", "axes")
_IMAGEJ_LEVELS = ("min", "max", "Ranges")
_IMAGEJ_CHANNELS = ("LUTs", "Labels", "mode", *_IMAGEJ_LEVELS)
_IMAGEJ_OUTLINES = ("ROI", "Overlays")
_OME_TYPES = {"bool": "bit", "float32": "float", "float64": "double"}


class Description(NamedTuple):
    """What a file says of a stack, and the samples that it is true of."""

    content: Any
    dtype: np.dtype[Any]
    channels: int
    number: int
    """Which of the file's stacks it is."""


def read(tiff: TiffFile, series: TiffPageSeries, number: int) -> dict[Part, Any]:
    sizes = dict(zip(series.axes, series.shape))
    facts = series.dtype, sizes.get("S", sizes.get("C", 1)), number
    if series.kind == "imagej":
        return {Part.IMAGEJ: Description(tiff.imagej_metadata, *facts)}
    if series.kind == "ome":
        return {Part.OME: Description(tiff.ome_metadata, *facts)}
    own = (tiff.shaped_metadata or ())[number] if series.kind == "shaped" else {}
    return {
        Part.DESCRIPTION: {
            key: value for key, value in own.items() if key not in ("shape", "axes", "truncated")
        }
    }


def imagej_metadata(
    picture: Picture, axes: str, dtype: np.dtype[Any], count: int, notes: list[str]
) -> dict[str, Any] | None:
    """For a stored array of these axes, this type and `count` channels. None if ImageJ cannot hold that."""
    old: Description = picture.native[Part.IMAGEJ]
    axes = axes.replace("I", "Z")
    if not re.fullmatch("T?Z?C?YXS?", axes) or dtype.char not in ("B" if "S" in axes else "BHhf"):
        notes.append(Loss(f"ImageJ calibration dropped: ImageJ holds no {dtype} with the axes {axes}"))
        return None
    stale = _IMAGEJ_CHANNELS if count != old.channels else _IMAGEJ_LEVELS if dtype != old.dtype else ()
    metadata = {key: value for key, value in old.content.items() if key not in (*_IMAGEJ_LAYOUT, *stale)}
    if picture.is_moved:
        if [metadata.pop(key) for key in _IMAGEJ_OUTLINES if key in metadata]:
            notes.append(Loss("its regions of interest are not kept, since the pixels moved"))
        if "xorigin" in metadata or "yorigin" in metadata:
            origin = np.linalg.solve(
                picture.transform, [metadata.get("xorigin", 0), metadata.get("yorigin", 0), 1]
            )
            metadata["xorigin"], metadata["yorigin"] = origin[:2].tolist()
    return metadata | {"axes": axes}


def ome_xml(pictures: list[Picture], page_counts: list[int], notes: list[str]) -> bytes | None:
    """The file's own XML, brought up to date. None if the pictures lack the channels that it lists."""
    olds: list[Description | None] = [picture.native.get(Part.OME) for picture in pictures]
    if olds[0] is None:
        return None
    tree = minidom.parseString(olds[0].content)
    elements = tree.getElementsByTagNameNS("*", "Pixels")
    if len(elements) != len(olds) or any(
        not old or old.channels != channels(each.pixels) for old, each in zip(olds, pictures)
    ):
        notes.append(Loss("OME calibration dropped: the result has other channels"))
        return None
    for index, (element, picture) in enumerate(zip(elements, pictures)):
        _update_pixels(element, picture)
        old, *others = element.getElementsByTagNameNS("*", "TiffData") or [None]
        new = tree.createElementNS(element.namespaceURI, element.tagName.replace("Pixels", "TiffData"))
        new.setAttribute("IFD", str(sum(page_counts[:index])))
        new.setAttribute("PlaneCount", str(page_counts[index]))
        element.insertBefore(new, old)
        for each in filter(None, (old, *others)):
            element.removeChild(each)
    if any(picture.is_moved for picture in pictures):
        for each in (*tree.getElementsByTagNameNS("*", "ROIRef"), *tree.getElementsByTagNameNS("*", "ROI")):
            each.parentNode.removeChild(each)  # type: ignore[union-attr]
            notes.append(Loss("its regions of interest are not kept, since the pixels moved"))
    if (root := tree.documentElement) and root.hasAttribute("UUID"):  # It names the old file.
        root.removeAttribute("UUID")
    return tree.toxml("utf-8")


def _update_pixels(element: minidom.Element, picture: Picture) -> None:
    name = picture.pixels.dtype.name
    if element.getAttribute("Type") != _OME_TYPES.get(name, name) and element.hasAttribute("SignificantBits"):
        element.removeAttribute("SignificantBits")
    values: dict[str, object] = dict(
        zip(("Type", "SizeX", "SizeY"), (_OME_TYPES.get(name, name), *size_of(picture.pixels)))
    )
    across, down = (element.getAttribute(f"PhysicalSize{axis}") for axis in "XY")
    if picture.is_moved and (across or down):  # With one of them, pixels are square.
        sizes = pixel_size(picture.transform, float(across or down), float(down or across))
        values |= zip(("PhysicalSizeX", "PhysicalSizeY"), sizes)
        unit = element.getAttribute("PhysicalSizeXUnit" if across else "PhysicalSizeYUnit")
        values |= (
            {"PhysicalSizeXUnit": unit, "PhysicalSizeYUnit": unit} if unit and not (across and down) else {}
        )
    for key, value in values.items():
        element.setAttribute(key, str(value))
