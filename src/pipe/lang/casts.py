"""Conversions between types."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from pipe.errors import DefinitionError
from pipe.ir import simplify, types
from pipe.ir.node import const, node
from pipe.ir.ops import Op
from pipe.ir.types import Type, as_type, short_name
from pipe.lang.expr import Expr, Value, converted, number, to_node
from pipe.lang.pointwise import pointwise


@pointwise
def cast(type: Any, value: Value) -> Expr:
    """Converts a value. Integers wrap. A float to an integer truncates and saturates, and NaN gives 0."""
    type, plain = as_type(type), number(value)
    if plain is None:
        return Expr._wrap(converted(to_node(value), type))
    if isinstance(plain, float) and not type.is_float():
        return Expr._wrap(simplify.cast(type, const(plain, types.F64)))
    return Expr._wrap(const(bool(plain) if type.is_bool() else plain, type))


@pointwise
def saturating_cast(type: Any, value: Value) -> Expr:
    """Converts a value, giving the nearest that the type holds."""
    type = as_type(type)
    source = const(value, types.F64) if isinstance(number(value), float) else to_node(value)
    if type.is_float():
        return cast(type, value)
    if not source.type.is_float() or type.is_bool():
        if source.type.high > type.high:
            source = node(Op.MIN, source.type, [source, const(type.high, source.type)])
        if source.type.low < type.low:
            source = node(Op.MAX, source.type, [source, const(type.low, source.type)])
    return Expr._wrap(converted(source, type))


@pointwise
def reinterpret(type: Any, value: Value) -> Expr:
    """The same bits as another type of the same width."""
    type, source = as_type(type), to_node(value)
    if type.width != source.type.width:
        raise DefinitionError(f"cannot reinterpret {source.type} as {type}: their widths differ; cast first")
    return Expr._of(Op.REINTERPRET, type, source)


def _shorthand(
    convert: Callable[[Type, Value], Expr], type: Type, suffix: str = ""
) -> Callable[[Value], Expr]:
    def shorthand(value: Value) -> Expr:
        return convert(type, value)

    shorthand.__name__ = shorthand.__qualname__ = short_name(type) + suffix
    shorthand.__doc__ = f"Short for `{convert.__name__}({type}, value)`."
    return shorthand


_INTEGERS = (types.U8, types.U16, types.U32, types.U64, types.I8, types.I16, types.I32, types.I64)
u8, u16, u32, u64, i8, i16, i32, i64 = (_shorthand(cast, type) for type in _INTEGERS)
f16, f32, f64 = (_shorthand(cast, type) for type in (types.F16, types.F32, types.F64))
u8_sat, u16_sat, u32_sat, u64_sat, i8_sat, i16_sat, i32_sat, i64_sat = (
    _shorthand(saturating_cast, type, "_sat") for type in _INTEGERS
)
