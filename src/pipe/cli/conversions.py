"""The conversions from a file to a filter whose meaning is plain. Each adds a line to `notes`."""

from dataclasses import replace
from typing import Any

import numpy as np

from pipe.errors import InputError
from pipe.io.axes import channel_axis
from pipe.io.chunks import blockwise
from pipe.io.colour import convert
from pipe.io.picture import Loss, Part, Picture
from pipe.io.samples import Array, channels, white

DType = np.dtype[Any]

DEPTHS = {"bool": "1 bit", "uint8": "8 bits", "uint16": "16 bits"}


def to_filter_depth(pixels: Array, dtype: DType, notes: list[str]) -> Array:
    if pixels.dtype == dtype:
        return pixels
    refusal = f"it holds {pixels.dtype} and the filter takes {dtype}"
    way_out = "convert the file, or change the ImageParam's type"
    # 8 bits to 16 is not plain: some 16-bit filters want white at 65535, and others want headroom.
    widens = (pixels.dtype.name, dtype.name) == ("uint8", "uint16")
    if widens or dtype.kind == "b" or not (is_light(pixels.dtype) and is_light(dtype)):
        raise InputError(f"{refusal}; {way_out}")
    if pixels.dtype.kind == "f" != dtype.kind and not (pixels.min() >= 0 and pixels.max() <= 1):
        raise InputError(f"{refusal}, and its values are not within 0..1; {way_out}")
    return rescale(pixels, dtype, "input", notes, is_loss=dtype.itemsize < pixels.dtype.itemsize)


def to_filter_channels(pixels: Array, wanted: int | None, notes: list[str]) -> tuple[Array, Array | None]:
    """The `wanted` channels (None for any) of an `(H, W, C)` image, and the alpha that was set aside."""
    has_alpha = channels(pixels) in (2, 4)
    if wanted not in (1, 3, 4) or channels(pixels) > 4:
        return pixels, None
    colour, alpha = (pixels[..., :-1], pixels[..., -1:]) if has_alpha else (pixels, None)
    if wanted > 1 and channels(colour) == 1:
        colour = grey_to_rgb(colour, notes)
    if wanted < 4:
        return colour, alpha
    if alpha is None:
        alpha = np.full_like(colour[..., :1], white(colour.dtype))
        notes.append("opaque alpha added")
    return np.dstack([colour, alpha]), None


def grey_to_rgb(pixels: Array, notes: list[str]) -> Array:
    """Alpha stays last."""
    notes.append("grey converted to RGB")
    layers = np.atleast_3d(pixels)
    return np.dstack([layers[..., :1], layers[..., :1], layers])


def to_space_of(picture: Picture, main: Picture, notes: list[str]) -> Picture:
    """A further input in the main one's colour space. Untagged floats and bare arrays are data, and stay."""
    is_photo = picture.colour or (picture.has_alpha is not None and picture.pixels.dtype.name in DEPTHS)
    if not (is_photo and picture.colours and main.colours) or picture.colour == main.colour:
        return picture
    if picture.colours < main.colours:
        picture = replace(picture, pixels=grey_to_rgb(picture.pixels, []), colours=3)
    pixels = convert(picture.pixels, picture.colours, picture.colour, main.colour)
    if pixels is not picture.pixels:
        notes.append("the other input was converted to its colour space")
    return replace(picture, pixels=pixels, colour=main.colour)


def with_carried(result: Array, carried: Array, is_alpha: bool, notes: list[str]) -> Array:
    """The result with the channel that was set aside."""
    name = "alpha" if is_alpha else "the fourth channel"
    same_size = result.ndim in (2, 3) and result.shape[:2] == carried.shape[:2]
    if not (same_size and channels(result) in (1, 3) and result.dtype.kind != "b" and is_light(result.dtype)):
        notes.append(
            Loss(f"{name} dropped: the filter does not read it, and its result has another shape or type")
        )
        return result
    notes.append(f"{name} carried past the filter")
    return np.dstack([result, rescale(carried, result.dtype, name, [])])


def ambiguity(pixels: Array) -> str:
    return (
        f"the shape {pixels.shape} may be a stack of planes or an image of {channels(pixels)} channels; "
        "give --axes reversed for (Z, Y, X), or --axes image for (H, W, C)"
    )


def check_volume(picture: Picture) -> None:
    """Refuses a picture that a filter in three dimensions would misread."""
    if picture.pixels.ndim < 4:
        raise InputError(
            "these settings are for a stack of planes, and it is one image; give one or two numbers, "
            "or for a 3-D .npy or zarr, --axes reversed"
        )
    stacked = [axis for axis in picture.axes if axis not in ("Y", "X", channel_axis(picture.axes))]
    if "Z" in stacked[:-1]:
        raise InputError(f"its axes are {picture.axes}, with {stacked[-1]} inside Z; save it with Z inside")
    if picture.native.get(Part.NO_DATA) is not None:
        raise InputError("it is a map with a no-data value, whose images are filtered only one by one")


def is_light(dtype: DType) -> bool:
    """Whether everyone agrees what black and white are in this type."""
    return dtype.kind == "f" or dtype.name in DEPTHS


def rescale(pixels: Array, dtype: DType, what: str, notes: list[str], is_loss: bool = False) -> Array:
    """White stays white. `is_loss` says that the file held more than `dtype` does."""
    if pixels.dtype == dtype:
        return pixels
    is_floats = pixels.dtype.kind == dtype.kind == "f"
    old, new = (
        each.name if is_floats else DEPTHS.get(each.name, "0..1 floats") for each in (pixels.dtype, dtype)
    )
    notes.append((Loss if is_loss else str)(f"{what} converted from {old} to {new}"))
    return (
        pixels.astype(dtype)
        if is_floats
        else blockwise(lambda block: _rescaled(block, dtype, notes), pixels, dtype)
    )


def _rescaled(pixels: Array, dtype: DType, notes: list[str]) -> Array:
    unit: Array = pixels.astype(np.result_type(pixels.dtype, dtype, np.float32)) / white(pixels.dtype)
    if dtype.kind == "f":
        return unit.astype(dtype, copy=False)
    levels: Array = np.rint(unit.clip(-1, 2) * white(dtype))
    if not (levels.min(initial=0) >= 0 and levels.max(initial=0) <= white(dtype)):
        notes.append("values outside 0..1 clipped (a .npy file keeps them)")
        levels = np.nan_to_num(levels).clip(0, white(dtype))
    return levels.astype(dtype)
