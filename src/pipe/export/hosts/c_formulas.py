"""Writes the host's formulas and checks as the body of a C function that has a `call`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from pipe.analysis.arguments import Key
from pipe.analysis.checks import Check
from pipe.backends.opengl.atlas import TEXTURE_LIMIT
from pipe.backends.portable.emit import PortableWriter
from pipe.backends.rendering.expressions import UNARY, Expression, call, literal, pinned
from pipe.backends.rendering.values import Values
from pipe.export.interface import MEMBERS, Interface
from pipe.export.manifest import ERRORS
from pipe.export.text import c_string
from pipe.ir.node import Node, const
from pipe.ir.ops import Op
from pipe.ir.types import F16, F32, I64, U64, Type


def _size(value: Node) -> int:
    return int(max(map(abs, value.range)))


class Formulas(PortableWriter):
    def __init__(self, interface: Interface, number: Callable[[Key], str] = str) -> None:
        """`number` spells a number that the host program sets."""
        super().__init__()
        self._interface, self._own_number = interface, number

    def __call__(self, value: Node) -> str:
        """Writes whatever a value needs, and gives it as an expression."""
        return self.expression(value)

    def operand(self, value: Node) -> str:
        """Likewise, for use after `!` or a cast."""
        return self.expression(value, UNARY)

    def prepare(self, values: Sequence[Node]) -> None:
        for value in values:
            self._value(self._legal(value))

    def line(self, text: str = "") -> None:
        for part in text.split("\n"):
            self.code.statement(part)

    @contextmanager
    def braces(self, header: str) -> Iterator[None]:
        with self.code.block(header):
            yield
        self.forget()

    def forget(self) -> None:
        self._value = Values(self._write)

    def function(self, header: str, result: str) -> str:
        return "\n".join([f"static {header}", "{", *self.code.lines(), f"    return {result};", "}"])

    def procedure(self, name: str) -> str:
        return self.function(f"pipe_status {name}(struct call *call)", "PIPE_OK")

    def predicate(self, name: str) -> str:
        return self.function(f"bool {name}(const struct call *call)", "true")

    def constant(self, value: float, type: Type) -> str:
        """With a Float(16) as a float."""
        return str(self._constant(F32 if type is F16 else type, value))

    def type_name(self, type: Type) -> str:
        return self._type(type)

    def enforce(self, checks: Sequence[Check]) -> None:
        for check in checks:
            with self._braces(f"if (!{self.operand(check.holds)})"):
                parts = [self._printed(part) for part in check.message]
                values = [value for _, value in parts if value]
                given = ", ".join([c_string("".join(text for text, _ in parts)), *values])
                self.line(f"return fail(call->context, PIPE_ERROR_{ERRORS[check.error].upper()}, {given});")

    def _printed(self, part: str | Node) -> tuple[str, str]:
        """A piece of a format, and its argument."""
        if isinstance(part, str):
            return part.replace("%", "%%"), ""
        if part.type.is_float():
            return "%g", f"half_to_float({self(part)})" if part.type is F16 else self(part)
        if part.type is U64:
            return "%llu", f"(unsigned long long){self.operand(part)}"
        return "%lld", f"(long long){self.operand(part)}"

    def _number(self, key: Key, type: Type) -> tuple[str, str]:
        """Where the call keeps a number, and a label for it."""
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
        """Unlike a kernel's, these indices have passed no check, and may be too large for 64 bits."""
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
