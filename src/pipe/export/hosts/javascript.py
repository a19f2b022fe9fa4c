"""Prints a pipeline's host program as JavaScript. Every integer is a BigInt."""

from __future__ import annotations

import json
import math
from collections.abc import Sequence
from typing import Any

from pipe.analysis.checks import Check
from pipe.backends.opengl.atlas import TEXTURE_LIMIT
from pipe.backends.rendering.expressions import (
    Expression,
    call,
    infix,
    linear,
    literal,
    prefix,
    ternary,
)
from pipe.backends.rendering.listing import Listing
from pipe.backends.rendering.names import Namer, noun
from pipe.errors import LimitError
from pipe.export.formulas import to_json
from pipe.export.hosts.printer import HostFunction, HostPrinter
from pipe.export.interface import Interface
from pipe.export.kernels import ShaderFile
from pipe.export.text import wrapped
from pipe.export.variants import Exported
from pipe.ir.node import Node
from pipe.ir.ops import Op
from pipe.ir.types import short_name
from pipe.lower.host import program as host

_OPERATORS = {Op.MUL: "*", Op.LT: "<", Op.LE: "<=", Op.EQ: "==", Op.NE: "!="}
_FUNCTIONS = {Op.MIN: "lesser", Op.MAX: "greater", Op.DIV: "divide", Op.MOD: "modulo"}
_MEMBERS = {"min": "mins", "buffer_extent": "extents", "extent": "extents", "stride": "strides"}


def js_literal(data: Any) -> str:
    """Spells data as JSON that can stand in a page, where `<` might begin an end tag or a comment."""
    return to_json(data).replace("<", "\\u003c")


class _JavaScriptFunction(HostFunction):
    def __init__(self, interface: Interface, printer: HostPrinter) -> None:
        self._interface, self._printer, self.code = interface, printer, Listing(Namer("c"))
        self.forget()

    def _failure(self, kind: str, message: Sequence[str | Node]) -> str:
        parts = [js_literal(part) if isinstance(part, str) else self(part) for part in message if part != ""]
        return f'throw new PipeError("{kind}", [{wrapped(parts)}].join(""));'

    def procedure(self, name: str) -> str:
        return "\n".join([f"function {name}(call) {{", *self.code.lines(), "}"])

    def predicate(self, name: str) -> str:
        self.line("return true;")
        return self.procedure(name)

    def _write(self, value: Node, args: list[Expression]) -> Expression:
        if value.op == Op.CONST and not value.type.is_float():
            return literal(f"{int(value.attr)}n")
        if value.op == Op.CONST:
            return literal(json.dumps(value.attr) if value.attr or math.copysign(1, value.attr) > 0 else "-0")
        if value.op == Op.ARG:
            return self._number(value)
        return self.code.define("const", self._expression(value, args), lambda: noun(value))

    def _number(self, value: Node) -> Expression:
        kind, interface = value.attr[0], self._interface
        if kind == "param":
            return literal(f"call.params[{[each.name for each in interface.params].index(value.attr[1])}]")
        if value is TEXTURE_LIMIT:
            return literal("BigInt(call.device.limit)")
        if kind in _MEMBERS:
            array = interface.arrays.index(interface.array_of(value.attr))
            return literal(f"BigInt(call.arrays[{array}].{_MEMBERS[kind]}[{value.attr[-1]}])")
        return literal("0n" if kind == "offset" else self._printer.number(value.attr))

    def _expression(self, value: Node, args: list[Expression]) -> Expression:
        """Indices and conditions take JavaScript's own operators. `apply` rounds or wraps any other type."""
        op, operand = value.op, value.args[0].type
        if op == Op.SUM:
            return linear(args, value.attr[0], value.attr[1], "n")
        if op == Op.SELECT:
            return ternary(*args)
        if operand.is_bool() and op == Op.NOT:
            return prefix("!", *args)
        if operand.is_bool() and op in (Op.AND, Op.OR):
            return infix(args[0], "&&" if op == Op.AND else "||", args[1])
        if operand.kind == "index" and op in _OPERATORS:
            return infix(args[0], _OPERATORS[op], args[1])
        if operand.kind == "index" and op in _FUNCTIONS:
            return call(_FUNCTIONS[op], *args)
        words = op.removeprefix("fast_"), short_name(value.type), short_name(operand)
        return call("apply", *(literal(f'"{word}"') for word in words), *args)


class JavaScriptPrinter(HostPrinter):
    def _function(self) -> HostFunction:
        return _JavaScriptFunction(self._interface, self)

    def _invoke(self, code: HostFunction, function: str, *arguments: object) -> None:
        code.line(f"{function}({wrapped(['call', *map(str, arguments)])});")

    def _list(self, c_type: str, items: Sequence[str]) -> str:
        return f"[{', '.join(item for item in items if item != 'END')}]"

    def _record(self, c_type: str, **fields: object) -> str:
        return f"{{ {wrapped([f'{name}: {value}' for name, value in fields.items()])} }}"

    def _variable(self, name: str, as_reference: bool = False) -> str:
        return f'"{name}"' if as_reference else f"call.number.{name}"

    def _require(self, code: HostFunction, statement: host.Require) -> None:
        stage, way_out = f"{statement.stage!r} cannot be drawn: ", "; use a smaller image, size or origin"
        code.enforce(Check(statement.holds, LimitError, (stage, *statement.reason, way_out)))

    def _program(self, shader: ShaderFile) -> str:
        return js_literal(shader.file)

    def _write_dispatch(self, variants: Sequence[Exported]) -> None:
        code = self._function()
        for variant in variants:
            code.line(f"if (suits_{variant.name}(call)) return compute_{variant.name}(call);")
        code.line('refuse("the pipeline was not exported for this number of channels");')
        self.functions.append(code.procedure("dispatch"))
