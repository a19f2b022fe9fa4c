"""`pipe run --raw`: frames with no header, from standard input to standard output."""

import itertools
import queue
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import IO, Any

import numpy as np

import pipe
from pipe.cli import conversions
from pipe.cli.console import counted, say
from pipe.cli.filter import Filter
from pipe.cli.jobs import check_count
from pipe.cli.pages import Page
from pipe.errors import InputError, LimitError
from pipe.io.options import Reading
from pipe.io.picture import Picture
from pipe.io.reading import read
from pipe.io.samples import Array, channels, white

STREAM = "-"
_PACKED = {
    "rgb24": ("u1", 3),
    "rgba": ("u1", 4),
    "gray": ("u1", 1),
    "rgb48le": ("<u2", 3),
    "rgba64le": ("<u2", 4),
    "gray16le": ("<u2", 1),
    "grayf32le": ("<f4", 1),
}
"""The type and the channels of each of ffmpeg's formats that holds whole pixels."""
_YUV = {
    "yuv420p": (pipe.filters.i420_to_rgb, pipe.filters.rgb_to_i420),
    "nv12": (pipe.filters.nv12_to_rgb, pipe.filters.rgb_to_nv12),
}
PIXEL_FORMATS = (*_PACKED, *_YUV)
YUV_COLOURS = ("bt601", "bt709", "bt601-full", "bt709-full")
_FRAMES_WAITING = 2


