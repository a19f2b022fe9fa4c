"""The exact Euclidean distance transform, one axis at a time."""

from __future__ import annotations

import math
from typing import Any

from pipe.filters import settings
from pipe.filters.alpha import check_alpha
from pipe.filters.arithmetic import rounded, type_or
from pipe.filters.frame import Frame, Image, reusable, stored
from pipe.filters.settings import Real
from pipe.ir.types import F32, F64, Type
from pipe.lang import functions as fn
from pipe.lang import reductions
from pipe.lang.casts import cast
from pipe.lang.expr import Expr, Var
from pipe.lang.func import Func
from pipe.lang.rdom import RDom

_BLOCK = 32


def _steps_to_zero(frame: Frame, d: int, work: Type) -> Frame:
    """The number of pixels to the nearest zero along one dimension, by a scan each way."""
    steps = frame.stage("distance_steps", fn.select(frame.at() != 0, cast(work, math.inf), 0))
    (first, count), func = frame.span(d), steps.pixels
    k = RDom([(1, count - 1)], "k")
    for place, back in ((first + k.x, -1), (first + count - 1 - k.x, 1)):
        point = [place if axis == d else var for axis, var in enumerate(frame.vars)]
        func[point] = fn.min(func[point], steps.along(d, place + back) + 1)
    return steps


def _nearest(name: str, squares: Frame, d: int, spacing: Expr) -> Frame:
    """Adds a dimension to squared distances: the least, over each line, of a square plus that of the gap.

    Lines are cut into blocks. The least square of each bounds the result from both sides, so a block of the
    result needs to search only the few that might hold its answer.
    """
    var, (first, count), work = squares.vars[d], squares.span(d), squares.type
    blocks = (count + _BLOCK - 1) // _BLOCK

    def square_of(gap: Expr) -> Expr:
        return (cast(work, gap) * spacing) ** 2

    def inside(block: Expr, k: Expr) -> Expr:
        return fn.min(_BLOCK * block + k, count - 1)

    # In these stages, `var` counts blocks.
    k, other = RDom([(0, _BLOCK)], "k"), RDom([(0, blocks)], "block")
    in_block = squares.along(d, first + inside(var, k.x))
    least = squares.stage(f"{name}_least", reductions.minimum(k, in_block, f"{name}_block")).kept()
    farthest = least.along(d, other.x) + square_of(_BLOCK * fn.max(other.x - var, var - other.x) + _BLOCK)
    most = squares.stage(f"{name}_most", reductions.minimum(other, farthest, f"{name}_bound")).kept()

    search, found, own = (
        RDom([(0, _BLOCK), (0, blocks)], "search"),
        stored(Func(f"{name}_found"), whole=True),
        Var("own"),
    )
    gap = fn.max(_BLOCK * (fn.max(search.y - var, var - search.y) - 1), 0)
    search.where(least.along(d, search.y) + square_of(gap) < most.at())
    there, point = inside(search.y, search.x), [*squares.vars[:d], own, *squares.vars[d:]]
    found[point] = cast(work, math.inf)
    found[point] = fn.min(
        found[point], squares.along(d, first + there) + square_of(_BLOCK * var + own - there)
    )
    place = (var - first) % _BLOCK, (var - first) // _BLOCK
    return squares.stage(name, found[[*point[:d], *place, *point[d + 2 :]]])


@reusable
def distance_transform(
    image: Image, spacing: Real | tuple[Real, ...] = 1, *, alpha: bool | None = None, type: Any = None
) -> Func:
    """The exact Euclidean distance from each pixel to the nearest one that is 0, as a Float(32) or `type`.

    `spacing` is the distance between neighbours: one number, two with x first, or three for a volume. Each
    channel is treated alone, alpha too. With no 0 at all, the distance is infinite.
    Edges: nothing beyond them counts. Rounding: to the nearest of `type`, halves up and saturating.
    """
    check_alpha(alpha)
    frame, type = Frame.of(image).spanning(spacing), type_or(F32, type)
    work = F64 if type is F64 else F32
    steps = [
        cast(work, settings.real("spacing", each, above=0))
        for each in settings.per_axis("spacing", spacing, len(frame.space))
    ]
    squares = frame.stage(
        "distance_squares", (_steps_to_zero(frame, frame.space[-1], work).at() * steps[-1]) ** 2
    )
    for axis in reversed(range(len(frame.space) - 1)):
        squares = _nearest(f"distance_{'xy'[axis]}", squares, axis, steps[axis])
    return frame.result("distance_transform", rounded(type, fn.sqrt(squares.at())))
