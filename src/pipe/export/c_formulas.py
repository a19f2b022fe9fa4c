"""Writes the host's formulas and checks as the body of a C function that has a `call`."""

from __future__ import annotations

from collections.abc import Sequence

from pipe.analysis.arguments import Key
from pipe.analysis.checks import Check
from pipe.backends.portable.emit import PortableWriter
from pipe.export.interface import MEMBERS, Interface
from pipe.export.manifest import ERRORS
from pipe.export.text import c_string
from pipe.ir.node import Node, const
from pipe.ir.ops import Op
from pipe.ir.types import F16, F32, I64, U64, Type
from pipe.lower.legalize import legalizer


def _size(value: Node) -> int:
    return int(max(map(abs, value.range)))


class Formulas(PortableWriter):
    def __init__(self, interface: Interface) -> None:
        super().__init__()
        self._interface, self._legal = interface, legalizer({}, strict=True)

    def __call__(self, value: Node) -> str:
        """Writes whatever a value needs, and gives its name."""
        return self._value(self._legal(value))

    def line(self, text: str = "") -> None:
        self.lines += [f"    {part}".rstrip() for part in text.split("\n")]

    def function(self, header: str, result: str | None = "PIPE_OK") -> str:
        return "\n".join(
            [f"static {header}", "{", *self.lines, *[f"    return {result};"] * bool(result), "}"]
        )

    def constant(self, value: float, type: Type) -> str:
        """With a Float(16) as a float."""
        return self._constant(F32 if type is F16 else type, value)

    def type_name(self, type: Type) -> str:
        return self._type(type)

    def enforce(self, checks: Sequence[Check]) -> None:
        for check in checks:
            with self._braces(f"if (!{self(check.holds)})"):
                parts = [self._printed(part) for part in check.message]
                values = [value for _, value in parts if value]
                given = ", ".join([c_string("".join(text for text, _ in parts)), *values])
                self._line(f"return fail(call->context, PIPE_ERROR_{ERRORS[check.error].upper()}, {given});")

    def _printed(self, part: str | Node) -> tuple[str, str]:
        """A piece of a format, and its argument."""
        if isinstance(part, str):
            return part.replace("%", "%%"), ""
        if part.type.is_float():
            return "%g", f"half_to_float({self(part)})" if part.type is F16 else self(part)
        if part.type is U64:
            return "%llu", f"(unsigned long long){self(part)}"
        return "%lld", f"(long long){self(part)}"

    def _number(self, key: Key, type: Type) -> tuple[str, str]:
        """Where the call keeps a number, and a label for it."""
        if key[0] == "param":
            field = f"call->params.{self._interface.fields[key[1]]}"
            return f"float_to_half({field})" if type is F16 else field, key[1]
        array = self._interface.array_of(key)
        place = f"call->array[{self._interface.arrays.index(array)}]"
        if key[0] == "offset":
            return f"{place}.offset", f"{array.name} offset"
        return f"{place}.dim[{key[-1]}].{MEMBERS[key[0]]}", f"{array.name[:24]} {MEMBERS[key[0]]}{key[-1]}"

    def _write(self, value: Node, args: list[str]) -> str:
        if value.op != Op.ARG:
            return super()._write(value, args)
        place, label = self._number(value.attr, value.type)
        name = self._fresh(label)
        self._line(f"const {self._type(value.type)} {name} = {place};")
        return name

    def _expression(self, value: Node, args: list[str]) -> str:
        """Unlike a kernel's, these indices have passed no check, and may be too large for 64 bits."""
        if value.type.kind == "index" and value.op == Op.MUL and _size(value) > I64.high:
            return f"times_by({args[0]}, {args[1]})"
        if value.op == Op.SUM:
            factors, constant = value.attr
            if sum(abs(f) * _size(atom) for f, atom in zip(factors, value.args)) + abs(constant) >= I64.high:
                terms = [a if f == 1 else f"times_by({self(const(f))}, {a})" for f, a in zip(factors, args)]
                total, *others = terms + [self(const(constant))] * bool(constant)
                for term in others:
                    total = f"plus({total}, {term})"
                return total
        return super()._expression(value, args)