@dataclass(frozen=True)
class PixelFormat:
    """How a frame's bytes stand for its pixels. A filter sees YUV as RGB."""

    name: str
    yuv: str

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(_PACKED.get(self.name, _PACKED["rgb24"])[0])

    @property
    def channels(self) -> int:
        return _PACKED.get(self.name, _PACKED["rgb24"])[1]

    def shape(self, width: int, height: int) -> tuple[int, ...]:
        if self.name not in _YUV:
            return (height, width, self.channels)[: 2 if self.channels == 1 else 3]
        if width % 2 or height % 2:
            raise InputError(f"{self.name} needs an even width and height, not {width}x{height}; use rgb24")
        return height // 2 * 3, width

    @cached_property
    def _conversions(self) -> list[pipe.Executable]:
        colours: dict[str, Any] = {
            "standard": self.yuv.removesuffix("-full"),
            "full_range": "full" in self.yuv,
        }
        return [
            pipe.compile(convert(pipe.ImageParam("uint8", rank), **colours), "cpu")
            for convert, rank in zip(_YUV[self.name], (2, 3))
        ]

    def decoded(self, frame: Array) -> Picture:
        return Picture.of(self._conversions[0](frame) if self.name in _YUV else frame)

    def encoded(self, picture: Picture, notes: list[str]) -> Array:
        pixels, count = picture.pixels, channels(picture.pixels)
        has_alpha, colours = count in (2, 4), 1 if count < 3 else 3
        is_picture = (
            picture.axes and pixels.ndim in (2, 3) and conversions.is_light(pixels.dtype) and count <= 4
        )
        if not is_picture:
            raise InputError(f"the result, {pixels.dtype} of the shape {pixels.shape}, is no frame of video")
        if colours > self.channels or (has_alpha and self.channels < 4):
            raise InputError(
                f"the result has {count} channels, which {self.name} cannot hold; give --out-pix-fmt"
            )
        pixels = conversions.rescale(pixels, self.dtype, "the result", notes)
        if count != self.channels:
            layers = list(np.moveaxis(np.atleast_3d(pixels), -1, 0))
            alpha = (
                layers.pop()
                if has_alpha
                else np.broadcast_to(self.dtype.type(white(self.dtype)), layers[0].shape)
            )
            pixels = np.stack([*layers * (3 // colours), alpha][: self.channels], -1)
        self.shape(*pixels.shape[1::-1])
        return np.ascontiguousarray(self._conversions[1](pixels) if self.name in _YUV else pixels)


def _frames(stream: IO[bytes], shape: tuple[int, ...], dtype: np.dtype[Any]) -> Iterator[Array]:
    for number in itertools.count(1):
        frame = np.empty(shape, dtype)
        space = frame.data.cast("B")
        while space and (count := stream.readinto(space)):  # type: ignore[attr-defined]
            space = space[count:]
        if len(space) == frame.nbytes:
            return
        if space:
            raise InputError(
                f"frame {number} is cut short: it has {frame.nbytes - len(space):,} of its {frame.nbytes:,} "
                "bytes; if the video is whole, check --raw and --pix-fmt"
            )
        yield frame


def _read_ahead(frames: Iterator[Array]) -> Iterator[Array]:
    """Reads on another thread. That is a daemon, since nothing can interrupt its wait for input."""
    waiting: queue.Queue[Array | Exception | None] = queue.Queue(_FRAMES_WAITING)

    def read_all() -> None:
        try:
            for frame in frames:
                waiting.put(frame)
            waiting.put(None)
        except Exception as error:
            waiting.put(error)

    threading.Thread(target=read_all, daemon=True).start()
    while (frame := waiting.get()) is not None:
        if isinstance(frame, Exception):
            raise frame
        yield frame


@contextmanager
def _writing_behind(stream: IO[bytes]) -> Iterator[Callable[[Array], None]]:
    """Writes on another thread. All that was given is written before the block ends, even with an error."""
    waiting: queue.Queue[Array] = queue.Queue(_FRAMES_WAITING)
    failures: list[OSError] = []

    def write_all() -> None:
        while True:
            left = waiting.get().data.cast("B")
            try:
                while left and not failures:
                    left = left[stream.write(left) :]
            except OSError as error:
                failures.append(error)
            waiting.task_done()

    def check() -> None:
        if failures:
            raise InputError(f"cannot write to standard output: {failures[0].strerror}")

    def write(frame: Array) -> None:
        check()
        waiting.put(frame)

    threading.Thread(target=write_all, daemon=True).start()
    try:
        yield write
    except Exception:
        waiting.join()
        raise
    waiting.join()
    check()


def run_video(
    filter: Filter, paths: list[Path], size: Sequence[int], given: PixelFormat, wanted: PixelFormat
) -> None:
    """Filters each frame as if it were a file. Any other inputs are files, which serve for every frame."""
    check_count([image.name for image in filter.run.inputs], paths)
    if len(filter.run.outputs) > 1:
        raise InputError(f"the filter has {len(filter.run.outputs)} outputs, and raw video takes one")
    if filter.max_pixels and size[0] * size[1] > filter.max_pixels:
        raise LimitError(f"a frame has {size[0] * size[1]:,} pixels, over --max-pixels")
    shape, notes, noted = given.shape(*size), list[str](), set[str]()
    stills = {
        path: read(path, Reading(filter.max_pixels)).pictures[0] for path in paths if str(path) != STREAM
    }
    count = 0
    with (
        open(0, "rb", buffering=0, closefd=False) as source,
        open(1, "wb", buffering=0, closefd=False) as sink,
        _writing_behind(sink) as write,
    ):
        if sink.isatty():
            raise InputError(
                "raw frames would garble the terminal; pipe them to a program, or to a file with >"
            )
        for count, frame in enumerate(_read_ahead(_frames(source, shape, given.dtype)), 1):
            pictures = [stills.get(path) or given.decoded(frame) for path in paths]
            (result,) = Page(filter, paths, pictures, notes).results()
            encoded = wanted.encoded(result, notes)
            if count == 1:
                height, width = result.pixels.shape[:2]
                say(f"writing frames of {width}x{height} {wanted.name}")
            write(encoded)
            for note in dict.fromkeys(note for note in notes if note not in noted):
                say(f"note: {note}")
            noted.update(notes)
            notes.clear()
    say(f"wrote {counted(count, 'frame')}")
