"""Zarr folders: an array, or the full resolution of an OME-Zarr image."""

import math
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from pipe.errors import InputError
from pipe.io.atomic import replacing_folder
from pipe.io.axes import from_stored, to_stored
from pipe.io.chunks import INSTALL, chunk_of, has_dask, in_chunks, is_lazy, store
from pipe.io.formats import is_zarr
from pipe.io.formats.zarr import ome
from pipe.io.options import Reading, Writing
from pipe.io.picture import Document, Loss, Part, Picture
from pipe.io.reading import decoding
from pipe.io.samples import Array, channels

_MOST_CHANNELS = 4
_LETTERS = {"x": "X", "y": "Y", "z": "Z", "t": "T", "time": "T"} | dict.fromkeys(
    ("c", "channel", "band", "s"), "C"
)
_XARRAY_NAMES = "_ARRAY_DIMENSIONS"


@dataclass(frozen=True)
class Store:
    """How a zarr image was laid out and described."""

    version: int
    attributes: dict[str, Any]
    names: list[str]
    """Of the array's axes, if it has them."""
    dropped: tuple[int, ...] = ()
    """The axes of extent 1 that the picture lacks."""
    group: dict[str, Any] | None = None
    """The attributes of the OME-Zarr image that it is the full resolution of."""
    channels: int = 1

    def __bool__(self) -> bool:
        """Whether there is anything here that another format would not say."""
        return bool(self.group or self.attributes.keys() - {_XARRAY_NAMES})


def _library() -> Any:
    if not (has_dask() and find_spec("zarr")):
        raise InputError(f"zarr needs the `dask` extra; {INSTALL}")
    import zarr

    return zarr


def _is_group(node: Any) -> bool:
    return hasattr(node, "array_keys")


def _image_in(node: Any, notes: list[str]) -> tuple[Any, dict[str, Any] | None]:
    """The array, and the attributes of its OME-Zarr group if it has one."""
    if not _is_group(node):
        return node, None
    members = sorted(node.keys())
    if path := ome.full_resolution(attributes := dict(node.attrs)):
        if len(members) > 1:
            notes.append(Loss("only its full resolution is kept, without smaller levels or labels"))
        return node[path], attributes
    if len(members) != 1:
        raise InputError(
            f"it is a group; name one of the folders in it ({', '.join(members) or 'it has none'})"
        )
    if attributes:
        notes.append(Loss("the attributes of its group are not kept"))
    return _image_in(node[members[0]], notes)


def read(path: Path, reading: Reading) -> Document:
    """Its pixels are a dask array."""
    with decoding(path, "zarr"):
        array, group = _image_in(_library().open(path, mode="r"), reading.notes)
        if array.dtype.kind not in "biuf":
            raise InputError(f"it holds {array.dtype}, not real numbers")
        names = list(getattr(array.metadata, "dimension_names", None) or array.attrs.get(_XARRAY_NAMES, ()))
        axes = ome.axes(group) if group else "".join(_LETTERS.get(str(name).lower(), "Q") for name in names)
    is_named = len(axes) == array.ndim and axes.count("X") == axes.count("Y") == 1
    pixels = _chunked(path, array, axes if is_named else ("Q" * (array.ndim - 3) + "YXC")[: array.ndim])
    found = Store(array.metadata.zarr_format, dict(array.attrs), names, group=group)
    if not is_named:
        return Document([replace(Picture.bare(pixels), native={Part.ZARR: found})])
    dropped = tuple(i for i, axis in enumerate(axes) if axis not in "YXC" and array.shape[i] == 1)
    axes = "".join(axis for i, axis in enumerate(axes) if i not in dropped)
    picture = Picture.bare(from_stored(pixels.squeeze(dropped), axes), axes)
    if group:  # A microscope's channels are measurements.
        picture = replace(picture, colours=int(channels(picture.pixels) == 1), has_alpha=False)
    found = replace(found, dropped=dropped, channels=channels(picture.pixels))
    return Document([replace(picture, native={Part.ZARR: found})])


