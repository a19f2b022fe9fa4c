"""Writes the host's formulas and checks as the body of a C function that has a `call`."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from pipe.analysis.arguments import Key
from pipe.backends.opengl.atlas import TEXTURE_LIMIT
from pipe.backends.portable.emit import PortableWriter
from pipe.backends.rendering.expressions import UNARY, Expression, call, literal, pinned
from pipe.export.hosts.printer import HostFunction
from pipe.export.interface import MEMBERS, Interface
from pipe.export.text import c_string
from pipe.ir.node import Node, const
from pipe.ir.ops import Op
from pipe.ir.types import F16, F32, I64, U64, Type
from pipe.lower.legalize import legalizer


def _size(value: Node) -> int:
    return int(max(map(abs, value.range)))


class CFunction(PortableWriter, HostFunction):
    def __init__(self, interface: Interface, number: Callable[[Key], str] = str) -> None:
        """`number` spells a number that the host program sets."""
        super().__init__()
        self._interface, self._own_number = interface, number
        self._legal = legalizer({}, strict=True)

    def compute(self, value: Node) -> Expression:
        return self._value(self._legal(value))

    def function(self, header: str, result: str) -> str:
        return "\n".join([f"static {header}", "{", *self.code.lines(), f"    return {result};", "}"])

    def procedure(self, name: str) -> str:
        return self.function(f"pipe_status {name}(struct call *call)", "PIPE_OK")

    def predicate(self, name: str) -> str:
        return self.function(f"bool {name}(const struct call *call)", "true")

    def constant(self, value: float, type: Type) -> str:
        """Spells a constant. A Float(16) is spelled as a float, not as its bits."""
        return str(self._constant(F32 if type is F16 else type, value))

    def type_name(self, type: Type) -> str:
        return self._type(type)

    def _failure(self, kind: str, message: Sequence[str | Node]) -> str:
        texts, values = zip(*map(self._printed, message))
        given = ", ".join([c_string("".join(texts)), *filter(None, values)])
        return f"return fail(call->context, PIPE_ERROR_{kind.upper()}, {given});"

    def _printed(self, part: str | Node) -> tuple[str, str]:
        """Returns the piece of a `printf` format for one part of a message, and its argument if any."""
        if isinstance(part, str):
            return part.replace("%", "%%"), ""
        if part.type.is_float():
            return "%g", f"half_to_float({self(part)})" if part.type is F16 else self(part)
        if part.type is U64:
            return "%llu", f"(unsigned long long){self(part, UNARY)}"
        return "%lld", f"(long long){self(part, UNARY)}"

    def _number(self, key: Key, type: Type) -> tuple[str, str]:
        """Returns the C expression for a Param or an array's number, and a label for its variable."""
        if key[0] == "param":
            field = f"call->params.{self._interface.fields[key[1]]}"
            return f"float_to_half({field})" if type is F16 else field, f"{key[1][:24]} param"
        array = self._interface.array_of(key)
        place = f"call->array[{self._interface.arrays.index(array)}]"
        if key[0] == "offset":
            return f"{place}.offset", f"{array.name[:24]} offset"
        return f"{place}.dim[{key[-1]}].{MEMBERS[key[0]]}", f"{array.name[:24]} {MEMBERS[key[0]]}{key[-1]}"

    def _write(self, value: Node, args: list[Expression]) -> Expression:
        if value.op != Op.ARG:
            return super()._write(value, args)
        if value.attr[0] == "is_resident":
            return call("is_resident", literal("call"), literal(str(value.attr[1])))
        if value is TEXTURE_LIMIT:
            return literal("call->context->device->limit")
        if value.attr[0] not in ("param", *MEMBERS):
            return literal(self._own_number(value.attr))
        place, label = self._number(value.attr, value.type)
        return pinned(self.code.define(self._type(value.type), literal(place), lambda: label))

    def _expression(self, value: Node, args: list[Expression]) -> Expression:
        """Saturates sums and products of indices, which here are unchecked and may overflow 64 bits."""
        if value.type.kind == "index" and value.op == Op.MUL and _size(value) > I64.high:
            return call("times_by", *args)
        if value.op == Op.SUM:
            factors, constant = value.attr
            if sum(abs(f) * _size(atom) for f, atom in zip(factors, value.args)) + abs(constant) >= I64.high:
                terms = [
                    a if f == 1 else call("times_by", self._value(const(f)), a) for f, a in zip(factors, args)
                ]
                total, *others = terms + [self._value(const(constant))] * bool(constant)
                for term in others:
                    total = call("plus", total, term)
                return total
        return super()._expression(value, args)
