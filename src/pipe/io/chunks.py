"""What the formats that are read and written in chunks share. Their pixels are dask arrays."""

import sys
import uuid
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np

from pipe.io.picture import Array

INSTALL = 'run: pip install "dask[array]" zarr'
_SIDE = 2048


def has_dask() -> bool:
    return find_spec("dask") is not None


def is_lazy(pixels: Any) -> bool:
    return "dask.array" in sys.modules and isinstance(pixels, sys.modules["dask.array"].Array)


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
