"""Lays one image over another, or over a colour."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from pipe.errors import DefinitionError, InputError
from pipe.filters import settings
from pipe.filters.alpha import Alpha
from pipe.filters.arithmetic import float_for, from_unit, product, to_unit, white
from pipe.filters.frame import Frame, Image, Span, c, reusable, x, y
from pipe.filters.settings import Real, Whole
from pipe.lang import functions as fn
from pipe.lang.casts import cast, i32
from pipe.lang.expr import Expr, Value, number
from pipe.lang.func import Func

_PLANE_OR_ALPHA = (
    "{} cannot tell whether the last of two or four planes is alpha; "
    "pass alpha=True if it is, or alpha=False for a stack"
)


class _Layer:
    """An image at one place, with white at 1. By default, the last channel of two or of four is alpha."""

    def __init__(self, frame: Frame, alpha: Any, column: Value = x, row: Value = y) -> None:
        first, count = frame.span(2) if frame.has_channels else Span(0, 1)
        if alpha is None:
            self.has_alpha = (Expr(count) == 2) | (Expr(count) == 4)
        else:
            self.has_alpha = Expr(Alpha.of(frame, alpha).count) == 1
        self.may_be_nan, self.colours = frame.may_be_nan, count - i32(self.has_alpha)
        self.colour = to_unit(frame.at(column, row, first + fn.min(c, self.colours - 1)))
        self.alpha = fn.select(self.has_alpha, to_unit(frame.at(column, row, first + count - 1)), 1)

    def times(self, weight: Expr) -> Expr:
        return product(weight, self.colour, self.may_be_nan)


@reusable
def composite(
    foreground: Image,
    background: Image,
    opacity: Real | Image = 1,
    *,
    position: tuple[Whole, Whole] = (0, 0),
    premultiplied: bool = False,
    alpha: bool | tuple[bool | None, bool | None] | None = None,
) -> Func:
    """Lays the foreground over the background, by its alpha times `opacity`.

    Each image is grey or RGB, with or without alpha. `opacity` runs from 0 to 1, or is a 2-D mask of the
    foreground's size. `position` is where the foreground's corner goes. The result has the background's size
    and type, and alpha if that has. With `premultiplied`, all colours are already multiplied by their alpha.
    In any type, the last of two or four channels is alpha, unless `alpha` says otherwise: of both images, or
    as a pair, of the foreground and then the background. Two or four planes need `alpha`.
    Edges: the foreground is transparent beyond its own. Rounding: to the nearest, halves up and saturating.
    """
    top, bottom = Frame.of(foreground, "foreground"), Frame.of(background, "background")
    if len(top.spans) > max(len(bottom.spans), 3):
        raise DefinitionError("a batch of foregrounds needs a batch of backgrounds")
    left, up = (settings.whole("position", part, -(1 << 30)) for part in settings.pair("position", position))
    across, down, work = top.span(0), top.span(1), float_for(bottom.type)
    column, row = across.clamp(x - left), down.clamp(y - up)
    if isinstance(opacity, Expr) or number(opacity) is not None:
        cover = cast(work, settings.real("opacity", opacity, least=0))
    else:
        cover = to_unit(Frame.of(opacity, "opacity").at(column, row, 0))
    cover = fn.select(across.holds(x - left) & down.holds(y - up), fn.clamp(cover, 0, 1), 0)
    top_alpha, bottom_alpha = settings.pair("alpha", alpha)
    over, under = _Layer(top, top_alpha, column, row), _Layer(bottom, bottom_alpha)
    for frame, given, layer in ((top, top_alpha, over), (bottom, bottom_alpha, under)):
        if frame.is_stack and given is None:
            bottom = bottom.requiring(~layer.has_alpha, InputError, _PLANE_OR_ALPHA.format("composite"))
    hiding = product(cover, over.alpha, over.may_be_nan)
    showing = 1 - hiding
    both = hiding + under.alpha * showing
    if premultiplied:
        colour = over.times(cover) + under.times(showing)
    else:
        colour = over.times(hiding) + under.times(under.alpha * showing)
        colour = fn.select(under.has_alpha & (both > 0), colour / both, under.has_alpha, under.colour, colour)
    if not (top.has_channels or bottom.has_channels):
        return bottom.result("composite", from_unit(bottom.type, colour))
    bottom = bottom if bottom.has_channels else replace(bottom, axes=top.axes)
    colours = fn.max(over.colours, under.colours)
    value = from_unit(bottom.type, fn.select(under.has_alpha & (c == colours), both, colour))
    return bottom.with_channels(colours + i32(under.has_alpha)).result("composite", value)


@reusable
def flatten(
    image: Image, colour: Real | tuple[Real, ...] | None = None, *, alpha: bool | None = None
) -> Func:
    """Lays the image over a plain colour, and drops its alpha.

    `colour` is a grey, or R, G and B, in the image's own units. It is white by default. In any type, the last
    of two or four channels is alpha, unless `alpha` says otherwise. An image with none stays as it is.
    Edges: none. Rounding: to the nearest, halves up and saturating.
    """
    frame = Frame.of(image)
    layer, work = _Layer(frame, alpha), float_for(frame.type)
    if frame.is_stack and alpha is None:
        frame = frame.requiring(~layer.has_alpha, InputError, _PLANE_OR_ALPHA.format("flatten"))
    parts = settings.listed(white(frame.type) if colour is None else colour)
    if len(parts) not in (1, 3):
        raise DefinitionError(f"colour takes one number, or three for R, G and B, not {colour!r}")
    behind = fn.mux(c, [cast(work, settings.real("colour", part)) / white(frame.type) for part in parts])
    if not frame.has_channels:
        return frame.result("flatten", frame.at())
    value = from_unit(frame.type, layer.times(layer.alpha) + behind * (1 - layer.alpha))
    plain = frame.at(channel=frame.span(2).min + fn.min(c, layer.colours - 1))
    count = fn.select(layer.has_alpha, fn.max(layer.colours, len(parts)), layer.colours)
    return frame.with_channels(count).result("flatten", fn.select(layer.has_alpha, value, plain))
