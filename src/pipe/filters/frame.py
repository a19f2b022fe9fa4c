"""What every filter starts from: pixels together with their bounds."""

from __future__ import annotations

import builtins
import inspect
import operator
import typing
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce, wraps
from typing import Any, Literal, NamedTuple, TypeAlias, TypeVar, get_args

import numpy as np

from pipe.errors import DefinitionError, InputError, LimitError, PipeError
from pipe.filters.arithmetic import Array, float_for, rounded
from pipe.filters.settings import Real, Whole, choice, listed, real
from pipe.graph.inputs import AXES_ARE_REVERSED, array_axes
from pipe.graph.stage import Requirement
from pipe.io.axes import is_ambiguous
from pipe.ir.ops import Op
from pipe.ir.types import F64, Type
from pipe.lang import edges
from pipe.lang import functions as fn
from pipe.lang.casts import cast, f32
from pipe.lang.expr import Expr, Value, Var, number
from pipe.lang.func import Func
from pipe.lang.images import bounds_of, coordinates
from pipe.lang.inputs import Buffer, ImageParam
from pipe.lang.recipes import Place, arguments, as_input, deferred, is_held_elsewhere
from pipe.limits import Limit

Image: TypeAlias = "Func | ImageParam | Buffer | np.ndarray[Any, Any]"
F = TypeVar("F", bound=Callable[..., Func])

x, y, c, i = map(Var, "xyci")

_EDGE_RULES = {
    "nearest": edges.repeat_edge,
    "reflect": edges.mirror_image,
    "mirror": edges.mirror_interior,
    "wrap": edges.repeat_image,
}
Mode = Literal["nearest", "reflect", "mirror", "wrap", "constant"]
MODES = get_args(Mode)
_OWN_AXES = (
    "a filter in three dimensions needs to know the order of this image's axes; give its Buffer or "
    'ImageParam axes="reversed" for (Z, Y, X), or axes="image" for (H, W, C)'
)


class NotAVolume(DefinitionError):
    """A 2-D image was given settings for three dimensions."""


class Span(NamedTuple):
    min: Whole
    extent: Whole

    def clamp(self, index: Value) -> Expr:
        return fn.clamp(index, self.min, self.min + self.extent - 1)

    def holds(self, index: Expr) -> Expr:
        return (index >= self.min) & (index < self.min + self.extent)


def _is_array(value: Any) -> bool:
    return is_held_elsewhere(value) or hasattr(value, "__array__") or hasattr(value, "__array_interface__")


def stored(func: Func, *, whole: bool = False) -> Func:
    """Marks a Func that is never inline, even under a hand schedule. With `whole`, it is at the root."""
    func._stage.is_costly, func._stage.compute = True, "root" if whole else None
    return func


def as_image(image: Any, name: str) -> Any:
    """Makes an input of an array, whose shape must show which axis holds the channels, or of a Buffer."""
    if isinstance(image, Func) or not (isinstance(image, Buffer) or _is_array(image)):
        return image
    shape = tuple(getattr(image, "shape", ()))
    if is_ambiguous(shape):
        wrapped = "pipe.ImageParam(array.dtype, 3" if is_held_elsewhere(image) else "pipe.Buffer(array"
        raise DefinitionError(
            f"{name} has the shape {shape}, which may be a stack of planes or an image of {shape[2]} "
            f'channels; pass {wrapped}, axes="reversed") for (Z, Y, X), or axes="image" for (H, W, C)'
        )
    return as_input(image, name)


def reusable(function: F) -> F:
    """Marks a filter whose result on arrays, with the same settings, can reuse the code of an earlier one."""
    images: dict[Place, str] = {}
    for position, parameter in enumerate(inspect.signature(function).parameters.values()):
        if "Image" in parameter.annotation:
            images[position] = images[parameter.name] = parameter.name

    @wraps(function)
    def recording(*args: Any, **named: Any) -> Func:
        given = arguments(args, named)
        places = [place for place in images if place in given and number(given[place]) is None]
        return deferred(function, given | {p: as_image(given[p], images[p]) for p in places}, places)

    return typing.cast(F, recording)


