"""Contrast-limited adaptive histogram equalisation, by OpenCV's rules."""

from __future__ import annotations

from typing import Any

from pipe.errors import DefinitionError
from pipe.filters import limits, settings
from pipe.filters.alpha import Alpha
from pipe.filters.arithmetic import from_unit, interpolated
from pipe.filters.frame import Frame, Image, i, reusable
from pipe.filters.settings import Real, Size, Whole
from pipe.filters.windows import area_of
from pipe.ir.types import U8, U16
from pipe.lang import functions as fn
from pipe.lang import reductions
from pipe.lang.casts import cast, f32, i32, saturating_cast
from pipe.lang.expr import Expr, Var
from pipe.lang.func import Func
from pipe.lang.rdom import RDom

tile_x, tile_y = Var("tile_x"), Var("tile_y")


def _tile_size(frame: Frame, tiles: list[Whole]) -> list[Expr]:
    """Unless the tiles divide both sides, OpenCV makes them a pixel larger in both."""
    width, height = map(Expr, frame.extents)
    is_ragged = (width % tiles[0] != 0) | (height % tiles[1] != 0)
    return [side // count + i32(is_ragged) for side, count in zip((width, height), tiles)]


def _curves(levels: Frame, size: list[Expr], clip_limit: Real) -> Func:
    """The new value of each level `i` in each tile."""
    type, rest, area = levels.type, [tile_x, tile_y, *levels.vars[2:]], size[0] * size[1]
    bins, pixel = int(type.high) + 1, RDom([(0, side) for side in size], "pixel")
    counts, excess, up_to, curves = (
        Func(f"clahe_{part}") for part in ("counts", "excess", "up_to", "curves")
    )
    place = [levels.span(d).min + tile * size[d] + pixel[d] for d, tile in enumerate((tile_x, tile_y))]
    counts[[i, *rest]] = 0
    counts[[levels.padded("mirror").placed(place), *rest]] += 1

    most = fn.select(f32(clip_limit) > 0, fn.max(i32(f32(clip_limit) * f32(area) / bins), 1), area)
    every, later = RDom([(0, bins)], "level"), RDom([(1, bins - 1)], "level")
    excess[rest] = reductions.sum(every, fn.max(counts[[every.x, *rest]] - most, 0), "clahe_clipped")
    up_to[[i, *rest]] = fn.min(counts[[i, *rest]], most)
    up_to[[later.x, *rest]] += up_to[[later.x - 1, *rest]]
    # What was clipped is shared among all levels, and its remainder among evenly spaced ones.
    share, remainder = excess[rest] // bins, excess[rest] % bins
    shared = share * (i + 1) + fn.min(i // (bins // fn.max(remainder, 1)) + 1, remainder)
    curves[[i, *rest]] = saturating_cast(
        type, fn.round(f32(up_to[[i, *rest]] + shared) * ((bins - 1) / f32(area)))
    )
    return curves


def _between_tiles(levels: Frame, curves: Func, size: list[Expr], tiles: list[Whole]) -> Expr:
    """Blends the curves of the four tiles whose centres are nearest."""
    near, fractions = [], []
    for d, var in enumerate(levels.point):
        # In halves of a pixel, so that bounds inference knows which tiles a window needs.
        offset = 2 * (var - levels.span(d).min) - size[d]
        tile = offset // (2 * size[d])
        near.append([fn.clamp(tile + k, 0, tiles[d] - 1) for k in (0, 1)])
        fraction = Func(f"clahe_fraction_{var.name()}")
        fraction[var] = f32(offset % (2 * size[d])) / f32(2 * size[d])
        fractions.append(fraction[var])

    def across(row: Expr) -> Expr:
        left, right = (f32(curves[[levels.at(), column, row, *levels.vars[2:]]]) for column in near[0])
        return interpolated(left, right, fractions[0], False)

    return interpolated(across(near[1][0]), across(near[1][1]), fractions[1], False)


@reusable
def clahe(image: Image, clip_limit: Real = 40, tiles: Size = 8, *, alpha: bool | None = None) -> Func:
    """Equalises each part of the image by its own histogram, as OpenCV's `createCLAHE` does.

    `tiles` is the number of parts across and down. `clip_limit` is the most that contrast may grow: 2 to 4
    suits a photo, and 0 means no limit. Each channel or plane is treated alone, and alpha stays as it is.
    The image is UInt(8), UInt(16), or floats from 0 to 1, which are counted in 256 levels. NaN stays NaN.
    Edges: tiles that overhang see the image mirrored. Rounding: to the nearest, halves to even.
    """
    found = Alpha.for_tones("clahe", Frame.of(image), alpha)
    frame, counts = found.frame, settings.sizes("tiles", tiles, 2)
    type: Any = frame.type
    if type not in (U8, U16) and not type.is_float():
        raise DefinitionError(f"clahe takes UInt(8), UInt(16) or floats, not {type}; cast the image first")
    levels = frame.stage("clahe_levels", from_unit(U8, frame.at())) if type.is_float() else frame
    frame = frame.limiting(
        "the count of tiles times levels", area_of([*counts, int(levels.type.high) + 1]), limits.BINS
    )
    size = _tile_size(frame, counts)
    curves = _curves(levels, size, settings.real("clip_limit", clip_limit, least=0))
    value = _between_tiles(levels, curves, size, counts)
    if type.is_float():
        value = fn.select(fn.is_nan(frame.at()), frame.at(), cast(type, value / 255))
    return frame.result(
        "clahe", found.passed_by(saturating_cast(type, value if type.is_float() else fn.round(value)))
    )
