"""What the formats that are read and written in chunks share. Their pixels are dask arrays."""

import sys
import uuid
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np

from pipe.errors import InputError
from pipe.io.samples import Array

INSTALL = 'run: pip install "dask[array]" zarr'
_SIDE = 2048


def has_dask() -> bool:
    return find_spec("dask") is not None


def is_lazy(pixels: Any) -> bool:
    """Whether this is an array whose chunks are read or computed on demand: dask's, xarray's or zarr's."""
    if _is_a(pixels, "xarray", "DataArray", "Variable"):
        return pixels.chunks is not None
    return _is_a(pixels, "dask.array", "Array") or (_is_a(pixels, "zarr", "Array") and has_dask())


def _is_a(value: Any, module: str, *classes: str) -> bool:
    """`isinstance`, for a library that is not imported unless the caller has done so."""
    return isinstance(value, tuple(getattr(sys.modules.get(module), name, ()) for name in classes))


def as_dask(pixels: Any) -> Any:
    """A lazy array as a dask array. Nothing is read."""
    import dask.array as da

    if not _is_a(pixels, "zarr", "Array"):
        return da.asarray(pixels)
    # Stored chunks are often too small to be worth a task each, so a task takes several.
    dtype = pixels.dtype.newbyteorder("=")
    chunk = da.core.normalize_chunks(
        "auto", pixels.shape, 4 * _SIDE * _SIDE, dtype, previous_chunks=pixels.chunks
    )
    return in_chunks(lambda slices: np.asarray(pixels[slices], dtype), pixels.shape, chunk, dtype)


def chunk_of(height: int, width: int) -> tuple[int, int]:
    """A size that is worth a task, made of whole tiles of this size."""
    width *= max(_SIDE // width, 1)
    return height * max(_SIDE * _SIDE // width // height, 1), width


def in_chunks(
    read: Callable[[tuple[slice, ...]], Array], shape: tuple[int, ...], chunk: tuple[int, ...], dtype: Any
) -> Any:
    """A dask array of which `read` gives each chunk, from its slices."""
    import dask.array as da

    name, sizes = f"read-{uuid.uuid4().hex}", da.core.normalize_chunks(chunk, shape)
    places = zip(np.ndindex(*map(len, sizes)), da.core.slices_from_chunks(sizes))
    graph = {(name, *at): (partial(read, slices),) for at, slices in places}
    return da.Array(graph, name, sizes, meta=np.empty((0,) * len(shape), dtype))


def blockwise(function: Callable[[Array], Array], pixels: Any, dtype: Any) -> Any:
    """Apply a function of single pixels that gives `dtype`. A lazy array stays lazy."""
    if not is_lazy(pixels):
        return function(pixels)
    whole_pixels = (
        pixels.rechunk({pixels.ndim - 1: -1}) if pixels.ndim > 2 and pixels.shape[-1] <= 4 else pixels
    )
    # Naming it by its contents would copy whatever the function refers to.
    return whole_pixels.map_blocks(
        function, name=f"map-{uuid.uuid4().hex}", meta=np.empty((0,) * pixels.ndim, dtype)
    )


def store(pixels: Any, target: Any, *, is_local: bool) -> None:
    """Assigns each chunk to its slices of `target`. One that `is_local` cannot be sent to other processes."""
    import dask
    from dask.system import CPU_COUNT

    if not is_local and dask.config.get("scheduler", "threads") != "threads":
        pixels.store(target, lock=False)
        return
    if "distributed" in sys.modules and sys.modules["distributed"].futures_of(pixels):
        raise InputError("its chunks are persisted on a cluster, which cannot write this format; use .zarr")
    # After a failure, dask's own pool would go on writing while the draft is removed.
    with ThreadPoolExecutor(dask.config.get("num_workers", None) or CPU_COUNT) as pool:
        pixels.store(target, lock=False, scheduler=pool)
