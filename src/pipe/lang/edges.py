"""Edge rules: each makes a Func that is defined everywhere from an image, or from a Func and its bounds.

`bounds` is a `(min, extent)` for each of the first dimensions; `(None, None)` leaves one alone. By default
they are the image's own, or those that the Func's `bound` promised.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import reduce, wraps
from typing import Any, ParamSpec

from pipe.errors import DefinitionError
from pipe.graph.stage import Stage
from pipe.ir.node import Node
from pipe.lang import functions
from pipe.lang.casts import cast
from pipe.lang.expr import Expr, Tuple, Var, is_absent, number, to_size
from pipe.lang.func import Func
from pipe.lang.inputs import Buffer, ImageParam

__all__ = ["constant_exterior", "mirror_image", "mirror_interior", "repeat_edge", "repeat_image"]

_Bounds = Sequence[tuple[Any, Any] | None] | None
_P = ParamSpec("_P")
_Span = tuple[Expr, Expr]


def _with_halides_keywords(rule: Callable[_P, Func]) -> Callable[_P, Func]:
    """Lets `f=` stand for `image=`, and `exterior=` for `value=`."""

    @wraps(rule)
    def renaming(*args: Any, **named: Any) -> Func:
        return rule(*args, **{{"f": "image", "exterior": "value"}.get(k, k): v for k, v in named.items()})

    return renaming


def _spans(rule: str, image: Any, bounds: _Bounds) -> list[tuple[Var, _Span | None]]:
    """Gives, for each dimension, its Var, and its min and extent if it has edges."""
    if not isinstance(image, Func | ImageParam | Buffer):
        raise DefinitionError(f"{rule} takes an ImageParam, a Buffer or a Func, not a {type(image).__name__}")
    source = image._source
    known: dict[int, tuple[Node, Node]]
    if bounds is not None:
        is_pairs = all(pair is None or (isinstance(pair, Sequence) and len(pair) == 2) for pair in bounds)
        if len(bounds) > source.dimensions or not is_pairs:
            raise DefinitionError(
                f"{rule} takes up to {source.dimensions} (min, extent) pairs for {source.name!r}"
            )
        given = {
            i: pair for i, pair in enumerate(bounds) if pair is not None and not all(map(is_absent, pair))
        }
        known = {
            i: (to_size(low, "an edge"), to_size(extent, "an edge")) for i, (low, extent) in given.items()
        }
    elif isinstance(source, Stage):
        known = source.bounds
        if not known:
            raise DefinitionError(
                f"Func {source.name!r} has no edges of its own; give them, as in {rule}(f, [(0, width), (0, "
                "height)])"
            )
    else:
        known = {i: (source.size("min", i), source.size("extent", i)) for i in range(source.dimensions)}
    names = source.vars if isinstance(source, Stage) else [f"_{i}" for i in range(source.dimensions)]
    spans = {i: (Expr._wrap(low), Expr._wrap(extent)) for i, (low, extent) in known.items()}
    return [(Var(name), spans.get(i)) for i, name in enumerate(names)]


def _clamped(v: Expr, low: Expr, extent: Expr) -> Expr:
    return functions.clamp(v, low, low + extent - 1)


def _inside(v: Expr, low: Expr, extent: Expr) -> Expr:
    return (v >= low) & (v < low + extent)


def _folded(rule: str, image: Any, bounds: _Bounds, fold: Callable[[Expr, Expr], Expr] | None) -> Func:
    """Makes a Func that reads the image at remapped coordinates.

    `fold` maps an offset from the min, and the extent, to an offset within the image.
    """

    def index(v: Expr, low: Expr, extent: Expr) -> Any:
        if fold is None:
            return _clamped(v, low, extent)
        # The guard keeps the interior dense, and lets a window inside the image need only its own part.
        # Both arms are clamped, since a guard bounds nothing once data stands in for its Var.
        arms = (_clamped(place, low, extent) for place in (v, low + fold(v - low, extent)))
        return functions.select(_inside(v, low, extent), *arms)

    spans = _spans(rule, image, bounds)
    func = Func(rule)
    func[[v for v, _ in spans]] = image[[index(v, *span) if span else v for v, span in spans]]
    return func


def _wrapped(offset: Expr, period: Expr) -> Expr:
    """`offset % period`, in a form whose bounds are tight within any one period."""
    return offset - offset // period * period


def _mirrored(offset: Expr, period: Expr, repeated: int) -> Any:
    phase = _wrapped(offset, period)
    return functions.min(phase, period - repeated - phase)


@_with_halides_keywords
def repeat_edge(image: Any, bounds: _Bounds = None) -> Func:
    """Extends an image with its nearest pixel: `aaa|abcd|ddd`."""
    return _folded("repeat_edge", image, bounds, None)


@_with_halides_keywords
def repeat_image(image: Any, bounds: _Bounds = None) -> Func:
    """Tiles the plane with the image: `bcd|abcd|abc`."""
    return _folded("repeat_image", image, bounds, _wrapped)


@_with_halides_keywords
def mirror_image(image: Any, bounds: _Bounds = None) -> Func:
    """Reflects about the edge, so the last pixel is repeated: `cba|abcd|dcb`."""
    return _folded("mirror_image", image, bounds, lambda i, n: _mirrored(i, 2 * n, 1))


@_with_halides_keywords
def mirror_interior(image: Any, bounds: _Bounds = None) -> Func:
    """Reflects about the last pixel: `dcb|abcd|cba`."""
    return _folded("mirror_interior", image, bounds, lambda i, n: _mirrored(i, 2 * n - 2, 0))


@_with_halides_keywords
def constant_exterior(image: Any, value: Any, bounds: _Bounds = None) -> Func:
    """Extends an image with `value`: `000|abcd|000`."""
    spans = _spans("constant_exterior", image, bounds)
    # A loop has all of its state, so a test that guards the read would only complicate the bounds.
    is_state = isinstance(image, Func) and image._stage.role == "state"
    tests = [
        _clamped(v, *span) == v if is_state and bounds is None else _inside(v, *span)
        for v, span in spans
        if span
    ]
    inside = reduce(operator.and_, tests, Expr(True))
    pixel = image[[_clamped(v, *span) if span else v for v, span in spans]]
    pixels = list(pixel) if isinstance(pixel, Tuple) else [pixel]
    values = list(value) if isinstance(value, Tuple | tuple | list) else [value]
    if len(values) != len(pixels):
        raise DefinitionError(
            f"constant_exterior needs {len(pixels)} values for {image.name()!r}, not {len(values)}"
        )
    values = [v if isinstance(number(v), int) else cast(p.type(), v) for p, v in zip(pixels, values)]
    func = Func("constant_exterior")
    func[[v for v, _ in spans]] = functions.select(inside, pixels, values)
    return func
