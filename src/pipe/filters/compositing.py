"""Lays one image over another."""

from __future__ import annotations

from pipe.errors import DefinitionError
from pipe.filters import settings
from pipe.filters.arithmetic import float_for, from_unit, rounded, to_unit, white
from pipe.filters.frame import Frame, Image, Span, c, x, y
from pipe.filters.settings import Real, Whole
from pipe.ir.types import Type
from pipe.lang import functions as fn
from pipe.lang.casts import cast, i32
from pipe.lang.expr import Expr, Value, number
from pipe.lang.func import Func


class _Layer:
    """An image at one place, with white at 1. The last channel of two or of four is alpha."""

    def __init__(self, frame: Frame, column: Value = x, row: Value = y) -> None:
        first, count = frame.span(2) if frame.has_channels else Span(0, 1)
        self.has_alpha = (Expr(count) == 2) | (Expr(count) == 4)
        self.colours = count - i32(self.has_alpha)
        self.colour = to_unit(frame.at(column, row, first + fn.min(c, self.colours - 1)))
        self.alpha = fn.select(self.has_alpha, to_unit(frame.at(column, row, first + count - 1)), 1)


def premultiplied(image: Image) -> Func:
    """Colours times the last channel, as floats in the image's own units."""
    frame = Frame.of(image)
    last = frame.span(2).min + frame.span(2).extent - 1
    weight = fn.select(c == last, 1, to_unit(frame.at(channel=last)))
    return frame.result("premultiplied", cast(float_for(frame.type), frame.at()) * weight)


def unpremultiplied(image: Image, type: Type) -> Func:
    """Undoes `premultiplied` for an image of this type. What is transparent is black."""
    frame = Frame.of(image)
    last = frame.span(2).min + frame.span(2).extent - 1
    alpha = frame.at(channel=last)
    colour = fn.select(rounded(type, alpha) > 0, frame.at() / alpha * float(white(type)), 0)
    return frame.result("unpremultiplied", rounded(type, fn.select(c == last, alpha, colour)))


def composite(
    foreground: Image,
    background: Image,
    opacity: Real | Image = 1,
    *,
    position: tuple[Whole, Whole] = (0, 0),
    premultiplied: bool = False,
) -> Func:
    """Lays the foreground over the background, by its alpha times `opacity`.

    Each image is grey or RGB, with or without alpha. `opacity` runs from 0 to 1, or is a 2-D mask of the
    foreground's size. `position` is where the foreground's corner goes. The result has the background's size
    and type, and alpha if that has. With `premultiplied`, all colours are already multiplied by their alpha.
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
    over, under = _Layer(top, column, row), _Layer(bottom)
    showing = 1 - over.alpha * cover
    alpha = over.alpha * cover + under.alpha * showing
    if premultiplied:
        colour = over.colour * cover + under.colour * showing
    else:
        colour = over.colour * (over.alpha * cover) + under.colour * (under.alpha * showing)
        colour = fn.select(
            under.has_alpha & (alpha > 0), colour / alpha, under.has_alpha, under.colour, colour
        )
    if not (top.has_channels or bottom.has_channels):
        return bottom.result("composite", from_unit(bottom.type, colour))
    colours = fn.max(over.colours, under.colours)
    value = from_unit(bottom.type, fn.select(under.has_alpha & (c == colours), alpha, colour))
    return bottom.with_channels(colours + i32(under.has_alpha)).result("composite", value)
