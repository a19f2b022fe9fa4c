"""Which files `pipe run` takes in chunks, and how far it has come with one."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rich.progress import Progress

from pipe.errors import InputError, LimitError
from pipe.io.chunks import INSTALL, has_dask
from pipe.io.formats import CAMERA_RAW, TIFF, ZARR, format_of_content
from pipe.io.options import Reading
from pipe.io.picture import Document
from pipe.io.reading import read

_MOST_TILED_PIXELS = 4096 * 4096
"""A tiled TIFF up to this size is quicker read whole."""


def may_stream(path: Path) -> bool:
    try:
        return format_of_content(path) in (TIFF, ZARR)
    except InputError:
        return False


def open_document(path: Path, reading: Reading) -> Document:
    """Its pixels are a dask array if the file is worth streaming."""
    format = format_of_content(path)
    if format is ZARR:
        document: Document = format.codec.read(path, reading)
        return document
    if format is not TIFF or path.suffix.lower() in CAMERA_RAW:
        return read(path, reading)
    from pipe.io.formats.tiff import streaming

    if layout := streaming.layout_of(path):
        is_over = reading.max_pixels is not None and layout.pixels > reading.max_pixels
        if is_over or (layout.page.is_tiled and layout.pixels > _MOST_TILED_PIXELS):
            if has_dask():
                return streaming.read(path, layout, reading)
            advice = f"to stream it in little memory, {INSTALL}"
            if is_over:
                raise LimitError(
                    f"cannot read {path}: it has {layout.pixels:,} pixels, over --max-pixels; {advice}"
                )
            reading.notes.append(f"read whole; {advice}")
    return read(path, reading)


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
