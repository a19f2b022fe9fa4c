"""Filters that take the least or the greatest of the pixels under a footprint."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from pipe.errors import DefinitionError
from pipe.filters import limits, settings
from pipe.filters.alpha import check_alpha
from pipe.filters.arithmetic import Array, rounded, type_or
from pipe.filters.frame import Frame, Image, Mode, reusable
from pipe.filters.settings import Real, Size
from pipe.filters.windows import COMBINE, MOST_TAPS, rectangle
from pipe.lang.expr import Expr
from pipe.lang.func import Func
from pipe.lang.inputs import Buffer
from pipe.lang.rdom import RDom

_Window = Callable[[str, Frame, str, bool], Expr]
"""Takes a name, a padded frame, "min" or "max", and whether to mirror itself about its centre."""


def _spans_covering(footprint: Array, is_mirrored: bool) -> dict[int, list[list[int]]]:
    """Covers each run of a footprint's rows with one or two spans whose length is a power of two.

    Gives the offsets, x first, at which the spans of each length start.
    """
    shape = np.array(footprint.shape)
    centre = (shape - is_mirrored) // 2
    steps = np.diff(np.int8(np.flip(footprint) if is_mirrored else footprint), prepend=0, append=0)
    spans: dict[int, list[list[int]]] = defaultdict(list)
    for start, end in zip(np.argwhere(steps > 0) - centre, np.argwhere(steps < 0) - centre):
        first, *others = start[::-1].tolist()
        length = 1 << (int(end[-1]) - first).bit_length() - 1
        spans[length] += ([column, *others] for column in sorted({first, int(end[-1]) - length}))
    return spans


def _under_footprint(footprint: Array, name: str, frame: Frame, op: str, is_mirrored: bool) -> Expr:
    """Takes two reads for each run of the footprint, from stages that double in span."""
    (combine, loop), spans, parts = COMBINE[op], _spans_covering(footprint, is_mirrored), list[Expr]()
    for length in (1 << power for power in range(max(spans).bit_length())):
        if length > 1:
            frame = frame.stage(f"{name}_by_{length}", combine(frame.at(), frame.shifted(0, length // 2)))
        if len(spans[length]) <= MOST_TAPS:
            parts += map(frame.moved, spans[length])
        else:
            k = RDom([(0, len(spans[length]))], "k")
            tables = (Buffer(np.int32(offsets), f"{name}_offsets") for offsets in np.transpose(spans[length]))
            parts.append(loop(k, frame.moved([table[k.x] for table in tables]), f"{name}_of_{length}"))
    return reduce(combine, parts)


def _window(frame: Frame, size: Any, footprint: Any) -> tuple[Frame, _Window]:
    if footprint is None and getattr(size, "ndim", 0) >= 2:
        footprint = size  # Where OpenCV and scikit-image take it.
    if footprint is not None:
        frame, cells = frame.under(settings.grid("footprint", footprint, 2, 3, limit=limits.AREA))
        if cells.dtype == object or not cells.any():
            raise DefinitionError("footprint must hold plain numbers or Bools, not all of them zero")
        if not cells.all():
            return frame, partial(_under_footprint, cells != 0)
        size = cells.shape[::-1]
    else:
        frame = frame.spanning(size).limiting("size", size, limits.WINDOW)
    sides = settings.sizes("size", size, len(frame.space))
    return frame, lambda name, padded, op, is_mirrored: rectangle(name, padded, sides, op, is_mirrored)


def _morphed(name: str, ops: list[str], image: Image, size: Any, footprint: Any, *options: Any) -> Func:
    """Applies "min" or "max", or both in turn. The "max" is then mirrored, so that nothing shifts."""
    mode, cval, alpha, type = options
    check_alpha(alpha)
    frame, window = _window(Frame.of(image), size, footprint)
    for op in ops[:-1]:
        label = f"{name}_{op}"
        frame = frame.stage(label, window(label, frame.padded(mode, cval), op, op == "max"))
    value = window(name, frame.padded(mode, cval), ops[-1], ops == ["min", "max"])
    return frame.result(name, value if type is None else rounded(type_or(frame.type, type), value))


@reusable
def erode(
    image: Image,
    size: Size = 3,
    *,
    footprint: Any = None,
    mode: Mode = "nearest",
    cval: Real = 0,
    alpha: bool | None = None,
    type: Any = None,
) -> Func:
    """The least value in a rectangle around each pixel, or under a `footprint` of 0s and 1s.

    `size` is one number, `(width, height)`, or three for a volume, which may have a 3-D footprint instead.
    The centre is at `size // 2`. Alpha is eroded too.
    Edges: by `mode`. Rounding: none, except to fit `type`.
    """
    return _morphed("erode", ["min"], image, size, footprint, mode, cval, alpha, type)


@reusable
def dilate(
    image: Image,
    size: Size = 3,
    *,
    footprint: Any = None,
    mode: Mode = "nearest",
    cval: Real = 0,
    alpha: bool | None = None,
    type: Any = None,
) -> Func:
    """The greatest value in a rectangle around each pixel, or under a `footprint` of 0s and 1s.

    The settings are those of `erode`. As in OpenCV, the footprint is not mirrored. Alpha is dilated too.
    Edges: by `mode`. Rounding: none, except to fit `type`.
    """
    return _morphed("dilate", ["max"], image, size, footprint, mode, cval, alpha, type)


@reusable
def opening(
    image: Image,
    size: Size = 3,
    *,
    footprint: Any = None,
    mode: Mode = "nearest",
    cval: Real = 0,
    alpha: bool | None = None,
    type: Any = None,
) -> Func:
    """Erodes and then dilates, which removes bright details that the window does not fit in.

    The settings are those of `erode`. As in SciPy, the dilation mirrors the window, so nothing shifts.
    Edges: by `mode`. Rounding: none, except to fit `type`.
    """
    return _morphed("opening", ["min", "max"], image, size, footprint, mode, cval, alpha, type)


@reusable
def closing(
    image: Image,
    size: Size = 3,
    *,
    footprint: Any = None,
    mode: Mode = "nearest",
    cval: Real = 0,
    alpha: bool | None = None,
    type: Any = None,
) -> Func:
    """Dilates and then erodes, which fills dark gaps that the window does not fit in.

    The settings are those of `erode`. As in SciPy, the dilation mirrors the window, so nothing shifts.
    Edges: by `mode`. Rounding: none, except to fit `type`.
    """
    return _morphed("closing", ["max", "min"], image, size, footprint, mode, cval, alpha, type)