@dataclass(frozen=True)
class Frame:
    pixels: Func | ImageParam | Buffer
    spans: tuple[Span | None, ...]
    """None where a Func has no bound."""
    axes: str | None
    """The order of the image's axes, if it has its own."""
    may_be_nan: bool
    """Whether the pixels came from floats, so that multiplying one by 0 might not give 0."""
    requirements: tuple[Requirement, ...] = ()
    """What each call of the result is checked for."""
    space: tuple[int, ...] = (0, 1)
    """The dimensions that the filter works along: x and y, and for a volume the one that counts planes."""

    @staticmethod
    def of(image: Any, name: str = "image", least_dimensions: int = 2) -> Frame:
        return Frame.of_table(as_image(image, name), name, least_dimensions)

    @staticmethod
    def of_table(image: Any, name: str, least_dimensions: int = 0) -> Frame:
        """Like `of`, for weights and the like. An array stays a constant, for which code is specialised."""
        if not isinstance(image, Func) and _is_array(image):
            image = Buffer(image, name, axes="image")
        if not isinstance(image, Func | ImageParam | Buffer):
            raise DefinitionError(
                f"{name} must be an ImageParam, a Buffer, an array or a Func, not a {type(image).__name__}"
                + "; read a file with pipe.load" * isinstance(image, str)
            )
        dimensions = range(image.dimensions())
        if len(dimensions) < least_dimensions:
            raise DefinitionError(
                f"{name} needs at least {least_dimensions} dimensions, and {image.name()!r} has "
                f"{len(dimensions)}"
            )
        bounds = {d: Span(*map(Expr._wrap, ends)) for d, ends in bounds_of(image).items()}
        return Frame(image, tuple(map(bounds.get, dimensions)), image._source.axes, image.type().is_float())

    @property
    def type(self) -> Type:
        return self.pixels.type()

    @property
    def has_channels(self) -> bool:
        return len(self.spans) > 2 and 2 not in self.space

    @property
    def is_stack(self) -> bool:
        """Whether the third dimension counts planes, each an image of its own, and not a pixel's channels."""
        return self.axes == "reversed"

    @property
    def compiles_as_stack(self) -> Expr:
        """Like `is_stack`, but it also heeds the `axes=` of `compile`, which is not known yet."""
        return Expr._wrap(AXES_ARE_REVERSED) if self.axes is None else Expr(self.is_stack)

    def known_extent(self, dimension: int) -> int | None:
        """An extent, if it is a constant, a promised one, or that of an array."""
        count = Expr(self.span(dimension).extent)._node
        if count.op == Op.SIZE and count.attr[1] in count.ref.bounds:
            count = count.ref.bounds[count.attr[1]][1]
        if count.op == Op.SIZE and (image := count.ref).data is not None:
            return int(image.data.shape[array_axes(image.dimensions, image.axes or "image")[count.attr[1]]])
        return count.attr if count.op == Op.CONST else None

    @property
    def vars(self) -> list[Var]:
        return coordinates(len(self.spans))

    def span(self, dimension: int) -> Span:
        span = self.spans[dimension]
        if span is None:
            assert isinstance(self.pixels, Func)
            name, var = self.pixels.name(), self.pixels.args()[dimension].name()
            extent = ["src.width()", "src.height()", "3", "n"][min(dimension, 3)]
            raise DefinitionError(
                f"a filter needs to know where Func {name!r} ends in {var}; "
                f"say so first, as in {name}.bound({var}, 0, {extent})"
            )
        return span

    @property
    def extents(self) -> list[Whole]:
        return [self.span(d).extent for d in self.space]

    @property
    def point(self) -> list[Var]:
        """The Vars of the dimensions that the filter works along."""
        return [self.vars[d] for d in self.space]

    def as_volume(self) -> Frame:
        """Adds the planes to x and y. They are the third dimension, except in `(N, H, W, C)`."""
        if len(self.spans) < 3:
            raise NotAVolume(
                f"three settings, or a 3-D kernel, are for a volume, and {self.pixels.name()!r} is 2-D"
            )
        if len(self.spans) == 3 or self.is_stack:
            return replace(self, space=(0, 1, 2))
        return replace(self, space=(0, 1, 3)).requiring(~self.compiles_as_stack, InputError, _OWN_AXES)

    def spanning(self, *settings: Any) -> Frame:
        """A volume if any of these settings has three entries."""
        return self.as_volume() if any(len(listed(each)) == 3 for each in settings) else self

    def under(self, kernel: Array) -> tuple[Frame, Array]:
        """A volume if a kernel is 3-D, and that kernel as `[z, y, x]`. Its axes are in the image's order."""
        if kernel.ndim < 3:
            return self, kernel
        volume = self.as_volume()
        if len(self.spans) > 3:
            return volume, kernel
        if self.axes == "image":
            return volume, np.moveaxis(kernel, 2, 0)
        return volume.requiring(self.compiles_as_stack, InputError, _OWN_AXES), kernel

    def converted(self, type: Type) -> Frame:
        """The pixels to blend into a result of some type: as floats, unless it is their own."""
        if type is self.type:
            return self
        return self.stage("as_floats", cast(F64 if type is F64 else float_for(self.type), self.at()))

    def requiring(self, holds: Expr, error: builtins.type[PipeError], message: str) -> Frame:
        """The same frame, whose result refuses any call for which a condition is false."""
        if holds._node.free:
            return self  # It reads pixels, so it cannot be checked before the call runs.
        return replace(self, requirements=(*self.requirements, Requirement(holds._node, error, (message,))))

    def limiting(self, name: str, setting: Any, limit: Limit) -> Frame:
        """Refuses a setting, or any of its entries, that is past a limit: a number now, a Param at a call."""
        message = f"{name} must be at most {limit.most} {limit.unit}; {limit.way_out}"
        frame = self
        for part in listed(setting):
            if isinstance(part, Expr):
                frame = frame.requiring(f32(part) <= limit.most, LimitError, message)
            elif (number(part) or 0) > limit.most:
                raise LimitError(message)
        return frame

    def at(self, column: Value = x, row: Value = y, channel: Value = c) -> Expr:
        return Expr(self.pixels[[column, row, channel, *self.vars[3:]][: len(self.spans)]])

    def placed(self, place: Sequence[Value], channel: Value = c) -> Expr:
        """The pixel with these coordinates in x, y and any planes."""
        moved = {2: channel} | dict(zip(self.space, place))
        return Expr(self.pixels[[moved.get(d, var) for d, var in enumerate(self.vars)]])

    def placed_or(self, place: Sequence[Expr], channel: Value, cval: Real) -> Expr:
        """`cval` outside. The test is not one that guards a read, which would clamp the channel too."""
        near = [self.span(d).clamp(index) for d, index in zip(self.space, place)]
        is_inside = reduce(operator.and_, map(operator.eq, near, place))
        return Expr(fn.select(is_inside, self.placed(near, channel), rounded(self.type, real("cval", cval))))

    def moved(self, offsets: Sequence[Value]) -> Expr:
        """The pixel at these offsets in x, y and any planes."""
        return self.placed([var + offset for var, offset in zip(self.point, offsets)])

    def along(self, dimension: int, index: Value) -> Expr:
        """The pixel with another coordinate in one dimension."""
        return Expr(self.pixels[[index if d == dimension else var for d, var in enumerate(self.vars)]])

    def shifted(self, dimension: int, offset: Value) -> Expr:
        return self.along(dimension, self.vars[dimension] + offset)

    def padded(self, mode: Mode, cval: Real = 0) -> Frame:
        """The same pixels, continued without end in x, y and any planes."""
        if choice("mode", mode, MODES) == "constant":
            return self.stage("constant_exterior", self.placed_or(self.point, c, cval))
        ends = [self.span(d) if d in self.space else None for d in range(max(self.space) + 1)]
        return replace(self, pixels=_EDGE_RULES[mode](self.pixels, ends))

    def with_size(self, *extents: Whole) -> Frame:
        new = {d: Span(0, extent) for d, extent in zip(self.space, extents)}
        return replace(self, spans=tuple(new.get(d, span) for d, span in enumerate(self.spans)))

    def with_channels(self, count: Whole) -> Frame:
        return replace(self, spans=(*self.spans[:2], Span(0, count), *self.spans[3:]))

    def without_channels(self) -> Frame:
        """A batch keeps one, since the third dimension of an array is always its channels."""
        return self.with_channels(1) if len(self.spans) > 3 else replace(self, spans=self.spans[:2])

    def stage(self, name: str, value: Value) -> Frame:
        """A step on the way to a result. It has no bounds of its own, so it may be read beyond them."""
        func = Func(name)
        func[self.vars] = value
        return replace(self, pixels=func)

    def kept(self) -> Frame:
        """Marks a step as `stored`."""
        assert isinstance(self.pixels, Func)
        return replace(self, pixels=stored(self.pixels))

    def describe(self, func: Func) -> None:
        """Passes on to a filter's result what is known of it besides its pixels and bounds."""
        func._stage.axes = self.axes
        func._stage.requirements = tuple(dict.fromkeys(self.requirements))

    def result(self, name: str, value: Value) -> Func:
        func = Func(name)
        func[self.vars] = value
        self.describe(func)
        for var, span in zip(self.vars, self.spans):
            if span is not None:
                func.bound(var, *span)
        return func
