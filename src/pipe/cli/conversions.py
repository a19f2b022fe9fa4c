"""The conversions between a file and a filter whose meaning is plain. Each adds a line to `notes`."""

import uuid
from typing import Any, cast

import numpy as np

from pipe.errors import InputError
from pipe.io.chunks import is_lazy
from pipe.io.formats import GIF, NPY, Format
from pipe.io.picture import Array, Picture, channels, white

DType = np.dtype[Any]

_DEPTHS = {"bool": "1 bit", "uint8": "8 bits", "uint16": "16 bits"}


def to_filter_depth(pixels: Array, dtype: DType, notes: list[str]) -> Array:
    if pixels.dtype == dtype:
        return pixels
    refusal = f"it holds {pixels.dtype} and the filter takes {dtype}"
    way_out = "convert the file, or change the ImageParam's type"
    # 8 bits to 16 is not plain: some 16-bit filters want white at 65535, and others want headroom.
    widens = (pixels.dtype.name, dtype.name) == ("uint8", "uint16")
    if widens or dtype.kind == "b" or not (_is_light(pixels.dtype) and _is_light(dtype)):
        raise InputError(f"{refusal}; {way_out}")
    if pixels.dtype.kind == "f" != dtype.kind and not (pixels.min() >= 0 and pixels.max() <= 1):
        raise InputError(f"{refusal}, and its values are not within 0..1; {way_out}")
    return _rescale(pixels, dtype, "input", notes)


def to_filter_channels(pixels: Array, wanted: int | None, notes: list[str]) -> tuple[Array, Array | None]:
    """The `wanted` channels (None for any) of an `(H, W, C)` image, and the alpha that was set aside."""
    has_alpha = channels(pixels) in (2, 4)
    if wanted not in (1, 3, 4) or channels(pixels) > 4:
        return pixels, None
    colour, alpha = (pixels[..., :-1], pixels[..., -1:]) if has_alpha else (pixels, None)
    if wanted > 1 and channels(colour) == 1:
        colour = colour.repeat(3, axis=-1)
        notes.append("grey converted to RGB")
    if wanted < 4:
        return colour, alpha
    if alpha is None:
        alpha = np.full_like(colour[..., :1], white(colour.dtype))
        notes.append("opaque alpha added")
    return np.dstack([colour, alpha]), None


def with_alpha(result: Array, alpha: Array, notes: list[str]) -> Array:
    same_size = result.ndim in (2, 3) and result.shape[:2] == alpha.shape[:2]
    if not (
        same_size and channels(result) in (1, 3) and result.dtype.kind != "b" and _is_light(result.dtype)
    ):
        notes.append("alpha dropped: the filter does not read it, and its result has another shape or type")
        return result
    notes.append("alpha carried past the filter")
    return np.dstack([result, _rescale(alpha, result.dtype, "alpha", [])])


def to_file(
    result: Array, format: Format, source: Picture | None, same_format: bool, notes: list[str]
) -> Picture:
    """A result as `format` can hold it. Floats return to the depth that they were made from."""
    depth = _file_depth(result.dtype, format, source.pixels.dtype if source else None, same_format)
    if depth != result.dtype:
        result = _rescale(result, depth, "result", notes)
    if format.dtypes and result.dtype.kind == "f" and (result < 0).any():
        notes.append(f"negative values clipped: {format.name} holds none")
        result = result.clip(min=0)
    count = channels(result)
    no_room = count in (2, 4) and format.channels and count not in format.channels
    if no_room and (result[..., -1] == white(result.dtype)).all():
        notes.append(f"opaque alpha dropped: {format.name} holds none")
        result = result[..., :-1]
    if format is GIF and count in (2, 4) and result.dtype == np.uint8 and (result[..., -1] % 255).any():
        notes.append("alpha rounded to clear or opaque: GIF holds nothing between")
        result = np.dstack([result[..., :-1], result[..., -1] // 128 * 255])
    profile = source.profile if source else None
    if profile and not format.holds_profile:
        notes.append(f"colour profile dropped: {format.name} holds none")
        profile = None
    if profile and (profile[16:20] == b"GRAY") != (count < 3):
        notes.append("colour profile dropped: the result has other channels")
        profile = None
    has_alpha = source.has_alpha if source and channels(source.pixels) == count else None
    return Picture(result, profile, has_alpha=has_alpha)


def _file_depth(dtype: DType, format: Format, source: DType | None, same_format: bool) -> DType:
    if format is NPY or dtype.kind == "b" or not _is_light(dtype):
        return dtype
    original = "uint16" if source is not None and source.name == "uint16" else "uint8"
    if not format.dtypes:
        from_integers = source is not None and source.name in _DEPTHS
        return np.dtype(original) if dtype.kind == "f" and same_format and from_integers else dtype
    if source is not None and source.kind == "f":
        original = "uint16"
    return next(
        np.dtype(name) for name in (dtype.name, original, "uint8", "float32") if name in format.dtypes
    )


def _is_light(dtype: DType) -> bool:
    """Whether everyone agrees what black and white are in this type."""
    return dtype.kind == "f" or dtype.name in _DEPTHS


def _rescale(pixels: Array, dtype: DType, what: str, notes: list[str]) -> Array:
    """White stays white."""
    if is_lazy(pixels):
        rescaled: Array = cast(Any, pixels).map_blocks(
            lambda block: _rescale(block, dtype, what, notes),
            name=f"rescale-{uuid.uuid4().hex}",  # Naming it by its contents would copy `notes`.
            meta=np.empty((0,) * pixels.ndim, dtype),
        )
        return rescaled
    if pixels.dtype.kind == dtype.kind == "f":
        notes.append(f"{what} converted from {pixels.dtype} to {dtype}")
        return pixels.astype(dtype)
    old, new = (_DEPTHS.get(each.name, "0..1 floats") for each in (pixels.dtype, dtype))
    notes.append(f"{what} converted from {old} to {new}")
    unit: Array = pixels.astype(np.result_type(pixels.dtype, dtype, np.float32)) / white(pixels.dtype)
    if dtype.kind == "f":
        return unit.astype(dtype, copy=False)
    levels: Array = np.rint(unit.clip(-1, 2) * white(dtype))
    if not (levels.min(initial=0) >= 0 and levels.max(initial=0) <= white(dtype)):
        notes.append("values outside 0..1 clipped (a .npy file keeps them)")
        levels = np.nan_to_num(levels).clip(0, white(dtype))
    return levels.astype(dtype)
