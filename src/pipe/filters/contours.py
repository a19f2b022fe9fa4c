"""Canny's edge detector, by OpenCV's rules."""

from __future__ import annotations

from dataclasses import replace

from pipe.filters import settings
from pipe.filters.alpha import Alpha
from pipe.filters.arithmetic import float_for, white
from pipe.filters.frame import Frame, Image, Span, reusable, x, y
from pipe.filters.linear import slopes
from pipe.filters.settings import Real
from pipe.ir.types import I16, I32
from pipe.lang import functions as fn
from pipe.lang import reductions
from pipe.lang.casts import cast, i32, saturating_cast, u32
from pipe.lang.expr import Expr
from pipe.lang.func import Func
from pipe.lang.iterate import iterate
from pipe.lang.rdom import RDom

_TAN_22_5, _TAN_BITS = 13573, 15
_WORD = 32


def _gradient(alpha: Alpha, euclidean: bool) -> tuple[Frame, Expr, Expr]:
    """The strength of the gradient, and its two parts. A colour image's are those of its steepest channel."""
    frame = alpha.frame
    across, down = slopes(frame.padded("nearest"), "xy")
    is_small = not frame.type.is_float() and frame.type.width <= 8
    across, down = (cast(I16 if is_small else float_for(frame.type), part) for part in (across, down))
    if euclidean:
        strength = sum(cast(I32 if is_small else part.type(), part) ** 2 for part in (across, down))
    else:
        strength = cast(across.type(), abs(across) + abs(down))
    gradient = Func("canny_gradient")
    gradient[frame.vars] = strength, across, down
    if frame.has_channels and not frame.is_stack:
        (first, count), each, frame = frame.span(2), gradient, frame.without_channels()
        k, gradient = RDom([(first + 1, count - alpha.count - 1)], "channel"), Func("canny_steepest")
        gradient[frame.vars] = each[[x, y, first, *frame.vars[3:]]]
        other = each[[x, y, k.x, *frame.vars[3:]]]
        gradient[frame.vars] = fn.select(other[0] > gradient[frame.vars][0], other, gradient[frame.vars])
    strength, across, down = gradient[frame.vars]
    return frame.stage("canny_strength", strength), across, down


def _is_peak(strength: Frame, across: Expr, down: Expr) -> Expr:
    """Whether a pixel is stronger than its two neighbours along the gradient, to the nearest 45 degrees."""
    around, own = strength.padded("constant"), strength.at()
    run, rise = (cast(part.type(), abs(part)) for part in (across, down))
    if run.type().is_float():
        flattest = run * (_TAN_22_5 / (1 << _TAN_BITS))
    else:
        flattest = cast(run.type(), i32(run) * _TAN_22_5 >> _TAN_BITS)

    def beats(dx: int, dy: int) -> Expr:
        before, after = around.moved([-dx, -dy]), around.moved([dx, dy])
        return (own > before) & (own > after if dx and dy else own >= after)

    is_rising = (across < 0) ^ (down < 0)
    return fn.select(
        rise <= flattest,
        beats(1, 0),
        rise - 2 * run > flattest,
        beats(0, 1),
        is_rising,
        beats(-1, 1),
        beats(1, 1),
    )


def _connected(strong: Frame, weak: Frame) -> Expr:
    """Whether a path of weak pixels leads to a strong one. A word holds 32 pixels of a column as bits."""
    (top, height), k = strong.span(1), RDom([(0, _WORD)], "bit")
    words = replace(strong, spans=(strong.span(0), Span(0, (height + _WORD - 1) // _WORD), *strong.spans[2:]))

    def packed(name: str, mask: Frame) -> Func:
        row = _WORD * y + k.x
        bit = u32(mask.at(row=top + fn.min(row, height - 1)) & (row < height))
        return words.result(name, reductions.sum(k, bit << u32(k.x), f"{name}_bits"))

    allowed = packed("canny_weak_words", weak)

    def grow(found: Func, _: Expr) -> Func:
        padded = Frame.of(found).padded("nearest")
        wide = words.stage("canny_wider", padded.shifted(0, -1) | padded.at() | padded.shifted(0, 1))
        above = fn.select(y > 0, wide.shifted(1, -1), 0)
        below = fn.select(y < words.span(1).extent - 1, wide.shifted(1, 1), 0)
        near = wide.at() | wide.at() << 1 | wide.at() >> 1 | above >> _WORD - 1 | below << _WORD - 1
        return words.result("canny_grown", near & allowed[words.vars])

    edges = Frame.of(iterate(grow, packed("canny_strong_words", strong), until="stable"))
    return edges.at(row=(y - top) // _WORD) >> u32((y - top) % _WORD) & 1 != 0


@reusable
def canny(image: Image, low: Real, high: Real, *, euclidean: bool = False, alpha: bool | None = None) -> Func:
    """Finds edges one pixel wide, as OpenCV's `Canny` does. They are white, and the rest is 0.

    An edge is a ridge of the Sobel gradient that is above `low` throughout, and above `high` somewhere. The
    gradient is in the image's own units, where a step of 1 gives 4. It is the sum of its two parts' sizes,
    unless `euclidean`. A colour image gives one channel, from the steepest of its colours. Blur a noisy image
    first, with `gaussian`.
    Edges: the nearest pixel. Rounding: none.
    """
    found = Alpha.of(Frame.of(image), alpha)
    strength, across, down = _gradient(found, bool(euclidean))
    type, work = strength.type, float_for(found.frame.type)
    levels = [
        cast(work, settings.real(name, level, least=0)) for name, level in (("low", low), ("high", high))
    ]
    ridge = strength.stage("canny_ridge", fn.select(_is_peak(strength, across, down), strength.at(), 0))

    def above(name: str, level: Expr) -> Frame:
        level = level**2 if euclidean else level
        return ridge.stage(name, ridge.at() > saturating_cast(type, level))

    is_edge = _connected(above("canny_strong", fn.max(*levels)), above("canny_weak", fn.min(*levels)))
    return strength.result("canny", fn.select(is_edge, cast(found.frame.type, white(found.frame.type)), 0))
