"""Zarr folders: an array, or the full resolution of an OME-Zarr image."""

import math
from importlib.util import find_spec
from pathlib import Path
from typing import Any, cast

import numpy as np

from pipe.errors import InputError
from pipe.io.atomic import replacing_folder
from pipe.io.chunks import INSTALL, chunk_of, has_dask, in_chunks, is_lazy, store
from pipe.io.picture import Array, Picture, decoding

_METADATA = ("zarr.json", ".zarray", ".zgroup")
_MOST_CHANNELS = 4


def is_zarr(path: Path) -> bool:
    return any((path / name).is_file() for name in _METADATA)


def _library() -> Any:
    if not (has_dask() and find_spec("zarr")):
        raise InputError(f"zarr needs the `dask` extra; {INSTALL}")
    import zarr

    return zarr


def _image_in(node: Any) -> tuple[Any, list[str], tuple[str, ...]]:
    """The array, the names of its axes if it has them, and notes."""
    if not hasattr(node, "array_keys"):
        names = getattr(node.metadata, "dimension_names", None) or node.attrs.get("_ARRAY_DIMENSIONS", ())
        return node, [str(name).lower() for name in names], ()
    if scales := node.attrs.get("ome", node.attrs).get("multiscales"):
        axes = [axis if isinstance(axis, str) else axis["name"] for axis in scales[0].get("axes", "tczyx")]
        notes = ("only the full resolution was read",) * (len(scales[0]["datasets"]) > 1)
        return node[scales[0]["datasets"][0]["path"]], [axis.lower() for axis in axes], notes
    members = sorted(node.keys())
    if len(members) != 1:
        raise InputError(
            f"it is a group; name one of the folders in it ({', '.join(members) or 'it has none'})"
        )
    return _image_in(node[members[0]])


def read(path: Path) -> Picture:
    """Its pixels are a dask array."""
    with decoding(path, "zarr"):
        array, axes, notes = _image_in(_library().open(path, mode="r"))
        if array.dtype.kind not in "biuf":
            raise InputError(f"it holds {array.dtype}, not real numbers")
    is_named = len(axes) == array.ndim and {"x", "y"} <= set(axes)
    if not is_named:
        axes = [*"?" * (array.ndim - 3), *"yxc"][: array.ndim]
    chunk, dtype = dict(enumerate(array.chunks)), array.dtype.newbyteorder("=")
    channel = next((i for i, axis in enumerate(axes) if axis in ("c", "channel", "band", "s")), None)
    if channel is not None and array.shape[channel] <= _MOST_CHANNELS:
        chunk[channel] = -1
    if array.ndim > 1:
        y, x = axes.index("y"), axes.index("x")
        if math.prod(array.chunks) <= _MOST_CHANNELS * chunk[y] * chunk[x]:
            chunk[y], chunk[x] = chunk_of(chunk[y], chunk[x])

    def block(slices: tuple[slice, ...]) -> Array:
        with decoding(path, "zarr"):
            return np.asarray(array[slices], dtype)

    pixels = in_chunks(block, array.shape, tuple(chunk.values()), dtype)
    if is_named:
        if channel is None:
            pixels, channel = pixels[..., None], array.ndim
        pixels = np.moveaxis(pixels, (y, x, channel), (-3, -2, -1))
        pixels = pixels[tuple(0 if extent == 1 else slice(None) for extent in pixels.shape[:-3])]
        pixels = pixels[..., 0] if pixels.shape[2:] == (1,) else pixels
    return Picture(pixels, notes=notes)


def write(path: Path, picture: Picture) -> None:
    zarr, pixels = _library(), cast(Any, picture.pixels)
    # A mistyped name must not cost a folder of other things.
    if path.exists() and not (path.is_dir() and not any(path.iterdir())) and not _is_array(path):
        raise InputError("something other than a zarr array is there; remove it, or choose another name")
    with replacing_folder(path) as draft:
        if not is_lazy(pixels):
            zarr.create_array(draft, shape=pixels.shape, dtype=pixels.dtype)[...] = pixels
            return
        is_colour = pixels.ndim > 2 and pixels.shape[-1] <= _MOST_CHANNELS
        chunk = (*pixels.chunksize[:-1], pixels.shape[-1]) if is_colour else pixels.chunksize
        # Looking for chunks that hold only the fill value takes longer than writing them.
        config = {"write_empty_chunks": True}
        array = zarr.create_array(draft, shape=pixels.shape, dtype=pixels.dtype, chunks=chunk, config=config)
        store(pixels.rechunk(chunk), array, is_local=False)


def _is_array(path: Path) -> bool:
    return is_zarr(path) and not hasattr(_library().open(path, mode="r"), "array_keys")
