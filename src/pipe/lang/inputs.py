"""Params, input images and constant images."""

from __future__ import annotations

import math
import struct
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from pipe.errors import DefinitionError, InputError
from pipe.graph.inputs import Axes, Image, Parameter, check_axes
from pipe.graph.stage import Source, call
from pipe.io.pillow import as_array
from pipe.ir.node import Node, node
from pipe.ir.ops import Op
from pipe.ir.types import F32, Type, as_type
from pipe.lang.expr import Expr, Value, check_name, is_absent, number, to_coordinate, to_size
from pipe.lang.halide.arrays import HalideArray
from pipe.lang.halide.implicit import expanded, listed
from pipe.lang.pointwise import WholeImage
from pipe.limits import DIMENSIONS

if TYPE_CHECKING:
    from pipe.lang.func import Func

_SINGLE, _LARGEST_SINGLE = struct.Struct("f"), float(np.finfo(np.float32).max)


def parameter_value(parameter: Parameter, value: Any) -> Any:
    """`value` as a Python number of the Param's type."""
    plain, type = value if value.__class__ in (float, int) else number(value), parameter.type
    if plain is not None and type is F32 and abs(plain) <= _LARGEST_SINGLE:
        return _SINGLE.unpack(_SINGLE.pack(plain))[0]  # NumPy's way would slow every call.
    if plain is not None and type.is_float():
        with np.errstate(all="ignore"):
            return float(type.dtype.type(plain))
    if plain is None or (isinstance(plain, float) and not plain.is_integer()):
        wanted = "a number" if type.is_float() else "a whole number"
        raise InputError(f"Param {parameter.name!r} is {type} and takes {wanted}, not {value!r}")
    if not type.low <= plain <= type.high:
        raise InputError(
            f"Param {parameter.name!r} is {type} and takes {type.low} to {type.high}, not {value!r}"
        )
    return int(plain)


class Param(Expr):
    """A number that is given at each call: `Param(type, name, default)`."""

    def __init__(self, type: Any, name: Any = None, value: Any = None) -> None:
        if value is None and number(name) is not None:
            name, value = None, name
        self._parameter = Parameter(
            "param" if name is None else check_name(name), as_type(type), named=name is not None
        )
        self._node = node(Op.PARAM, self._parameter.type, ref=self._parameter)
        if value is not None:
            self.set(value)

    def name(self) -> str:
        return self._parameter.name

    def get(self) -> Any:
        return self._parameter.default

    def set(self, value: Any) -> None:
        """Sets the value that `realize` uses, and the default of what is compiled from now on."""
        self._parameter.default = parameter_value(self._parameter, value)

    def set_range(self, min: Any, max: Any) -> None:
        """Refuses calls with a value outside these, either of which may be None."""
        low, high = (None if is_absent(end) else parameter_value(self._parameter, end) for end in (min, max))
        if not (-math.inf if low is None else low) <= (math.inf if high is None else high):
            raise DefinitionError(
                f"the range of Param {self.name()!r}, {min} to {max}, is empty; give the lower end first"
            )
        self._parameter.min, self._parameter.max = low, high

    def set_min_value(self, min: Any) -> None:
        self.set_range(min, self._parameter.max)

    def set_max_value(self, max: Any) -> None:
        self.set_range(self._parameter.min, max)

    def set_estimate(self, value: Any) -> None:
        """Tells the scheduler a typical value."""
        self._parameter.estimate = parameter_value(self._parameter, value)


def to_coordinates(source: Source, indices: Any) -> list[Node]:
    given = expanded(indices, source.dimensions - len(listed(indices)) + 1)
    if len(given) != source.dimensions:
        example = ", ".join("xycn"[: source.dimensions]) if source.dimensions <= 4 else "x, y, ..."
        raise DefinitionError(
            f"{source.name!r} has {source.dimensions} dimensions but is given {len(given)} indices; "
            f"write {source.name}[{example or '()'}]"
        )
    return [to_coordinate(index) for index in given]


def not_callable(name: str, indices: Sequence[Any]) -> DefinitionError:
    written = ", ".join(map(repr, indices)) or "()"
    return DefinitionError(f"{name!r} is indexed with square brackets, as in {name}[{written}]")


def to_estimate(min: Any, extent: Any) -> tuple[int, int]:
    low, size = number(min), number(extent)
    if not isinstance(low, int) or not isinstance(size, int) or size < 1:
        raise DefinitionError(
            f"an estimate is a whole min and a positive whole extent, not ({min!r}, {extent!r})"
        )
    return low, size


