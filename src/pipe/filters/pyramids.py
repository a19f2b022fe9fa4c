"""Gaussian and Laplacian pyramids, by the weights 1, 4, 6, 4, 1."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from pipe.errors import DefinitionError
from pipe.filters import limits, settings
from pipe.filters.arithmetic import Accumulator, divided, rounded
from pipe.filters.frame import Frame, Image
from pipe.filters.linear import signed_for
from pipe.filters.settings import Real, Whole
from pipe.lang import functions as fn
from pipe.lang.casts import cast
from pipe.lang.expr import Expr
from pipe.lang.func import Func

_BINOMIAL = np.array([1, 4, 6, 4, 1]) / 16


def pyramid_down(image: Image, *, mode: str = "nearest", cval: Real = 0) -> Func:
    """Blurs, and keeps every second pixel from the first: an odd size is rounded up.

    Edges: by `mode`; "mirror" gives OpenCV's `pyrDown`. Rounding: once, to the nearest, halves up.
    """

    def halved(frame: Frame, d: int, sums: Accumulator) -> Expr:
        centre = frame.span(d).min + 2 * frame.vars[d]
        return sums.sum((weight, frame.along(d, centre + k)) for k, weight in enumerate(sums.weights, -2))

    frame = Frame.of(image).padded(mode, cval)
    down = Accumulator.of(frame.type).then(_BINOMIAL)
    rows, across = frame.stage("pyramid_down_rows", halved(frame, 1, down)), down.then(_BINOMIAL)
    result = frame.with_size(*((frame.span(d).extent + 1) // 2 for d in (0, 1)))
    return result.result("pyramid_down", divided(frame.type, halved(rows, 0, across), across.divisor))


def pyramid_up(
    image: Image, size: tuple[Whole, Whole] | None = None, *, mode: str = "nearest", cval: Real = 0
) -> Func:
    """Doubles the size, smoothly, as OpenCV's `pyrUp` does. `size` crops that, to undo an odd halving.

    Edges: by `mode`. Rounding: once, to the nearest, halves up.
    """

    def doubled(frame: Frame, d: int, sums: Accumulator) -> Expr:
        at, (side, middle, _) = frame.vars[d], sums.weights
        before, here, after = (frame.along(d, frame.span(d).min + at // 2 + k) for k in (-1, 0, 1))
        between = sums.sum([(4 * side, here), (4 * side, after)])
        return Expr(
            fn.select(at % 2 == 0, sums.sum([(side, before), (middle, here), (side, after)]), between)
        )

    frame = Frame.of(image).limiting("size", size, limits.SIDE).padded(mode, cval)
    weights = np.array([1, 6, 1]) / 8
    across = Accumulator.of(frame.type).then(weights)
    rows, down = frame.stage("pyramid_up_rows", doubled(frame, 0, across)), across.then(weights)
    extents = [2 * frame.span(d).extent for d in (0, 1)] if size is None else settings.sizes("size", size)
    value = divided(frame.type, doubled(rows, 1, down), down.divisor)
    return frame.with_size(*extents).result("pyramid_up", value)


def gaussian_pyramid(image: Image, levels: int, *, mode: str = "nearest", cval: Real = 0) -> list[Func]:
    """A list of `levels` Funcs: the image, then each `pyramid_down` of the one before.

    Edges and rounding: as for `pyramid_down`.
    """
    frame = Frame.of(image).limiting("levels", settings.fixed("levels", levels), limits.LEVELS)
    pyramid = [frame.result("pyramid_base", frame.at())]
    for _ in range(1, int(levels)):
        pyramid.append(pyramid_down(pyramid[-1], mode=mode, cval=cval))
    return pyramid


def _enlarged(coarse: Image, fine: Frame, mode: str, cval: Real) -> Expr:
    (left, width), (top, height) = fine.span(0), fine.span(1)
    larger = Frame.of(pyramid_up(coarse, (width, height), mode=mode, cval=cval))
    return larger.at(fine.vars[0] - left, fine.vars[1] - top)


def laplacian_pyramid(image: Image, levels: int, *, mode: str = "nearest", cval: Real = 0) -> list[Func]:
    """A list of `levels` Funcs: what each level of the Gaussian pyramid adds to the next, then its last.

    The differences of integers are signed and twice as wide, so `collapse_pyramid` restores them exactly.
    Edges and rounding: as for `pyramid_down` and `pyramid_up`.
    """
    pyramid, details = gaussian_pyramid(image, levels, mode=mode, cval=cval), []
    for fine, coarse in zip(map(Frame.of, pyramid), pyramid[1:]):
        work = signed_for(fine.type)
        detail = cast(work, fine.at()) - cast(work, _enlarged(coarse, fine, mode, cval))
        details.append(fine.result("pyramid_detail", detail))
    return [*details, pyramid[-1]]


def collapse_pyramid(pyramid: Sequence[Image], *, mode: str = "nearest", cval: Real = 0) -> Func:
    """The image whose Laplacian pyramid this is, in the type of the last level.

    Edges: by `mode`, which should be the pyramid's. Rounding: at each level, to the nearest, halves up and
    saturating.
    """
    if not isinstance(pyramid, list | tuple) or not pyramid:
        raise DefinitionError("pyramid must be a list of levels, the finest first")
    last = Frame.of(pyramid[-1], "level")
    image = last.result("collapse_pyramid", last.at())
    for detail in (Frame.of(level, "level") for level in pyramid[-2::-1]):
        restored = detail.at() + cast(signed_for(last.type), _enlarged(image, detail, mode, cval))
        image = detail.result("collapse_pyramid", rounded(last.type, restored))
    return image
