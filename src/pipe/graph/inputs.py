"""What a pipeline takes: images and scalar parameters."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from pipe.errors import InputError
from pipe.ir.node import Node, node
from pipe.ir.ops import Op
from pipe.ir.ranges import Range
from pipe.ir.semantics import Array
from pipe.ir.types import BOOL, I32, Type

if TYPE_CHECKING:
    from pipe.graph.stage import Stage

Axes = Literal["image", "reversed"]
"""The order of an array's axes: `(H, W, C)`, or a Func's dimensions from last to first."""

_serials = itertools.count()

AXES_ARE_REVERSED = node(Op.AXES_ARE_REVERSED, BOOL)
"""Whether the pipeline is compiled with `axes="reversed"`. A snapshot makes it a constant."""


def next_serial() -> int:
    """Gives a new number, larger than all before, to record the order in which things were made."""
    return next(_serials)


@dataclass(eq=False)
class Parameter:
    """The data behind a Param."""

    name: str
    type: Type
    default: Any = None
    min: Any = None
    max: Any = None
    estimate: Any = None
    named: bool = True
    """False if the user gave no name, so that another may be chosen."""

    @property
    def typical(self) -> Any:
        """The value to schedule for."""
        guess = 1.0 if self.type.is_float() else min(8, self.type.high)
        value = next(value for value in (self.estimate, self.default, guess) if value is not None)
        value = value if self.min is None else max(value, self.min)
        return value if self.max is None else min(value, self.max)


@dataclass(eq=False)
class Image:
    """The data behind an ImageParam or a constant Buffer."""

    name: str
    type: Type
    dimensions: int
    axes: str | None = None
    named: bool = True
    data: Array | None = None
    """The pixels of a constant image."""
    default: Any = None
    """The array that `ImageParam.set` gave."""
    bounds: dict[int, tuple[Node, Node]] = field(default_factory=dict)
    """The promised min and extent, by dimension."""
    strides: dict[int, int] = field(default_factory=dict)
    estimates: dict[int, tuple[int, int]] = field(default_factory=dict)
    wrappers: dict[Stage | None, Stage] = field(default_factory=dict)
    hints: tuple[str, ...] = ()
    """The text of each directive that had no effect, with the reason."""
    measured: bool = False
    """Whether a 3-D constant image's extents were read, in image order, before its `axes` was known."""
    is_operand: bool = False
    """Whether it is an array that was given to a filter or an operator, which `realize` makes an input."""
    serial: int = field(default_factory=next_serial)

    @property
    def types(self) -> tuple[Type, ...]:
        return (self.type,)

    @cached_property
    def limits(self) -> Range | None:
        """The range of a constant image's values."""
        if self.data is None or not self.data.size or not np.isfinite(self.data).all():
            return None
        return self.data.min().item() + 0, self.data.max().item() + 0

    def measure(self, part: str, dimension: int) -> int:
        """Gives the "min", the "extent" or the "stride" of a dimension of a constant image, as a number."""
        assert self.data is not None
        self.measured = self.axes is None and self.dimensions >= 3
        axis = array_axes(self.dimensions, self.axes or "image")[dimension]
        numbers = {
            "min": 0,
            "extent": self.data.shape[axis],
            "stride": self.data.strides[axis] // self.data.itemsize,
        }
        return int(numbers[part])

    def size(self, part: str, dimension: int) -> Node:
        """Gives the node for the "min", the "extent" or the "stride" of a dimension."""
        return node(Op.SIZE, I32, attr=(part, dimension), ref=self)


def check_axes(axes: str) -> str:
    if axes not in ("image", "reversed"):
        raise InputError(f'axes must be "image" or "reversed", not {axes!r}')
    return axes


def array_axes(dimensions: int, axes: str) -> tuple[int, ...]:
    """Gives, for each dimension of a Func, the axis of the NumPy array that holds it."""
    backwards = tuple(reversed(range(dimensions)))
    if axes == "reversed" or dimensions < 3:
        return backwards
    return (dimensions - 2, dimensions - 3, dimensions - 1, *backwards[3:])
