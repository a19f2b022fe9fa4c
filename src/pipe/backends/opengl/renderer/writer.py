"""What the dialects of GLSL write alike: declarations, statements and float arithmetic."""

from __future__ import annotations

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

from pipe.backends.rendering.values import Values
from pipe.ir.node import Node, const
from pipe.ir.ops import COMPARISONS, TRANSCENDENTALS, Op
from pipe.ir.printer import INFIX, number_text
from pipe.ir.simplify import cast
from pipe.ir.types import F32
from pipe.lower.program import Allocate, Block, Buffer, For, If, Let, Statement, Store, assigned, statements
from pipe.lower.shaders.fragments import FRAGMENT
from pipe.lower.shaders.surfaces import Surface, texture_number

_LOGIC = {Op.AND: "&&", Op.OR: "||", Op.XOR: "^^"}


class Uniform(NamedTuple):
    name: str
    value: Node
    """A formula of the call's numbers and of the draw's."""
    type: str
    """`float`, `int` or `uint`."""
    limit: int | None = None
    """The shader is right only if the value's magnitude is at most this."""


class Writer(ABC):
    """`uniforms` maps vars of the body to their formulas and limits. `values` maps buffers to surfaces."""

    def __init__(
        self, uniforms: Mapping[Node, tuple[Node, int | None]], values: Mapping[Buffer, tuple[Surface, int]]
    ) -> None:
        self.lines: list[str] = []
        self.uniforms: list[Uniform] = []
        self.samplers: dict[Buffer, str] = {}
        self.components: dict[int, str] = {}
        """Of the texel that the fragment writes."""
        self._depth, self._count = 1, 0
        self._formulas, self._values = dict(uniforms), values
        self._scales: dict[Buffer, str] = {}
        self._names: dict[object, str] = {axis.attr: f"pixel.{name}" for axis, name in zip(FRAGMENT, "xy")}
        self._value = Values(self._write)

    @abstractmethod
    def _type(self, value: Node | Buffer) -> str: ...

    @abstractmethod
    def _integer(self, value: Node) -> str:
        """An integer constant."""

    @abstractmethod
    def _expression(self, value: Node, args: list[str]) -> str: ...

    def _loop_header(self, loop: For, name: str, extent: str) -> tuple[str, ...]:
        """The `for`, and any lines that begin its body. OpenGL ES 2.0 takes only a constant bound."""
        most = min(loop.extent.range[1], loop.var.range[1] + 1)
        start, end = (self._constant(const(number)) for number in (0, most))
        header = f"for ({self._type(loop.var)} {name} = {start}; {name} < {end}; {name}++)"
        return (header,) if loop.extent.range[0] >= most else (header, f"if ({name} >= {extent}) break;")

    def _line(self, text: str) -> None:
        self.lines.append("    " * self._depth + text)

    def _fresh(self, label: str) -> str:
        """The number keeps it clear of keywords and of other names."""
        stem = re.sub(r"[^A-Za-z0-9]+", "_", label).strip("_")[:40].rstrip("_")
        is_free = stem[:1].islower() and not f"{stem}_".startswith(("gl_", "webgl_", "pipe_"))
        self._count += 1
        return f"{stem if is_free else f'v_{stem}'.rstrip('_')}_{self._count}"

    def _uniform(self, label: str, formula: Node, type: str, limit: int | None = None) -> str:
        self.uniforms.append(Uniform(self._fresh(label), formula, type, limit))
        return self.uniforms[-1].name

    def _texel(self, buffer: Buffer, address: list[str]) -> str:
        """A sampler, and the middle of a texel. In software that is faster than `texelFetch`."""
        if buffer not in self.samplers:
            self.samplers[buffer] = self._fresh(buffer.name)
            surface, value = self._values[buffer]
            sizes = {way: cast(F32, texture_number(way, surface.name, value)) for way in ("width", "height")}
            steps = (
                self._uniform(f"{buffer.name}.per_{w}", const(1, F32) / n, "float") for w, n in sizes.items()
            )
            self._scales[buffer] = f"vec2({', '.join(steps)})"
        x, y, *rest = address
        slices = "".join(
            f" + float({rest[i]}) * vec2({rest[i + 1]}, {rest[i + 2]})" for i in range(0, len(rest), 3)
        )
        return f"{self.samplers[buffer]}, (vec2({x}, {y}){slices} + 0.5) * {self._scales[buffer]}"

    def _constant(self, value: Node) -> str:
        number = value.attr
        if value.type.is_bool():
            return "true" if number else "false"
        if not value.type.is_float():
            text = self._integer(value)
        elif math.isfinite(number):
            # Browsers take the usual spelling of the largest float for infinity.
            text = number_text(number, F32).replace("3.4028235e+38", "3.4028234e+38")
        else:
            text = "pipe_nan()" if math.isnan(number) else "-" * (number < 0) + "pipe_infinity()"
        return f"({text})" if text.startswith("-") else text

    def _write(self, value: Node, args: list[str]) -> str:
        if value.op == Op.CONST:
            return self._constant(value)
        if value.op == Op.VAR:
            return self._variable(value)
        text = self._expression(value, args)
        if text in args or (value.op == Op.SHUFFLE and text.startswith(f"{args[0]}.")):
            return text
        name = self._fresh(value.ref.name if value.op == Op.LOAD else "t")
        self._line(f"{self._type(value)} {name} = {text};")
        return name

    def _variable(self, value: Node) -> str:
        if value.attr not in self._names:
            formula, limit = self._formulas[value]
            label = re.sub(r"^param\.| \d+$", "", value.attr)
            type = self._type(value)
            name = self._uniform(label, formula, "float" if type == "bool" else type, limit)
            self._names[value.attr] = f"({name} != 0.0)" if type == "bool" else name
        return self._names[value.attr]

    def _common(self, value: Node, args: list[str]) -> str | None:
        """The text of an op that is written alike in every dialect."""
        op, operand = value.op, value.args[-1].type if value.args else value.type
        if op == Op.LOAD and value.ref.memory == "private":
            return self._names[value.ref]
        if op == Op.GLSL:
            return f"{value.attr}({', '.join(args)})"
        if op == Op.SELECT:
            return f"{args[0]} ? {args[1]} : {args[2]}"
        if op in (Op.EQ, Op.NE) and operand.is_float() and value.args[0] is value.args[1]:
            # Compilers take it that a float equals itself.
            return f"{'!' * (op == Op.EQ)}pipe_is_nan({args[0]})"
        if op in COMPARISONS:
            return f" {INFIX[op]} ".join(args)
        if operand.is_bool() and op in (*_LOGIC, Op.NOT):
            return f"!{args[0]}" if op == Op.NOT else f" {_LOGIC[op]} ".join(args)
        if op in (Op.MIN, Op.MAX):
            # Given a NaN, GLSL's yields its first operand, where ours must yield the second.
            return f"{op}({args[1]}, {args[0]})"
        if not operand.is_float() or op in (Op.CAST, Op.REINTERPRET, Op.SHUFFLE, Op.LOAD):
            return None
        if op in (Op.ADD, Op.SUB, Op.MUL, Op.DIV):
            return f" {INFIX[op]} ".join(args)
        if op == Op.NEG:
            return f"-{args[0]}"
        return f"{'pipe_' * (op in (*TRANSCENDENTALS, Op.ROUND, Op.TRUNC))}{op}({', '.join(args)})"

    @contextmanager
    def _braces(self, header: str, *first: str) -> Iterator[None]:
        self._line(f"{header} {{")
        self._depth += 1
        for line in first:
            self._line(line)
        with self._value.block():
            yield
        self._depth -= 1
        self._line("}")

    def _statement(self, statement: Statement) -> None:
        match statement:
            case Store(buffer, (), value):
                self._line(f"{self._names[buffer]} = {self._value(value)};")
                self._value.forget({buffer})
            case Store(_, (component,), value):
                self.components[component.attr] = self._value(value)
            case Let(var, value):
                self._names[var.attr] = self._value(value)
                self._value.forget({var.attr})
            case For(var, extent, body):
                count = self._value(extent)
                self._value.forget(assigned((statement,)))
                name = self._names[var.attr] = self._fresh(var.attr)
                with self._braces(*self._loop_header(statement, name, count)):
                    self._block(body)
            case If(condition, body):
                with self._braces(f"if ({self._value(condition)})"):
                    self._block(body)

    def _block(self, block: Block) -> None:
        for statement in block:
            self._statement(statement)

    def write(self, body: Block) -> None:
        for buffer in {each.buffer: None for each in statements(body) if isinstance(each, Allocate)}:
            self._names[buffer] = self._fresh(buffer.name)
            self._line(f"{self._type(buffer)} {self._names[buffer]};")
        self._block(body)
