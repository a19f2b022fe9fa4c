"""What the dialects of C have in common: types, constants, arithmetic, loops and stores."""

from __future__ import annotations

import math
from abc import abstractmethod

import numpy as np

from pipe.backends.rendering import host_values
from pipe.backends.rendering.expressions import (
    Assigned,
    Conversion,
    Expression,
    call,
    infix,
    literal,
    pinned,
    prefix,
    ternary,
)
from pipe.backends.rendering.names import Namer
from pipe.backends.rendering.writer import Writer, binary
from pipe.ir.linear import split_constant
from pipe.ir.node import TRUE, Node, is_const
from pipe.ir.ops import COMPARISONS, Op
from pipe.ir.printer import number_text
from pipe.ir.ranges import never_wraps
from pipe.ir.types import F16, F64, I32, I64, U8, U16, U32, U64, Type, with_lanes
from pipe.lower.program import Buffer, For, Kernel, Store

MATH_FUNCTIONS = {
    **{Op.ABS: "fabs", Op.FLOOR: "floor", Op.CEIL: "ceil", Op.ROUND: "rint", Op.TRUNC: "trunc"},
    **{Op.SQRT: "sqrt", Op.FMA: "fma", Op.HYPOT: "hypot", Op.EXP: "exp", Op.LOG: "log", Op.POW: "pow"},
    **{Op.SIN: "sin", Op.COS: "cos", Op.TAN: "tan", Op.SINH: "sinh", Op.COSH: "cosh", Op.TANH: "tanh"},
    **{Op.ASIN: "asin", Op.ACOS: "acos", Op.ATAN: "atan", Op.ATAN2: "atan2"},
    **{Op.EXP2: "exp2", Op.LOG2: "log2", Op.CBRT: "cbrt"},
    **{Op.FAST_EXP: "exp", Op.FAST_LOG: "log", Op.FAST_POW: "pow"},
}
"""The function of C's <math.h> for each op on floats that has no operator."""
_MAY_OVERFLOW = (Op.ADD, Op.SUB, Op.MUL, Op.NEG, Op.SHL)


def argument_type(type: Type, wide: bool) -> Type:
    """Returns the type in which the host passes a value. `wide` says that indices have 64 bits."""
    return U8 if type.is_bool() else (I64 if wide else I32) if type.kind == "index" else type


def scalar_arguments(kernel: Kernel) -> list[tuple[Node, Node]]:
    """Lists a kernel's Params and then its hoisted values, each with its formula."""
    return [*((param, param) for param in kernel.params), *kernel.fixed]