class Dimension:
    """One dimension of an image."""

    def __init__(self, image: Image, index: int) -> None:
        if not 0 <= index < image.dimensions:
            raise DefinitionError(
                f"{image.name!r} has {image.dimensions} dimensions, so it has no dimension {index}"
            )
        self._image, self._index = image, index

    def min(self) -> Expr:
        return Expr._wrap(self._image.size("min", self._index))

    def extent(self) -> Expr:
        return Expr._wrap(self._image.size("extent", self._index))

    def max(self) -> Expr:
        return self.min() + self.extent() - 1

    def stride(self) -> Expr:
        """The distance between neighbours in the array that the code reads, in elements."""
        return Expr._wrap(self._image.size("stride", self._index))

    def set_bounds(self, min: Value, extent: Value) -> Dimension:
        """Promises this extent, which each call checks. The array's first element is at `min`."""
        self._image.bounds[self._index] = (to_size(min, "a bound"), to_size(extent, "a bound"))
        return self

    def set_min(self, min: Value) -> Dimension:
        """Puts the array's first element at this coordinate."""
        promised = self._image.bounds.get(self._index)
        return self.set_bounds(min, Expr._wrap(promised[1]) if promised else self.extent())

    def set_extent(self, extent: Value) -> Dimension:
        """Promises this extent, which each call checks."""
        promised = self._image.bounds.get(self._index)
        return self.set_bounds(Expr._wrap(promised[0]) if promised else 0, extent)

    def set_stride(self, stride: Value | None) -> Dimension:
        """Tells the usual layout, in elements. Arrays with other strides still work."""
        plain = number(stride)
        self._image.strides = {dim: given for dim, given in self._image.strides.items() if dim != self._index}
        if isinstance(plain, int):
            self._image.strides[self._index] = plain
        return self

    def set_estimate(self, min: int, extent: int) -> Dimension:
        self._image.estimates[self._index] = to_estimate(min, extent)
        return self

    def dim(self, index: int) -> Dimension:
        return Dimension(self._image, index)

    def __repr__(self) -> str:
        return f"{self._image.name}.dim({self._index})"


class _Pixels(HalideArray, WholeImage):
    """The methods that inputs and constant images share."""

    _source: Image
    __iter__ = None

    def _note(self, call: str) -> None:
        self._source.hints += (call,)

    def name(self) -> str:
        return self._source.name

    def type(self) -> Type:
        return self._source.type

    def dimensions(self) -> int:
        return self._source.dimensions

    def dim(self, index: int) -> Dimension:
        return Dimension(self._source, index)

    def in_(self, consumers: Func | Sequence[Func] | None = None) -> Func:
        """A Func that copies this image, and that `consumers` (by default all) read in its place."""
        from pipe.lang.func import wrapper_of

        return wrapper_of(self._source, consumers)

    def __getitem__(self, indices: Any) -> Expr:
        return Expr._wrap(call(self._source, to_coordinates(self._source, indices)))

    def __setitem__(self, indices: Any, value: Any) -> NoReturn:
        raise DefinitionError(f"the image {self.name()!r} cannot be assigned to; define a Func that reads it")

    def __call__(self, *indices: Any) -> NoReturn:
        raise not_callable(self.name(), indices)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.type()}, {self.dimensions()}, {self.name()!r})"


class ImageParam(_Pixels):
    """An image that is given at each call."""

    def __init__(
        self, type: Any, dimensions: int, name: str | None = None, *, axes: Axes | None = None
    ) -> None:
        if not isinstance(dimensions, int | np.integer) or dimensions < 0:
            raise DefinitionError(f"an ImageParam has 0 to {DIMENSIONS.most} dimensions, not {dimensions!r}")
        DIMENSIONS.check(int(dimensions), "an ImageParam")
        label = "image" if name is None else check_name(name)
        self._source = Image(
            label, as_type(type), int(dimensions), axes and check_axes(axes), named=name is not None
        )

    def width(self) -> Expr:
        return self.dim(0).extent()

    def height(self) -> Expr:
        return self.dim(1).extent()

    def channels(self) -> Expr:
        return self.dim(2).extent()

    def set(self, array: Any) -> None:
        """Sets the image that `realize` uses, and the default of what is compiled from now on."""
        if isinstance(array, Buffer) and array.dimensions() >= 3 and array._source.axes != self._source.axes:
            raise InputError(f"Buffer {array.name()!r} has other axes= than {self.name()!r}; set its array")
        self._source.default = array._source.data if isinstance(array, Buffer) else array

    def get(self) -> Any:
        """The array that `set` gave, or None."""
        return self._source.default

    def reset(self) -> None:
        """Forgets the array that `set` gave."""
        self._source.default = None

    def set_estimates(self, estimates: Sequence[tuple[int, int]]) -> ImageParam:
        """Tells the scheduler a typical `(min, extent)` for each dimension."""
        for index, estimate in enumerate(estimates):
            self.dim(index).set_estimate(*estimate)
        return self


class Buffer(_Pixels):
    """A constant image or table. It keeps a copy of the array."""

    def __init__(self, array: Any, name: str | None = None, *, axes: Axes | None = None) -> None:
        if isinstance(array, Type):
            raise DefinitionError(
                "a Buffer is a constant, so fill a NumPy array, as from np.zeros((height, width), dtype), "
                "and wrap that; for a result, use what realize returns, or pass an array as out="
            )
        try:
            given = as_array(array)
        except ValueError as error:
            raise DefinitionError(f"a Buffer takes an array of numbers: {error}") from None
        DIMENSIONS.check(given.ndim, "a Buffer")
        type = as_type(given.dtype)
        data = np.array(given != 0 if type.is_bool() else given, type.dtype, order="C")
        data.flags.writeable = False
        label = "buffer" if name is None else check_name(name)
        self._source = Image(label, type, data.ndim, axes and check_axes(axes), data=data)

    def _extent(self, index: int) -> int:
        return self._source.measure("extent", self.dim(index)._index)

    def width(self) -> int:
        return self._extent(0)

    def height(self) -> int:
        return self._extent(1)

    def channels(self) -> int:
        return self._extent(2)
