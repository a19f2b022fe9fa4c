"""pipe's Vars, Funcs, RDoms, inputs and edge rules, on Halide. Each keeps its Halide object in `.halide`."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from types import SimpleNamespace
from typing import Any

import halide as hl
import numpy as np

from .expr import Expr, Tuple, as_expr, as_type, constant, uses_of

__all__ = [
    "BoundaryConditions",
    "Buffer",
    "Func",
    "ImageParam",
    "Param",
    "RDom",
    "RVar",
    "Var",
    "constant_params",
    "funcs",
    "vars",
]

_DIRECTIVES = """
    split reorder fuse tile vectorize unroll parallel compute_root compute_inline compute_at store_root
    store_at store_in reorder_storage fold_storage in_ update rfactor atomic gpu_blocks gpu_threads gpu_tile
    glsl set_estimate set_estimates
"""

_serials = itertools.count()
_constant = ContextVar("constant", default=False)


@contextmanager
def constant_params() -> Iterator[None]:
    """Make a constant of each Param that has a default, as pipe may when it specialises a call."""
    token = _constant.set(True)
    try:
        yield
    finally:
        _constant.reset(token)


def _plain(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9]", lambda match: f"_{ord(match[0]):x}_", name)


def _unique(name: str) -> str:
    """Halide gives wrong values when a Func is named like an input."""
    return f"n{next(_serials)}_{_plain(name)}"


def _indices(key: Any) -> list[Expr]:
    given = key if isinstance(key, tuple | list) else [key]
    return [as_expr(index) for index in given]


def _coordinates(indices: Sequence[Expr]) -> list[hl.Expr]:
    return [hl.cast(hl.Int(32), index.index) for index in indices]


def _ranges(bounds: Sequence[tuple[Any, Any]]) -> tuple[list[hl.Range], frozenset[Any]]:
    pairs = [[] if pair[0] is None else _indices(pair) for pair in bounds]  # Halide's Range() is unbounded
    return [hl.Range(*_coordinates(pair)) for pair in pairs], uses_of(*itertools.chain(*pairs))


def halide_order(array: np.ndarray, rank: int, axes: str) -> np.ndarray:
    """A view of one of pipe's arrays whose axes are the Func's dimensions, last first."""
    if axes == "reversed" or rank < 3:
        return array
    return np.moveaxis(array if array.ndim == rank else array[..., None], -1, -3)


def halide_buffer(array: np.ndarray, name: str = "") -> hl.Buffer:
    """Halide knows 64-bit integers only by the format letters of `long long`."""
    return hl.Buffer(array.view({np.int64: "q", np.uint64: "Q"}.get(array.dtype.type, array.dtype)), name)


class Var(Expr):
    def __init__(self, name: str | None = None) -> None:
        self._name = _unique("v") if name is None else name
        self.halide = hl.Var(_plain(self._name))
        super().__init__(hl.Expr(self.halide))

    def name(self) -> str:
        return self._name


class RVar(Expr):
    def __init__(self, halide: hl.RVar, domain: RDom) -> None:
        self.halide = halide
        super().__init__(hl.Expr(halide), uses=frozenset([domain]))


class RDom(Expr):
    def __init__(self, region: Any, name: str = "r") -> None:
        ranges, self.needs = _ranges(region.region() if isinstance(region, _Image) else region)
        self.halide = hl.RDom(ranges, _unique(name))
        self._rvars = [RVar(self.halide[i], self) for i in range(len(ranges))]
        for axis, rvar in zip("xyzw", self._rvars):
            setattr(self, axis, rvar)
        super().__init__(self._rvars[0].value, uses=frozenset([self]))

    def __getitem__(self, dimension: int) -> RVar:
        return self._rvars[dimension]

    def dimensions(self) -> int:
        return len(self._rvars)

    def where(self, condition: Expr) -> None:
        self.halide.where(condition.value)
        self.needs |= condition.uses


class InlineReduction:
    """Stands for the Func that Halide makes for `sum` and its like, so that a schedule can find it."""

    needs: frozenset[Any] = frozenset()

    def __init__(self) -> None:
        self.serial = next(_serials)
        self.halide_name = _unique("reduction")


class Param(Expr):
    needs: frozenset[Any] = frozenset()

    def __init__(self, kind: Any, name: str = "p", value: Any = None) -> None:
        self._name, self.serial, self.given = name, next(_serials), value
        self.halide = hl.Param(as_type(kind), _unique(name))
        if _constant.get() and value is not None:
            super().__init__(constant(value, as_type(kind)))
        else:
            super().__init__(hl.Expr(self.halide), uses=frozenset([self]))

    def name(self) -> str:
        return self._name

    def set(self, value: Any) -> None:
        self.given = value

    def set_range(self, low: Any, high: Any) -> None:
        self.halide.set_range(as_expr(low, self.type()).value, as_expr(high, self.type()).value)

    def set_estimate(self, value: Any) -> None:
        pass


class _Image:
    halide: Any
    promised_extents: Mapping[int, Any] = {}
    needs: frozenset[Any] = frozenset()

    def __getitem__(self, key: Any) -> Expr:
        indices = _indices(key)
        return Expr(self.halide[_coordinates(indices)], uses=uses_of(*indices) | {self})

    def type(self) -> hl.Type:
        return self.halide.type()

    def dimensions(self) -> int:
        return self.halide.dimensions()

    def extent(self, dimension: int) -> Expr:
        return Expr(as_expr(self.halide.dim(dimension).extent()).value, uses=frozenset([self]))

    def region(self) -> list[tuple[int, Expr]]:
        return [(0, self.extent(i)) for i in range(self.dimensions())]

    def width(self) -> Expr:
        return self.extent(0)

    def height(self) -> Expr:
        return self.extent(1)

    def channels(self) -> Expr:
        return self.extent(2)

    def dim(self, dimension: int) -> SimpleNamespace:
        """Promises about an input change no value. Halide sees a dense copy, so only extents are kept."""

        def set_bounds(_: Any, extent: Any) -> SimpleNamespace:
            self.promised_extents = {**self.promised_extents, dimension: extent}
            return dim

        dim = SimpleNamespace(min=lambda: as_expr(0), extent=lambda: self.extent(dimension), dim=self.dim)
        dim.max = lambda: dim.extent() - 1
        dim.set_bounds = set_bounds
        dim.set_stride = dim.set_estimate = lambda *_: dim
        return dim


class ImageParam(_Image):
    def __init__(self, kind: Any, rank: int, name: str = "image", *, axes: str | None = None) -> None:
        self._name, self.serial, self.axes, self.given = name, next(_serials), axes, None
        self.halide = hl.ImageParam(as_type(kind), rank, _unique(name))
        for dimension in range(rank):
            self.halide.dim(dimension).set_min(0)

    def name(self) -> str:
        return self._name

    def set(self, array: Any) -> None:
        self.given = array

    def set_estimates(self, region: Any) -> None:
        pass


class Buffer(_Image):
    def __init__(self, array: Any, name: str = "table", *, axes: str = "image") -> None:
        array = np.asarray(array)
        self._memory = halide_order(array, array.ndim, axes).copy()
        self.halide = halide_buffer(self._memory, _unique(name))


class _Undefined:
    """What `f[x]` gives before f has a definition, so that `f[x] += ...` can supply the first one."""

    def __init__(self, func: Func, indices: Sequence[Expr]) -> None:
        self._func, self._indices = func, indices

    def _starting_from(self, identity: int, like: Any) -> Expr:
        pure = [index if isinstance(index, Var) else Var() for index in self._indices]
        self._func[pure] = as_expr(identity, as_expr(like).type())
        return self._func[self._indices]

    def __iadd__(self, value: Any) -> Expr:
        return self._starting_from(0, value) + value

    def __isub__(self, value: Any) -> Expr:
        return self._starting_from(0, value) - value

    def __imul__(self, value: Any) -> Expr:
        return self._starting_from(1, value) * value

    def __itruediv__(self, value: Any) -> Expr:
        return self._starting_from(1, value) / value


class Func:
    def __init__(self, name: str = "f") -> None:
        self._name, self.serial = name, next(_serials)
        self.halide = hl.Func(_unique(name))
        self.needs: frozenset[Any] = frozenset()
        self.bounds: dict[str, list[Expr]] = {}  # (min, extent), by the name of Halide's Var

    def __getitem__(self, key: Any) -> Any:
        indices = _indices(key)
        if not self.halide.defined():
            return _Undefined(self, indices)
        call, uses = self.halide[_coordinates(indices)], uses_of(*indices) | {self}
        if self.halide.outputs() == 1:
            return Expr(hl.Expr(call), uses=uses)
        return Tuple([Expr(hl.Expr(call[i]), uses=uses) for i in range(self.halide.outputs())])

    def __setitem__(self, key: Any, value: Any) -> None:
        indices, given = _indices(key), value if isinstance(value, tuple | list) else [value]
        kinds = self.types() if self.halide.defined() else [None] * len(given)
        values = [as_expr(element, kind) for element, kind in zip(given, kinds, strict=True)]
        self.halide[_coordinates(indices)] = hl.Tuple([element.value for element in values])
        self.needs |= uses_of(*indices, *values)

    def __getattr__(self, name: str) -> Callable[..., Func]:
        if name not in _DIRECTIVES.split():
            raise AttributeError(name)
        return lambda *arguments, **options: self

    def name(self) -> str:
        return self._name

    def type(self) -> hl.Type:
        return self.halide.type()

    def types(self) -> list[hl.Type]:
        return list(self.halide.types())

    def dimensions(self) -> int:
        return self.halide.dimensions()

    def bound(self, var: Var, low: Any, extent: Any) -> Func:
        self.bounds[var.halide.name()] = _indices((low, extent))
        self.needs |= uses_of(*self.bounds[var.halide.name()])
        return self

    def realize(self, size: Sequence[int] | None = None, target: Any = None) -> Any:
        from .executable import compile  # which imports this module

        return compile(self, compute_root=True)(size=size)


def vars(names: str) -> tuple[Var, ...]:
    return tuple(map(Var, names.split()))


def funcs(names: str) -> tuple[Func, ...]:
    return tuple(map(Func, names.split()))


def _with_edges(rule: str, source: Any, bounds: Any = None, *exterior: Any) -> Func:
    pure = [Var(f"d{i}") for i in range(source.dimensions())]
    inner = source
    if isinstance(source, _Image):
        inner, bounds = Func("inside"), bounds or source.region()
        inner[pure] = source[pure]
    ranges, uses = _ranges(bounds)
    outside = [as_expr(value, source.type()) for value in exterior]
    result = Func(rule)
    result.halide = getattr(hl.BoundaryConditions, rule)(inner.halide, *(e.value for e in outside), ranges)
    result.needs = uses | uses_of(*outside) | {inner}
    return result


class BoundaryConditions:
    @staticmethod
    def constant_exterior(source: Any, value: Any, bounds: Any = None) -> Func:
        return _with_edges("constant_exterior", source, bounds, value)

    @staticmethod
    def repeat_edge(source: Any, bounds: Any = None) -> Func:
        return _with_edges("repeat_edge", source, bounds)

    @staticmethod
    def repeat_image(source: Any, bounds: Any = None) -> Func:
        return _with_edges("repeat_image", source, bounds)

    @staticmethod
    def mirror_image(source: Any, bounds: Any = None) -> Func:
        return _with_edges("mirror_image", source, bounds)

    @staticmethod
    def mirror_interior(source: Any, bounds: Any = None) -> Func:
        return _with_edges("mirror_interior", source, bounds)
