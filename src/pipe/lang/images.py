"""Defines a Func from whole images, point by point, with their bounds."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from pipe.errors import DefinitionError, InputError
from pipe.graph.stage import Requirement, Stage
from pipe.ir.node import Node
from pipe.lang.expr import Expr, Var
from pipe.lang.func import Func
from pipe.lang.inputs import Buffer, ImageParam
from pipe.lang.pointwise import WholeImage
from pipe.lang.recipes import arguments, as_input, deferred

Whole = Func | ImageParam | Buffer


def coordinates(dimensions: int) -> list[Var]:
    """The Vars of a Func that is made for the user."""
    return [Var("xyc"[d] if d < 3 else f"n{d}") for d in range(dimensions)]


def bounds_of(image: Whole) -> dict[int, tuple[Node, Node]]:
    """The min and the extent of each dimension that has them."""
    source = image._source
    if isinstance(source, Stage):
        return source.bounds
    return {d: (source.size("min", d), source.size("extent", d)) for d in range(source.dimensions)}


def _axes_of(images: Sequence[Whole]) -> Any:
    return next(filter(None, (image._source.axes for image in images)), None)


def at_every_point(function: Callable[..., Any], *operands: Any) -> Func:
    """Applies a function of Exprs to images and arrays, which may be mixed with numbers and Params."""
    images = [each._alike if isinstance(each, Func) else each for each in operands if isinstance(each, Whole)]
    axes = _axes_of(images)
    args = [
        as_input(each, "array", axes) if isinstance(each, Buffer) or getattr(each, "ndim", 0) > 0 else each
        for each in operands
    ]
    places = [place for place, each in enumerate(args, 1) if isinstance(each, WholeImage)]
    return deferred(_defined, arguments([function, *args], {}), places)


def _defined(function: Callable[..., Any], *operands: Any) -> Func:
    images = [each for each in operands if isinstance(each, Whole)]
    if any(isinstance(each, Expr) and any(isinstance(n, str) for n in each._node.free) for each in operands):
        name = images[0].name()
        raise DefinitionError(f"a whole image is mixed with an Expr of Vars; index it, as in {name}[x, y]")
    ranks = {image.dimensions() for image in images}
    if len(ranks - {0, 2, max(ranks)}) or ranks == {1, 2}:
        raise DefinitionError(
            f"images of {' and '.join(map(str, sorted(ranks)))} dimensions cannot be combined; only a 2-D "
            "image is repeated, for each channel or plane. Define a Func that indexes each"
        )
    func, point = Func(function.__name__.strip("_")), coordinates(max(ranks))
    func[point] = function(*(o[point[: o.dimensions()]] if isinstance(o, Whole) else o for o in operands))
    func._stage.axes = _axes_of(images)
    _share_bounds(func._stage, images)
    return func


def _share_bounds(stage: Stage, images: Sequence[Whole]) -> None:
    """Gives a stage the bounds of its operands, and makes each call check that those agree."""
    for image in images:
        for d, ends in bounds_of(image).items():
            message = (
                f"the operands of {stage.name!r} have different sizes or origins in {stage.vars[d]}; "
                "crop or resize one, or define a Func that indexes each"
            )
            for first, own in zip(stage.bounds.setdefault(d, ends), ends):
                if first is not own:
                    agree = Expr._wrap(first) == Expr._wrap(own)
                    stage.requirements += (Requirement(agree._node, InputError, (message,)),)
