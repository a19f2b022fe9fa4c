"""The types of values."""

from __future__ import annotations

import math
from typing import Any, ClassVar, Literal

import numpy as np

from pipe.errors import DefinitionError

Kind = Literal["bool", "int", "uint", "float", "index"]
_WIDTHS = {
    "bool": (1,),
    "int": (8, 16, 32, 64),
    "uint": (8, 16, 32, 64),
    "float": (16, 32, 64),
    "index": (64,),
}
_NAMES = {"bool": "Bool", "int": "Int", "uint": "UInt", "float": "Float", "index": "Index"}


class TypeLimit:
    """An end of a type's range: a Python number that keeps that type in an expression."""

    type: Type


class _IntLimit(TypeLimit, int):
    pass


class _FloatLimit(TypeLimit, float):
    pass


class Type:
    """The type of a value. Make one with `Bool`, `Int`, `UInt` or `Float`. Equal types are one object."""

    __slots__ = ("dtype", "high", "kind", "lanes", "low", "width")
    _made: ClassVar[dict[tuple[str, int, int], Type]] = {}
    kind: Kind
    width: int
    lanes: int
    dtype: np.dtype[Any]
    low: Any
    high: Any

    def __new__(cls, kind: Kind, width: int, lanes: int = 1) -> Type:
        made = cls._made.get((kind, width, lanes))
        if made is not None:
            return made
        if width not in _WIDTHS[kind]:
            choices = ", ".join(map(str, _WIDTHS[kind]))
            raise DefinitionError(f"{_NAMES[kind]} has no width of {width!r} bits; use one of {choices}")
        self = super().__new__(cls)
        self.kind, self.width, self.lanes = kind, int(width), lanes
        self.dtype = np.dtype({"bool": "bool", "index": "int64"}.get(kind, f"{kind}{self.width}"))
        if kind == "float":
            self.low, self.high = -math.inf, math.inf
        elif kind in ("int", "index"):
            self.low, self.high = -(1 << self.width - 1), (1 << self.width - 1) - 1
        else:
            self.low, self.high = 0, (1 << self.width) - 1
        return cls._made.setdefault((kind, self.width, lanes), self)

    def bits(self) -> int:
        return self.width

    def bytes(self) -> int:
        return self.dtype.itemsize

    def with_bits(self, bits: int) -> Type:
        return Type("uint" if self.kind == "bool" and bits > 1 else self.kind, bits, self.lanes)

    def is_bool(self) -> bool:
        return self.kind == "bool"

    def is_int(self) -> bool:
        return self.kind in ("int", "index")

    def is_uint(self) -> bool:
        """True for Bool too, which is an unsigned integer of one bit."""
        return self.kind in ("uint", "bool")

    def is_float(self) -> bool:
        return self.kind == "float"

    def min(self) -> Any:
        """The lowest value, as a Python number: minus infinity for a float."""
        return self._limit(self.low)

    def max(self) -> Any:
        """The highest value, as a Python number: infinity for a float."""
        return self._limit(self.high)

    def _limit(self, value: Any) -> TypeLimit:
        limit = _FloatLimit(value) if self.is_float() else _IntLimit(value)
        limit.type = self
        return limit

    def __repr__(self) -> str:
        name = f"{_NAMES[self.kind]}({'' if self.kind in ('bool', 'index') else self.width})"
        return name if self.lanes == 1 else f"{name}x{self.lanes}"

    def __reduce__(self) -> tuple[Any, ...]:
        return Type, (self.kind, self.width, self.lanes)


def Bool() -> Type:
    return Type("bool", 1)


def Int(bits: int) -> Type:
    return Type("int", bits)


def UInt(bits: int) -> Type:
    return Type("uint", bits)


def Float(bits: int) -> Type:
    return Type("float", bits)


BOOL = Bool()
I8, I16, I32, I64 = map(Int, _WIDTHS["int"])
U8, U16, U32, U64 = map(UInt, _WIDTHS["uint"])
F16, F32, F64 = map(Float, _WIDTHS["float"])
INDEX = Type("index", 64)
"""Coordinates and addresses inside the compiler. Unlike `Int(32)` they never wrap, so algebra holds."""


def with_lanes(type: Type, lanes: int) -> Type:
    return Type(type.kind, type.width, lanes)


def unsigned(type: Type) -> Type:
    return Type("uint", type.width, type.lanes)


def signed(type: Type) -> Type:
    return Type("int", type.width, type.lanes)


def short_name(type: Type) -> str:
    """Gives a type's short name, such as `u8` or `f32`."""
    return type.kind if type.kind in ("bool", "index") else f"{type.kind[0]}{type.width}"


def numpy_dtype(value: Any) -> np.dtype[Any]:
    """Converts a Type, a PyTorch dtype, or anything that `np.dtype` takes."""
    if type(value).__module__ == "torch":
        value = str(value).removeprefix("torch.")
    return value.dtype if isinstance(value, Type) else np.dtype(value)


def as_type(value: Any) -> Type:
    """Converts a NumPy or PyTorch dtype to a Type. A Type is returned as it is."""
    if isinstance(value, Type):
        return value
    kinds: dict[str, Kind] = {"i": "int", "u": "uint", "f": "float"}
    try:
        dtype = None if value is None else numpy_dtype(value)
    except (TypeError, ValueError):
        dtype = None
    if dtype is None or dtype.kind not in "biuf":
        raise DefinitionError(
            f"{value!r} is not a type; use pipe.UInt(8), pipe.Float(32), np.uint8 or the like"
        )
    return BOOL if dtype.kind == "b" else Type(kinds[dtype.kind], dtype.itemsize * 8)
