"""The attributes of an OME-Zarr image: its axes, and the size and place of its pixels."""

from copy import deepcopy
from typing import Any

import numpy as np

from pipe.io.picture import Loss, Picture, affine, pixel_size
from pipe.io.samples import channels

Attributes = dict[str, Any]


def _pyramid(attributes: Attributes) -> Any:
    return next(iter(attributes.get("ome", attributes).get("multiscales", ())), None)


def full_resolution(attributes: Attributes) -> str | None:
    """The path of the largest array. None for a group that is no OME-Zarr image."""
    pyramid = _pyramid(attributes)
    return str(pyramid["datasets"][0]["path"]) if pyramid else None


def has_nested_chunks(attributes: Attributes) -> bool:
    return bool(_pyramid(attributes).get("version") != "0.1")


def axes(attributes: Attributes) -> str:
    """Their letters. The type of an axis decides; those of space go by name, or else end with z, y and x."""
    pyramid = _pyramid(attributes)
    listed = pyramid.get("axes", "tczyx")
    if systems := pyramid.get("coordinateSystems"):
        (first, *_) = pyramid["datasets"][0].get("coordinateTransformations") or [{}]
        output = first.get("output")
        name = output.get("name") if isinstance(output, dict) else output
        listed = next((system for system in systems if system.get("name") == name), systems[0])["axes"]
    listed = [{"name": axis} if isinstance(axis, str) else axis for axis in listed]
    names = [axis["name"].upper() for axis in listed]
    usual = {"C": "channel", "CHANNEL": "channel", "T": "time", "X": "space", "Y": "space", "Z": "space"}
    types = [axis.get("type") or usual.get(name) for axis, name in zip(listed, names)]
    space = [name for name, type in zip(names, types) if type == "space"]
    if not {"X", "Y"} <= {*space} <= {*"XYZ"}:
        space = [*"Q" * len(space), *"ZYX"][-len(space) :] if space else []
    return "".join(
        space.pop(0) if type == "space" else {"channel": "C", "time": "T"}.get(type or "", "Q")
        for type in types
    )


def moved(attributes: Attributes, picture: Picture, old_channels: int, notes: list[str]) -> Attributes:
    """The attributes for one level that holds this picture."""
    attributes = deepcopy(attributes)
    image, pyramid = attributes.get("ome", attributes), _pyramid(attributes)
    del image["multiscales"][1:], pyramid["datasets"][1:]
    if channels(picture.pixels) != old_channels and image.pop("omero", None):
        notes.append(Loss("the channels' names and colours dropped: the result has other channels"))
    steps = pyramid["datasets"][0].get("coordinateTransformations", [])
    if not (steps and picture.is_moved):
        return attributes
    if "coordinateSystems" in pyramid:  # There, several steps must be wrapped in one.
        if steps[0]["type"] != "sequence":
            ends = {key: steps[0].pop(key) for key in ("input", "output") if key in steps[0]}
            steps[0] = {"type": "sequence", "transformations": [steps[0]], **ends}
        steps = steps[0]["transformations"]
    letters = axes(attributes)
    found, plane = (
        {step["type"]: step.get(step["type"]) for step in steps},
        [letters.index(axis) for axis in "XY"],
    )
    scale = np.array(found.get("scale") or np.ones(len(letters)), float)
    shift = np.array(found.get("translation") or np.zeros(len(letters)), float)
    centre = (affine(1, 0, -0.5, 0, 1, -0.5) @ picture.transform @ (0.5, 0.5, 1))[:2]  # of the first pixel
    if np.array_equal(np.sign(picture.transform[:2, :2]), np.eye(2)):
        shift[plane] += scale[plane] * centre
    scale[plane] = pixel_size(picture.transform, *scale[plane])
    steps[:] = [
        {"type": "scale", "scale": scale.tolist()},
        {"type": "translation", "translation": shift.tolist()},
    ]
    return attributes