class CWriter(Writer):
    """Writes a dialect of C. A subclass spells its integer types and its functions."""

    _LONG: str
    """The suffix of a 64-bit constant."""

    def __init__(self, wide: bool) -> None:
        super().__init__(Namer("c"), "const ")
        self._wide = wide
        self._types: dict[Type, str] = {}

    @abstractmethod
    def _integer(self, type: Type) -> str:
        """Spells an integer type."""

    @abstractmethod
    def _call(self, value: Node, args: list[Expression]) -> Expression:
        """Spells an op that C has no operator for. The result must have the C type of `value`."""

    def _type(self, type: Type) -> str:
        """Spells a type. A Bool is held in a byte, and a Float(16) as its bits."""
        if type not in self._types:
            scalar = argument_type(with_lanes(type, 1), self._wide)
            scalar = U16 if scalar is F16 else scalar
            name = {32: "float", 64: "double"}[scalar.width] if scalar.is_float() else self._integer(scalar)
            self._types[type] = name + (str(type.lanes) if type.lanes > 1 else "")
        return self._types[type]

    def _cast(self, type: Type, operand: Expression) -> Expression:
        return Conversion(self._type(type), operand)

    def _converted(self, type: Type, result: Expression) -> Expression:
        """Converts a result to a type, as assigning it to a variable of that type would."""
        return Conversion(self._type(type), result, implicit=True)

    def _constant(self, type: Type, value: float) -> Expression:
        if type.kind == "index":
            # Only a comparison can need more bits than there are, and the nearest value decides it alike.
            type = argument_type(type, self._wide)
            value = min(max(value, type.low), type.high)
        if type.width < 32:
            return self._converted(
                type, literal(str(np.float16(value).view(np.uint16) if type is F16 else value))
            )
        if type.is_float() and not math.isfinite(value):
            word = "NAN" if math.isnan(value) else "-INFINITY" if value < 0 else "INFINITY"
            return self._cast(type, Expression(f"({word})"))
        if type.is_float():
            return literal(number_text(value, type) + "f" * (type is not F64))
        suffix = "u" * type.is_uint() + self._LONG * (type.width == 64)
        is_lowest = value == type.low and value  # Its magnitude does not fit the type.
        return infix(literal(f"{value + 1}{suffix}"), "-", "1") if is_lowest else literal(f"{value}{suffix}")

    def _write(self, value: Node, args: list[Expression]) -> Expression:
        if value.op == Op.CONST:
            return self._constant(value.type, value.attr)
        if value.op in (Op.VAR, Op.ARG):
            return self._names[value.attr]
        return self._temporary(self._type(value.type), value, self._expression(value, args))

    def _expression(self, value: Node, args: list[Expression]) -> Expression:
        """Spells one op. The result has the C type of `value`, except that a Bool may be an `int`."""
        op, type, operand = value.op, value.type, value.args[-1].type
        if op == Op.LOAD:
            return self._element(value.ref, value.args[0], type, "const ")
        if op == Op.SUM:
            result = self._sum(value, args, *value.attr)
            is_long = not self._wide and max(map(abs, (*value.attr[0], value.attr[1]))) > I32.high
            return self._converted(type, result) if is_long else result
        if op == Op.CAST:
            if F16 in (type, operand):
                return call("float_to_half" if type is F16 else "half_to_float", args[0])
            return self._cast(type, args[0])
        if not op.info.infix and op not in (Op.SELECT, Op.NOT, Op.NEG):
            return self._call(value, args)
        if operand.width < 32 and operand is not F16:  # C promotes these to `int`, so constants need no cast.
            args = [literal(str(arg.attr)) if is_const(arg) else code for arg, code in zip(value.args, args)]
        if op in COMPARISONS:
            return binary(value, args)
        if type.is_float():
            return self._float_operation(value, args)
        if op in (Op.DIV, Op.MOD) or (
            op in _MAY_OVERFLOW and not (never_wraps(value) and (op != Op.SHL or value.args[0].range[0] >= 0))
        ):
            return self._unsigned_operation(value, args)
        result = self._operation(value, args)
        is_promoted = type.width < 32 and not (type.is_bool() and op not in _MAY_OVERFLOW)
        return self._converted(type, result) if is_promoted else result

    def _operation(self, value: Node, args: list[Expression]) -> Expression:
        """Spells an op that C has an operator for, with no conversions."""
        match value.op:
            case Op.SELECT:
                return ternary(*args)
            case Op.NOT:
                return prefix("!" if value.type.is_bool() else "~", args[0])
            case Op.NEG:
                return prefix("-", args[0]) if value.type.is_float() else infix(literal("0"), "-", args[0])
        return binary(value, args)

    def _float_operation(self, value: Node, args: list[Expression]) -> Expression:
        result = self._operation(value, args)
        return self._converted(F16, result) if value.type is F16 else result

    def _unsigned_operation(self, value: Node, args: list[Expression]) -> Expression:
        """Computes in an unsigned type, as signed overflow is undefined and narrow operands turn signed."""
        held = argument_type(value.type, self._wide)
        wrapping = U64 if held.width == 64 else U32
        if held is wrapping:
            return self._operation(value, args)
        operands = [
            self._constant(wrapping, arg.attr)
            if is_const(arg) and 0 <= arg.attr <= I32.high
            else self._cast(wrapping, code)
            for arg, code in zip(value.args, args)
        ]
        back = self._type(wrapping) if held.width == wrapping.width else ""
        return Conversion(self._type(held), self._operation(value, operands), implicit=True, back=back)

    def _index(self, buffer: Buffer, index: Node) -> Expression:
        """Computes an index. It is named for the buffer, and so is the part that its neighbours share."""
        found = self._value_as(index, f"{buffer.name} index")
        if index.op == Op.SUM and (base := split_constant(index)[0]).op == Op.SUM:
            self._value_as(base, f"{buffer.name} index")
        return found

    def _element(self, buffer: Buffer, index: Node, type: Type, qualifier: str = "") -> Expression:
        """Spells the memory at an index. `qualifier` goes on the pointer, if the type needs a cast of it."""
        return Expression("{}[{}]", (self._names[buffer], self._index(buffer, index)))

    def _scalar_declarations(self, kernel: Kernel) -> list[tuple[str, str]]:
        """Names a kernel's scalar arguments, and gives the declaration and the explanation of each."""
        return [
            (
                f"const {self._type(scalar.type)} {self._declare(scalar.attr, host_values.label(formula))}",
                host_values.explanation(formula),
            )
            for scalar, formula in scalar_arguments(kernel)
        ]

    def _loop(self, loop: For) -> None:
        extent, name = pinned(self._extent(loop)), self._counter(loop)
        test = infix(literal(name), "<", extent)
        with self._braces(f"for ({self._type(loop.var.type)} {name} = 0; {{}}; {name}++)", test):
            self._block(loop.body)

    def _store(self, store: Store) -> None:
        type = store.value.type
        value = self._value_as(store.value, f"{store.buffer.name} value")
        place = self._element(store.buffer, store.coords[0], type)
        guard = Expression("")
        if store.predicate is not TRUE:
            guard = Expression("if ({}) ", [self._value(store.predicate)])
            value = pinned(value)  # Its loads stay out of the branch.
        self._assign(store, guard, place, value)
        self._value.forget({store.buffer})

    def _assign(self, store: Store, guard: Expression, place: Expression, value: Expression) -> None:
        """Writes the statement of a store. `guard` is its `if`, or is empty."""
        self.code.statement("{}{} = {};", guard, place, Assigned(self._type(store.buffer.type), value))
