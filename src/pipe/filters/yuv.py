"""Video's 4:2:0 frames, which have a luma for each pixel and two chromas for each block of 2x2.

As in OpenCV, a frame is one 2-D image of bytes, half as high again as its picture. The luma comes first. In
NV12 the chromas follow in pairs, Cb then Cr. In I420, which ffmpeg calls yuv420p, all of Cb comes before Cr.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from pipe.errors import DefinitionError, InputError
from pipe.filters import settings
from pipe.filters.alpha import check_alpha
from pipe.filters.arithmetic import Array, total
from pipe.filters.colour import channels
from pipe.filters.frame import Frame, Image, Span, c, reusable, stored, x, y
from pipe.ir.types import U8
from pipe.lang import functions as fn
from pipe.lang.casts import i16, i32, u8_sat, u16
from pipe.lang.expr import Expr
from pipe.lang.fixed_point import mul_shift_right
from pipe.lang.func import Func

Standard = Literal["bt601", "bt709"]
_RED_AND_BLUE = {"bt601": (0.299, 0.114), "bt709": (0.2126, 0.0722)}
"""Their shares of luma."""
_BITS, _SUM_BITS = 16, 5
_NEUTRAL = 128


def _from_rgb(standard: Standard, full_range: bool) -> tuple[Array, int]:
    """The matrix that gives Y, Cb and Cr, and the Y of black."""
    red, blue = _RED_AND_BLUE[settings.choice("standard", standard, _RED_AND_BLUE)]
    luma = np.array([red, 1 - red - blue, blue])
    matrix = np.array([luma, ([0, 0, 1] - luma) / (2 - 2 * blue), ([1, 0, 0] - luma) / (2 - 2 * red)])
    return (matrix, 0) if full_range else (matrix * [[219], [224], [224]] / 255, 16)


def _mixed(weights: Array, values: Sequence[Expr], offset: float) -> Expr:
    """A weighted sum in fixed point, so that every target gives the same result."""
    *factors, start = np.rint(np.append(weights, offset + 0.5) * (1 << _BITS)).astype(int).tolist()
    return Expr(total(k * value for k, value in zip(factors, values) if k) + start) >> _BITS


def _bytes(name: str, image: Image, alpha: Any, most_dimensions: int) -> Frame:
    check_alpha(alpha)
    frame = Frame.of(image)
    if frame.type is not U8 or len(frame.spans) > most_dimensions:
        raise DefinitionError(f"{name} takes one image of UInt(8), not {len(frame.spans)}-D {frame.type}")
    return frame


def _nv12_place(width: Expr, height: Expr, column: Expr, row: Expr, which: int) -> tuple[Expr, Expr]:
    return 2 * column + which, height + row


def _i420_place(width: Expr, height: Expr, column: Expr, row: Expr, which: int) -> tuple[Expr, Expr]:
    """Two rows of a chroma fit in one row of the frame."""
    line = row + which * (height // 2)
    return column + line % 2 * (width // 2), height + line // 2


def _to_rgb(name: str, frame: Frame, place: Callable[..., tuple[Expr, Expr]], *colours: Any) -> Func:
    (left, width), (top, rows) = frame.span(0), frame.span(1)
    width, height = Expr(width), Expr(rows) // 3 * 2
    fits = (width % 2 == 0) & (rows % 3 == 0) & (frame.span(2).extent == 1 if frame.has_channels else True)
    frame = frame.requiring(
        fits,
        InputError,
        f"{name} takes one channel with an even width, and 3 rows for every 2 of the picture",
    )

    def read(column: Expr, row: Expr) -> Expr:
        return i32(frame.at(left + column, top + row, frame.span(2).min if frame.has_channels else 0))

    matrix, black = _from_rgb(*colours)
    matrix, ends, tints = np.linalg.inv(matrix), (Span(0, width), Span(0, rows)), Func(f"{name}_tints")
    chromas = [read(*map(Span.clamp, ends, place(width, height, x, y, k))) - _NEUTRAL for k in (0, 1)]
    # Luma and tint are added in 16 bits, with 5 after the point. Four pixels share each tint.
    gain, unit = matrix[0, 0], 1 << _SUM_BITS
    tints[x, y] = [i16(_mixed(row[1:] * unit, chromas, (0.5 - gain * black) * unit)) for row in matrix]
    luma = i16(mul_shift_right(u16(read(x, y)) << 8, round(gain * (unit << 8)), 16))
    picture = replace(frame, spans=(Span(0, width), Span(0, height), Span(0, 3)))
    return picture.result(
        name, fn.mux(c, [u8_sat(luma + tint >> _SUM_BITS) for tint in tints[x // 2, y // 2]])
    )


def _planes(name: str, frame: Frame, *colours: Any) -> tuple[Frame, Func, Func]:
    """The frame to fill, Y, and Cb with Cr. A chroma is that of the mean of its four pixels."""
    (left, width), (top, height) = frame.span(0), frame.span(1)
    is_even = (Expr(width) % 2 == 0) & (Expr(height) % 2 == 0)
    frame = frame.requiring(
        is_even, InputError, f"{name} needs an even width and height; crop or resize first"
    )
    matrix, black = _from_rgb(*colours)
    rgb, luma, chromas = (Func(f"{name}_{part}") for part in ("rgb", "luma", "chromas"))
    rgb[x, y] = channels(frame)
    luma[x, y] = u8_sat(_mixed(matrix[0], list(map(i32, rgb[left + x, top + y])), black))
    block = [rgb[left + 2 * x + k, top + 2 * y + j] for j in (0, 1) for k in (0, 1)]
    sums = [i32(total(map(u16, samples))) for samples in zip(*block)]
    chromas[x, y] = [u8_sat(_mixed(row / 4, sums, _NEUTRAL)) for row in matrix[1:]]
    result = replace(frame, spans=(Span(0, width), Span(0, height // 2 * 3)))
    # Inline, both would be worked out at every point of the frame.
    return result, stored(luma, whole=True), stored(chromas, whole=True)


@reusable
def nv12_to_rgb(
    image: Image, standard: Standard = "bt601", *, full_range: bool = False, alpha: bool | None = None
) -> Func:
    """Converts a frame of NV12, whose shape is `(H * 3 / 2, W)`, to RGB.

    `standard` is "bt601", as in OpenCV, or "bt709", as in most HD video. Luma runs from 16 to 235, unless
    `full_range`. Each chroma serves its four pixels as it is.
    Edges: none. Rounding: to the nearest, halves up and saturating. Sums are good to a sixteenth of a level.
    """
    return _to_rgb("nv12_to_rgb", _bytes("nv12_to_rgb", image, alpha, 3), _nv12_place, standard, full_range)


@reusable
def i420_to_rgb(
    image: Image, standard: Standard = "bt601", *, full_range: bool = False, alpha: bool | None = None
) -> Func:
    """Converts a frame of I420, or yuv420p, whose shape is `(H * 3 / 2, W)`, to RGB.

    Settings, edges and rounding: as for `nv12_to_rgb`.
    """
    return _to_rgb("i420_to_rgb", _bytes("i420_to_rgb", image, alpha, 3), _i420_place, standard, full_range)


@reusable
def rgb_to_nv12(
    image: Image, standard: Standard = "bt601", *, full_range: bool = False, alpha: bool | None = None
) -> Func:
    """Converts RGB of an even size to a frame of NV12. A chroma is the mean of its four pixels'.

    Alpha is dropped. Settings, edges and rounding: as for `nv12_to_rgb`.
    """
    picture = _bytes("rgb_to_nv12", image, alpha, 3)
    frame, luma, chromas = _planes("rgb_to_nv12", picture, standard, full_range)
    height, pairs = picture.span(1).extent, Func("rgb_to_nv12_pairs")
    pairs[x, y] = fn.select(x % 2 == 0, *chromas[x // 2, y])
    return frame.result("rgb_to_nv12", fn.select(y < height, luma[x, y], pairs[x, y - height]))


@reusable
def rgb_to_i420(
    image: Image, standard: Standard = "bt601", *, full_range: bool = False, alpha: bool | None = None
) -> Func:
    """Converts RGB of an even size to a frame of I420, or yuv420p. A chroma is the mean of its four pixels'.

    Alpha is dropped. Settings, edges and rounding: as for `nv12_to_rgb`.
    """
    picture = _bytes("rgb_to_i420", image, alpha, 3)
    frame, luma, chromas = _planes("rgb_to_i420", picture, standard, full_range)
    (width, height), lines, pairs = picture.extents, Func("rgb_to_i420_lines"), Func("rgb_to_i420_pairs")
    lines[x, y] = fn.select(y < height // 2, chromas[x, y][0], chromas[x, y - height // 2][1])
    pairs[x, y] = fn.select(x < width // 2, lines[x, 2 * y], lines[x - width // 2, 2 * y + 1])
    return frame.result("rgb_to_i420", fn.select(y < height, luma[x, y], pairs[x, y - height]))
