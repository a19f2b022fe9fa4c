"""Halide's ways to speak of a call's arrays, above all of an output's, through `Func.output_buffer()`."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING

from pipe.errors import DefinitionError
from pipe.ir.node import node
from pipe.ir.ops import Op
from pipe.ir.types import I32, Type
from pipe.lang.expr import Expr, Value, is_absent, to_node, uses_an_output_size
from pipe.lang.halide.hints import Hinted, call_text, hint

if TYPE_CHECKING:
    from pipe.lang.func import Func
    from pipe.lang.inputs import Dimension


class HalideArray(Hinted):
    """The methods that Halide gives to the arrays of inputs and of outputs alike."""

    set_host_alignment = hint("set_host_alignment", "arrays of any alignment work")
    store_in = hint("store_in", "an array stays where the caller has it")

    @abstractmethod
    def dim(self, index: int) -> Dimension | OutputDimension: ...

    def left(self) -> Expr:
        return self.dim(0).min()

    def right(self) -> Expr:
        return self.dim(0).max()

    def top(self) -> Expr:
        return self.dim(1).min()

    def bottom(self) -> Expr:
        return self.dim(1).max()


class OutputDimension:
    """One dimension of an output's array."""

    def __init__(self, func: Func, index: int) -> None:
        if not 0 <= index < func.dimensions():
            raise DefinitionError(
                f"{func.name()!r} has {func.dimensions()} dimensions, so it has no dimension {index}"
            )
        self._func, self._index, self._var = func, index, func.args()[index]

    def _size(self, part: str) -> Expr:
        return Expr._wrap(node(Op.SIZE, I32, attr=(part, self._index), ref=self._func._stage))

    def min(self) -> Expr:
        bound = self._func._stage.bounds.get(self._index)
        return Expr._wrap(bound[0]) if bound else self._size("min")

    def extent(self) -> Expr:
        stage = self._func._stage
        extent = (
            stage.bounds[self._index][1] if self._index in stage.bounds else stage.extents.get(self._index)
        )
        return self._size("extent") if extent is None else Expr._wrap(extent)

    def max(self) -> Expr:
        return self.min() + self.extent() - 1

    def stride(self) -> Expr:
        return self._size("stride")

    def _unneeded(self, method: str, *args: Value | None) -> OutputDimension:
        call = call_text(method, *args)
        self._func._note(f".output_buffer().dim({self._index}){call}: every size and layout works")
        return self

    def set_bounds(self, min: Value, extent: Value) -> OutputDimension:
        """The same as the Func's `bound`. One that only aligns the array's own size is not needed."""
        if uses_an_output_size(to_node(min)) or uses_an_output_size(to_node(extent)):
            return self._unneeded("set_bounds", min, extent)
        self._func.bound(self._var, min, extent)
        return self

    def set_extent(self, extent: Value) -> OutputDimension:
        """The same as the Func's `bound_extent`."""
        if uses_an_output_size(to_node(extent)):
            return self._unneeded("set_extent", extent)
        self._func.bound_extent(self._var, extent)
        return self

    def set_min(self, min: Value) -> OutputDimension:
        """Has no effect: each call gives its own `origin`."""
        return self._unneeded("set_min", min)

    def set_stride(self, stride: Value | None) -> OutputDimension:
        """Has no effect: each layout gets its own code."""
        return self if is_absent(stride) else self._unneeded("set_stride", stride)

    def set_estimate(self, min: int, extent: int) -> OutputDimension:
        self._func.set_estimate(self._var, min, extent)
        return self

    def dim(self, index: int) -> OutputDimension:
        return OutputDimension(self._func, index)


class OutputBuffer(HalideArray):
    """The array that holds one value of an output."""

    def __init__(self, func: Func, type: Type) -> None:
        self._func, self._type = func, type

    def _note(self, call: str) -> None:
        self._func._note(f".output_buffer(){call}")

    def name(self) -> str:
        return self._func.name()

    def type(self) -> Type:
        return self._type

    def dimensions(self) -> int:
        return self._func.dimensions()

    def dim(self, index: int) -> OutputDimension:
        return OutputDimension(self._func, index)

    def width(self) -> Expr:
        return self.dim(0).extent()

    def height(self) -> Expr:
        return self.dim(1).extent()

    def channels(self) -> Expr:
        return self.dim(2).extent()

    def set_estimates(self, estimates: Sequence[tuple[int, int]]) -> OutputBuffer:
        self._func.set_estimates(estimates)
        return self
