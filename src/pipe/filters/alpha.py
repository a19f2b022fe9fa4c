"""Which channel is alpha, and what filters do about it: weigh colours by it, or pass it by."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from pipe.errors import DefinitionError, InputError
from pipe.filters.arithmetic import float_for, rounded, type_or, white
from pipe.filters.frame import Frame, c
from pipe.filters.settings import Real, Whole, real
from pipe.ir.types import F64, U8, Type
from pipe.lang import functions as fn
from pipe.lang.casts import cast, i32
from pipe.lang.expr import Expr

Blend = Callable[[Frame, Real], Expr]
"""Takes a mean of a frame's pixels, given the value of a constant edge, and rounds it to the frame's type."""

_BRIGHTEST_HIDDEN = float(1 << 16)


def check_alpha(alpha: Any) -> bool | None:
    if alpha is not None and not (isinstance(alpha, int | np.bool_) and alpha in (0, 1)):
        raise DefinitionError(f"alpha must be True, False or None, not {alpha!r}")
    return None if alpha is None else bool(alpha)


def _faintest(work: Type) -> float:
    """The alpha given to clear pixels, so that colours are still blended where all are clear."""
    return 2.0**-120 if work is F64 else 2.0**-44


@dataclass(frozen=True)
class Alpha:
    """Whether the last channel of a frame is alpha."""

    frame: Frame
    condition: Expr | None
    """None if it surely is not. Code is built for each number of channels, so this costs nothing."""

    @staticmethod
    def of(frame: Frame, alpha: Any) -> Alpha:
        """Reads a filter's `alpha=`. By default, only the fourth channel of an 8-bit image is alpha."""
        alpha = check_alpha(alpha)
        if alpha is None:
            return Alpha(frame, _has_four_channels(frame) if frame.type is U8 else None)
        if not alpha or not frame.has_channels:
            return Alpha(frame, None)
        count = Expr(frame.span(2).extent)
        return Alpha(frame, (count == 2) | (count >= 4))

    @staticmethod
    def for_tones(name: str, frame: Frame, alpha: Any, matters: Expr | bool = True) -> Alpha:
        """Like `of`, but four channels of another type are refused: they may be RGBA, or four bands."""
        has_four = _has_four_channels(frame)
        if alpha is None and frame.type is not U8 and has_four is not None:
            message = (
                f"{name} cannot tell whether the fourth channel of this {frame.type} image is alpha; "
                "pass alpha=True to leave it as it is, or alpha=False to treat it like the others"
            )
            if frame.known_extent(2) == 4 and matters is True:
                raise DefinitionError(message)
            frame = frame.requiring(~(has_four & matters), InputError, message)
        return Alpha.of(frame, alpha)

    def converted(self, type: Type) -> Alpha:
        """The same channels, ready to be blended into a result of some type."""
        return Alpha(self.frame.converted(type), self.condition)

    def blended(self, name: str, blend: Blend, cval: Real, type: Any) -> Expr:
        """Like `weighted`, rounded to a filter's `type=`."""
        type = type_or(self.frame.type, type)
        return rounded(type, self.converted(type).weighted(name, blend, cval))

    @property
    def channel(self) -> Whole:
        first, count = self.frame.span(2)
        return first + count - 1

    @property
    def count(self) -> Whole:
        """The number of alpha channels: 1 or 0."""
        return 0 if self.condition is None else i32(self.condition)

    def as_type(self, type: Type) -> Expr:
        """The alpha of each pixel in another type, so that opaque stays opaque."""
        own, alpha = self.frame.type, self.frame.at(channel=self.channel)
        if type is own:
            return alpha
        return rounded(type, cast(float_for(own), alpha) * (white(type) / white(own)))

    def passed_by(self, value: Expr, *, rescale: bool = True) -> Expr:
        """`value` for the colours, and alpha as it was. `rescale` converts it to another type's white."""
        if self.condition is None:
            return value
        alpha = self.as_type(value.type()) if rescale else rounded(value.type(), self.frame.at())
        return Expr(fn.select(self.condition & (c == self.channel), alpha, value))

    def opacity(self, alpha: Expr) -> Expr:
        """An alpha as a float in the image's own units, and never quite 0."""
        work = float_for(self.frame.type)
        return Expr(fn.select(cast(work, alpha) > _faintest(work), cast(work, alpha), _faintest(work)))

    def premultiplied(self, value: Expr, alpha: Expr) -> Expr:
        """A sample as a float, and multiplied by its pixel's alpha if it is a colour."""
        opacity = self.opacity(alpha)
        colour = cast(opacity.type(), value)
        if self.frame.may_be_nan:  # NaN and huge numbers often mark the clear pixels of a float image.
            colour = fn.select((alpha > 0) | (abs(colour) < _BRIGHTEST_HIDDEN), colour, 0)
        return Expr(fn.select(c == self.channel, opacity, colour * (opacity / float(white(self.frame.type)))))

    def weighted(self, name: str, blend: Blend, cval: Real = 0, plain: Expr | None = None) -> Expr:
        """A blend in which each colour counts by its alpha. `plain` is the blend of an image with none."""
        frame = self.frame
        plain = blend(frame, cval) if plain is None else plain
        if self.condition is None:
            return plain
        pixels = self.premultiplied(frame.at(), frame.at(channel=self.channel))
        outside = rounded(frame.type, real("cval", cval))
        means = blend(frame.stage(f"{name}_premultiplied", pixels), self.premultiplied(outside, outside))
        return self.unpremultiplied(name, means, plain)

    def unpremultiplied(self, name: str, means: Expr, plain: Expr) -> Expr:
        """Divides means of premultiplied colours by their alpha. An image with no alpha gives `plain`."""
        assert self.condition is not None
        frame = self.frame
        blended = frame.stage(f"{name}_blended", means)
        alpha = blended.at(channel=self.channel)
        colour = fn.select(alpha > 0, blended.at() / (alpha / float(white(frame.type))), 0)
        if plain.type().is_float():
            alpha = fn.select(abs(alpha) > 16 * _faintest(alpha.type()), alpha, 0)
        value = rounded(plain.type(), fn.select(c == self.channel, alpha, colour))
        return Expr(fn.select(~self.condition, plain, value))  # The stages that come first keep their names.


def _has_four_channels(frame: Frame) -> Expr | None:
    """None if it surely has not. The planes of a stack are no channels."""
    span = frame.spans[2] if frame.has_channels else None
    if span is None or frame.is_stack or frame.known_extent(2) not in (None, 4):
        return None
    return (Expr(span.extent) == 4) & ~frame.compiles_as_stack
