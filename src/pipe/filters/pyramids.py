"""Gaussian and Laplacian pyramids, by the weights 1, 4, 6, 4, 1."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from pipe.errors import DefinitionError
from pipe.filters import limits, settings
from pipe.filters.alpha import Alpha, check_alpha
from pipe.filters.arithmetic import Accumulator, divided, rounded
from pipe.filters.frame import Frame, Image, Mode, reusable
from pipe.filters.linear import signed_for
from pipe.filters.settings import Real, Whole
from pipe.lang import functions as fn
from pipe.lang.casts import cast
from pipe.lang.expr import Expr
from pipe.lang.func import Func

_BINOMIAL = np.array([1, 4, 6, 4, 1]) / 16


@reusable
def pyramid_down(image: Image, *, mode: Mode = "nearest", cval: Real = 0, alpha: bool | None = None) -> Func:
    """Blurs, and keeps every second pixel from the first: an odd size is rounded up.

    Edges: by `mode`; "mirror" gives OpenCV's `pyrDown`. Rounding: once, to the nearest, halves up.
    """

    def halved(frame: Frame, d: int, sums: Accumulator) -> Expr:
        centre = frame.span(d).min + 2 * frame.vars[d]
        return sums.sum((weight, frame.along(d, centre + k)) for k, weight in enumerate(sums.weights, -2))

    def blend(source: Frame, cval: Real) -> Expr:
        down = Accumulator.of(source.type).then(_BINOMIAL)
        rows = source.stage("pyramid_down_rows", halved(source.padded(mode, cval), 1, down))
        across = down.then(_BINOMIAL)
        return divided(source.type, halved(rows, 0, across), across.divisor)

    frame = Frame.of(image)
    result = frame.with_size(*((frame.span(d).extent + 1) // 2 for d in (0, 1)))
    return result.result("pyramid_down", Alpha.of(frame, alpha).weighted("pyramid_down", blend, cval))


@reusable
def pyramid_up(
    image: Image,
    size: tuple[Whole, Whole] | None = None,
    *,
    mode: Mode = "nearest",
    cval: Real = 0,
    alpha: bool | None = None,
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

    def blend(source: Frame, cval: Real) -> Expr:
        weights = np.array([1, 6, 1]) / 8
        across = Accumulator.of(source.type).then(weights)
        rows = source.stage("pyramid_up_rows", doubled(source.padded(mode, cval), 0, across))
        down = across.then(weights)
        return divided(source.type, doubled(rows, 1, down), down.divisor)

    frame = Frame.of(image).limiting("size", size, limits.SIDE)
    extents = [2 * frame.span(d).extent for d in (0, 1)] if size is None else settings.sizes("size", size, 2)
    value = Alpha.of(frame, alpha).weighted("pyramid_up", blend, cval)
    return frame.with_size(*extents).result("pyramid_up", value)


def gaussian_pyramid(
    image: Image, levels: int, *, mode: Mode = "nearest", cval: Real = 0, alpha: bool | None = None
) -> list[Func]:
    """A list of `levels` Funcs: the image, then each `pyramid_down` of the one before.

    Edges and rounding: as for `pyramid_down`.
    """
    frame = Frame.of(image).limiting("levels", settings.fixed("levels", levels), limits.LEVELS)
    pyramid = [frame.result("pyramid_base", frame.at())]
    for _ in range(1, int(levels)):
        pyramid.append(pyramid_down(pyramid[-1], mode=mode, cval=cval, alpha=alpha))
    return pyramid


def _enlarged(coarse: Image, fine: Frame, mode: Mode, cval: Real) -> Expr:
    (left, width), (top, height) = fine.span(0), fine.span(1)
    # Weighing by alpha would take floats, and then another target might not restore the image exactly.
    larger = Frame.of(pyramid_up(coarse, (width, height), mode=mode, cval=cval, alpha=False))
    return larger.at(fine.vars[0] - left, fine.vars[1] - top)


def laplacian_pyramid(
    image: Image, levels: int, *, mode: Mode = "nearest", cval: Real = 0, alpha: bool | None = None
) -> list[Func]:
    """A list of `levels` Funcs: what each level of the Gaussian pyramid adds to the next, then its last.

    The differences of integers are signed and twice as wide, so `collapse_pyramid` restores them exactly.
    Edges and rounding: as for `pyramid_down` and `pyramid_up`.
    """
    pyramid, details = gaussian_pyramid(image, levels, mode=mode, cval=cval, alpha=alpha), []
    for fine, coarse in zip(map(Frame.of, pyramid), pyramid[1:]):
        work = signed_for(fine.type)
        detail = cast(work, fine.at()) - cast(work, _enlarged(coarse, fine, mode, cval))
        details.append(fine.result("pyramid_detail", detail))
    return [*details, pyramid[-1]]


def collapse_pyramid(
    pyramid: Sequence[Image], *, mode: Mode = "nearest", cval: Real = 0, alpha: bool | None = None
) -> Func:
    """The image whose Laplacian pyramid this is, in the type of the last level.

    Edges: by `mode`, which should be the pyramid's. Rounding: at each level, to the nearest, halves up and
    saturating.
    """
    if not isinstance(pyramid, list | tuple) or not pyramid:
        raise DefinitionError("pyramid must be a list of levels, the finest first")
    check_alpha(alpha)
    last = Frame.of(pyramid[-1], "level")
    image = last.result("collapse_pyramid", last.at())
    for detail in (Frame.of(level, "level") for level in pyramid[-2::-1]):
        restored = detail.at() + cast(signed_for(last.type), _enlarged(image, detail, mode, cval))
        image = detail.result("collapse_pyramid", rounded(last.type, restored))
    return image
