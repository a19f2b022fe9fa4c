"""Lets operators and functions take whole images, and work on them point by point."""

from __future__ import annotations

import operator
import typing
from collections.abc import Callable
from functools import wraps
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from pipe.errors import DefinitionError
from pipe.lang.expr import Expr, number

if TYPE_CHECKING:
    from pipe.lang.func import Func

F = TypeVar("F", bound=Callable[..., Any])

_UFUNCS: dict[np.ufunc, Callable[[Any, Any], Any]] = {
    np.add: operator.add,
    np.subtract: operator.sub,
    np.multiply: operator.mul,
    np.true_divide: operator.truediv,
    np.floor_divide: operator.floordiv,
    np.remainder: operator.mod,
    np.power: operator.pow,
    np.bitwise_and: operator.and_,
    np.bitwise_or: operator.or_,
    np.bitwise_xor: operator.xor,
    np.less: operator.lt,
    np.less_equal: operator.le,
    np.greater: operator.gt,
    np.greater_equal: operator.ge,
}
"""What NumPy calls for an operator that has an array on its left."""
_ORDERINGS = (operator.lt, operator.le, operator.gt, operator.ge)


def _at_every_point(function: Callable[..., Any], *operands: Any) -> Func:
    from pipe.lang.images import at_every_point  # It needs Func, which needs this module.

    result = at_every_point(function, *operands)
    result._truth = None if function in _ORDERINGS else True
    return result


def pointwise(function: F) -> F:
    """Extends a function of Exprs, so that it gives a Func if any argument is a whole image."""

    @wraps(function)
    def extended(*args: Any, **named: Any) -> Any:
        for arg in args:
            if isinstance(arg, WholeImage) and not named:
                return _at_every_point(function, *args)
        return function(*args, **named)

    return typing.cast(F, extended)


def _binary(op: Callable[[Any, Any], Any], swapped: bool = False) -> Callable[[Any, Any], Func]:
    def method(self: Any, other: Any) -> Func:
        return _at_every_point(op, other, self) if swapped else _at_every_point(op, self, other)

    return method


def _both_ways(op: Callable[[Any, Any], Any]) -> tuple[Callable[[Any, Any], Func], ...]:
    return _binary(op), _binary(op, swapped=True)


class WholeImage:
    """The operators of Funcs, ImageParams and Buffers. Each gives a Func with its operands' bounds."""

    _is_whole_image = True
    _truth: bool | None = True
    """What `if` makes of it. A comparison of pixels has no answer."""

    __add__, __radd__ = _both_ways(operator.add)
    __sub__, __rsub__ = _both_ways(operator.sub)
    __mul__, __rmul__ = _both_ways(operator.mul)
    __truediv__, __rtruediv__ = _both_ways(operator.truediv)
    __floordiv__, __rfloordiv__ = _both_ways(operator.floordiv)
    __mod__, __rmod__ = _both_ways(operator.mod)
    __pow__, __rpow__ = _both_ways(operator.pow)
    __and__, __rand__ = _both_ways(operator.and_)
    __or__, __ror__ = _both_ways(operator.or_)
    __xor__, __rxor__ = _both_ways(operator.xor)
    __lshift__, __rlshift__ = _both_ways(operator.lshift)
    __rshift__, __rrshift__ = _both_ways(operator.rshift)
    __lt__, __le__, __gt__, __ge__ = map(_binary, _ORDERINGS)
    __hash__ = object.__hash__

    def __neg__(self) -> Func:
        return _at_every_point(operator.neg, self)

    def __invert__(self) -> Func:
        return _at_every_point(operator.invert, self)

    def __abs__(self) -> Func:
        return _at_every_point(operator.abs, self)

    def __eq__(self, other: Any) -> Any:
        return self._equality(operator.eq, other, self is other)

    def __ne__(self, other: Any) -> Any:
        return self._equality(operator.ne, other, self is not other)

    def _equality(self, op: Callable[[Any, Any], Any], other: Any, truth: bool) -> Any:
        """Compares pixels. Its truth is that of the objects' identity, so that `f in funcs` works."""
        if not isinstance(other, WholeImage | Expr | np.ndarray) and number(other) is None:
            return NotImplemented
        try:
            result = _at_every_point(op, self, other)
        except DefinitionError:
            if isinstance(other, WholeImage):
                return truth
            raise
        result._truth = truth
        return result

    def __bool__(self) -> bool:
        if self._truth is None:
            raise DefinitionError(
                "a comparison of images has a value at each point, not one for `if`; use pipe.select, "
                "or np.all(...) or np.any(...) to compute it"
            )
        return self._truth

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **named: Any) -> Any:
        """`array - f` gives a Func, as `f - array` does. NumPy's other functions compute the image first."""
        if ufunc in _UFUNCS and method == "__call__" and not named:
            return _at_every_point(_UFUNCS[ufunc], *inputs)
        if not all(hasattr(each, "__array__") for each in inputs if isinstance(each, WholeImage)):
            return NotImplemented
        if any(isinstance(each, WholeImage) for each in named.get("out", ())):
            return NotImplemented
        arrays = (np.asarray(each) if isinstance(each, WholeImage) else each for each in inputs)
        return getattr(ufunc, method)(*arrays, **named)