def _chunked(path: Path, array: Any, axes: str) -> Any:
    chunk, dtype = list(array.chunks), array.dtype.newbyteorder("=")
    if "C" in axes and array.shape[axes.index("C")] <= _MOST_CHANNELS:
        chunk[axes.index("C")] = -1
    if array.ndim > 1:
        y, x = axes.index("Y"), axes.index("X")
        if math.prod(array.chunks) <= _MOST_CHANNELS * chunk[y] * chunk[x]:
            chunk[y], chunk[x] = chunk_of(chunk[y], chunk[x])

    def block(slices: tuple[slice, ...]) -> Array:
        with decoding(path, "zarr"):
            return np.asarray(array[slices], dtype)

    return in_chunks(block, array.shape, tuple(chunk), dtype)


def write(path: Path, document: Document, writing: Writing) -> None:
    zarr, (picture,) = _library(), document.pictures
    stored, found = _stored(picture)
    group = found.group and ome.moved(found.group, picture, found.channels, writing.notes)
    if found.group and len(ome.axes(found.group)) != stored.ndim:
        writing.notes.append(Loss("OME-Zarr attributes dropped: the result has other axes"))
        group = None
    writing.check()
    if path.exists() and not _may_replace(path, bool(group)):
        raise InputError("something other than a zarr array is there; remove it, or choose another name")
    options: dict[str, Any] = {"shape": stored.shape, "dtype": stored.dtype}
    options["attributes"] = {key: value for key, value in found.attributes.items() if key != _XARRAY_NAMES}
    if found.names and found.version == 2:
        options["attributes"][_XARRAY_NAMES] = found.names
    elif found.names:
        options["dimension_names"] = found.names
    if group and found.version == 2 and ome.has_nested_chunks(group):
        options["chunk_key_encoding"] = {"name": "v2", "separator": "/"}
    if is_lazy(stored):
        is_colour = stored.ndim > 2 and stored.shape[-1] <= _MOST_CHANNELS
        options["chunks"] = (*stored.chunksize[:-1], stored.shape[-1]) if is_colour else stored.chunksize
        # Looking for chunks that hold only the fill value takes longer than writing them.
        options["config"] = {"write_empty_chunks": True}
    from pipe.io.formats.zarr.drafts import draft_store  # It needs zarr, which is optional.

    with replacing_folder(path) as folder, draft_store(folder) as draft:
        if group:
            root = zarr.create_group(draft, zarr_format=found.version, attributes=group)
            array = root.create_array(ome.full_resolution(group), **options)
        else:
            array = zarr.create_array(draft, zarr_format=found.version, **options)
        if is_lazy(stored):
            store(stored.rechunk(options["chunks"]), array, is_local=False)
        else:
            array[...] = stored


def _stored(picture: Picture) -> tuple[Any, Store]:
    """The pixels in the order of the zarr array that they came from, or else in ours, and the axes' names."""
    found: Store | None = picture.native.get(Part.ZARR)
    if found is None:
        is_stack = picture.pixels.ndim > 3 and {*picture.axes} <= {*"TZCYX"} and picture.axes
        names = [*(axis.lower() for axis in picture.axes if axis in "TZ"), *"yxc"] if is_stack else []
        return picture.pixels, Store(3, {}, names)
    stored = picture.pixels
    if picture.axes:
        stored = np.expand_dims(to_stored(stored, picture.axes)[0], found.dropped)
    return stored, found if len(found.names) == stored.ndim else replace(found, names=[])


def _may_replace(path: Path, is_ome: bool) -> bool:
    """A mistyped name must not cost a folder of other things."""
    if not is_zarr(path):
        return path.is_dir() and not any(path.iterdir())
    node = _library().open(path, mode="r")
    if not _is_group(node):
        return True
    return is_ome and bool(ome.full_resolution(dict(node.attrs))) and len(list(node.keys())) == 1
