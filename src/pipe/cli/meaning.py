"""What a filter's result keeps of its source's meaning: the channels, the place of its pixels, and holes."""

import math
from dataclasses import replace

import numpy as np

from pipe.cli.built_ins import BuiltIn
from pipe.cli.conversions import is_light
from pipe.io.picture import Loss, Part, Picture, affine
from pipe.io.samples import Array, channels, premultiply, size_of, white

_PLACING = (Part.MAP, Part.IMAGEJ, Part.OME, Part.ZARR, Part.WINDOWS)
_SCREEN_DPI = ((72, 72), (96, 96))
"""What cameras and editors write by habit. It measures nothing."""
_HALVING = affine(2, 0, -0.5, 0, 2, -0.5)
"""A pyramid keeps the centre of the first pixel where it is."""


def is_image(result: Array, source: Picture, built_in: BuiltIn | None) -> bool:
    """Whether the result is a picture like its source, and not a table such as a histogram."""
    has_its_rank = {result.ndim, source.pixels.ndim} <= {2, 3} or result.ndim == source.pixels.ndim > 3
    return has_its_rank and not (built_in and built_in.name == "histogram")


def transform(built_in: BuiltIn | None, output: int, source: Array, result: Array) -> Array | None:
    """From a place in the result to that place in the source. None if the filter does not tell."""
    old, new = np.array(size_of(source)), np.array(size_of(result))
    if source.ndim > 3 and source.shape[:-3] != result.shape[:-3]:
        return None  # The distance between planes has changed.
    match built_in and built_in.name:
        case "resize" if built_in:
            scale = built_in.setting("scale")
            across, down = old / new if scale is None else np.ones(2) / np.ravel(scale)[:2]
            return affine(across, 0, 0, 0, down, 0)
        case "pyramid_down":
            return _HALVING
        case "pyramid_up":
            return np.asarray(np.linalg.inv(_HALVING))
        case "gaussian_pyramid" | "laplacian_pyramid":
            return np.asarray(np.linalg.matrix_power(_HALVING, output))
        case "rotate" if built_in:
            angle = math.radians(built_in.setting("angle"))
            cos, sin = round(math.cos(angle), 14), round(math.sin(angle), 14)
            return np.asarray(_shift(*old / 2) @ affine(cos, -sin, 0, sin, cos, 0) @ _shift(*-new / 2))
        case "warp_affine" if built_in and not built_in.is_for_volumes:
            matrix = affine(*np.ravel(built_in.setting("matrix"))[:6])
            back = matrix if built_in.setting("inverse") else np.asarray(np.linalg.inv(matrix))
            return _shift(0.5, 0.5) @ back @ _shift(-0.5, -0.5)
        case "remap" | "warp_affine" | "warp_perspective":
            return None
    return np.eye(3) if np.array_equal(old, new) else None


def _shift(across: float, down: float) -> Array:
    return affine(1, 0, across, 0, 1, down)


def of_result(result: Array, source: Picture, transform: Array | None, notes: list[str]) -> Picture:
    """The result, with all of the source's record that is still true."""
    picture, count = replace(source, pixels=result), channels(result)
    if count != channels(source.pixels):
        has_data = source.has_alpha is False and channels(source.pixels) > source.colours
        has_alpha = count in (2, 4) and not has_data and (source.has_alpha or None)
        picture = replace(picture, colours=Picture.bare(result).colours, has_alpha=has_alpha)
    if result.dtype != source.pixels.dtype and not (is_light(result.dtype) and is_light(source.pixels.dtype)):
        picture = replace(picture, largest=None, white_is_zero=False)
    if transform is not None:
        return picture.moved(transform)
    lost = [part.value for part in _PLACING if picture.native.get(part)]
    if picture.resolution and picture.resolution.dpi not in _SCREEN_DPI:
        picture, lost = replace(picture, resolution=None), [Part.RESOLUTION.value, *lost]
    if lost:
        notes.append(Loss(f"{', '.join(lost)} dropped: the filter does not tell where it moved the pixels"))
    return replace(
        picture, native={part: value for part, value in picture.native.items() if part not in _PLACING}
    )


def premultiplied_again(picture: Picture, source: Picture) -> Picture:
    """A result of straight colours, stored as its source was. Light in clear pixels passes the filter by."""
    result = picture.pixels
    if not (picture.has_alpha and result.dtype == source.pixels.dtype):
        return replace(picture, premultiplied=False)
    result = premultiply(result)
    if result.shape == source.pixels.shape:
        result = np.where((result[..., -1:] == 0) & (source.pixels[..., -1:] == 0), source.pixels, result)
    return replace(picture, pixels=result)


def _no_data(picture: Picture, dtype: np.dtype[np.generic]) -> Array | None:
    """The value that marks a hole in a map, if there is one and `dtype` has it."""
    try:
        value = float(str(picture.native[Part.NO_DATA]).replace(",", "."))
    except (KeyError, ValueError):
        return None
    with np.errstate(all="ignore"):
        typed = np.array(value).astype(dtype)
    is_plain = picture.palette is None and not picture.has_alpha
    return typed if is_plain and (dtype.kind == "f" or (dtype.kind in "iu" and typed == value)) else None


def _holes(pixels: Array, value: Array) -> Array:
    layers = np.atleast_3d(pixels)
    holes: Array = (np.isnan(layers) if np.isnan(value) else layers == value).all(axis=-1, keepdims=True)
    return holes


def can_mask_holes(picture: Picture) -> bool:
    """Filters never take the last of three channels for alpha."""
    return _no_data(picture, picture.pixels.dtype) is not None and channels(picture.pixels) != 2


def with_holes_as_alpha(picture: Picture) -> Picture:
    """So that a mean of pixels leaves the holes out."""
    dtype = picture.pixels.dtype
    value = _no_data(picture, dtype)
    assert value is not None
    alpha = np.where(_holes(picture.pixels, value), dtype.type(0), dtype.type(white(dtype)))
    return replace(picture, pixels=np.dstack([picture.pixels, alpha]), has_alpha=True)


def with_holes(
    result: Array, source: Picture, transform: Array | None, is_masked: bool, notes: list[str]
) -> Array:
    """A built-in's result with the source's holes marked again. `is_masked` says that they came as alpha."""
    own, value = _no_data(source, source.pixels.dtype), _no_data(source, result.dtype)
    if own is None or value is None:
        return result
    layers = np.atleast_3d(result)
    if (
        transform is not None
        and np.array_equal(transform, np.eye(3))
        and size_of(result) == size_of(source.pixels)
    ):
        holes = _holes(source.pixels, own)
    elif is_masked:
        holes = layers[..., -1:] < white(result.dtype) / 2
    else:
        return result
    if not is_masked:
        notes.append("no-data pixels went through the filter like the rest, and were then marked again")
    marked = np.where(holes, value, layers[..., :-1] if is_masked else layers)
    return marked[..., 0] if channels(marked) == 1 else marked
