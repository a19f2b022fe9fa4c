"""Which files `pipe run` takes in chunks, and how far it has come with one."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from rich.progress import Progress

from pipe.errors import LimitError
from pipe.io import tiled_tiff, zarrs
from pipe.io.chunks import INSTALL, has_dask
from pipe.io.files import read
from pipe.io.formats import TIFF, ZARR, format_of_content
from pipe.io.picture import Picture

_MOST_TILED_PIXELS = 4096 * 4096
"""A tiled TIFF up to this size is quicker read whole."""


def open_picture(path: Path, max_pixels: int | None) -> Picture:
    """Its pixels are a dask array if the file is worth streaming."""
    format = format_of_content(path)
    if format is ZARR:
        return zarrs.read(path)
    if format is TIFF and (layout := tiled_tiff.layout_of(path)):
        is_over = max_pixels is not None and layout.pixels > max_pixels
        if is_over or (layout.page.is_tiled and layout.pixels > _MOST_TILED_PIXELS):
            if has_dask():
                return tiled_tiff.read(path, layout)
            advice = f"to stream it in little memory, {INSTALL}"
            if is_over:
                raise LimitError(
                    f"cannot read {path}: it has {layout.pixels:,} pixels, over --max-pixels; {advice}"
                )
            picture = read(path, max_pixels)
            return replace(picture, notes=(*picture.notes, f"read whole; {advice}"))
    return read(path, max_pixels)


@contextmanager
def showing_tasks(progress: Progress) -> Iterator[None]:
    """A bar for the tasks that dask runs. They run on threads, since they add to this process's notes."""
    import dask
    from dask.callbacks import Callback

    bar = progress.add_task("", total=None)

    def advance(_key: Any, _result: Any, _graph: Any, state: Any, _worker: Any) -> None:
        total = sum(len(state[kind]) for kind in ("finished", "ready", "waiting", "running"))
        progress.update(bar, completed=len(state["finished"]), total=total)

    try:
        with dask.config.set(scheduler="threads"), Callback(posttask=advance):
            yield
    finally:
        progress.remove_task(bar)
